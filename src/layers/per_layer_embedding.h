#pragma once

#include "layers/block.h"

namespace treadle {

/// Gemma 4's second embedding, of which each block gets a narrow slice of its own.
class PerLayerEmbedding {
 public:
  PerLayerEmbedding(const Config& config, const Weights& model, int layers, float epsilon);

  /// Loads the next block's way to take in slice number `slice`, which ends by scaling the stream.
  void add_layer(const Config& config, const Weights& layer, int slice, float sum_scale);

  /// All blocks' slices, from the step's tokens and their first embedding. They live in the step's arena.
  Tensor slices(Step& step, const Tensor& embedded) const;
  void add_to(Step& step, int layer, const Tensor& slices, const Tensor& hidden) const;

 private:
  struct Layer {
    int slice;
    Linear gate;
    Branch projection;
  };

  int slice_width_;
  float epsilon_;
  Projection table_;
  Linear projection_;
  Norm projection_norm_;
  std::vector<Layer> layers_;
};

}  // namespace treadle
