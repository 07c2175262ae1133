#pragma once

#include <vector>

#include "backend/backend.h"
#include "core/thread_pool.h"

namespace treadle::reference {

/// Weights stay as they were stored, and a row is decoded each time it is used.
class StoredMatrix : public Matrix {
 public:
  StoredMatrix(Backend& backend, ThreadPool& pool, std::span<const SharedSource> segments, Merge merge,
               int experts);

  bool gated() const { return gated_; }
  /// Each segment's rows for one expert.
  const std::vector<int>& segment_rows() const { return segment_rows_; }
  int experts() const { return experts_; }
  /// Rows count through the sources in order.
  void decode_row(int row, float* weights) const;

 private:
  bool gated_;
  int experts_;
  std::vector<int> segment_rows_;
  std::vector<RowBlock> slices_;
  std::vector<int> first_rows_;
  Buffer reservation_;  // Never touched; it makes the slices count as the back end's memory.
};

float dot(const float* left, const float* right, int count);
void normalize(const Norm& norm, float* values, int count);
float activate(Activation activation, float value);
void rotate(const Rope& rope, const Batch& batch, int row, float* head);
float* head_of(const Tensor& tensor, int row, int head, int head_dim);

/// Some rows of an op's input, normalised.
struct Rows {
  std::vector<std::vector<float>> values;
  std::vector<int> numbers;  ///< Each one's row in the input.

  void add(const Tensor& input, int row, const Norm& norm);
};

/// Multiplies by one expert of a matrix, adds what goes with it, and applies the activation and the gate.
Rows project(const Projection& projection, int expert, Activation activation, float limit, const Rows& inputs,
             ThreadPool& pool);

struct Choice {
  int expert;
  float weight;
};
/// `forced` may be null.
std::vector<Choice> route(const Routing& routing, std::span<const float> logits, const int32_t* forced);

/// Replaces a key or value by what a page would give back for it.
void round_trip(const KvShape& shape, const TurboTables& turbo, bool is_value, float* head);

void embed(const EmbedOp& op);
void linear(const LinearOp& op, ThreadPool& pool);
void elementwise(const ElementwiseOp& op);
size_t page_bytes(const KvShape& shape);
void attention(const AttentionOp& op, ThreadPool& pool);
void moe(const MoeOp& op, ThreadPool& pool);
void convolution(const ConvolutionOp& op);
void delta_rule(const DeltaRuleOp& op, ThreadPool& pool);
void linear_attention(const LinearAttentionOp& op, ThreadPool& pool);

/// Each token's chance of being drawn; all of it is on one token at temperature 0.
std::vector<double> token_probabilities(std::span<const float> logits, const SampleRow& row);
/// As SampleOp::chances has it.
float chance_of(int32_t token, std::span<const float> logits, const SampleRow& row);
Sample sample(std::span<const float> logits, const SampleRow& row);

}  // namespace treadle::reference
