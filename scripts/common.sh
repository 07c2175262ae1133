# shellcheck shell=bash disable=SC2034
# What the scripts share. It leaves the working directory alone, and standard output to the caller.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(cd "$root" && realpath -m "${TREADLE_BUILD:-build}")
export TREADLE_BUILD=$build
# Clones in different folders then share their compiled objects.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$root}
# Options with which the build folder also gets the Python package, for the tests.
with_python=(-DTREADLE_PYTHON=ON "-DPython_EXECUTABLE=$root/.venv-test/bin/python")

say() { echo "treadle: $*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the path of the CUDA compiler: the user's choice, the system's, or the one that setup.sh installs.
find_nvcc() {
  local candidate
  for candidate in "${CUDACXX:-nvcc}" /usr/local/cuda/bin/nvcc "$root/.venv-cuda/toolkit/bin/nvcc"; do
    command -v "$candidate" && return
  done
  return 1
}

# Prints the path of the clang that builds the fuzz targets.
find_clang() { command -v clang++-22 || command -v clang++-19 || command -v clang++-18 || command -v clang++; }
