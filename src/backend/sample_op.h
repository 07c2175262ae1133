#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/readback.h"
#include "core/function_ref.h"
#include "core/tensor.h"

namespace treadle {

constexpr int kMaxTopLogprobs = 20;

/// The random streams of one position.
constexpr uint32_t kTokenStream = 0;
constexpr uint32_t kXtcStream = 1;

/// Changes one logit: adds `bias`; divides by `repetition` if positive, else multiplies; subtracts `penalty`.
struct LogitAdjustment {
  int32_t token = 0;
  float bias = 0;
  float repetition = 1;
  float penalty = 0;
  bool xtc_exempt = false;
};

/// How to choose one row's token. After the adjustments, temperature 0 takes the largest logit (the lowest
/// id among equals). Otherwise each token weighs exp((logit - largest) / temperature), and the filters apply
/// in this order, each to what the one before left. Tokens of equal logit always stay or go together.
struct SampleRow {
  float temperature = 0;
  int top_k = 0;    ///< Keeps a token if fewer than k are likelier; 0 is off.
  float top_p = 1;  ///< Keeps a token if the likelier ones hold less than this share; always the likeliest.
  float min_p = 0;  ///< Keeps a token of at least this weight, or if fewer than the next field are likelier.
  int min_tokens_to_keep = 1;
  /// If the draw from kXtcStream is below the probability: of the tokens whose share exceeds the threshold,
  /// only the least likely and the exempt ones stay.
  float xtc_probability = 0;
  float xtc_threshold = 0;
  /// The token is the first, in id order, at which the running weight exceeds
  /// philox_uniform(seed, position, kTokenStream) times the total.
  uint64_t seed = 0;
  uint32_t position = 0;

  std::span<const LogitAdjustment> adjustments;  ///< Host memory, in rising order of token, each token once.
  int32_t forced_token = -1;                     ///< If not negative, nothing is drawn: this one is scored.
  /// -1 leaves the log-probabilities unset; otherwise the number of alternatives wanted beside the token's.
  int top_logprobs = -1;
  /// Host memory. If not empty, a bit for each token (bit t % 32 of word t / 32), at least one of them set.
  /// The others cannot be chosen, whatever the adjustments; allowed ones that a bias has banned then tie.
  std::span<const uint32_t> allowed;
  const int32_t* guess = nullptr;  ///< In the back end's memory: a token to compare with the one chosen.
  bool skipped = false;  ///< The row's logits and token stay as they are, and its Sample means nothing.
  bool late = false;     ///< Its LateSettings may still change it.
};

struct ScoredToken {
  int32_t token = 0;
  float logprob = 0;  ///< Under the raw logits, before any adjustment or filter.
};

struct Sample {
  ScoredToken chosen;
  std::array<ScoredToken, kMaxTopLogprobs> top;  ///< Likeliest first, and lower ids first among equals.
  /// A raw logit was NaN or +infinity. The token is then still within the vocabulary, but means nothing.
  bool broken = false;
  bool guessed = false;  ///< The row had a guess, and it was right.
};

struct SampleOp {
  Tensor logits;                    ///< float32. A row with a bias, a penalty or a mask may be overwritten.
  std::span<const SampleRow> rows;  ///< Host memory, needed only during the call.
  int32_t* tokens = nullptr;        ///< If set, receives each row's token in the back end's memory.
  const int32_t* token_map = nullptr;  ///< If set, `tokens` receives the entries of this table instead.
  /// If set, receives in the back end's memory the chance with which each token was drawn. At temperature 0
  /// that is its probability under the raw logits. Not for forced tokens.
  float* chances = nullptr;
};

/// For rows whose settings depend on tokens that are still on their way to the host.
struct LateSettings {
  static constexpr int kMoreAdjustments = 16;

  const Readback& awaited;
  /// Gets those bytes, perhaps on another thread, where it must not use the back end. It may rewrite each
  /// late row, with any mask, and with up to kMoreAdjustments more adjustments than it had.
  FunctionRef<void(std::span<const std::byte>)> complete;
};

}  // namespace treadle
