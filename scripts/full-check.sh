#!/usr/bin/env bash
# The checks that are too slow for CI: scripts/full-check.sh [PART]...
# By default it runs every part, and goes on after one that fails.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

readonly all_parts=(ci soak faults browser deploy packages oracle neon asan tsan fuzz)

# under_sanitizers NAMES [CTEST'S ARGUMENT]... runs the C++ tests and the server's with a build of their own.
under_sanitizers() {
  export TREADLE_BUILD=$build-${1%,*} TREADLE_CUDA=0
  scripts/setup.sh test
  scripts/build.sh "-DTREADLE_SANITIZE=$1" -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_CXX_FLAGS=-O1
  # GCC's sanitizers crash at start-up on kernels that randomise addresses widely.
  local -a fixed=(setarch --addr-no-randomize)
  "${fixed[@]}" ctest --test-dir "$TREADLE_BUILD" --output-on-failure --no-tests=error --parallel "$(nproc)" "${@:2}"
  "${fixed[@]}" .venv-test/bin/python -m pytest -q tests/server
}

build_for_pytest() {
  scripts/setup.sh test "$@"
  scripts/build.sh "${with_python[@]}"
}

run_part() {
  case $1 in
    ci) .ci/run ;;
    soak)
      build_for_pytest
      TREADLE_SOAK_REQUESTS=100000 .venv-test/bin/python -m pytest -q -s tests/soak
      ;;
    faults)
      build_for_pytest
      TREADLE_FAULT_PLACES=1000 .venv-test/bin/python -m pytest -q tests/cli/test_disk_faults.py
      ;;
    browser)
      build_for_pytest browser
      .venv-browser/bin/python -m pytest -q tests/browser
      ;;
    deploy)
      build_for_pytest deploy
      .venv-test/bin/python -m pytest -q tests/deploy
      ;;
    packages) scripts/check-packages.sh ;;
    oracle)
      build_for_pytest oracle
      TREADLE_REQUIRE_REAL_MODELS=1 .venv-oracle/bin/python -m pytest -q tests/oracle
      ;;
    neon) scripts/check-neon.sh ;;
    asan) under_sanitizers address,undefined ;;
    # Those left out are mostly arithmetic, which TSan slows a great deal. The engine's tests run the same threads.
    tsan) under_sanitizers thread --exclude-regex 'backend|models|fuzz' ;;
    fuzz) scripts/fuzz.sh ;;
  esac
}

for part; do
  [[ " ${all_parts[*]} " == *" $part "* ]] || die "unknown part \"$part\"; choose from ${all_parts[*]}"
done
(($#)) || set -- "${all_parts[@]}"

failed=()
for part; do
  say "checking $part"
  # Not in a condition, where the shell would go on after a failed command.
  set +e
  (
    set -e
    run_part "$part"
  )
  status=$?
  set -e
  ((status == 0)) || failed+=("$part")
done
((${#failed[@]} == 0)) || die "these parts failed: ${failed[*]}"
