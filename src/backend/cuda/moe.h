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

struct RouterInput {
  Routing routing;
  Tensor logits;
  int32_t* record;  ///< These two are as in MoeOp.
  const int32_t* forced;
};

/// Where the experts' results go. The shared expert's two tensors are optional and float32.
struct ExpertTotal {
  Tensor output;
  bool accumulate = false;
  Tensor shared;
  Tensor shared_gate;  ///< Before its sigmoid.
};

void moe(Device& device, const MoeOp& op);

/// Chooses experts, makes each slot a group of its own, and writes the normalised rows to `input`.
void route(Device& device, const RouterInput& router, const RawRows& raw, const Slots& slots,
           const ReadyRows& input);
/// Sorts the slots by expert into `grouping.count` groups, some of them empty.
void group_slots(Device& device, const Slots& slots, const ExpertGroups& grouping);
/// Copies each place's row. Both sides have the same stride.
void gather_rows(Device& device, const Slots& slots, const ReadyRows& source, const ReadyRows& target);
/// `routed` is bfloat16, by place, with a stride that is a multiple of 4.
void combine(Device& device, const Slots& slots, const Tensor& routed, const ExpertTotal& total);

/// Does all of that and both matmuls, with each slot in its own place. Experts that rows share are read
/// again.
void run_experts_by_row(Device& device, const RouterInput& router, const RawRows& input, const Matmul& up,
                        const Matmul& down, const ExpertTotal& total);
bool can_run_experts_by_row(const Device& device, const MoeOp& op, const PackedWeights& up,
                            const PackedWeights& down);

}  // namespace treadle::cuda
