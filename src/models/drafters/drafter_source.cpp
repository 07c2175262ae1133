#include "models/drafters/drafter_source.h"

#include <algorithm>

#include "models/drafters/parts.h"

namespace treadle {
namespace {

// A drafter's rows lag behind the target's by up to two rounds.
constexpr int kWindowSlack = 2 * kMaxReplaySpanRows;

/// Null for a whole model.
const DrafterFamily* family_of(const Config& config) {
  const std::string type = config.text(config.spelling({"speculators_model_type", "model_type"}), "");
  if (type == "qwen3_5_mtp") return &kQwenMtp;
  if (type == "gemma4_assistant" || type == "gemma4_unified_assistant") return &kGemma4Assistant;
  if (type == "eagle3") return &kEagle3;
  if (config.has("speculators_model_type") || type.ends_with("_mtp") || type.ends_with("_assistant"))
    throw Misfit(fmt::format("drafters of the type '{}' are not supported", type));
  if (config.has("dflash_config")) return &kDFlash;
  // The other layout of EAGLE-3 calls itself a Llama.
  return config.has("draft_vocab_size") || config.has("eagle_config") ? &kEagle3 : nullptr;
}

bool same_shape(const Config& one, const Config& other) {
  return std::ranges::all_of(std::array{"hidden_size", "num_hidden_layers"},
                             [&](const char* key) { return one.json()[key] == other.json()[key]; });
}

}  // namespace

bool has_mtp_head(const Checkpoint& checkpoint) {
  return checkpoint.has("mtp.pre_fc_norm_hidden.weight");
}

std::optional<DrafterSource> DrafterSource::open(const std::string& folder, const Config& target,
                                                 std::optional<bool> wanted) {
  auto checkpoint = std::make_unique<Checkpoint>(folder);
  const DrafterFamily* family = family_of(checkpoint->config());
  if (family == nullptr) {
    if (!has_mtp_head(*checkpoint) || !wanted.value_or(same_shape(checkpoint->config(), target)))
      return std::nullopt;
    family = &kQwenMtp;
  }
  std::optional<StoredTensor> table;
  checkpoint->rename([&](const std::string& name) -> std::string {
    if (name != family->token_table) return name;
    table = checkpoint->find(name);
    return "";
  });
  family->adapt(*checkpoint);
  Config config = checkpoint->config();
  return DrafterSource(*family, std::move(config), std::move(checkpoint), std::move(table));
}

DrafterSource DrafterSource::random(const Config& target, std::optional<Quantisation> quantisation) {
  const int width = target.size("hidden_size");
  Json config = Json::parse(R"({
      "num_hidden_layers": 5, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
      "rope_theta": 1e6, "block_size": 16, "dflash_config": {"mask_token_id": 0}})");
  config.set("hidden_size", width);
  config.set("intermediate_size", 3 * width);
  config.set("vocab_size", target.size("vocab_size"));
  return {kDFlash, Config(std::move(config), "the random drafter"),
          std::make_unique<RandomWeights>(quantisation)};
}

std::string_view DrafterSource::kind() const {
  return family_->kind;
}

void DrafterSource::attach(LoadedNetwork& target, const Config& target_config, Backend& backend) const {
  const DraftParts parts{config_,         Weights(*store_, backend, target.parameters),
                         token_table_,    target_config,
                         *target.network, target.cache,
                         backend};
  parts.expect("vocab_size", target.network->shape().vocabulary, "vocabulary");
  target.drafter = family_->build(parts);
  target.cache.add_slack(kWindowSlack);
}

}  // namespace treadle
