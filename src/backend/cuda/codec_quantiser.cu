#include "backend/cuda/codec_ops.h"
#include "backend/cuda/primitives.cuh"
#include "core/arithmetic.h"

// A block takes one row, or some of its columns.

namespace treadle::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

template <typename Codes>
struct Arguments {
  Codebooks codebooks;
  Tensor signal;
  Codes codes;
};

__global__ void __launch_bounds__(kThreads)
    add_entries(const __grid_constant__ Arguments<const int32_t* const*> args) {
  admit_next_kernel();
  await_earlier_kernels();
  const auto& [codebooks, signal, codes] = args;
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= signal.cols) return;
  float sum = 0;
  for (int book = 0; book < codebooks.count; ++book) {
    const int first = codebooks.starts[book];
    const size_t entry = first + min(max(codes[blockIdx.x][book], 0), codebooks.starts[book + 1] - first - 1);
    sum += codebooks.entries[entry * signal.cols + column];
  }
  row_of<float>(signal, blockIdx.x)[column] = sum;
}

__global__ void __launch_bounds__(kThreads) choose_entries(const __grid_constant__ Arguments<int32_t*> args) {
  __shared__ float wanted[Codebooks::kMaxKeyDim];
  __shared__ unsigned long long exchange[kWarps];
  admit_next_kernel();
  await_earlier_kernels();
  const auto& [codebooks, signal, codes] = args;
  const int dim = codebooks.key_dim;
  float* row = row_of<float>(signal, blockIdx.x);
  for (int book = 0; book < codebooks.count; ++book) {
    for (int i = warp_index(); i < dim; i += kWarps) {
      const float* projection = codebooks.projections + static_cast<size_t>(book * dim + i) * signal.cols;
      float sum = 0;
      for (int column = lane_index(); column < signal.cols; column += kWarp)
        sum += projection[column] * row[column];
      sum = reduce_lanes(sum, Sum{});
      if (lane_index() == 0) wanted[i] = sum + codebooks.biases[book * dim + i];
    }
    __syncthreads();

    // The fit in the high half, and below it what makes the first of equals the largest.
    unsigned long long best = 0;
    for (unsigned entry = codebooks.starts[book] + threadIdx.x; entry < codebooks.starts[book + 1];
         entry += kThreads) {
      float fit = 0;
      for (int i = 0; i < dim; ++i) fit += wanted[i] * codebooks.keys[size_t{entry} * dim + i];
      best = max(best, static_cast<unsigned long long>(key_of(fit)) << 32 | ~entry);
    }
    const unsigned chosen = ~static_cast<unsigned>(reduce_block(best, 0ULL, exchange, Max{}));
    if (threadIdx.x == 0) codes[blockIdx.x * codebooks.count + book] = chosen - codebooks.starts[book];
    for (int column = threadIdx.x; column < signal.cols; column += kThreads)
      row[column] -= codebooks.entries[size_t{chosen} * signal.cols + column];
    __syncthreads();
  }
}

}  // namespace

void Codec::dequantise(const Codebooks& codebooks, const int32_t* const* codes, const Tensor& signal) {
  device_.launch(add_entries, {dim3(signal.rows, divide_up(signal.cols, kThreads)), kThreads},
                 {codebooks, signal, codes});
}

void Codec::quantise(const Codebooks& codebooks, const Tensor& signal, int32_t* codes) {
  device_.launch(choose_entries, {dim3(signal.rows), kThreads}, {codebooks, signal, codes});
}

}  // namespace treadle::cuda
