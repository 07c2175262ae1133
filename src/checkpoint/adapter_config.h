#pragma once

#include "checkpoint/config.h"

namespace treadle {

/// An adapter_config.json of PEFT, mlx-lm or mlx-vlm.
class AdapterConfig {
 public:
  struct Strength {
    int rank;
    float scale;  ///< Of the product of the factors.
  };

  /// Throws for any kind of fine-tune but plain LoRA.
  explicit AdapterConfig(const std::string& folder);

  const Config& config() const { return config_; }
  bool is_peft() const { return config_.has("peft_type"); }
  /// `module` is named as in the adapter's own file, less PEFT's prefix.
  Strength strength_of(const std::string& module) const;
  /// Throws if the layers and keys that MLX's config lists leave out `module`, of a model of `layers` layers.
  void check_covers(const std::string& module, int layers) const;

 private:
  Config config_;
};

}  // namespace treadle
