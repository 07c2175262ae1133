// Gemma 4's audio encoders, which give a token to every 40 ms.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/arithmetic.h"
#include "layers/computed_matrix.h"
#include "layers/conformer.h"
#include "media/audio.h"
#include "media/spectrogram.h"
#include "models/decoder.h"
#include "models/encoders/gemma4_media.h"

namespace treadle {
namespace {

/// What both kinds share. A sound longer than the encoder's window is cut into equal stretches, and each
/// takes its place in the prompt as a clip of its own would.
class Gemma4Sounds : public Encoder {
 public:
  /// It decodes the whole file, because a header's length may be a guess.
  MediaLayout lay_out(std::string_view bytes, const MediaLimits& limits) const override {
    MediaLayout layout;
    for (const size_t samples : stretches_of(count_samples(bytes, limits, rate_))) {
      layout.parts.insert(layout.parts.end(), {{.token = opener_},
                                               {.token = traits().placeholder, .count = rows_for(samples)},
                                               {.token = closer_}});
    }
    return layout;
  }

  EncoderInput prepare(std::string_view bytes, const MediaLimits& limits) const override {
    const Audio audio = decode_audio(bytes, limits, rate_);
    EncoderInput input;
    for (size_t first = 0; const size_t samples : stretches_of(audio.samples.size()))
      input.sounds.push_back(
          features_of(std::span(audio.samples).subspan(std::exchange(first, first + samples), samples)));
    return input;
  }

 protected:
  Gemma4Sounds(const Config& model, const Config& processor, int scratch_width, double window_seconds)
      : Encoder(gemma4_traits(model, "audio_token_id", scratch_width)),
        opener_(token_of(model, "boa_token_id")),
        closer_(token_of(model, "eoa_token_index")),
        rate_(processor.with_default("sampling_rate", 16000).size_within("sampling_rate", 1000, 192000)),
        window_(window_seconds * rate_) {}

  int rate() const { return rate_; }

 private:
  virtual int rows_for(size_t samples) const = 0;
  virtual std::vector<float> features_of(std::span<const float> samples) const = 0;

  std::vector<size_t> stretches_of(size_t samples) const {
    const auto count = static_cast<size_t>(std::max(1.0, std::ceil(static_cast<double>(samples) / window_)));
    std::vector<size_t> lengths(count);
    for (size_t index = 0; index < count; ++index) lengths[index] = (samples + index) / count;
    return lengths;
  }

  int32_t opener_;
  int32_t closer_;
  int rate_;
  double window_;  ///< In samples.
};

/// Copies a piece of the rows in `source`, which are as wide as the target's.
void upload_rows(Step& step, const std::vector<float>& source, Piece piece, const Tensor& target) {
  const size_t width = target.cols;
  step.backend().upload(target.data, &source[piece.first * width], sizeof(float) * piece.rows * width);
}

std::vector<float> floats_of(const Config& config, std::string_view key) {
  std::vector<float> values;
  Json::Array list = config.list(key);
  // transformers saves them with two further axes of length 1.
  while (list.size() == 1 && list[0].is_array()) list = Json::Array(list[0].as_array());
  for (const Json& value : list) {
    if (!value.is_number()) config.reject(key, "must be a list of numbers");
    values.push_back(static_cast<float>(value.as_number()));
  }
  return values;
}

MelSettings mel_settings(const Config& processor, int rate) {
  if (processor.number("dither", 0) != 0)
    processor.reject("dither", "must be 0, as its noise would change the reply from run to run");
  const auto samples = [&](std::string_view key, double fallback) {
    const double milliseconds = processor.positive(key, fallback);
    if (milliseconds > 1000) processor.reject(key, "must be at most 1000");
    return static_cast<int>(std::nearbyint(milliseconds * rate / 1000));
  };
  const int frame = samples("frame_length_ms", 20);
  return {.rate = rate,
          .bins = processor.size("feature_size", 128),
          .frame_length = frame,
          .hop_length = samples("hop_length_ms", 10),
          .fft_length = static_cast<int>(std::bit_ceil<unsigned>(frame)) *
                        (processor.flag("fft_overdrive", false) ? 2 : 1),
          .min_frequency = processor.number("min_frequency", 0),
          .max_frequency = processor.number("max_frequency", 8000),
          .preemphasis = processor.number("preemphasis", 0),
          .htk_preemphasis = processor.flag("preemphasis_htk_flavor", true),
          .input_scale = processor.number("input_scale_factor", 1),
          .floor = processor.positive("mel_floor", 1e-3),
          .mean = floats_of(processor, "per_bin_mean"),
          .stddev = floats_of(processor, "per_bin_stddev")};
}

/// A 3 by 3 convolution that halves both sides of a spectrogram, then a norm and a ReLU. Its tensors have a
/// row for each band of each frame, and a column for each channel.
class Subsampler {
 public:
  static constexpr int kSide = 3;
  static constexpr int kTaps = kSide * kSide;

