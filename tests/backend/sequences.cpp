#include "backend/sequences.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/arithmetic.h"

namespace treadle {
namespace {

struct Sequence {
  std::vector<float> inputs;
  std::vector<float> outputs;
  std::vector<void*> pages;
  void* state = nullptr;
  int length = 0;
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

int tentative_rows(const Mixer& mixer, const Sequence& sequence, int kept) {
  if (sequence.past == 0 || kept > kMaxReplaySpanRows) return 0;
  return std::min({mixer.tentative, kMaxReplaySpanRows - kept, sequence.length - sequence.past - kept});
}

std::vector<int32_t> positions_of(const Mixer& mixer, const std::vector<int>& tokens, int axes) {
  std::vector<int32_t> positions;
  for (int axis = 0; axis < axes; ++axis) {
    for (const int token : tokens)
      positions.push_back((mixer.position_of ? mixer.position_of(axis, token) : token) +
                          mixer.position_shift);
  }
  return positions;
}

std::vector<Sight> sights_of(const Mixer& mixer, const std::vector<Span>& spans) {
  std::vector<Sight> sights;
  for (const Span& span : spans) {
    for (int token = span.past; token < span.past + span.rows; ++token) {
      const auto [anchor, last] = mixer.sight_of(token);
      sights.push_back({std::max(anchor, span.past), std::min(last, span.past + span.rows - 1)});
    }
  }
  return sights;
}

void run_step(Backend& backend, DeviceData& data, const Mixer& mixer, std::vector<Sequence>& sequences,
              const std::vector<int>& step) {
  Batch batch;
  std::vector<Span> spans;
  std::vector<Sequence*> owners;
  std::vector<int32_t> span_of_row;
  std::vector<int> tokens;
  std::vector<float> inputs;
  for (size_t index = 0; index < step.size(); ++index) {
    Sequence& sequence = sequences[index];
    const int tentative = tentative_rows(mixer, sequence, step[index]);
    const int rows = step[index] + tentative;
    if (rows == 0) continue;
    span_of_row.insert(span_of_row.end(), rows, static_cast<int32_t>(spans.size()));
    spans.push_back({batch.rows, rows, sequence.past, data.put(page_table(mixer, sequence, rows)),
                     sequence.state, tentative});
    owners.push_back(&sequence);
    for (int row = 0; row < rows; ++row) tokens.push_back(sequence.past + row);
    const auto first = sequence.inputs.begin() + static_cast<ptrdiff_t>(sequence.past) * mixer.input_width;
    inputs.insert(inputs.end(), first, first + static_cast<ptrdiff_t>(rows) * mixer.input_width);
    batch.rows += rows;
    batch.max_span_rows = std::max(batch.max_span_rows, rows);
    batch.max_length = std::max(batch.max_length, sequence.past + rows);
    sequence.past += step[index];
  }
  batch.span_count = static_cast<int>(spans.size());
  batch.spans = data.put(spans);
  batch.span_of_row = data.put(span_of_row);
  batch.position_axes = mixer.position_of ? kPositionAxes : 1;
  batch.positions = data.put(positions_of(mixer, tokens, batch.position_axes));
  if (mixer.sight_of) batch.sights = data.put(sights_of(mixer, spans));
  if (batch.max_span_rows > kMaxReplaySpanRows) {
    batch.host_spans = spans.data();
  } else {
    batch.max_length =
        static_cast<int>(std::bit_ceil(std::max(1024U, static_cast<unsigned>(batch.max_length))));
  }
  const DType type = mixer.in_float32 ? DType::f32 : backend.activation_type();
  const Tensor output =
      data.tensor(std::vector<float>(static_cast<size_t>(batch.rows) * mixer.output_width, NAN),
                  mixer.output_width, type);
  mixer.run(data, batch, data.tensor(inputs, mixer.input_width, type), output);
  for (size_t index = 0; index < spans.size(); ++index) {
    const Span& span = spans[index];
    std::vector<float>& outputs = owners[index]->outputs;
    const int known = std::min(span.rows, static_cast<int>(outputs.size()) / mixer.output_width - span.past);
    const std::vector<float> values = data.read(output.slice_rows(span.first_row + known, span.rows - known));
    outputs.insert(outputs.end(), values.begin(), values.end());
  }
}

}  // namespace

std::vector<std::vector<float>> run_sequences(Backend& backend, const Mixer& mixer,
                                              const Schedule& schedule) {
  DeviceData data(backend);
  std::vector<Sequence> sequences(schedule[0].size());
  for (size_t index = 0; index < sequences.size(); ++index) {
    int& length = sequences[index].length;
    for (const std::vector<int>& step : schedule) length += step[index];
    sequences[index].inputs = random_values(static_cast<size_t>(length) * mixer.input_width, 100 + index);
    sequences[index].state = poisoned(data, mixer.state_bytes);
    for (int page = 0; page < divide_up(length, kPageTokens); ++page)
      sequences[index].pages.push_back(poisoned(data, mixer.page_bytes));
  }
  for (const std::vector<int>& step : schedule) run_step(backend, data, mixer, sequences, step);
  std::vector<std::vector<float>> outputs(sequences.size());
  std::ranges::transform(sequences, outputs.begin(), &Sequence::outputs);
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
  std::vector<uint8_t> axes(dims / 2);
  for (int pair = 0; pair < dims / 2; ++pair) {
    frequencies[pair] = static_cast<float>(std::pow(1e4, -2.0 * pair / dims));
    axes[pair] = pair % kPositionAxes;
  }
  return {data.put(frequencies), dims, 1.1F, interleaved, data.put(axes)};
}

int position_in_video(int axis, int token) {
  return axis == 0 ? token / 35 : axis == 1 ? 100 + token / 7 % 5 : 200 + token % 7;
}

}  // namespace treadle
