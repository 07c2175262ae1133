# Types a line and a tab into an interactive zsh, and prints what the line becomes: complete.zsh FOLDER LINE

zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "fpath=(${(q)1} \$fpath); autoload compinit; compinit -u -D; bindkey -e; TMOUT=20"
# The completed line is turned into the argument of a command that prints it.
zpty -w shell "$2"$'\t\C-aprint -r "LINE:" \C-e; exit'
while zpty -r shell line; do
  [[ $line != *LINE:\ * ]] || print -r -- ${line##*LINE: }
done
