#pragma once

#include "backend/cpu/linear.h"
#include "backend/cpu/routing.h"

namespace treadle::cpu {

/// Runs mixtures of experts. A slot is one row's visit to one expert. Slots are sorted by expert, with the
/// shared one last, so each expert's weights are read once, and a row adds its results in a fixed order.
class Moe {
 public:
  Moe(Backend& backend, Context& context, Multiplier& multiplier)
      : context_(context), multiplier_(multiplier), scratch_(backend) {}

  void run(const MoeOp& op);

 private:
  void lay_out_scratch(const MoeOp& op);
  void route_rows(const MoeOp& op);
  void sort_slots(const MoeOp& op);
  void run_slots(const MoeOp& op, int first, int end);
  void add_results(const MoeOp& op, int first, int end) const;

  Context& context_;
  Multiplier& multiplier_;
  Scratch scratch_;
  // For each row:
  Tensor inputs_;  // Normalised.
  Tensor logits_;
  Tensor shared_weights_;
  std::vector<Choice> choices_;
  // For each slot of a pass:
  Tensor hidden_;
  Tensor results_;

  std::vector<int> first_slots_;  // Of each expert, and then the count of slots.
  std::vector<int32_t> slot_rows_;
  std::vector<float> slot_weights_;
};

}  // namespace treadle::cpu
