#pragma once

#include "backend/cpu/kernels/rows.h"

// Attention's two products over a packed page. The codes are multiplied as they are: the keys' factors are
// applied to the scores afterwards, and the values' factors to the weights beforehand.

namespace treadle::cpu::TREADLE_ISA {

/// The rows of attention's left operands lie a fixed distance apart, so one register addresses them all. The
/// extra line spreads them over the cache's sets.
constexpr int kRowStride = kMaxHeadDim + kCacheLine / 4;

/// Goes step by step through the codes of some neighbouring lanes.
struct CodeCursor {
  const uint32_t* words;
  ptrdiff_t lanes;
  ptrdiff_t ahead;  ///< In bytes, to the same word of what will be read next.
  int shift;
  int bits;

  /// Four codes of each lane, a byte each.
  template <int kVectors>
  TREADLE_INLINE void read(U32 (&codes)[kVectors]) {
    const int low_bits = std::min(bits, 8 - shift);
    const uint32_t low = ((1U << low_bits) - 1) * kEachByte;
    TREADLE_UNROLL
    for (int part = 0; part < kVectors; ++part) codes[part] = load<U32>(words + part * kLanes) >> shift & low;
    shift += bits;
    if (shift < 8) return;
    prefetch<kVectors * kVectorBytes, Cache::second>(reinterpret_cast<const std::byte*>(words) + ahead);
    words += lanes;
    shift -= 8;
    if (shift == 0) return;
    const uint32_t high = ((1U << shift) - 1) * kEachByte;
    TREADLE_UNROLL
    for (int part = 0; part < kVectors; ++part)
      codes[part] |= (load<U32>(words + part * kLanes) & high) << low_bits;
  }
};

/// Reads one side of a page, and meanwhile fetches the one that comes after it.
class PackedReader {
 public:
  TREADLE_INLINE PackedReader(const PackedSide& side, const std::byte* start, const std::byte* upcoming)
      : side_(side), start_(start), ahead_(upcoming - start) {
    for (int i = 0; i < side.factor_bytes; i += PackedSide::kGroupBytes)
      prefetch<PackedSide::kGroupBytes, Cache::second>(upcoming + i);
  }

  const PackedSide& side() const { return side_; }

  /// For a vector of tokens.
  TREADLE_INLINE Grid grid(int group, int slot) const {
    if (side_.centroids != nullptr) return {load(start_ + slot * sizeof(float)), F32{}};
    const auto* factors = reinterpret_cast<const uint16_t*>(start_ + group * PackedSide::kGroupBytes) + slot;
    return {load_f16(factors), load_f16(factors + kPageTokens)};
  }

  /// `first_code` starts a step.
  TREADLE_INLINE CodeCursor cursor(int first_lane, int first_code) const {
    const int bit = first_code / kStepColumns * side_.bits;
    const auto* words = reinterpret_cast<const uint32_t*>(start_ + side_.factor_bytes);
    return {words + bit / 8 * side_.lanes + first_lane, side_.lanes, ahead_, bit % 8, side_.bits};
  }

 private:
  const PackedSide& side_;
  const std::byte* start_;
  ptrdiff_t ahead_;
};

/// Numbers up to 127 as two int8 digits, which are as precise as 16 bits and take half the instructions of
/// float32. An object sums their products with codes.
template <typename Sum>
class Digits {
 public:
  /// Writes a byte for each lane to either plane, and returns the numbers as they were rounded.
  TREADLE_INLINE static F32 write(F32 numbers, int8_t* first, int8_t* second) {
    const F32 high = numbers + kRounder;
    const F32 low = fma(numbers - (high - kRounder), splat(kBase), splat(kRounder));
    store_low_bytes(first, as<U32>(high));
    store_low_bytes(second, as<U32>(low));
    return fma(low - kRounder, splat(1 / kBase), high - kRounder);
  }

  TREADLE_INLINE void clear() {
    high_.clear();
    low_.clear();
  }
  TREADLE_INLINE void add(U32 codes, U32 first, U32 second) {
    high_.add(0, codes, first);
    low_.add(0, codes, second);
  }
  /// `sum` is that of the numbers times `scale`.
  TREADLE_INLINE F32 total(float scale, float sum) const {
    return fma(fma(to_f32(low_.total), splat(1 / kBase), to_f32(high_.total)), splat(scale),
               splat(Sum::kCodeOffset * sum));
  }