  Subsampler(const Config& audio, const Weights& weights, int bands, int inputs, int outputs)
      : bands_(bands),
        filter_(Projection{load_computed(weights, outputs,
                                         weights.array("conv.weight", {outputs, kSide, kSide, inputs}))},
                {}, Precision::full),
        norm_{Norm::Kind::layer, weights.upload(weights.values("norm.weight", outputs)),
              weights.upload(std::vector<float>(outputs)),
              static_cast<float>(audio.positive("rms_norm_eps"))} {}

  static int halved(int count) { return divide_up(count, 2); }
  int rows_for(int input_rows) const { return halved(input_rows / bands_) * halved(bands_); }
  Tensor take_output(EncoderWork& work, const Tensor& input) const {
    return work.take(rows_for(input.rows), filter_.outputs());
  }

  /// Returns the part of `memory` that will hold the result.
  Tensor plan(EncoderWork& work, const Tensor& input, const Tensor& memory) const {
    const Tensor output = memory.slice_rows(0, rows_for(input.rows));
    const auto run = [=, this](Step& step, Piece piece) {
      const Tensor taps = step.arena().take(piece.rows, kTaps * input.cols, DType::f32);
      step.backend().gather({input, upload_to_arena(step, sources(piece, input.rows / bands_)),
                             Tensor{taps.data, DType::f32, kTaps * piece.rows, input.cols, input.cols}});
      const Tensor rows = piece.of(output);
      filter_(step, taps, {rows});
      step.backend().elementwise({.input = rows, .norm = norm_, .output = rows, .lowest = 0});
    };
    work.add({output.rows, static_cast<double>(kTaps) * input.cols * output.cols, run});
    return output;
  }

 private:
  /// The input's row under each tap of each of the piece's rows, or -1 beyond its edges.
  std::vector<int32_t> sources(Piece piece, int frames) const {
    std::vector<int32_t> rows;
    for (int row = piece.first; row < piece.end(); ++row) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const int frame = row / halved(bands_) * 2 + tap / kSide - 1;
        const int band = row % halved(bands_) * 2 + tap % kSide - 1;
        rows.push_back(frame >= 0 && frame < frames && band >= 0 && band < bands_ ? frame * bands_ + band
                                                                                  : -1);
      }
    }
    return rows;
  }

  int bands_;
  Linear filter_;
  Norm norm_;
};

std::array<int, 2> channels_of(const Config& audio) {
  const Json::Array list = audio.list("subsampling_conv_channels");
  const auto fits = [](const Json& one) {
    return one.is_integer() && one.as_number() > 0 && one.as_number() <= 4096;
  };
  if (list.size() != 2 || !std::ranges::all_of(list, fits))
    audio.reject("subsampling_conv_channels", "must be two whole numbers from 1 to 4096");
  return {static_cast<int>(list[0].as_number()), static_cast<int>(list[1].as_number())};
}

