#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/codec_ops.h"
#include "checkpoint/edited_matrix.h"
#include "support/devices.h"

namespace treadle {
namespace {

/// The rows that each of some streams brings to each of some ops.
using Schedule = std::vector<std::vector<int>>;

/// Streams whose states start as NaNs, each with inputs of its own.
class Streams {
 public:
  Streams(Backend& backend, const Schedule& schedule, size_t state_bytes, int cols)
      : data_(backend), cols_(cols) {
    for (size_t stream = 0; stream < schedule[0].size(); ++stream) {
      size_t rows = 0;
      for (const std::vector<int>& step : schedule) rows += step[stream];
      streams_.push_back(
          {data_.put(std::vector<uint8_t>(state_bytes + 1, 0xff)), random_values(rows * cols, stream)});
    }
  }

  std::pair<Batch, Tensor> next(const std::vector<int>& rows, DType dtype) {
    Batch batch{.span_count = static_cast<int>(rows.size()), .max_span_rows = std::ranges::max(rows)};
    std::vector<Span> spans;
    std::vector<int32_t> span_of_row;
    std::vector<float> values;
    for (int index = 0; index < batch.span_count; ++index) {
      Stream& stream = streams_[index];
      spans.push_back(
          {.first_row = batch.rows, .rows = rows[index], .past = stream.past, .state = stream.state});
      span_of_row.insert(span_of_row.end(), rows[index], index);
      std::copy_n(&stream.inputs[stream.past * cols_], rows[index] * cols_, std::back_inserter(values));
      stream.past += rows[index];
      batch.rows += rows[index];
    }
    batch.spans = data_.put(spans);
    batch.span_of_row = data_.put(span_of_row);
    return {batch, data_.tensor(values, cols_, dtype)};
  }

  void keep(const std::vector<int>& rows, const Tensor& output) {
    const std::vector<float> values = data_.read(output);
    const size_t all_rows = std::reduce(rows.begin(), rows.end());
    const float* next = values.data();
    for (size_t index = 0; index < rows.size(); ++index) {
      const size_t count = values.size() * rows[index] / all_rows;
      std::copy_n(std::exchange(next, next + count), count, std::back_inserter(streams_[index].outputs));
    }
  }

  /// One stream after another.
  std::vector<float> outputs() const {
    std::vector<float> all;
    for (const Stream& stream : streams_) std::ranges::copy(stream.outputs, std::back_inserter(all));
    return all;
  }

 private:
  struct Stream {
    void* state;
    std::vector<float> inputs;
    std::vector<float> outputs = {};
    int past = 0;
  };

  DeviceData data_;
  int cols_;
  std::vector<Stream> streams_;
};

const Schedule kWhole = {{300, 20, 64}};
const Schedule kInPieces = {{1, 2, 60}, {3, 16, 1}, {290, 1, 2}, {6, 1, 1}};

struct FilterCase {
  int channels;
  int outputs;
  Filter filter;
  bool snake = true;
  bool mixes = false;
};

std::unique_ptr<Matrix> random_taps(Backend& backend, int outputs, int channels, int taps) {
  const int width = Filter::tap_columns(channels);
  const auto format = WeightFormat::dense(DType::bf16);
  const SharedSource padded =
      edited(random_matrix(outputs, taps * channels, format, 1 / std::sqrt(1.0F * taps * channels), taps),
             outputs, taps * width, [=](int, std::span<const float> stored, std::span<float> result) {
               for (int tap = 0; tap < taps; ++tap)
                 std::copy_n(&stored[tap * channels], channels, &result[tap * width]);
             });
  return backend.load_matrix({{converted(padded, format)}}, Merge::concatenate);
}

std::vector<float> run_filter(Backend& backend, const FilterCase& test, Schedule schedule) {
  DeviceData data(backend);
  FilterOp op{.filter = test.filter};
  const auto matrix = random_taps(backend, test.outputs, test.channels, op.filter.taps);
  const auto mix = random_taps(backend, test.outputs, test.outputs, 1);
  const auto vector = [&](int count, int seed, float mean) {
    return data.put(random_values(count, seed, 0.3F, mean));
  };
  op.filter.matrix = matrix.get();
  op.filter.bias = vector(test.outputs, 11, 0);
  op.filter.state_offset = 256;
  if (test.snake) op.filter.alpha = vector(test.channels, 12, 1);
  if (test.mixes) op.mix = {vector(test.outputs, 13, 1), mix.get(), vector(test.outputs, 14, 0)};

  for (std::vector<int>& step : schedule) {
    for (int& rows : step) rows *= op.filter.stride;
  }
  Streams streams(backend, schedule, 256 + op.filter.state_bytes(test.channels, backend.activation_type()),
                  test.channels);
  for (const std::vector<int>& step : schedule) {
    std::tie(op.batch, op.input) = streams.next(step, DType::f32);
    const std::vector<float> leftovers(op.batch.rows / op.filter.stride * test.outputs, NAN);
    op.output = test.mixes ? op.input : data.tensor(leftovers, test.outputs, DType::f32);
    backend.ops<CodecOps>().filter(op);
    streams.keep(step, op.output);
  }
  return streams.outputs();
}

std::vector<float> run_attention(Backend& backend, RingAttentionOp op, int heads, const Schedule& schedule) {
  DeviceData data(backend);
  const int width = heads * op.head_dim;
  const DType dtype = backend.activation_type();
  op.frequencies = data.put(random_values(op.head_dim / 2, 5, 0.3F));
  op.state_offset = 256;
  for (const std::vector<int>& step : schedule)
    op.slots = std::max(op.slots, op.window - 1 + std::ranges::max(step));
  Streams streams(backend, schedule, 256 + op.state_bytes(width, dtype), 3 * width);
  for (const std::vector<int>& step : schedule) {
    std::tie(op.batch, op.projected) = streams.next(step, dtype);
    op.output = data.tensor(std::vector<float>(op.batch.rows * width, NAN), width, dtype);
    backend.ops<CodecOps>().ring_attention(op);
    streams.keep(step, op.output);
  }
  return streams.outputs();
}

class CodecOpSet : public testing::TestWithParam<TestDevice> {
 protected:
  template <typename Run>
  void check(const Run& run, size_t compared_together) const {
    const std::vector<float> expected = run(*open_backend("reference", {.threads = 1}), kWhole);
    EXPECT_LE(worst_row_error(run(*backend_, kInPieces), expected, compared_together),
              GetParam().bound(false));
    EXPECT_TRUE(run(*deterministic_, kInPieces) == run(*deterministic_, kWhole));
  }