 private:
  static constexpr float kBase = 254;
  Sum high_;
  Sum low_;
};

/// Without a dot product of bytes, whole 16-bit numbers are twice as quick. The first plane holds those of
/// the even columns, and the second those of the odd ones.
template <typename Sum>
requires requires {
  &Sum::add_words;
}
class Digits<Sum> {
 public:
  TREADLE_INLINE static F32 write(F32 numbers, int8_t* first, int8_t* second) {
    const F32 rounded = fma(numbers, splat(kBase), splat(kRounder));
    const auto own = as<U32>(rounded);
    const U32 neighbour = swap_lanes<1>(own);
    const I32 even = (lane_numbers() & 1) == 0;
    store_low_bytes(first, even ? own : neighbour >> 8);
    store_low_bytes(second, even ? neighbour : own >> 8);
    return (rounded - kRounder) * (1 / kBase);
  }

  TREADLE_INLINE void clear() { sum_.clear(); }
  TREADLE_INLINE void add(U32 codes, U32 first, U32 second) {
    sum_.add_words(codes & 0x00ff00ffU, first);
    sum_.add_words(as<U32>(as<U16>(codes) >> 8), second);
  }
  TREADLE_INLINE F32 total(float scale, float /*sum*/) const { return to_f32(sum_.total) * (scale / kBase); }

 private:
  static constexpr float kBase = 256;
  Sum sum_;
};

/// Multiplies kRows rows by codes. For uniform codes each group of a row becomes Digits. TurboQuant's
/// centroids take floats.
template <int kRows>
class CodeProduct {
 public:
  /// The most vectors of lanes that the registers can sum at once.
  static constexpr int kMaxVectors = std::min(4, kTileRows / kRows);

  /// The rows, which lie kRowStride apart, must outlive this.
  TREADLE_INLINE CodeProduct(const PackedSide& side, const float* rows, int columns, int group_size)
      : centroids_(side.centroids), rows_(rows) {
    for (int group = 0; group * group_size < columns; ++group) {
      for (int row = 0; row < kRows; ++row) {
        groups_[group][row] =
            centroids_ == nullptr ? make_digits(row, group * group_size, group_size) : Group{};
      }
    }
  }

  /// What a bias is multiplied by.
  float sum(int group, int row) const { return groups_[group][row].sum; }

  /// Gives [row][vector] for the columns from `first` to `end`, which lie in one group and start steps.
  template <int kVectors>
  TREADLE_INLINE void multiply(CodeCursor cursor, int group, int first, int end,
                               F32 (&sums)[kRows][kVectors]) const {
    if (centroids_ != nullptr) return multiply_centroids(cursor, first, end, sums);
    Digits<DotSum<8>> dots[kRows * kVectors];
    TREADLE_UNROLL
    for (auto& dot : dots) dot.clear();
    for (int i = first; i < end; i += kStepColumns) {
      U32 codes[kVectors];
      cursor.read(codes);
      TREADLE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const U32 planes[] = {U32{} + load<uint32_t>(&digits_[2 * row][i]),
                              U32{} + load<uint32_t>(&digits_[2 * row + 1][i])};
        TREADLE_UNROLL
        for (int part = 0; part < kVectors; ++part)
          dots[row * kVectors + part].add(codes[part], planes[0], planes[1]);
      }
    }
    TREADLE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto [scale, sum] = groups_[group][row];
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part)
        sums[row][part] = dots[row * kVectors + part].total(scale, sum);
    }
  }

 private:
  struct Group {
    float scale;
    float sum;
  };

  TREADLE_INLINE Group make_digits(int row, int first, int count) {
    const float* values = rows_ + row * kRowStride;
    const float largest = largest_magnitude(values + first, count);
    const F32 inverse = splat(127 / largest);
    F32 total{};
    for (int i = first; i < first + count; i += kLanes)
      total += Digits<DotSum<8>>::write(load(values + i) * inverse, &digits_[2 * row][i],
                                        &digits_[2 * row + 1][i]);
    const float scale = largest * (1.F / 127);
    return {scale, scale * sum_of_lanes(total)};
  }

  template <int kVectors>
  TREADLE_INLINE void multiply_centroids(CodeCursor cursor, int first, int end,
                                         F32 (&sums)[kRows][kVectors]) const {
    TREADLE_UNROLL
    for (int j = 0; j < kRows * kVectors; ++j) sums[j / kVectors][j % kVectors] = F32{};
    const auto run = [&](int size) __attribute__((always_inline)) {
      for (int i = first; i < end; i += kStepColumns) {
        U32 codes[kVectors];
        cursor.read(codes);
        TREADLE_UNROLL
        for (int column = 0; column < kStepColumns; ++column) {
          TREADLE_UNROLL
          for (int part = 0; part < kVectors; ++part) {
            const F32 centroid = look_up(centroids_, size, codes[part] >> 8 * column & 0xff);
            TREADLE_UNROLL
            for (int row = 0; row < kRows; ++row)
              sums[row][part] = fma(centroid, splat(rows_[row * kRowStride + i + column]), sums[row][part]);
          }
        }
      }
    };
    // The usual widths get a loop of their own, in which the table stays in registers.
    cursor.bits <= 4 ? run(16) : run(1 << cursor.bits);
  }

  const float* centroids_;
  const float* rows_;
  Group groups_[kMaxHeadDim / 16][kRows];
  int8_t digits_[2 * kRows][kMaxHeadDim + kCacheLine];
};

