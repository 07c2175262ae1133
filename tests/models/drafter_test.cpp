#include <filesystem>

#include "engine/kv_cache.h"
#include "models/drafters/drafter_source.h"
#include "support/goldens.h"
#include "support/support.h"

namespace treadle {
namespace {

using Style = DraftShape::Style;

std::vector<int32_t> integers_of(const StoredTensor& tensor) {
  std::vector<int32_t> values(tensor.bytes / sizeof(int32_t));
  tensor.read(0, values.data(), tensor.bytes);
  return values;
}

struct Routings {
  RoutingLog target;
  RoutingLog drafter;
};

/// Ways to drive a drafter wrongly.
enum class Slip : uint8_t { none, unshifted_tokens, earlier_position, stale_state, window_for_each_row };

/// Runs a golden's rounds as the engine would, but with the text's true tokens for drafts.
class Rounds {
 public:
  Rounds(Backend& backend, const GoldenDrafter& golden, Routings* routings = nullptr, Slip slip = Slip::none)
      : backend_(backend),
        model_(backend, golden.target),
        tokens_(Golden(golden.target).tokens),
        routings_(routings),
        slip_(slip) {
    attach_drafter(model_, backend, golden.folder);
  }

  const TestModel& model() const { return model_; }
  const DraftShape& shape() const { return model_.loaded.drafter->shape(); }

  /// The worst row's error against the oracle.
  double error(const TensorMap& golden) {
    const std::vector<int32_t> rounds = integers_of(golden.at("rounds"));
    const auto drafts = static_cast<int>(golden.at("logits").shape[0] / std::ssize(rounds));
    KvCache cache(backend_, model_.loaded.cache, {});
    SequenceCache sequence;
    Step step(backend_, static_cast<int>(model_.loaded.cache.groups().size()));
    for (const int cached : rounds) {
      const int rows = cached - sequence.length();
      EXPECT_TRUE(cache.reserve(sequence, rows));
      const Tensor last_features = read(step, sequence, rows);
      cache.commit(sequence, rows);
      EXPECT_TRUE(cache.reserve(sequence, drafts + 1));
      shape().style == Style::block ? draft_block(step, sequence, drafts)
                                    : draft_in_turn(step, sequence, drafts, last_features);
    }
    return worst_row_error(logits_, golden.at("logits").read_floats(), shape().vocabulary);
  }

 private:
  Tensor floats(int rows, int cols) {
    return data_.tensor(std::vector<float>(static_cast<size_t>(rows) * cols), cols, DType::f32);
  }
  RoutingLog* log(RoutingLog Routings::*which) const {
    return routings_ == nullptr ? nullptr : &(routings_->*which);
  }

  /// Runs the target and lets the drafter remember. Returns the last row's features.
  Tensor read(Step& step, const SequenceCache& sequence, int rows) {
    const Network& target = *model_.loaded.network;
    const Tensor features = floats(rows, static_cast<int>(shape().blocks.size()) * target.shape().width);
    const auto first = tokens_.begin() + sequence.length();
    SpanInput span{.tokens = {first, first + rows},
                   .past = sequence.length(),
                   .pages = sequence.page_tables(),
                   .state = sequence.state(),
                   .routing = log(&Routings::target)};
    step.begin({&span, 1});
    step.keep({shape().blocks, features});
    target.forward(step, floats(rows, target.shape().width));
    const Tensor last = data_.tensor(data_.read(features.slice_rows(rows - 1, 1)), features.cols, DType::f32);

    if (slip_ != Slip::unshifted_tokens) span.tokens.assign(first + 1, first + rows + 1);
    span.routing = nullptr;
    step.begin({&span, 1});
    step.run([&] { model_.loaded.drafter->remember(step, features); }, next_variant_++);
    return last;
  }

  void pass(Step& step, const SpanInput& span, const Tensor& features, const Tensor& state) {
    const Tensor logits = floats(span.outputs, shape().vocabulary);
    step.begin({&span, 1});
    step.run([&] { model_.loaded.drafter->draft(step, {features, state, logits}); }, next_variant_++);
    std::ranges::copy(data_.read(logits), std::back_inserter(logits_));
  }

