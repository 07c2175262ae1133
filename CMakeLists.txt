cmake_minimum_required(VERSION 3.25)
project(treadle VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Runs open models on CPUs and NVIDIA GPUs")

option(TREADLE_CUDA "Build the CUDA back end, a module that is loaded at run time" OFF)
option(TREADLE_PYTHON "Build the Python package, for Python_EXECUTABLE" OFF)
option(TREADLE_TESTS "Build the tests" ON)
option(TREADLE_WERROR "Treat warnings as errors" OFF)
set(TREADLE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/folders.cmake)

# In include order: a folder may use only the folders before it.
treadle_folder(core LINKS fmt::fmt Threads::Threads)
treadle_folder(checkpoint LINKS treadle_core CURL::libcurl OpenSSL::Crypto)
treadle_folder(text LINKS treadle_core PkgConfig::pcre2 PkgConfig::utf8proc)
treadle_folder(media LINKS treadle_core PkgConfig::images PkgConfig::audio mp3lame)
add_subdirectory(src/backend)
treadle_folder(step LINKS treadle_backend)
treadle_folder(layers LINKS treadle_step treadle_media)
treadle_folder(models LINKS treadle_layers)
treadle_folder(engine LINKS treadle_models PkgConfig::xxhash)
treadle_folder(api LINKS treadle_engine treadle_text)
set_source_files_properties(src/api/device.cpp
                            PROPERTIES COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")
add_subdirectory(src/library)
treadle_folder(server LINKS treadle_api Boost::headers CURL::libcurl)

# The web page, as a source file whose extension keeps it from the lint.
file(GLOB_RECURSE web_files CONFIGURE_DEPENDS web/*)
add_custom_command(OUTPUT web_files.cc DEPENDS ${web_files} cmake/embed_web.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/web -DOUTPUT=web_files.cc
                           -P ${PROJECT_SOURCE_DIR}/cmake/embed_web.cmake)
target_sources(treadle_server PRIVATE web_files.cc)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(treadle ${cli_sources})
target_link_libraries(treadle PRIVATE treadle_server CURL::libcurl PkgConfig::libedit)
if(TARGET treadle_cuda)
  add_dependencies(treadle treadle_cuda)
endif()

add_executable(bench_grammar EXCLUDE_FROM_ALL bench/grammar.cpp)
target_link_libraries(bench_grammar PRIVATE treadle_text)

add_executable(bench_codec EXCLUDE_FROM_ALL bench/codec.cpp)
target_link_libraries(bench_codec PRIVATE treadle_models)

include(cmake/install.cmake)

if(TREADLE_PYTHON)
  add_subdirectory(python)
endif()

if(TREADLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
