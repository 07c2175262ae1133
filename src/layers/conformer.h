#pragma once

#include "backend/conformer_ops.h"
#include "layers/block.h"
#include "layers/clipped_linear.h"
#include "layers/encoder_work.h"

namespace treadle {

/// A block of Gemma 4's audio encoder: half an MLP, attention to the last few rows, a gated convolution,
/// and half an MLP again. No row depends on a later one, so it can run a few rows at a time.
class ConformerBlock {
 public:
  /// What earlier pieces leave for later ones. One serves each block of an encoder in turn.
  struct Memory {
    Tensor keys_and_values;
    Tensor distance_keys;
    void* convolution;
  };

  /// Sinusoids for each distance within a block's sight, which are the same for all.
  static Tensor distances(const Config& config, const Weights& weights);

  /// The config must state every size.
  ConformerBlock(const Config& config, const Weights& weights, const Tensor& distances);

  Memory take_memory(EncoderWork& work, int rows) const;
  /// Adds the work on `hidden`, which is float32 and has at most as many rows as the memory.
  void plan(EncoderWork& work, const Memory& memory, const Tensor& hidden) const;

 private:
  void attend(Step& step, const Memory& memory, Piece piece, const Tensor& hidden,
              const Destination& result) const;
  void convolve(Step& step, const Tensor& hidden) const;

  int width_;
  Branch first_half_;
  Branch second_half_;

  Norm before_attention_;
  ClippedLinear queries_;
  ClippedLinear keys_;
  ClippedLinear values_;
  ClippedLinear attended_;
  Tensor distances_;
  Linear distance_keys_;
  RelativeAttentionOp attention_;
  Norm after_attention_;

  ClippedLinear convolution_input_;
  ConvolutionOp convolution_;
  ElementwiseOp after_convolution_;
  ClippedLinear convolution_output_;

  Norm final_norm_;
};

}  // namespace treadle
