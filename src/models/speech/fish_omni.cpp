// Fish Audio's Drama 3: Qwen3.5-MoE over rows of text and sound, and a tower that draws each frame's codes.

#include <fmt/core.h>

#include "checkpoint/module_name.h"
#include "models/family.h"
#include "models/qwen3_5.h"
#include "models/speech/fish_omni_names.h"
#include "models/speech/speech_network.h"

namespace treadle {
namespace {

// The config states the context of the text model that this one was made from.
constexpr int kTrainedRows = 8192;

/// Other values would load, and compute something else.
void require(const Config& config, std::string_view settings) {
  const Json required = Json::parse(settings);
  for (const auto& [key, value] : required.as_object()) {
    if (config.has(key) && config.json()[key] != value)
      config.reject(key,
                    fmt::format("is {}, but only {} is supported", config.json()[key].dump(), value.dump()));
  }
}

void check_config(const Config& config, const Config& tower) {
  require(config, R"({
      "speech_template_version": "reference-bracket-v1", "attn_output_gate": true, "use_qk_norm": true,
      "layernorm_zero_centered_gamma": true, "shared_expert_gate": true, "rotary_interleaved": false})");
  require(tower, R"({
      "decoder_type": "codebook_mtp_shared", "rotary_interleaved": true, "attention_output_gate": true,
      "layernorm_zero_centered_gamma": true, "use_moe": false, "mtp_use_swa": false})");
  if (tower.size("dim") != config.size("hidden_size")) tower.reject("dim", "must equal hidden_size");
  const std::string placement = tower.text("vq_feature_placement", "backbone_partial");
  if (placement != "backbone_partial" &&
      (placement != "mtp_shared_pre" || tower.count("vq_backbone_codebooks") > 0))
    tower.reject("vq_feature_placement",
                 "must be backbone_partial, or mtp_shared_pre with no vq_backbone_codebooks");
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Config tower = config.child("audio_decoder_config");
  check_config(config, tower);
  const SpeechAlphabet alphabet = speech_alphabet(config);
  const Decoder decoder(config, weights);
  NetworkShape shape = decoder.shape();
  shape.context = std::min(shape.context, kTrainedRows);
  const SpeechNetwork::Frames frames{.alphabet = alphabet,
                                     .tokens = std::exchange(shape.vocabulary, alphabet.candidates(0)),
                                     .code_table = weights["audio_decoder.codebook_embeddings"].load_table(
                                         alphabet.codes * alphabet.code_values, shape.width, false),
                                     .backbone_codes = tower.count("vq_backbone_codebooks")};
  if (frames.backbone_codes >= alphabet.codes)
    tower.reject("vq_backbone_codebooks", "must be below num_codebooks");

  const Norm final_norm = decoder.norm(weights["model.norm"]);
  const Vocabulary vocabulary{
      weights["model.embed_tokens"].load_table(frames.tokens, shape.width, false),
      Linear({{weights["end_lm_head"], 1}, {weights["semantic_lm_head"], alphabet.code_values}}, shape.width,
             {.norm = final_norm})};
  std::vector<Block> blocks = qwen3_5_blocks(config, decoder, cache);
  return std::make_unique<SpeechNetwork>(shape, vocabulary, std::move(blocks), frames,
                                         CodeTower(tower, weights, cache, alphabet, final_norm));
}

Config complete(const Config& given) {
  return kQwen35Moe.complete(given);
}

/// The tower magnifies every error before it, so only the routed experts get the width that was asked for,
/// and not those of the first layer, which suffer far more than the others.
std::optional<Quantisation> spare_sensitive_parts(const MatrixRole& role, const Quantisation& chosen) {
  for (const char* end : {".mlp.gate", ".shared_expert_gate", ".embed_tokens", "_embedding", "_embeddings"}) {
    if (role.module.ends_with(end)) return std::nullopt;
  }
  if (role.routed && layer_of(role.module) != 0) return chosen;
  return Quantisation{8, std::max(chosen.group_size, 32)};
}

}  // namespace

const Family kFishOmni{
    build, adapt_fish_omni, complete, {.overrule = spare_sensitive_parts, .float32_vectors = true}};

}  // namespace treadle
