#pragma once

#include "backend/cpu/context.h"

namespace treadle::cpu {

void embed(Context& context, const EmbedOp& op);
void linear(Context& context, const LinearOp& op);

}  // namespace treadle::cpu
