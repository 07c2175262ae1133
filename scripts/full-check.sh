#!/usr/bin/env bash
# Everything that CI does, then the web page in Chromium, replicas behind HAProxy, the packages, the live
# oracles (gigabytes of PyTorch), NEON under qemu, and the C++ tests under sanitizers.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
(($# == 0)) || die "scripts/full-check.sh takes no arguments"
cd "$root"

.ci/run

TREADLE_SOAK_REQUESTS=100000 .venv-test/bin/python -m pytest -q -s tests/soak
TREADLE_FAULT_PLACES=1000 .venv-test/bin/python -m pytest -q tests/cli/test_disk_faults.py

scripts/setup.sh browser deploy
.venv-browser/bin/python -m pytest -q tests/browser
.venv-test/bin/python -m pytest -q tests/deploy

scripts/check-packages.sh

scripts/setup.sh oracle
TREADLE_REQUIRE_REAL_MODELS=1 .venv-oracle/bin/python -m pytest -q tests/oracle

scripts/check-neon.sh

for sanitizers in address,undefined thread; do
  folder=$build-${sanitizers%,*}
  TREADLE_BUILD=$folder TREADLE_CUDA=0 scripts/build.sh "-DTREADLE_SANITIZE=$sanitizers"
  # GCC's sanitizers crash at start-up on kernels that randomise addresses widely.
  setarch --addr-no-randomize ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(nproc)"
done
