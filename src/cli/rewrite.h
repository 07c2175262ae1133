#pragma once

#include "checkpoint/mlx_writer.h"

// What the commands that write a model have in common.

namespace treadle {

/// Fetches and opens `source`, once it is clear that `target`, which `target_flag` names, is free.
std::unique_ptr<Checkpoint> open_to_rewrite(const std::string& source, const std::string& target,
                                            std::string_view target_flag);

/// Checks the checkpoint against its config and writes it, with a progress bar and a summary.
void rewrite(Checkpoint& checkpoint, const Conversion& conversion, const std::string& target);

}  // namespace treadle
