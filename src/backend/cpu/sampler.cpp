#include "backend/cpu/sampler.h"

#include <cfloat>
#include <cmath>

#include "core/philox.h"

namespace treadle::cpu {
namespace {

/// The draw first finds its block of this many tokens, and then its token.
constexpr size_t kDrawBlock = 512;

float next_above(float value) {
  return std::nextafter(value, INFINITY);
}

/// The lowest float that is at least `value`.
float float_from(double value) {
  const auto nearest = static_cast<float>(std::clamp<double>(value, -FLT_MAX, FLT_MAX));
  return nearest < value ? next_above(nearest) : nearest;
}

/// Every filter but XTC keeps the logits from some floor upwards, so each is a search for that floor.
class RowSampler {
 public:
  static size_t scratch_bytes(size_t vocabulary) {
    return round_up<size_t>(sizeof(double) * divide_up(vocabulary, kDrawBlock) +
                                sizeof(float) * (2 * vocabulary + kMaxPanelOutputs),
                            kCacheLine);
  }

  RowSampler(const KernelSet& kernels, std::span<float> logits, const SampleRow& row, std::byte* scratch)
      : kernels_(kernels),
        logits_(logits),
        row_(row),
        block_weights_(reinterpret_cast<double*>(scratch)),
        raw_adjusted_(reinterpret_cast<float*>(block_weights_ + divide_up(logits.size(), kDrawBlock))),
        candidates_(raw_adjusted_ + logits.size()),
        range_(kernels.range_of(logits)) {}

  Sample sample() {
    Sample result;
    result.broken = range_.highest == INFINITY;
    if (result.broken) return result;
    double log_total = 0;
    if (row_.top_logprobs >= 0) {
      log_total = range_.highest + std::log(kernels_.weight_from(logits_, -FLT_MAX, {range_.highest, 1}));
      list_likeliest(std::span(result.top).first(std::min<size_t>(row_.top_logprobs, logits_.size())),
                     log_total);
    }
    const bool forced = row_.forced_token >= 0;
    const int32_t token = forced ? row_.forced_token : choose();
    result.chosen.token = token;
    if (row_.top_logprobs >= 0) {
      result.chosen.logprob = static_cast<float>((forced ? logits_[token] : raw_logit(token)) - log_total);
    }
    return result;
  }

 private:
  int size() const { return static_cast<int>(logits_.size()); }

  int next_from(int token, float floor) const {
    return token + kernels_.find_from(logits_.subspan(token), floor);
  }

  /// The lowest logit whose betters measure less than `bar` together. Each round halves the range of values
  /// and keeps only the logits on the side where the answer lies.
  float lowest_within(double bar, FunctionRef<double(std::span<const float>, float)> measure_from) const {
    std::span<const float> left = logits_;
    LogitRange range = range_;
    while (range.lowest < range.highest) {
      const float middle = std::max(range.lowest / 2 + range.highest / 2, next_above(range.lowest));
      const double upper = measure_from(left, middle);
      if (upper >= bar) {
        range = kernels_.keep_between(left, middle, INFINITY, candidates_);
      } else {
        bar -= upper;
        range = kernels_.keep_between(left, -INFINITY, std::nextafter(middle, -INFINITY), candidates_);
      }
      left = {candidates_, static_cast<size_t>(range.count)};
    }
    return range.highest;
  }

  float kth_largest(int k) const {
    if (k <= 1) return range_.highest;
    return lowest_within(
        k, [&](std::span<const float> left, float floor) { return kernels_.count_from(left, floor); });
  }

  void list_likeliest(std::span<ScoredToken> top, double log_total) const {
    if (top.empty()) return;
    const float last = kth_largest(static_cast<int>(top.size()));
    size_t count = 0;
    for (int token = next_from(0, next_above(last)); token < size();
         token = next_from(token + 1, next_above(last))) {
      top[count++].token = token;
    }
    for (int token = -1; count < top.size();) {
      token = next_from(token + 1, last);
      if (logits_[token] == last) top[count++].token = token;
    }
    std::ranges::sort(top, {},
                      [&](const ScoredToken& one) { return std::pair(-logits_[one.token], one.token); });
    for (ScoredToken& one : top) one.logprob = static_cast<float>(logits_[one.token] - log_total);
  }

  void adjust() {
    if (row_.adjustments.empty()) return;
    float* raw = raw_adjusted_;
    for (const LogitAdjustment& change : row_.adjustments) {
      float& logit = logits_[change.token];
      *raw++ = logit;
      const float biased = logit + change.bias;
      logit = (biased > 0 ? biased / change.repetition : biased * change.repetition) - change.penalty;
      // Extreme settings can overflow, and the searches need numbers that compare.
      logit = std::isnan(logit) ? -INFINITY : std::min(logit, FLT_MAX);
    }
    range_ = kernels_.range_of(logits_);
  }

