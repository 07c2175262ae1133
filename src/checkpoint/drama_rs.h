#pragma once

#include "checkpoint/checkpoint.h"

// drama-rs-v1, the folder into which the drama-rs engine converts Fish Audio's Drama 3.

namespace treadle {

bool is_drama_rs_folder(const std::string& folder);
Config read_drama_rs_config(const std::string& folder);
/// The layers' files all use the same names, so each gets its file's before it: "layer03.moe.router".
Shards read_drama_rs_shards(const std::string& folder, const Config& config);

/// Reads a module whose `weight` has 8-bit scales `s` or 4-bit scales and minimums `sm` beside it. Null for
/// any other. `shape` is that of the weights.
SharedSource drama_rs_matrix(const Checkpoint& checkpoint, const std::string& module, const Shape& shape);

}  // namespace treadle
