#pragma once

#include <memory>
#include <string>

#include "checkpoint/checkpoint.h"
#include "layers/weights.h"
#include "models/drafters/draft_network.h"
#include "models/encoders/encoders.h"
#include "models/network.h"

namespace treadle {

class Codec;

/// A network, with the weights and the cache layout that it was built with.
struct LoadedNetwork {
  LoadedNetwork(const Config& config, WeightStore& store, Backend& backend,
                const CacheSettings& settings = {});

  Parameters parameters;
  CacheLayout cache;
  std::unique_ptr<Network> network;
  Encoders encoders;
  /// At most one of these is set, before an engine is made.
  std::unique_ptr<DraftNetwork> drafter;
  std::unique_ptr<LoadedNetwork> draft_model;
  std::shared_ptr<Codec> codec;  ///< A speech model needs one, by the same time.
};

/// The `model_type` under which the registry knows a config's family. Throws if there is none.
std::string family_name(const Config& config);

const QuantisationRules& quantisation_rules(const Config& config);

/// Opens a model folder, completes its config and gives its tensors MLX's names.
std::unique_ptr<Checkpoint> open_checkpoint(const std::string& folder);

}  // namespace treadle
