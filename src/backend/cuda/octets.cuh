#pragma once

#include "backend/cuda/primitives.cuh"

namespace treadle::cuda {

/// Eight neighbouring values of a row, which move in pieces of 16 bytes where the row is made of whole
/// octets.
struct Octet {
  static constexpr int kSize = 8;

  float values[kSize] = {};

  __device__ static Octet unpack(uint4 packed) {
    const uint32_t words[] = {packed.x, packed.y, packed.z, packed.w};
    Octet octet;
#pragma unroll
    for (int i = 0; i < kSize; ++i)
      octet.values[i] = i % 2 == 0 ? cuda::unpack(words[i / 2]).x : cuda::unpack(words[i / 2]).y;
    return octet;
  }

  __device__ uint4 packed() const {
    return {pack(values[0], values[1]), pack(values[2], values[3]), pack(values[4], values[5]),
            pack(values[6], values[7])};
  }

  /// Columns beyond the tensor give zeros.
  __device__ static Octet load(const Tensor& tensor, int row, int column) {
    Octet octet;
    if (tensor.cols % kSize != 0 || column >= tensor.cols) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (column + i < tensor.cols) octet.values[i] = load_value(tensor, row, column + i);
      }
      return octet;
    }
    if (tensor.dtype == DType::bf16)
      return unpack(*reinterpret_cast<uint4*>(row_of<Bf16>(tensor, row) + column));
    const auto* halves = reinterpret_cast<const float4*>(row_of<float>(tensor, row) + column);
    const float4 low = halves[0];
    const float4 high = halves[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  /// Columns beyond the tensor are left out.
  __device__ void store(const Tensor& tensor, int row, int column) const {
    if (tensor.cols % kSize != 0) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (column + i < tensor.cols) store_value(tensor, row, column + i, values[i]);
      }
    } else if (tensor.dtype == DType::bf16) {
      *reinterpret_cast<uint4*>(row_of<Bf16>(tensor, row) + column) = packed();
    } else {
      auto* halves = reinterpret_cast<float4*>(row_of<float>(tensor, row) + column);
      halves[0] = {values[0], values[1], values[2], values[3]};
      halves[1] = {values[4], values[5], values[6], values[7]};
    }
  }
};

}  // namespace treadle::cuda
