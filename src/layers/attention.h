#pragma once

#include "layers/linear.h"

namespace treadle {

struct AttentionShape {
  int width = 0;  ///< Of the residual stream.
  int heads = 0;
  KvShape kv;

  /// From the keys that Llama's descendants share.
  static AttentionShape of(const Config& config);
  /// Throws an error that names `heads_key` unless the back ends can run this shape.
  void check(const Config& config, std::string_view heads_key) const;

  int query_width() const { return heads * kv.head_dim; }
  int kv_width() const { return kv.heads * kv.head_dim; }
};

/// Self-attention over the paged cache, with its projections.
class Attention {
 public:
  struct Options {
    Norm norm;
    Norm query_norm;
    Norm key_norm;
    Rope rope;
    int window = 0;
    float scale = 0;  ///< 0 for 1 / sqrt(head_dim).
    bool needs_qkv_bias = false;
    std::string_view fused_qkv;  ///< The one module that stands for q_proj, k_proj and v_proj, if any.
    std::string_view output = "o_proj";
  };

  Attention(const AttentionShape& shape, const Weights& weights, CacheLayout& cache, const Options& options);

  void add_to(Step& step, const Tensor& hidden) const;

 private:
  AttentionShape shape_;
  Linear qkv_;
  Linear output_;
  KvSlot slot_;
};

/// A layer's window, 0 for none: from `layer_types` where the config has it, else from `slides`.
int window_of(const Config& config, int layer, bool slides);

}  // namespace treadle
