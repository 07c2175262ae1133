#pragma once

#include "backend/cpu/context.h"

namespace treadle::cpu {

void convolution(const Context& context, const ConvolutionOp& op);
void delta_rule(Context& context, const DeltaRuleOp& op);
void linear_attention(Context& context, const LinearAttentionOp& op);

}  // namespace treadle::cpu
