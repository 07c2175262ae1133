#include "backend/sequences.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/arithmetic.h"

namespace treadle {
namespace {

struct Sequence {
  std::vector<float> inputs;
  std::vector<void*> pages;
  void* state = nullptr;
  int past = 0;
};

/// All ones is a NaN in every float type, so reading what was never written shows.
void* poisoned(DeviceData& data, size_t bytes) {
  return data.put(std::vector<uint8_t>(Mixer::kOffset + bytes, 0xFF));
}

std::vector<void*> page_table(const Mixer& mixer, const Sequence& sequence, int rows) {
  std::vector<void*> pages(sequence.pages.begin(),
                           sequence.pages.begin() + divide_up(sequence.past + rows, kPageTokens));
  const int first_needed = mixer.window > 0 ? std::max(0, sequence.past + 1 - mixer.window) / kPageTokens : 0;
  for (int page = mixer.pinned ? 1 : 0; page < first_needed; ++page) pages[page] = nullptr;
  return pages;
}

Tensor run_step(Backend& backend, DeviceData& data, const Mixer& mixer, std::vector<Sequence>& sequences,
                const std::vector<int>& step) {
  Batch batch;
  std::vector<Span> spans;
  std::vector<int32_t> span_of_row;
  std::vector<int32_t> positions;
  std::vector<float> inputs;
  for (size_t index = 0; index < step.size(); ++index) {
    const int rows = step[index];
    if (rows == 0) continue;
    Sequence& sequence = sequences[index];
    span_of_row.insert(span_of_row.end(), rows, static_cast<int32_t>(spans.size()));
    spans.push_back(
        {batch.rows, rows, sequence.past, data.put(page_table(mixer, sequence, rows)), sequence.state});
    for (int row = 0; row < rows; ++row) positions.push_back(sequence.past + row + mixer.position_shift);
    const auto first = sequence.inputs.begin() + static_cast<ptrdiff_t>(sequence.past) * mixer.input_width;
    inputs.insert(inputs.end(), first, first + static_cast<ptrdiff_t>(rows) * mixer.input_width);
    sequence.past += rows;
    batch.rows += rows;
    batch.max_span_rows = std::max(batch.max_span_rows, rows);
    batch.max_length = std::max(batch.max_length, sequence.past);
  }
  batch.span_count = static_cast<int>(spans.size());
  batch.spans = data.put(spans);
  batch.span_of_row = data.put(span_of_row);
  batch.positions = data.put(positions);
  if (batch.max_span_rows > kMaxReplaySpanRows) {
    batch.host_spans = spans.data();
  } else {
    batch.max_length =
        static_cast<int>(std::bit_ceil(std::max(1024U, static_cast<unsigned>(batch.max_length))));
  }
  const DType type = backend.activation_type();
  const Tensor output =
      data.tensor(std::vector<float>(static_cast<size_t>(batch.rows) * mixer.output_width, NAN),
                  mixer.output_width, type);
  mixer.run(data, batch, data.tensor(inputs, mixer.input_width, type), output);
  return output;
}

}  // namespace

std::vector<std::vector<float>> run_sequences(Backend& backend, const Mixer& mixer,
                                              const Schedule& schedule) {
  DeviceData data(backend);
  std::vector<Sequence> sequences(schedule[0].size());
  for (size_t index = 0; index < sequences.size(); ++index) {
    int length = 0;
    for (const std::vector<int>& step : schedule) length += step[index];
    sequences[index].inputs = random_values(static_cast<size_t>(length) * mixer.input_width, 100 + index);
    sequences[index].state = poisoned(data, mixer.state_bytes);
    for (int page = 0; page < divide_up(length, kPageTokens); ++page)
      sequences[index].pages.push_back(poisoned(data, mixer.page_bytes));
  }
  std::vector<std::vector<float>> outputs(sequences.size());
  for (const std::vector<int>& step : schedule) {
    const Tensor output = run_step(backend, data, mixer, sequences, step);
    int row = 0;
    for (size_t index = 0; index < step.size(); row += step[index++]) {
      const std::vector<float> values = data.read(output.slice_rows(row, step[index]));
      outputs[index].insert(outputs[index].end(), values.begin(), values.end());
    }
  }
  return outputs;
}

double worst_sequence_error(const std::vector<std::vector<float>>& actual,
                            const std::vector<std::vector<float>>& expected, int width) {
  double worst = 0;
  for (size_t index = 0; index < expected.size(); ++index)
    worst = std::max(worst, worst_row_error(actual[index], expected[index], width));
  return worst;
}

Norm random_rms_norm(DeviceData& data, int width, uint64_t seed) {
  return {Norm::Kind::rms, data.put(random_values(width, seed, 0.3F, 1)), nullptr, 1e-6F};
}

Rope plain_rope(DeviceData& data, int dims, bool interleaved) {
  std::vector<float> frequencies(dims / 2);
  for (int pair = 0; pair < dims / 2; ++pair)
    frequencies[pair] = static_cast<float>(std::pow(1e4, -2.0 * pair / dims));
  return {data.put(frequencies), dims, 1.1F, interleaved};
}

}  // namespace treadle
