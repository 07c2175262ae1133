#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "core/tensor.h"

// Thin wrappers of the instructions that the kernels share. In a tensor-core fragment, lane / 4 is called
// the lane's group and lane % 4 its quad index.

namespace treadle::cuda {

using Bf16 = __nv_bfloat16;
using Bf16Pair = __nv_bfloat162;

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr float kLog2E = 1.4426950408889634F;

__device__ inline int lane_index() {
  return static_cast<int>(threadIdx.x % kWarp);
}
/// The shuffle tells the compiler that the result is the same for the whole warp.
__device__ inline int warp_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarp), 0);
}

// Dependent launch. Before its wait, a kernel may write nothing, and read only what no running kernel writes.

__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Numbers.

__device__ inline uint32_t as_word(Bf16Pair pair) {
  return *reinterpret_cast<uint32_t*>(&pair);
}
__device__ inline Bf16Pair as_pair(uint32_t word) {
  return *reinterpret_cast<Bf16Pair*>(&word);
}
__device__ inline uint32_t pack(float low, float high) {
  return as_word(__floats2bfloat162_rn(low, high));
}

__device__ inline uint32_t as_word(__half2 pair) {
  return *reinterpret_cast<const uint32_t*>(&pair);
}

__device__ inline __half2 as_halves(uint32_t word) {
  return *reinterpret_cast<const __half2*>(&word);
}

__device__ inline uint32_t pack_halves(float low, float high) {
  return as_word(__floats2half2_rn(low, high));
}

/// Of two bfloat16.
__device__ inline float2 unpack(uint32_t word) {
  return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000)};
}

/// Integers that are ordered as the floats are.
__device__ inline uint32_t key_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // the sum has no negative zero
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

__device__ inline float value_of(uint32_t key) {
  return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key);
}

template <typename T>
__device__ T* row_of(const Tensor& tensor, int row) {
  return static_cast<T*>(tensor.data) + static_cast<size_t>(row) * tensor.stride;
}

/// These take float32 and bfloat16.
__device__ inline float load_value(const Tensor& tensor, int row, int column) {
  return tensor.dtype == DType::f32 ? row_of<float>(tensor, row)[column]
                                    : __bfloat162float(row_of<Bf16>(tensor, row)[column]);
}

__device__ inline void store_value(const Tensor& tensor, int row, int column, float value) {
  if (tensor.dtype == DType::f32) {
    row_of<float>(tensor, row)[column] = value;
  } else {
    row_of<Bf16>(tensor, row)[column] = __float2bfloat16(value);
  }
}

__device__ inline void store_pair(float* target, float first, float second) {
  *reinterpret_cast<float2*>(target) = {first, second};
}

__device__ inline void store_pair(Bf16* target, float first, float second) {
  *reinterpret_cast<uint32_t*>(target) = pack(first, second);
}

__device__ inline float fast_exp2(float value) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

/// Combines the lanes whose indices differ only in the bits from kFirst to kLast.
template <int kFirst = 1, int kLast = 16, typename T, typename Combine>
__device__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int bit = kFirst; bit <= kLast; bit *= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, bit));
  return value;
}

struct Sum {
  template <typename T>
  __device__ T operator()(T left, T right) const {
    return left + right;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T left, T right) const {
    return max(left, right);
  }
};

/// Gives every thread the combination of all threads' values. `exchange` holds one value for each warp.
template <typename T, typename Combine>
__device__ T reduce_block(T value, T identity, T* exchange, Combine combine) {
  value = reduce_lanes(value, combine);
  __syncthreads();
  if (lane_index() == 0) exchange[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce_lanes(lane_index() < blockDim.x / kWarp ? exchange[lane_index()] : identity, combine);
}

/// Counts one of `expected` arrivals, and leaves the counter at zero after the last. The last to arrive
/// sees what the others wrote before arriving.
__device__ inline bool arrives_last(unsigned* counter, int expected) {
  unsigned earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(expected - 1)
               : "memory");
  return earlier == expected - 1;
}

// Copies.

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline void prefetch_line(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

__device__ inline void prefetch_near(const void* source) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(source));
}

/// Starts to copy 16 bytes to shared memory, or to write zeros there without touching `source`.
__device__ inline void copy_async(void* target, const void* source, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}

/// The same for 4 bytes.
__device__ inline void copy_word_async(void* target, const void* source, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(target)), "l"(source),
               "r"(present ? 4 : 0)
               : "memory");
}

__device__ inline void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kPending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Tensor cores.

/// Rows of bfloat16 in shared memory, in pieces of 8 that are permuted so that 8 rows meet no bank twice.
template <int kWidth>
struct SwizzledRows {
  static constexpr int kPieces = kWidth / 8;

  Bf16* data;

  __device__ Bf16* piece(int row, int index) const { return data + row * kWidth + (index ^ (row & 7)) * 8; }
  __device__ Bf16& at(int row, int column) const { return piece(row, column / 8)[column % 8]; }
  __device__ SwizzledRows from(int row) const { return {data + row * kWidth}; }
};

/// Loads four 8 x 8 matrices. Lanes 8i to 8i + 7 name the rows of the i-th.
__device__ inline void load_matrices(uint32_t (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline void load_transposed_matrices(uint32_t (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline uint32_t transpose_matrix(uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

/// sums (16 x 8) += left (16 x 16) * right (16 x 8).
template <DType kType = DType::bf16>
__device__ inline void multiply_add(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_low,
                                    uint32_t right_high) {
#define TREADLE_MULTIPLY_ADD(types)                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
      "{%0, %1, %2, %3};"                                          \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high))
  if constexpr (kType == DType::f16) {
    TREADLE_MULTIPLY_ADD("f16.f16");
  } else {
    TREADLE_MULTIPLY_ADD("bf16.bf16");
  }
#undef TREADLE_MULTIPLY_ADD
}

}  // namespace treadle::cuda
