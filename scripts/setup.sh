#!/usr/bin/env bash
# Installs what is missing for the named parts: build (the default), test, lint, oracle, fuzz, cuda, arm, browser, deploy,
# packages. System packages come through apt; Python packages go into .venv-<part> in the project's folder.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
exec >&2 </dev/null

installed() { [[ $(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Prints the first of the names in "a|b|c" that passes the test.
first_that() {
  local name
  for name in ${2//|/ }; do
    if "$1" "$name"; then
      echo "$name"
      return
    fi
  done
  return 1
}

installable() { [[ $(LC_ALL=C apt-cache policy "$1") == *"Candidate: "[0-9]* ]]; }

# Each argument is a package, or alternatives in order of preference: "a|b".
need_packages() {
  if ! have dpkg-query; then
    [[ -f $build/build.ninja ]] || say "this system has no apt, so see to the equivalents of: $*"
    return
  fi
  local wanted missing=() chosen=() sudo=()
  for wanted in "$@"; do
    first_that installed "$wanted" >/dev/null || missing+=("$wanted")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    have sudo || die "there is no sudo; install these packages as root and run again: ${missing[*]}"
    sudo=(sudo)
  fi
  say "installing with ${sudo[*]:+sudo }apt-get: ${missing[*]}"
  "${sudo[@]}" apt-get update -qq || say "some package lists did not update; going on with the others"
  for wanted in "${missing[@]}"; do
    chosen+=("$(first_that installable "$wanted")") ||
      die "apt has no package $wanted; Treadle needs Debian 12, Ubuntu 24.04 or later, and a network"
  done
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-remove --no-install-recommends -o DPkg::Lock::Timeout=300 "${chosen[@]}"
}

# Makes .venv-<group> hold that dependency group of pyproject.toml.
need_environment() {
  need_packages python3 python3-venv
  local folder=$root/.venv-$1 wanted
  wanted=$(PATH=/usr/bin:$PATH python3 -c '
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    print(*tomllib.load(file)["dependency-groups"][sys.argv[2]], sep="\n")' "$root/pyproject.toml" "$1")
  [[ -x $folder/bin/python && $(cat "$folder/installed.txt" 2>/dev/null) == "$wanted" ]] && return

  say "installing into $folder: ${wanted//$'\n'/ }"
  PATH=/usr/bin:$PATH python3 -m venv --clear "$folder"
  "$folder/bin/python" -m pip install --quiet --requirement <(echo "$wanted")
  echo "$wanted" >"$folder/installed.txt"
}

# The distributions' toolkits are too old, and NVIDIA's wheels need no root.
need_nvcc() {
  find_nvcc >/dev/null && return
  need_environment cuda
  local toolkit library
  toolkit=$(echo "$root"/.venv-cuda/lib/python*/site-packages/nvidia/cu13)
  # A wheel cannot hold the links that CMake and the linker look for.
  ln -sfn lib "$toolkit/lib64"
  for library in "$toolkit"/lib/*.so.*; do
    ln -sf "${library##*/}" "${library%.so.*}.so"
  done
  ln -sfn "$toolkit" "$root/.venv-cuda/toolkit"
}

for part in "${@:-build}"; do
  case $part in
    build)
      need_packages g++ cmake ninja-build ccache 'pkg-config|pkgconf' ca-certificates libfmt-dev libpcre2-dev \
        libutf8proc-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev' libssl-dev libedit-dev libxxhash-dev \
        libjpeg-dev libpng-dev zlib1g-dev libwebp-dev libsndfile1-dev libsoxr-dev libflac-dev libogg-dev libmpg123-dev \
        libmp3lame-dev libopusenc-dev libgtest-dev 'libboost1.83-dev|libboost1.81-dev|libboost1.88-dev'
      ;;
    test)
      need_packages python3-dev
      need_environment test
      ;;
    oracle) need_environment oracle ;;
    packages) need_packages dpkg-dev file git python3-dev python3-venv zsh fish ;;
    lint)
      # One version of clang-format, because each lays code out a little differently.
      need_packages git shellcheck clang-format-14 'clang-tidy-22|clang-tidy-19|clang-tidy-18'
      need_environment lint
      ;;
    fuzz)
      need_packages 'clang-22|clang-19|clang-18'
      need_packages "libclang-rt-$(find_clang | grep -o '[0-9]*$')-dev" "llvm-$(find_clang | grep -o '[0-9]*$')"
      ;;
    cuda) need_nvcc ;;
    arm) need_packages g++-aarch64-linux-gnu qemu-user ;;
    browser)
      need_packages 'chromium|chromium-browser'
      need_environment browser
      ;;
    deploy) need_packages haproxy systemd ;;
    *) die "unknown part \"$part\"; choose from build, test, lint, oracle, fuzz, cuda, arm, browser, deploy and packages" ;;
  esac
done
