#include "api/perplexity.h"

#include <algorithm>
#include <cmath>

#include "api/model_state.h"
#include "core/error.h"

namespace treadle {
namespace {

// The reference's logits wait in memory for the model's, so a long row is compared this many at a time.
constexpr size_t kComparedBytes = size_t{256} << 20;

Request scoring_request(const Model& model, std::span<const int32_t> tokens) {
  return {.prompt = std::vector<int32_t>(tokens.begin(), tokens.end()),
          .adapter = sole_adapter(model.info()),
          .prefill_only = true,
          .score_prompt = true,
          .use_cache = false};
}

void add_losses(const Reply& reply, size_t first, Estimate& loss) {
  if (reply.error) throw Error(*reply.error);
  for (const Token& token : std::span(reply.prompt_tokens).subspan(first)) loss.add(-token.logprob);
}

double log_sum_exp(std::span<const float> logits) {
  const float largest = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return largest + std::log(total);
}

void compare(std::span<const float> reference, std::span<const float> logits, TextScores& scores) {
  const double reference_total = log_sum_exp(reference);
  const double total = log_sum_exp(logits);
  double divergence = 0;
  for (size_t token = 0; token < logits.size(); ++token) {
    const double logprob = reference[token] - reference_total;
    if (logprob > -INFINITY) divergence += std::exp(logprob) * (logprob - (logits[token] - total));
  }
  scores.divergence.add(divergence);
  const auto best = [](std::span<const float> row) { return std::ranges::max_element(row) - row.begin(); };
  scores.agreement.add(best(reference) == best(logits) ? 1 : 0);
}

void compare_row(Model& model, Model& reference, std::span<const int32_t> row, TextScores& scores) {
  const size_t stride = std::max<size_t>(512, kComparedBytes / sizeof(float) / model.info().vocabulary);
  for (size_t first = 1; first < row.size(); first += stride) {
    std::vector<std::vector<float>> kept;
    Request request = scoring_request(reference, row.first(std::min(row.size(), first + stride)));
    request.on_logits = [&](std::span<const int32_t> before, std::span<float> logits) {
      if (before.size() >= first) kept.emplace_back(logits.begin(), logits.end());
    };
    add_losses(reference.generate(request), first, scores.reference_loss);
    request.on_logits = [&](std::span<const int32_t> before, std::span<float> logits) {
      if (before.size() >= first) compare(kept[before.size() - first], logits, scores);
    };
    request.adapter = sole_adapter(model.info());
    add_losses(model.generate(request), first, scores.loss);
  }
}

}  // namespace

void Estimate::add(double value) {
  const double before = value - mean_;
  mean_ += before / static_cast<double>(++count_);
  squared_deviations_ += before * (value - mean_);
}

double Estimate::standard_error() const {
  const auto count = static_cast<double>(count_);
  return count_ < 2 ? 0 : std::sqrt(squared_deviations_ / (count - 1) / count);
}

TextScores score_rows(Model& model, Model* reference, std::span<const std::vector<int32_t>> rows,
                      int batch_size, FunctionRef<void(size_t)> on_progress) {
  if (reference != nullptr && reference->info().vocabulary != model.info().vocabulary) {
    fail("{} has a vocabulary of {} and {} one of {}; only models with the same one can be compared",
         model.info().name, model.info().vocabulary, reference->info().name, reference->info().vocabulary);
  }
  TextScores scores;
  for (size_t done = 0; done < rows.size(); on_progress(done)) {
    if (reference != nullptr) {
      compare_row(model, *reference, rows[done++], scores);
      continue;
    }
    std::vector<Request> requests;
    while (done < rows.size() && std::ssize(requests) < batch_size)
      requests.push_back(scoring_request(model, rows[done++]));
    for (const Reply& reply : model.generate_batch(std::move(requests))) add_losses(reply, 1, scores.loss);
  }
  return scores;
}

}  // namespace treadle
