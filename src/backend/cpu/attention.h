#pragma once

#include <array>
#include <vector>

#include "backend/cpu/context.h"

namespace treadle::cpu {

/// Runs attention ops. It keeps its lists of work between them, so that a steady state allocates nothing.
class Attention {
 public:
  explicit Attention(Context& context) : context_(context) {}

  static size_t page_bytes(const KvShape& shape);
  void run(const AttentionOp& op);

 private:
  /// Consecutive queries of one span and KV head, counted through the head's group and then through rows.
  struct Block {
    const Span* span;
    int kv_head;
    int first_query;
    int queries;
    int first_piece;
    int pieces;  ///< Pinned tokens that have left a window count as one more, before the others.
    bool pinned;
    /// If not negative, each piece is a task of its own, and their results start here in `partials_`.
    int first_partial;
  };

  struct Task {
    int block;
    int piece;
  };

  void describe_pages(const AttentionOp& op);
  KvHead cache_of(const AttentionOp& op, const Span& span, int kv_head) const;
  void prepare_row(const AttentionOp& op, int row, int first_head, int heads) const;
  void write_cache(const AttentionOp& op) const;
  /// Fills the lists, and returns how many partial results the split blocks need.
  int plan(const AttentionOp& op);
  const std::byte* first_keys(const AttentionOp& op, const Task& task) const;
  void attend(const AttentionOp& op, size_t index, int thread) const;
  void merge_pieces(const AttentionOp& op, const Block& block) const;
  void write_output(const AttentionOp& op, const Block& block, const PartialAttention* sums) const;
  PartialAttention* partial(const AttentionOp& op, int index) const;

  Context& context_;
  PackedLayout layout_;
  std::array<float, 256> key_centroids_{};
  std::array<float, 256> value_centroids_{};
  std::vector<Block> blocks_;
  std::vector<Task> tasks_;
  std::vector<int> split_blocks_;
  PartialAttention* partials_ = nullptr;
};

}  // namespace treadle::cpu
