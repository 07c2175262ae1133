#pragma once

#include <functional>
#include <optional>
#include <set>

#include "core/philox.h"
#include "engine/engine.h"
#include "support/goldens.h"

namespace treadle {

/// A token that drafters like, and that masks always allow.
constexpr int32_t kFavourite = 7;

/// Keeps all that the engine says of a job.
struct Recorder : JobListener {
  static constexpr size_t kMaskWords = 64;  // Enough for every golden vocabulary.
  using Scores = std::vector<std::pair<int32_t, float>>;

  Scores tokens;
  Scores prompt_scores;
  Scores alternatives;
  std::vector<std::pair<int, int>> rounds;  ///< Drafted and accepted.
  int reused = 0;
  int read = 0;
  int stop_after = -1;
  int32_t end_token = -1;
  bool masked = false;  ///< Allows a few tokens, which depend on the one before.
  std::vector<uint32_t> mask;
  std::optional<JobEnd> end;
  std::string error;
  std::function<void(std::span<float>)> edit_logits;
  std::set<size_t> logit_digests;  ///< Of the rows that it was shown.
  std::vector<std::vector<int32_t>> blocks;

  void on_prefill(int done, int from_cache) override {
    read = done;
    reused = from_cache;
  }
  void on_logits(std::span<const int32_t> /*tokens*/, std::span<float> logits) override {
    logit_digests.insert(
        std::hash<std::string_view>{}({reinterpret_cast<const char*>(logits.data()), logits.size_bytes()}));
    if (edit_logits) edit_logits(logits);
  }
  void on_prompt_score(const Sample& sample) override {
    prompt_scores.emplace_back(sample.chosen.token, sample.chosen.logprob);
  }
  std::span<const uint32_t> allowed_tokens() override {
    if (!masked) return {};
    mask = mask_after(tokens.empty() ? 0 : tokens.back().first, tokens.size());
    return mask;
  }
  /// It gives up at some places, and is wrong at others.
  std::vector<std::vector<uint32_t>> guess_masks(std::span<const int32_t> drafts) override {
    std::vector<std::vector<uint32_t>> guesses;
    for (size_t length = tokens.size(); const int32_t draft : drafts) {
      if (++length % 11 == 0) break;
      guesses.push_back(mask_after(length % 4 == 0 ? draft + 1 : draft, length));
    }
    return guesses;
  }
  static std::vector<uint32_t> mask_after(int32_t last, size_t length) {
    std::vector<uint32_t> words(kMaskWords);
    words[(last + length) % 9] = static_cast<uint32_t>(philox(last, length, 0)) | 1;
    words[0] |= 1U << kFavourite;
    return words;
  }
  bool may_mask() const override { return masked; }
  void on_draft_round(int drafted, int accepted) override {
    EXPECT_FALSE(end);
    rounds.emplace_back(drafted, accepted);
  }
  void on_block(std::span<const int32_t> block) override { blocks.emplace_back(block.begin(), block.end()); }
  bool is_end_token(int32_t token) const override { return token == end_token; }
  bool on_token(const Sample& sample) override {
    EXPECT_TRUE(!masked || (mask[sample.chosen.token / 32] >> (sample.chosen.token % 32) & 1) != 0);
    EXPECT_FALSE(end);
    tokens.emplace_back(sample.chosen.token, sample.chosen.logprob);
    alternatives.emplace_back(sample.top[1].token, sample.top[1].logprob);
    return std::ssize(tokens) != stop_after && !is_end_token(sample.chosen.token);
  }
  void on_end(JobEnd how, const Error* failure) noexcept override {
    EXPECT_FALSE(end);
    end = how;
    if (failure != nullptr) error = failure->what();
  }
};

inline std::vector<int32_t> random_tokens(int count, uint64_t seed) {
  std::vector<int32_t> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<int32_t>(philox(seed, i, 0) % 300);
  return tokens;
}

inline std::vector<int32_t> joined(std::vector<int32_t> first, const std::vector<int32_t>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::shared_ptr<Recorder> submit(Engine& engine, Job job, std::weak_ptr<Sequence>* handle = nullptr) {
  auto recorder = std::make_shared<Recorder>();
  job.listener = recorder;
  job.top_logprobs = 2;
  const std::weak_ptr<Sequence> sequence = engine.submit(std::move(job));
  if (handle != nullptr) *handle = sequence;
  return recorder;
}

/// Scratch varies with the back end, so the budget is set afresh to leave a known room for all pages.
inline void leave_room(Engine& engine, size_t room) {
  engine.cache().set_limits({});
  const size_t weights_and_scratch = kNoLimit - engine.cache().capacity();
  engine.cache().set_limits({.total = weights_and_scratch + room});
}

inline void drain(Engine& engine) {
  for (int step = 0; !engine.idle(); ++step) {
    ASSERT_LT(step, 100'000) << "the engine makes no progress";
    engine.step();
  }
}

inline std::shared_ptr<Recorder> complete(Engine& engine, Job job) {
  auto recorder = submit(engine, std::move(job));
  drain(engine);
  return recorder;
}

}  // namespace treadle
