#include "backend/cuda/row_norm.cuh"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

struct NormArguments {
  RawRows source;
  ReadyRows target;
  int rows = 0;
};

// So few registers fit beside two blocks of `multiply_few_rows`.
template <int kLines>
__global__ void __maxnreg__(32) weigh(const __grid_constant__ NormArguments args) {
  __shared__ float squares[kNormWarps];
  admit_next_kernel();
  weigh_row<kLines == 2, 2>(args.source, blockIdx.x, squares, [&](int index, float4 values) {
#pragma unroll
    for (int line = 0; line < kLines; ++line)
      reinterpret_cast<uint2*>(args.target.line(kLines * blockIdx.x + line))[index] =
          line_values(values, line);
  });
  __syncthreads();
  if (threadIdx.x == 0) args.target.factors[blockIdx.x] = norm_factor<kLines == 2>(args.source, squares);
}

template <typename T>
__global__ void __launch_bounds__(kNormThreads) normalize(const __grid_constant__ NormArguments args) {
  __shared__ float exchange[kNormWarps];
  admit_next_kernel();
  normalize_row<T>(args.source, blockIdx.x, exchange, args.target.row(blockIdx.x), args.target.stride,
                   args.target.split ? args.target.line(2 * blockIdx.x + 1) : nullptr);
}

template <typename T>
__global__ void __launch_bounds__(kNormThreads) make_halves(const __grid_constant__ NormArguments args) {
  __shared__ float exchange[kNormWarps];
  const ReadyRows& target = args.target;
  admit_next_kernel();
  const NormalizedRow<T> row(args.source, blockIdx.x, exchange);
  float largest = 0x1p-100F;
  row.visit(target.stride, [&](int /*column*/, float4 x) {
    largest = fmaxf(largest, fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w))));
  });
  // The largest value lands between 2^14 and 2^15.
  const uint32_t power = __float_as_uint(reduce_block(largest, 0.0F, exchange, Max{})) & 0x7f800000;
  const float factor = __uint_as_float(power) * 0x1p-14F;
  const float scale = __frcp_rn(factor);
  if (threadIdx.x == 0) target.factors[blockIdx.x] = factor;
  row.visit(target.stride, [&](int column, float4 x) {
    uint16_t* place = target.row(blockIdx.x) + column;
    x = {x.x * scale, x.y * scale, x.z * scale, x.w * scale};
    *reinterpret_cast<uint2*>(place) = {pack_halves(x.x, x.y), pack_halves(x.z, x.w)};
    if (!target.split) return;
    const auto rest = [](float value) { return value - __half2float(__float2half_rn(value)); };
    *reinterpret_cast<uint2*>(place + target.stride) = {pack_halves(rest(x.x), rest(x.y)),
                                                        pack_halves(rest(x.z), rest(x.w))};
  });
}

constexpr int kNarrowWarps = 4;
constexpr int kQuadsOfLane = 10;

/// A layer norm whose row fits a warp's registers, and so is read once. Encoders have thousands of such rows.
__global__ void __launch_bounds__(kNarrowWarps* kWarp)
    normalize_narrow(const __grid_constant__ NormArguments args) {
  const RawRows& source = args.source;
  admit_next_kernel();
  await_earlier_kernels();
  const int row = blockIdx.x * kNarrowWarps + warp_index();
  if (row >= args.rows) return;
  const int quads = source.tensor.cols / 4;
  const auto quad_of = [&](const float* numbers, int index) {
    return numbers != nullptr && index < quads ? reinterpret_cast<const float4*>(numbers)[index] : float4{};
  };
  const auto average = [&](float sum) { return reduce_lanes(sum, Sum{}) / static_cast<float>(4 * quads); };
  const float* input = static_cast<const float*>(source.tensor.data) + row_offset(source, row);
  float4 values[kQuadsOfLane];
#pragma unroll
  for (int i = 0; i < kQuadsOfLane; ++i) values[i] = quad_of(input, i * kWarp + lane_index());
  float sum = 0;
#pragma unroll
  for (const float4& x : values) sum += (x.x + x.y) + (x.z + x.w);
  const float mean = average(sum);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kQuadsOfLane; ++i) {
    float4& x = values[i];
    const float shift = i * kWarp + lane_index() < quads ? mean : 0;
    x = {x.x - shift, x.y - shift, x.z - shift, x.w - shift};
    squares += (x.x * x.x + x.y * x.y) + (x.z * x.z + x.w * x.w);
  }
  const float factor = rsqrtf(average(squares) + source.norm.epsilon);
#pragma unroll
  for (int i = 0; i < kQuadsOfLane; ++i) {
    const int index = i * kWarp + lane_index();
    const float4 x = values[i];
    const float4 w = quad_of(source.norm.weight, index);
    const float4 b = quad_of(source.norm.bias, index);
    const uint2 result{pack(x.x * factor * w.x + b.x, x.y * factor * w.y + b.y),
                       pack(x.z * factor * w.z + b.z, x.w * factor * w.w + b.w)};
    if (4 * index < args.target.stride) reinterpret_cast<uint2*>(args.target.row(row))[index] = result;
  }
}

bool is_narrow_layer_norm(const RawRows& source, const ReadyRows& target) {
  const auto is_aligned = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; };
  const Tensor& input = source.tensor;
  return source.norm.kind == Norm::Kind::layer && input.dtype == DType::f32 &&
         target.stride <= 4 * kWarp * kQuadsOfLane && input.cols % 4 == 0 && input.stride % 4 == 0 &&
         is_aligned(input.data) && is_aligned(source.norm.weight) && is_aligned(source.norm.bias);
}

}  // namespace

void normalize_rows(Device& device, const RawRows& source, int rows, const ReadyRows& target) {
  if (!target.split && is_narrow_layer_norm(source, target)) {
    return device.launch(normalize_narrow,
                         {.grid = dim3(divide_up(rows, kNarrowWarps)), .threads = kNarrowWarps * kWarp},
                         {source, target, rows});
  }
  device.launch(source.tensor.dtype == DType::f32 ? normalize<float> : normalize<Bf16>,
                {.grid = dim3(rows), .threads = kNormThreads}, {source, target, rows});
}

void normalize_to_halves(Device& device, const RawRows& source, int rows, const ReadyRows& target) {
  device.launch(source.tensor.dtype == DType::f32 ? make_halves<float> : make_halves<Bf16>,
                {.grid = dim3(rows), .threads = kNormThreads}, {source, target, rows});
}

void weigh_rows(Device& device, const RawRows& source, int rows, const ReadyRows& target) {
  device.launch(target.split ? weigh<2> : weigh<1>, {.grid = dim3(rows), .threads = kNormThreads},
                {source, target});
}

}  // namespace treadle::cuda
