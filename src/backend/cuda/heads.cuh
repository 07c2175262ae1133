#pragma once

#include "backend/cuda/head_preparer.cuh"
#include "backend/cuda/packed_heads.cuh"

// What the attention kernels share. Each is compiled for a few widths, and pads heads with zeros.

namespace treadle::cuda {

/// A score below any real one. It is finite, so that differences between two of them are zero.
constexpr float kNoScore = -1e30F;

/// Where a token's key or value is cached, in a plain page.
__device__ inline Bf16* cached(const AttentionOp& op, const Span& span, int head, HeadKind kind, int token) {
  const int page = token / kPageTokens;
  auto* layer = reinterpret_cast<Bf16*>(static_cast<char*>(span.pages[page]) +
                                        (page < op.plain_pages ? op.plain_page_offset : op.page_offset));
  return layer +
         ((2 * head + static_cast<int>(kind)) * kPageTokens + token % kPageTokens) * stored_dim(op.kv);
}

/// For an op whose format is not plain.
__device__ inline bool is_in_packed_page(const AttentionOp& op, int token) {
  return token >= op.plain_pages * kPageTokens;
}

/// The tokens below `end` that are pinned, or from `begin` on.
struct SeenTokens {
  int pinned;
  int begin;
  int end;

  /// Without short circuits, which would become a branch for every score of a mask.
  __device__ bool has(int token) const { return (token < end) & ((token >= begin) | (token < pinned)); }
  __device__ bool has_any(int first, int count) const {
    return first < end && (first + count > begin || first < pinned);
  }
  __device__ bool has_all(int first, int count) const { return first >= begin && first + count <= end; }
};

/// What a row of the span attends to. Rows beyond the span pad a tile, and get any range.
__device__ inline SeenTokens seen_by(const AttentionOp& op, const Span& span, int span_row) {
  const Sight sight = op.batch.sights == nullptr
                          ? Sight{span.past + span_row, span.past + span_row}
                          : op.batch.sights[span.first_row + min(span_row, span.rows - 1)];
  return {op.pinned, op.window > 0 ? max(0, sight.anchor + 1 - op.window) : 0, sight.last + 1};
}

/// Starts to copy kRows consecutive tokens of one plain page, from `first` on. Those not seen become zeros,
/// since their slots may hold anything. `thread` counts up to kThreads.
template <int kRows, int kThreads, typename Rows>
__device__ void copy_tokens(const AttentionOp& op, const Span& span, int head, HeadKind kind, int first,
                            const SeenTokens& seen, Rows target, int thread) {
  constexpr int kPieces = Rows::kPieces;
  constexpr int kDim = 8 * kPieces;
  // Taken apart so, a thread's pieces lie at constant distances, which need no registers.
  constexpr int kRest = kPieces % 8;
  constexpr int kMain = kPieces - kRest;
  const int dim = stored_dim(op.kv);
  const Bf16* source = seen.has_any(first, kRows) ? cached(op, span, head, kind, first)
                                                  : static_cast<const Bf16*>(op.output.data);
  const auto for_each_piece = [&](auto copy) {
#pragma unroll
    for (int i = 0; i < kRows * kMain; i += kThreads)
      copy(i / kMain + thread / kMain, i % kMain + thread % kMain);
    if constexpr (kRest > 0) {
      static_assert(kRows * kRest == kThreads);
      copy(thread / kRest, kMain + thread % kRest);
    }
  };
  if (seen.has_all(first, kRows) && dim == kDim) {
    for_each_piece(
        [&](int row, int piece) { copy_async(target.piece(row, piece), source + row * kDim + piece * 8); });
  } else if (kDim == 80 && dim == 72 && seen.has_all(first, kRows)) {
    // The head of most large vision towers. Its padding reads nothing, from an address within the row.
    for_each_piece([&](int row, int piece) {
      copy_async(target.piece(row, piece), source + row * 72 + min(piece, 8) * 8, piece < 9);
    });
  } else {
    for_each_piece([&](int row, int piece) {
      const bool present = seen.has(first + row) && piece * 8 < dim;
      copy_async(target.piece(row, piece), source + (present ? row * dim + piece * 8 : 0), present);
    });
  }
}

/// The same for a packed page, but done when it returns.
template <int kRows, int kThreads, int kInFlight, bool kBytes, typename Rows>
__device__ void expand_tokens(const PackedTokens& tokens, int dim, int first, const SeenTokens& seen,
                              Rows target, int thread) {
  constexpr int kPieces = Rows::kPieces;
#pragma unroll 1
  for (int base = thread; base < kRows * kPieces; base += kInFlight * kThreads) {
    PackedOctet octets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int row = (base + i * kThreads) / kPieces;
      const int piece = (base + i * kThreads) % kPieces;
      octets[i] = {};
      if (seen.has(first + row) && piece * 8 < dim)
        octets[i] = tokens.load<kBytes>(first % kPageTokens + row, piece);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int index = base + i * kThreads;
      *reinterpret_cast<uint4*>(target.piece(index / kPieces, index % kPieces)) =
          tokens.expand<kBytes>(octets[i]);
    }
  }
}