  const LogitAdjustment* adjustment_of(int32_t token) const {
    const auto found = std::ranges::lower_bound(row_.adjustments, token, {}, &LogitAdjustment::token);
    return found != row_.adjustments.end() && found->token == token ? &*found : nullptr;
  }

  float raw_logit(int32_t token) const {
    const LogitAdjustment* change = adjustment_of(token);
    return change == nullptr ? logits_[token] : raw_adjusted_[change - row_.adjustments.data()];
  }

  Softmax softmax() const { return {range_.highest, std::min(1 / row_.temperature, FLT_MAX)}; }
  double logit_of_weight(double weight) const { return range_.highest + row_.temperature * std::log(weight); }

  int32_t choose() {
    adjust();
    if (row_.temperature == 0 || range_.highest == -INFINITY) return next_from(0, range_.highest);
    float floor = -FLT_MAX;
    if (row_.top_k > 0 && row_.top_k < size()) floor = std::max(floor, kth_largest(row_.top_k));
    if (row_.top_p < 1) {
      const double bar = row_.top_p * kernels_.weight_from(logits_, floor, softmax());
      floor = std::max(floor, lowest_within(bar, [&](std::span<const float> left, float from) {
                         return kernels_.weight_from(left, std::max(from, floor), softmax());
                       }));
    }
    if (row_.min_p > 0) {
      floor = std::max(
          floor, std::min(float_from(logit_of_weight(row_.min_p)), kth_largest(row_.min_tokens_to_keep)));
    }
    if (philox_uniform(row_.seed, row_.position, kXtcStream) < row_.xtc_probability)
      exclude_top_choices(floor);
    return draw(floor);
  }

  void exclude_top_choices(float floor) {
    const double bar = row_.xtc_threshold * kernels_.weight_from(logits_, floor, softmax());
    const float above_bar = float_from(std::nextafter(logit_of_weight(bar), INFINITY));
    const LogitRange top = kernels_.keep_between(logits_, std::max(floor, above_bar), INFINITY, candidates_);
    if (top.count < 2) return;
    const float excluded = next_above(top.lowest);
    for (int token = next_from(0, excluded); token < size(); token = next_from(token + 1, excluded)) {
      const LogitAdjustment* change = adjustment_of(token);
      if (change == nullptr || !change->xtc_exempt) logits_[token] = -INFINITY;
    }
    range_ = kernels_.range_of(logits_);
  }

  int32_t draw(float floor) const {
    const Softmax weights = softmax();
    const size_t blocks = divide_up(logits_.size(), kDrawBlock);
    const auto block_at = [&](size_t block) {
      return logits_.subspan(block * kDrawBlock, std::min(kDrawBlock, logits_.size() - block * kDrawBlock));
    };
    double total = 0;
    for (size_t block = 0; block < blocks; ++block) {
      block_weights_[block] = kernels_.weight_from(block_at(block), floor, weights);
      total += block_weights_[block];
    }

    // Rounding may leave something over at either level; the last candidate with any weight then takes it.
    double left = philox_uniform(row_.seed, row_.position, kTokenStream) * total;
    size_t chosen_block = 0;
    for (size_t block = 0; block < blocks && left >= 0; left -= block_weights_[block++]) {
      if (block_weights_[block] > 0) chosen_block = block;
    }
    left += block_weights_[chosen_block];
    const float* chosen = logits_.data();
    for (const float& logit : block_at(chosen_block)) {
      const float weight = logit >= floor ? std::exp((logit - weights.largest) * weights.coldness) : 0;
      if (weight > 0) chosen = &logit;
      left -= weight;
      if (left < 0 && weight > 0) break;
    }
    return static_cast<int32_t>(chosen - logits_.data());
  }

  const KernelSet& kernels_;
  std::span<float> logits_;
  const SampleRow& row_;
  double* block_weights_;
  float* raw_adjusted_;  // What the adjusted logits were, in the adjustments' order.
  float* candidates_;
  LogitRange range_;
};

}  // namespace

void sample(Context& context, const SampleOp& op, std::span<Sample> results) {
  const size_t vocabulary = op.logits.cols;
  const size_t bytes = RowSampler::scratch_bytes(vocabulary);
  const bool by_row = op.logits.rows <= context.pool.size();
  std::byte* scratch = context.scratch(std::min(op.logits.rows, context.pool.size()) * bytes);
  context.pool.run(op.logits.rows, [&](int row, int thread) {
    results[row] = RowSampler(context.kernels, {op.logits.row<float>(row), vocabulary}, op.rows[row],
                              scratch + (by_row ? row : thread) * bytes)
                       .sample();
    if (op.tokens != nullptr) op.tokens[row] = results[row].chosen.token;
  });
}

}  // namespace treadle::cpu
