#pragma once

#include <stdexcept>

#include "models/registry.h"

namespace treadle {

/// Says why a drafter, sound in itself, cannot serve a target.
class Misfit : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct DrafterFamily;

/// A trained drafter's config and weights, before anything is loaded.
class DrafterSource {
 public:
  /// Empty if the folder holds a whole model instead. Such a model's own MTP head counts as a drafter if it
  /// is `wanted`, or else if the model is shaped as the target. Throws a Misfit for a kind that cannot be
  /// run.
  static std::optional<DrafterSource> open(const std::string& folder, const Config& target,
                                           std::optional<bool> wanted = {});
  /// A five-layer DFlash drafter that fits the target, with random weights, for benchmarks.
  static DrafterSource random(const Config& target, std::optional<Quantisation> quantisation);

  /// "mtp", "dflash" or "eagle3".
  std::string_view kind() const;
  /// Null if the weights are random.
  Checkpoint* checkpoint() const { return dynamic_cast<Checkpoint*>(store_.get()); }

  /// Loads it as `target.drafter`. A Misfit leaves the target as it was.
  void attach(LoadedNetwork& target, const Config& target_config, Backend& backend) const;

 private:
  DrafterSource(const DrafterFamily& family, Config config, std::unique_ptr<WeightStore> store,
                std::optional<StoredTensor> token_table = {})
      : family_(&family),
        config_(std::move(config)),
        store_(std::move(store)),
        token_table_(std::move(token_table)) {}

  const DrafterFamily* family_;
  Config config_;
  std::unique_ptr<WeightStore> store_;
  std::optional<StoredTensor> token_table_;
};

/// Whether a checkpoint, as it is stored, has a Qwen MTP head beside the model.
bool has_mtp_head(const Checkpoint& checkpoint);

}  // namespace treadle
