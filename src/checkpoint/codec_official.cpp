#include "checkpoint/codec_official.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/edited_matrix.h"
#include "core/error.h"

namespace treadle {
namespace {

using fmt::format;

/// Scales each row to its length, or to 1 if there are none.
SharedSource with_lengths(const SharedSource& source, std::vector<float> lengths = {}) {
  return edited(
      source, source->rows(), source->cols(),
      [lengths = std::move(lengths)](int row, std::span<const float> stored, std::span<float> result) {
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (size_t i = 0; i < stored.size(); ++i) squares += stored[i] * stored[i];
        const float factor = (lengths.empty() ? 1 : lengths[row]) / std::max(std::sqrt(squares), 1e-12F);
        std::ranges::transform(stored, result.begin(), [&](float value) { return value * factor; });
      });
}

/// From [output][input][tap].
SharedSource by_tap(const SharedSource& source, size_t taps) {
  const size_t inputs = source->cols() / taps;
  return edited(source, source->rows(), source->cols(),
                [=](int, std::span<const float> stored, std::span<float> result) {
                  for (size_t tap = 0; tap < taps; ++tap) {
                    for (size_t input = 0; input < inputs; ++input)
                      result[tap * inputs + input] = stored[input * taps + tap];
                  }
                });
}

/// From [input][output][tap][phase].
SharedSource by_phase(const SharedSource& source, int taps, int phases) {
  // Both steps move the last index to the front.
  const SharedSource turned = transposed(by_tap(source, phases));
  return edited(turned, turned->rows() / taps, taps * turned->cols(),
                [](int, std::span<const float> stored, std::span<float> result) {
                  std::ranges::copy(stored, result.begin());
                });
}

/// A module's weight, or the direction and lengths that weight norm makes it of.
struct Weight {
  StridedTensor values;
  std::optional<StridedTensor> lengths;

  SharedSource open() const {
    return lengths ? with_lengths(as_matrix(values), read_values(*as_matrix(*lengths))) : as_matrix(values);
  }
};

/// Everything that each code adds to a frame.
struct Codebook {
  StridedTensor codes;
  Weight projection;
  StridedTensor bias;

  SharedSource open() const {
    const SharedSource source = as_matrix(codes);
    const std::vector<float> biases = read_values(*as_matrix(bias));
    return edited(source, source->rows(), static_cast<int>(biases.size()),
                  [biases, weights = read_values(*projection.open())](int, std::span<const float> code,
                                                                      std::span<float> result) {
                    for (size_t column = 0; column < result.size(); ++column) {
                      result[column] = biases[column];
                      for (size_t i = 0; i < code.size(); ++i)
                        result[column] += weights[column * code.size() + i] * code[i];
                    }
                  });
  }
};

class Translator {
 public:
  Translator(const StridedTensors& tensors, const std::string& path, CodecWeights& weights)
      : tensors_(tensors), path_(path), weights_(weights) {}

  void run() {
    encoder();
    decoder();
    resampler("down", "pre");
    resampler("up", "post");
    quantisers();
  }

 private:
  bool has_module(const std::string& module) const {
    const auto next = tensors_.lower_bound(module + ".");
    return next != tensors_.end() && next->first.starts_with(module + ".");
  }

  const StridedTensor& find(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail("{}: tensor '{}' is missing; is this Fish Audio's codec?", path_, name);
    return found->second;
  }

  /// An extent of -1 may be anything.
  const StridedTensor& find(const std::string& name, const Shape& shape) const {
    const StridedTensor& tensor = find(name);
    const auto fits = [](int64_t extent, int64_t wanted) {
      return extent > 0 && (wanted < 0 || extent == wanted);
    };
    if (!std::ranges::equal(tensor.stored.shape, shape, fits)) {
      tensor.stored.reject(format("has the shape {}, but its neighbours imply {}",
                                  to_string(tensor.stored.shape), to_string(shape)));
    }
    return tensor;
  }

  Weight weight_of(const std::string& module, const Shape& shape = {-1, -1, -1}) const {
    for (const auto& [lengths, direction] :
         {std::pair{".parametrizations.weight.original0", ".parametrizations.weight.original1"},
          {".weight_g", ".weight_v"}}) {
      if (!tensors_.contains(module + lengths) && !tensors_.contains(module + direction)) continue;
      const StridedTensor& values = find(module + direction, shape);
      return {values, find(module + lengths, {values.stored.shape[0], 1, 1})};
    }
    return {find(module + ".weight", shape), std::nullopt};
  }

  void copy(const std::string& name, const std::string& stored_name) {
    weights_.define(name, stored_name, [tensor = find(stored_name)] { return as_matrix(tensor); });
  }

  void convolution(const std::string& name, const std::string& module) {
    const Weight weight = weight_of(module + ".conv");
    weights_.define(name + ".w", weight.values.stored.name,
                    [=] { return by_tap(weight.open(), weight.values.stored.shape[2]); });
    copy(name + ".b", module + ".conv.bias");
  }

  void transposed_convolution(const std::string& name, const std::string& module, int taps) {
    const Weight weight = weight_of(module + ".conv");
    const StoredTensor& stored = weight.values.stored;
    if (stored.shape[2] % taps != 0)
      stored.reject(format("has a kernel of {}, which must be twice its stride", stored.shape[2]));
    const auto phases = static_cast<int>(stored.shape[2] / taps);
    weights_.define(name + ".w", stored.name, [=] { return by_phase(weight.open(), taps, phases); });
    copy(name + ".b", module + ".conv.bias");
  }

