// The image encoder of Idefics3 and SmolVLM, which sees an image as square tiles and then once more as a
// whole.

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "models/encoders/siglip.h"
#include "models/encoders/towers.h"

namespace treadle {
namespace {

constexpr int kLongestSide = 4096;
constexpr std::string_view kFence = "<fake_token_around_image>";

/// The size with the same proportions whose longer side is given, as transformers rounds it.
ImageSize with_longer_side(ImageSize size, int side, int multiple_of_shorter) {
  const double ratio = static_cast<double>(size.width) / size.height;
  const bool wide = size.width >= size.height;
  const int shorter =
      std::max(1, round_up(static_cast<int>(wide ? side / ratio : side * ratio), multiple_of_shorter));
  return wide ? ImageSize{side, shorter} : ImageSize{shorter, side};
}

Image tile_of(const Image& image, int left, int top, int side) {
  Image tile = Image::black(side, side);
  for (int y = 0; y < side; ++y)
    std::copy_n(image.row(top + y) + ptrdiff_t{Image::kChannels} * left, tile.row_bytes(), tile.row(y));
  return tile;
}

/// Each of so many patches takes the table's line in which it starts. Float32 rounding decides at the edges,
/// as it does in transformers.
std::vector<int> table_lines(int patches, int side) {
  std::vector<int> lines(patches);
  for (int index = 0; index < patches; ++index) {
    const float start = static_cast<float>(index) * (1 / static_cast<float>(patches));
    for (int edge = 1; edge < side; ++edge)
      lines[index] += static_cast<float>(static_cast<double>(edge) / side) <= start ? 1 : 0;
  }
  return lines;
}

class Idefics3Vision : public Encoder {
 public:
  Idefics3Vision(const Config& model, const Config& vision, const Config& processor, const Weights& weights)
      : Encoder({.marker = token_of(model, "image_token_id"),
                 .placeholder = token_of(model, "image_token_id"),
                 .width = model.size("hidden_size"),
                 .scratch_width = tower_scratch_width(vision)}),
        tower_(vision, weights["vision_model"], PixelLevels(processor, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5})),
        group_(model.size_within("scale_factor", 1, 16)),
        merger_{tower_.final_norm(), Linear({{weights["connector.modality_projection.proj"], traits().width}},
                                            group_ * group_ * tower_.width(), {})},
        filter_(filter_of(processor, ResizeFilter::lanczos)),
        splits_(processor.flag("do_image_splitting", true)),
        longer_side_(processor.flag("do_resize", true) ? processor.child("size").size("longest_edge", 4 * 364)
                                                       : 0),
        tile_(processor.child("max_image_size").size("longest_edge", 364)),
        lines_(table_lines(std::min(tile_, kLongestSide) / tower_.patch_size(), tower_.side())) {
    if (tile_ > kLongestSide || lines_.empty() || lines_.size() % group_ != 0)
      processor.reject("max_image_size",
                       "must hold a number of patches that config.json's scale_factor divides");
  }

  MediaLayout lay_out(std::string_view bytes, const MediaLimits& limits) const override {
    const ImageSize size = tiled_size(scaled_size(image_size(bytes, limits)));
    const int side = static_cast<int>(lines_.size()) / group_;
    MediaLayout layout;
    const auto add_tile = [&](std::string_view label) {
      layout.parts.push_back({fmt::format("{}<{}>", kFence, label)});
      layout.parts.push_back({.token = traits().placeholder, .count = side * side});
    };
    if (size != ImageSize{tile_, tile_}) {
      for (int row = 1; row <= size.height / tile_; ++row) {
        for (int column = 1; column <= size.width / tile_; ++column)
          add_tile(fmt::format("row_{}_col_{}", row, column));
        layout.parts.push_back({"\n"});
      }
      layout.parts.push_back({"\n"});
    }
    add_tile("global-img");
    layout.parts.push_back({std::string(kFence)});
    return layout;
  }

  EncoderInput prepare(std::string_view bytes, const MediaLimits& limits) const override {
    Image image = decode_image(bytes, limits);
    const ImageSize scaled = scaled_size({image.width, image.height});
    for (const auto [width, height] : {scaled, tiled_size(scaled)})
      image = resize(image, width, height, filter_);
    EncoderInput input;
    for (int top = 0; top < image.height; top += tile_) {
      for (int left = 0; left < image.width; left += tile_)
        input.images.push_back(tile_of(image, left, top, tile_));
    }
    if (input.images.size() > 1) input.images.push_back(resize(image, tile_, tile_, filter_));
    return input;
  }

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    const Patches& patches = work.keep(Patches(input.images, {tower_.patch_size(), group_}));
    merger_.plan(work, patches, tower_.plan(work, patches, lines_), outputs[0]);
  }

 private:
  ImageSize scaled_size(ImageSize given) const {
    if (longer_side_ == 0) return given;
    const ImageSize scaled = with_longer_side(given, longer_side_, 2);
    return std::max(scaled.width, scaled.height) > kLongestSide ? with_longer_side(scaled, kLongestSide, 1)
                                                                : scaled;
  }

  ImageSize tiled_size(ImageSize scaled) const {
    if (!splits_) return {tile_, tile_};
    const ImageSize size =
        with_longer_side(scaled, round_up(std::max(scaled.width, scaled.height), tile_), 1);
    return {round_up(size.width, tile_), round_up(size.height, tile_)};
  }

  Siglip tower_;
  int group_;
  PatchMerger merger_;
  ResizeFilter filter_;
  bool splits_;
  int longer_side_;  // 0 leaves the size as it is.
  int tile_;
  std::vector<int> lines_;
};

void build(const Config& config, const ProcessorConfig& processor, const Weights& weights,
           Encoders& encoders) {
  const Config vision = config.child("vision_config").with_defaults(R"({
      "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
      "image_size": 224, "patch_size": 32})");
  encoders.images = std::make_shared<Idefics3Vision>(config, vision, processor.images, weights);
}

void adapt(Checkpoint& checkpoint) {
  adapt_kernel(checkpoint, "vision_model.embeddings.patch_embedding.weight");
}

}  // namespace

const Towers kIdefics3Towers{build, adapt};

}  // namespace treadle
