#pragma once

#include "api/text_codec.h"
#include "api/worker.h"
#include "treadle/model.h"

namespace treadle {

/// Members are in order of dependence, so the worker stops first and the back end goes last.
struct Model::State {
  ModelInfo info;
  std::optional<TextCodec> text;  ///< Absent for random weights, which take token ids only.
  std::vector<int32_t> xtc_exempt;
  EngineSettings settings;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<LoadedNetwork> network;
  std::unique_ptr<Worker> worker;

  const TextCodec& codec() const;
  /// The context size, or less if one sequence of that length would not fit the memory.
  int longest_sequence() const;
};

/// Which weights to load. All but the name serve benchmarks.
struct ModelSource {
  std::string name;
  bool random = false;  ///< The name is of a known shape, to be filled with random weights.
  int max_layers = 0;   ///< If set, later layers are left out.
};

Model load_model(const ModelSource& source, const LoadOptions& options);

}  // namespace treadle