/// Writes the scores of a page's first slots, and arbitrary ones up to a whole number of vectors.
template <int kRows>
void score_packed(const CodeProduct<kRows>& queries, const PackedReader& keys, int dim, int slots,
                  float* scores) {
  constexpr int kVectors = CodeProduct<kRows>::kMaxVectors;
  const int group_size = keys.side().group_size;
  for (int slot = 0; slot < slots; slot += kVectors * kLanes) {
    for (int group = 0, i = 0; i < dim; ++group, i += group_size) {
      F32 sums[kRows][kVectors];
      queries.multiply(keys.cursor(slot, i), group, i, i + group_size, sums);
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part) {
        const Grid grid = keys.grid(group, slot + part * kLanes);
        TREADLE_UNROLL
        for (int row = 0; row < kRows; ++row) {
          float* target = scores + row * kRowStride + slot + part * kLanes;
          const F32 earlier = group == 0 ? F32{} : load(target);
          store(target,
                fma(sums[row][part], grid.scale, fma(grid.bias, splat(queries.sum(group, row)), earlier)));
        }
      }
    }
  }
}

/// The slots of a page that some query sees, their weights, and the sums that their values are added to.
template <int kRows>
struct Mixture {
  const float* weights;  ///< From the page's first slot.
  int first_slot;
  int end_slot;
  int dim;
  float* outputs[kRows];
};

template <int kVectors, int kRows>
void mix_group(const Mixture<kRows>& mixture, const PackedReader& values, int rows, int group) {
  alignas(kCacheLine) float weights[kRows * kRowStride];
  F32 biases[kRows] = {};
  for (int slot = 0; slot < kPageTokens; slot += kLanes) {
    const Grid grid = values.grid(group, slot);
    const I32 seen = as<U32>(lane_numbers() + (slot - mixture.first_slot)) <
                     static_cast<uint32_t>(mixture.end_slot - mixture.first_slot);
    TREADLE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const F32 weight = load(mixture.weights + row * kRowStride + slot);
      store(weights + row * kRowStride + slot, seen ? weight * grid.scale : F32{});
      biases[row] += seen ? weight * grid.bias : F32{};
    }
  }
  TREADLE_UNROLL
  for (F32& bias : biases) bias = splat(sum_of_lanes(bias));

  const CodeProduct<kRows> product(values.side(), weights, kPageTokens, kPageTokens);
  const int first = mixture.first_slot / kStepColumns * kStepColumns;
  const int group_size = values.side().group_size;
  for (int i = group * group_size; i < (group + 1) * group_size; i += kVectors * kLanes) {
    F32 sums[kRows][kVectors];
    product.multiply(values.cursor(i, first), 0, first, round_up(mixture.end_slot, kStepColumns), sums);
    TREADLE_UNROLL
    for (int j = 0; j < kRows * kVectors; ++j) {
      const int row = j / kVectors;
      float* target = mixture.outputs[row] + i + j % kVectors * kLanes;
      if (row < rows) store(target, load(target) + (sums[row][j % kVectors] + biases[row]));
    }
  }
}

/// Adds to the outputs of the first `rows` rows.
template <int kRows>
void mix_packed(const Mixture<kRows>& mixture, const PackedReader& values, int rows) {
  constexpr int kVectors = CodeProduct<kRows>::kMaxVectors;
  const int group_size = values.side().group_size;
  const auto mix = group_size % (kVectors * kLanes) == 0 ? mix_group<kVectors, kRows> : mix_group<1, kRows>;
  for (int group = 0; group * group_size < mixture.dim; ++group) mix(mixture, values, rows, group);
}

}  // namespace treadle::cpu::TREADLE_ISA
