#pragma once

#include <functional>

#include "support/devices.h"

namespace treadle {

/// For each step, how many rows each sequence adds.
using Schedule = std::vector<std::vector<int>>;

/// Prefill, decode and short spans, alone and mixed, across the ends of pages.
inline Schedule mixed_schedule() {
  return {{63, 0, 1}, {1, 70, 1}, {1, 1, 1}, {5, 16, 2}, {0, 1, 0}, {80, 1, 17}, {1, 1, 0}};
}

/// 700 rows of the first sequence in odd pieces, beside a second one.
inline Schedule ragged_schedule() {
  return {{1, 9}, {1, 0},   {61, 1}, {1, 1},  {1, 40}, {200, 1},
          {7, 1}, {400, 0}, {16, 1}, {10, 0}, {1, 1},  {1, 0}};
}

/// An op that remembers earlier rows.
struct Mixer {
  static constexpr size_t kOffset = 512;  ///< Where its part of a page or a state starts.

  int input_width = 0;
  int output_width = 0;
  size_t page_bytes = 0;
  size_t state_bytes = 0;
  int window = 0;  ///< Pages behind it are taken away, except the first if `pinned`.
  bool pinned = false;
  int position_shift = 0;
  std::function<void(DeviceData& data, const Batch& batch, const Tensor& input, const Tensor& output)> run;
  /// If set, what each token would see. Sights are cut off at the ends of their span.
  std::function<Sight(int token)> sight_of;
  /// If set, batches have every axis.
  std::function<int(int axis, int token)> position_of;
  /// Each step also runs up to so many of a sequence's next rows as tentative ones. A row's first output
  /// counts.
  int tentative = 0;
  bool in_float32 = false;  ///< Instead of the activation type.
};

/// Feeds each sequence's own fixed rows through a mixer, step by step, and returns each one's outputs.
std::vector<std::vector<float>> run_sequences(Backend& backend, const Mixer& mixer, const Schedule& schedule);

/// The worst row's error over all sequences.
double worst_sequence_error(const std::vector<std::vector<float>>& actual,
                            const std::vector<std::vector<float>>& expected, int width);

Norm random_rms_norm(DeviceData& data, int width, uint64_t seed);
/// The pairs take turns with the axes.
Rope plain_rope(DeviceData& data, int dims, bool interleaved = false);
/// Positions as in the frames of a video.
int position_in_video(int axis, int token);

}  // namespace treadle
