#pragma once

#include "engine/decoding.h"
#include "engine/diffusion/plan.h"

namespace treadle {

/// What is to be made of the logits of one sequence's pass.
struct Draws {
  SampleRow first_row;                 ///< The others differ only in their positions.
  std::optional<float> assessed_at;    ///< The temperature, if the logits are to become probabilities.
  std::optional<Selection> selection;  ///< Without one, the block's cells stay as they are.
};

/// What came of it, with an entry for each output row.
struct Outcome {
  Tensor logits;
  std::span<const Sample> samples;
  std::span<const Cell> cells;
};

/// One sequence's way through its blocks. It keeps the sequence's `proposed` and `held_back` up to date.
class Denoiser : public Progress {
 public:
  Denoiser(const DecodingTools& tools, Sequence& sequence, const DenoisingPlan& plan);

  /// The block that the next pass sees: empty, or a cell for each output row.
  std::span<const Cell> cells() const { return cells_; }

  virtual void propose(Turn& turn) = 0;
  /// These two follow a pass that had output rows.
  virtual Draws draws() const = 0;
  virtual void conclude(const Turn& turn, const Outcome& outcome) = 0;
  /// The sequence is losing its cache.
  virtual void leave() noexcept {}

 protected:
  /// The place in the sequence of the block's first cell.
  int block_start() const { return sequence_.length() - sequence_.held_back; }
  /// The seed of all that is random in this step of a block.
  uint64_t step_seed() const;
  /// The request's sampling for the token at `position`, as it would be drawn one by one.
  SampleRow causal_row(int position) const;
  /// The same for the block's first cell in this step.
  SampleRow denoising_row() const;

  /// Starts a block of the last `held_back` tokens and then masks.
  void open_block(int length, int held_back);
  bool has_open_cells() const;
  /// Appends the cells as rows with logits, of which each sees the whole block.
  void add_block(SpanInput& input) const;
  /// Tells the listener how the block stands.
  void show_block(const Turn& turn) const;
  /// Delivers the cells that were not held back, with `keys` (one for each cell) if there are any.
  void deliver_block(const Turn& turn, std::span<const int32_t> keys = {});

  const DecodingTools& tools_;
  const DiffusionProfile& profile_;
  Sequence& sequence_;
  const DenoisingPlan plan_;
  std::vector<Cell> cells_;
  int step_ = 0;  ///< Those that the block has been through.
};

std::unique_ptr<Denoiser> make_canvas_denoiser(const DecodingTools& tools, Sequence& sequence,
                                               const DenoisingPlan& plan);
std::unique_ptr<Denoiser> make_aligned_denoiser(const DecodingTools& tools, Sequence& sequence,
                                                const DenoisingPlan& plan);
/// For self-speculation too.
std::unique_ptr<Denoiser> make_anchored_denoiser(const DecodingTools& tools, Sequence& sequence,
                                                 const DenoisingPlan& plan);

}  // namespace treadle
