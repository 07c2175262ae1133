#pragma once

#include <optional>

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
  /// Where the gate comes from whose sigmoid multiplies the heads' results.
  enum class Gate : uint8_t {
    none,
    in_queries,  ///< Each head's rows of q_proj are followed by as many for its gate.
    separate,    ///< gate_proj
  };

  struct Options {
    Norm norm;
    Norm query_norm;
    Norm key_norm;
    Norm value_norm;
    Rope rope;
    int window = 0;
    float scale = 0;  ///< 0 for 1 / sqrt(head_dim).
    const float* sinks = nullptr;
    float query_growth = 0;  ///< These two as in an AttentionOp.
    int growth_period = 1;
    Gate gate = Gate::none;
    bool keys_are_values = false;  ///< There is no v_proj.
    /// An earlier layer's keys and values, which this one reads instead of making its own.
    std::optional<KvSlot> shared_kv;
    bool needs_qkv_bias = false;
    std::string_view fused_qkv;  ///< The one module that stands for q_proj, k_proj and v_proj, if any.
    std::string_view output = "o_proj";
    int input_width = 0;     ///< If it is not that of the residual stream.
    bool remembers = false;  ///< Keys and values get a projection of their own, which `remember` needs.
    bool causal = false;     ///< It does not see ahead, whatever the step's sights say.
  };

  Attention(const AttentionShape& shape, const Weights& weights, CacheLayout& cache, const Options& options);

  const KvSlot& slot() const { return slot_; }

  void operator()(Step& step, const Tensor& input, const Destination& result) const;
  /// Only writes the rows' keys and values. A `norm` stands in for the layer's own.
  void remember(Step& step, const Tensor& input, const std::optional<Norm>& norm = {}) const;

 private:
  void take_keys(Columns& projected, AttentionOp& op) const;

  AttentionShape shape_;
  bool slides_;
  bool causal_;
  bool gated_;
  bool makes_keys_;
  bool makes_values_;
  Linear qkv_;                ///< Queries, gate, keys and values, as far as the layer has them.
  std::optional<Linear> kv_;  ///< Instead, in a layer that remembers.
  Linear output_;
  KvSlot slot_;
};

/// Whether `layer_types` gives a layer the type `special`, which is all it may have but full_attention.
bool has_layer_type(const Config& config, int layer, std::string_view special);

/// A layer's window, 0 for none: from `layer_types` where the config has it, else from `slides`.
int window_of(const Config& config, int layer, bool slides);

}  // namespace treadle
