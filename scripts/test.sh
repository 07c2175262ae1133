#!/usr/bin/env bash
# Builds everything, installing what is missing, and runs the C++ and Python tests that need no PyTorch.
# Without the hub, tests on real models are skipped unless TREADLE_REQUIRE_REAL_MODELS=1.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
(($# == 0)) || die "scripts/test.sh takes no arguments; docs/development.md shows how to run one test"
cd "$root"

scripts/setup.sh build test
scripts/build.sh "${with_python[@]}"

status=0
ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$(nproc)" || status=1
.venv-test/bin/python -m pytest -q tests --ignore tests/oracle --ignore tests/browser --ignore tests/deploy || status=1
exit $status
