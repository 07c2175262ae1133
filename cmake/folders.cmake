# Makes the static library treadle_<name> from every source file under src/<name>.
function(treadle_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 folder "" "" LINKS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  string(REPLACE "/" "_" target treadle_${name})
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PUBLIC ${folder_LINKS})
endfunction()
