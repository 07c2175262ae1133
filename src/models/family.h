#pragma once

#include <memory>

#include "checkpoint/checkpoint.h"
#include "layers/weights.h"
#include "models/network.h"

namespace treadle {

struct Towers;

/// What a file in this folder offers the registry.
struct Family {
  std::unique_ptr<Network> (*build)(const Config& config, const Weights& weights, CacheLayout& cache);
  /// Gives a checkpoint's tensors MLX's names and layout. It must leave an MLX checkpoint as it is.
  void (*adapt)(Checkpoint& checkpoint);
  /// Optional. Adds transformers' defaults for absent keys, and restates other spellings in the one that
  /// `build` and mlx-lm read. It must leave its own result as it is.
  Config (*complete)(const Config& given) = nullptr;
  QuantisationRules quantisation{};
  const Towers* towers = nullptr;  ///< Its encoders of images and sounds, if it can have any.
};

extern const Family kAfmoe;
extern const Family kApertus;
extern const Family kBailingMoeLinear;
extern const Family kDiffusionGemma;
extern const Family kFishOmni;
extern const Family kGemma3;
extern const Family kGemma4;
extern const Family kGemma4Unified;
extern const Family kGlm4Moe;
extern const Family kGpt2;
extern const Family kGptOss;
extern const Family kIdefics3;
extern const Family kLfm2;
extern const Family kLlada2Moe;
extern const Family kLlama;
extern const Family kMinistral3;
extern const Family kMistral;
extern const Family kMistral3;
extern const Family kNemotronLabsDiffusion;
extern const Family kPhi3;
extern const Family kQwen2;
extern const Family kQwen25Vl;
extern const Family kQwen3;
extern const Family kQwen35;
extern const Family kQwen35Moe;
extern const Family kQwen3Moe;
extern const Family kQwen3Next;
extern const Family kQwen3Vl;
extern const Family kQwen3VlMoe;
extern const Family kSmolLm3;

}  // namespace treadle
