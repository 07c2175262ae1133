#include "models/encoders/gemma4_media.h"

#include "models/names.h"

namespace treadle {
namespace {

Config with_tokens(const Config& config) {
  return config.with_default("eoa_token_index", config.count("eoa_token_id", 258883)).with_defaults(R"({
      "boi_token_id": 255999, "image_token_id": 258880, "eoi_token_id": 258882, "boa_token_id": 256000,
      "audio_token_id": 258881})");
}

/// Some converted checkpoints leave out the weights of one encoder, but not its config.
bool has_encoder(const Config& config, std::string_view key, const Weights& weights) {
  return config.has(key) && weights.has("embedding_projection.weight");
}

void build(const Config& config, const ProcessorConfig& processor, const Weights& weights,
           Encoders& encoders) {
  const Config model = with_tokens(config);
  if (has_encoder(model, "vision_config", weights["embed_vision"]))
    encoders.images =
        gemma4_vision_tower(model, processor.images, weights, EncoderTraits::Sight::in_sliding_layers);
  if (has_encoder(model, "audio_config", weights["embed_audio"]))
    encoders.audio = gemma4_audio_tower(model, processor, weights);
}

void build_unified(const Config& config, const ProcessorConfig& processor, const Weights& weights,
                   Encoders& encoders) {
  const Config model = with_tokens(config).with_default("use_bidirectional_attention", "vision");
  if (has_encoder(model, "vision_config", weights["embed_vision"]))
    encoders.images = gemma4_vision_embedder(model, processor.images, weights);
  if (has_encoder(model, "audio_config", weights["embed_audio"]))
    encoders.audio = gemma4_audio_embedder(model, processor.audio, weights);
}

void build_diffusion(const Config& config, const ProcessorConfig& processor, const Weights& weights,
                     Encoders& encoders) {
  const Weights encoder = weights["model.encoder"];
  if (!has_encoder(config, "vision_config", encoder["embed_vision"])) return;
  encoders.images = gemma4_vision_tower(with_tokens(config), processor.images, encoder,
                                        EncoderTraits::Sight::in_all_layers);
}

void adapt(Checkpoint& checkpoint) {
  const std::string layer = "audio_tower.subsample_conv_projection.layer";
  adapt_kernel(checkpoint, layer + "0.conv.weight", 1);
  if (const std::string first = layer + "0.conv.weight";
      checkpoint.has(first) && !checkpoint.find(first).shape.empty())
    adapt_kernel(checkpoint, layer + "1.conv.weight", static_cast<int>(checkpoint.find(first).shape[0]));
  adapt_convolutions(checkpoint, ".depthwise_conv1d.weight");
}

/// transformers can also save the names that it uses in memory, which are not the published ones.
void adapt_unified(Checkpoint& checkpoint) {
  const std::string vision = "embed_vision.";
  const std::string inner = vision + "multimodal_embedder.";
  checkpoint.rename([&](const std::string& name) {
    if (name.starts_with(inner)) return vision + name.substr(inner.size());
    const bool published = !name.starts_with(vision) || name.starts_with(vision + "embedding_projection.");
    return published ? name : "vision_embedder." + name.substr(vision.size());
  });
}

}  // namespace

EncoderTraits gemma4_traits(const Config& model, std::string_view token_key, int scratch_width) {
  const int32_t token = token_of(model, token_key);
  return {.marker = token,
          .placeholder = token,
          .width = model.size("hidden_size"),
          .scratch_width = scratch_width,
          .stand_in = model.has("pad_token_id") ? token_of(model, "pad_token_id") : 0};
}

Linear gemma4_projection(const Config& model, const Config& encoder, const Weights& weights, int inputs) {
  const auto epsilon = static_cast<float>(encoder.positive("rms_norm_eps", 1e-6));
  const Norm norm = weights.rms_norm(std::vector<float>(inputs, 1), epsilon);
  return {
      {{at_encoder_end(weights["embedding_projection"]), model.size("hidden_size")}}, inputs, {.norm = norm}};
}

Weights at_encoder_end(const Weights& module) {
  return module.with(Precision::full);
}

Weights within_encoder(const Weights& layers) {
  // Where every op's result is rounded too, even bfloat16 inputs add too much.
  return layers.with(layers.activation_type() == DType::f32 ? Precision::beyond_int8
                                                            : Precision::beyond_bf16);
}

const Towers kDiffusionGemmaTowers{build_diffusion, adapt};
const Towers kGemma4Towers{build, adapt};
const Towers kGemma4UnifiedTowers{build_unified, adapt_unified};

}  // namespace treadle
