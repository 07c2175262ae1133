#pragma once

#include <type_traits>

#include "backend/cuda/primitives.cuh"
#include "backend/cuda/weights.h"

// A lane's share of a block is 16 pairs of weights: for `half` 0 and 1 and `run` 0 to 7, those in row
// 2 * group + half and columns 8 * run + 2 * quad and the next. Rows are interleaved like this so that a
// lane's sums are neighbouring outputs, or a gate and the value that it gates.

namespace treadle::cuda {

constexpr int kRuns = kBlockColumns / 8;
constexpr int kBlockSteps = kBlockColumns / 16;

/// Codes are split into a low and a high plane of 1, 2 or 4 bits, so that no field straddles a word. A
/// lane has `width` words of a plane. Their low halves form a bit stream of the pairs' first members, in
/// the order (half, run), and their high halves one of the second members.
/// 3-bit codes fill their three words differently, to save instructions. Word s has a nibble for each weight
/// of step s, in the same order, and the nibbles' top bits hold bit s of those of the fourth step.
constexpr int low_plane_bits(int bits) {
  return bits < 4 ? 2 : 4;
}
constexpr int plane_bytes(int width) {
  return kWarp * 4 * width;
}

template <int kCount>
struct alignas(kCount == 0 ? 4 : 4 * kCount) Words {
  uint32_t word[kCount == 0 ? 1 : kCount];
};

constexpr uint32_t twice(uint32_t half) {
  return half * 0x10001;
}

/// Weights in float16 are raised by this power of two, or the scales of small ones would be subnormal.
constexpr int kHalfLift = 6;

/// Two bfloat16 weights, or a grid, as raised float16.
__device__ inline uint32_t to_lifted_halves(uint32_t word) {
  const float2 lifted = unpack(as_word(__hmul2(as_pair(word), as_pair(twice((127 + kHalfLift) << 7)))));
  return pack_halves(lifted.x, lifted.y);
}

/// `base` with the bits of `word` that `mask` picks, in one instruction.
__device__ inline uint32_t merge_bits(uint32_t word, uint32_t mask, uint32_t base) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(base));
  return result;
}

/// A lane's share of a block of codes, as it is stored.
template <int kBits>
class BlockShare {
 public:
  static constexpr int kWeightBits = kBits;

  BlockShare() = default;
  __device__ BlockShare(const uint8_t* block, int grids, int lane) {
    low_ = reinterpret_cast<const Words<kLow>*>(block)[lane];
    if constexpr (kHigh > 0) high_ = reinterpret_cast<const Words<kHigh>*>(block + plane_bytes(kLow))[lane];
    const auto* grid = reinterpret_cast<const Words<2>*>(block + plane_bytes(kBits)) + lane / 4;
    grids_[0] = grid[0];
    grids_[1] = grid[(grids - 1) * (kTileRows / 2)];
  }

 protected:
  static constexpr int kLow = low_plane_bits(kBits);
  static constexpr int kHigh = kBits - kLow;

  /// `base` with the plane's field `index` written over its bits from `place` upwards.
  template <int kWidth>
  __device__ static uint32_t insert(const Words<kWidth>& plane, int index, int place, uint32_t base) {
    const uint32_t word = plane.word[index * kWidth / 16];
    const int shift = index * kWidth % 16 - place;
    return merge_bits(shift >= 0 ? word >> shift : word << -shift, twice(((1 << kWidth) - 1) << place), base);
  }

  Words<kLow> low_;
  Words<kHigh> high_;
  Words<2> grids_[2];
};

/// Holds a lane's share of a block of affine codes, and turns it into left operands of `multiply_add`.
/// A weight is scale * (code - 2^(kBits - 1)) + centre.
template <int kBits>
class BlockDecoder : public BlockShare<kBits> {
  using Share = BlockShare<kBits>;
  using Share::grids_, Share::high_, Share::insert, Share::kHigh, Share::kLow, Share::low_;

 public:
  using Share::Share;
  static constexpr int kMaxGrids = 2;

