#pragma once

#include <optional>

#include "layers/mlp.h"

namespace treadle {

/// A mixture of gated MLPs, of which a router picks a few for each row.
class Moe {
 public:
  struct Options {
    Norm norm;
    Norm router_norm;  ///< If the router has a norm of its own.
    Routing routing;
    std::string_view inner_key = "moe_intermediate_size";
    float swiglu_limit = 0;  ///< If set, the activation is the clamped SwiGLU instead of the config's.
    bool needs_bias = false;
    std::optional<Mlp> shared;          ///< An expert for every row. It has no norm of its own.
    std::optional<Linear> shared_gate;  ///< Weighs it.
  };

  Moe(const Config& config, const Weights& router, const Weights& experts, const Options& options);

  void operator()(Step& step, const Tensor& input, const Destination& result) const;

 private:
  MoeOp op_;
};

/// A softmax over all experts, of which the best are chosen.
Routing routing_of(const Config& config, std::string_view experts_key,
                   std::string_view chosen_key = "num_experts_per_tok");

/// The same with the score function that `score_key` names, and with groups of experts if there are any.
Routing grouped_routing_of(const Config& config, std::string_view experts_key, std::string_view score_key);

/// The one MLP that stands for `count_key` shared experts of the width `inner_key`; none if there are none.
std::optional<Mlp> shared_experts(const Config& config, const Weights& weights, std::string_view count_key,
                                  std::string_view inner_key = "moe_intermediate_size");

}  // namespace treadle