  void units(const std::string& name, const std::string& block, int first) {
    for (int unit = 0; unit < 3; ++unit) {
      for (int half = 0; half < 2; ++half) {
        copy(format("{}.ru{}.a{}", name, unit, half + 1),
             format("{}.{}.block.{}.alpha", block, first + unit, 2 * half));
        convolution(format("{}.ru{}.c{}", name, unit, half + 1),
                    format("{}.{}.block.{}", block, first + unit, 2 * half + 1));
      }
    }
  }

  void transformer(const std::string& name, const std::string& module) {
    for (int index = 0; has_module(format("{}.layers.{}", module, index)); ++index) {
      const std::string to = format("{}.l{}.", name, index);
      const std::string from = format("{}.layers.{}.", module, index);
      copy(to + "attn_norm", from + "attention_norm.weight");
      copy(to + "wqkv", from + "attention.wqkv.weight");
      copy(to + "wo", from + "attention.wo.weight");
      copy(to + "attn_scale", from + "attention_layer_scale.gamma");
      copy(to + "ffn_norm", from + "ffn_norm.weight");
      const StridedTensor& gate = find(from + "feed_forward.w1.weight", {-1, -1});
      const StridedTensor& up = find(from + "feed_forward.w3.weight", gate.stored.shape);
      weights_.define(to + "w13", gate.stored.name, [gate, up] {
        const SharedSource first = as_matrix(gate);
        return stacked({first, converted(as_matrix(up), first->format())});
      });
      copy(to + "w2", from + "feed_forward.w2.weight");
      copy(to + "ffn_scale", from + "ffn_layer_scale.gamma");
    }
    copy(name + ".norm", module + ".norm.weight");
    if (tensors_.contains(module + ".freqs_cis")) copy(name + ".turns", module + ".freqs_cis");
  }

  void convnext(const std::string& name, const std::string& module) {
    for (const auto& [part, stored] :
         {std::pair{"dw", "dwconv.conv"}, {"ln", "norm"}, {"pw1", "pwconv1"}, {"pw2", "pwconv2"}}) {
      copy(format("{}.{}_w", name, part), format("{}.{}.weight", module, stored));
      copy(format("{}.{}_b", name, part), format("{}.{}.bias", module, stored));
    }
    copy(name + ".gamma", module + ".gamma");
  }

  /// The convolutions before and after so many blocks.
  void ends(const std::string& name, const std::string& module, int blocks) {
    convolution(name + ".in", module + ".0");
    copy(name + ".out.alpha", format("{}.{}.alpha", module, blocks + 1));
    convolution(name + ".out", format("{}.{}", module, blocks + 2));
  }

  void encoder() {
    int count = 0;
    for (std::string block; has_module(block = format("encoder.block.{}.block", count + 1)); ++count) {
      const std::string name = format("enc.b{}", count);
      units(name, block, 0);
      copy(name + ".alpha", block + ".3.alpha");
      convolution(name + ".down", block + ".4");
      if (has_module(block + ".5")) transformer(name + ".tr", block + ".5");
    }
    ends("enc", "encoder.block", count);
  }

  void decoder() {
    int count = 0;
    for (std::string block; has_module(block = format("decoder.model.{}.block", count + 1)); ++count) {
      const std::string name = format("dec.b{}", count);
      copy(name + ".alpha", block + ".0.alpha");
      transposed_convolution(name + ".up", block + ".1", 2);
      units(name, block, 2);
    }
    ends("dec", "decoder.model", count);
  }

  void resampler(const std::string& way, const std::string& transformer_name) {
    for (int index = 0; has_module(format("quantizer.{}sample.{}", way, index)); ++index) {
      const std::string name = format("{}{}", way, index);
      const std::string stage = format("quantizer.{}sample.{}", way, index);
      way == "up" ? transposed_convolution(name, stage + ".0", 1) : convolution(name, stage + ".0");
      convnext(name + ".cnx", stage + ".1");
    }
    transformer(transformer_name, format("quantizer.{}_module", transformer_name));
  }

  void quantisers() {
    std::vector<Codebook> codebooks;
    std::string module = "quantizer.semantic_quantizer.quantizers.0";
    const Shape width = find(module + ".out_proj.bias", {-1}).stored.shape;
    do {
      const std::string name = format("vq{}", codebooks.size());
      const StridedTensor& codes = find(module + ".codebook.weight", {-1, -1});
      const Weight narrowing = weight_of(module + ".in_proj");
      weights_.define(name + ".in_w", narrowing.values.stored.name, [=] { return narrowing.open(); });
      copy(name + ".in_b", module + ".in_proj.bias");
      weights_.define(name + ".codebook_n", codes.stored.name,
                      [codes] { return with_lengths(as_matrix(codes)); });
      codebooks.push_back({codes, weight_of(module + ".out_proj", {width[0], codes.stored.shape[1], 1}),
                           find(module + ".out_proj.bias", width)});
      module = format("quantizer.quantizer.quantizers.{}", codebooks.size() - 1);
    } while (has_module(module));
    weights_.define("rvq.table", codebooks[0].projection.values.stored.name, [codebooks] {
      std::vector<SharedSource> parts(codebooks.size());
      std::ranges::transform(codebooks, parts.begin(), &Codebook::open);
      return stacked(std::move(parts));
    });
  }

  const StridedTensors& tensors_;
  const std::string& path_;
  CodecWeights& weights_;
};

}  // namespace

void define_from_official(const StridedTensors& tensors, const std::string& path, CodecWeights& weights) {
  Translator(tensors, path, weights).run();
}

}  // namespace treadle
