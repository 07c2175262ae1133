#include "backend/cuda/attention.h"

#include <algorithm>

#include "core/error.h"

namespace treadle::cuda {
namespace {

void attend(Device& device, const AttentionOp& op, bool overlaps) {
  const int longest = op.batch.max_span_rows;
  const bool wide = op.kv.head_dim > kMaxTiledHeadDim;
  if (longest <= kMaxReplaySpanRows && !wide)
    return attend_short_spans(device, op, nullptr, longest, overlaps);

  const uint16_t* queries = prepare_heads(device, op, overlaps);
  if (wide || device.deterministic()) return attend_short_spans(device, op, queries, longest, true);
  int longest_short = 0;
  for (const Span& span : std::span(op.batch.host_spans, op.batch.span_count)) {
    if (span.rows <= kMaxReplaySpanRows) longest_short = std::max(longest_short, span.rows);
  }
  if (longest_short > 0) attend_short_spans(device, op, queries, longest_short, true);
  if (device.hopper() && !packs(op.kv) && op.kv.head_dim <= kMaxHopperHeadDim)
    return attend_long_spans_sm90(device, op, queries);
  attend_long_spans_sm80(device, op, queries);
}

}  // namespace

void attention(Device& device, const AttentionOp& op, bool overlaps) {
  if (!op.queries) {
    if (op.keys) prepare_heads(device, op, overlaps);
    return;
  }
  if (op.output.stride % 2 != 0 ||
      reinterpret_cast<uintptr_t>(op.output.data) % (2 * size_of(op.output.dtype)) != 0) {
    fail(ErrorKind::internal, "on the GPU, attention's output rows must be aligned to two values");
  }
  for (const Tensor* tensor : {&op.queries, &op.keys, &op.values}) {
    if (*tensor && tensor->dtype != op.output.dtype)
      fail(ErrorKind::internal, "attention's tensors differ in type");
  }
  attend(device, op, overlaps);
  if (rotates(op.kv)) turn_output_back(device, op);
}

}  // namespace treadle::cuda
