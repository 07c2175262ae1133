#include "backend/cuda/heads.cuh"

namespace treadle::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpHeads = 4;

struct Arguments {
  AttentionOp op;
  Bf16* queries;
};

constexpr int count_tasks(const AttentionOp& op) {
  return 2 * divide_up(op.kv.heads, int{kWarpHeads}) + divide_up(op.heads, int{kWarpHeads});
}

template <int kDim>
__global__ void __launch_bounds__(kWarps* kWarp) prepare(const __grid_constant__ Arguments args) {
  const AttentionOp& op = args.op;
  admit_next_kernel();
  const int row = blockIdx.x;
  const int task = blockIdx.y * kWarps + warp_index();
  if (task >= count_tasks(op)) return;
  const int kv_tasks = divide_up(op.kv.heads, int{kWarpHeads});
  const int kind_index = min(task / kv_tasks, 2);
  const auto kind = static_cast<HeadKind>(kind_index);
  const int dim = stored_dim(op.kv);
  Bf16* target = args.queries + static_cast<size_t>(row) * op.heads * dim;
  int head_pitch = dim;
  if (kind != HeadKind::query) {
    const Span span = op.batch.spans[op.batch.span_of_row[row]];
    target = cached(op, span, 0, kind, span.past + row - span.first_row);
    head_pitch = 2 * kPageTokens * dim;
  }
  const HeadPreparer<kDim> preparer(op, row, kind);
  await_earlier_kernels();
  preparer.template prepare<kWarpHeads>((task - kind_index * kv_tasks) * kWarpHeads,
                                        kind == HeadKind::query ? op.heads : op.kv.heads,
                                        [&](int head, int column, Bf16 value) {
                                          if (column < dim) target[head * head_pitch + column] = value;
                                        });
}

}  // namespace

const uint16_t* prepare_heads(Device& device, const AttentionOp& op, bool overlaps) {
  Bf16* queries = device.scratch<Bf16>(Scratch::inputs,
                                       static_cast<size_t>(op.batch.rows) * op.heads * stored_dim(op.kv));
  const Launch shape{dim3(op.batch.rows, divide_up(count_tasks(op), kWarps)), kWarps * kWarp, 0, overlaps};
  with_head_width<512>(op.kv, [&](auto width) { device.launch(prepare<width()>, shape, {op, queries}); });
  return reinterpret_cast<uint16_t*>(queries);
}

}  // namespace treadle::cuda
