#pragma once

#include <vector>

#include "backend/cpu/kernel_set.h"

namespace treadle::cpu {

struct InstructionSet {
  const char* name;
  KernelSet (*kernels)();
};

/// Those that this processor and its operating system can run, the best last.
std::vector<InstructionSet> usable_instruction_sets();

}  // namespace treadle::cpu
