#pragma once

#include <cuda_fp16.h>

#include "backend/cuda/attention.h"
#include "backend/cuda/primitives.cuh"

// Packed keys and values, handled in octets of 8 neighbouring columns. With TurboQuant, attention works on
// rotated heads throughout, plain pages included, and only its output is turned back.

namespace treadle::cuda {

enum class HeadKind : uint8_t { key, value, query };

/// A head that a warp holds in whole octets: lane l has the octets l and, in the widest heads, l + 32.
template <int kDim>
struct WarpHead {
  static constexpr int kOctets = kDim > 8 * kWarp ? 2 : 1;

  float values[kOctets][8];

  __device__ static int octet(int i) { return i * kWarp + lane_index(); }

  /// Calls `use(column, value)` for the lane's values.
  template <typename Use>
  __device__ void visit(Use use) {
#pragma unroll
    for (int i = 0; i < 8 * kOctets; ++i) use(8 * octet(i / 8) + i % 8, values[i / 8][i % 8]);
  }

  __device__ float squared_length() {
    float sum = 0;
    visit([&](int, float value) { sum = fmaf(value, value, sum); });
    return reduce_lanes(sum, Sum{});
  }

  __device__ void flip_signs(const AttentionOp& op) {
    visit([&](int column, float& value) {
      value = column < op.kv.head_dim ? __fmul_rn(value, op.turbo.signs[column]) : 0;
    });
  }

  /// The orthonormal Walsh-Hadamard transform, which is its own inverse.
  __device__ void mix(int dim) {
    const int block = dim & -dim;
    const auto butterfly = [](float& low, float& high) {
      const float sum = low + high;
      high = low - high;
      low = sum;
    };
#pragma unroll
    for (int stride = 1; stride < 8; stride *= 2) {
#pragma unroll
      for (int i = 0; i < 8 * kOctets; ++i) {
        if ((i & stride) == 0) butterfly(values[i / 8][i % 8], values[i / 8][i % 8 + stride]);
      }
    }
    for (int bit = 1; bit < min(block / 8, kWarp); bit *= 2) {
      visit([&](int, float& value) {
        const float other = __shfl_xor_sync(kAllLanes, value, bit);
        value = (lane_index() & bit) == 0 ? value + other : other - value;
      });
    }
    if (kOctets == 2 && block > 8 * kWarp) {
#pragma unroll
      for (int i = 0; i < 8; ++i) butterfly(values[0][i], values[kOctets - 1][i]);
    }
    const float factor = rsqrtf(static_cast<float>(block));
    visit([&](int, float& value) { value = __fmul_rn(value, factor); });
  }
};

__device__ inline uint4 pack_octet(const float (&values)[8]) {
  return {pack(values[0], values[1]), pack(values[2], values[3]), pack(values[4], values[5]),
          pack(values[6], values[7])};
}

struct PackedOctet {
  uint64_t codes;
  uint32_t grid;  ///< A float16 scale and bias, or TurboQuant's float32 factor.

  __device__ float2 uniform_grid() const { return __half22float2(*reinterpret_cast<const __half2*>(&grid)); }
};

/// Eight bfloat16 from uniform 8-bit codes.
__device__ inline uint4 expand_bytes(const PackedOctet& octet) {
  const float2 grid = octet.uniform_grid();
  float values[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    // In the mantissa of 2^15, a byte needs no conversion.
    const uint32_t raised = __byte_perm(octet.codes >> i / 4 * 32, 0x47000000, 0x7404 | i % 4 << 4);
    values[i] = fmaf(__uint_as_float(raised), grid.x, fmaf(grid.x, -0x1p15F, grid.y));
  }
  return pack_octet(values);
}

/// The keys or the values of one head in one page: every token's codes as a bit stream, and then their grids.
class PackedTokens {
 public:
  __device__ PackedTokens(const AttentionOp& op, void* page, int head, HeadKind kind,
                          Packing packing = Packing::any)
      : dim_(op.kv.head_dim) {
    const KvFormat& format = op.kv.format;
    const bool is_key = kind == HeadKind::key;
    bits_ = packing == Packing::bytes ? 8 : is_key ? format.key_bits : format.value_bits;
    centroids_ = packing == Packing::bytes || !rotates(op.kv) ? nullptr
                 : is_key                                     ? op.turbo.key_centroids
                                                              : op.turbo.value_centroids;
    grid_shift_ = grid_shift(op.kv) - 3;
    grids_per_token_ = grids_per_token(op.kv);
    const int key_bytes = packed_bytes(op.kv, format.key_bits);
    codes_ = static_cast<uint8_t*>(page) + op.page_offset +
             head * (key_bytes + packed_bytes(op.kv, format.value_bits)) + (is_key ? 0 : key_bytes);
    grids_ = reinterpret_cast<uint32_t*>(codes_ + kPageTokens * token_bytes());
  }

  /// Whether the quicker forms of `load` and `expand` apply.
  __device__ bool has_bytes() const { return bits_ == 8 && centroids_ == nullptr; }

  /// A warp asks for some tokens to be brought into the L2 cache.
  __device__ void prefetch(int slot, int count) const {
    for (int offset = 128 * lane_index(); offset < count * token_bytes(); offset += 128 * kWarp)
      prefetch_line(codes_ + slot * token_bytes() + offset);
    if (const int index = 32 * lane_index(); index < count * grids_per_token_)
      prefetch_line(grids_ + slot * grids_per_token_ + index);
  }

