#include "models/decoder.h"

#include <algorithm>

#include "layers/rope.h"

namespace treadle {
namespace {

constexpr int kMostLayers = 4096;

float epsilon_of(const Config& config) {
  const std::string_view key = config.spelling({"rms_norm_eps", "norm_eps"});
  const double epsilon = config.number(key, 1e-6);
  if (epsilon < 0) config.reject(key, "must not be negative");
  return static_cast<float>(epsilon);
}

}  // namespace

Decoder::Decoder(const Config& config, const Weights& weights, std::string_view stack)
    : config_(config),
      weights_(weights),
      stack_(weights[stack]),
      heads_(AttentionShape::of(config)),
      shape_{layer_count(config), heads_.width, config.size("vocab_size"), trained_context(config)},
      epsilon_(epsilon_of(config)) {}

Rope Decoder::rope() const {
  return RopeTable::of(config_, heads_.kv.head_dim).upload(weights_);
}

Vocabulary Decoder::vocabulary(std::string_view final_norm) const {
  return Vocabulary::load(config_, shape_.width, stack_["embed_tokens"], weights_["lm_head"],
                          norm(stack_[final_norm]));
}

std::vector<Block> Decoder::blocks(BlockMaker make) const {
  std::vector<Block> blocks;
  blocks.reserve(shape_.layers);
  for (int index = 0; index < shape_.layers; ++index) blocks.push_back(make(stack_["layers"][index], index));
  return blocks;
}

int layer_count(const Config& config) {
  return config.size_within("num_hidden_layers", 1, kMostLayers);
}

bool lists_layer(const Config& config, std::string_view key, int layer) {
  const Json::Array layers = config.list(key);
  if (!std::ranges::all_of(layers, &Json::is_integer)) config.reject(key, "must be a list of layer numbers");
  return std::ranges::find(layers, Json(layer)) != layers.end();
}

Config with_layer_pattern(const Config& config, std::string_view usual, const std::string& period_key,
                          int default_period) {
  Json::Array types = config.list("layer_types");
  if (!types.empty()) {
    const auto first_full = std::ranges::find(types, Json("full_attention"));
    return config.with(period_key, first_full - types.begin() + 1);
  }
  const int period = config.size(period_key, default_period);
  for (int layer = 1; layer <= layer_count(config); ++layer)
    types.emplace_back(layer % period == 0 ? "full_attention" : usual);
  return config.with(period_key, period).with("layer_types", types);
}

Config with_rope_parameters(const Config& config) {
  Config parameters = config.child(config.spelling({"rope_scaling", "rope_parameters"}));
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (config.has(key) && !parameters.has(key)) parameters = parameters.with(key, config.json()[key]);
  }
  if (!parameters.has("type")) parameters = parameters.with_default("rope_type", "default");
  return config.with("rope_parameters", parameters.json());
}

Config with_mrope(const Config& config, const Json& sections, bool interleaved) {
  const Json stated = config.json()["rope_parameters"]["mrope_section"];
  Config parameters = with_rope_parameters(config).child("rope_parameters");
  const std::string type = parameters.text(parameters.spelling({"rope_type", "type"}));
  parameters = parameters.with("rope_type", type == "mrope" ? "default" : type)
                   .with_default("mrope_section", stated.is_null() ? sections : stated)
                   .with("mrope_interleaved", interleaved);
  return config.with("rope_parameters", parameters.json());
}

}  // namespace treadle
