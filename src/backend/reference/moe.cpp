#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/ops.h"

namespace treadle::reference {
namespace {

/// Indices from the highest value down, lower ones first among equals.
std::vector<int> ranking(std::span<const float> values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int index) { return std::isnan(values[index]) ? -INFINITY : values[index]; });
  return order;
}

std::vector<float> scores_of(Routing::Score kind, std::span<const float> logits) {
  std::vector<float> scores(logits.begin(), logits.end());
  const float largest = *std::ranges::max_element(logits);
  for (float& score : scores)
    score =
        kind == Routing::Score::sigmoid ? activate(Activation::sigmoid, score) : std::exp(score - largest);
  if (kind == Routing::Score::softmax) {
    const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
    for (float& score : scores) score /= total;
  }
  return scores;
}

std::vector<int> choose(const Routing& routing, std::vector<float> scores) {
  for (int expert = 0; routing.selection_bias != nullptr && expert < routing.experts; ++expert)
    scores[expert] += routing.selection_bias[expert];
  if (routing.groups > 1) {
    const size_t size = routing.experts / routing.groups;
    const auto members = [&](size_t group) { return std::span(scores).subspan(group * size, size); };
    std::vector<float> ratings(routing.groups);
    for (size_t group = 0; group < ratings.size(); ++group) {
      const std::vector<int> best = ranking(members(group));
      ratings[group] = members(group)[best[0]] + members(group)[best[1]];
    }
    const std::vector<int> order = ranking(ratings);
    for (const int group : std::span(order).subspan(routing.chosen_groups))
      std::ranges::fill(members(group), 0.0F);
  }
  std::vector<int> experts = ranking(scores);
  experts.resize(routing.chosen);
  return experts;
}

}  // namespace

std::vector<Choice> route(const Routing& routing, std::span<const float> logits, const int32_t* forced) {
  const std::vector<float> scores = scores_of(routing.score, logits);
  const std::vector<int> experts =
      forced != nullptr ? std::vector<int>(forced, forced + routing.chosen) : choose(routing, scores);
  float total = 1e-20F;
  for (const int expert : experts) total += scores[expert];
  std::vector<Choice> choices;
  for (const int expert : experts) {
    const float own_scale = routing.expert_scales == nullptr ? 1 : routing.expert_scales[expert];
    choices.push_back({expert, scores[expert] / (routing.normalize ? total : 1) * routing.scale * own_scale});
  }
  return choices;
}

void moe(const MoeOp& op, ThreadPool& pool) {
  Rows inputs;
  Rows router_inputs;
  for (int row = 0; row < op.input.rows; ++row) {
    inputs.add(op.input, row, op.norm);
    router_inputs.add(op.input, row, op.router_norm.kind == Norm::Kind::none ? op.norm : op.router_norm);
  }
  const auto plain = [&](const Projection& projection, int expert, const Rows& rows) {
    return project(projection, expert, Activation::none, 0, rows, pool);
  };

  const Rows logits = plain(op.router, 0, router_inputs);
  std::vector<Rows> members(op.routing.experts);
  std::vector<std::vector<float>> weights(op.routing.experts);
  for (int row = 0; row < op.input.rows; ++row) {
    int slot = row * op.routing.chosen;
    for (const auto [expert, weight] :
         route(op.routing, logits.values[row],
               op.forced_choices == nullptr ? nullptr : op.forced_choices + slot)) {
      members[expert].add(op.input, row, op.norm);
      weights[expert].push_back(weight);
      if (op.record_choices != nullptr) op.record_choices[slot++] = expert;
    }
  }

  for (int row = 0; !op.accumulate && row < op.output.rows; ++row)
    std::fill_n(op.output.row<float>(row), op.output.cols, 0.0F);
  const auto add_expert = [&](const Projection& up, const Projection& down, int expert, const Rows& rows,
                              const std::vector<float>& shares) {
    const Rows results = plain(down, expert, project(up, expert, op.activation, op.limit, rows, pool));
    for (size_t index = 0; index < shares.size(); ++index) {
      for (int i = 0; i < op.output.cols; ++i)
        op.output.row<float>(rows.numbers[index])[i] += shares[index] * results.values[index][i];
    }
  };
  for (int expert = 0; expert < op.routing.experts; ++expert) {
    if (!weights[expert].empty()) add_expert(op.up, op.down, expert, members[expert], weights[expert]);
  }
  if (op.shared_up.matrix == nullptr) return;
  std::vector<float> shares(op.input.rows, 1);
  if (op.shared_gate.matrix != nullptr) {
    const Rows gates = project(op.shared_gate, 0, Activation::sigmoid, 0, inputs, pool);
    for (size_t row = 0; row < shares.size(); ++row) shares[row] = gates.values[row][0];
  }
  add_expert(op.shared_up, op.shared_down, 0, inputs, shares);
}

}  // namespace treadle::reference
