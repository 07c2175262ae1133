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

# For pip, which has nobody to ask: CUDA is built where there are a GPU and a compiler.
if(TREADLE_CUDA STREQUAL "auto")
  execute_process(COMMAND nvidia-smi -L RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
  find_program(nvcc NAMES $ENV{CUDACXX} nvcc PATHS /usr/local/cuda/bin NO_CACHE)
  set(TREADLE_CUDA OFF)
  if(nvcc AND NOT no_gpu)
    set(TREADLE_CUDA ON)
    set(CMAKE_CUDA_COMPILER ${nvcc})
  endif()
endif()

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
