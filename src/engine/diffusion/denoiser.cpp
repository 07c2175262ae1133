#include "engine/diffusion/denoiser.h"

#include <algorithm>

#include "core/philox.h"

namespace treadle {
namespace {

constexpr uint32_t kStepStream = 2;

}  // namespace

Denoiser::Denoiser(const DecodingTools& tools, Sequence& sequence, const DenoisingPlan& plan)
    : tools_(tools), profile_(*diffusion_profile(*tools.model.network)), sequence_(sequence), plan_(plan) {}

uint64_t Denoiser::step_seed() const {
  return philox(sequence_.job.sampling.seed.value_or(0), step_, kStepStream);
}

SampleRow Denoiser::causal_row(int position) const {
  SampleRow row = sequence_.sampler.row_after(sequence_.tokens);
  row.position = position;
  return row;
}

SampleRow Denoiser::denoising_row() const {
  SampleRow row = causal_row(block_start());
  row.seed = step_seed();
  return row;
}

void Denoiser::open_block(int length, int held_back) {
  sequence_.proposed = length;
  sequence_.held_back = held_back;
  step_ = 0;
  cells_.assign(length, {profile_.mask_token});
  for (int index = 0; index < held_back; ++index)
    cells_[index] = {sequence_.tokens[block_start() + index], Cell::State::fixed};
}

bool Denoiser::has_open_cells() const {
  return std::ranges::count(cells_, Cell::State::open, &Cell::state) > 0;
}

void Denoiser::add_block(SpanInput& input) const {
  input.outputs = static_cast<int>(cells_.size());
  for (int index = 0; index < input.outputs; ++index) {
    input.tokens.push_back(cells_[index].token);
    input.sights.push_back({block_start() + index, block_start() + input.outputs - 1});
  }
}

void Denoiser::show_block(const Turn& turn) const {
  std::vector<int32_t> tokens;
  for (const Cell& cell : std::span(cells_).subspan(sequence_.held_back))
    tokens.push_back(cell.state == Cell::State::open ? -1 : cell.token);
  tools_.delivery.guarded(turn.sequence, [&] { sequence_.job.listener->on_block(tokens); });
}

void Denoiser::deliver_block(const Turn& turn, std::span<const int32_t> keys) {
  for (size_t index = sequence_.held_back; index < cells_.size(); ++index) {
    const int32_t token = cells_[index].token;
    tools_.delivery.deliver(turn.sequence, {.chosen = {token}}, keys.empty() ? token : keys[index]);
  }
  open_block(0, 0);
}

}  // namespace treadle
