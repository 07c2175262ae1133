cmake_minimum_required(VERSION 3.25)
project(treadle VERSION 0.1.0 LANGUAGES CXX)

option(TREADLE_CUDA "Build the CUDA back end, a module that is loaded at run time" OFF)
option(TREADLE_TESTS "Build the tests" ON)
option(TREADLE_WERROR "Treat warnings as errors" OFF)
set(TREADLE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/folders.cmake)

# In include order: a folder may use only the folders before it.
treadle_folder(core LINKS fmt::fmt Threads::Threads)
treadle_folder(checkpoint LINKS treadle_core CURL::libcurl OpenSSL::Crypto)
treadle_folder(text LINKS treadle_core PkgConfig::pcre2 PkgConfig::utf8proc)
add_subdirectory(src/backend)
treadle_folder(step LINKS treadle_backend)
treadle_folder(layers LINKS treadle_step)
treadle_folder(models LINKS treadle_layers)
treadle_folder(engine LINKS treadle_models)

if(TREADLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
