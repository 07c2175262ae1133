#pragma once

#include "layers/attention.h"

// Mixers that keep a state of fixed size for each sequence instead of keys and values.

namespace treadle {

/// Qwen's gated delta net: a convolution, then the delta rule, with their projections.
class GatedDeltaNet {
 public:
  enum class Inputs : uint8_t {
    separate,      ///< in_proj_qkv, in_proj_z, in_proj_b and in_proj_a
    per_key_head,  ///< in_proj_qkvz and in_proj_ba, whose rows go one key head after another
  };

  GatedDeltaNet(const Config& config, const Weights& weights, CacheLayout& cache, const Norm& norm,
                Inputs inputs);

  void operator()(Step& step, const Tensor& input, const Destination& result) const;

 private:
  Tensor mix(Step& step, const Tensor& projected) const;
  int key_width() const { return rule_.key_heads * rule_.key_dim; }
  int value_width() const { return rule_.value_heads * rule_.value_dim; }
  int convolved_width() const { return 2 * key_width() + value_width(); }
  std::vector<Linear::Part> input_parts(const Weights& weights, Inputs inputs) const;

  DeltaRuleOp rule_;
  ConvolutionOp convolution_;
  Linear input_;  ///< Queries, keys, values, gate, strength and decay, side by side.
  Linear output_;
  int recurrence_ = 0;
};

/// LFM2's mixer: a short convolution between two gates.
class ShortConvolution {
 public:
  ShortConvolution(const Config& config, const Weights& weights, CacheLayout& cache, const Norm& norm);

  void operator()(Step& step, const Tensor& input, const Destination& result) const;

 private:
  Tensor mix(Step& step, const Tensor& projected) const;

  int width_;
  ConvolutionOp convolution_;
  Linear input_;
  Linear output_;
  int recurrence_ = 0;
};

/// Linear attention with a constant decay for each head, whose result is normalised in groups and gated.
class GatedLinearAttention {
 public:
  /// Of the options it takes the norms, RoPE and the projections' names. The first must be a fused one.
  GatedLinearAttention(const Config& config, const Weights& weights, CacheLayout& cache,
                       const Attention::Options& options, const std::vector<float>& decays);

  /// Throws unless the back ends can run it.
  static int head_dim_of(const Config& config);

  void operator()(Step& step, const Tensor& input, const Destination& result) const;

 private:
  Tensor mix(Step& step, const Tensor& projected) const;

  int width_;
  LinearAttentionOp attention_;
  Linear input_;  ///< Queries, keys, values and gate.
  ElementwiseOp gating_;
  Linear output_;
  int recurrence_ = 0;
};

}  // namespace treadle
