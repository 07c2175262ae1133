#include "backend/cpu/attention.h"

#include <climits>
#include <cmath>
#include <utility>

namespace treadle::cpu {
namespace {

/// The queries that share a piece while it is in the cache.
constexpr int kUsualBlockQueries = 64;
/// In bulk they also share its conversion.
constexpr int kMostBlockQueries = 128;
/// Each thread keeps a block's running sums and its latest piece.
constexpr int kThreadPartials = 2 * kMostBlockQueries;
/// Bounds the memory for pieces that run as separate tasks.
constexpr int kMaxSplitPartials = 16384;

int group_size(const AttentionOp& op) {
  return op.heads / op.kv.heads;
}

float* head_of(const AttentionOp& op, const Tensor& tensor, int row, int head) {
  return tensor.row<float>(row) + static_cast<ptrdiff_t>(head) * op.kv.head_dim;
}

bool is_packed(const KvShape& shape) {
  return shape.format.scheme != KvFormat::Scheme::plain;
}

/// With TurboQuant all of attention runs on transformed heads, in plain pages too, which changes no score.
bool is_scrambled(const AttentionOp& op) {
  return op.kv.format.scheme == KvFormat::Scheme::turboquant;
}

bool is_in_bulk(const AttentionOp& op, const KernelSet& kernels) {
  return op.never_decodes && kernels.attend_in_bulk != nullptr && !is_packed(op.kv) &&
         op.kv.head_dim <= kMaxBulkHeadDim;
}

/// The first row from `row` on whose token shares no word of a page with the row before it.
int next_boundary(const Batch& batch, int row) {
  if (row >= batch.rows) return batch.rows;
  const Span& span = batch.spans[batch.span_of_row[row]];
  if (row == span.first_row) return row;
  const int token = round_up(span.past + row - span.first_row, PackedSide::kRunCodes);
  return span.first_row + std::min(span.rows, token - span.past);
}

/// Queries count through the KV head's group, and then through the span's rows.
Query query_of(const AttentionOp& op, const Span& span, int kv_head, int query) {
  const int row = span.first_row + query / group_size(op);
  const int head = kv_head * group_size(op) + query % group_size(op);
  const int token = span.past + row - span.first_row;
  const Sight sight = op.batch.sights != nullptr ? op.batch.sights[row] : Sight{token, token};
  return {head_of(op, op.queries, row, head), head_of(op, op.output, row, head),
          op.window > 0 ? std::max(0, sight.anchor + 1 - op.window) : 0, sight.last + 1};
}

}  // namespace

size_t Attention::page_bytes(const KvShape& shape) {
  return shape.heads * (is_packed(shape) ? PackedLayout(shape).bytes() : KvHead::plain_bytes(shape.head_dim));
}

void Attention::run(const AttentionOp& op) {
  describe_pages(op);
  write_cache(op);
  if (!op.queries) return;
  const size_t partials = plan(op);
  partials_ = reinterpret_cast<PartialAttention*>(
      context_.scratch(partials * PartialAttention::stride(op.kv.head_dim) * sizeof(PartialAttention)));
  context_.pool.run(static_cast<int>(tasks_.size()), [&](int task, int thread) { attend(op, task, thread); });
  context_.pool.run(static_cast<int>(split_blocks_.size()),
                    [&](int task, int) { merge_pieces(op, blocks_[split_blocks_[task]]); });
}

void Attention::describe_pages(const AttentionOp& op) {
  if (is_packed(op.kv)) layout_ = PackedLayout(op.kv);
  if (!is_scrambled(op)) return;
  std::copy_n(op.turbo.key_centroids, 1 << layout_.keys.bits, key_centroids_.begin());
  std::copy_n(op.turbo.value_centroids, 1 << layout_.values.bits, value_centroids_.begin());
  layout_.keys.centroids = key_centroids_.data();
  layout_.values.centroids = value_centroids_.data();
}

KvHead Attention::cache_of(const AttentionOp& op, const Span& span, int kv_head) const {
  const bool packed = is_packed(op.kv);
  return {.pages = span.pages,
          .dim = op.kv.head_dim,
          .plain_pages = packed ? op.plain_pages : INT_MAX,
          .plain_offset = (packed ? op.plain_page_offset : op.page_offset) +
                          kv_head * KvHead::plain_bytes(op.kv.head_dim),
          .packed_offset = op.page_offset + kv_head * layout_.bytes(),
          .layout = &layout_};
}

void Attention::prepare_row(const AttentionOp& op, int row, int first_head, int heads) const {
  const KernelSet& kernels = context_.kernels;
  const int dim = op.kv.head_dim;
  const Span& span = op.batch.spans[op.batch.span_of_row[row]];
  const int periods = op.batch.positions[row] / op.growth_period;
  const float growth =
      op.query_growth == 0 ? 1 : 1 + op.query_growth * std::log1p(static_cast<float>(periods));
  float table[2 * kMaxHeadDim];
  kernels.rope_table(op.rope, op.batch, row, table);
  const auto prepare = [&](const Norm& norm, const Rope& rope, const float* source, float* head) {
    if (norm.kind != Norm::Kind::none) {
      kernels.normalize(norm, source, dim, head);
    } else if (source != head) {
      std::copy_n(source, dim, head);
    }
    kernels.rotate(rope, table, head);
    if (is_scrambled(op)) kernels.scramble(op.turbo.signs, false, head, dim);
  };
  for (int kv_head = first_head; kv_head < first_head + heads; ++kv_head) {
    if (op.keys) {
      alignas(kCacheLine) float key[kMaxHeadDim];
      alignas(kCacheLine) float value[kMaxHeadDim];
      prepare(op.key_norm, op.rope, head_of(op, op.keys, row, kv_head), key);
      prepare(op.value_norm, {}, head_of(op, op.values, row, kv_head), value);
      kernels.cache_token(cache_of(op, span, kv_head), span.past + row - span.first_row, key, value);
    }
    if (!op.queries) continue;
    for (int member = 0; member < group_size(op); ++member) {
      float* query = head_of(op, op.queries, row, kv_head * group_size(op) + member);
      prepare(op.query_norm, op.rope, query, query);
      if (growth == 1) continue;
#pragma omp simd
      for (int i = 0; i < dim; ++i) query[i] *= growth;
    }
  }
}

void Attention::write_cache(const AttentionOp& op) const {
  constexpr int kTaskRows = PackedSide::kRunCodes;
  // With few rows the heads are shared out instead, each to the thread that will probably attend to it.
  const int row_blocks = divide_up(op.batch.rows, kTaskRows);
  const int task_heads = row_blocks >= 2 * context_.pool.size() ? op.kv.heads : 1;
  context_.pool.run(op.kv.heads / task_heads * row_blocks, [&](int task, int) {
    const int first = task % row_blocks * kTaskRows;
    const int end = next_boundary(op.batch, first + kTaskRows);
    for (int row = next_boundary(op.batch, first); row < end; ++row)
      prepare_row(op, row, task / row_blocks, task_heads);
  });
}

int Attention::plan(const AttentionOp& op) {
  blocks_.clear();
  tasks_.clear();
  split_blocks_.clear();
  const int own_partials = context_.pool.size() * kThreadPartials;
  const int block_queries = is_in_bulk(op, context_.kernels) ? kMostBlockQueries : kUsualBlockQueries;
  int split_partials = 0;
  for (int kv_head = 0; kv_head < op.kv.heads; ++kv_head) {
    for (const Span& span : std::span(op.batch.spans, op.batch.span_count)) {
      const int queries = span.rows * group_size(op);
      for (int first = 0; first < queries; first += block_queries) {
        const int count = std::min(block_queries, queries - first);
        const Query last = query_of(op, span, kv_head, first + count - 1);
        const bool pinned = op.pinned > 0 && last.begin > 0;
        const int first_piece = query_of(op, span, kv_head, first).begin / kPieceTokens - (pinned ? 1 : 0);
        const int pieces = divide_up(last.end, kPieceTokens) - first_piece;
        // A long span has enough blocks to occupy the threads. Splitting never changes a result.
        const bool split =
            pieces > 1 && count == queries && split_partials + pieces * count <= kMaxSplitPartials;
        const auto index = static_cast<int>(blocks_.size());
        blocks_.push_back({&span, kv_head, first, count, first_piece, pieces, pinned,
                           split ? own_partials + split_partials : -1});
        for (int piece = 0; piece < (split ? pieces : 1); ++piece) tasks_.push_back({index, piece});
        if (!split) continue;
        split_blocks_.push_back(index);
        split_partials += pieces * count;
      }
    }
  }
  return own_partials + split_partials;
}

const std::byte* Attention::first_keys(const AttentionOp& op, const Task& task) const {
  const Block& block = blocks_[task.block];
  const int token = std::max((block.first_piece + task.piece) * kPieceTokens,
                             query_of(op, *block.span, block.kv_head, block.first_query).begin);
  return cache_of(op, *block.span, block.kv_head)
      .keys(block.pinned && task.piece == 0 ? 0 : token / kPageTokens);
}

void Attention::attend(const AttentionOp& op, size_t index, int thread) const {
  const Task& task = tasks_[index];
  const Block& block = blocks_[task.block];
  const KernelSet& kernels = context_.kernels;
  const auto attend_to_piece = is_in_bulk(op, kernels) ? kernels.attend_in_bulk : kernels.attend;
  Query queries[kMostBlockQueries];
  const auto attend_to = [&](int piece, int first_result) {
    const bool pinned = block.pinned && piece == 0;
    for (int i = 0; i < block.queries; ++i) {
      Query& query = queries[i] = query_of(op, *block.span, block.kv_head, block.first_query + i);
      if (pinned) query.end = std::min(op.pinned, std::exchange(query.begin, 0));
    }
    const Task next = block.first_partial < 0 && piece + 1 < block.pieces
                          ? Task{task.block, piece + 1}
                          : tasks_[std::min(index + 1, tasks_.size() - 1)];
    attend_to_piece({cache_of(op, *block.span, block.kv_head),
                     pinned ? 0 : block.first_piece + piece,
                     {queries, static_cast<size_t>(block.queries)},
                     op.scale,
                     first_keys(op, next)},
                    partial(op, first_result));
  };
  if (block.first_partial >= 0)
    return attend_to(task.piece, block.first_partial + task.piece * block.queries);

  const int sums = thread * kThreadPartials;
  const int latest = sums + kMostBlockQueries;
  attend_to(0, sums);
  for (int piece = 1; piece < block.pieces; ++piece) {
    attend_to(piece, latest);
    for (int i = 0; i < block.queries; ++i) {
      kernels.merge(*partial(op, sums + i), *partial(op, latest + i), op.kv.head_dim);
    }
  }
  write_output(op, block, partial(op, sums));
}

void Attention::merge_pieces(const AttentionOp& op, const Block& block) const {
  for (int i = block.queries; i < block.pieces * block.queries; ++i) {
    context_.kernels.merge(*partial(op, block.first_partial + i % block.queries),
                           *partial(op, block.first_partial + i), op.kv.head_dim);
  }
  write_output(op, block, partial(op, block.first_partial));
}

void Attention::write_output(const AttentionOp& op, const Block& block, const PartialAttention* sums) const {
  const int dim = op.kv.head_dim;
  for (int query = 0; query < block.queries; ++query, sums += PartialAttention::stride(dim)) {
    float* output = query_of(op, *block.span, block.kv_head, block.first_query + query).output;
    const float* values = sums->values();
    const int head = block.kv_head * group_size(op) + (block.first_query + query) % group_size(op);
    const float factor =
        1 / (sums->total + (op.sinks == nullptr ? 0 : std::exp(op.sinks[head] - sums->largest)));
    // Adding zero clears the sign of a zero, which tokens of no weight could otherwise change.
#pragma omp simd
    for (int i = 0; i < dim; ++i) output[i] = values[i] * factor + 0.0F;
    if (is_scrambled(op)) context_.kernels.scramble(op.turbo.signs, true, output, dim);
  }
}

PartialAttention* Attention::partial(const AttentionOp& op, int index) const {
  return partials_ + static_cast<ptrdiff_t>(index) * PartialAttention::stride(op.kv.head_dim);
}

}  // namespace treadle::cpu
