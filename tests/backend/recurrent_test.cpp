#include <cmath>
#include <utility>

#include "backend/sequences.h"

namespace treadle {
namespace {

using MixerMaker = std::function<Mixer(Backend&)>;

/// Hands out neighbouring columns of a tensor.
class Columns {
 public:
  explicit Columns(const Tensor& tensor) : tensor_(tensor) {}
  Tensor take(int count) { return tensor_.slice_cols(std::exchange(next_, next_ + count), count); }

 private:
  Tensor tensor_;
  int next_ = 0;
};

std::vector<float> spread(int count, float low, float high) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = low * std::pow(high / low, static_cast<float>(i) / static_cast<float>(count));
  return values;
}

MixerMaker convolution(int channels, int taps, bool gated) {
  return [=](Backend& backend) {
    const auto step = [=, &backend](DeviceData& data, const Batch& batch, const Tensor& input,
                                    const Tensor& output) {
      Columns columns(input);
      ConvolutionOp op{.batch = batch,
                       .input = columns.take(channels),
                       .weights = data.put(random_values(static_cast<size_t>(channels) * taps, 1, 0.5F)),
                       .taps = taps,
                       .activation = gated ? Activation::none : Activation::silu,
                       .state_offset = Mixer::kOffset,
                       .output = output};
      if (gated) {
        op.input_gate = columns.take(channels);
        op.output_gate = columns.take(channels);
        op.bias = data.put(random_values(channels, 2));
      }
      backend.convolution(op);
    };
    return Mixer{.input_width = 3 * channels,
                 .output_width = channels,
                 .state_bytes = ConvolutionOp::state_bytes(channels, taps),
                 .run = step};
  };
}

MixerMaker delta_rule(int key_heads, int value_heads, int key_dim, int value_dim) {
  return [=](Backend& backend) {
    const int key_width = key_heads * key_dim;
    const int value_width = value_heads * value_dim;
    const auto step = [=, &backend](DeviceData& data, const Batch& batch, const Tensor& input,
                                    const Tensor& output) {
      Columns columns(input);
      DeltaRuleOp op{.batch = batch,
                     .queries = columns.take(key_width),
                     .keys = columns.take(key_width),
                     .values = columns.take(value_width),
                     .key_heads = key_heads,
                     .value_heads = value_heads,
                     .key_dim = key_dim,
                     .value_dim = value_dim,
                     .decay_rate = data.put(spread(value_heads, 0.002F, 40)),
                     .decay_bias = data.put(random_values(value_heads, 1)),
                     .output_norm = random_rms_norm(data, value_dim, 2),
                     .state_offset = Mixer::kOffset,
                     .output = output};
      op.gate = columns.take(value_width);
      op.strength_input = columns.take(value_heads);
      op.decay_input = columns.take(value_heads);
      backend.delta_rule(op);
    };
    return Mixer{.input_width = 2 * (key_width + value_width + value_heads),
                 .output_width = value_width,
                 .state_bytes = DeltaRuleOp::state_bytes(value_heads, key_dim, value_dim),
                 .run = step};
  };
}

MixerMaker linear_attention(int heads, int dim, bool norms) {
  return [=](Backend& backend) {
    const int width = heads * dim;
    const auto step = [=, &backend](DeviceData& data, const Batch& batch, const Tensor& input,
                                    const Tensor& output) {
      Columns columns(input);
      backend.linear_attention({.batch = batch,
                                .queries = columns.take(width),
                                .keys = columns.take(width),
                                .values = columns.take(width),
                                .heads = heads,
                                .head_dim = dim,
                                .query_norm = norms ? random_rms_norm(data, dim, 1) : Norm{},
                                .key_norm = norms ? random_rms_norm(data, dim, 2) : Norm{},
                                .rope = plain_rope(data, dim / 2),
                                .decay = data.put(spread(heads, 0.999F, 0.3F)),
                                .scale = 0.2F,
                                .state_offset = Mixer::kOffset,
                                .output = output});
    };
    return Mixer{.input_width = 3 * width,
                 .output_width = width,
                 .state_bytes = LinearAttentionOp::state_bytes(heads, dim),
                 .run = step};
  };
}

class Recurrent : public testing::TestWithParam<TestDevice> {
 protected:
  double error_of(const MixerMaker& make, const Schedule& schedule = mixed_schedule()) {
    const Mixer mixer = make(*backend_);
    return worst_sequence_error(run_sequences(*backend_, mixer, schedule),
                                run_sequences(*reference_, make(*reference_), schedule), mixer.output_width);
  }

