# Compiler settings shared by every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_program(TREADLE_CCACHE ccache)
if(TREADLE_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${TREADLE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${TREADLE_CCACHE})
endif()

# Op structs are filled with designated initialisers that leave out whatever an op does not use.
set(treadle_cxx_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# Reproducible sums: the compiler must not fuse a multiply and an add in one loop and not in another.
list(APPEND treadle_cxx_flags -ffp-contract=off)
# Honours `#pragma omp simd` without linking OpenMP.
list(APPEND treadle_cxx_flags -fopenmp-simd -fno-math-errno)
if(TREADLE_WERROR)
  list(APPEND treadle_cxx_flags -Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND treadle_cxx_flags -Wno-restrict) # false alarms inside std::string (GCC bug 105329)
endif()
if(TREADLE_SANITIZE)
  list(APPEND treadle_cxx_flags -fsanitize=${TREADLE_SANITIZE} -fno-sanitize-recover=all -g1
       -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TREADLE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${treadle_cxx_flags}>")
