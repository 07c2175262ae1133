#!/usr/bin/env bash
# Checks the format, the include order and the static analysis of all code. Warnings are errors.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
(($# == 0)) || die "scripts/lint.sh takes no arguments"
cd "$root"

scripts/setup.sh build lint test
scripts/build.sh "${with_python[@]}" build.ninja
PATH=$root/.venv-lint/bin:$PATH

failed=()
check() {
  say "checking with $1"
  "${@:2}" || failed+=("$1")
}

# Runs a command on the files that match, committed or not.
on_files() {
  local patterns
  read -ra patterns <<<"$1"
  git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 -r "${@:2}"
}

clang_tidy=$(command -v clang-tidy-22 || command -v clang-tidy-19 || command -v clang-tidy-18 || echo clang-tidy)

check clang-format on_files '*.h *.c *.cpp *.cuh *.cu' clang-format-14 --dry-run --Werror
check "ruff format" ruff format --check --quiet
check "ruff check" ruff check --quiet
check mypy on_files '*.py :!tests' mypy
check shellcheck on_files '*.sh .ci/run' shellcheck --external-sources
check check_includes.py python tools/check_includes.py
check clang-tidy python tools/run_clang_tidy.py "$clang_tidy" "$build"

((${#failed[@]} == 0)) || die "these checks failed: $(printf '[%s] ' "${failed[@]}")"
