#pragma once

#include "backend/speech_ops.h"
#include "core/philox.h"

// What the speech ops do for one row, as far as that is the same on every back end.

namespace treadle {

/// The random streams of a frame: 0 for its first code, 1 for that code's second draw, 1 + n for code n.
constexpr uint32_t kRedrawStream = 1;

/// Above 0, and at most 1.
TREADLE_HOST_DEVICE inline float speech_uniform(uint64_t seed, uint32_t frame, uint32_t stream) {
  return (static_cast<float>(philox(seed, frame, 0, stream) >> 32) + 1) * 0x1p-32F;
}

TREADLE_HOST_DEVICE inline void unpack_row(const SpeechBatch& batch, int row) {
  const SpeechRecord& record = batch.records[row];
  const SpeechRow own = record.pending != nullptr ? *record.pending : record.row;
  const SpeechRow next = record.next;
  const bool is_frame = batch.alphabet.is_frame(own.token);
  const SpeechIds& ids = batch.ids;
  ids.tokens()[row] = own.token == SpeechRow::kBroken ? 0 : own.token;
  ids.is_frame()[row] = is_frame ? 1 : 0;
  ids.next_is_frame()[row] = batch.alphabet.is_frame(next.token) ? 1 : 0;
  ids.picks()[row] = is_frame ? ids.rows + row : row;
  for (int code = 0; code < batch.alphabet.codes; ++code) {
    ids.table_rows(code)[row] = code * batch.alphabet.code_values + own.codes[code];
    ids.next_codes(code)[row] = next.codes[code];
  }
}

/// The first candidate that a row may draw.
TREADLE_HOST_DEVICE inline int first_eligible(const DrawCodeOp& op, int row) {
  return op.code == 0 && !op.batch.records[row].may_end ? 1 : 0;
}

/// `draw(rule, uniform)` gives a candidate from the row's logits.
template <typename Draw>
TREADLE_HOST_DEVICE int choose_candidate(const DrawCodeOp& op, int row, Draw draw) {
  const SpeechRecord& record = op.batch.records[row];
  if (record.forced) return record.next.codes[op.code] + (op.code == 0 ? 1 : 0);
  const int candidate =
      draw(record.rule, speech_uniform(record.seed, record.frame, op.code == 0 ? 0 : 1 + op.code));
  if (op.code > 0 || candidate == 0) return candidate;

  const int32_t token = op.batch.alphabet.first_frame_token + candidate - 1;
  bool repeats = token == op.batch.ids.tokens()[row];
  for (const int32_t earlier : record.earlier_tokens) repeats |= token == earlier;
  // The model was trained with this rule, so the caller's settings do not change it.
  return repeats ? draw(DrawRule{1, 30, 0.95F}, speech_uniform(record.seed, record.frame, kRedrawStream))
                 : candidate;
}

TREADLE_HOST_DEVICE inline void store_candidate(const DrawCodeOp& op, int row, int candidate, bool finite) {
  const SpeechAlphabet& alphabet = op.batch.alphabet;
  SpeechRow& drawn = *op.batch.records[row].drawn;
  int32_t& is_frame = op.batch.ids.next_is_frame()[row];
  if (op.code == 0) {
    is_frame = candidate-- > 0 ? 1 : 0;
    drawn = {is_frame != 0 ? alphabet.first_frame_token + candidate : alphabet.end_token};
  }
  drawn.codes[op.code] = op.batch.ids.next_codes(op.code)[row] = is_frame != 0 ? candidate : 0;
  if (!finite) drawn.token = SpeechRow::kBroken;
}

}  // namespace treadle