  std::unique_ptr<Backend> backend_ = GetParam().open(1);
  std::unique_ptr<Backend> deterministic_ = GetParam().open(2, true);
};

TEST_P(CodecOpSet, FiltersMatchTheReferenceHoweverTheyAreCut) {
  const FilterCase cases[] = {{1, 64, {.taps = 7}, false},
                              {96, 1, {.taps = 7}},
                              {96, 96, {.taps = 7, .dilation = 9}, true, true},
                              {192, 192, {.taps = 7, .dilation = 3}, true, true},
                              {17, 17, {.taps = 7}, true, true},
                              {24, 51, {.taps = 16, .stride = 8}},
                              {64, 64, {.taps = 2, .stride = 2}, false},
                              {576, 40, {.taps = 1}, false},
                              {12, 144, {.taps = 2}}};
  for (const FilterCase& test : cases) {
    SCOPED_TRACE(testing::Message() << test.channels << " to " << test.outputs);
    check([&](Backend& backend, const Schedule& schedule) { return run_filter(backend, test, schedule); },
          std::max(test.outputs, 16));
  }
}

TEST_P(CodecOpSet, RingAttentionMatchesTheReferenceHoweverItIsCut) {
  for (const auto [heads, head_dim, window] :
       {std::array{3, 64, 128}, {2, 8, 5}, {1, 72, 200}, {17, 64, 1}}) {
    SCOPED_TRACE(testing::Message() << "heads of " << head_dim << ", a window of " << window);
    const RingAttentionOp op{.head_dim = head_dim, .window = window};
    const int count = heads;
    check([&](Backend& backend,
              const Schedule& schedule) { return run_attention(backend, op, count, schedule); },
          heads * head_dim);
  }
}

TEST_P(CodecOpSet, QuantisersChooseInTurnAndClampCodes) {
  DeviceData data(*backend_);
  CodecOps& ops = backend_->ops<CodecOps>();
  // The second codebook looks at the columns the other way round, and its last two keys are equal.
  const Codebooks codebooks{.count = 2,
                            .starts = data.put<int32_t>({0, 2, 5}),
                            .entries = data.put<float>({4, 0, 0, 4, 0, 1, 1, 0, 9, 9}),
                            .key_dim = 2,
                            .keys = data.put<float>({1, 0, 0, 1, 1, 0, 0, 1, 0, 1}),
                            .projections = data.put<float>({1, 0, 0, 1, 0, 1, 1, 0}),
                            .biases = data.put<float>({0, 0.5F, 0, 0})};
  const Tensor signal = data.tensor({4, 1, 1, 4, 3, 2.75F}, 2, DType::f32);
  int32_t* codes = data.put(std::vector<int32_t>(6));
  ops.quantise(codebooks, signal, codes);
  Pending<int32_t> chosen;
  chosen.append(backend_->read_back(codes, 6 * sizeof(int32_t)));
  EXPECT_EQ(chosen.get(), (std::vector{0, 0, 1, 1, 1, 1}));
  EXPECT_TRUE(chosen.ready());

  const int32_t* wild = data.put<int32_t>({INT32_MAX, 3, INT32_MIN, -1});
  ops.dequantise(codebooks, data.put<const int32_t*>({wild, codes + 2, wild + 2}), signal);
  EXPECT_EQ(data.read(signal), (std::vector<float>{9, 13, 1, 4, 4, 1}));
}

TREADLE_ON_EVERY_DEVICE(CodecOpSet);

}  // namespace
}  // namespace treadle
