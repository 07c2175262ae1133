#pragma once

#include <span>

#include "backend/cpu/layout.h"

namespace treadle::cpu {

/// Turns a panel's sums into its columns of a linear op's output.
struct Epilogue {
  const float* bias;
  Activation activation;
  const float* gate_sums;  ///< If set, these are what is activated, and the panel's own sums multiply them.
  const float* gate_bias;
  Tensor output;
  bool accumulate;
};

/// Rows of staged inputs times one panel.
struct PanelProduct {
  WeightFormat format;
  const std::byte* panel;
  int groups;
  const std::byte* inputs;
  int rows;                  ///< At most kBlockRows.
  float* sums;               ///< Receives [row][panel output], for the spare rows of the last tile too.
  const Epilogue* epilogue;  ///< Null if the sums are only a gate's.
};

/// A query and the tokens that it sees.
struct Query {
  const float* values;
  float* output;
  int begin;
  int end;
};

/// Some queries' attention over one piece. Their ranges rise and leave no gap.
struct PieceWork {
  KvHead head;
  int piece;
  std::span<const Query> queries;
  float scale;
  const uint16_t* next_keys;  ///< The page that this thread will probably start on next.
};

/// How many values there are, and their extremes.
struct ValueRange {
  int count;
  float lowest;
  float highest;  ///< Infinite if one of them is NaN.
};

/// How inputs meet the weights of one format.
struct LinearKernels {
  int tile_rows;           ///< The height of a full tile: a power of two.
  int staged_group_bytes;  ///< One row's share of a staged group.
  /// Writes `input` as row `slot` of a tile.
  void (*stage)(const WeightFormat& format, std::span<const float> input, std::byte* tile, int height,
                int slot);
  void (*multiply)(const PanelProduct& product);
};

/// The inner loops for one instruction set. None of them allocates or starts a thread.
struct KernelSet {
  int panel_outputs;
  LinearKernels (*linear)(const WeightFormat& format);
  /// `output` may be `input`.
  void (*normalize)(const Norm& norm, const float* input, int count, float* output);

  /// Writes rope.dims cosines and then as many sines, which `rotate` applies to each head of a row.
  void (*rope_table)(const Rope& rope, int position, float* table);
  void (*rotate)(const Rope& rope, const float* table, float* head);
  void (*cache_token)(const KvHead& head, int token, const float* key, const float* value);
  void (*attend)(const PieceWork& work, PartialAttention* results);
  void (*merge)(PartialAttention& sum, const PartialAttention& piece, int dim);

  ValueRange (*range_of)(std::span<const float> values);
  /// Writes exp((logit - largest) * coldness), or 0 for a logit below `floor`, and returns the sum.
  double (*weigh)(std::span<const float> logits, float floor, float largest, float coldness, float* weights);
  /// These three look at the values that are at least `floor`. The last gives the size if there is none.
  double (*count_from)(std::span<const float> values, float floor);
  double (*sum_from)(std::span<const float> values, float floor);
  int (*find_from)(std::span<const float> values, float floor);
  /// Copies the values from `floor` to `ceiling`. `kept` may be the source, and needs a vector to spare.
  ValueRange (*keep_between)(std::span<const float> values, float floor, float ceiling, float* kept);
};

// Each may be called only on a processor that has its instructions.
KernelSet portable_kernels();
KernelSet avx2_kernels();
KernelSet avx_vnni_kernels();
KernelSet avx512_kernels();
KernelSet avx512_bf16_kernels();
KernelSet amx_kernels();
KernelSet neon_kernels();

}  // namespace treadle::cpu