  void draft_in_turn(Step& step, const SequenceCache& sequence, int drafts, const Tensor& features) {
    const int cached = sequence.length();
    const bool in_place = shape().style == Style::in_place;
    const Tensor state = floats(1, shape().state_width);
    for (int depth = 0; depth < drafts; ++depth) {
      const SpanInput span{.tokens = {tokens_[cached + depth]},
                           .past = cached - 1 + (in_place ? 0 : depth),
                           .pages = sequence.page_tables(),
                           .outputs = 1,
                           .routing = log(&Routings::drafter),
                           .position_shift = (in_place ? 1 : 0) - (slip_ == Slip::earlier_position ? 1 : 0)};
      pass(step, span, depth == 0 || slip_ == Slip::stale_state ? features : Tensor{}, state);
    }
  }

  void draft_block(Step& step, const SequenceCache& sequence, int drafts) {
    const int cached = sequence.length();
    SpanInput span{.tokens = {tokens_[cached]},
                   .past = cached,
                   .pages = sequence.page_tables(),
                   .outputs = drafts,
                   .position_shift = slip_ == Slip::earlier_position ? -1 : 0};
    span.tokens.resize(1 + drafts, shape().mask_token);
    for (int row = 0; row <= drafts; ++row)
      span.sights.push_back({cached + (slip_ == Slip::window_for_each_row ? row : 0), cached + drafts});
    pass(step, span, {}, {});
  }

  Backend& backend_;
  TestModel model_;
  DeviceData data_{backend_};
  std::vector<int32_t> tokens_;
  Routings* routings_;
  Slip slip_;
  int next_variant_ = 0;  // Each pass has tensors of its own, so none may reuse a recording.
  std::vector<float> logits_;
};

TensorMap golden_of(const GoldenDrafter& drafter) {
  return read_safetensors(drafter.folder + "/golden.safetensors");
}

GoldenDrafter named(const std::string& name) {
  return {"tests/drafters/" + name, golden_folder(name.substr(0, name.find('-')))};
}

class Drafters : public testing::TestWithParam<TestDevice> {};

TEST_P(Drafters, MatchTheirOracles) {
  const auto backend = GetParam().open(1);
  const auto reference = open_backend("reference", {.threads = 1});
  for (const GoldenDrafter& drafter : golden_drafters()) {
    const TensorMap golden = golden_of(drafter);
    // A tuned back end is given the reference's experts.
    Routings routings;
    Rounds recorded(*reference, drafter, &routings);
    recorded.error(golden);
    routings.target.replay = routings.drafter.replay = true;
    Rounds rounds(*backend, drafter, recorded.model().loaded.parameters.has_experts ? &routings : nullptr);
    const bool quantised = read_json_file(drafter.folder + "/config.json")["quantization"].is_object();
    const double error = rounds.error(golden);
    EXPECT_LE(error, GetParam().bound(quantised)) << drafter.folder;
    RecordProperty(std::filesystem::path(drafter.folder).filename(), testing::PrintToString(error));

    std::vector<int32_t> token_map(rounds.shape().token_map == nullptr ? 0 : rounds.shape().vocabulary);
    if (!token_map.empty())
      backend->download(token_map.data(), rounds.shape().token_map, token_map.size() * sizeof(int32_t));
    EXPECT_EQ(token_map,
              golden.contains("token_map") ? integers_of(golden.at("token_map")) : std::vector<int32_t>());
  }
}

TREADLE_ON_EVERY_DEVICE(Drafters);

class WrongDrafters : public testing::Test {
 protected:
  // A hundred times what the reference back end, on which these run, is held to.
  static constexpr double kBound = 1e-2;

  /// A copy of a golden drafter, with some members of its config replaced.
  GoldenDrafter changed(const std::string& name, std::string_view changes) {
    const GoldenDrafter drafter = named(name);
    Json config = read_json_file(drafter.folder + "/config.json");
    const Json members = Json::parse(changes);
    for (const auto& [key, value] : members.as_object()) config.set(key, value);
    write_file(folder_.path() + "/config.json", config.dump());
    write_file(folder_.path() + "/model.safetensors", read_file(drafter.folder + "/model.safetensors"));
    return {folder_.path(), drafter.target};
  }