/// Tokens of uniform 8-bit codes, the common case, load as plain ones do: a thread copies codes and their
/// grid to the two pieces that they are to become, and expands them there once its copies have arrived.
template <int kRows, int kThreads, typename Rows>
class ByteTokens {
 public:
  __device__ ByteTokens(Rows rows, int thread)
      : rows_(rows), row_(thread / kRowThreads), piece_(thread % kRowThreads * 2) {}

  __device__ void copy(const PackedTokens& tokens, int first, const SeenTokens& seen) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int token = first + row(turn);
      copy_async(place(turn, 0), tokens.bytes_of(token % kPageTokens, piece_), seen.has(token));
      copy_word_async(place(turn, 1), tokens.grid_of(token % kPageTokens, piece_), seen.has(token));
    }
  }

  __device__ void expand() const {
    uint4 codes[kTurns];
    uint32_t grids[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      codes[turn] = *place(turn, 0);
      grids[turn] = place(turn, 1)->x;
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      *place(turn, 0) = expand_bytes({uint64_t{codes[turn].y} << 32 | codes[turn].x, grids[turn]});
      *place(turn, 1) = expand_bytes({uint64_t{codes[turn].w} << 32 | codes[turn].z, grids[turn]});
    }
  }

 private:
  static constexpr int kRowThreads = Rows::kPieces / 2;
  static constexpr int kTurnRows = kThreads / kRowThreads;
  static constexpr int kTurns = kRows / kTurnRows;

  __device__ int row(int turn) const {
    return row_ + turn * kTurnRows;
  }
  __device__ uint4* place(int turn, int half) const {
    return reinterpret_cast<uint4*>(rows_.piece(row(turn), piece_ + half));
  }

  Rows rows_;
  int row_;
  int piece_;
};

/// Whether `load_tokens` leaves these tokens for ByteTokens to expand.
template <Packing kPacking>
__device__ bool arrive_as_bytes(const AttentionOp& op, int first, int count, const SeenTokens& seen) {
  return kPacking == Packing::bytes && is_in_packed_page(op, first) && seen.has_any(first, count);
}

