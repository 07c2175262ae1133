// Gemma 3's image encoder, which squeezes every image into one square for SigLIP.

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "layers/computed_matrix.h"
#include "models/encoders/siglip.h"
#include "models/encoders/towers.h"

namespace treadle {
namespace {

/// The side, in patches, of what is averaged into one token.
int group_of(const Config& model, int patches) {
  const int tokens = model.size("mm_tokens_per_image");
  const int side = static_cast<int>(std::sqrt(tokens));
  if (side * side != tokens || patches % side != 0)
    model.reject("mm_tokens_per_image", fmt::format("must be the square of a divisor of {}", patches));
  return patches / side;
}

Linear projector_of(const Config& vision, const Weights& weights, int outputs) {
  const int width = vision.size("hidden_size");
  std::vector<float> norm = weights.values("mm_soft_emb_norm.weight", width);
  for (float& value : norm) value += 1;
  const std::vector<float> stored = weights.array("mm_input_projection_weight", {width, outputs});
  std::vector<float> matrix(stored.size());
  for (size_t index = 0; index < matrix.size(); ++index)
    matrix[index] = stored[index % width * outputs + index / width];
  return {Projection{load_computed(weights, outputs, std::move(matrix))},
          weights.rms_norm(norm, static_cast<float>(vision.positive("layer_norm_eps", 1e-6)))};
}

class Gemma3Vision : public Encoder {
 public:
  Gemma3Vision(const Config& model, const Config& vision, const ProcessorConfig& processor,
               const Weights& weights)
      : Encoder({.marker = token_of(model, "boi_token_index"),
                 .placeholder = token_of(model, "image_token_index"),
                 .width = model.size("hidden_size"),
                 .scratch_width = tower_scratch_width(vision),
                 .sight = EncoderTraits::Sight::in_all_layers}),
        closer_(token_of(model, "eoi_token_index")),
        tower_(vision, weights["vision_tower.vision_model"],
               PixelLevels(processor.images, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5})),
        group_(group_of(model, tower_.side())),
        tokens_(model.size("mm_tokens_per_image")),
        pixels_(vision.size("image_size")),
        filter_(filter_of(processor.images, ResizeFilter::bilinear)),
        lines_(tower_.side()) {
    check_resizes(processor.images);
    check_agrees(processor.general, "image_seq_length", tokens_);
    for (const char* side : {"width", "height"}) check_agrees(processor.images.child("size"), side, pixels_);
    if (processor.images.flag("do_pan_and_scan", false))
      processor.images.reject("do_pan_and_scan", "is not supported; set it to false");
    std::iota(lines_.begin(), lines_.end(), 0);
    const Linear projector = projector_of(vision, weights["multi_modal_projector"], traits().width);
    merger_ = {tower_.final_norm(), [projector, width = tower_.width()](Step& step, const Tensor& groups,
                                                                        const Destination& result) {
                 projector(step, mean_of_patches(step, groups, width), result);
               }};
  }

  MediaLayout lay_out(std::string_view bytes, const MediaLimits& limits) const override {
    image_size(bytes, limits);  // Only for its checks.
    return {{{"\n\n"},
             {.token = traits().marker},
             {.token = traits().placeholder, .count = tokens_},
             {.token = closer_},
             {"\n\n"}}};
  }

  EncoderInput prepare(std::string_view bytes, const MediaLimits& limits) const override {
    return resized_input(decode_image(bytes, limits), {pixels_, pixels_}, filter_);
  }

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    const Patches& patches = work.keep(Patches(input.images, {tower_.patch_size(), group_}));
    merger_.plan(work, patches, tower_.plan(work, patches, lines_), outputs[0]);
  }

 private:
  int32_t closer_;
  Siglip tower_;
  int group_;
  int tokens_;
  int pixels_;
  ResizeFilter filter_;
  std::vector<int> lines_;
  PatchMerger merger_;
};

void build(const Config& config, const ProcessorConfig& processor, const Weights& weights,
           Encoders& encoders) {
  const Config model = config.with_defaults(R"({
      "mm_tokens_per_image": 256, "boi_token_index": 255999, "eoi_token_index": 256000,
      "image_token_index": 262144})");
  const Config vision = config.child("vision_config").with_defaults(R"({
      "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
      "image_size": 224, "patch_size": 16})");
  encoders.images = std::make_shared<Gemma3Vision>(model, vision, processor, weights);
}

void adapt(Checkpoint& checkpoint) {
  nest_vision_model(checkpoint);
  // SigLIP's own pooling head, which Gemma never runs.
  checkpoint.rename([](const std::string& name) {
    return name.starts_with("vision_tower.vision_model.head.") ? "" : name;
  });
  adapt_kernel(checkpoint, "vision_tower.vision_model.embeddings.patch_embedding.weight");
}

}  // namespace

const Towers kGemma3Towers{build, adapt};

}  // namespace treadle
