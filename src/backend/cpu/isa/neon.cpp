#ifdef __aarch64__

#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA neon
#define TREADLE_VECTOR_BYTES 16
#ifdef __clang__
TREADLE_BEGIN_TARGET("dotprod")
#else
TREADLE_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
#include "backend/cpu/kernels/vector.h"

namespace treadle::cpu::neon {

constexpr int kTileRows = 8;

TREADLE_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return vfmaq_f32(c, a, b);
}

TREADLE_INLINE F32 load_f16(const void* source) {
  return vcvt_f32_f16(load<float16x4_t>(source));
}

TREADLE_INLINE void store_f16(void* target, F32 value) {
  store(target, vcvt_f16_f32(value));
}

TREADLE_INLINE void store_low_bytes(void* target, U32 value) {
  const uint16x4_t halves = vmovn_u32(value);
  store(target, vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(halves, halves))), 0));
}

TREADLE_INLINE U32 load_bytes(const void* source) {
  return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(source)))));
}

TREADLE_INLINE F32 look_up(const float* table, int /*size*/, U32 index) {
  return look_up_by_lane(table, index);
}

TREADLE_INLINE U32 fp4_levels(U32 codes) {
  return as<U32>(vqtbl1q_u8(load<uint8x16_t>(kFp4Levels), as<uint8x16_t>(codes)));
}

TREADLE_INLINE bool any(I32 holds) {
  return vmaxvq_u32(as<U32>(holds)) != 0;
}

TREADLE_INLINE int store_selected(float* target, F32 value, I32 holds) {
  return store_selected_by_lane(target, value, holds);
}

/// The instruction takes signed bytes on both sides, so full 8-bit codes are centred on zero.
template <int kBits>
struct DotSum {
  static constexpr float kCodeOffset = kBits == 8 ? 128 : 0;
  I32 total;

  TREADLE_INLINE void clear() { total = I32{}; }
  TREADLE_INLINE void add(int /*step*/, U32 codes, U32 inputs) {
    if constexpr (kBits == 8) codes ^= 0x80808080U;
    // Older Clangs declare the intrinsic only when the whole file may use it.
    I32 sum = total;
    asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(codes), "w"(inputs));
    total = sum;
  }
};

}  // namespace treadle::cpu::neon

#include "backend/cpu/kernels/kernels.h"
TREADLE_END_TARGET

treadle::cpu::KernelSet treadle::cpu::neon_kernels() {
  return neon::kKernels;
}

#endif
