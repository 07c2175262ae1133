#include "backend/cpu/attention.h"

namespace treadle::cpu {
namespace {

/// The queries that share a piece while it is in the cache.
constexpr int kBlockQueries = 64;
/// Each thread keeps a block's running sums and its latest piece.
constexpr int kThreadPartials = 2 * kBlockQueries;
/// Bounds the memory for pieces that run as separate tasks.
constexpr int kMaxSplitPartials = 16384;

int group_size(const AttentionOp& op) {
  return op.heads / op.kv.heads;
}

float* head_of(const AttentionOp& op, const Tensor& tensor, int row, int head) {
  return tensor.row<float>(row) + static_cast<ptrdiff_t>(head) * op.kv.head_dim;
}

KvHead cache_of(const AttentionOp& op, const Span& span, int kv_head) {
  return {span.pages, op.page_offset + kv_head * KvHead::bytes(op.kv.head_dim), op.kv.head_dim};
}

/// Queries count through the KV head's group, and then through the span's rows.
Query query_of(const AttentionOp& op, const Span& span, int kv_head, int query) {
  const int row = query / group_size(op);
  const int head = kv_head * group_size(op) + query % group_size(op);
  const int end = span.past + row + 1;
  return {head_of(op, op.queries, span.first_row + row, head),
          head_of(op, op.output, span.first_row + row, head),
          op.window > 0 ? std::max(0, end - op.window) : 0, end};
}

}  // namespace

void Attention::run(const AttentionOp& op) {
  write_cache(op);
  const size_t partials = plan(op);
  partials_ = reinterpret_cast<PartialAttention*>(
      context_.scratch(partials * PartialAttention::stride(op.kv.head_dim) * sizeof(PartialAttention)));
  context_.pool.run(static_cast<int>(tasks_.size()), [&](int task, int thread) { attend(op, task, thread); });
  context_.pool.run(static_cast<int>(split_blocks_.size()),
                    [&](int task, int) { merge_pieces(op, blocks_[split_blocks_[task]]); });
}

void Attention::write_cache(const AttentionOp& op) const {
  const KernelSet& kernels = context_.kernels;
  // With few rows the heads are shared out instead, each to the thread that will probably attend to it.
  const int row_blocks = divide_up(op.batch.rows, kStripTokens);
  const int task_heads = row_blocks >= 2 * context_.pool.size() ? op.kv.heads : 1;
  context_.pool.run(op.kv.heads / task_heads * row_blocks, [&](int task, int) {
    const int first_head = task / row_blocks;
    const int first = task % row_blocks * kStripTokens;
    float table[2 * kMaxHeadDim];
    const auto prepare = [&](const Norm& norm, float* head) {
      if (norm.kind != Norm::Kind::none) kernels.normalize(norm, head, op.kv.head_dim, head);
      kernels.rotate(op.rope, table, head);
    };
    for (int row = first; row < std::min(op.batch.rows, first + kStripTokens); ++row) {
      kernels.rope_table(op.rope, op.batch.positions[row], table);
      const Span& span = op.batch.spans[op.batch.span_of_row[row]];
      for (int kv_head = first_head; kv_head < first_head + task_heads; ++kv_head) {
        float* key = head_of(op, op.keys, row, kv_head);
        prepare(op.key_norm, key);
        kernels.cache_token(cache_of(op, span, kv_head), span.past + row - span.first_row, key,
                            head_of(op, op.values, row, kv_head));
        for (int i = 0; i < group_size(op); ++i) {
          prepare(op.query_norm, head_of(op, op.queries, row, kv_head * group_size(op) + i));
        }
      }
    }
  });
}

int Attention::plan(const AttentionOp& op) {
  blocks_.clear();
  tasks_.clear();
  split_blocks_.clear();
  const int own_partials = context_.pool.size() * kThreadPartials;
  int split_partials = 0;
  for (int kv_head = 0; kv_head < op.kv.heads; ++kv_head) {
    for (const Span& span : std::span(op.batch.spans, op.batch.span_count)) {
      const int queries = span.rows * group_size(op);
      for (int first = 0; first < queries; first += kBlockQueries) {
        const int count = std::min(kBlockQueries, queries - first);
        const int first_piece = query_of(op, span, kv_head, first).begin / kPieceTokens;
        const int pieces =
            divide_up(query_of(op, span, kv_head, first + count - 1).end, kPieceTokens) - first_piece;
        // A long span has enough blocks to occupy the threads. Splitting never changes a result.
        const bool split =
            pieces > 1 && count == queries && split_partials + pieces * count <= kMaxSplitPartials;
        const auto index = static_cast<int>(blocks_.size());
        blocks_.push_back(
            {&span, kv_head, first, count, first_piece, pieces, split ? own_partials + split_partials : -1});
        for (int piece = 0; piece < (split ? pieces : 1); ++piece) tasks_.push_back({index, piece});
        if (!split) continue;
        split_blocks_.push_back(index);
        split_partials += pieces * count;
      }
    }
  }
  return own_partials + split_partials;
}

const uint16_t* Attention::first_keys(const AttentionOp& op, const Task& task) const {
  const Block& block = blocks_[task.block];
  const int token = std::max((block.first_piece + task.piece) * kPieceTokens,
                             query_of(op, *block.span, block.kv_head, block.first_query).begin);
  return cache_of(op, *block.span, block.kv_head).keys(token / kPageTokens);
}

void Attention::attend(const AttentionOp& op, size_t index, int thread) const {
  const Task& task = tasks_[index];
  const Block& block = blocks_[task.block];
  Query queries[kBlockQueries];
  for (int i = 0; i < block.queries; ++i)
    queries[i] = query_of(op, *block.span, block.kv_head, block.first_query + i);
  const auto attend_to = [&](int piece, int first_result) {
    const Task next = block.first_partial < 0 && piece + 1 < block.pieces
                          ? Task{task.block, piece + 1}
                          : tasks_[std::min(index + 1, tasks_.size() - 1)];
    context_.kernels.attend({cache_of(op, *block.span, block.kv_head),
                             block.first_piece + piece,
                             {queries, static_cast<size_t>(block.queries)},
                             op.scale,
                             first_keys(op, next)},
                            partial(op, first_result));
  };
  if (block.first_partial >= 0)
    return attend_to(task.piece, block.first_partial + task.piece * block.queries);

  const int sums = thread * kThreadPartials;
  const int latest = sums + kBlockQueries;
  attend_to(0, sums);
  for (int piece = 1; piece < block.pieces; ++piece) {
    attend_to(piece, latest);
    for (int i = 0; i < block.queries; ++i) {
      context_.kernels.merge(*partial(op, sums + i), *partial(op, latest + i), op.kv.head_dim);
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
    const float factor = 1 / sums->total;
    // Adding zero clears the sign of a zero, which tokens of no weight could otherwise change.
#pragma omp simd
    for (int i = 0; i < dim; ++i) output[i] = values[i] * factor + 0.0F;
  }
}

PartialAttention* Attention::partial(const AttentionOp& op, int index) const {
  return partials_ + static_cast<ptrdiff_t>(index) * PartialAttention::stride(op.kv.head_dim);
}

}  // namespace treadle::cpu
