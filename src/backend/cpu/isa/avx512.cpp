#ifdef __x86_64__

#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA avx512
TREADLE_BEGIN_TARGET("avx2,fma,f16c,popcnt,prfchw,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#include "backend/cpu/isa/avx512.h"
#include "backend/cpu/kernels/kernels.h"
TREADLE_END_TARGET

treadle::cpu::KernelSet treadle::cpu::avx512_kernels() {
  return avx512::kKernels;
}

#endif
