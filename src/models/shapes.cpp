#include "models/shapes.h"

#include "core/error.h"

namespace treadle {
namespace {

constexpr std::pair<std::string_view, std::string_view> kShapes[] = {
    {"qwen3-0.6b", R"({
      "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072,
      "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
      "tie_word_embeddings": true, "rope_theta": 1e6, "max_position_embeddings": 40960})"},
    {"qwen3-8b", R"({
      "model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288,
      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
      "tie_word_embeddings": false, "rope_theta": 1e6, "max_position_embeddings": 40960})"},
};

}  // namespace

Config config_of_shape(const std::string& name) {
  std::string known;
  for (const auto& [shape, json] : kShapes) {
    if (shape == name) return Config::of_model(Json::parse(json), name);
    known += fmt::format("{}{}", known.empty() ? "" : ", ", shape);
  }
  fail("unknown shape '{}'; use one of: {}", name, known);
}

}  // namespace treadle
