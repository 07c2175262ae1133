// LLaDA2's blocks. A finished one becomes known rows, which share a pass with the first step of the next.

#include <algorithm>
#include <cmath>

#include "engine/diffusion/block_keys.h"
#include "engine/diffusion/denoiser.h"

namespace treadle {
namespace {

class AlignedDenoiser : public Denoiser {
 public:
  AlignedDenoiser(const DecodingTools& tools, Sequence& sequence, const DenoisingPlan& plan)
      : Denoiser(tools, sequence, plan) {
    sequence.job.cuts.period = plan.block_length;
    sequence.job.cache_key += block_key_suffix(plan.block_length);
    std::ranges::copy(block_keys(sequence.tokens, plan.block_length), sequence.keys.begin());
    open_block(plan.block_length, sequence.length() % plan.block_length);
  }

  void propose(Turn& turn) override {
    SpanInput& input = turn.input;
    for (int place = input.past; place < input.past + turn.rows; ++place)
      input.sights.push_back({place, sequence_.job.cuts.after(place + 1) - 1});
    if (turn.proposed > 0) add_block(input);
  }

  Draws draws() const override {
    const double progress = step_ / std::max(1.0, plan_.steps - 1.0);
    Selection selection = plan_.selection;
    // Here a confidence must exceed the threshold.
    selection.bound =
        std::nextafter(static_cast<float>(std::lerp(selection.bound, plan_.last_bound, progress)), INFINITY);
    return {.first_row = denoising_row(), .selection = selection};
  }

  void conclude(const Turn& turn, const Outcome& outcome) override {
    // If all of a prompt's whole blocks were cached, this pass was the only way to get a turn.
    if (sequence_.job.max_tokens == 0) return tools_.delivery.end(turn.sequence, JobEnd::length);
    const bool was_full = !has_open_cells();
    const bool unchanged = std::ranges::equal(cells_, outcome.cells, {}, &Cell::token, &Cell::token);
    cells_.assign(outcome.cells.begin(), outcome.cells.end());
    for (Cell& cell : cells_) {
      if (cell.state == Cell::State::filled && cell.token == profile_.mask_token)
        cell.state = Cell::State::open;
    }
    if (was_full) {
      ++post_steps_;
      fix_after_end();
    }
    stable_steps_ = was_full && unchanged ? stable_steps_ + 1 : 0;
    show_block(turn);
    const bool polished =
        post_steps_ >= plan_.post_steps || stable_steps_ >= std::max(1, plan_.stability_steps);
    if (++step_ == plan_.steps || (polished && !has_open_cells())) finish_block(turn);
  }

 private:
  /// What follows an end token is never shown, so it is not worth further steps.
  void fix_after_end() {
    bool ended = false;
    for (Cell& cell : cells_) {
      if (ended && cell.state == Cell::State::filled) cell.state = Cell::State::fixed;
      ended |= sequence_.job.listener->is_end_token(cell.token);
    }
  }

  void finish_block(const Turn& turn) {
    std::vector<int32_t> tokens(cells_.size());
    std::ranges::transform(cells_, tokens.begin(), &Cell::token);
    const std::vector<int32_t> keys = block_keys(tokens, plan_.block_length, block_start());
    std::copy_n(keys.begin(), sequence_.held_back, sequence_.keys.begin() + block_start());
    deliver_block(turn, keys);
    open_block(plan_.block_length, 0);
    post_steps_ = stable_steps_ = 0;
  }

  int post_steps_ = 0;  ///< Those that began without a mask.
  int stable_steps_ = 0;
};

}  // namespace

std::unique_ptr<Denoiser> make_aligned_denoiser(const DecodingTools& tools, Sequence& sequence,
                                                const DenoisingPlan& plan) {
  return std::make_unique<AlignedDenoiser>(tools, sequence, plan);
}

}  // namespace treadle
