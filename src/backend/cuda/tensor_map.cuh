#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "backend/cuda/linear.h"
#include "backend/cuda/pipeline.cuh"

// Copies of many rows in one instruction, on compute capability 9.0. What lies beyond a tensor reads as
// zeros.

namespace treadle::cuda {

/// Rows of whole blocks, of which a copy takes `box_rows` rows of `box_blocks` blocks.
struct BlockRows {
  void* data;
  int rows;
  size_t row_bytes;
  int blocks;
  int block_bytes;
  int box_rows;
  int box_blocks;
};

inline CUtensorMap make_map(const BlockRows& tensor, CUtensorMapSwizzle swizzle) {
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
          "find its driver's tensor maps");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const auto words = static_cast<cuuint32_t>(tensor.block_bytes / sizeof(uint64_t));
  const cuuint64_t sizes[] = {words, cuuint64_t(tensor.rows), cuuint64_t(tensor.blocks)};
  const cuuint64_t pitches[] = {tensor.row_bytes, cuuint64_t(tensor.block_bytes)};
  const cuuint32_t box[] = {words, cuuint32_t(tensor.box_rows), cuuint32_t(tensor.box_blocks)};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult result = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT64, 3, tensor.data, sizes, pitches, box,
                                 steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  check(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue, "describe a matrix");
  return map;
}

/// A copy leaves [block][row][64 columns] at a multiple of 1,024 bytes, as `SwizzledRows` has them.
inline CUtensorMap map_inputs(const Matmul& matmul, int box_rows, int box_blocks) {
  return make_map({matmul.input.data, matmul.lines(), matmul.input.stride * sizeof(Bf16),
                   matmul.weights.blocks, kBlockColumns * sizeof(Bf16), box_rows, box_blocks},
                  CU_TENSOR_MAP_SWIZZLE_128B);
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
#if __CUDA_ARCH__ >= 900
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
#endif
}

/// Copies a box of a tensor whose dimensions are [block][row][within a block].
__device__ inline void copy_box(void* target, const CUtensorMap& map, int row, int block, Barrier& barrier,
                                uint64_t policy) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(target)),
      "l"(&map), "r"(0), "r"(row), "r"(block), "r"(barrier.address()), "l"(policy)
      : "memory");
#endif
}

/// The same for both blocks of a cluster of two, with one read. Each block's own barrier counts the bytes.
__device__ inline void copy_box_to_pair(void* target, const CUtensorMap& map, int row, int block,
                                        Barrier& barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(target)),
      "l"(&map), "r"(0), "r"(row), "r"(block), "r"(barrier.address()), "h"(uint16_t{3})
      : "memory");
#endif
}

}  // namespace treadle::cuda
