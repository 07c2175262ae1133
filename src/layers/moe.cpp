#include "layers/moe.h"

#include <fmt/core.h>

#include <algorithm>

namespace treadle {
namespace {

// The rows of all experts together must fit an int.
constexpr int kWidestExpert = (1 << 30) / kMaxExperts - 1;

}  // namespace

Moe::Moe(const Config& config, const Weights& router, const Weights& experts, const Options& options)
    : op_{.norm = options.norm,
          .router_norm = options.router_norm,
          .routing = options.routing,
          .activation = options.swiglu_limit > 0 ? Activation::clamped_swiglu : gate_activation(config),
          .limit = options.swiglu_limit} {
  const int width = config.size_within("hidden_size", 1, kWidestExpert);
  const int inner = config.size_within(options.inner_key, 1, kWidestExpert);
  const bool bias = options.needs_bias;
  const Stack stack{options.routing.experts, options.routing.chosen};
  op_.router = Linear({{router, stack.experts}}, width, {.needs_bias = bias}).projection();
  op_.up = Linear({{experts["gate_proj"], inner}, {experts["up_proj"], inner}}, width,
                  {.merge = Merge::gated, .needs_bias = bias, .stack = stack})
               .projection();
  op_.down =
      Linear({{experts["down_proj"], width}}, inner, {.needs_bias = bias, .stack = stack}).projection();
  if (options.shared) {
    op_.shared_up = options.shared->up().projection();
    op_.shared_down = options.shared->down().projection();
  }
  if (options.shared_gate) op_.shared_gate = options.shared_gate->projection();
}

void Moe::operator()(Step& step, const Tensor& input, const Destination& result) const {
  MoeOp op = op_;
  op.input = input;
  op.output = result.tensor;
  op.accumulate = result.accumulate;
  step.moe(op);
}

Routing routing_of(const Config& config, std::string_view experts_key, std::string_view chosen_key) {
  const int experts = config.size_within(experts_key, 1, kMaxExperts);
  return {.experts = experts,
          .chosen = config.size_within(chosen_key, 1, std::min(experts, kMaxChosenExperts))};
}

Routing grouped_routing_of(const Config& config, std::string_view experts_key, std::string_view score_key) {
  Routing routing = routing_of(config, experts_key);
  const std::string score = config.text(score_key);
  if (score != "sigmoid" && score != "softmax")
    config.reject(score_key, fmt::format("is '{}', but must be sigmoid or softmax", score));
  routing.score = score == "sigmoid" ? Routing::Score::sigmoid : Routing::Score::softmax;
  routing.groups = std::max(config.count("n_group", 1), 1);
  if (routing.groups == 1) return routing;
  if (routing.experts % routing.groups != 0 || routing.experts == routing.groups) {
    config.reject("n_group", fmt::format("is {}, but must divide the {} experts into groups of two or more",
                                         routing.groups, routing.experts));
  }
  routing.chosen_groups = config.size_within("topk_group", 1, routing.groups);
  return routing;
}

std::optional<Mlp> shared_experts(const Config& config, const Weights& weights, std::string_view count_key,
                                  std::string_view inner_key) {
  if (config.count(count_key, 0) == 0) return std::nullopt;
  const int count = config.size_within(count_key, 1, kMaxExperts);
  return Mlp::gated(config, weights, {}, count * config.size_within(inner_key, 1, kWidestExpert));
}

}  // namespace treadle
