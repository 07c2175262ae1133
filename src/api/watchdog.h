#pragma once

#include <optional>
#include <string>

#include "engine/delivery.h"
#include "models/registry.h"

namespace treadle {

/// Tells a model that can no longer answer anyone from one that has failed a request. A lost GPU is the usual
/// cause: after most of CUDA's errors, every later call of the process fails too.
class Watchdog {
 public:
  static constexpr double kIntervalSeconds = 2;

  Watchdog(Backend& backend, const LoadedNetwork& model) : backend_(backend), model_(model) {}

  /// For between steps. Tries the model out after a failure, and then now and again until it works.
  void check(const EngineCounts& counts);
  /// How long an idle engine may go without a check; absent if for ever.
  std::optional<double> patience() const;
  /// Empty while the model works.
  const std::string& fault() const { return fault_; }

 private:
  bool device_answers();
  void clear_fault();

  Backend& backend_;
  const LoadedNetwork& model_;
  uint64_t failures_ = 0;
  uint64_t tokens_ = 0;
  double checked_at_ = 0;
  std::string fault_;
};

}  // namespace treadle
