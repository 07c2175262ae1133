#include "backend/cpu/sampler.h"

#include <bit>
#include <cfloat>
#include <cmath>

#include "backend/host_backend.h"
#include "core/philox.h"

namespace treadle::cpu {
namespace {

/// The draw first finds its block of this many tokens, and then its token.
constexpr size_t kDrawBlock = 512;

/// Measuring values is several times cheaper than moving them.
constexpr int kProbes = 3;

float next_above(float value) {
  return std::nextafter(value, INFINITY);
}

/// Lies above `lowest`. Weights spread over many orders of magnitude, so they are halved by ratio.
float middle_of(const ValueRange& range) {
  const float middle = range.lowest >= 0 ? std::sqrt(range.lowest) * std::sqrt(range.highest)
                                         : range.lowest / 2 + range.highest / 2;
  return std::clamp(middle, next_above(range.lowest), range.highest);
}

/// Every filter but XTC keeps the tokens from some floor upwards, so each is a search for that floor.
class RowSampler {
 public:
  static size_t scratch_bytes(size_t vocabulary, size_t adjustments) {
    return sizeof(float) * (3 * padded(vocabulary) + padded(adjustments)) +
           sizeof(double) * padded(divide_up(vocabulary, kDrawBlock));
  }

  RowSampler(const KernelSet& kernels, std::span<float> logits, const SampleRow& row, std::byte* scratch)
      : kernels_(kernels),
        row_(row),
        unmasked_(logits),
        logits_(logits),
        range_(kernels.range_of(logits)),
        weights_(reinterpret_cast<float*>(scratch), logits.size()),
        candidates_(weights_.data() + padded(logits.size())),
        masked_(candidates_ + padded(logits.size())),
        raw_adjusted_(masked_ + padded(logits.size())),
        block_weights_(reinterpret_cast<double*>(raw_adjusted_ + padded(row.adjustments.size()))) {}

  /// `chance` may be null.
  Sample sample(float* chance) {
    Sample result;
    result.broken = range_.highest == INFINITY;
    if (result.broken) return result;
    double log_total = 0;
    const bool greedy_chance = chance != nullptr && row_.temperature == 0;
    if (row_.top_logprobs >= 0 || greedy_chance) {
      log_total = range_.highest + std::log(kernels_.weigh(logits_, -FLT_MAX, range_.highest, 1, nullptr));
    }
    if (row_.top_logprobs > 0) {
      list_likeliest(std::span(result.top).first(std::min<size_t>(row_.top_logprobs, logits_.size())),
                     log_total);
    }
    const bool forced = row_.forced_token >= 0;
    const int32_t token = forced ? row_.forced_token : choose();
    result.chosen.token = token;
    if (row_.top_logprobs >= 0) {
      result.chosen.logprob = static_cast<float>((forced ? logits_[token] : raw_logit(token)) - log_total);
    }
    if (chance != nullptr)
      *chance = static_cast<float>(greedy_chance ? std::exp(raw_logit(token) - log_total) : drawn_chance_);
    return result;
  }

 private:
  /// Whole cache lines of floats, with a vector to spare.
  static size_t padded(size_t count) { return round_up<size_t>(count + kCacheLine / 4, kCacheLine / 4); }
  int size() const { return static_cast<int>(logits_.size()); }

  int next_from(std::span<const float> values, int token, float floor) const {
    return token + kernels_.find_from(values.subspan(token), floor);
  }

  /// The lowest value whose betters measure less than `bar` together. Each round halves the range a few
  /// times, and then keeps only the values that are still inside it.
  float lowest_within(std::span<const float> values, ValueRange range, double bar,
                      decltype(KernelSet::sum_from) measure_from) const {
    while (range.lowest < range.highest) {
      double betters = 0;
      for (int probe = 0; probe < kProbes && range.lowest < range.highest; ++probe) {
        const float middle = middle_of(range);
        const double upper = measure_from(values, middle);
        if (upper >= bar) {
          range.lowest = middle;
        } else {
          range.highest = std::nextafter(middle, -INFINITY);
          betters = upper;
        }
      }
      bar -= betters;
      range = kernels_.keep_between(values, range.lowest, range.highest, candidates_);
      values = {candidates_, static_cast<size_t>(range.count)};
    }
    return range.highest;
  }

