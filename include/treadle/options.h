#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/media_limits.h"

namespace treadle {

/// A LoRA folder from mlx-lm or PEFT, and the name by which requests choose it.
struct NamedAdapter {
  std::string name;
  std::string folder;
};

/// How a model is loaded and run. Zero or empty always means that Treadle chooses.
struct LoadOptions {
  std::string device = "auto";  ///< Or "cpu", "cuda", "reference".
  int threads = 0;
  std::string kernels;         ///< A kernel set below the hardware's best; `treadle info` lists them.
  bool deterministic = false;  ///< On CUDA, makes a reply independent of other requests. The CPU always is.

  /// If the bits or the mode are set, float weights are quantised while they load.
  int quantize_bits = 0;
  std::string quantize_mode;  ///< "affine", "mxfp4", "nvfp4" or "mxfp8".
  int quantize_group_size = 0;
  std::vector<NamedAdapter> adapters;  ///< Kept beside the weights, so that one batch can mix them.

  int context_size = 0;       ///< The most tokens of a prompt and its reply together.
  int prefill_step_size = 0;  ///< The most rows in a step, which bounds how long a prompt stalls others.
  int max_sequences = 0;      ///< Requests that run at once; further ones wait.
  size_t memory_limit = 0;    ///< Bytes for weights, scratch and cache together.
  std::optional<size_t> cache_limit;  ///< Bytes of cache that are kept only for reuse; 0 keeps none.
  std::string cache_dir;              ///< A folder in which cached prefixes also outlive the process.
  size_t cache_dir_limit = 0;

  /// If set, keys and values are quantised. With TurboQuant, x.5 means x bits for keys and x + 1 for values.
  float kv_bits = 0;
  std::string kv_quant_scheme;  ///< "uniform" or "turboquant"; by default the former if the bits are whole.
  int kv_group_size = 0;        ///< Of the uniform scheme.
  int quantized_kv_start = 0;   ///< So many first tokens, rounded up to a multiple of 64, keep 16 bits.
  int rolling_kv_size = 0;  ///< If set, a sequence keeps its first 4 tokens and its latest, so many in all.

  std::string chat_template;           ///< Jinja text to use instead of the model's own.
  std::string fallback_chat_template;  ///< Jinja text to use if the model has none.
  std::function<void(std::string_view file, uint64_t done, uint64_t total)> on_download;
  std::string tool_parser_type;  ///< The format of tool calls, instead of the one that the template shows.
  MediaLimits media_limits;

  /// Speculative decoding changes the speed and nothing else. A drafter that does not fit gives a warning.
  std::string
      draft_model;  ///< The folder or id of a drafter, or of a smaller model with the same vocabulary.
  /// "mtp", "dflash", "eagle3", "model" or "ngram". Alone, "mtp" takes the model's own head.
  std::string draft_kind;
  int draft_tokens = 0;  ///< Drafts in a round, at most 15; 0 adapts that to what pays.
  int draft_quantize_bits =
      0;  ///< For a float drafter: affine bits, or 16 to leave it; 0 treats it as the model.
};

}  // namespace treadle
