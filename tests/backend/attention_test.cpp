#include <algorithm>
#include <bit>
#include <cmath>

#include "core/arithmetic.h"
#include "support/devices.h"

namespace treadle {
namespace {

struct Case {
  int heads = 4;
  KvShape kv{2, 64};
  bool norms = false;
  int rope_dims = -1;  // The whole head.
  bool interleaved = false;
  int window = 0;
  int position_shift = 0;
};

/// For each step, how many rows each sequence adds.
using Schedule = std::vector<std::vector<int>>;

/// Feeds fixed rows of several sequences through one attention layer, step by step.
class Runner {
 public:
  Runner(Backend& backend, const Case& test, const Schedule& schedule)
      : backend_(backend), data_(backend), test_(test), sequences_(schedule[0].size()) {
    for (size_t index = 0; index < sequences_.size(); ++index) {
      int length = 0;
      for (const std::vector<int>& step : schedule) length += step[index];
      sequences_[index].inputs = random_values(static_cast<size_t>(length) * input_width(), 100 + index);
      for (int page = 0; page < divide_up(length, kPageTokens); ++page) {
        // All ones is a NaN in every float type, so reading an unwritten slot shows.
        sequences_[index].pages.push_back(
            data_.put(std::vector<uint8_t>(kOffset + backend.page_bytes(test.kv), 0xFF)));
      }
    }
    for (const std::vector<int>& step : schedule) run(step);
  }

  const std::vector<float>& outputs(size_t sequence) const { return sequences_[sequence].outputs; }

 private:
  struct Sequence {
    std::vector<float> inputs;
    std::vector<float> outputs;
    std::vector<void*> pages;
    int past = 0;
  };
  static constexpr size_t kOffset = 512;

  int output_width() const { return test_.heads * test_.kv.head_dim; }
  int kv_width() const { return test_.kv.heads * test_.kv.head_dim; }
  int input_width() const { return output_width() + 2 * kv_width(); }

  AttentionOp make_op(const Batch& batch, const std::vector<float>& inputs) {
    const int dim = test_.kv.head_dim;
    const int rope_dims = test_.rope_dims < 0 ? dim : test_.rope_dims;
    std::vector<float> frequencies(rope_dims / 2);
    for (int pair = 0; pair < rope_dims / 2; ++pair)
      frequencies[pair] = static_cast<float>(std::pow(1e4, -2.0 * pair / rope_dims));
    const DType type = backend_.activation_type();
    const Tensor all = data_.tensor(inputs, input_width(), type);
    AttentionOp op{
        .batch = batch,
        .queries = all.slice_cols(0, output_width()),
        .keys = all.slice_cols(output_width(), kv_width()),
        .values = all.slice_cols(output_width() + kv_width(), kv_width()),
        .heads = test_.heads,
        .kv = test_.kv,
        .page_offset = kOffset,
        .rope = {data_.put(frequencies), rope_dims, 1.1F, test_.interleaved},
        .scale = 1 / std::sqrt(static_cast<float>(dim)),
        .window = test_.window,
        .output = data_.tensor(std::vector<float>(static_cast<size_t>(batch.rows) * output_width(), NAN),
                               output_width(), type)};
    if (test_.norms) {
      op.query_norm = {Norm::Kind::rms, data_.put(random_values(dim, 1, 0.3F, 1)), nullptr, 1e-6F};
      op.key_norm = {Norm::Kind::rms, data_.put(random_values(dim, 2, 0.3F, 1)), nullptr, 1e-6F};
    }
    return op;
  }

  void run(const std::vector<int>& step) {
    Batch batch;
    std::vector<Span> spans;
    std::vector<int32_t> span_of_row;
    std::vector<int32_t> positions;
    std::vector<float> inputs;
    for (size_t index = 0; index < step.size(); ++index) {
      const int rows = step[index];
      if (rows == 0) continue;
      Sequence& sequence = sequences_[index];
      std::vector<void*> pages(sequence.pages.begin(),
                               sequence.pages.begin() + divide_up(sequence.past + rows, kPageTokens));
      if (test_.window > 0)
        std::fill_n(pages.begin(), std::max(0, sequence.past + 1 - test_.window) / kPageTokens, nullptr);
      span_of_row.insert(span_of_row.end(), rows, static_cast<int32_t>(spans.size()));
      spans.push_back({batch.rows, rows, sequence.past, data_.put(pages)});
      for (int row = 0; row < rows; ++row) positions.push_back(sequence.past + row + test_.position_shift);
      const auto first = sequence.inputs.begin() + static_cast<ptrdiff_t>(sequence.past) * input_width();
      inputs.insert(inputs.end(), first, first + static_cast<ptrdiff_t>(rows) * input_width());
      sequence.past += rows;
      batch.rows += rows;
      batch.max_span_rows = std::max(batch.max_span_rows, rows);
      batch.max_length = std::max(batch.max_length, sequence.past);
    }
    batch.span_count = static_cast<int>(spans.size());
    batch.spans = data_.put(spans);
    batch.span_of_row = data_.put(span_of_row);
    batch.positions = data_.put(positions);
    if (batch.max_span_rows > kMaxReplaySpanRows) {
      batch.host_spans = spans.data();
    } else {
      batch.max_length =
          static_cast<int>(std::bit_ceil(std::max(1024U, static_cast<unsigned>(batch.max_length))));
    }

    const AttentionOp op = make_op(batch, inputs);
    backend_.attention(op);
    int row = 0;
    for (size_t index = 0; index < step.size(); row += step[index++]) {
      const std::vector<float> values = data_.read(op.output.slice_rows(row, step[index]));
      sequences_[index].outputs.insert(sequences_[index].outputs.end(), values.begin(), values.end());
    }
  }

