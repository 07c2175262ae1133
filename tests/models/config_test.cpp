#include <filesystem>
#include <fstream>
#include <numeric>

#include "backend/planning_backend.h"
#include "core/error.h"
#include "models/shapes.h"
#include "support/goldens.h"
#include "support/support.h"

namespace treadle {
namespace {

class Configs : public testing::Test {
 protected:
  /// Builds a golden's model with one key of its text model changed.
  void build(const std::string& golden, const std::string& key, const Json& value) {
    const std::string copy = scratch_ / std::filesystem::path(golden).filename().string();
    if (!path_exists(copy)) std::filesystem::copy(golden, copy);
    Json config = read_json_file(golden + "/config.json");
    text_of(config).set(key, value);
    std::filesystem::remove(copy + "/config.json");
    std::ofstream(copy + "/config.json") << config.dump();
    const TestModel model(planner_, copy);
  }

  static Json& text_of(Json& config) {
    return config["text_config"].is_object() ? *config.find("text_config") : config;
  }

  TemporaryFolder scratch_;
  std::unique_ptr<Backend> backend_ = open_backend("reference");
  PlanningBackend planner_{*backend_};
};

TEST_F(Configs, AnyOddValueLoadsOrGivesAnErrorOfOneLine) {
  const Json odd = Json::parse(R"([null, 0, -1, 1, 3, 268435456, "x", [], ["x"], {}])");
  for (const std::string& golden : committed_golden_folders()) {
    Json config = read_json_file(golden + "/config.json");
    for (const auto& [key, given] : text_of(config).as_object()) {
      for (const Json& value : odd.as_array()) {
        try {
          build(golden, key, value);
        } catch (const Error& error) {
          const std::string_view message = error.what();
          EXPECT_TRUE(message.starts_with(scratch_.path()) && message.find('\n') == message.npos)
              << golden << " with " << key << " = " << value.dump() << ": " << message;
        }
      }
    }
  }
}

TEST_F(Configs, WhatTheOpsCannotRunIsRefusedByName) {
  const std::tuple<const char*, const char*, Json> cases[] = {
      {"qwen3_5", "linear_key_head_dim", 24},
      {"qwen3_5", "linear_value_head_dim", 272},
      {"qwen3_5", "linear_num_value_heads", 3},
      {"qwen3_5", "linear_conv_kernel_dim", 9},
      {"qwen3_moe", "num_experts", 1025},
      {"qwen3_moe", "num_experts_per_tok", 5},
      {"glm4_moe", "n_group", 3},
      {"glm4_moe", "n_group", 8},
      {"glm4_moe", "topk_group", 5},
      {"afmoe", "score_func", "tanh"},
      {"gemma3", "attn_logit_softcapping", 50},
      {"gemma4", "global_head_dim", 1024},
      {"gemma4", "num_kv_shared_layers", 4},
      {"gemma4", "vocab_size_per_layer_input", 100},
      {"gemma4", "use_bidirectional_attention", "all"},
      {"gpt_oss", "swiglu_alpha", 1},
      {"lfm2", "conv_L_cache", 1},
      {"ministral3", "model_type", "mistral4"},
      {"bailing_moe_linear", "group_norm_size", 3},
      {"bailing_moe_linear", "linear_silu", true},
  };
  for (const auto& one : cases) {
    const char* key = std::get<1>(one);
    EXPECT_TRUE(fails_with([&] { build(golden_folder(std::get<0>(one)), key, std::get<2>(one)); }, {key}));
  }
}

TEST_F(Configs, ShapesHaveTheSizesThatTheirNamesSay) {
  struct Size {
    const char* shape;
    double billions;
    double read_in_a_step;
  };
  for (const auto [shape, billions, read] :
       {Size{"qwen3-30b-a3b", 30.5, 3.0}, Size{"qwen3.5-0.8b", 0.75, 0.75},
        Size{"qwen3.5-35b-a3b", 34.7, 2.9}, Size{"gemma4-e4b", 7.5, 4.6},
        Size{"gemma4-26b-a4b", 25.2, 3.8}}) {
    RandomWeights weights(std::nullopt);
    const LoadedNetwork model(config_of_shape(shape), weights, planner_);
    EXPECT_NEAR(static_cast<double>(model.parameters.count) / 1e9, billions, 0.05) << shape;
    EXPECT_NEAR(static_cast<double>(model.parameters.step_bytes) / 2e9, read, 0.05) << shape;
  }
}

TEST_F(Configs, AGemmaThatSharesKeysCanRunOneLayerOfEachKind) {
  RandomWeights weights(std::nullopt);
  const Config config = config_of_shape("gemma4-e4b").with("treadle_one_layer_of_each_kind", true);
  EXPECT_EQ(LoadedNetwork(config, weights, planner_).network->shape().layers, 4);
}

TEST_F(Configs, RandomWeightsSpreadTokensOverTheExperts) {
  std::vector<int32_t> tokens(48);
  std::iota(tokens.begin(), tokens.end(), 0);
  for (const char* shape : {"qwen3-30b-a3b", "qwen3.5-35b-a3b", "gemma4-26b-a4b"}) {
    Config narrow = config_of_shape(shape).with("moe_intermediate_size", 16);
    for (const char* key : {"hidden_size", "intermediate_size", "vocab_size"}) narrow = narrow.with(key, 64);
    RandomWeights weights(std::nullopt);
    RoutingLog routing;
    teacher_forced_logits(*backend_, LoadedNetwork(narrow, weights, *backend_), tokens, {1000}, &routing);
    std::map<int, std::set<int32_t>> used;
    for (const auto& [place, experts] : routing.choices)
      used[place.first].insert(experts.begin(), experts.end());
    EXPECT_EQ(std::ssize(used), narrow.size("num_hidden_layers"));
    for (const auto& [layer, experts] : used) EXPECT_GE(experts.size(), 64) << shape << ", layer " << layer;
  }
}

}  // namespace
}  // namespace treadle
