// Mistral 3's image encoder, which takes an image whole and marks where each of its rows ends.

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "layers/computed_matrix.h"
#include "layers/mlp.h"
#include "layers/rope.h"
#include "layers/tower.h"
#include "models/decoder.h"
#include "models/encoders/towers.h"

namespace treadle {
namespace {

constexpr float kEpsilon = 1e-5F;

/// Rows and columns take the frequencies of an ordinary RoPE in turn.
Rope rope_of(const Config& vision, int head_dim, const Weights& tower) {
  const double theta =
      vision.child("rope_parameters").positive("rope_theta", vision.positive("rope_theta", 1e4));
  RopeTable table = RopeTable::axial(head_dim, theta);
  for (float& frequency : std::span(table.frequencies).last(head_dim / 4))
    frequency *= static_cast<float>(std::pow(theta, -2.0 / head_dim));
  return table.upload(tower);
}

std::vector<TowerBlock> blocks_of(const Config& vision, const Weights& tower) {
  const int width = vision.size("hidden_size");
  AttentionOp op = tower_attention(vision, "num_attention_heads", width);
  check_axial_heads(vision, "num_attention_heads", op.kv.head_dim);
  op.rope = rope_of(vision, op.kv.head_dim, tower);
  std::vector<TowerBlock> blocks;
  for (int index = 0; index < layer_count(vision); ++index) {
    const Weights layer = tower["transformer.layers"][index];
    blocks.push_back(TowerBlock::of(
        layer["attention"], "o_proj", op, layer["attention_norm"].rms_norm(width, kEpsilon),
        {Mlp::gated(vision, layer["feed_forward"], layer["ffn_norm"].rms_norm(width, kEpsilon))}));
  }
  return blocks;
}

PatchMerger merger_of(const Config& model, int width, int members, const Weights& weights) {
  // The stored matrix expects a group's patches interleaved, channel by channel.
  std::vector<int> order(static_cast<size_t>(members) * width);
  for (int column = 0; column < members * width; ++column)
    order[column] = column % width * members + column / width;
  const Linear merge(load_reordered(weights["patch_merger.merging_layer"], width, order), {});
  const int outputs = model.size("hidden_size");
  const bool bias = model.flag("multimodal_projector_bias", false);
  const Mlp mlp(
      Linear({{weights["linear_1"], outputs}}, width,
             {.activation = activation_of(model, "projector_hidden_act", "gelu"), .needs_bias = bias}),
      Linear({{weights["linear_2"], outputs}}, outputs, {.needs_bias = bias}));
  return {weights["norm"].rms_norm(width, static_cast<float>(model.number("rms_norm_eps", 1e-6))),
          [=](Step& step, const Tensor& groups, const Destination& result) {
            mlp(step, merge(step, groups), result);
          }};
}

ImageSize largest_size(const Config& processor) {
  const Config size = processor.child("size");
  if (size.has("width") && !size.has("longest_edge")) return {size.size("width"), size.size("height")};
  const int side = size.size("longest_edge", 1024);
  return {side, side};
}

class Pixtral : public Encoder {
 public:
  Pixtral(const Config& model, const Config& vision, const ProcessorConfig& processor, const Weights& weights)
      : Encoder(traits_of(model, vision)),
        shape_{vision.size_within("patch_size", 1, 256), model.size_within("spatial_merge_size", 1, 16)},
        largest_(largest_size(processor.images)),
        filter_(filter_of(processor.images, ResizeFilter::bicubic)),
        levels_(processor.images, kClipMean, kClipDeviation),
        row_end_(processor.general.text("image_break_token", "[IMG_BREAK]")),
        image_end_(processor.general.text("image_end_token", "[IMG_END]")),
        embedding_(patch_projection(weights["vision_tower.vision_model.patch_conv"],
                                    vision.size("hidden_size"), shape_.size)),
        first_norm_(weights["vision_tower.vision_model.ln_pre"].rms_norm(embedding_.outputs(), kEpsilon)),
        blocks_(blocks_of(vision, weights["vision_tower.vision_model"])),
        merger_(merger_of(model, embedding_.outputs(), shape_.group * shape_.group,
                          weights["multi_modal_projector"])) {
    check_resizes(processor.images);
    check_agrees(processor.general, "patch_size", shape_.size);
    check_agrees(processor.general, "spatial_merge_size", shape_.group);
  }

  MediaLayout lay_out(std::string_view bytes, const MediaLimits& limits) const override {
    const auto [width, height] = fitted(image_size(bytes, limits));
    MediaLayout layout;
    for (int top = 0; top < height; top += token_side()) {
      layout.parts.push_back({.token = traits().placeholder, .count = width / token_side()});
      layout.parts.push_back({top + token_side() < height ? row_end_ : image_end_});
    }
    return layout;
  }

  EncoderInput prepare(std::string_view bytes, const MediaLimits& limits) const override {
    const Image image = decode_image(bytes, limits);
    return resized_input(image, fitted({image.width, image.height}), filter_);
  }

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    const Patches& patches = work.keep(Patches(input.images, shape_));
    const Tensor hidden = work.take(patches.count(), embedding_.outputs());
    work.add({hidden.rows, 3.0 * shape_.size * shape_.size * hidden.cols,
              [this, &patches, hidden](Step& step, Piece piece) {
                const Tensor rows = piece.of(hidden);
                embedding_(step, levels_.upload(step, patches, piece), {rows});
                step.backend().elementwise({.input = rows, .norm = first_norm_, .output = rows});
              }});
    plan_tower(work, blocks_, patches, hidden);
    merger_.plan(work, patches, hidden, outputs[0]);
  }

 private:
  static EncoderTraits traits_of(const Config& model, const Config& vision) {
    const int32_t token = token_of(model, "image_token_index");
    return {.marker = token,
            .placeholder = token,
            .width = model.size("hidden_size"),
            .scratch_width = tower_scratch_width(vision)};
  }

  int token_side() const { return shape_.size * shape_.group; }

  /// Shrinks what is too large, and then stretches each side to whole tokens.
  ImageSize fitted(ImageSize given) const {
    const double excess = std::max({1.0, static_cast<double>(given.width) / largest_.width,
                                    static_cast<double>(given.height) / largest_.height});
    const auto fit = [&](int side) {
      return round_up(std::max(1, static_cast<int>(side / excess)), token_side());
    };
    return {fit(given.width), fit(given.height)};
  }

  Patches::Shape shape_;
  ImageSize largest_;
  ResizeFilter filter_;
  PixelLevels levels_;
  std::string row_end_;
  std::string image_end_;
  Linear embedding_;
  Norm first_norm_;
  std::vector<TowerBlock> blocks_;
  PatchMerger merger_;
};

void build(const Config& config, const ProcessorConfig& processor, const Weights& weights,
           Encoders& encoders) {
  const Config model = config.with_defaults(
      R"({"image_token_index": 10, "spatial_merge_size": 2, "vision_feature_layer": -1})");
  if (model.list("vision_feature_layer") != Json::Array{-1})
    model.reject("vision_feature_layer", "must be -1, which is the tower's last block");
  const Config vision = config.child("vision_config").with_defaults(R"({
      "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
      "patch_size": 16, "hidden_act": "gelu"})");
  encoders.images = std::make_shared<Pixtral>(model, vision, processor, weights);
}

void adapt(Checkpoint& checkpoint) {
  nest_vision_model(checkpoint);
  adapt_kernel(checkpoint, "vision_tower.vision_model.patch_conv.weight");
}

}  // namespace

const Towers kPixtralTowers{build, adapt};

}  // namespace treadle
