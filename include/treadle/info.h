#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/sampling.h"

namespace treadle {

/// What does not change while a model is loaded.
struct ModelInfo {
  std::string name;  ///< As it was given.
  std::string folder;
  std::string family;  ///< Such as "llama".
  std::string device;  ///< "cpu", "cuda" or "reference".
  std::string device_description;
  std::vector<std::string> adapters;  ///< Their names.

  int layers = 0;
  int width = 0;
  int vocabulary = 0;
  int trained_context = 0;
  int context_size = 0;
  size_t parameters = 0;

  size_t weight_bytes = 0;
  size_t step_bytes = 0;     ///< The weights that generating one token reads.
  size_t scratch_bytes = 0;  ///< Set aside for the largest step.
  size_t cache_bytes_per_token = 0;
  size_t context_bytes = 0;  ///< The cache of one sequence that fills the context.

  std::vector<int32_t> end_tokens;
  int32_t bos_token = -1;  ///< The tokenizer's own; -1 if it has none.
  int32_t eos_token = -1;
  int32_t pad_token = -1;
  bool has_chat_template = false;
  std::string chat_template;
  Sampling sampling;        ///< The checkpoint's defaults.
  std::string tool_format;  ///< As `tool_parser_type` names it; empty if calls cannot be read.

  int speech_rate =
      0;  ///< The samples in a second of a speech model's sound; 0 for a model that writes text.
  int frame_samples = 0;  ///< The samples in one frame of it,
  int frame_codes = 0;    ///< and the codes that stand for them.
  bool takes_images = false;
  bool takes_audio = false;

  size_t expert_bytes = 0;                             ///< The weights of all routed experts,
  double expert_share = 0;                             ///< and the share of them that one token reads.
  std::vector<std::string> generation_modes = {"ar"};  ///< As Diffusion names them, the default first.

  std::string draft_kind;  ///< As in LoadOptions; empty if nothing drafts.
  std::string draft_folder;
  size_t draft_weight_bytes = 0;  ///< The drafter's part of `weight_bytes`.
};

/// A model's state after its latest step, and its totals since it was loaded.
struct ModelStats {
  size_t active_bytes = 0;  ///< Weights, scratch and the cache of running requests.
  size_t cached_bytes = 0;  ///< Cache that is kept only for reuse.
  size_t peak_bytes = 0;    ///< The most that those two have come to together.
  size_t memory_limit = 0;
  size_t cache_limit = 0;
  int longest_sequence = 0;  ///< The context size, or less if the memory limit allows only less.

  int running = 0;
  int waiting = 0;
  double step_seconds = 0;  ///< How long the step under way has taken so far; 0 when idle.

  uint64_t steps = 0;
  uint64_t prompt_tokens = 0;  ///< Those computed.
  uint64_t cached_tokens = 0;  ///< Those reused instead.
  uint64_t generated_tokens = 0;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t evictions = 0;
  uint64_t preemptions = 0;

  size_t disk_bytes = 0;
  uint64_t disk_hits = 0;
  uint64_t disk_writes = 0;

  uint64_t images = 0;  ///< In all prompts, as are the clips.
  uint64_t clips = 0;
  uint64_t encoded_items = 0;       ///< Images and clips that went through an encoder.
  uint64_t encoder_cache_hits = 0;  ///< Those whose result from an earlier time served instead.

  uint64_t draft_rounds = 0;
  uint64_t drafted_tokens = 0;
  uint64_t accepted_drafts = 0;

  size_t locked_bytes = 0;  ///< Host memory that is kept out of swap.

  /// Why the model can answer no request at all, as after the loss of its GPU; empty while it works.
  std::string fault;
};

}  // namespace treadle