  TemporaryFolder folder_;
  std::unique_ptr<Backend> backend_ = open_backend("reference", {.threads = 1});
};

TEST_F(WrongDrafters, FailWhenDrivenWrongly) {
  for (const auto& [name, slip] : {std::pair{"qwen3_5-mtp", Slip::unshifted_tokens},
                                   {"qwen3_5-mtp", Slip::earlier_position},
                                   {"qwen3_5-mtp", Slip::stale_state},
                                   {"llama-eagle3", Slip::unshifted_tokens},
                                   {"llama-eagle3", Slip::stale_state},
                                   {"gemma4_moe-assistant", Slip::earlier_position},
                                   {"gemma4_moe-assistant", Slip::stale_state},
                                   {"qwen3-dflash", Slip::earlier_position},
                                   {"gemma4-dflash_sliding", Slip::window_for_each_row}}) {
    EXPECT_GT(Rounds(*backend_, named(name), nullptr, slip).error(golden_of(named(name))), kBound)
        << name << " " << static_cast<int>(slip);
  }
}

TEST_F(WrongDrafters, FailWithAWrongConfig) {
  for (const auto& [name, changes] :
       {std::pair{"llama-eagle3", R"({"norm_before_residual": false})"},
        {"llama-eagle3", R"({"norm_before_fc": false})"},
        {"qwen3_5-eagle3_midlayer", R"({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 1, 2]}})"},
        {"qwen3-dflash", R"({"is_causal": true})"},
        {"qwen3-dflash", R"({"dflash_config": {"mask_token_id": 7, "target_layer_ids": [0, 0]}})"},
        {"llama-dflash_causal", R"({"is_causal": false})"},
        {"gemma4-dflash_sliding", R"({"sliding_window": 13})"},
        {"gemma4-dflash_sliding", R"({"final_logit_softcapping": null})"},
        {"gemma4-assistant", R"({"centroid_intermediate_top_k": 4})"}}) {
    EXPECT_GT(Rounds(*backend_, changed(name, changes)).error(golden_of(named(name))), kBound)
        << name << " " << changes;
  }
}

TEST_F(WrongDrafters, NameTheirMismatchAndLeaveTheTargetAlone) {
  for (const auto& [name, target, changes, message] :
       {std::tuple{"qwen3-dflash", "qwen3", R"({"hidden_size": 128})",
                   "hidden_size is 128, but the model's width is 64"},
        {"qwen3-dflash", "qwen3", R"({"vocab_size": 300})",
         "vocab_size is 300, but the model's vocabulary is 320"},
        {"qwen3-dflash", "gemma4", "{}", "num_target_layers is 2, but the model's number of layers is 5"},
        {"qwen3-dflash", "qwen3", R"({"markov_rank": 256})", "DSpark"},
        {"qwen3_5-eagle3_midlayer", "llama", "{}", "has layer 3, but the model has only 2"},
        {"llama-eagle3", "llama", R"({"target_hidden_size": 96})", "target_hidden_size is 96"},
        {"qwen3_5-mtp", "llama", "{}", "the model's is llama"},
        {"qwen3_5_moe-mtp_split", "qwen3_5", R"({"model_type": "inkling_mtp"})",
         "'inkling_mtp' are not supported"},
        {"gemma4-assistant", "gemma3", "{}", "the model's is gemma3"},
        {"gemma4-assistant", "gemma4", R"({"backbone_hidden_size": 32})", "backbone_hidden_size is 32"}}) {
    TestModel model(*backend_, golden_folder(target));
    const auto footprint = [&] {
      return std::pair(model.loaded.cache.bytes_per_token(), backend_->allocated_bytes());
    };
    const auto before = footprint();
    try {
      attach_drafter(model, *backend_, changed(name, changes).folder);
      ADD_FAILURE() << name << " fits " << target;
    } catch (const Misfit& misfit) {
      EXPECT_NE(std::string_view(misfit.what()).find(message), std::string_view::npos) << misfit.what();
    }
    EXPECT_EQ(footprint(), before);
  }
}

}  // namespace
}  // namespace treadle
