#ifdef __x86_64__

#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA avx_vnni
TREADLE_BEGIN_TARGET("avx2,fma,f16c,popcnt,prfchw,avxvnni")
#include "backend/cpu/isa/avx2.h"

// AVX2 with the int8 dot product, for the desktop and laptop processors that have it without AVX-512.

namespace treadle::cpu::avx_vnni {

template <int kBits>
struct DotSum {
  static constexpr float kCodeOffset = 0;
  I32 total;

  TREADLE_INLINE void clear() { total = I32{}; }
  TREADLE_INLINE void add(int /*step*/, U32 codes, U32 inputs) {
    I32 sum = total;
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(inputs));
    total = sum;
  }
};

}  // namespace treadle::cpu::avx_vnni

#include "backend/cpu/kernels/attend.h"
#include "backend/cpu/kernels/multiply.h"

namespace treadle::cpu::avx_vnni {
namespace {

LinearKernels linear_kernels(const WeightFormat& format) {
  return has_integer_codes(format) ? integer_kernels<IntegerPanels>(format) : avx2_kernels().linear(format);
}

}  // namespace
}  // namespace treadle::cpu::avx_vnni
TREADLE_END_TARGET

treadle::cpu::KernelSet treadle::cpu::avx_vnni_kernels() {
  KernelSet kernels = avx2_kernels();
  kernels.linear = avx_vnni::linear_kernels;
  kernels.attend = avx_vnni::attend;
  return kernels;
}

#endif
