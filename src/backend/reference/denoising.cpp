#include "backend/reference/denoising.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace treadle::reference {
namespace {

/// The open cells, surest first.
std::vector<int> ranking(const SelectOp& op) {
  std::vector<std::pair<float, int>> doubts;
  for (int index = 0; index < op.length; ++index) {
    if (op.before[index].state != Cell::State::open) continue;
    const float doubt =
        op.selection.test == Selection::Test::entropy ? op.before[index].entropy : -op.confidences[index];
    doubts.emplace_back(std::isnan(doubt) ? INFINITY : doubt, index);
  }
  std::ranges::sort(doubts);
  std::vector<int> order(doubts.size());
  std::ranges::transform(doubts, order.begin(), &std::pair<float, int>::second);
  return order;
}

}  // namespace

void Denoising::assess(const AssessOp& op) {
  for (int row = 0; row < op.logits.rows; ++row) {
    const std::span values(op.logits.row<float>(row), op.logits.cols);
    const auto likeliest = std::ranges::max_element(values);
    const double largest = *likeliest;
    double total = 0;
    for (const float logit : values) total += std::exp((logit - largest) / op.temperature);
    double entropy = 0;
    for (float& value : values) {
      const double probability = std::exp((value - largest) / op.temperature) / total;
      if (probability > 0) entropy -= probability * std::log(probability);
      value = static_cast<float>(probability);
    }
    op.confidences[row] = values[op.proposals[row]];
    op.cells[row].likeliest = static_cast<int32_t>(likeliest - values.begin());
    op.cells[row].entropy = static_cast<float>(entropy);
  }
}

void Denoising::select(const SelectOp& op) {
  const Selection& rule = op.selection;
  const auto fill = [&](int index) {
    op.after[index].token = op.proposals[index];
    op.after[index].state = Cell::State::filled;
  };
  for (int index = 0; index < op.length; ++index) {
    op.after[index] = op.before[index];
    if (op.before[index].state == Cell::State::filled && op.confidences[index] > rule.editing_bound)
      fill(index);
  }

  const std::vector<int> order = ranking(op);
  double earlier_entropy = 0;
  double joint_confidence = 1;
  for (int rank = 0; rank < std::min<ptrdiff_t>(rule.most, std::ssize(order)); ++rank) {
    const int index = order[rank];
    const float confidence = op.confidences[index];
    joint_confidence *= confidence;
    const float lenient = std::max(rule.lenient_bound, 1 - rule.leniency / static_cast<float>(rank + 2));
    bool passes = confidence >= std::min(rule.bound, lenient);
    if (rule.test == Selection::Test::joint_confidence) passes = joint_confidence >= rule.bound;
    if (rule.test == Selection::Test::entropy) passes = earlier_entropy <= rule.bound;
    if (passes || rank < rule.least) fill(index);
    earlier_entropy += op.before[index].entropy;
  }
}

}  // namespace treadle::reference
