#pragma once

#include "backend/ops.h"

namespace treadle {

constexpr int kMaxExperts = 1024;
constexpr int kMaxChosenExperts = 32;

/// From a router's float32 logits to experts and their weights.
struct Routing {
  enum class Score : uint8_t { softmax, sigmoid };

  int experts = 0;
  int chosen = 0;  ///< The experts with the highest score plus selection bias; lower ids among equals.
  Score score = Score::softmax;
  const float* selection_bias = nullptr;  ///< Sways the choice, but not the weights.
  /// With more than one group of neighbouring experts, each is rated by the sum of its two best biased
  /// scores, and those outside the best `chosen_groups` count as 0 in the choice.
  int groups = 1;
  int chosen_groups = 1;
  bool normalize = false;  ///< Divides the chosen scores by their sum plus 1e-20.
  float scale = 1;
  const float* expert_scales = nullptr;  ///< A further factor for each expert.
};

/// With x = norm(input): output = the sum over a row's chosen experts of weight * down(up(x)), plus the
/// shared expert's result; or += with `accumulate`. Input and output are float32, and may be the same.
struct MoeOp {
  Tensor input;
  Norm norm;
  Norm router_norm;  ///< If set, the router sees the input through this instead.
  Projection router;
  Routing routing;

  Projection up;  ///< Gated. Both come from `Backend::load_experts`.
  Projection down;
  Activation activation = Activation::silu;
  float limit = 0;  ///< Of clamped_swiglu.

  Projection shared_up;  ///< Optional: an expert for every row, of any width, from `load_matrix`.
  Projection shared_down;
  Projection shared_gate;  ///< Optional: one output, whose sigmoid weighs the shared expert.

  Tensor output;
  bool accumulate = false;

  /// Rounding flips near ties, so comparisons between back ends record one's choices and force the other's.
  /// Both are [rows][chosen], in no particular order within a row.
  int32_t* record_choices = nullptr;
  const int32_t* forced_choices = nullptr;
};

}  // namespace treadle
