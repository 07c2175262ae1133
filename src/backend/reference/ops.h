#pragma once

#include <vector>

#include "backend/backend.h"
#include "core/thread_pool.h"

namespace treadle::reference {

/// Weights stay as they were stored, and a row is decoded each time it is used.
class StoredMatrix : public Matrix {
 public:
  StoredMatrix(Backend& backend, ThreadPool& pool, std::span<const SharedSource> segments, Merge merge);

  bool gated() const { return gated_; }
  /// Rows count through the segments in order.
  void decode_row(int row, float* weights) const;

 private:
  bool gated_;
  std::vector<RowBlock> slices_;
  std::vector<int> first_rows_;
  Buffer reservation_;  // Never touched; it makes the slices count as the back end's memory.
};

float dot(const float* left, const float* right, int count);
void normalize(const Norm& norm, float* values, int count);
float activate(Activation activation, float value);

void embed(const EmbedOp& op);
void linear(const LinearOp& op, ThreadPool& pool);
size_t page_bytes(const KvShape& shape);
void attention(const AttentionOp& op, ThreadPool& pool);

/// Each token's chance of being drawn; all of it is on one token at temperature 0.
std::vector<double> token_probabilities(std::span<const float> logits, const SampleRow& row);
Sample sample(std::span<const float> logits, const SampleRow& row);

}  // namespace treadle::reference
