#pragma once

#include "backend/cuda/device.h"

namespace treadle::cuda {

// Each goes token by token, so on a deterministic device a row's bits never depend on how its sequence was
// cut into spans.

void convolution(Device& device, const ConvolutionOp& op);
void delta_rule(Device& device, const DeltaRuleOp& op);
void linear_attention(Device& device, const LinearAttentionOp& op);

/// Quicker kernels for the usual decode step. They return false, and do nothing, if the op is not one for
/// them.
bool try_convolution_step(Device& device, const ConvolutionOp& op);
bool try_delta_rule_step(Device& device, const DeltaRuleOp& op);

}  // namespace treadle::cuda
