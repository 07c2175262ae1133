#pragma once

#include "engine/runner.h"

namespace treadle {

/// A forward pass over three fixed tokens, in memory of its own, so that it can run between an engine's
/// steps.
class Probe {
 public:
  Probe(Backend& backend, const LoadedNetwork& model);

  /// A page of each cache group, and then the recurrent state.
  std::span<const Buffer> cache() const { return cache_; }
  /// Waits for the pass, and throws if it has failed or has given no numbers.
  void check() const;

 private:
  Backend& backend_;
  std::vector<Buffer> cache_;
  Runner runner_;
  Tensor logits_;
};

}  // namespace treadle
