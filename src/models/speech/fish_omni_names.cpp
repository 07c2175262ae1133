#include "models/speech/fish_omni_names.h"

#include <algorithm>

#include "checkpoint/drama_rs.h"
#include "core/error.h"
#include "models/names.h"
#include "models/qwen3_5.h"

namespace treadle {
namespace {

constexpr std::string_view kOfficialPrefix = "model.language_model.";

StoredTensor rows_of(const StoredTensor& whole, int64_t first, int64_t count) {
  if (whole.shape.size() != 2 || first + count > whole.shape[0])
    whole.reject(fmt::format("has the shape {}, but the config implies {} rows or more",
                             to_string(whole.shape), first + count));
  StoredTensor part = whole;
  const uint64_t row_bytes = whole.bytes / whole.shape[0];
  part.offset += first * row_bytes;
  part.bytes = count * row_bytes;
  part.shape[0] = count;
  return part;
}

void adapt_official(Checkpoint& checkpoint) {
  const SpeechAlphabet alphabet = speech_alphabet(checkpoint.config());
  const StoredTensor head = checkpoint.find("lm_head.weight");
  checkpoint.rename([](const std::string& name) -> std::string {
    if (name == "lm_head.weight") return "";
    if (!name.starts_with(kOfficialPrefix)) return name;
    const bool stacked_experts = name.ends_with("_proj");
    return "model." + name.substr(kOfficialPrefix.size()) + (stacked_experts ? ".weight" : "");
  });
  checkpoint.define("end_lm_head.weight", rows_of(head, alphabet.end_token, 1));
  checkpoint.define("semantic_lm_head.weight",
                    rows_of(head, alphabet.first_frame_token, alphabet.code_values));
  adapt_convolutions(checkpoint, ".conv1d.weight");
  add_one_to_norms(checkpoint);
}

/// Takes apart the matrices that drama-rs has fused, and renames the rest.
class DramaRsNames {
 public:
  explicit DramaRsNames(Checkpoint& checkpoint)
      : checkpoint_(checkpoint), config_(checkpoint.config()), alphabet_(speech_alphabet(config_)) {}

  void adapt() {
    map_globals();
    for (int layer = 0; layer < layer_count(config_); ++layer) map_layer(layer);
    map_tower();
    checkpoint_.rename([&](const std::string& name) { return taken_.contains(name) ? "" : name; });
  }

 private:
  struct Part {
    std::string module;
    int64_t rows = 0;  // 0 for the whole tensor.
  };

  /// The stored matrix or vector is these modules, one above the other.
  void map(const std::string& stored, const std::vector<Part>& parts) {
    const std::string from = from_ + stored;
    if (checkpoint_.has(from + ".q8")) {
      map_tensor(from + ".s", ".s", parts);
      map_tensor(from + ".q8", ".weight", parts);
    } else if (checkpoint_.has(from + ".q4")) {
      map_tensor(from + ".sm", ".sm", parts);
      map_tensor(from + ".q4", ".weight", parts);
    } else {
      map_tensor(from, ".weight", parts);
    }
  }

  void map_tensor(const std::string& stored, const std::string& member, const std::vector<Part>& parts) {
    const StoredTensor whole = checkpoint_.find(stored);
    taken_.insert(stored);
    int64_t first = 0;
    for (const auto& [module, rows] : parts)
      checkpoint_.define(to_ + module + member,
                         rows > 0 ? rows_of(whole, std::exchange(first, first + rows), rows) : whole);
    if (first > 0 && first != whole.shape[0])
      whole.reject(fmt::format("has {} rows, but the config implies {}", whole.shape[0], first));
  }

  void map_each(std::initializer_list<std::pair<const char*, std::string>> names) {
    for (const auto& [stored, module] : names) map(stored, {{module}});
  }

  void map_globals() {
    from_ = "globals.";
    map_each({{"embed_tokens", "model.embed_tokens"}, {"final_norm", "model.norm"}});
    std::vector<Part> by_token = {{"end_lm_head", 1}, {"semantic_lm_head", alphabet_.code_values}};
    if (alphabet_.end_token > alphabet_.first_frame_token) std::ranges::reverse(by_token);
    map("lm_head_cand", by_token);
    taken_.insert("globals.lm_head_cand_ids");
  }

  void map_layer(int layer) {
    from_ = fmt::format("layer{:02}.", layer);
    to_ = fmt::format("model.layers.{}.", layer);
    map_each({{"input_norm", "input_layernorm"},
              {"post_norm", "post_attention_layernorm"},
              {"moe.gate_up", "mlp.experts.gate_up_proj"},
              {"moe.down", "mlp.experts.down_proj"},
              {"moe.shared_down", "mlp.shared_expert.down_proj"}});
    map("moe.router", {{"mlp.gate", config_.size("num_experts")}, {"mlp.shared_expert_gate", 1}});
    const int inner = config_.size("shared_expert_intermediate_size");
    map("moe.shared_gate_up", {{"mlp.shared_expert.gate_proj", inner}, {"mlp.shared_expert.up_proj", inner}});
    has_layer_type(config_, layer, "linear_attention") ? map_delta_net() : map_attention();
  }

