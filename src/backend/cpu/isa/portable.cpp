#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA portable
#define TREADLE_VECTOR_BYTES 16
#include "backend/cpu/kernels/vector.h"

namespace treadle::cpu::portable {

constexpr int kTileRows = 4;

TREADLE_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return a * b + c;
}

TREADLE_INLINE F32 load_f16(const void* source) {
  using U64 = uint64_t __attribute__((vector_size(kVectorBytes)));
  const auto packed = as<U16>(U64{load<uint64_t>(source), 0});
  const auto halves = as<I32>(__builtin_shufflevector(packed, U16{}, 0, 8, 1, 9, 2, 10, 3, 11));
  const I32 magnitude = halves & 0x7fff;
  const I32 normal = ((magnitude << 13) + (112 << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
  const I32 subnormal = as<I32>(to_f32(magnitude) * 0x1p-24F);
  return as<F32>((magnitude < 0x400 ? subnormal : normal) | (halves ^ magnitude) << 16);
}

TREADLE_INLINE void store_f16(void* target, F32 value) {
  for (int i = 0; i < kLanes; ++i) static_cast<uint16_t*>(target)[i] = float_to_f16(value[i]);
}

TREADLE_INLINE void store_low_bytes(void* target, U32 value) {
  for (int i = 0; i < kLanes; ++i) static_cast<uint8_t*>(target)[i] = static_cast<uint8_t>(value[i]);
}

TREADLE_INLINE U32 load_bytes(const void* source) {
  const auto* bytes = static_cast<const uint8_t*>(source);
  return U32{bytes[0], bytes[1], bytes[2], bytes[3]};
}

TREADLE_INLINE F32 look_up(const float* table, int /*size*/, U32 index) {
  return look_up_by_lane(table, index);
}

TREADLE_INLINE U32 fp4_levels(U32 codes) {
  using I8 = int8_t __attribute__((vector_size(kVectorBytes)));
  const I8 rank = as<I8>(codes) & 7;
  const I8 size = rank + ((rank - 4) & (rank > 4)) + ((rank == 7) & 2);
  return as<U32>((as<I8>(codes) > 7 ? -size : size) + 12);
}

TREADLE_INLINE bool any(I32 holds) {
  return sum_of_lanes(holds) != 0;
}

TREADLE_INLINE int store_selected(float* target, F32 value, I32 holds) {
  return store_selected_by_lane(target, value, holds);
}

/// Multiplies even and odd bytes in 16 bits, and adds them there for as many steps as cannot overflow.
template <int kBits>
struct DotSum {
  static constexpr float kCodeOffset = kBits == 8 ? 128 : 0;
  static constexpr int kNarrowSteps = kBits <= 4 ? 8 : kBits == 8 ? 1 : 128 >> kBits;
  I32 total;
  I16 narrow;

  TREADLE_INLINE void clear() { total = I32{}; }
  TREADLE_INLINE void add(int step, U32 codes, U32 inputs) {
    constexpr auto kOffset = static_cast<int16_t>(kCodeOffset);
    const I16 even = (as<I16>(as<U16>(codes) & 0xff) - kOffset) * (as<I16>(as<U16>(inputs) << 8) >> 8);
    const I16 odd = (as<I16>(as<U16>(codes) >> 8) - kOffset) * (as<I16>(inputs) >> 8);
    narrow = opaque(step % kNarrowSteps == 0 ? even + odd : narrow + even + odd);
    if ((step + 1) % kNarrowSteps != 0) return;
    total += (as<I32>(as<U32>(narrow) << 16) >> 16) + (as<I32>(narrow) >> 16);
  }
};

}  // namespace treadle::cpu::portable

#include "backend/cpu/kernels/kernels.h"

treadle::cpu::KernelSet treadle::cpu::portable_kernels() {
  return portable::kKernels;
}