  template <bool kBytes>
  __device__ PackedOctet load(int slot, int octet) const {
    const uint32_t grid = *grid_of(slot, octet);
    if constexpr (kBytes) return {*reinterpret_cast<const uint64_t*>(bytes_of(slot, octet)), grid};
    const int offset = slot * token_bytes() + octet * bits_;
    const uint64_t* words = reinterpret_cast<const uint64_t*>(codes_) + offset / 8;
    const int shift = offset % 8 * 8;
    return {words[0] >> shift | words[1] << 1 << (63 - shift), grid};
  }

  /// Of 8-bit codes.
  __device__ const uint8_t* bytes_of(int slot, int octet) const { return codes_ + slot * dim_ + 8 * octet; }
  __device__ uint32_t* grid_of(int slot, int octet) const {
    return grids_ + slot * grids_per_token_ + (octet >> grid_shift_);
  }

  /// Eight bfloat16. An octet of zeros gives zeros.
  template <bool kBytes>
  __device__ uint4 expand(const PackedOctet& octet) const {
    if (kBytes) return expand_bytes(octet);
    const float2 grid = octet.uniform_grid();
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t code =
          static_cast<uint32_t>(octet.codes >> i / 4 * 4 * bits_) >> i % 4 * bits_ & top_code();
      values[i] = centroids_ != nullptr ? __ldg(centroids_ + code) * __uint_as_float(octet.grid)
                                        : fmaf(code, grid.x, grid.y);
    }
    return pack_octet(values);
  }

  /// A warp packs a head into a slot if `writes`, and calls `use(index, PackedOctet)`.
  template <int kDim, typename Use>
  __device__ void store(WarpHead<kDim>& head, int slot, bool writes, Use use) const {
    constexpr int kOctets = WarpHead<kDim>::kOctets;
    PackedOctet octets[kOctets] = {};
    if (centroids_ != nullptr) {
      choose_centroids(head, octets);
    } else {
#pragma unroll
      for (int i = 0; i < kOctets; ++i) octets[i] = round_uniformly(head.values[i]);
    }
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const int index = head.octet(i);
      if (8 * index >= dim_) {
        octets[i] = {};
      } else if (writes) {
        uint8_t* target = codes_ + slot * token_bytes() + index * bits_;
        if (bits_ == 8) {
          *reinterpret_cast<uint64_t*>(target) = octets[i].codes;
        } else {
          for (int byte = 0; byte < bits_; ++byte) target[byte] = octets[i].codes >> 8 * byte;
        }
        if ((index & ((1 << grid_shift_) - 1)) == 0) *grid_of(slot, index) = octets[i].grid;
      }
      use(index, octets[i]);
    }
  }

 private:
  __device__ int token_bytes() const {
    return dim_ / 8 * bits_;
  }
  __device__ int top_code() const {
    return (1 << bits_) - 1;
  }

  __device__ PackedOctet round_uniformly(const float (&values)[8]) const {
    float low = values[0];
    float high = values[0];
#pragma unroll
    for (const float value : values) {
      low = fminf(low, value);
      high = fmaxf(high, value);
    }
    for (int bit = 1; bit < 1 << grid_shift_; bit *= 2) {
      low = fminf(low, __shfl_xor_sync(kAllLanes, low, bit));
      high = fmaxf(high, __shfl_xor_sync(kAllLanes, high, bit));
    }
    const auto saturated = [](float value) { return fmaxf(-65504.0F, fminf(value, 65504.0F)); };
    const __half2 halves = __floats2half2_rn(saturated((high - low) / top_code()), saturated(low));
    const float2 grid = __half22float2(halves);
    const float inverse = grid.x > 0 ? __frcp_rn(grid.x) : 0;
    PackedOctet octet{0, *reinterpret_cast<const uint32_t*>(&halves)};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // One step of Newton's method rounds as a division does, which matters in the ties of bfloat16 inputs.
      const float distance = values[i] - grid.y;
      const float steps = fmaf(fmaf(-distance * inverse, grid.x, distance), inverse, distance * inverse);
      octet.codes |= uint64_t{min(__float2uint_rn(steps), top_code())} << i * bits_;
    }
    return octet;
  }

  template <int kDim, int kOctets>
  __device__ void choose_centroids(WarpHead<kDim>& head, PackedOctet (&octets)[kOctets]) const {
    const float length = sqrtf(head.squared_length());
    const float inverse = length > 0 ? 1 / length : 0;
    int codes[kOctets][8] = {};
    for (int step = 1 << (bits_ - 1); step > 0; step /= 2) {
#pragma unroll
      for (int i = 0; i < 8 * kOctets; ++i) {
        int& code = codes[i / 8][i % 8];
        if (2 * inverse * head.values[i / 8][i % 8] >
            __ldg(centroids_ + code + step - 1) + __ldg(centroids_ + code + step))
          code += step;
      }
    }
#pragma unroll
    for (int i = 0; i < 8 * kOctets; ++i) {
      const int code = codes[i / 8][i % 8];
      octets[i / 8].codes |= static_cast<uint64_t>(code) << i % 8 * bits_;
      head.values[i / 8][i % 8] = 8 * head.octet(i / 8) < dim_ ? __ldg(centroids_ + code) : 0;
    }
    const float factor = length * rsqrtf(head.squared_length());
#pragma unroll
    for (PackedOctet& octet : octets) octet.grid = __float_as_uint(factor);
  }

  int dim_;
  int bits_;
  int grid_shift_;  ///< From an octet's index to its grid's.
  int grids_per_token_;
  const float* centroids_;
  uint8_t* codes_;
  uint32_t* grids_;
};

}  // namespace treadle::cuda
