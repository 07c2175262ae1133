#include "backend/cuda/moe.h"

#include <algorithm>

#include "backend/cuda/lora.h"
#include "core/arithmetic.h"
#include "core/error.h"

namespace treadle::cuda {
namespace {

constexpr int kMaxRowsApart = 4;

/// Hands out neighbouring arrays. Without memory, it only measures them.
class Arena {
 public:
  explicit Arena(uint8_t* memory = nullptr) : memory_(memory) {}

  size_t used() const { return used_; }

  template <typename T>
  T* take(size_t count) {
    uint8_t* array = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up<size_t>(count * sizeof(T), 256);
    return reinterpret_cast<T*>(array);
  }

  /// Rows are padded to whole blocks.
  Tensor tensor(DType dtype, int rows, int cols) {
    const int stride = round_up(cols, kBlockColumns);
    return {take<uint8_t>(size_of(dtype) * rows * stride), dtype, rows, cols, stride};
  }

 private:
  uint8_t* memory_;
  size_t used_ = 0;
};

ReadyRows ready(const Tensor& tensor) {
  return {static_cast<uint16_t*>(tensor.data), tensor.stride};
}

const PackedMatrix& matrix_of(const Projection& projection) {
  return static_cast<const PackedMatrix&>(*projection.matrix);
}

class Mixture {
 public:
  Mixture(Device& device, const MoeOp& op) : device_(device), op_(op), total_{op.output, op.accumulate} {
    const int experts = op.routing.experts;
    slots_ = {.count = op.input.rows * op.routing.chosen, .chosen = op.routing.chosen};
    // With more rows, the tiles are quicker even if no two share an expert.
    by_row_ = (op.input.rows == 1 || (op.input.rows <= kMaxRowsApart && 2 * slots_.count <= experts)) &&
              can_run_experts_by_row(device, op, matrix_of(op.up).parts[0].weights,
                                     matrix_of(op.down).parts[0].weights);
    // Only Hopper's tiles have bands that are narrow enough for a few rows.
    in_tiles_ = !device.deterministic() &&
                (device.hopper() ? op.input.rows > 2 : slots_.count > kSmallGroupRows * experts);
    // While few slots share an expert, sorting them takes longer than reading its weights twice.
    sorts_ = in_tiles_ || (op.input.rows > 1 && 4 * slots_.count > experts);
    grouping_.max_rows = in_tiles_ ? tile_group_rows(device, slots_.count / experts) : kSmallGroupRows;
    grouping_.count =
        sorts_ ? std::min(slots_.count, slots_.count / grouping_.max_rows + experts) : slots_.count;
    lay_out(device.scratch<uint8_t>(Scratch::experts, lay_out(nullptr)));
  }

  void run() {
    // The matmuls read whole blocks, and stale bits there may not be numbers.
    if (hidden_.cols != hidden_.stride) {
      check(cudaMemsetAsync(hidden_.data, 0, sizeof(uint16_t) * hidden_.rows * hidden_.stride,
                            device_.stream()),
            "clear memory");
    }
    if (op_.shared_up.matrix != nullptr) run_shared_expert();
    project(op_.router, op_.input, op_.router_norm.kind == Norm::Kind::none ? op_.norm : op_.router_norm,
            logits_);
    const RouterInput router{op_.routing, logits_, op_.record_choices, op_.forced_choices};
    const RawRows raw{op_.input, nullptr, op_.norm};
    if (by_row_) {
      return run_experts_by_row(device_, router, raw, describe(op_.up, input_, hidden_),
                                describe(op_.down, hidden_, routed_), total_);
    }
    route(device_, router, raw, slots_, ready(input_));
    if (sorts_) group_slots(device_, slots_, grouping_);
    if (in_tiles_) gather_rows(device_, slots_, ready(input_), ready(gathered_));
    multiply(op_.up, in_tiles_ ? gathered_ : input_, in_tiles_ ? nullptr : slots_.rows, hidden_);
    multiply(op_.down, hidden_, nullptr, routed_);
    combine(device_, slots_, routed_, total_);
  }

