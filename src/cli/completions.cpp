#include "cli/completions.h"

#include <algorithm>
#include <cstdlib>

#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/terminal.h"
#include "core/error.h"

namespace treadle {
namespace {

/// A line that tells the shell to offer paths as well.
constexpr std::string_view kPaths = ":paths";

constexpr std::string_view kBash = R"sh(_treadle() {
  local word words=() index
  # Bash splits --flag=value into three words.
  for ((index = 1; index <= COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == = ]] || words+=("${COMP_WORDS[index]}")
  done
  [[ ${COMP_WORDS[COMP_CWORD]} != = ]] || words+=("")
  COMPREPLY=()
  local paths=
  while IFS=$'\t' read -r word _; do
    if [[ $word == :paths ]]; then paths=1; else COMPREPLY+=("$word"); fi
  done < <("${1/#\~/$HOME}" --complete "${words[@]}" 2>/dev/null)
  [[ -z $paths ]] || compopt -o default 2>/dev/null
}
complete -F _treadle treadle
)sh";

constexpr std::string_view kZsh = R"sh(#compdef treadle
_treadle() {
  local line result=1
  local -a candidates typed=("${(@Q)words[2,CURRENT]}")
  compset -P 1 '--*=' && typed[-1]=("${IPREFIX%=}" "$PREFIX")
  for line in ${(f)"$(${~words[1]} --complete "${typed[@]}" 2>/dev/null)"}; do
    if [[ $line == :paths ]]; then _files && result=0; else candidates+=("${line/$'\t'/:}"); fi
  done
  _describe treadle candidates && result=0
  return result
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _treadle "$@"; else compdef _treadle treadle; fi
)sh";

constexpr std::string_view kFish = R"sh(function __treadle_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    for line in ($words[1] --complete $words[2..] "$typed" 2>/dev/null)
        if test "$line" = :paths
            __fish_complete_path "$typed"
        else
            echo $line
        end
    end
end
complete -c treadle -f -a '(__treadle_complete)'
)sh";

/// The words of a help that is a list, such as "auto (default), cpu or cuda"; else none.
std::vector<std::string> choices_in(std::string help) {
  for (size_t open = 0; (open = help.find(" (")) != std::string::npos;)
    help.erase(open, std::min(help.find(')', open), help.size() - 1) + 1 - open);
  if (const size_t colon = help.find(": "); colon != std::string::npos) help.erase(0, colon + 2);
  const size_t last = help.rfind(" or ");
  if (last == std::string::npos) return {};
  help.replace(last, 4, ", ");
  std::vector<std::string> choices;
  for (size_t start = 0; start < help.size(); start += choices.back().size() + 2) {
    choices.push_back(help.substr(start, help.find(", ", start) - start));
    if (choices.back().find(' ') != std::string::npos) return {};
  }
  return choices;
}

}  // namespace

void offer(std::string_view typed, std::string_view candidate, std::string_view help) {
  if (candidate.starts_with(typed)) print(fmt::format("{}{}{}\n", candidate, help.empty() ? "" : "\t", help));
}

void offer_values(std::string_view typed, std::string_view declaration, std::string_view help) {
  const auto declares = [&](std::string_view part) {
    return declaration.find(part) != std::string_view::npos;
  };
  const bool is_model = declares("-model ");
  std::vector<std::string> values = is_model ? cached_model_ids() : choices_in(std::string(help));
  if (declares("BOOL")) values = {"true", "false"};
  for (const std::string& value : values) offer(typed, value);
  if (is_model || declares("FILE") || declares("FOLDER")) offer("", kPaths);
}

std::vector<std::string> cached_model_ids() {
  std::vector<std::string> ids;
  for (const CachedModel& model : cached_models(HubSettings::from_environment(std::getenv)))
    ids.push_back(model.id);
  return ids;
}

int run_completions(Arguments arguments) {
  std::vector<std::string> words;
  Flags flags("completions", "Prints a script with which a shell completes commands, flags and models.",
              "  source <(treadle completions bash)    # in ~/.bashrc\n"
              "  source <(treadle completions zsh)     # in ~/.zshrc, after compinit\n"
              "  treadle completions fish > ~/.config/fish/completions/treadle.fish\n");
  flags.add_operands("bash|zsh|fish", words, [] { return std::vector<std::string>{"bash", "zsh", "fish"}; });
  if (!flags.parse(arguments)) return 0;
  const std::map<std::string, std::string_view> scripts = {{"bash", kBash}, {"zsh", kZsh}, {"fish", kFish}};
  if (words.size() != 1 || !scripts.contains(words[0])) fail("name one shell: bash, zsh or fish");
  print(scripts.at(words[0]));
  return 0;
}

}  // namespace treadle
