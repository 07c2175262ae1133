#pragma once

#include <memory>

#include "layers/attention.h"
#include "models/transformer.h"

namespace treadle {

/// Builds what Llama's descendants have in common, from the config keys and tensor names that they share.
class Decoder {
 public:
  using BlockMaker = FunctionRef<Block(const Weights& layer, int index)>;

  /// The embedding, the layers and the last norm lie under `stack`.
  Decoder(const Config& config, const Weights& weights, std::string_view stack = "model");

  const Weights& stack() const { return stack_; }
  const NetworkShape& shape() const { return shape_; }
  const AttentionShape& heads() const { return heads_; }
  float epsilon() const { return epsilon_; }

  /// An RMS norm of the residual stream.
  Norm norm(const Weights& module) const { return module.rms_norm(shape_.width, epsilon_); }
  Norm head_norm(const Weights& module) const { return module.rms_norm(heads_.kv.head_dim, epsilon_); }
  Rope rope() const;
  Vocabulary vocabulary(std::string_view final_norm = "norm") const;
  std::vector<Block> blocks(BlockMaker make) const;

  std::unique_ptr<Network> network(const Vocabulary& vocabulary, BlockMaker make) const {
    return std::make_unique<Transformer>(shape_, vocabulary, blocks(make));
  }
  std::unique_ptr<Network> network(BlockMaker make) const { return network(vocabulary(), make); }

 private:
  const Config& config_;
  Weights weights_;
  Weights stack_;
  AttentionShape heads_;
  NetworkShape shape_;
  float epsilon_;
};

int layer_count(const Config& config);

/// Whether a list of layer numbers in the config has this one.
bool lists_layer(const Config& config, std::string_view key, int layer);

/// States in both ways that every so many layers have full attention and the others the type `usual`: as
/// `layer_types`, and as the period under `period_key`.
Config with_layer_pattern(const Config& config, std::string_view usual, const std::string& period_key,
                          int default_period);

/// States RoPE as `rope_parameters` too, for the families of which mlx-lm reads nothing else.
Config with_rope_parameters(const Config& config);

/// The same with M-RoPE, whose `sections` are a default.
Config with_mrope(const Config& config, const Json& sections, bool interleaved);

}  // namespace treadle
