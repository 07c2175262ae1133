#pragma once

#include "backend/cuda/linear.h"

namespace treadle::cuda {

/// A slot is one choice of one row, numbered row * chosen + choice. Its place is its row in the experts'
/// matmuls, where the slots of an expert are neighbours.
struct Slots {
  int count = 0;
  int chosen = 0;
  float* weights = nullptr;  ///< By slot, as are the next two.
  int32_t* choices = nullptr;
  int32_t* places = nullptr;
  int32_t* rows = nullptr;  ///< By place, as is the next.
  int32_t* experts = nullptr;
  ExpertGroup* groups = nullptr;
};

/// One for each lane of a warp.
constexpr int kMaxRoutingGroups = 32;

void moe(Device& device, const MoeOp& op);

/// Chooses experts, makes each slot a group of its own, and writes the normalised input to `input`.
void route(Device& device, const MoeOp& op, const Tensor& logits, const Slots& slots, const ReadyRows& input);
/// Sorts the slots by expert into `grouping.count` groups, some of them empty.
void group_slots(Device& device, const Slots& slots, const ExpertGroups& grouping);
/// Copies each place's row. Both sides have the same stride.
void gather_rows(Device& device, const Slots& slots, const ReadyRows& source, const ReadyRows& target);

/// What goes into the output. The shared expert's two are optional and float32.
struct ExpertResults {
  Tensor routed;  ///< bfloat16, by place, with a stride that is a multiple of 4.
  Tensor shared;
  Tensor shared_gate;  ///< Before its sigmoid.
};
void combine(Device& device, const MoeOp& op, const Slots& slots, const ExpertResults& results);

}  // namespace treadle::cuda
