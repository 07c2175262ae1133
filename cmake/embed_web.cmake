# A script that writes the files under FOLDER into the C++ source OUTPUT, as src/server/web_page.h declares them.

file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*.html ${FOLDER}/*.css ${FOLDER}/*.js ${FOLDER}/*.svg)
set(entries "")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} bytes HEX)
  string(SHA1 hash "${bytes}")
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND entries "      {\"/${name}\", \"${hash}\", \"${bytes}\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"server/web_page.h\"

std::span<const treadle::WebFile> treadle::web_files() {
  static constexpr WebFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
