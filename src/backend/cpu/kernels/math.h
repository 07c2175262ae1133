#pragma once

namespace treadle::cpu::TREADLE_ISA {

/// Adding this to a float below 2^22 rounds it to a whole number, which is then in the sum's low bits.
constexpr float kRounder = 0x1.8p23F;

/// Makes scale * code + bias of a code.
struct Grid {
  F32 scale;
  F32 bias;
};

/// The coefficients come highest power first.
template <typename... Rest>
TREADLE_INLINE F32 polynomial(F32 x, float highest, Rest... rest) {
  F32 sum = splat(highest);
  ((sum = fma(sum, x, splat(rest))), ...);
  return sum;
}

/// For x up to 88. Exactly 1 at 0, and exactly 0 below -80, which keeps slow subnormals out of later sums.
TREADLE_INLINE F32 exp(F32 x) {
  const F32 rounded = fma(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const F32 whole = rounded - kRounder;
  // ln 2 in two parts, the first so short that its product is exact.
  const F32 rest = fma(whole, splat(-1.42860677e-6F), fma(whole, splat(-0x1.62e4p-1F), x));
  const F32 power = as<F32>((as<U32>(rounded) + 127) << 23);
  const F32 series = polynomial(rest, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F);
  return x < -80.F ? F32{} : series * power;
}

/// A quicker power for the weights of a softmax, good to 4e-6. Exactly 1 at 0, and exactly 0 below -115.
TREADLE_INLINE F32 exp2(F32 x) {
  const F32 rounded = x + kRounder;
  const F32 rest = x - (rounded - kRounder);
  const F32 series = polynomial(rest, 0.00958285F, 0.05590642F, 0.24024099F, 0.69312419F, 1.F);
  return x < -115.F ? F32{} : as<F32>(as<U32>(series) + (as<U32>(rounded) << 23));
}

/// value * sigmoid(gate)
TREADLE_INLINE F32 times_sigmoid(F32 value, F32 gate) {
  return value / (1.F + exp(min(splat(80), -gate)));
}

/// The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun.
TREADLE_INLINE F32 normal_share(F32 x) {
  const F32 z = max(x, -x) * (1 / std::numbers::sqrt2_v<float>);
  const F32 t = 1.F / fma(z, splat(0.3275911F), splat(1));
  const F32 series = polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  const F32 tail = 0.5F * t * series * exp(-z * z);
  return x < 0.F ? tail : 1.F - tail;
}

TREADLE_INLINE F32 activate(Activation activation, F32 x) {
  switch (activation) {
    default:
      break;
    case Activation::sigmoid:
      return times_sigmoid(splat(1), x);
    case Activation::tanh:
      return times_sigmoid(splat(2), 2 * x) - 1.F;
    case Activation::silu:
      return times_sigmoid(x, x);
    case Activation::gelu:
      return x * normal_share(x);
    case Activation::gelu_tanh:
      return times_sigmoid(x, 2 * 0.7978845608F * fma(0.044715F * x * x, x, x));
  }
  return x;
}

TREADLE_INLINE F32 clamped_swiglu(F32 gate, F32 value, float limit) {
  gate = min(splat(limit), gate);
  return times_sigmoid(gate, 1.702F * gate) * (min(splat(limit), max(splat(-limit), value)) + 1.F);
}

struct Turn {
  F32 cosine;
  F32 sine;
};

TREADLE_INLINE Turn turn_by(F32 angle) {
  // Angles reach millions, so whole quarter turns are taken off in double precision.
  using F64 = double __attribute__((vector_size(2 * kVectorBytes)));
  const F32 rounded = angle * (2 / std::numbers::pi_v<float>)+kRounder;
  const F64 whole = __builtin_convertvector(rounded - kRounder, F64) * (std::numbers::pi / 2);
  const F32 x = __builtin_convertvector(__builtin_convertvector(angle, F64) - whole, F32);
  const F32 sine = x * polynomial(x * x, 1.F / 362880, -1.F / 5040, 1.F / 120, -1.F / 6, 1.F);
  const F32 cosine = polynomial(x * x, -1.F / 3628800, 1.F / 40320, -1.F / 720, 1.F / 24, -0.5F, 1.F);
  const I32 quarters = as<I32>(rounded);
  const I32 odd = (quarters & 1) != 0;
  const F32 sign = (quarters & 2) != 0 ? splat(-1) : splat(1);
  return {sign * (odd ? -sine : cosine), sign * (odd ? cosine : sine)};
}

}  // namespace treadle::cpu::TREADLE_ISA