class AudioTower : public Gemma4Sounds {
 public:
  AudioTower(const Config& model, const Config& audio, const ProcessorConfig& processor,
             const Weights& weights)
      : Gemma4Sounds(model, processor.audio, scratch_width(audio),
                     processor.general.size("audio_seq_length", 750) *
                         processor.general.positive("audio_ms_per_token", 40) / 1000),
        mel_(mel_settings(processor.audio, rate())),
        channels_(channels_of(audio)),
        first_(audio, weights["audio_tower.subsample_conv_projection.layer0"], bins(), 1, channels_[0]),
        second_(audio, weights["audio_tower.subsample_conv_projection.layer1"], Subsampler::halved(bins()),
                channels_[0], channels_[1]),
        input_({{at_encoder_end(weights["audio_tower.subsample_conv_projection.input_proj_linear"]),
                 audio.size("hidden_size")}},
               quartered(bins()) * channels_[1], {}),
        output_({{at_encoder_end(weights["audio_tower.output_proj"]), audio.size("output_proj_dims")}},
                input_.outputs(), {.needs_bias = true}),
        projection_(gemma4_projection(model, audio, weights["embed_audio"], output_.outputs())) {
    if (audio.positive("gradient_clipping", kNoClipping) < kNoClipping)
      audio.reject("gradient_clipping", "must be at least 1e10, so that it clips nothing");
    const Tensor distances = ConformerBlock::distances(audio, weights);
    for (int index = 0; index < layer_count(audio); ++index)
      blocks_.emplace_back(audio, within_encoder(weights["audio_tower.layers"])[index], distances);
  }

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    // The stretches take turns in the memory of the last, which is the longest.
    Memory memory{.spectrum = work.take(static_cast<int>(input.sounds.back().size()), 1)};
    memory.halved = first_.take_output(work, memory.spectrum);
    memory.quartered = second_.take_output(work, memory.halved);
    memory.hidden = work.take(memory.quartered.rows / quartered(bins()), input_.outputs());
    memory.blocks = blocks_[0].take_memory(work, memory.hidden.rows);
    for (int first = 0; const std::vector<float>& sound : input.sounds) {
      const int rows = quartered(static_cast<int>(sound.size()) / bins());
      if (rows > 0)
        plan_stretch(work, memory, sound, outputs[0].slice_rows(std::exchange(first, first + rows), rows));
    }
  }

 private:
  struct Memory {
    Tensor spectrum;
    Tensor halved;
    Tensor quartered;
    Tensor hidden;
    ConformerBlock::Memory blocks;
  };

  static constexpr double kNoClipping = 1e10;

  static int quartered(int count) { return Subsampler::halved(Subsampler::halved(count)); }
  static int scratch_width(const Config& audio) {
    return std::max({10 * audio.size("hidden_size"), Subsampler::kTaps * (channels_of(audio)[0] + 1),
                     audio.size("output_proj_dims")});
  }

  int bins() const { return mel_.settings().bins; }
  int rows_for(size_t samples) const override { return quartered(mel_.frames(samples)); }
  std::vector<float> features_of(std::span<const float> samples) const override { return mel_(samples); }

  void plan_stretch(EncoderWork& work, const Memory& memory, const std::vector<float>& sound,
                    const Tensor& output) const {
    const Tensor spectrum = memory.spectrum.slice_rows(0, static_cast<int>(sound.size()));
    const Tensor frames = side_by_side(spectrum, bins());
    work.add({frames.rows, static_cast<double>(frames.cols), [&sound, frames](Step& step, Piece piece) {
                upload_rows(step, sound, piece, piece.of(frames));
              }});
    const Tensor subsampled = side_by_side(
        second_.plan(work, first_.plan(work, spectrum, memory.halved), memory.quartered), quartered(bins()));
    const Tensor hidden = memory.hidden.slice_rows(0, output.rows);
    work.add(
        {hidden.rows, static_cast<double>(subsampled.cols) * hidden.cols,
         [=, this](Step& step, Piece piece) { input_(step, piece.of(subsampled), {piece.of(hidden)}); }});
    for (const ConformerBlock& block : blocks_) block.plan(work, memory.blocks, hidden);
    work.add({hidden.rows, static_cast<double>(output_.outputs()) * (hidden.cols + output.cols),
              [=, this](Step& step, Piece piece) {
                const Tensor widened = step.arena().take(piece.rows, output_.outputs(), DType::f32);
                output_(step, piece.of(hidden), {widened});
                projection_(step, widened, {piece.of(output)});
              }});
  }

  LogMel mel_;
  std::array<int, 2> channels_;
  Subsampler first_;
  Subsampler second_;
  Linear input_;
  Linear output_;
  Linear projection_;
  std::vector<ConformerBlock> blocks_;
};

/// Each token is made from its own samples alone, so there is no window.
class AudioEmbedder : public Gemma4Sounds {
 public:
  AudioEmbedder(const Config& model, const Config& audio, const Config& processor, const Weights& weights)
      : Gemma4Sounds(model, processor, samples_of_token(audio), HUGE_VAL),
        samples_(samples_of_token(audio)),
        projection_(gemma4_projection(model, audio, weights["embed_audio"], samples_)) {
    check_agrees(processor, "audio_samples_per_token", samples_);
  }

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    const auto run = [this, &sound = input.sounds[0], output = outputs[0]](Step& step, Piece piece) {
      const Tensor samples = step.arena().take(piece.rows, samples_, DType::f32);
      upload_rows(step, sound, piece, samples);
      projection_(step, samples, {piece.of(output)});
    };
    work.add({outputs[0].rows, static_cast<double>(samples_) * traits().width, run});
  }

 private:
  static int samples_of_token(const Config& audio) {
    return audio.size(audio.spelling({"audio_embed_dim", "audio_samples_per_token"}), 640);
  }

  int rows_for(size_t samples) const override {
    return static_cast<int>(divide_up<size_t>(samples, samples_));
  }
  std::vector<float> features_of(std::span<const float> samples) const override {
    std::vector<float> padded(samples.begin(), samples.end());
    padded.resize(round_up<size_t>(samples.size(), samples_));
    return padded;
  }

  int samples_;
  Linear projection_;
};

}  // namespace

std::shared_ptr<Encoder> gemma4_audio_tower(const Config& model, const ProcessorConfig& processor,
                                            const Weights& weights) {
  const Config audio = model.child("audio_config").with_defaults(R"({
      "hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8, "output_proj_dims": 1536,
      "subsampling_conv_channels": [128, 32], "conv_kernel_size": 5, "residual_weight": 0.5,
      "attention_chunk_size": 12, "attention_context_left": 13, "attention_context_right": 0,
      "attention_logit_cap": 50.0, "use_clipped_linears": true, "rms_norm_eps": 1e-6})");
  return std::make_shared<AudioTower>(model, audio, processor, weights);
}

std::shared_ptr<Encoder> gemma4_audio_embedder(const Config& model, const Config& processor,
                                               const Weights& weights) {
  return std::make_shared<AudioEmbedder>(model, model.child("audio_config"), processor, weights);
}

}  // namespace treadle
