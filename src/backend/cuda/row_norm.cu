#include "backend/cuda/row_norm.cuh"

namespace treadle::cuda {
namespace {

struct NormArguments {
  RawRows source;
  ReadyRows target;
};

// So few registers fit beside two blocks of `multiply_few_rows`.
__global__ void __maxnreg__(32) weigh(const __grid_constant__ NormArguments args) {
  __shared__ float squares[kNormWarps];
  admit_next_kernel();
  prefetch_norm(args.source);
  weigh_row<2>(args.source, blockIdx.x, squares, [&](int index, uint2 values) {
    reinterpret_cast<uint2*>(args.target.row(blockIdx.x))[index] = values;
  });
  __syncthreads();
  if (threadIdx.x == 0) args.target.factors[blockIdx.x] = norm_factor(args.source, squares);
}

template <typename T>
__global__ void __launch_bounds__(kNormThreads) normalize(const __grid_constant__ NormArguments args) {
  __shared__ float exchange[kNormWarps];
  admit_next_kernel();
  normalize_row<T>(args.source, blockIdx.x, exchange, args.target.row(blockIdx.x), args.target.stride);
}

}  // namespace

void normalize_rows(Device& device, const RawRows& source, int rows, const ReadyRows& target) {
  device.launch(source.tensor.dtype == DType::f32 ? normalize<float> : normalize<Bf16>,
                {.grid = dim3(rows), .threads = kNormThreads}, {source, target});
}

void weigh_rows(Device& device, const RawRows& source, int rows, const ReadyRows& target) {
  device.launch(weigh, {.grid = dim3(rows), .threads = kNormThreads}, {source, target});
}

}  // namespace treadle::cuda
