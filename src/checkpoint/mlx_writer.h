#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"

namespace treadle {

struct Conversion {
  std::optional<DType> dtype;  ///< For float tensors and scales. By default the config's, else as stored.
  std::optional<Quantisation> quantisation;
  bool dequantize = false;
  size_t shard_bytes = size_t{5} << 30;
  int threads = 1;
};

struct ConversionResult {
  size_t parameters = 0;
  size_t bytes = 0;
};

/// Writes the tensors that a model has asked `checkpoint` for, a slice at a time, with its adapters folded
/// in, as a new folder that mlx-lm loads. The folder appears whole or not at all. `on_progress(done, total)`
/// may throw to give up.
ConversionResult write_mlx_folder(Checkpoint& checkpoint, const Conversion& conversion,
                                  const std::string& folder, FunctionRef<void(size_t, size_t)> on_progress);

}  // namespace treadle