  float kth_largest(int k) const {
    if (k <= 1) return range_.highest;
    // The answer for a part of the logits is a floor for that of the whole, and rules out nearly all at once.
    const std::span<const float> part = logits_.first(std::clamp(size() / 16, k, size()));
    const float floor = lowest_within(part, kernels_.range_of(part), k, kernels_.count_from);
    const ValueRange rest = kernels_.keep_between(logits_, floor, INFINITY, candidates_);
    return lowest_within({candidates_, static_cast<size_t>(rest.count)}, rest, k, kernels_.count_from);
  }

  void list_likeliest(std::span<ScoredToken> top, double log_total) const {
    if (top.empty()) return;
    const auto likelier = [&](const ScoredToken& one, const ScoredToken& other) {
      return std::pair(-logits_[one.token], one.token) < std::pair(-logits_[other.token], other.token);
    };
    // The heap's front is the least likely so far, and few later tokens beat it.
    int token = 0;
    for (ScoredToken& one : top) one.token = token++;
    std::ranges::make_heap(top, likelier);
    while ((token = next_from(logits_, token, next_above(logits_[top[0].token]))) < size()) {
      std::ranges::pop_heap(top, likelier);
      top.back().token = token++;
      std::ranges::push_heap(top, likelier);
    }
    std::ranges::sort_heap(top, likelier);
    for (ScoredToken& one : top) one.logprob = static_cast<float>(logits_[one.token] - log_total);
  }

  void adjust() {
    float* raw = raw_adjusted_;
    for (const LogitAdjustment& change : row_.adjustments) {
      float& logit = logits_[change.token];
      *raw++ = logit;
      const float biased = logit + change.bias;
      logit = (biased > 0 ? biased / change.repetition : biased * change.repetition) - change.penalty;
      // Extreme settings can overflow, and the searches need numbers that compare.
      logit = std::isnan(logit) ? -INFINITY : std::min(logit, FLT_MAX);
    }
    if (!row_.allowed.empty()) apply_mask();
    if (!row_.allowed.empty() || !row_.adjustments.empty()) range_ = kernels_.range_of(logits_);
  }

  /// Works on a copy, since the chosen token is scored by its raw logit.
  void apply_mask() {
    for (int first = 0; first < size(); first += 32) {
      const uint32_t bits = row_.allowed[first / 32];
      const int count = std::min(32, size() - first);
      std::fill_n(masked_ + first, count, -INFINITY);
      for (uint32_t left = bits & (~0U >> (32 - count)); left != 0; left &= left - 1) {
        const int token = first + std::countr_zero(left);
        masked_[token] = std::max(logits_[token], -FLT_MAX);
      }
    }
    logits_ = {masked_, logits_.size()};
  }

  const LogitAdjustment* adjustment_of(int32_t token) const {
    const auto found = std::ranges::lower_bound(row_.adjustments, token, {}, &LogitAdjustment::token);
    return found != row_.adjustments.end() && found->token == token ? &*found : nullptr;
  }

  float raw_logit(int32_t token) const {
    const LogitAdjustment* change = adjustment_of(token);
    return change == nullptr ? unmasked_[token] : raw_adjusted_[change - row_.adjustments.data()];
  }

