#include "backend/cpu/row_ops.h"

#include "backend/cpu/packed_matrix.h"

namespace treadle::cpu {

void embed(Context& context, const EmbedOp& op) {
  const int width = op.table->inputs();
  const size_t stride = padded_columns(width);
  auto* scratch = reinterpret_cast<float*>(context.scratch(context.pool.size() * stride * sizeof(float)));
  context.pool.run(op.output.rows, [&](int row, int thread) {
    float* weights = scratch + thread * stride;
    const int32_t id = op.ids[row] < 0 ? op.sampled[~op.ids[row]] : op.ids[row];
    static_cast<const PackedMatrix*>(op.table)->decode_row(id, weights);
    if (op.lora && op.lora.adapter_of_row[row] >= 0) {
      const auto [a, b, ranks] = op.lora.factors[op.lora.adapter_of_row[row]];
      for (ptrdiff_t rank = 0; rank < ranks; ++rank)
        context.kernels.add_scaled(weights, a + rank * width, b[ptrdiff_t{id} * ranks + rank], width);
    }
    auto* output = op.output.row<float>(row);
    for (int i = 0; i < op.output.cols; ++i)
      output[i] = (op.accumulate ? output[i] : 0) + weights[i] * op.scale;
  });
}

void elementwise(const Context& context, const ElementwiseOp& op) {
  const int width = op.input.cols;
  int run = std::min(width, kParallelValues);
  if (op.norm.kind != Norm::Kind::none) run = op.norm_width > 0 ? op.norm_width : width;
  const int runs = divide_up(width, run);
  context.share(op.input.rows * runs, run, [&](int index) {
    const int first = index % runs * run;
    context.kernels.elementwise(op, index / runs, first, std::min(run, width - first));
  });
}

}  // namespace treadle::cpu
