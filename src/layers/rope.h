#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "layers/weights.h"

namespace treadle {

/// Rotary position embedding as a config describes it. Every kind of scaling comes down to a table of
/// frequencies and one factor, so the back ends know nothing of kinds.
struct RopeTable {
  std::vector<float> frequencies;
  float scale = 1;
  bool interleaved = false;
  std::vector<uint8_t> axes = {};  ///< As in a Rope; empty if positions have only one.

  static RopeTable of(const Config& config, int head_dim);
  /// For families that have a set of parameters for each type of layer.
  static RopeTable of(const Config& config, const Config& parameters, int head_dim);
  /// For patches: the first half of the pairs turns with the row, and the second half alike with the column.
  static RopeTable axial(int head_dim, double theta);
  Rope upload(const Weights& weights) const;
};

/// The longest context that a model was made for, its RoPE scaling included.
int trained_context(const Config& config);

/// The longest context of this run: the user's choice, or else that one.
int context_in_use(const Config& config);

}  // namespace treadle
