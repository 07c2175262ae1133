#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/ops.h"
#include "core/philox.h"

namespace treadle::reference {
namespace {

struct Candidate {
  int32_t token;
  float logit;
  double weight;
  bool xtc_exempt;
};

bool likelier(const Candidate& left, const Candidate& right) {
  return left.logit != right.logit ? left.logit > right.logit : left.token < right.token;
}

std::vector<Candidate> candidates_of(std::span<const float> logits) {
  std::vector<Candidate> candidates(logits.size());
  for (size_t token = 0; token < logits.size(); ++token)
    candidates[token] = {static_cast<int32_t>(token), logits[token]};
  return candidates;
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// Cuts the sorted list at the first token that fails `keeps(likelier count, likelier weight, own weight)`.
/// The likeliest token always stays, and equals stay together.
void keep_while(std::vector<Candidate>& sorted, FunctionRef<bool(int, double, double)> keeps) {
  double before = sorted[0].weight;
  for (size_t i = 1; i < sorted.size(); before += sorted[i++].weight) {
    if (sorted[i].logit != sorted[i - 1].logit && !keeps(static_cast<int>(i), before, sorted[i].weight)) {
      return sorted.resize(i);
    }
  }
}

void exclude_top_choices(std::vector<Candidate>& sorted, float threshold) {
  const double bar = threshold * total_weight(sorted);
  float last_above = sorted[0].logit;
  for (const Candidate& candidate : sorted) {
    if (candidate.weight > bar) last_above = candidate.logit;
  }
  std::erase_if(sorted, [&](const Candidate& one) { return one.logit > last_above && !one.xtc_exempt; });
}

void filter(std::vector<Candidate>& sorted, const SampleRow& row) {
  if (row.top_k > 0) keep_while(sorted, [&](int count, double, double) { return count < row.top_k; });
  if (row.top_p < 1) {
    const double bar = row.top_p * total_weight(sorted);
    keep_while(sorted, [&](int, double before, double) { return before < bar; });
  }
  keep_while(sorted, [&](int count, double, double own) {
    return own >= row.min_p || count < row.min_tokens_to_keep;
  });
  if (philox_uniform(row.seed, row.position, kXtcStream) < row.xtc_probability) {
    exclude_top_choices(sorted, row.xtc_threshold);
  }
}

int32_t draw(const std::vector<double>& probabilities, const SampleRow& row) {
  double left = philox_uniform(row.seed, row.position, kTokenStream);
  int32_t chosen = 0;
  for (size_t token = 0; token < probabilities.size() && left >= 0; ++token) {
    if (probabilities[token] > 0) chosen = static_cast<int32_t>(token);
    left -= probabilities[token];
  }
  return chosen;
}

void score(std::span<const float> logits, int alternatives, Sample& result) {
  const double largest = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const auto logprob = [&](int32_t token) {
    return static_cast<float>(logits[token] - largest - std::log(total));
  };
  result.chosen.logprob = logprob(result.chosen.token);
  std::vector<Candidate> candidates = candidates_of(logits);
  std::partial_sort(candidates.begin(), candidates.begin() + alternatives, candidates.end(), likelier);
  for (int i = 0; i < alternatives; ++i) result.top[i] = {candidates[i].token, logprob(candidates[i].token)};
}

}  // namespace

std::vector<double> token_probabilities(std::span<const float> logits, const SampleRow& row) {
  std::vector<Candidate> candidates = candidates_of(logits);
  for (const LogitAdjustment& change : row.adjustments) {
    Candidate& candidate = candidates[change.token];
    const float biased = candidate.logit + change.bias;
    candidate.logit = (biased > 0 ? biased / change.repetition : biased * change.repetition) - change.penalty;
    candidate.xtc_exempt = change.xtc_exempt;
  }

  if (!row.allowed.empty()) {
    std::erase_if(candidates, [&](const Candidate& one) {
      return (row.allowed[one.token / 32] >> (one.token % 32) & 1) == 0;
    });
    for (Candidate& candidate : candidates)
      candidate.logit = std::max(candidate.logit, std::numeric_limits<float>::lowest());
  }

  std::vector<double> probabilities(logits.size());
  if (row.temperature == 0) {
    probabilities[std::ranges::min_element(candidates, likelier)->token] = 1;
    return probabilities;
  }
  std::ranges::sort(candidates, likelier);
  const double largest = candidates[0].logit;
  for (Candidate& candidate : candidates)
    candidate.weight = std::exp((candidate.logit - largest) / row.temperature);
  filter(candidates, row);
  const double total = total_weight(candidates);
  for (const Candidate& candidate : candidates) probabilities[candidate.token] = candidate.weight / total;
  return probabilities;
}

float chance_of(int32_t token, std::span<const float> logits, const SampleRow& row) {
  const SampleRow raw{.temperature = 1};
  return static_cast<float>(token_probabilities(logits, row.temperature == 0 ? raw : row)[token]);
}

Sample sample(std::span<const float> logits, const SampleRow& row) {
  Sample result;
  result.broken = std::ranges::any_of(logits, [](float logit) { return !(logit < INFINITY); });
  if (result.broken) return result;
  result.chosen.token =
      row.forced_token >= 0 ? row.forced_token : draw(token_probabilities(logits, row), row);
  if (row.top_logprobs >= 0) score(logits, row.top_logprobs, result);
  return result;
}

}  // namespace treadle::reference
