#pragma once

#include "backend/cpu/context.h"

// The ops that treat each row on its own, without a matrix product.

namespace treadle::cpu {

void embed(Context& context, const EmbedOp& op);
void elementwise(const Context& context, const ElementwiseOp& op);

}  // namespace treadle::cpu
