#include "models/speech/codec_pass.h"

#include <algorithm>

namespace treadle {

CodecPass::CodecPass(Backend& backend, Arena& arena, std::span<const Codec::Frames> streams,
                     const Rates& rates, int frame_values)
    : backend_(backend), arena_(arena) {
  std::vector<Span> spans;
  std::vector<int32_t> span_of_row;
  for (const auto& [rate, needs_rows] : rates) {
    Batch& batch = batches_[rate];
    for (const Codec::Frames& stream : streams) {
      // At the sound's own rate this would overflow within a day, but there only zero has a meaning.
      const auto past = static_cast<int32_t>(std::min<int64_t>(int64_t{stream.past} * rate, INT32_MAX / 2));
      const int rows = stream.count * rate;
      spans.push_back({.first_row = batch.rows, .rows = rows, .past = past, .state = stream.state});
      if (needs_rows) span_of_row.insert(span_of_row.end(), rows, batch.span_count);
      batch.rows += rows;
      batch.span_count += 1;
      batch.max_span_rows = std::max(batch.max_span_rows, rows);
      batch.max_length = std::max(batch.max_length, past + rows);
    }
  }

  arena.reset();
  signal_ = arena.take(batch(1).rows, frame_values, DType::f32);
  const Span* next_span = upload(spans);
  const int32_t* next_row = upload(span_of_row);
  for (auto& [rate, batch] : batches_) {
    batch.spans = std::exchange(next_span, next_span + batch.span_count);
    if (rates.at(rate)) batch.span_of_row = std::exchange(next_row, next_row + batch.rows);
  }
}

}  // namespace treadle
