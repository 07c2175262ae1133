#pragma once

#include "checkpoint/strided_tensor.h"

namespace treadle {

/// Lists the tensors of a dictionary that `torch.save` wrote, or of its member "state_dict" if it has one.
/// Executes nothing, and checks that each tensor lies within its storage and that within the file.
StridedTensors read_torch_archive(const std::string& path);

}  // namespace treadle
