// Nemotron's blocks, which begin with a token that was drawn causally. Only causal rows are ever committed,
// so all of its modes share their cached prefixes.

#include <algorithm>

#include "engine/diffusion/denoiser.h"

namespace treadle {
namespace {

constexpr int kNarrowestWindow = 8;
constexpr int kWidestWindow = 32;

/// While there is no block, reads the known rows and draws the anchor after them.
class Anchored : public Denoiser {
 public:
  using Denoiser::Denoiser;

  void propose(Turn& turn) final {
    if (turn.rows == 0) return propose_block(turn.input);
    if (cells_.empty() && turn.rows == sequence_.unfed() && sequence_.job.max_tokens > 0)
      turn.input.outputs = 1;
  }

  Draws draws() const final { return cells_.empty() ? Draws{causal_row(sequence_.length())} : block_draws(); }

  void conclude(const Turn& turn, const Outcome& outcome) final {
    if (!cells_.empty()) return conclude_block(turn, outcome);
    tools_.delivery.deliver(turn.sequence, outcome.samples[0]);
    follow_anchor();
  }

 private:
  virtual void follow_anchor() = 0;
  virtual void propose_block(SpanInput& input) = 0;
  virtual Draws block_draws() const = 0;
  virtual void conclude_block(const Turn& turn, const Outcome& outcome) = 0;
};

class AnchoredDenoiser : public Anchored {
 public:
  using Anchored::Anchored;

 private:
  void follow_anchor() override {
    const int length = std::min(plan_.block_length, 1 + sequence_.tokens_left());
    if (length > 1) open_block(length, 1);
  }

  void propose_block(SpanInput& input) override { add_block(input); }

  Draws block_draws() const override {
    const bool last = step_ + 1 == plan_.steps;
    return {.first_row = denoising_row(),
            .selection = last ? Selection{.least = kMaxBlockLength} : plan_.selection};
  }

  void conclude_block(const Turn& turn, const Outcome& outcome) override {
    cells_.assign(outcome.cells.begin(), outcome.cells.end());
    ++step_;
    show_block(turn);
    if (!has_open_cells()) deliver_block(turn);
  }
};

/// One pass over masks drafts a block, and a causal one checks it. Every token that is delivered was drawn
/// just as it would have been one by one.
class SelfSpeculation : public Anchored {
 public:
  using Anchored::Anchored;

 private:
  void follow_anchor() override { open_block(std::clamp(sequence_.tokens_left(), 1, window_), 1); }

  void propose_block(SpanInput& input) override {
    add_block(input);
    if (!has_open_cells()) {
      input.sights.clear();
    } else if (input.adapter < 0) {
      input.adapter = sequence_.job.draft_adapter;
    }
  }

  /// A draft's row stands at its token, and the row that checks it one before. Both get the same random
  /// number.
  Draws block_draws() const override {
    if (!has_open_cells()) return {causal_row(block_start() + 1)};
    return {.first_row = causal_row(block_start()), .selection = Selection{.least = kMaxBlockLength}};
  }

  void conclude_block(const Turn& turn, const Outcome& outcome) override {
    if (!has_open_cells()) return accept(turn, outcome.samples);
    cells_.assign(outcome.cells.begin(), outcome.cells.end());
    show_block(turn);
  }

  void accept(const Turn& turn, std::span<const Sample> samples) {
    const int length = static_cast<int>(cells_.size());
    int right = 1;
    while (right < length && samples[right - 1].chosen.token == cells_[right].token) ++right;
    ++tools_.counts.draft_rounds;
    tools_.counts.drafted_tokens += length - 1;
    tools_.counts.accepted_drafts += right - 1;
    tools_.delivery.guarded(turn.sequence,
                            [&] { sequence_.job.listener->on_draft_round(length - 1, right - 1); });
    const int before = sequence_.length();
    for (const Sample& sample : samples.first(right)) tools_.delivery.deliver(turn.sequence, sample);
    tools_.scheduler.commit(sequence_, sequence_.length() - before);

    if (right == length) {
      window_ = std::min(2 * window_, widest_);
    } else if (right <= length / 2) {
      window_ = std::max(window_ / 2, std::min(widest_, kNarrowestWindow));
    }
    follow_anchor();
  }

  int widest_ = std::min(plan_.block_length, kWidestWindow);
  int window_ = std::min(widest_, kNarrowestWindow);
};

}  // namespace

std::unique_ptr<Denoiser> make_anchored_denoiser(const DecodingTools& tools, Sequence& sequence,
                                                 const DenoisingPlan& plan) {
  if (plan.method == DenoisingPlan::Method::self_speculation)
    return std::make_unique<SelfSpeculation>(tools, sequence, plan);
  return std::make_unique<AnchoredDenoiser>(tools, sequence, plan);
}

}  // namespace treadle
