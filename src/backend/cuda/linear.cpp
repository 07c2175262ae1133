#include "backend/cuda/linear.h"

#include "backend/cuda/lora.h"
#include "backend/cuda/matrix.h"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

bool is_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

bool has_whole_blocks(const Tensor& tensor) {
  return is_aligned(tensor.data) && tensor.stride * size_of(tensor.dtype) % 16 == 0 &&
         tensor.cols % kBlockColumns == 0;
}

/// Whether bfloat16 holds the rows as they are.
bool is_exact(const RawRows& raw) {
  return raw.tensor.dtype == DType::bf16 && raw.norm.kind == Norm::Kind::none;
}

/// `layout` with room for the rows.
ReadyRows allocate(Device& device, ReadyRows layout, int rows, bool with_factors) {
  const size_t count = static_cast<size_t>(rows) * layout.lines_per_row() * layout.stride;
  layout.data = device.scratch<uint16_t>(Scratch::inputs, count + (with_factors ? 2 * round_up(rows, 4) : 0));
  if (with_factors) layout.factors = reinterpret_cast<float*>(layout.data + count);
  return layout;
}

/// Brings the input into bfloat16 rows, unless the kernel for few rows may and will.
ReadyRows prepare(Device& device, const RawRows& raw, int rows, bool split, bool may_leave) {
  const Tensor& input = raw.tensor;
  const bool regular = has_whole_blocks(input);
  if (regular && is_exact(raw) && raw.indices == nullptr)
    return {static_cast<uint16_t*>(input.data), input.stride};
  const bool is_plain_rms =
      raw.norm.kind == Norm::Kind::rms && raw.norm.bias == nullptr && is_aligned(raw.norm.weight);
  const bool weighs =
      regular && input.dtype == DType::f32 && (is_plain_rms || (split && raw.norm.kind == Norm::Kind::none));
  const ReadyRows layout{.stride = round_up(input.cols, kBlockColumns), .split = split};
  if (may_leave && weighs && can_weigh_in_place(device, rows * layout.lines_per_row(), input.cols))
    return layout;
  const ReadyRows ready = allocate(device, layout, rows, weighs);
  (weighs ? weigh_rows : normalize_rows)(device, raw, rows, ready);
  return ready;
}

ReadyRows prepare_halves(Device& device, const RawRows& raw, int rows, bool split) {
  const ReadyRows layout{
      .stride = round_up(raw.tensor.cols, kBlockColumns), .type = DType::f16, .split = split};
  const ReadyRows ready = allocate(device, layout, rows, true);
  normalize_to_halves(device, raw, rows, ready);
  return ready;
}

}  // namespace

void linear(Device& device, const LinearOp& op, float limit) {
  const int rows = op.output.rows;
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  const RawRows raw{op.input.slice_cols(0, matrix.inputs()), op.input_rows, op.norm};
  // A second line costs few rows little, as they wait for the weights. For many it would double the time.
  const bool precise = op.precision >= Precision::beyond_bf16 && !is_exact(raw);
  const bool few_rows = rows * (precise ? 2 : 1) <= kFewRows || device.deterministic();
  const ReadyRows input = precise && !few_rows
                              ? prepare_halves(device, raw, rows, op.precision == Precision::full)
                              : prepare(device, raw, rows, precise, few_rows && !op.lora);
  const Tensor addends =
      apply_adapters(device, op.lora, matrix, {.input = input, .rows = rows, .owners = op.input_rows});
  for (const MatrixPart& part : matrix.parts) {
    Matmul matmul{part.weights,
                  input,
                  {.output = op.output.slice_cols(part.first_output, part.outputs),
                   .bias = op.bias == nullptr ? nullptr : op.bias + part.first_output,
                   .activation = op.activation,
                   .gated = matrix.gated,
                   .accumulate = op.accumulate,
                   .limit = limit}};
    if (addends)
      matmul.epilogue.addends = matrix.gated ? addends : addends.slice_cols(part.first_output, part.outputs);
    device.forecast().note(
        {part.weights.data, part.weights.tiles, static_cast<int>(part.weights.tile_bytes())});
    few_rows ? multiply_few_rows(device, matmul, raw) : multiply_tiles(device, matmul);
  }
}

int tile_group_rows(const Device& device, int usual_rows) {
  if (!device.hopper() || usual_rows > 56) return 128;
  if (usual_rows <= 8) return 16;
  return usual_rows > 24 ? 64 : 32;
}

void multiply_tiles(Device& device, const Matmul& matmul) {
  (device.hopper() ? multiply_tiles_sm90 : multiply_tiles_sm80)(device, matmul);
}

}  // namespace treadle::cuda
