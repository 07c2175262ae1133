#!/usr/bin/env bash
# Cross-compiles the op suite for 64-bit Arm and runs its NEON tests under qemu. Arguments go to the suite.
# CMake would want every library of the project built for Arm, while the suite needs only headers.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"
scripts/setup.sh build arm

folder=$build-arm
gtest=/usr/src/googletest/googletest
mkdir -p "$folder/include"
ln -sfn /usr/include/fmt "$folder/include/fmt"

optimised=(src/backend/{cpu,cpu/isa,reference}/*.cpp src/core/dtype.cpp tests/support/devices.cpp
  src/checkpoint/{edited_matrix,float_codes,matrix_source,weight_format}.cpp)
others=(src/backend/*.cpp src/core/{error,file,log,system,thread_pool,utf8}.cpp src/core/json*.cpp
  tests/backend/*.cpp tests/support/support.cpp "$gtest"/src/gtest{-all,_main}.cc)
flags=(-std=c++20 -ffp-contract=off -fopenmp-simd -fno-math-errno -Wno-psabi -DFMT_HEADER_ONLY
  '-DTREADLE_MODULES_FROM_PROGRAM="."' -Isrc -Iinclude -Itests "-I$folder/include" "-I$gtest" "-I$gtest/include")

objects=()
# Compiles the sources that follow the optimisation flag.
compile() {
  local source arguments=()
  for source in "${@:2}"; do
    objects+=("$folder/${source//\//_}.o")
    arguments+=("$source" -o "${objects[-1]}")
  done
  printf '%s\0' "${arguments[@]}" | xargs -0 -n 3 -P "$(nproc)" ccache aarch64-linux-gnu-g++ "${flags[@]}" "$1" -c
}
compile -O2 "${optimised[@]}"
compile -O0 "${others[@]}"
aarch64-linux-gnu-g++ "${objects[@]}" -o "$folder/test_backend" -pthread

qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu max "$folder/test_backend" --gtest_brief=1 --gtest_filter='*neon*' "$@"
