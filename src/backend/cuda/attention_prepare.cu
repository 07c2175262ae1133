#include "backend/cuda/heads.cuh"

namespace treadle::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpHeads = 4;

struct Arguments {
  AttentionOp op;
  Bf16* queries;
};

constexpr int count_kv_tasks(const AttentionOp& op) {
  return op.keys.data == nullptr ? 0 : divide_up(op.kv.heads, int{kWarpHeads});
}
constexpr int count_tasks(const AttentionOp& op) {
  return 2 * count_kv_tasks(op) + (op.queries.data == nullptr ? 0 : divide_up(op.heads, int{kWarpHeads}));
}

template <int kDim, bool kPacks, typename T>
__global__ void __launch_bounds__(kWarps* kWarp) prepare(const __grid_constant__ Arguments args) {
  const AttentionOp& op = args.op;
  admit_next_kernel();
  const int row = blockIdx.x;
  const int task = blockIdx.y * kWarps + warp_index();
  if (task >= count_tasks(op)) return;
  const int kv_tasks = count_kv_tasks(op);
  const int kind_index = task >= 2 * kv_tasks ? 2 : task / kv_tasks;
  const auto kind = static_cast<HeadKind>(kind_index);
  const bool is_query = kind == HeadKind::query;
  const int first = (task - kind_index * kv_tasks) * kWarpHeads;
  const int end = min(first + kWarpHeads, is_query ? op.heads : op.kv.heads);
  const int dim = stored_dim(op.kv);
  const Span span = op.batch.spans[op.batch.span_of_row[row]];
  const int token = span.past + row - span.first_row;
  Bf16* queries = args.queries + static_cast<size_t>(row) * op.heads * dim;
  const HeadPreparer<kDim> preparer = make_preparer<kDim>(op, row, kind);
  if constexpr (kPacks) {
    __shared__ __align__(16) float staging[kWarps][kDim];
    await_earlier_kernels();
#pragma unroll 1
    for (int head = first; head < end; ++head) {
      pack_head(
          op, finish_in_octets(preparer, preparer.template load<T>(row, head), staging[threadIdx.x / kWarp]),
          kind, span, span.pages[token / kPageTokens], head, token, !is_query, [&](int index, uint4 octet) {
            if (is_query && 8 * index < dim) reinterpret_cast<uint4*>(queries + head * dim)[index] = octet;
          });
    }
  } else {
    Bf16* target = is_query ? queries : cached(op, span, 0, kind, token);
    const int head_pitch = is_query ? dim : 2 * kPageTokens * dim;
    await_earlier_kernels();
    typename HeadPreparer<kDim>::Head heads[kWarpHeads];
#pragma unroll
    for (int i = 0; i < kWarpHeads; ++i) heads[i] = preparer.template load<T>(row, min(first + i, end - 1));
#pragma unroll
    for (int i = 0; i < kWarpHeads; ++i) {
      if (first + i >= end) break;
      preparer.finish(heads[i], [&](int column, float value) {
        if (column < dim) target[(first + i) * head_pitch + column] = __float2bfloat16(value);
      });
    }
  }
}

template <int kDim, typename T>
auto preparer_for(const KvShape& shape) {
  return packs(shape) ? prepare<kDim, true, T> : prepare<kDim, false, T>;
}

__global__ void turn_back(const __grid_constant__ AttentionOp op) {
  admit_next_kernel();
  await_earlier_kernels();
  const int head = blockIdx.y * kWarps + warp_index();
  if (head >= op.heads) return;
  const int dim = op.kv.head_dim;
  WarpHead<512> values;
  values.visit([&](int column, float& value) {
    value = column < dim ? load_value(op.output, blockIdx.x, head * dim + column) : 0;
  });
  values.mix(dim);
  values.flip_signs(op);
  values.visit([&](int column, float value) {
    if (column < dim) store_value(op.output, blockIdx.x, head * dim + column, value);
  });
}

}  // namespace

const uint16_t* prepare_heads(Device& device, const AttentionOp& op, bool overlaps) {
  Bf16* queries = device.scratch<Bf16>(Scratch::inputs,
                                       static_cast<size_t>(op.batch.rows) * op.heads * stored_dim(op.kv));
  const Launch shape{dim3(op.batch.rows, divide_up(count_tasks(op), kWarps)), kWarps * kWarp, 0, overlaps};
  const bool in_float32 = (op.queries ? op.queries : op.keys).dtype == DType::f32;
  with_head_width<512>(op.kv.head_dim, [&](auto width) {
    device.launch(in_float32 ? preparer_for<width(), float>(op.kv) : preparer_for<width(), Bf16>(op.kv),
                  shape, {op, queries});
  });
  return reinterpret_cast<uint16_t*>(queries);
}

void turn_output_back(Device& device, const AttentionOp& op) {
  device.launch(turn_back, {dim3(op.batch.rows, divide_up(op.heads, kWarps)), kWarps * kWarp}, op);
}

}  // namespace treadle::cuda
