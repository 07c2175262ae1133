// DiffusionGemma's canvases. The model treats a canvas's rows and known ones differently, so a span has only
// one kind.

#include <algorithm>
#include <cmath>

#include "core/philox.h"
#include "engine/diffusion/denoiser.h"

namespace treadle {
namespace {

constexpr uint32_t kNoiseStream = 2;

class CanvasDenoiser : public Denoiser {
 public:
  CanvasDenoiser(const DecodingTools& tools, Sequence& sequence, const DenoisingPlan& plan)
      : Denoiser(tools, sequence, plan), network_(static_cast<const CanvasNetwork&>(*tools.model.network)) {
    open_canvas();
  }

  void propose(Turn& turn) override {
    if (turn.rows > 0) return;
    if (step_ == 0) clear_signal();
    const uint64_t seed = step_seed();
    for (int index = 0; index < std::ssize(cells_); ++index) {
      Cell& cell = cells_[index];
      if (cell.state == Cell::State::open)
        cell.token = static_cast<int32_t>(philox(seed, block_start() + index, kNoiseStream) %
                                          network_.shape().vocabulary);
      if (chooses_afresh()) cell.state = Cell::State::open;
    }
    SpanInput& input = turn.input;
    add_block(input);
    for (Sight& sight : input.sights) sight.anchor = block_start();  // All rows have the first one's window.
    input.tentative = input.outputs;
    input.embeddings.push_back({0, signal()});
  }

  Draws draws() const override {
    const auto temperature = static_cast<float>(std::lerp(
        profile_.first_temperature, profile_.last_temperature, static_cast<double>(step_) / plan_.steps));
    SampleRow row = denoising_row();
    row.temperature *= temperature;
    return {row, temperature, plan_.selection};
  }

  void conclude(const Turn& turn, const Outcome& outcome) override {
    const bool unchanged =
        step_ > 0 && std::ranges::equal(cells_, outcome.cells, {}, &Cell::likeliest, &Cell::likeliest);
    stable_steps_ = unchanged ? stable_steps_ + 1 : 0;
    cells_.assign(outcome.cells.begin(), outcome.cells.end());
    show_block(turn);
    if (++step_ < plan_.steps && !has_settled())
      return network_.make_signal(tools_.backend, outcome.logits, signal());
    for (Cell& cell : cells_) cell.token = cell.likeliest;
    deliver_block(turn);
    open_canvas();
  }

  /// The signal's memory goes with the cache. The canvas starts again, and comes out the same.
  void leave() noexcept override {
    signal_ = {};
    step_ = 0;
    std::ranges::fill(cells_, Cell{});
  }

 private:
  void open_canvas() {
    open_block(std::clamp(sequence_.tokens_left(), plan_.shortest_block, plan_.block_length), 0);
  }

  /// Otherwise a cell keeps the first token that it is given.
  bool chooses_afresh() const { return plan_.selection.test == Selection::Test::entropy; }

  bool has_settled() const {
    if (!chooses_afresh() && !has_open_cells()) return true;
    double entropy = 0;
    for (const Cell& cell : cells_) entropy += cell.entropy;
    return stable_steps_ >= plan_.stability_steps &&
           entropy / static_cast<double>(cells_.size()) < profile_.settled_entropy;
  }

  Tensor signal() const {
    const int width = network_.shape().width;
    return {signal_.data(), DType::f32, static_cast<int>(cells_.size()), width, width};
  }

  void clear_signal() {
    const std::vector<float> zeros(cells_.size() * network_.shape().width);
    const size_t bytes = zeros.size() * sizeof(float);
    if (bytes > signal_.bytes()) signal_ = tools_.backend.allocate(bytes);
    tools_.backend.upload(signal_.data(), zeros.data(), bytes);
  }

  const CanvasNetwork& network_;
  Buffer signal_;
  int stable_steps_ = 0;
};

}  // namespace

std::unique_ptr<Denoiser> make_canvas_denoiser(const DecodingTools& tools, Sequence& sequence,
                                               const DenoisingPlan& plan) {
  return std::make_unique<CanvasDenoiser>(tools, sequence, plan);
}

}  // namespace treadle
