// A drafter that the engine feeds wrongly still gives the right text. So its logits are watched inside the
// engine, and held to the oracle's after any mix of chunks, cache hits and rejected drafts.

#include <map>
#include <random>

#include "engine/recorder.h"
#include "support/support.h"

namespace treadle {
namespace {

constexpr int kDrafts = 4;

/// Has a drafter guess a known text, with mistakes that make rounds begin wherever the oracle's do, and
/// compares those rounds. It needs a back end that computes in host memory.
class WatchedDrafter : public DraftNetwork {
 public:
  WatchedDrafter(std::unique_ptr<DraftNetwork> drafter, const TensorMap& golden, std::vector<int32_t> text,
                 int vocabulary)
      : drafter_(std::move(drafter)),
        shape_(drafter_->shape()),
        text_(std::move(text)),
        expected_(golden.at("logits").read_floats()) {
    shape_.vocabulary = vocabulary;
    shape_.token_map = nullptr;
    const StoredTensor& rounds = golden.at("rounds");
    anchors.resize(rounds.bytes / sizeof(int32_t));
    rounds.read(0, anchors.data(), rounds.bytes);
  }

  const DraftShape& shape() const override { return shape_; }
  void remember(Step& step, const Tensor& features) const override { drafter_->remember(step, features); }

  void draft(Step& step, const Pass& pass) const override {
    const Tensor logits = step.arena().take(pass.logits.rows, drafter_->shape().vocabulary, DType::f32);
    drafter_->draft(step, {pass.features, pass.state, logits});
    const bool block = shape_.style == DraftShape::Style::block;
    depth_ = block || pass.features.data != nullptr ? 0 : depth_ + 1;
    const int rows_ahead = shape_.style == DraftShape::Style::chain ? depth_ : 0;
    int row = 0;
    for (const Span& span : std::span(step.batch().spans, step.batch().span_count)) {
      const int anchor = block ? span.past : span.past + 1 - rows_ahead;
      for (int draft = 0; draft < (block ? span.rows - 1 : 1); ++draft, ++row) {
        compare(anchor, depth_ + draft, {logits.row<float>(row), static_cast<size_t>(logits.cols)});
        std::fill_n(pass.logits.row<float>(row), pass.logits.cols, 0.0F);
        pass.logits.row<float>(row)[guess(anchor, anchor + depth_ + draft + 1)] = 1;
      }
    }
  }

  std::vector<int32_t> anchors;
  mutable std::map<int, int> compared;  ///< Rows of logits, for each anchor.
  mutable double worst_error = 0;

 private:
  bool is_anchor(int position) const { return std::ranges::count(anchors, position) > 0; }

  int32_t guess(int anchor, int position) const {
    const bool oracle_went_on = is_anchor(anchor) && position < anchor + kDrafts;
    const bool wrong = !oracle_went_on && (is_anchor(position) || generator_() % 4 == 0);
    return text_.at(position) ^ (wrong ? 1 : 0);
  }

  void compare(int anchor, int draft, std::span<const float> logits) const {
    if (!is_anchor(anchor)) return;
    const size_t row = (std::ranges::find(anchors, anchor) - anchors.begin()) * kDrafts + draft;
    const auto expected = std::span(expected_).subspan(row * logits.size(), logits.size());
    worst_error = std::max(worst_error, worst_row_error(logits, expected, logits.size()));
    ++compared[anchor];
  }

  std::unique_ptr<DraftNetwork> drafter_;
  DraftShape shape_;
  std::vector<int32_t> text_;
  std::vector<float> expected_;
  mutable int depth_ = 0;
  mutable std::mt19937 generator_{1};
};

/// Starts a job that is made to go on with `text` to its end.
std::shared_ptr<Recorder> recite(Engine& engine, const std::vector<int32_t>& text, int prompt_length,
                                 bool use_cache) {
  const auto recorder = submit(engine, {.prompt = {text.begin(), text.begin() + prompt_length},
                                        .max_tokens = static_cast<int>(text.size()) - prompt_length,
                                        .wants_logits = true,
                                        .use_cache = use_cache});
  recorder->edit_logits = [&text, prompt_length, said = &recorder->tokens](std::span<float> logits) {
    logits[text[prompt_length + said->size()]] = 1e4F;
  };
  return recorder;
}

TEST(FeatureDrafter, GivesTheOraclesLogitsInsideTheEngine) {
  const auto backend = open_backend("reference", {.threads = 1});
  for (const GoldenDrafter& golden : golden_drafters()) {
    SCOPED_TRACE(golden.folder);
    TestModel model(*backend, golden.target);
    attach_drafter(model, *backend, golden.folder);
    const std::vector<int32_t> text = joined(Golden(golden.target).tokens, random_tokens(2 * kDrafts, 1));
    auto owned = std::make_unique<WatchedDrafter>(std::move(model.loaded.drafter),
                                                  read_safetensors(golden.folder + "/golden.safetensors"),
                                                  text, model.vocabulary());
    const WatchedDrafter& drafter = *owned;
    model.loaded.drafter = std::move(owned);

    Engine engine(*backend, model.loaded, {.scheduler = {4, 37, 23}, .drafts = {.length = kDrafts}});
    // Prompts that end at a round, or well before one, are read beside each other. Later ones find them
    // cached.
    for (const auto& [lead, use_cache] : {std::pair{0, false}, {11, true}, {0, true}, {3, true}}) {
      std::vector<std::shared_ptr<Recorder>> recorders;
      for (const int anchor : drafter.anchors)
        recorders.push_back(recite(engine, text, std::max(1, anchor - lead), use_cache));
      drafter.compared.clear();
      drain(engine);
      for (const auto& recorder : recorders) EXPECT_EQ(recorder->end, JobEnd::length) << recorder->error;
      EXPECT_EQ(drafter.compared.size(), drafter.anchors.size());
      EXPECT_LE(drafter.worst_error, 1e-4) << lead << " tokens ahead";
    }
    EXPECT_GT(engine.counts().cache_hits, 0);
    EXPECT_GT(engine.counts().accepted_drafts, 0);
    EXPECT_LT(engine.counts().accepted_drafts, engine.counts().drafted_tokens);
  }
}

}  // namespace
}  // namespace treadle
