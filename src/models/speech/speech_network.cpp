#include "models/speech/speech_network.h"

#include <cmath>

#include "core/arithmetic.h"

namespace treadle {
namespace {

constexpr int kRowAlignment = 8;

void look_up(Step& step, const Projection& table, const int32_t* ids, float scale,
             const Destination& result) {
  step.backend().embed({.table = table.matrix,
                        .ids = ids,
                        .scale = scale,
                        .output = result.tensor,
                        .accumulate = result.accumulate,
                        .lora = step.adapted(table.lora)});
}

}  // namespace

void SpeechNetwork::forward(Step& step, const Tensor& hidden) const {
  const Arena::Scope scope(step.arena());
  SpeechOps& ops = step.backend().ops<SpeechOps>();
  const int rows = step.rows();
  void* ids = step.arena().take(rows, SpeechIds::arrays(alphabet().codes), DType::f32).data;
  const SpeechBatch batch{alphabet(), step.records<SpeechRecord>(), {static_cast<int32_t*>(ids), rows}};
  ops.unpack(batch);

  embed_rows(step, batch.ids, hidden);
  for (int index = 0; index < shape().layers; ++index) block(index)(step, hidden);

  // The heads are a fortieth of a row's work, so they run on all rows, and a step's shape is all that counts.
  const int candidates = alphabet().candidates(0);
  const Tensor scores =
      step.arena().take(rows, round_up(candidates, kRowAlignment), DType::f32).slice_cols(0, candidates);
  logits(step, hidden, nullptr, scores);
  ops.draw({batch, 0, scores});
  tower_(step, batch, hidden, embed_later_codes(step, batch.ids, 1 + frames_.backbone_codes));
}

void SpeechNetwork::embed_rows(Step& step, const SpeechIds& ids, const Tensor& hidden) const {
  // Only the device may know which rows are frames, so each row is embedded both ways.
  const Arena::Scope scope(step.arena());
  const Tensor both = step.arena().take(2 * ids.rows, hidden.cols, DType::f32);
  const Tensor as_frames = both.slice_rows(ids.rows, ids.rows);
  const float scale = 1 / std::sqrt(static_cast<float>(1 + frames_.backbone_codes));
  look_up(step, vocabulary().embedding, ids.tokens(), 1, {both.slice_rows(0, ids.rows)});
  look_up(step, vocabulary().embedding, ids.tokens(), scale, {as_frames});
  for (int code = 1; code <= frames_.backbone_codes; ++code)
    look_up(step, frames_.code_table, ids.table_rows(code), scale, Destination::add_to(as_frames));
  step.backend().gather({both, ids.picks(), hidden});
}

Tensor SpeechNetwork::embed_later_codes(Step& step, const SpeechIds& ids, int begin) const {
  if (begin == alphabet().codes) return {};
  const Tensor sum = step.arena().take(ids.rows, shape().width, DType::f32);
  for (int code = begin; code < alphabet().codes; ++code)
    look_up(step, frames_.code_table, ids.table_rows(code), 1, {sum, code > begin});
  return sum;
}

}  // namespace treadle