  /// Columns 16 * step onwards. `step` must be known at compile time.
  __device__ void decode(int step, uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Bf16Pair grid = as_pair(grids_[step / 2].word[i % 2]);
      fragment[i] = as_word(__hfma2(centred_codes(i % 2 * kRuns + 2 * step + i / 2), __low2bfloat162(grid),
                                    __high2bfloat162(grid)));
    }
  }

  /// The same raised and in float16, whose mantissa holds even eight bits.
  __device__ void decode_halves(int step, uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int index = i % 2 * kRuns + 2 * step + i / 2;
      const int place = mantissa_place(index);
      const uint32_t base = twice((15 + 10 - place) << 10);
      const __half2 codes = __hsub2(as_halves(place_codes(index, place, base)),
                                    as_halves(base | twice(1 << (kBits - 1 + place))));
      const __half2 grid = as_halves(to_lifted_halves(grids_[step / 2].word[i % 2]));
      fragment[i] = as_word(__hfma2(codes, __low2half2(grid), __high2half2(grid)));
    }
  }

  static constexpr bool kHasBareCodes = true;
  /// How far up `bare_codes` leaves the fields of a run. One shift then serves all that share a byte.
  static constexpr int bare_place(int run) {
    return kBits == 2 ? run % 4 * 2 : kBits <= 4 ? run % 2 * 4 : 0;
  }

  /// Like `decode`, but only masks the codes: as a bfloat16, a byte is its value times 2^-133.
  __device__ void bare_codes(int step, uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int run = 2 * step + i / 2;
      fragment[i] = place_codes(i % 2 * kRuns + run, bare_place(run), 0);
    }
  }

  /// The scale and the weight of code 0 in row 2 * group + half, in a block with one grid.
  __device__ float2 grid(int half) const {
    const auto [scale, centre] = unpack(grids_[0].word[half]);
    return {scale, fmaf(scale, -(1 << (kBits - 1)), centre)};
  }

 private:
  static constexpr uint32_t power(int place) {
    return twice((127 + 7 - place) << 7);
  }

  /// In the mantissa of a power of two, a code needs no conversion. Two narrow ones fit side by side.
  static constexpr int mantissa_place(int index) {
    return kBits < 4 ? index % 2 * 2 * (kBits - 1) : 0;
  }

  /// Of 3-bit codes.
  __device__ uint32_t nibbles(int step) const {
    if (step < 3) return step < 2 ? low_.word[step] : high_.word[0];
    return merge_bits(high_.word[0] >> 1, 0x44444444,
                      merge_bits(low_.word[1] >> 2, 0x22222222, low_.word[0] >> 3 & 0x11111111));
  }

  /// `base` with a pair of codes written over its bits from `place` upwards.
  __device__ uint32_t place_codes(int index, int place, uint32_t base) const {
    if constexpr (kBits == 3) {
      return merge_bits(nibbles(index % kRuns / 2) >> index / kRuns * 8, twice(7 << place), base);
    } else {
      const uint32_t codes = insert(low_, index, place, base);
      return kHigh > 0 ? insert(high_, index, kLow, codes) : codes;
    }
  }

  /// Exact.
  __device__ Bf16Pair centred_codes(int index) const {
    if constexpr (kBits == 8) {
      // Eight bits overflow the mantissa: (128 + high) * 16 - 2304 + (128 + low) is the code less 128.
      const Bf16Pair high = as_pair(insert(high_, index, 0, power(0)));
      return __hadd2(__hfma2(high, as_pair(twice(0x4180)), as_pair(twice(0xc510))),
                     as_pair(insert(low_, index, 0, power(0))));
    } else {
      const int place = mantissa_place(index);
      return __hsub2(as_pair(place_codes(index, place, power(place))),
                     as_pair(power(place) | twice(1 << (kBits - 1 + place))));
    }
  }
};

/// The same for E2M1 and E4M3 codes. Grid g holds the scales of steps g and g + 2.
template <int kBits>
class FloatDecoder : public BlockShare<kBits> {
  using Share = BlockShare<kBits>;
  using Share::grids_, Share::high_, Share::insert, Share::low_;

 public:
  using Share::Share;
  static constexpr int kMaxGrids = kBits == 4 ? 2 : 1;
  static constexpr bool kHasBareCodes = false;

