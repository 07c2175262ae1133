#include "layers/encoder_work.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace treadle {
namespace {

// With fewer rows a product is bound by reading its weights.
constexpr int kFewestRows = 64;
constexpr size_t kAlignment = 256;

}  // namespace

void* EncoderWork::take_bytes(size_t bytes) {
  const size_t offset = std::exchange(bytes_, bytes_ + round_up(bytes, kAlignment));
  return memory_ != nullptr ? memory_ + offset : static_cast<void*>(this);  // That address is never followed.
}

Tensor EncoderWork::take(int rows, int cols, DType dtype) {
  return {take_bytes(size_of(dtype) * rows * cols), dtype, rows, cols, cols};
}

void EncoderWork::advance(Step& step, const Pace& pace) {
  for (double spent = 0; !done();) {
    const Stage& stage = stages_.front();
    const auto affordable = static_cast<int>(std::min<double>(pace.cost / stage.row_cost, stage.rows));
    const int most =
        affordable == stage.rows ? affordable : std::max(1, affordable / kFewestRows) * kFewestRows;
    const int rows = std::max(1, std::min(most, pace.rows) / stage.multiple) * stage.multiple;
    const Piece piece{next_row_, std::min(rows, stage.rows - next_row_)};
    const double cost = piece.rows * stage.row_cost;
    if (spent > 0 && spent + cost > pace.cost) return;
    spent += cost;
    run(step, stage, piece);
    next_row_ = piece.end() % stage.rows;
    if (next_row_ == 0) stages_.pop_front();
  }
}

void EncoderWork::run(Step& step, const Stage& stage, Piece piece) const {
  const std::vector<void*> no_pages(divide_up(piece.rows, kPageTokens));
  std::vector<SpanInput> spans = {{.tokens = std::vector<int32_t>(piece.rows), .pages = {&no_pages, 1}}};
  if (stage.spans) spans = stage.spans(piece);
  for (SpanInput& span : spans) span.adapter = adapter_;
  step.begin(spans);
  stage.run(step, piece);
}

}  // namespace treadle
