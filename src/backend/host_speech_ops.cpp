#include "backend/host_speech_ops.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/ops.h"
#include "backend/speech_rows.h"

namespace treadle {
namespace {

int draw_from(std::span<const float> logits, const DrawRule& rule, float uniform) {
  const int count = static_cast<int>(logits.size());
  const int most = rule.top_k > 0 ? std::min(rule.top_k, count) : count;
  std::vector<int> ranked(count);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::partial_sort(ranked.begin(), ranked.begin() + most, ranked.end(), [&](int left, int right) {
    return logits[left] != logits[right] ? logits[left] > logits[right] : left < right;
  });
  const auto weight = [&](int index) {
    return std::exp((logits[index] - logits[ranked[0]]) / rule.temperature);
  };

  double all = 0;
  for (int index = 0; index < count; ++index) all += weight(index);
  const float limit = rule.top_p < 1 ? rule.top_p * static_cast<float>(all) : INFINITY;
  float total = 1;
  int kept = 1;
  while (kept < most && total + weight(ranked[kept]) <= limit) total += weight(ranked[kept++]);

  float left = uniform * total;
  for (int rank = 0; rank < kept - 1; ++rank) {
    left -= weight(ranked[rank]);
    if (left <= 0) return ranked[rank];
  }
  return ranked[kept - 1];
}

}  // namespace

void HostSpeechOps::unpack(const SpeechBatch& batch) {
  for (int row = 0; row < batch.ids.rows; ++row) unpack_row(batch, row);
}

void HostSpeechOps::join(const JoinOp& op) {
  const int width = op.hidden.cols;
  pool_.run(op.hidden.rows, [&](int row, int) {
    auto* embedding = op.output.row<float>(row);
    std::fill_n(embedding, width, 0.0F);
    const auto add = [&](const Tensor& part) {
      std::transform(embedding, embedding + width, part.row<float>(row), embedding, std::plus());
    };
    if (op.ids.next_is_frame()[row] != 0) add(op.next_code);
    if (op.own_codes && op.ids.is_frame()[row] != 0) add(op.own_codes);
    reference::normalize(op.embedding_norm, embedding, width);

    float* hidden = embedding + width;
    std::copy_n(op.hidden.row<float>(row), width, hidden);
    reference::normalize(op.earlier_norm, hidden, width);
    reference::normalize(op.hidden_norm, hidden, width);
  });
}

void HostSpeechOps::draw(const DrawCodeOp& op) {
  pool_.run(op.logits.rows, [&](int row, int) {
    const SpeechRecord& record = op.batch.records[row];
    if (record.drawn == nullptr) return;
    const std::span<const float> logits(op.logits.row<float>(row), op.logits.cols);
    if (record.logits != nullptr)
      std::ranges::copy(logits, record.logits + op.batch.alphabet.first_candidate(op.code));
    const bool finite = std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); });
    const int first = first_eligible(op, row);
    const auto draw = [&](const DrawRule& rule, float uniform) {
      return first + draw_from(logits.subspan(first), rule, uniform);
    };
    store_candidate(op, row, finite ? choose_candidate(op, row, draw) : 0, finite);
  });
}

}  // namespace treadle