/// Loads tokens in whichever of those three ways suits their page.
template <int kRows, int kThreads, Packing kPacking, typename Rows>
__device__ void load_tokens(const AttentionOp& op, const Span& span, int head, HeadKind kind, int first,
                            const SeenTokens& seen, Rows target, int thread) {
  if (kPacking == Packing::none || !is_in_packed_page(op, first) || !seen.has_any(first, kRows))
    return copy_tokens<kRows, kThreads>(op, span, head, kind, first, seen, target, thread);
  const PackedTokens tokens(op, span.pages[first / kPageTokens], head, kind, kPacking);
  if constexpr (kPacking == Packing::bytes) {
    ByteTokens<kRows, kThreads, Rows>(target, thread).copy(tokens, first, seen);
  } else if constexpr (kPacking == Packing::any) {
    constexpr int kInFlight = Rows::kPieces == 8 ? 4 : 8;
    if (tokens.has_bytes())
      return expand_tokens<kRows, kThreads, kInFlight, true>(tokens, op.kv.head_dim, first, seen, target,
                                                             thread);
    expand_tokens<kRows, kThreads, 4, false>(tokens, op.kv.head_dim, first, seen, target, thread);
  }
}

/// Calls `use(std::integral_constant<Packing, packing>)` for heads that are padded to kDim.
template <int kDim, typename Use>
void with_packing(Packing packing, Use use) {
  if (packing == Packing::none) return use(std::integral_constant<Packing, Packing::none>{});
  if constexpr (kDim <= kMaxTiledHeadDim) {
    if (packing == Packing::bytes) return use(std::integral_constant<Packing, Packing::bytes>{});
  }
  use(std::integral_constant<Packing, Packing::any>{});
}

/// Prepares one kind of head of one row.
template <int kDim>
__device__ HeadPreparer<kDim> make_preparer(const AttentionOp& op, int row, HeadKind kind) {
  const auto pick = [&](const auto& key, const auto& value, const auto& query) -> const auto& {
    return kind == HeadKind::key ? key : kind == HeadKind::value ? value : query;
  };
  HeadPreparer<kDim> preparer(pick(op.keys, op.values, op.queries), op.kv.head_dim,
                              pick(op.key_norm, op.value_norm, op.query_norm), op.rope,
                              kind == HeadKind::value ? 0 : op.rope.dims);
  const bool grows = kind == HeadKind::query && op.query_growth != 0;
  preparer.aim(op.batch, row,
               grows ? fmaf(op.query_growth, __logf(1 + op.batch.positions[row] / op.growth_period), 1) : 1);
  return preparer;
}

/// Finishes a head in whole octets. `staging` has kDim floats for the warp.
template <int kDim>
__device__ WarpHead<kDim> finish_in_octets(const HeadPreparer<kDim>& preparer,
                                           const typename HeadPreparer<kDim>::Head& raw, float* staging) {
  preparer.finish(raw, [&](int column, float value) { staging[column] = value; });
  __syncwarp();
  WarpHead<kDim> values;
  values.visit([&](int column, float& value) { value = column < kDim ? staging[column] : 0; });
  __syncwarp();
  return values;
}

/// For an op whose format is packed. Calls `use(octet index, eight bfloat16)` with what attention sees of a
/// head, and puts a key or value into its token's `page` if `caches`.
template <int kDim, typename Use>
__device__ void pack_head(const AttentionOp& op, WarpHead<kDim> values, HeadKind kind, const Span& span,
                          void* page, int head, int token, bool caches, Use use) {
  if (rotates(op.kv)) {
    values.flip_signs(op);
    values.mix(op.kv.head_dim);
  }
  if (kind != HeadKind::query && is_in_packed_page(op, token)) {
    const PackedTokens tokens(op, page, head, kind);
    return tokens.store(values, token % kPageTokens, caches, [&](int index, const PackedOctet& octet) {
      use(index, tokens.has_bytes() ? tokens.expand<true>(octet) : tokens.expand<false>(octet));
    });
  }
#pragma unroll
  for (int i = 0; i < values.kOctets; ++i) {
    const int index = values.octet(i);
    const uint4 octet = pack_octet(values.values[i]);
    if (caches && 8 * index < op.kv.head_dim)
      reinterpret_cast<uint4*>(cached(op, span, head, kind, token))[index] = octet;
    use(index, octet);
  }
}

}  // namespace treadle::cuda
