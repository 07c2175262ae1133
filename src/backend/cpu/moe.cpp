#include "backend/cpu/moe.h"

#include <numeric>

namespace treadle::cpu {
namespace {

LinearOp linear_op(const Projection& projection, const Tensor& input, const Tensor& output) {
  return {.input = input,
          .matrix = projection.matrix,
          .bias = projection.bias,
          .output = output.slice_cols(0, projection.matrix->outputs()),
          .lora = projection.lora};
}

bool has_shared_expert(const MoeOp& op) {
  return op.shared_up.matrix != nullptr;
}

int count_slots(const MoeOp& op) {
  return op.input.rows * (op.routing.chosen + (has_shared_expert(op) ? 1 : 0));
}

}  // namespace

void Moe::run(const MoeOp& op) {
  lay_out_scratch(op);
  route_rows(op);
  sort_slots(op);
  for (int first = 0, end = 0; first < count_slots(op); first = end) {
    // A pass ends between two experts if it can.
    const int limit = first + Multiplier::kPassRows;
    end = std::ranges::upper_bound(first_slots_, limit)[-1];
    if (end <= first) end = limit;
    run_slots(op, first, end);
    add_results(op, first, end);
  }
}

void Moe::lay_out_scratch(const MoeOp& op) {
  const int rows = op.input.rows;
  const int slots = std::min(Multiplier::kPassRows, count_slots(op));
  const int inner =
      std::max(op.up.matrix->outputs(), has_shared_expert(op) ? op.shared_up.matrix->outputs() : 0);
  const struct {
    Tensor& tensor;
    int rows;
    int cols;
  } parts[] = {{inputs_, rows, op.input.cols},
               {logits_, rows, op.routing.experts},
               {shared_weights_, rows, 1},
               {hidden_, slots, inner},
               {results_, slots, op.output.cols}};
  size_t bytes = 0;
  for (const auto& part : parts) bytes += sizeof(float) * part.rows * padded_columns(part.cols);
  void* next = scratch_(bytes);
  for (const auto& part : parts) {
    part.tensor = {next, DType::f32, part.rows, part.cols, padded_columns(part.cols)};
    next = part.tensor.row<float>(part.rows);
  }
}

/// Also normalises the rows, after which the output may change.
void Moe::route_rows(const MoeOp& op) {
  LinearOp router = linear_op(op.router, op.input, logits_);
  router.norm = op.router_norm.kind == Norm::Kind::none ? op.norm : op.router_norm;
  router.precision = Precision::full;  // Rounded inputs would flip choices that are nearly tied.
  multiplier_.add({router});
  if (op.shared_gate.matrix != nullptr) {
    LinearOp gate = linear_op(op.shared_gate, op.input, shared_weights_);
    gate.norm = op.norm;
    gate.activation = Activation::sigmoid;
    multiplier_.add({gate});
  }
  multiplier_.run();

  const KernelSet& kernels = context_.kernels;
  const size_t chosen = op.routing.chosen;
  choices_.resize(op.input.rows * chosen);
  context_.share(op.input.rows, op.input.cols, [&](int row) {
    route(kernels, op.routing, logits_.row<float>(row),
          op.forced_choices == nullptr ? nullptr : op.forced_choices + row * chosen, &choices_[row * chosen]);
    if (op.norm.kind == Norm::Kind::none) {
      std::copy_n(op.input.row<float>(row), op.input.cols, inputs_.row<float>(row));
    } else {
      kernels.normalize(op.norm, op.input.row<float>(row), op.input.cols, inputs_.row<float>(row));
    }
    if (!op.accumulate) std::fill_n(op.output.row<float>(row), op.output.cols, 0.0F);
  });
  if (op.record_choices != nullptr) std::ranges::transform(choices_, op.record_choices, &Choice::expert);
}

void Moe::sort_slots(const MoeOp& op) {
  const int shared = op.routing.experts;
  slot_rows_.resize(count_slots(op));
  slot_weights_.resize(count_slots(op));
  // Each entry starts as its expert's end, and reaches its start as the slots are filled backwards.
  first_slots_.assign(shared + 2, 0);
  for (const Choice& choice : choices_) ++first_slots_[choice.expert];
  if (has_shared_expert(op)) first_slots_[shared] = op.input.rows;
  std::partial_sum(first_slots_.begin(), first_slots_.end(), first_slots_.begin());
  const auto place = [&](int row, const Choice& choice) {
    const int slot = --first_slots_[choice.expert];
    slot_rows_[slot] = row;
    slot_weights_[slot] = choice.weight;
  };
  for (int row = op.input.rows - 1; row >= 0; --row) {
    for (int i = 0; i < op.routing.chosen; ++i) place(row, choices_[row * op.routing.chosen + i]);
    if (has_shared_expert(op))
      place(row, {shared, op.shared_gate.matrix == nullptr ? 1 : *shared_weights_.row<float>(row)});
  }
}

void Moe::run_slots(const MoeOp& op, int first, int end) {
  const auto multiply = [&](const Projection& routed, const Projection& shared, const auto& product_of) {
    for (int expert = 0; expert <= op.routing.experts; ++expert) {
      const int begin = std::max(first, first_slots_[expert]);
      const int count = std::min(end, first_slots_[expert + 1]) - begin;
      if (count <= 0) continue;
      const bool is_shared = expert == op.routing.experts;
      Product product = product_of(is_shared ? shared : routed, begin, count);
      product.expert = is_shared ? 0 : expert;
      product.adapter_rows = &slot_rows_[begin];
      multiplier_.add(product);
    }
    multiplier_.run();
  };
  multiply(op.up, op.shared_up, [&](const Projection& projection, int begin, int count) {
    LinearOp up = linear_op(projection, inputs_, hidden_.slice_rows(begin - first, count));
    up.input_rows = &slot_rows_[begin];
    up.activation = op.activation;
    return Product{.op = up, .limit = op.limit};
  });
  multiply(op.down, op.shared_down, [&](const Projection& projection, int begin, int count) {
    return Product{linear_op(projection, hidden_.slice_rows(begin - first, count),
                             results_.slice_rows(begin - first, count))};
  });
}

void Moe::add_results(const MoeOp& op, int first, int end) const {
  constexpr int kColumns = 128;
  context_.share(divide_up(op.output.cols, kColumns), (end - first) * kColumns, [&](int part) {
    const int column = part * kColumns;
    for (int slot = first; slot < end; ++slot) {
      context_.kernels.add_scaled(op.output.row<float>(slot_rows_[slot]) + column,
                                  results_.row<float>(slot - first) + column, slot_weights_[slot],
                                  std::min(kColumns, op.output.cols - column));
    }
  });
}

}  // namespace treadle::cpu
