#pragma once

#include <span>

#include "backend/cpu/layout.h"

namespace treadle::cpu {

/// Rows of staged inputs times one panel.
struct PanelProduct {
  WeightFormat format;
  const std::byte* panel;
  int groups;
  const std::byte* inputs;
  int rows;     ///< At most kBlockRows.
  float* sums;  ///< Receives [row][panel output], for the spare rows of the last tile too.
};

/// Turns a panel's sums into its columns of a linear op's output.
struct Epilogue {
  const float* sums;
  const float* bias;
  Activation activation;
  const float* gated_sums;  ///< If set, these and their bias multiply the activated sums.
  const float* gated_bias;
  Tensor output;
  bool accumulate;
};

/// A query and the tokens that it sees.
struct Query {
  const float* values;
  int begin;
  int end;
};

/// The weight of a logit is exp((logit - largest) * coldness).
struct Softmax {
  float largest;
  float coldness;
};

/// How many logits there are, and their extremes.
struct LogitRange {
  int count;
  float lowest;
  float highest;  ///< Infinite if one of them is NaN.
};

/// The inner loops for one instruction set. None of them allocates or starts a thread.
struct KernelSet {
  int panel_outputs;
  /// The rows of a full tile of staged inputs: a power of two.
  int (*tile_rows)(const WeightFormat& format);

  /// `output` may be `input`.
  void (*normalize)(const Norm& norm, const float* input, int count, float* output);
  /// Writes `input` as row `slot` of a tile, in the form that weights of this format are multiplied with.
  void (*stage)(const WeightFormat& format, const float* input, int count, std::byte* tile, int height,
                int slot);
  void (*multiply)(const PanelProduct& product);
  void (*finish)(const Epilogue& epilogue);

  /// Writes rope.dims cosines and then as many sines, which `rotate` applies to each head of a row.
  void (*rope_table)(const Rope& rope, int position, float* table);
  void (*rotate)(const Rope& rope, const float* table, float* head);
  void (*cache_token)(const KvHead& head, int token, const float* key, const float* value);
  /// Writes each query's attention over one piece. The queries' ranges rise and leave no gap.
  void (*attend)(const KvHead& head, int piece, std::span<const Query> queries, float scale,
                 PartialAttention* results);
  void (*merge)(PartialAttention& sum, const PartialAttention& piece, int dim);

  LogitRange (*range_of)(std::span<const float> logits);
  /// These three look at the logits that are at least `floor`. The last gives the size if there is none.
  int (*count_from)(std::span<const float> logits, float floor);
  double (*weight_from)(std::span<const float> logits, float floor, Softmax softmax);
  int (*find_from)(std::span<const float> logits, float floor);
  /// Copies the logits from `floor` to `ceiling`. `kept` may be the source, and needs a vector to spare.
  LogitRange (*keep_between)(std::span<const float> logits, float floor, float ceiling, float* kept);
};

// Each may be called only on a processor that has its instructions.
KernelSet portable_kernels();
KernelSet avx2_kernels();
KernelSet avx512_kernels();

}  // namespace treadle::cpu