  double bound_ = GetParam().bound(false);
  std::unique_ptr<Backend> backend_ = GetParam().open();
  std::unique_ptr<Backend> reference_ = open_backend("reference");
};

TEST_P(Recurrent, Convolution) {
  EXPECT_LE(error_of(convolution(576, 4, false)), bound_);
  EXPECT_LE(error_of(convolution(72, 3, true)), bound_);
  EXPECT_LE(error_of(convolution(64, 2, true)), bound_);
  EXPECT_LE(error_of(convolution(64, 8, false), ragged_schedule()), bound_);
}

TEST_P(Recurrent, DeltaRule) {
  EXPECT_LE(error_of(delta_rule(2, 4, 128, 128)), bound_);
  EXPECT_LE(error_of(delta_rule(2, 6, 16, 32)), bound_);
  EXPECT_LE(error_of(delta_rule(3, 3, 192, 48)), bound_);
  EXPECT_LE(error_of(delta_rule(1, 4, 128, 128), ragged_schedule()), bound_);
}

TEST_P(Recurrent, StepsOfSingleRows) {
  const Schedule schedule = {{1, 0, 0}, {1, 1, 0}, {1, 1, 9}, {1, 1, 1},
                             {0, 1, 1}, {5, 1, 1}, {0, 0, 1}, {1, 1, 0}};
  for (const MixerMaker& make : {convolution(576, 4, false), delta_rule(16, 48, 128, 128),
                                 delta_rule(2, 6, 16, 32), delta_rule(1, 2, 112, 48)}) {
    EXPECT_LE(error_of(make, schedule), bound_);
    Mixer mixer = make(*backend_);
    mixer.tentative = 1;
    EXPECT_LE(
        worst_sequence_error(run_sequences(*backend_, mixer, schedule),
                             run_sequences(*reference_, make(*reference_), schedule), mixer.output_width),
        bound_);
  }
}

TEST_P(Recurrent, LinearAttention) {
  EXPECT_LE(error_of(linear_attention(4, 128, true)), bound_);
  const MixerMaker with_axes = [](Backend& backend) {
    Mixer mixer = linear_attention(2, 32, true)(backend);
    mixer.position_of = position_in_video;
    return mixer;
  };
  EXPECT_LE(error_of(with_axes), bound_);
  EXPECT_LE(error_of(linear_attention(6, 16, false), ragged_schedule()), bound_);
}

TEST_P(Recurrent, ARowsBitsDependOnNothingElse) {
  const auto many_threads = GetParam().open(3, true);
  const auto one_thread = GetParam().open(1, true);
  for (const MixerMaker& make : {convolution(72, 4, true), convolution(72, 4, false),
                                 delta_rule(1, 2, 128, 128), linear_attention(2, 32, true)}) {
    EXPECT_TRUE(run_sequences(*one_thread, make(*one_thread), {{700}})[0] ==
                run_sequences(*many_threads, make(*many_threads), ragged_schedule())[0]);
  }
}

TEST_P(Recurrent, TentativeRowsLeaveNoTrace) {
  const auto backend = GetParam().open(2, true);
  const Schedule schedule = {{1, 40}, {1, 0}, {0, 3}, {4, 1}, {15, 2}, {2, 20}, {8, 1}, {1, 0}, {17, 1}};
  for (const MixerMaker& make :
       {convolution(72, 4, true), convolution(72, 4, false), convolution(576, 8, false),
        delta_rule(1, 2, 128, 128), delta_rule(2, 6, 16, 32), linear_attention(2, 32, true)}) {
    Mixer mixer = make(*backend);
    const std::vector<float> row_by_row = run_sequences(*backend, mixer, Schedule(49, {1}))[0];
    const std::vector<float> neighbour = run_sequences(*backend, mixer, schedule)[1];
    for (const int tentative : {1, 3, kMaxReplaySpanRows}) {
      mixer.tentative = tentative;
      const auto actual = run_sequences(*backend, mixer, schedule);
      EXPECT_TRUE(actual[0] == row_by_row) << tentative << " rows of " << mixer.output_width;
      EXPECT_TRUE(actual[1] == neighbour) << tentative << " rows of " << mixer.output_width;
    }
  }
}

TREADLE_ON_EVERY_DEVICE(Recurrent);

}  // namespace
}  // namespace treadle
