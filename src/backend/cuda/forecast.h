#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace treadle::cuda {

/// The memory of a matrix, as its tiles.
struct TileRange {
  const uint8_t* data = nullptr;
  int tiles = 0;
  int tile_bytes = 0;
};

/// Tells which weights a step reads next, from an earlier run of the same step.
class Forecast {
 public:
  /// Starts a step that will read `expected`, which must last until `finish`.
  void start(std::span<const TileRange> expected) {
    expected_ = expected;
    read_.clear();
    running_ = true;
  }

  void note(const TileRange& weights) {
    if (running_) read_.push_back(weights);
  }

  /// Empty if unknown.
  TileRange upcoming(size_t skipped) const {
    return running_ && read_.size() + skipped < expected_.size() ? expected_[read_.size() + skipped]
                                                                 : TileRange{};
  }

  /// What the step read.
  const std::vector<TileRange>& finish() {
    running_ = false;
    return read_;
  }

 private:
  std::span<const TileRange> expected_;
  std::vector<TileRange> read_;
  bool running_ = false;
};

}  // namespace treadle::cuda
