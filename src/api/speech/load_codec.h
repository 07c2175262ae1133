#pragma once

#include "models/registry.h"
#include "treadle/info.h"

namespace treadle {

/// Gives a speech model its codec, and leaves any other alone. Without a folder the weights are random.
void load_codec(LoadedNetwork& model, Backend& backend, const std::string& folder, const Config& config);

/// Adds what a codec means for a model's description, if it has one.
void describe_speech(const LoadedNetwork& model, ModelInfo& info);

}  // namespace treadle
