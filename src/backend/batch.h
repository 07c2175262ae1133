#pragma once

#include <cstdint>

namespace treadle {

/// The tokens in a page of keys and values.
constexpr int kPageTokens = 64;
/// Time, row and column.
constexpr int kPositionAxes = 3;

/// One sequence's consecutive rows in a step.
struct Span {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t past = 0;  ///< Tokens already cached. The span's row i becomes token past + i.
  /// Page p holds tokens p * kPageTokens onwards. Slots that were never written hold arbitrary bits, and a
  /// page that lies wholly before every row's window may be null.
  void* const* pages = nullptr;
  void* state = nullptr;  ///< What its recurrent layers remember. While `past` is 0 it holds arbitrary bits.
  /// So many last rows get their results as usual but leave no trace in `state`. In a model with
  /// recurrent layers, a span with any has a past and at most kMaxReplaySpanRows rows.
  int32_t tentative = 0;
};

/// The tokens that a row attends to: those up to `last` that are not before the window which ends at
/// `anchor`. For a causal row both are its own token. Both lie within the span, `anchor` is at most the row's
/// own token and `last` at least that, and neither falls from one row to the next.
struct Sight {
  int32_t anchor = 0;
  int32_t last = 0;
};

/// The spans of a step, in row order and without gaps.
struct Batch {
  int rows = 0;
  int span_count = 0;
  int max_span_rows = 0;
  int max_length = 0;  ///< No span's past + rows exceeds this.
  const Span* spans = nullptr;
  const int32_t* span_of_row = nullptr;
  const int32_t* positions = nullptr;  ///< For RoPE; they need not equal the rows' places in the cache.
  /// The spans in host memory. Null inside `Backend::replay`, where max_span_rows <= kMaxReplaySpanRows.
  const Span* host_spans = nullptr;
  /// 1 or kPositionAxes: `positions` is [axis][row]. With one, it stands for every axis.
  int position_axes = 1;
  const Sight* sights = nullptr;  ///< For each row; null if all are causal.
};

constexpr int kMaxReplaySpanRows = 16;

}  // namespace treadle
