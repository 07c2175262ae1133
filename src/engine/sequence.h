#pragma once

#include <limits>
#include <optional>
#include <set>

#include "engine/job.h"
#include "engine/kv_cache.h"
#include "engine/sampler.h"

namespace treadle {

class Decoding;
struct ItemHold;

/// What a way of decoding remembers of one sequence.
struct Progress {
  virtual ~Progress() = default;
};

/// A job on its way through the engine.
struct Sequence {
  explicit Sequence(Job new_job)
      : job(std::move(new_job)),
        tokens(job.prompt),
        keys(job.keys.empty() ? job.prompt : job.keys),
        sampler(job.sampling, prompt_length(), job.xtc_exempt),
        scored(job.score_prompt ? 1 : prompt_length()) {
    drop_items();
  }

  int prompt_length() const { return static_cast<int>(job.prompt.size()); }
  /// Counts a token that is being drawn and has not reached the host yet.
  int length() const { return static_cast<int>(tokens.size()) + (pending_row < 0 ? 0 : 1); }
  /// Tokens that may still be drawn.
  int tokens_left() const { return prompt_length() + job.max_tokens - length(); }
  /// Whether the last token has been drawn, so that no further step is needed.
  bool drawn_out() const { return job.max_tokens > 0 && tokens_left() <= 0; }
  /// Known rows to feed before anything new can be drawn.
  int unfed() const { return length() - held_back - cache.length(); }
  bool reading_prompt() const { return unfed() > 0 && cache.length() < prompt_length(); }
  /// The keys of the tokens that may come from the cache: not the last one, and none whose logits are needed.
  std::span<const int32_t> reusable() const {
    return std::span(keys).first(
        std::min(keys.size(), (scored < prompt_length() ? scored : tokens.size()) - 1));
  }

  /// Lets go of what has been encoded for it. With any items it then waits until they are looked at again.
  void drop_items() {
    holds.assign(job.media.size(), nullptr);
    if (!holds.empty()) ready = 0;
  }

  Job job;
  std::vector<int32_t> tokens;  ///< The prompt and what has been generated.
  std::vector<int32_t> keys;    ///< As in the job. Nothing is cached while they lag behind what was computed.
  Sampler sampler;
  SequenceCache cache;
  int scored;            ///< Prompt tokens that need no score, or have one.
  int pending_row = -1;  ///< Its row in the sampling that is under way, if it has one.
  int reused = -1;       ///< Prompt tokens that came from the cache; unknown until the first step.
  bool counted = false;  ///< Whether that is in the engine's totals.
  bool suspect = false;  ///< It was in a step that failed, and runs alone until it has shown itself sound.
  bool ended = false;
  std::set<int> resume_points;
  std::vector<std::shared_ptr<ItemHold>> holds;  ///< For each item of the job; set while its rows are needed.

  Decoding* decoding = nullptr;
  std::unique_ptr<Progress> progress;
  // What its decoding asks of the scheduler:
  int held_back = 0;  ///< Last tokens that are not fed as known rows, but as part of the proposal.
  int proposed = 0;   ///< Rows to run after the last known one, which are kept only if they are committed.
  bool proposal_is_optional = false;  ///< It is dropped when there are not the rows or the memory for it.
  int ready = std::numeric_limits<int>::max();  ///< The inputs of later tokens are still being made.
};

using SharedSequence = std::shared_ptr<Sequence>;

}  // namespace treadle
