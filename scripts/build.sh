#!/usr/bin/env bash
# Installs what is missing and builds: scripts/build.sh [-DOPTION=VALUE]... [TARGET]...
# TREADLE_BUILD names the folder. TREADLE_CUDA=1 or 0 overrules the search for a GPU.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
exec >&2 </dev/null

readonly oldest_driver_for_cuda_13=580

has_usable_gpu() {
  local driver
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 1
  if find_nvcc >/dev/null || ((${driver%%.*} >= oldest_driver_for_cuda_13)); then return 0; fi
  say "building for the CPU only: the GPU needs a CUDA toolkit, or driver $oldest_driver_for_cuda_13 or later"
  return 1
}

is_configured_with() {
  local setting=${1#-D}
  grep -qs "^${setting%%=*}:[A-Z]*=${setting#*=}$" "$build/CMakeCache.txt"
}

options=()
targets=()
for argument in "$@"; do
  if [[ $argument == -D* ]]; then options+=("$argument"); else targets+=("$argument"); fi
done

"$root/scripts/setup.sh" build
case ${TREADLE_CUDA:-auto} in
  1 | ON | on) cuda=ON ;;
  0 | OFF | off) cuda=OFF ;;
  auto) if is_configured_with -DTREADLE_CUDA=ON || has_usable_gpu; then cuda=ON; else cuda=OFF; fi ;;
  *) die "TREADLE_CUDA is \"$TREADLE_CUDA\"; it must be 1, 0 or auto" ;;
esac
options=("-DTREADLE_CUDA=$cuda" "${options[@]}")
if [[ " ${options[*]} " == *" -DTREADLE_CUDA=ON "* ]]; then
  "$root/scripts/setup.sh" cuda
  CUDACXX=$(find_nvcc)
  export CUDACXX
fi

for option in "${options[@]}"; do
  if [[ ! -f $build/build.ninja ]] || ! is_configured_with "$option"; then
    say "configuring $build"
    cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING "${options[@]}"
    break
  fi
done
ninja -C "$build" "${targets[@]}"
