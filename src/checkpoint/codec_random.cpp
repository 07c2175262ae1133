#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/codec_weights.h"
#include "checkpoint/edited_matrix.h"

namespace treadle {
namespace {

using fmt::format;

constexpr int kLatentWidth = 1024;
constexpr int kTaps = 7;
/// With this, and the like for other layers, activations keep a realistic size.
constexpr float kResidualGain = 0.3F;

class RandomCodec {
 public:
  explicit RandomCodec(CodecWeights& weights) : weights_(weights) {}

  void define_all() {
    encoder();
    decoder();
    transformer("pre", 8);
    transformer("post", 8);
    for (int index = 0; index < 2; ++index) {
      convolution(format("down{}", index), kLatentWidth, 2 * kLatentWidth, 1);
      convnext(format("down{}.cnx", index));
      convolution(format("up{}", index), kLatentWidth, kLatentWidth, 1, 2);
      convnext(format("up{}.cnx", index));
    }
    quantisers();
  }

 private:
  void add(const std::string& name, int rows, int cols, float deviation, float mean = 0) {
    weights_.define(name, name, [=] {
      SharedSource noise = random_matrix(rows, cols, WeightFormat::dense(DType::f32), deviation,
                                         std::hash<std::string>{}(name));
      if (mean == 0) return noise;
      return edited(noise, rows, cols, [=](int, std::span<const float> stored, std::span<float> result) {
        std::ranges::transform(stored, result.begin(), [=](float value) { return mean + value; });
      });
    });
  }
  void matrix(const std::string& name, int rows, int cols, float gain = 1) {
    add(name, rows, cols, gain / std::sqrt(static_cast<float>(cols)));
  }
  void scale(const std::string& name, int width, float mean = 1) { add(name, 1, width, mean / 5, mean); }
  void bias(const std::string& name, int width) { add(name, 1, width, 0.05F); }

  void convolution(const std::string& name, int outputs, int columns, float gain, int phases = 1) {
    matrix(name + ".w", phases * outputs, columns, gain);
    bias(name + ".b", outputs);
  }

  void units(const std::string& block, int width) {
    for (int unit = 0; unit < 3; ++unit) {
      const std::string name = format("{}.ru{}", block, unit);
      scale(name + ".a1", width);
      convolution(name + ".c1", width, kTaps * width, 0.7F);
      scale(name + ".a2", width);
      convolution(name + ".c2", width, width, kResidualGain);
    }
  }

  void transformer(const std::string& name, int layers) {
    for (int index = 0; index < layers; ++index) {
      const std::string layer = format("{}.l{}.", name, index);
      matrix(layer + "wqkv", 3 * kLatentWidth, kLatentWidth);
      matrix(layer + "wo", kLatentWidth, kLatentWidth);
      matrix(layer + "w13", 6 * kLatentWidth, kLatentWidth);
      matrix(layer + "w2", kLatentWidth, 3 * kLatentWidth);
      for (const char* part : {"attn", "ffn"}) {
        scale(layer + part + "_norm", kLatentWidth);
        scale(layer + part + "_scale", kLatentWidth, kResidualGain);
      }
    }
    scale(name + ".norm", kLatentWidth);
  }

  void convnext(const std::string& name) {
    matrix(name + ".dw_w", kLatentWidth, kTaps);
    scale(name + ".ln_w", kLatentWidth);
    matrix(name + ".pw1_w", 4 * kLatentWidth, kLatentWidth);
    bias(name + ".pw1_b", 4 * kLatentWidth);
    matrix(name + ".pw2_w", kLatentWidth, 4 * kLatentWidth);
    for (const char* part : {".dw_b", ".ln_b", ".pw2_b"}) bias(name + part, kLatentWidth);
    scale(name + ".gamma", kLatentWidth, kResidualGain);
  }

  void encoder() {
    int width = 64;
    convolution("enc.in", width, kTaps, 1);
    for (int index = 0; const int stride : {2, 4, 8, 8}) {
      const std::string block = format("enc.b{}", index++);
      units(block, width);
      scale(block + ".alpha", width);
      convolution(block + ".down", 2 * width, 2 * stride * width, 0.7F);
      width *= 2;
    }
    transformer("enc.b3.tr", 4);
    scale("enc.out.alpha", width);
    convolution("enc.out", kLatentWidth, 3 * width, 1);
  }

  void decoder() {
    int width = 1536;
    convolution("dec.in", width, kTaps * kLatentWidth, 1);
    for (int index = 0; const int stride : {8, 8, 4, 2}) {
      const std::string block = format("dec.b{}", index++);
      scale(block + ".alpha", width);
      convolution(block + ".up", width / 2, 2 * width, 0.7F, stride);
      width /= 2;
      units(block, width);
    }
    scale("dec.out.alpha", width);
    convolution("dec.out", 1, kTaps * width, 0.5F);
  }

  void quantisers() {
    constexpr int kKeyDim = 8;
    int entries = 0;
    for (int index = 0; index < 10; ++index) {
      const int size = index == 0 ? 4096 : 1024;
      matrix(format("vq{}.in_w", index), kKeyDim, kLatentWidth);
      bias(format("vq{}.in_b", index), kKeyDim);
      matrix(format("vq{}.codebook_n", index), size, kKeyDim);
      entries += size;
    }
    add("rvq.table", entries, kLatentWidth, kResidualGain);
  }

  CodecWeights& weights_;
};

}  // namespace

CodecWeights random_codec_weights() {
  CodecWeights weights("the random codec", Config(Json::object(), "the random codec"));
  RandomCodec(weights).define_all();
  return weights;
}

}  // namespace treadle