  __device__ void decode(int step, uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Bf16Pair scales = as_pair(grids_[step % 2].word[i % 2]);
      fragment[i] = as_word(__hmul2(values(i % 2 * kRuns + 2 * step + i / 2),
                                    step < 2 ? __low2bfloat162(scales) : __high2bfloat162(scales)));
    }
  }

 private:
  /// Moves a field's top bit to the sign, and its other three to `place`. One product makes both copies.
  __device__ static uint32_t spread(const Words<4>& plane, int index, int place) {
    const int from = index % 2 * 4;
    const uint32_t field = plane.word[index / 4] >> (index % 4 / 2 * 8) & twice(15 << from);
    return field * ((1 << place | 1 << 12) >> from) & twice(0x8000 | 7 << place);
  }

  /// A code's bits, at the low end of a bfloat16's exponent, are its value over a power of two.
  __device__ Bf16Pair values(int index) const {
    if constexpr (kBits == 4) {
      return __hmul2(as_pair(spread(low_, index, 6)), as_pair(twice((127 + 126) << 7)));
    } else {
      return __hmul2(as_pair(insert(low_, index, 4, spread(high_, index, 8))),
                     as_pair(twice((127 + 120) << 7)));
    }
  }
};

/// Dense blocks are [step][lane][fragment].
template <>
class BlockDecoder<kDenseBits> {
 public:
  static constexpr int kWeightBits = kDenseBits;
  static constexpr int kMaxGrids = 0;
  static constexpr bool kHasBareCodes = false;

  BlockDecoder() = default;
  __device__ BlockDecoder(const uint8_t* block, int /*grids*/, int lane)
      : fragments_(reinterpret_cast<const Words<4>*>(block) + lane) {}

  __device__ void decode(int step, uint32_t (&fragment)[4]) const {
    const Words<4> words = fragments_[step * kWarp];
#pragma unroll
    for (int i = 0; i < 4; ++i) fragment[i] = words.word[i];
  }

 private:
  const Words<4>* fragments_;
};

/// A step's weights in bfloat16, or raised and in float16.
template <DType kType, typename Decoder>
__device__ void decode_as(const Decoder& decoder, int step, uint32_t (&fragment)[4]) {
  if constexpr (kType == DType::f16 && Decoder::kHasBareCodes) {
    decoder.decode_halves(step, fragment);
  } else {
    decoder.decode(step, fragment);
    if constexpr (kType == DType::f16) {
#pragma unroll
      for (uint32_t& word : fragment) word = to_lifted_halves(word);
    }
  }
}

/// Calls `use(std::type_identity<Decoder>)` with the decoder of these weights.
template <typename Use>
constexpr void with_decoder(const PackedWeights& weights, Use use) {
  if (weights.float_codes) {
    return weights.bits == 4 ? use(std::type_identity<FloatDecoder<4>>{})
                             : use(std::type_identity<FloatDecoder<8>>{});
  }
  switch (weights.bits) {
    case 2:
      return use(std::type_identity<BlockDecoder<2>>{});
    case 3:
      return use(std::type_identity<BlockDecoder<3>>{});
    case 4:
      return use(std::type_identity<BlockDecoder<4>>{});
    case 5:
      return use(std::type_identity<BlockDecoder<5>>{});
    case 6:
      return use(std::type_identity<BlockDecoder<6>>{});
    case 8:
      return use(std::type_identity<BlockDecoder<8>>{});
    default:
      return use(std::type_identity<BlockDecoder<kDenseBits>>{});
  }
}

/// The same, with the number of grids as a second argument, a `std::integral_constant`.
template <typename Use>
constexpr void with_decoder_and_grids(const PackedWeights& weights, Use use) {
  with_decoder(weights, [&](auto decoder) {
    constexpr int kMaxGrids = decltype(decoder)::type::kMaxGrids;
    if constexpr (kMaxGrids == 2) {
      if (weights.grids == 1) return use(decoder, std::integral_constant<int, 1>{});
    }
    use(decoder, std::integral_constant<int, kMaxGrids>{});
  });
}

}  // namespace treadle::cuda
