#include "models/gemma4.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkpoint/module_name.h"
#include "layers/moe.h"
#include "layers/per_layer_embedding.h"
#include "layers/rope.h"
#include "models/encoders/towers.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

class WithPerLayerEmbedding : public Transformer {
 public:
  WithPerLayerEmbedding(const NetworkShape& shape, const Vocabulary& vocabulary, std::vector<Block> blocks,
                        PerLayerEmbedding embedding)
      : Transformer(shape, vocabulary, std::move(blocks)), embedding_(std::move(embedding)) {}

  void forward(Step& step, const Tensor& hidden) const override {
    const Arena::Scope scope(step.arena());
    embed(step, hidden);
    step.keep_features(-1, hidden);
    const Tensor slices = embedding_.slices(step, hidden);
    for (int index = 0; index < shape().layers; ++index) {
      block(index)(step, hidden);
      embedding_.add_to(step, index, slices, hidden);
      step.tap(index, hidden);
    }
  }

 private:
  PerLayerEmbedding embedding_;
};

int first_sharing_layer(const Config& config) {
  return layer_count(config) - config.count("num_kv_shared_layers", 0);
}

/// All of them, or when kernels are being verified the last of each kind. Those include the layers whose keys
/// later ones share.
std::vector<int> layers_to_run(const Config& config) {
  std::vector<int> all(layer_count(config));
  std::iota(all.begin(), all.end(), 0);
  if (!config.flag("treadle_one_layer_of_each_kind", false)) return all;
  const auto kind_of = [&](int index) {
    return std::pair(has_layer_type(config, index, "sliding_attention"),
                     index >= first_sharing_layer(config));
  };
  std::vector<int> last_of_kind;
  for (const int index : all) {
    std::erase_if(last_of_kind, [&](int earlier) { return kind_of(earlier) == kind_of(index); });
    last_of_kind.push_back(index);
  }
  return last_of_kind;
}

/// Makes the attention of the sliding layers, or of the full ones, which have heads of another shape.
class AttentionMaker {
 public:
  AttentionMaker(const Config& config, const Decoder& decoder, std::string_view type)
      : config_(config), decoder_(decoder), heads_(decoder.heads()) {
    if (type == "full_attention") {
      common_.keys_are_values = config.flag("attention_k_eq_v", false);
      heads_.kv.head_dim = config.size_within("global_head_dim", 2, 512);
      if (common_.keys_are_values)
        heads_.kv.heads = config.size("num_global_key_value_heads", heads_.kv.heads);
      heads_.check(config, "num_attention_heads");
    }
    const int head_dim = heads_.kv.head_dim;
    const Weights& weights = decoder.stack();
    common_.rope =
        RopeTable::of(config, config.child("rope_parameters").child(type), head_dim).upload(weights);
    common_.value_norm = weights.rms_norm(std::vector<float>(head_dim, 1), decoder.epsilon());
    common_.scale = 1;
    common_.needs_qkv_bias = config.flag("attention_bias", false);
  }

  Attention make(const Weights& layer, int index, CacheLayout& cache) {
    const auto head_norm = [&](std::string_view name) {
      return layer["self_attn"][name].rms_norm(heads_.kv.head_dim, decoder_.epsilon());
    };
    Attention::Options options = common_;
    options.norm = decoder_.norm(layer["input_layernorm"]);
    options.query_norm = head_norm("q_norm");
    options.window = window_of(config_, index, false);
    if (index < first_sharing_layer(config_)) {
      options.key_norm = head_norm("k_norm");
    } else {
      if (!latest_)
        config_.reject("num_kv_shared_layers", "leaves a layer no earlier one of its type to share");
      options.shared_kv = latest_;
    }
    const Attention attention(heads_, layer["self_attn"], cache, options);
    latest_ = attention.slot();
    return attention;
  }

 private:
  const Config& config_;
  const Decoder& decoder_;
  AttentionShape heads_;
  Attention::Options common_;
  std::optional<KvSlot> latest_;
};

Moe moe(const Config& config, const Decoder& decoder, const Weights& layer, std::string_view experts) {
  const int width = decoder.shape().width;
  std::vector<float> router_weight = layer.values("router.scale", width);
  for (float& value : router_weight) value /= std::sqrt(static_cast<float>(width));
  Routing routing = routing_of(config, "num_experts", "top_k_experts");
  routing.normalize = true;
  routing.expert_scales = layer.upload(layer.values("router.per_expert_scale", routing.experts));
  return {config,
          layer["router.proj"],
          layer[experts],
          {.norm = decoder.norm(layer["pre_feedforward_layernorm_2"]),
           .router_norm = layer.rms_norm(router_weight, decoder.epsilon()),
           .routing = routing,
           .inner_key = config.spelling({"moe_intermediate_size", "expert_intermediate_size"})}};
}

Branch feed_forward(const Config& config, const Decoder& decoder, const Weights& layer, int index,
                    std::string_view experts) {
  const bool wide = config.flag("use_double_wide_mlp", false) && index >= first_sharing_layer(config);
  const Mlp mlp = Mlp::gated(config, layer["mlp"], decoder.norm(layer["pre_feedforward_layernorm"]),
                             config.size("intermediate_size") * (wide ? 2 : 1));
  const Norm after = decoder.norm(layer["post_feedforward_layernorm"]);
  if (!config.flag("enable_moe_block", false)) return {mlp, after};
  const Branch dense{mlp, decoder.norm(layer["post_feedforward_layernorm_1"])};
  const Branch sparse{moe(config, decoder, layer, experts),
                      decoder.norm(layer["post_feedforward_layernorm_2"])};
  const auto both = [dense, sparse](Step& step, const Tensor& input, const Destination& result) {
    dense(step, input, result);
    sparse(step, input, Destination::add_to(result.tensor));
  };
  return {both, after};
}

