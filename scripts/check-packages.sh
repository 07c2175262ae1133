#!/usr/bin/env bash
# Makes each kind of package, installs it in a clean folder, and uses it from there: the command on a real
# model, the examples, the Python package and the completions. pip installs from git what is committed.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
(($# == 0)) || die "scripts/check-packages.sh takes no arguments"

"$root/scripts/setup.sh" build packages
"$root/scripts/build.sh" treadle treadle_library

readonly model=HuggingFaceTB/SmolLM2-135M-Instruct question='What is the capital of France?'
work=$(mktemp -d)
trap 'rm -rf "$work" "$root/build-wheel"' EXIT
cd "$work"
unset LD_LIBRARY_PATH PYTHONPATH

cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

# expect TEXT COMMAND...
expect() {
  local output
  output=$("${@:2}") || die "this failed: ${*:2}"
  [[ $output == *"$1"* ]] || die "\"$1\" is not in the output of ${*:2}: $output"
}

# check_command PROGRAM ON|OFF, the latter for whether it has the CUDA module.
check_command() {
  expect "$("$build/treadle" --version)" "$1" --version
  CUDA_VISIBLE_DEVICES='' expect Paris "$1" generate --model "$model" --prompt "$question"
  local obstacle='no usable NVIDIA GPU'
  [[ $2 == ON ]] || obstacle='libtreadle_cuda.so is missing'
  CUDA_VISIBLE_DEVICES='' expect "$obstacle" "$1" info
}

# Builds the examples against the installation under a prefix, with CMake and with pkg-config.
check_library() {
  local examples pc flags
  examples=$(mktemp -d -p "$work")
  cp "$root"/examples/* "$examples"
  cmake -S "$examples" -B "$examples/build" -G Ninja "-DCMAKE_PREFIX_PATH=$1" --log-level=WARNING >/dev/null
  cmake --build "$examples/build" >/dev/null
  expect "$1/" ldd "$examples/build/example_chat"
  expect Paris "$examples/build/example_chat" "$model" "$question"
  expect 'MB at most' "$examples/build/example_batch" "$model" 'Once upon a time'

  pc=$(find "$1" -name treadle.pc)
  read -ra flags < <(pkg-config --cflags --libs "$pc")
  cc -std=c99 -Wall -Wextra -pedantic -Werror "$examples/stream.c" "${flags[@]}" -o "$examples/stream"
  LD_LIBRARY_PATH=$(pkg-config --variable=libdir "$pc") expect Paris "$examples/stream" "$model" 'France has its capital in'
}

check_completions() {
  local share=$1/share
  local PATH=$1/bin:$PATH
  # shellcheck disable=SC2016
  expect --device bash -c 'source "$0"; COMP_WORDS=(treadle chat --dev) COMP_CWORD=2; _treadle treadle; echo "${COMPREPLY[@]}"' \
    "$share/bash-completion/completions/treadle"
  expect --device fish --no-config -c "source $share/fish/vendor_completions.d/treadle.fish; complete -C 'treadle chat --dev'"
  expect --device zsh -f "$root/tests/packages/complete.zsh" "$share/zsh/vendor-completions" 'treadle chat --dev'
}

# check_python ENVIRONMENT ON|OFF
check_python() {
  check_command "$1/bin/treadle" "$2"
  CUDA_VISIBLE_DEVICES='' expect Paris "$1/bin/python" "$root/tests/packages/use_wheel.py" "$model" "$question" "$2"
}

new_environment() { PATH=/usr/bin:$PATH python3 -m venv "$1"; }

cuda=$(cached TREADLE_CUDA)

say "checking cmake --install"
cmake --install "$build" --prefix "$work/elsewhere" >/dev/null
mv elsewhere installed
check_command "$work/installed/bin/treadle" "$cuda"
check_library "$work/installed"

say "checking the .deb"
cpack --config "$build/CPackConfig.cmake" -B "$work/deb" >/dev/null
depends=$(dpkg-deb --field deb/*.deb Depends)
[[ $depends == *libcurl* && ! $depends =~ cuda|nvidia ]] || die "the .deb has the wrong dependencies: $depends"
expect 'Inst treadle' apt-get install --simulate --reinstall "$work"/deb/*.deb
dpkg-deb --extract deb/*.deb unpacked
check_command "$work/unpacked/usr/bin/treadle" "$cuda"
check_library "$work/unpacked/usr"
check_completions "$work/unpacked/usr"

# With these, ccache finds the objects of the build folder again.
CMAKE_ARGS="-DTREADLE_WERROR=$(cached TREADLE_WERROR) ${CMAKE_ARGS:-}"
CXX=$(cached CMAKE_CXX_COMPILER)
CUDACXX=$(cached CMAKE_CUDA_COMPILER)
export SKBUILD_BUILD_DIR=build-wheel CMAKE_ARGS CXX CUDACXX

say "checking the wheel"
new_environment from-wheel
TREADLE_CUDA=$cuda from-wheel/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$root"
from-wheel/bin/pip install --quiet wheels/*.whl
check_python "$work/from-wheel" "$cuda"
check_library "$(echo "$work"/from-wheel/lib/python*/site-packages/treadle)"

say "checking pip install from git, without CUDA"
new_environment from-git
TREADLE_CUDA=OFF TMPDIR=$work CCACHE_BASEDIR=$work from-git/bin/pip install --quiet "git+file://$root"
check_python "$work/from-git" OFF

say "all packages work"
