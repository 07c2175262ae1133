#!/usr/bin/env bash
# Fuzzes the parsers under ASan and UBSan, one after another: scripts/fuzz.sh [SECONDS] [TARGET]...
# By default each file in tests/fuzz/targets runs for 300 seconds. Its corpus, log and findings stay in
# build-fuzz/runs/TARGET, and the next run goes on from that corpus.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

seconds=${1:-300}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "the first argument is the seconds for each target, not \"$seconds\""
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(basename --suffix=.cpp tests/fuzz/targets/*.cpp)
for target in "${targets[@]}"; do
  [[ -f tests/fuzz/targets/$target.cpp ]] || die "there is no target \"$target\" in tests/fuzz/targets"
done

folder=$build-fuzz
scripts/setup.sh fuzz
TREADLE_BUILD=$folder TREADLE_CUDA=0 scripts/build.sh "-DCMAKE_CXX_COMPILER=$(find_clang)" -DCMAKE_BUILD_TYPE=Fuzz \
  "-DCMAKE_CXX_FLAGS=-O1 -D_GLIBCXX_ASSERTIONS" -DTREADLE_SANITIZE=address,undefined,fuzzer-no-link \
  "${targets[@]/#/fuzz_}"

export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
# Recording thirty frames for every allocation would halve the speed.
export ASAN_OPTIONS=${ASAN_OPTIONS:-malloc_context_size=6:quarantine_size_mb=64}

failed=()
for target in "${targets[@]}"; do
  run=$folder/runs/$target
  mkdir -p "$run/corpus"
  "$folder/fuzz_$target" --prepare "$run"
  say "fuzzing $target for $seconds s"
  if "$folder/fuzz_$target" "$run/corpus" -dict="$run/dictionary" -max_total_time="$seconds" -max_len=8192 \
    -timeout=60 -rss_limit_mb=2048 -artifact_prefix="$run/" &>"$run/log"; then
    awk -v target="$target" '$2 == "DONE" { print target ": " substr($1, 2) " executions, " $4 " edges" }' "$run/log"
  else
    tail -n 60 "$run/log" >&2
    failed+=("$target")
  fi
done
((${#failed[@]} == 0)) ||
  die "findings in ${failed[*]}; mend each, and keep its input in tests/fuzz/findings/TARGET as a test"
