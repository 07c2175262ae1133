#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/sample_op.h"
#include "engine/prompt_item.h"
#include "step/routing_log.h"
#include "treadle/error.h"
#include "treadle/sampling.h"

namespace treadle {

enum class JobEnd : uint8_t {
  stopped,  ///< The listener wanted no more.
  length,
  cancelled,
  failed,
};

/// Hears what becomes of a job, on the engine's thread. An exception from it fails that job alone.
/// Its masks may also be asked for on a driver's thread, while the engine's waits.
class JobListener {
 public:
  virtual ~JobListener() = default;

  /// `done` prompt tokens are in the cache, of which `reused` were found there.
  virtual void on_prefill(int /*done*/, int /*reused*/) {}
  /// The logits for the token after `tokens`. Changes to them take effect.
  virtual void on_logits(std::span<const int32_t> /*tokens*/, std::span<float> /*logits*/) {}
  /// Called for each prompt token but the first.
  virtual void on_prompt_score(const Sample& /*sample*/) {}
  /// The tokens that may come next, as SampleRow::allowed has them; empty for all. It is asked once the
  /// token before has been delivered, perhaps more than once, and the bits must last until the next call.
  virtual std::span<const uint32_t> allowed_tokens() { return {}; }
  /// Whether `allowed_tokens` can ever hold any.
  virtual bool may_mask() const { return false; }
  /// What `allowed_tokens` will probably give after each of the drafts in turn. It may stop early, and ends
  /// the life of that function's last result.
  virtual std::vector<std::vector<uint32_t>> guess_masks(std::span<const int32_t> /*drafts*/) { return {}; }
  /// Comes before the end, even if the round's tokens brought that about.
  virtual void on_draft_round(int /*drafted*/, int /*accepted*/) {}
  /// Follows each denoising step, with the part of the block that is to come; -1 where it is open.
  virtual void on_block(std::span<const int32_t> /*tokens*/) {}
  virtual bool is_end_token(int32_t /*token*/) const { return false; }
  /// Returns whether to go on.
  virtual bool on_token(const Sample& sample) = 0;
  /// Always the last call. `error` is set when the job failed.
  virtual void on_end(JobEnd end, const Error* error) noexcept = 0;
};

/// A request as the engine sees it: tokens in, tokens out.
struct Job {
  std::vector<int32_t> prompt;
  int max_tokens = 0;  ///< 0 only reads the prompt.
  Sampling sampling;
  std::vector<int32_t> xtc_exempt;
  int top_logprobs = -1;  ///< As in SampleRow.
  bool score_prompt = false;
  bool wants_logits = false;
  int adapter = -1;
  std::shared_ptr<RoutingLog> routing;

  bool use_cache = true;
  std::string cache_key;           ///< Jobs share cached prefixes only under the same key.
  std::vector<int> resume_points;  ///< Prompt lengths from which later jobs are likely to go on.

  std::shared_ptr<JobListener> listener;

  /// What stands for each token of the prompt in the prefix cache, if its id does not tell all that its keys
  /// and values depend on. The last ones may be missing, if they depend on what is yet to be generated.
  std::vector<int32_t> keys;
  Cuts cuts;
  std::vector<PromptItem> media;  ///< In order, as `place_items` leaves them.
  int draft_adapter = -1;         ///< For the passes in which a model drafts for itself.
};

}  // namespace treadle