  Backend& backend_;
  DeviceData data_;
  Case test_;
  std::vector<Sequence> sequences_;
};

/// Prefill, decode and short spans, alone and mixed, across the ends of pages.
Schedule mixed_schedule() {
  return {{63, 0, 1}, {1, 70, 1}, {1, 1, 1}, {5, 16, 2}, {0, 1, 0}, {80, 1, 17}, {1, 1, 0}};
}

class Attention : public testing::TestWithParam<TestDevice> {
 protected:
  void expect_matches_reference(const Case& test, const Schedule& schedule = mixed_schedule()) {
    const Runner actual(*backend_, test, schedule);
    const Runner expected(*reference_, test, schedule);
    for (size_t sequence = 0; sequence < schedule[0].size(); ++sequence) {
      const int width = test.heads * test.kv.head_dim;
      EXPECT_LE(worst_row_error(actual.outputs(sequence), expected.outputs(sequence), width),
                GetParam().bound(false))
          << test.heads << " heads over " << test.kv.heads << " of " << test.kv.head_dim << ", window "
          << test.window << ", sequence " << sequence;
    }
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
  std::unique_ptr<Backend> reference_ = open_backend("reference");
};

TEST_P(Attention, HeadSizes) {
  for (const int dim : {16, 32, 64, 80, 96, 128, 256, 512})
    expect_matches_reference({.kv = {2, dim}, .norms = dim % 64 == 0});
}

TEST_P(Attention, GroupSizes) {
  for (const int group : {1, 3, 7, 8, 20}) expect_matches_reference({.heads = group * 2, .kv = {2, 32}});
  expect_matches_reference({.heads = 5, .kv = {1, 64}});
}

TEST_P(Attention, RopeVariants) {
  expect_matches_reference({.rope_dims = 0});
  expect_matches_reference({.norms = true, .rope_dims = 16});
  expect_matches_reference({.interleaved = true});
  expect_matches_reference({.rope_dims = 24, .interleaved = true});
  expect_matches_reference({.position_shift = 1'000'000});
}

TEST_P(Attention, WindowsNeverTouchFreedPages) {
  for (const int window : {1, 7, 64, 100}) expect_matches_reference({.window = window});
  expect_matches_reference({.heads = 2, .kv = {1, 64}, .window = 300}, {{600}, {1}, {200}, {3}});
}

TEST_P(Attention, LongContexts) {
  expect_matches_reference({.heads = 4, .kv = {1, 64}}, {{1500, 3}, {1, 1}, {700, 1}, {1, 0}, {4, 1}});
  expect_matches_reference({.heads = 2, .kv = {1, 128}}, {{900}, {1}, {16}});
}

TEST_P(Attention, ManyStreams) {
  Schedule schedule = {std::vector<int>(70), std::vector<int>(70, 1)};
  for (int stream = 0; stream < 70; ++stream) schedule[0][stream] = 1 + stream % 9;
  expect_matches_reference({}, schedule);
}

TEST_P(Attention, ARowsBitsDependOnNothingElse) {
  const auto many_threads = GetParam().open(3, true);
  const auto one_thread = GetParam().open(1, true);
  for (const int window : {0, 150}) {
    const Case test{.heads = 6, .norms = true, .window = window};
    const Runner whole(*one_thread, test, {{700}});
    const Runner pieces(*many_threads, test,
                        {{1, 9},
                         {1, 0},
                         {61, 1},
                         {1, 1},
                         {1, 40},
                         {200, 1},
                         {7, 1},
                         {400, 0},
                         {16, 1},
                         {10, 0},
                         {1, 1},
                         {1, 0}});
    EXPECT_TRUE(whole.outputs(0) == pieces.outputs(0)) << "window " << window;
  }
}

TREADLE_ON_EVERY_DEVICE(Attention);

}  // namespace
}  // namespace treadle