std::unique_ptr<Network> build(const Config& config, const Weights& given, CacheLayout& cache) {
  if (config.json()["use_bidirectional_attention"] == Json("all"))
    config.reject("use_bidirectional_attention", "marks an embedding model, which cannot generate text");
  // Per-layer embeddings add a third normalised branch to each block, which magnifies rounding.
  static constexpr std::string_view kBlocks[] = {"layers.", "per_layer"};
  const bool has_per_layer = config.count("hidden_size_per_layer_input", 0) > 0;
  const Weights weights = has_per_layer ? given.with(Precision::beyond_bf16, kBlocks) : given;
  const Decoder decoder(config, weights);
  const Vocabulary vocabulary = gemma4_vocabulary(config, decoder);
  std::optional<PerLayerEmbedding> per_layer;
  if (has_per_layer) per_layer.emplace(config, weights["model"], decoder.shape().layers, decoder.epsilon());

  const std::vector<Block> stored = gemma4_blocks(config, decoder, cache, "experts.switch_glu");
  std::vector<Block> blocks;
  for (const int index : layers_to_run(config)) {
    blocks.push_back(stored[index]);
    const Weights layer = weights["model.layers"][index];
    const float scalar = layer.values("layer_scalar", 1)[0];
    if (per_layer) {
      per_layer->add_layer(config, layer, index, scalar);
    } else {
      blocks.back().feed_forward.sum_scale = scalar;
    }
  }
  NetworkShape shape = decoder.shape();
  shape.layers = static_cast<int>(blocks.size());
  if (!per_layer) return std::make_unique<Transformer>(shape, vocabulary, std::move(blocks));
  return std::make_unique<WithPerLayerEmbedding>(shape, vocabulary, std::move(blocks), std::move(*per_layer));
}

void adapt(Checkpoint& checkpoint) {
  adapt_wrapped_names(checkpoint);
  // Published files keep the key and value weights of layers that never use them.
  const int first_sharing = first_sharing_layer(checkpoint.config());
  checkpoint.rename([&](const std::string& name) {
    const bool of_kv = name.find(".self_attn.k_") != name.npos || name.find(".self_attn.v_") != name.npos;
    return of_kv && !is_tower(name) && layer_of(name) >= first_sharing ? "" : name;
  });
}

/// Newer configs give the shape of the full layers' heads layer by layer.
Config with_global_heads(const Config& config) {
  if (!config.has("per_layer_config")) return config.with_default("global_head_dim", 512);
  const Config layers = config.child("per_layer_config");
  const auto& entries = layers.json().as_object();
  if (entries.empty()) return config.with("global_head_dim", config.size("head_dim"));
  const Config first = layers.child(entries[0].first);
  for (const auto& [layer, entry] : entries) {
    if (entry != first.json()) layers.reject(layer, "must be the same as for the other full layers");
  }
  for (const auto& [key, value] : first.json().as_object()) {
    if (key != "head_dim" && key != "num_key_value_heads") first.reject(key, "cannot differ between layers");
  }
  return config.with("global_head_dim", first.size("head_dim", config.size("head_dim")))
      .with("num_global_key_value_heads",
            first.size("num_key_value_heads", config.size("num_key_value_heads")));
}

Config complete_unified(const Config& given) {
  Config config = complete_gemma4(given.with_defaults(
      R"({"hidden_size_per_layer_input": 0, "sliding_window": 1024, "max_position_embeddings": 262144})"));
  if (!config.has("vision_config")) return config;
  // transformers works this side out, and mlx-vlm needs it stated.
  const Config vision = config.child("vision_config");
  Json json = config.json();
  json.find("vision_config")
      ->set("model_patch_size",
            int64_t{vision.size("patch_size", 16)} * vision.size("pooling_kernel_size", 3));
  return {std::move(json), config.path()};
}

constexpr QuantisationRules kRules{.routers = {".router.proj"}};

}  // namespace

Config complete_gemma4(const Config& given) {
  Config config = with_global_heads(given.with_defaults(R"({
      "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 512,
      "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
      "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 0,
      "use_double_wide_mlp": false, "final_logit_softcapping": null, "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})"));
  if (!config.list("layer_types").empty()) return config;
  Json::Array types =
      with_layer_pattern(config, "sliding_attention", "sliding_window_pattern", 6).list("layer_types");
  types.back() = "full_attention";
  return config.with("layer_types", types);
}

Vocabulary gemma4_vocabulary(const Config& config, const Decoder& decoder) {
  Vocabulary vocabulary = decoder.vocabulary();
  vocabulary.embedding_scale = std::sqrt(static_cast<float>(decoder.shape().width));
  vocabulary.logit_cap = logit_cap_of(config);
  return vocabulary;
}

std::vector<Block> gemma4_blocks(const Config& config, const Decoder& decoder, CacheLayout& cache,
                                 std::string_view experts) {
  AttentionMaker sliding(config, decoder, "sliding_attention");
  AttentionMaker full(config, decoder, "full_attention");
  return decoder.blocks([&](const Weights& layer, int index) {
    AttentionMaker& attention = has_layer_type(config, index, "sliding_attention") ? sliding : full;
    return Block{{attention.make(layer, index, cache), decoder.norm(layer["post_attention_layernorm"])},
                 feed_forward(config, decoder, layer, index, experts)};
  });
}

const Family kGemma4{build, adapt, complete_gemma4, kRules, &kGemma4Towers};
const Family kGemma4Unified{build, adapt, complete_unified, kRules, &kGemma4UnifiedTowers};

}  // namespace treadle
