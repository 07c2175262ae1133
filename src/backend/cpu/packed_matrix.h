#pragma once

#include <vector>

#include "backend/cpu/context.h"

namespace treadle::cpu {

/// Weights of one format, in panels. The counts are those of one expert.
struct Segment {
  WeightFormat format;
  LinearKernels kernels;
  int first_output = 0;  ///< Counts through all segments, as a bias does.
  int outputs = 0;
  int panels = 0;
  int groups = 0;  ///< In each panel.
  std::byte* data = nullptr;
  size_t panel_stride = 0;

  std::byte* panel(int expert, int index) const { return data + (expert * panels + index) * panel_stride; }
};

/// The panels of a gated matrix's two segments alternate, so that a thread still reads one stream.
class PackedMatrix : public Matrix {
 public:
  PackedMatrix(Backend& backend, Context& context, std::span<const SharedSource> sources, Merge merge,
               int experts);

  bool gated() const { return gated_; }
  int experts() const { return experts_; }
  std::span<const Segment> segments() const { return segments_; }
  /// Writes `inputs()` weights of the first segment.
  void decode_row(int row, float* weights) const;

 private:
  bool gated_;
  int experts_;
  int panel_outputs_;
  std::vector<Segment> segments_;
  Buffer memory_;
};

}  // namespace treadle::cpu
