#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/safetensors.h"

namespace treadle {

struct Shards {
  TensorMap tensors;
  /// Files that the index or the numbering promises but the folder lacks. Indexes are often stale, so this
  /// matters only once a tensor turns out to be missing.
  std::vector<std::string> absent_files;
};

/// The files that a model.safetensors.index.json names.
std::set<std::string> read_index(const std::string& path);

/// Finds a folder's one set of weight files and reads their headers, which count for more than the index.
Shards read_shards(const std::string& folder);

}  // namespace treadle
