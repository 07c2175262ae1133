#pragma once

#include <array>
#include <string_view>

#include "backend/ops.h"

// The ops with which a speech model draws a frame's codes in turn. All of their settings lie in the back
// end's memory, so a whole frame can be one recording.

namespace treadle {

constexpr int kMostFrameCodes = 15;
/// A frame whose token is that of one of so many last rows is drawn again.
constexpr int kRepeatWindow = 16;

/// One position of a speech model's input: a token of text, or a frame of sound with its codes.
struct SpeechRow {
  /// The token of a row that was drawn from logits that are not finite.
  static constexpr int32_t kBroken = -1;

  int32_t token = 0;
  std::array<int32_t, kMostFrameCodes> codes{};  ///< Zero in text.

  bool operator==(const SpeechRow&) const = default;
};

struct SpeechAlphabet {
  int codes = 0;                  ///< In a frame.
  int code_values = 0;            ///< Each is below this.
  int32_t first_frame_token = 0;  ///< A frame's token is this plus its first code.
  int32_t end_token = 0;

  constexpr bool is_frame(int32_t token) const {
    return token >= first_frame_token && token < first_frame_token + code_values;
  }
  /// The logits from which a code is drawn. The first code's start with one for the end of the speech.
  constexpr int candidates(int code) const { return code_values + (code == 0 ? 1 : 0); }
  /// Where they start among those of a whole frame.
  constexpr int first_candidate(int code) const { return code * code_values + (code == 0 ? 0 : 1); }
};

/// Candidates are ranked by logit, the lower index first among equals, and weigh exp(logit / temperature).
/// The first is always kept, and each later one while both limits hold with it included.
struct DrawRule {
  float temperature = 1;  ///< Above zero.
  int top_k = 30;         ///< 0 is off.
  float top_p = 0.9F;     ///< A share of the weight of all candidates; 1 is off.
};

/// What a step says of each of its rows.
struct SpeechRecord {
  SpeechRow row;
  const SpeechRow* pending = nullptr;  ///< If set, the row is there instead, where the last step drew it.
  SpeechRow next;                      ///< The row that follows, if it is known or forced.
  SpeechRow* drawn = nullptr;          ///< If set, the row that follows is drawn, and stored there.

  // For the draws:
  DrawRule rule;
  uint64_t seed = 0;
  uint32_t frame = 0;
  bool forced = false;  ///< They give `next`, whatever the logits.
  bool may_end = true;
  std::array<int32_t, kRepeatWindow - 1> earlier_tokens{};  ///< Of the rows before this one; -1 for none.
  float* logits = nullptr;                                  ///< If set, receives those of the whole frame.
};

/// A step's rows as arrays of numbers, each with an entry for every row.
struct SpeechIds {
  int32_t* data = nullptr;
  int rows = 0;

  static constexpr int arrays(int codes) { return 4 + 2 * codes; }

  constexpr int32_t* tokens() const { return array(0); }
  constexpr int32_t* is_frame() const { return array(1); }
  constexpr int32_t* next_is_frame() const { return array(2); }
  /// The row's number, plus `rows` for a frame: a GatherOp picks with it from two tensors, one above the
  /// other.
  constexpr int32_t* picks() const { return array(3); }
  /// For a table that has the values of every code, one code after another.
  constexpr int32_t* table_rows(int code) const { return array(4 + 2 * code); }
  constexpr int32_t* next_codes(int code) const { return array(5 + 2 * code); }

 private:
  constexpr int32_t* array(int index) const { return data + static_cast<ptrdiff_t>(index) * rows; }
};

struct SpeechBatch {
  SpeechAlphabet alphabet;
  const SpeechRecord* records = nullptr;
  SpeechIds ids;
};

/// output = embedding_norm(e) | hidden_norm(earlier_norm(hidden)), side by side. The norms are RMS norms, and
/// e is the sum of `next_code` where the next row is a frame and of `own_codes` where the row itself is.
struct JoinOp {
  SpeechIds ids;
  Tensor next_code;  ///< float32, as are the next two.
  Tensor own_codes;  ///< Optional.
  Tensor hidden;
  Norm embedding_norm;
  Norm earlier_norm;
  Norm hidden_norm;
  Tensor output;  ///< Of the activation type.
};

/// Draws one code for each row whose record asks for it, and stores it there and in the ids. The kept
/// candidates are walked by rank until their weights reach a uniform draw times their total.
struct DrawCodeOp {
  SpeechBatch batch;
  int code = 0;
  Tensor logits;  ///< float32
};

class SpeechOps {
 public:
  static constexpr std::string_view kName = "speech";
  static constexpr int kMostCodeValues = 4096;

  virtual ~SpeechOps() = default;

  /// Fills the ids from the records.
  virtual void unpack(const SpeechBatch& batch) = 0;
  virtual void join(const JoinOp& op) = 0;
  virtual void draw(const DrawCodeOp& op) = 0;
};

class PlanningSpeechOps : public SpeechOps {
 public:
  void unpack(const SpeechBatch& /*batch*/) override {}
  void join(const JoinOp& /*op*/) override {}
  void draw(const DrawCodeOp& /*op*/) override {}
};

}  // namespace treadle