  void map_attention() {
    to_ += "self_attn.";
    const AttentionShape heads = AttentionShape::of(config_);
    map("attn.qkv", {{"q_proj", heads.query_width()},
                     {"gate_proj", heads.query_width()},
                     {"k_proj", heads.kv_width()},
                     {"v_proj", heads.kv_width()}});
    map_each({{"attn.o", "o_proj"}, {"attn.q_norm", "q_norm"}, {"attn.k_norm", "k_norm"}});
  }

  void map_delta_net() {
    to_ += "linear_attn.";
    const int64_t heads = config_.size("linear_num_value_heads");
    const int64_t values = heads * config_.size("linear_value_head_dim");
    const int64_t keys = int64_t{config_.size("linear_num_key_heads")} * config_.size("linear_key_head_dim");
    map("la.in_proj", {{"in_proj_qkv", 2 * keys + values},
                       {"in_proj_z", values},
                       {"in_proj_b", heads},
                       {"in_proj_a", heads}});
    map_each({{"la.out_proj", "out_proj"}, {"la.norm", "norm"}, {"la.conv_w", "conv1d"}});
    for (const std::string vector : {"A_log", "dt_bias"}) map_tensor(from_ + "la." + vector, "", {{vector}});
    StoredTensor taps = checkpoint_.find(to_ + "conv1d.weight");
    taps.shape.push_back(1);
    checkpoint_.define(to_ + "conv1d.weight", taps);
  }

  void map_tower() {
    from_ = "tower.";
    to_.clear();
    map("codebook_emb", {{"audio_decoder.codebook_embeddings"}});
    std::vector<Part> heads(alphabet_.codes - 1);
    for (int code = 0; code < std::ssize(heads); ++code)
      heads[code] = {fmt::format("audio_decoder_mtp.heads.{}", code), alphabet_.code_values};
    map("heads", heads);

    const Config tower = config_.child("audio_decoder_config");
    const int shared = tower.size("shared_enrichment_layers");
    const int inner = tower.size("intermediate_size");
    for (int layer = 0; layer < shared + alphabet_.codes - 1; ++layer) {
      from_ = fmt::format("tower.t{}.", layer);
      to_ = layer < shared ? fmt::format("audio_decoder_mtp_shared.layers.{}.", layer)
                           : fmt::format("audio_decoder_mtp.layers.{}.", layer - shared);
      map_each({{"tok_emb", layer < shared ? "semantic_embedding" : "codebook_embedding"},
                {"enorm", "enorm"},
                {"hnorm", "hnorm"},
                {"eh_proj", "eh_proj"},
                {"final_norm", "final_layernorm"}});
      to_ += "transformer_layer.";
      map_each({{"input_norm", "attention_norm"},
                {"post_norm", "ffn_norm"},
                {"qkv", "attention.wqkv"},
                {"q_norm", "attention.q_norm"},
                {"k_norm", "attention.k_norm"},
                {"o", "attention.wo"},
                {"down", "feed_forward.w2"}});
      map("gate_up", {{"feed_forward.w1", inner}, {"feed_forward.w3", inner}});
    }
  }

  Checkpoint& checkpoint_;
  const Config& config_;
  SpeechAlphabet alphabet_;
  std::string from_;  // What comes before the stored names, and before the new ones.
  std::string to_;
  std::set<std::string> taken_;
};

}  // namespace

SpeechAlphabet speech_alphabet(const Config& config) {
  const Config tower = config.child("audio_decoder_config");
  const int tokens = config.size("vocab_size");
  const int values = tower.size_within("vocab_size", 1, SpeechOps::kMostCodeValues);
  const SpeechAlphabet alphabet{tower.size_within("num_codebooks", 2, kMostFrameCodes), values,
                                config.count("semantic_start_token_id"), config.count("eos_token_id")};
  const int last = config.count("semantic_end_token_id");
  if (last - alphabet.first_frame_token != values - 1 || last >= tokens) {
    config.reject(
        "semantic_end_token_id",
        fmt::format("must end a range of {} tokens, one for each code, within the vocabulary", values));
  }
  if (alphabet.is_frame(alphabet.end_token) || alphabet.end_token >= tokens)
    config.reject("eos_token_id", "must be a token of the vocabulary outside the semantic range");
  return alphabet;
}

void adapt_fish_omni(Checkpoint& checkpoint) {
  if (is_drama_rs_folder(checkpoint.folder())) return DramaRsNames(checkpoint).adapt();
  const auto is_official = [](const auto& tensor) { return tensor.first.starts_with(kOfficialPrefix); };
  if (std::ranges::any_of(checkpoint.tensors(), is_official)) adapt_official(checkpoint);
}

}  // namespace treadle
