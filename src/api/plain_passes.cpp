#include "api/plain_passes.h"

#include <algorithm>

#include "core/error.h"
#include "core/philox.h"
#include "core/system.h"
#include "models/diffusion/network.h"

namespace treadle {
namespace {

void wait_for(Backend& backend) {
  const Buffer buffer = backend.allocate(1);
  char byte = 0;
  backend.download(&byte, buffer.data(), 1);
}

/// The input of the step after the one that left `block` so. A full block is followed by an empty one.
std::vector<int32_t> next_input(std::vector<int32_t> block, const Network& network) {
  const int32_t mask = diffusion_profile(network)->mask_token;
  const bool full = std::ranges::count(block, -1) == 0;
  for (uint32_t index = 0; index < block.size(); ++index) {
    const auto noise = static_cast<int32_t>(philox(0, index, 0) % network.shape().vocabulary);
    if (full || block[index] < 0) block[index] = mask >= 0 ? mask : noise;
  }
  return block;
}

double time_passes(Model::State& model, KvCache& cache, std::span<const DenoisedStream> streams) {
  Runner runner(*model.backend, *model.network);
  std::vector<SequenceCache> sequences(streams.size());
  const auto span_of = [&](SequenceCache& sequence, std::vector<int32_t> tokens) {
    if (!cache.reserve(sequence, static_cast<int>(tokens.size())))
      fail(ErrorKind::out_of_memory, "{} streams do not fit the memory together", streams.size());
    return SpanInput{std::move(tokens), sequence.length(), sequence.page_tables()};
  };
  for (size_t index = 0; index < streams.size(); ++index) {
    for (std::span rest(streams[index].prompt); !rest.empty();) {
      const int rows = std::min(static_cast<int>(rest.size()), model.settings.scheduler.step_rows);
      runner.forward(std::array{span_of(sequences[index], {rest.begin(), rest.begin() + rows})});
      cache.commit(sequences[index], rows);
      rest = rest.subspan(rows);
    }
  }
  const auto run_step = [&](size_t step) {
    std::vector<SpanInput> spans;
    for (size_t index = 0; index < streams.size(); ++index) {
      if (step >= streams[index].blocks.size()) continue;
      SpanInput& span = spans.emplace_back(
          span_of(sequences[index], next_input(streams[index].blocks[step], *model.network->network)));
      span.outputs = static_cast<int>(span.tokens.size());
    }
    runner.forward(spans);
  };

  size_t steps = 0;
  for (const DenoisedStream& stream : streams) steps = std::max(steps, stream.blocks.size());
  if (steps == 0) return 0;
  for (int warm_up = 0; warm_up < 2; ++warm_up) run_step(0);  // The scratch grows, and then settles.
  wait_for(*model.backend);
  const double start = seconds_now();
  for (size_t step = 0; step < steps; ++step) run_step(step);
  wait_for(*model.backend);
  return (seconds_now() - start) / static_cast<double>(steps);
}

}  // namespace

double time_plain_passes(Model::State& model, std::span<const DenoisedStream> streams) {
  double seconds = 0;
  model.worker->call([&](Engine& engine) { seconds = time_passes(model, engine.cache(), streams); });
  return seconds;
}

void wait_for_device(Model::State& model) {
  model.worker->call([&](Engine&) { wait_for(*model.backend); });
}

}  // namespace treadle
