#include "backend/cuda/row_norm.cuh"

namespace treadle::cuda {
namespace {

struct NormArguments {
  RawRows source;
  ReadyRows target;

  __device__ uint16_t* target_row() const {
    return target.data + static_cast<size_t>(blockIdx.x) * target.stride;
  }
};

// So few registers fit beside two blocks of `multiply_few_rows`.
__global__ void __maxnreg__(32) weigh(const __grid_constant__ NormArguments args) {
  __shared__ float squares[kNormWarps];
  admit_next_kernel();
  prefetch_norm(args.source);
  await_earlier_kernels();
  weigh_row<2>(args.source, blockIdx.x, squares,
               [&](int index, uint2 values) { reinterpret_cast<uint2*>(args.target_row())[index] = values; });
  __syncthreads();
  if (threadIdx.x == 0) args.target.factors[blockIdx.x] = norm_factor(args.source, squares);
}

/// Four values from `first` on; those from `count` on read as `padding`.
template <typename T>
__device__ float4 load_four(const T* values, int first, int count, float padding = 0) {
  if constexpr (std::is_same_v<T, float>) {
    if (first + 4 <= count && reinterpret_cast<uintptr_t>(values) % 16 == 0) {
      return *reinterpret_cast<const float4*>(values + first);
    }
  }
  const auto load = [&](int i) {
    return first + i < count ? static_cast<float>(values[first + i]) : padding;
  };
  return {load(0), load(1), load(2), load(3)};
}

template <typename T>
__global__ void __launch_bounds__(kNormThreads) normalize(const __grid_constant__ NormArguments args) {
  constexpr int kStride = 4 * kNormThreads;
  __shared__ float exchange[kNormWarps];
  const Norm& norm = args.source.norm;
  const int count = args.source.tensor.cols;
  admit_next_kernel();
  if (norm.kind != Norm::Kind::none) prefetch_norm(args.source);
  await_earlier_kernels();
  const T* values = static_cast<const T*>(args.source.tensor.data) + row_offset(args.source, blockIdx.x);

  float mean = 0;
  const auto average = [&](auto term) {
    float sum = 0;
#pragma unroll 4
    for (int i = 4 * threadIdx.x; i < count; i += kStride) {
      const float4 x = load_four(values, i, count, mean);
      sum += term(x.x - mean) + term(x.y - mean) + term(x.z - mean) + term(x.w - mean);
    }
    return reduce_block(sum, 0.0F, exchange, Sum{}) / static_cast<float>(count);
  };
  if (norm.kind == Norm::Kind::layer) mean = average([](float x) { return x; });
  const float factor =
      norm.kind == Norm::Kind::none ? 1 : rsqrtf(average([](float x) { return x * x; }) + norm.epsilon);

#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < args.target.stride; i += kStride) {
    float4 x = load_four(values, i, count);
    if (norm.kind != Norm::Kind::none) {
      const float4 w = load_four(norm.weight, i, count);
      const float4 b = norm.bias == nullptr ? float4{} : load_four(norm.bias, i, count);
      x = {(x.x - mean) * factor * w.x + b.x, (x.y - mean) * factor * w.y + b.y,
           (x.z - mean) * factor * w.z + b.z, (x.w - mean) * factor * w.w + b.w};
    }
    *reinterpret_cast<uint2*>(args.target_row() + i) = {pack(x.x, x.y), pack(x.z, x.w)};
  }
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
