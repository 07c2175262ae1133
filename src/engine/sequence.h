#pragma once

#include <set>

#include "engine/job.h"
#include "engine/kv_cache.h"
#include "engine/sampler.h"

namespace treadle {

/// A job on its way through the engine.
struct Sequence {
  explicit Sequence(Job new_job)
      : job(std::move(new_job)),
        tokens(job.prompt),
        sampler(job.sampling, prompt_length(), job.xtc_exempt),
        scored(job.score_prompt ? 1 : prompt_length()) {}

  int prompt_length() const { return static_cast<int>(job.prompt.size()); }
  /// Counts a token that is being drawn and has not reached the host yet.
  int length() const { return static_cast<int>(tokens.size()) + (pending_row < 0 ? 0 : 1); }
  /// Whether the last token has been drawn, so that no further step is needed.
  bool drawn_out() const { return job.max_tokens > 0 && length() - prompt_length() >= job.max_tokens; }
  /// Rows to feed before the next token can be drawn.
  int unfed() const { return length() - cache.length(); }
  /// The tokens that may come from the cache: not the last one, and none whose logits are still needed.
  std::span<const int32_t> reusable() const {
    return std::span(tokens).first((scored < prompt_length() ? scored : tokens.size()) - 1);
  }

  Job job;
  std::vector<int32_t> tokens;  ///< The prompt and what has been generated.
  Sampler sampler;
  SequenceCache cache;
  int scored;            ///< Prompt tokens that need no score, or have one.
  int pending_row = -1;  ///< Its row in the sampling that is under way, if it has one.
  int reused = -1;       ///< Prompt tokens that came from the cache; unknown until the first step.
  bool suspect = false;  ///< It was in a step that failed, and runs alone until it has shown itself sound.
  bool ended = false;
  std::set<int> resume_points;
};

using SharedSequence = std::shared_ptr<Sequence>;

}  // namespace treadle
