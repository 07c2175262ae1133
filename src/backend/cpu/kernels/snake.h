#pragma once

#include "backend/cpu/kernels/math.h"

namespace treadle::cpu::TREADLE_ISA {

/// The square has a period of pi, so whole half turns come off with no sign to restore.
TREADLE_INLINE F32 squared_sine(F32 angle) {
  constexpr float kPi = std::numbers::pi_v<float>;
  const F32 half_turns = fma(angle, splat(1 / kPi), splat(kRounder)) - kRounder;
  const F32 rest = fma(half_turns, splat(-kPi), angle);
  // Only an angle too large to round is still beyond a quarter turn.
  const F32 square = min(splat(kPi * kPi / 4), rest * rest);
  const F32 ratio = polynomial(square, 1.F / 362880, -1.F / 5040, 1.F / 120, -1.F / 6, 1.F);
  return square * ratio * ratio;
}

inline void snake(const float* alpha, const float* input, int count, float* output) {
  for (int i = 0; i < count; i += kLanes) {
    const F32 x = load_up_to(input + i, count - i);
    const F32 frequency = load_up_to(alpha + i, count - i);
    store_up_to(output + i, count - i, x + squared_sine(frequency * x) / (frequency + 1e-9F));
  }
}

}  // namespace treadle::cpu::TREADLE_ISA