 private:
  size_t lay_out(uint8_t* memory) {
    Arena arena(memory);
    const int rows = op_.input.rows;
    slots_.weights = arena.take<float>(slots_.count);
    for (int32_t** array : {&slots_.choices, &slots_.places, &slots_.rows, &slots_.experts})
      *array = arena.take<int32_t>(slots_.count);
    grouping_.groups = slots_.groups = arena.take<ExpertGroup>(slots_.count);
    logits_ = arena.tensor(DType::f32, rows, op_.routing.experts);
    input_ = arena.tensor(DType::bf16, rows, op_.input.cols);
    hidden_ = arena.tensor(DType::bf16, slots_.count, op_.up.matrix->outputs());
    routed_ = arena.tensor(DType::bf16, slots_.count, op_.output.cols);
    if (in_tiles_) gathered_ = arena.tensor(DType::bf16, slots_.count, op_.input.cols);
    if (op_.shared_up.matrix != nullptr) {
      shared_hidden_ = arena.tensor(DType::bf16, rows, op_.shared_up.matrix->outputs());
      total_.shared = arena.tensor(DType::f32, rows, op_.output.cols);
      if (op_.shared_gate.matrix != nullptr) total_.shared_gate = arena.tensor(DType::f32, rows, 1);
    }
    return arena.used();
  }

  Activation activation_of(const Projection& projection) const {
    return &projection == &op_.up || &projection == &op_.shared_up ? op_.activation : Activation::none;
  }

  void project(const Projection& projection, const Tensor& input, const Norm& norm, const Tensor& output) {
    linear(device_,
           {.input = input,
            .norm = norm,
            .matrix = projection.matrix,
            .bias = projection.bias,
            .activation = activation_of(projection),
            .output = output,
            .lora = projection.lora},
           op_.limit);
  }

  void run_shared_expert() {
    project(op_.shared_up, op_.input, op_.norm, shared_hidden_);
    project(op_.shared_down, shared_hidden_, {}, total_.shared);
    if (total_.shared_gate) project(op_.shared_gate, op_.input, op_.norm, total_.shared_gate);
  }

  Matmul describe(const Projection& projection, const Tensor& input, const Tensor& output) const {
    return {matrix_of(projection).parts[0].weights,
            ready(input),
            {.output = output,
             .bias = projection.bias,
             .activation = activation_of(projection),
             .gated = matrix_of(projection).gated,
             .limit = op_.limit,
             .experts = op_.routing.experts},
            grouping_};
  }

  void multiply(const Projection& projection, const Tensor& input, const int32_t* input_rows,
                const Tensor& output) {
    Matmul matmul = describe(projection, input, output);
    matmul.epilogue.addends =
        apply_adapters(device_, projection.lora, matrix_of(projection),
                       {matmul.input, slots_.count, input_rows, slots_.rows, slots_.experts});
    if (in_tiles_) return multiply_tiles(device_, matmul);
    multiply_small_groups(device_, matmul, input_rows, &projection == &op_.down);
  }

  Device& device_;
  const MoeOp& op_;
  bool by_row_;
  bool in_tiles_;
  bool sorts_;
  Slots slots_;
  ExpertGroups grouping_;
  Tensor logits_;
  Tensor input_;
  Tensor gathered_;
  Tensor hidden_;
  Tensor shared_hidden_;
  Tensor routed_;
  ExpertTotal total_;
};

}  // namespace

void moe(Device& device, const MoeOp& op) {
  if (op.routing.groups > kMaxRoutingGroups)
    fail("the GPU routes among at most {} groups of experts, not {}", kMaxRoutingGroups, op.routing.groups);
  Mixture(device, op).run();
}

}  // namespace treadle::cuda
