#pragma once

#include <memory>

#include "checkpoint/checkpoint.h"
#include "layers/weights.h"
#include "models/network.h"

namespace treadle {

/// What a file in this folder offers the registry.
struct Family {
  std::unique_ptr<Network> (*build)(const Config& config, const Weights& weights, CacheLayout& cache);
  /// Gives a checkpoint's tensors MLX's names and layout. It must leave an MLX checkpoint as it is.
  void (*adapt)(Checkpoint& checkpoint);
  QuantisationRules quantisation{};
};

/// For families named as Llama is: everything but the head lies under "model.".
void adapt_llama_names(Checkpoint& checkpoint);

extern const Family kGpt2;
extern const Family kLlama;
extern const Family kMistral;
extern const Family kQwen2;
extern const Family kQwen3;

}  // namespace treadle
