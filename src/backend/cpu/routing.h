#pragma once

#include "backend/cpu/kernel_set.h"
#include "backend/moe_op.h"

namespace treadle::cpu {

struct Choice {
  int expert;
  float weight;
};

/// Writes one row's `routing.chosen` choices: the `forced` experts, if those are given.
void route(const KernelSet& kernels, const Routing& routing, float* logits, const int32_t* forced,
           Choice* choices);

}  // namespace treadle::cpu
