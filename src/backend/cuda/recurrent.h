#pragma once

#include "backend/cuda/device.h"

namespace treadle::cuda {

// Each goes token by token, so a row's bits never depend on how its sequence was cut into spans.

void convolution(Device& device, const ConvolutionOp& op);
void delta_rule(Device& device, const DeltaRuleOp& op);
void linear_attention(Device& device, const LinearAttentionOp& op);

}  // namespace treadle::cuda