  int32_t choose() {
    adjust();
    if (row_.temperature == 0 || range_.highest == -INFINITY) return next_from(logits_, 0, range_.highest);
    const float lowest_logit = row_.top_k > 0 && row_.top_k < size() ? kth_largest(row_.top_k) : -FLT_MAX;
    const double total = kernels_.weigh(logits_, lowest_logit, range_.highest,
                                        std::min(1 / row_.temperature, FLT_MAX), weights_.data());

    float floor = 0;
    if (row_.top_p < 1) {
      // Tokens this light hold less than 1 - top_p together, so the search can start above them.
      const auto negligible = static_cast<float>((1 - row_.top_p) * total / size() / 2);
      floor = lowest_within(weights_, {size(), negligible, 1}, row_.top_p * total, kernels_.sum_from);
    }
    if (row_.min_p > floor) {
      const int least = row_.min_tokens_to_keep;
      const bool enough = kernels_.count_from(weights_, row_.min_p) >= std::max(least, 1);
      floor = std::max(
          floor, enough ? row_.min_p
                        : lowest_within(weights_, kernels_.range_of(weights_), least, kernels_.count_from));
    }
    if (philox_uniform(row_.seed, row_.position, kXtcStream) < row_.xtc_probability)
      exclude_top_choices(floor);
    return draw(floor);
  }

  void exclude_top_choices(float floor) {
    const auto bar = static_cast<float>(row_.xtc_threshold * kernels_.sum_from(weights_, floor));
    const ValueRange top = kernels_.keep_between(weights_, std::max(floor, next_above(bar)), 1, candidates_);
    if (top.count < 2) return;
    const float excluded = next_above(top.lowest);
    for (int token = next_from(weights_, 0, excluded); token < size();
         token = next_from(weights_, token + 1, excluded)) {
      const LogitAdjustment* change = adjustment_of(token);
      if (change == nullptr || !change->xtc_exempt) weights_[token] = 0;
    }
  }

  int32_t draw(float floor) {
    const size_t blocks = divide_up(weights_.size(), kDrawBlock);
    const auto block_at = [&](size_t block) {
      return weights_.subspan(block * kDrawBlock, std::min(kDrawBlock, weights_.size() - block * kDrawBlock));
    };
    double total = 0;
    for (size_t block = 0; block < blocks; ++block) {
      block_weights_[block] = kernels_.sum_from(block_at(block), floor);
      total += block_weights_[block];
    }

    // Rounding may leave something over at either level; the last candidate with any weight then takes it.
    double left = philox_uniform(row_.seed, row_.position, kTokenStream) * total;
    size_t chosen_block = 0;
    for (size_t block = 0; block < blocks && left >= 0; left -= block_weights_[block++]) {
      if (block_weights_[block] > 0) chosen_block = block;
    }
    left += block_weights_[chosen_block];
    const float* chosen = weights_.data();
    for (const float& weight : block_at(chosen_block)) {
      if (weight == 0 || weight < floor) continue;
      chosen = &weight;
      left -= weight;
      if (left < 0) break;
    }
    drawn_chance_ = *chosen / total;
    return static_cast<int32_t>(chosen - weights_.data());
  }

  const KernelSet& kernels_;
  const SampleRow& row_;
  std::span<const float> unmasked_;
  std::span<float> logits_;
  ValueRange range_;
  std::span<float> weights_;
  float* candidates_;
  float* masked_;
  float* raw_adjusted_;  // What the adjusted logits were, in the adjustments' order.
  double* block_weights_;
  double drawn_chance_ = 1;
};

}  // namespace

void sample(Context& context, const SampleOp& op, std::span<Sample> results) {
  const size_t vocabulary = op.logits.cols;
  size_t bytes = 0;
  for (const SampleRow& row : op.rows)
    bytes = std::max(bytes, RowSampler::scratch_bytes(vocabulary, row.adjustments.size()));
  const bool by_row = op.logits.rows <= context.pool.size();
  std::byte* scratch = context.scratch(std::min(op.logits.rows, context.pool.size()) * bytes);
  context.pool.run(op.logits.rows, [&](int row, int thread) {
    if (op.rows[row].skipped) return;
    results[row] = RowSampler(context.kernels, {op.logits.row<float>(row), vocabulary}, op.rows[row],
                              scratch + (by_row ? row : thread) * bytes)
                       .sample(op.chances == nullptr ? nullptr : op.chances + row);
    record_choice(op, row, results[row]);
  });
}

}  // namespace treadle::cpu
