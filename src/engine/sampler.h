#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/sample_op.h"
#include "treadle/sampling.h"

namespace treadle {

/// Throws an error that names the first setting that is out of range.
void check_sampling(const Sampling& sampling, int vocabulary);

/// Turns one sequence's settings and history into the back end's instructions for its next token.
class Sampler {
 public:
  /// Empty settings are off.
  Sampler(const Sampling& settings, int prompt_length, std::span<const int32_t> xtc_exempt);

  /// For the token that follows `tokens`, which may only have grown since the last call. The result points
  /// into this object.
  SampleRow row_after(std::span<const int32_t> tokens);
  /// Without any, rows differ only in their position.
  bool has_penalties() const { return !windows_.empty(); }

 private:
  /// One token's standing: its appearances within the reach of each penalty, and what the request fixed.
  struct Tally {
    int repetition = 0;
    int presence = 0;
    int frequency = 0;
    float bias = 0;
    bool xtc_exempt = false;

    bool operator==(const Tally&) const = default;
  };

  /// The stretch of tokens that one penalty has counted.
  struct Window {
    int Tally::*count;
    std::optional<int> size;
    int begin = 0;
    int end = 0;
  };

  void slide(Window& window, std::span<const int32_t> tokens);

  SampleRow row_;
  float repetition_penalty_;
  float presence_penalty_;
  float frequency_penalty_;
  int prompt_length_;
  std::vector<Window> windows_;
  std::map<int32_t, Tally> tallies_;
  std::vector<LogitAdjustment> adjustments_;
};

}  // namespace treadle
