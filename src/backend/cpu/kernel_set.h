#pragma once

#include <span>

#include "backend/cpu/kv_layout.h"
#include "backend/recurrent_ops.h"

namespace treadle::cpu {

/// Turns a panel's sums into its columns of a linear op's output.
struct Epilogue {
  const float* bias;
  Activation activation;
  float limit;             ///< Of clamped_swiglu.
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
  const Epilogue* epilogue;  ///< Null to leave the sums as they are.
};

/// A query and the tokens that it sees.
struct Query {
  const float* values;
  float* output;
  int begin;
  int end;
};

constexpr int kMaxBulkHeadDim = 128;

/// Some queries' attention over one piece. Their ranges rise and leave no gap.
struct PieceWork {
  KvHead head;
  int piece;
  std::span<const Query> queries;
  float scale;
  const std::byte* next_keys;  ///< The page that this thread will probably start on next.
};

/// One adapter's share of some rows' sums for one panel.
struct LoraProduct {
  const float* b;  ///< [outputs][rank]
  int outputs;
  int rank;
  Tensor narrow;  ///< The rows times the adapter's other factor.
  float* sums;
};

/// One row's step of a recurrence: S = decay * S + u k^T, and output = S q, where the key and the query are
/// taken times their scales. u is the value, or for the delta rule strength * (value - decay * S k).
struct RecurrentStep {
  const float* query;
  const float* key;
  const float* value;
  float* output;
  float decay;
  float query_scale;
  float key_scale = 1;
  float strength = 1;
};

/// One head's state and its next steps.
struct Recurrence {
  float* state;
  int key_dim;
  int value_dim;
  bool delta_rule;
  std::span<const RecurrentStep> steps;
};

/// The most channels that one call convolves.
constexpr int kConvolvedChannels = 256;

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
  /// Writes what `stage` rounds away. Null if that is nothing.
  void (*remainder)(const WeightFormat& format, std::span<const float> input, float* lost) = nullptr;
};

/// The inner loops for one instruction set. None of them allocates or starts a thread.
struct KernelSet {
  int panel_outputs;
  LinearKernels (*linear)(const WeightFormat& format);
  /// `output` may be `input`.
  void (*normalize)(const Norm& norm, const float* input, int count, float* output);
  void (*finish)(const Epilogue& epilogue, const float* sums, int first_row, int end_row);
  void (*add_lora)(const LoraProduct& product);
  float (*dot)(const float* left, const float* right, int count);
  void (*add_scaled)(float* sums, const float* values, float scale, int count);
  /// Does some columns of one row, and normalises them as one run.
  void (*elementwise)(const ElementwiseOp& op, int row, int first, int count);
  /// `output` may be `input`.
  void (*snake)(const float* alpha, const float* input, int count, float* output);

  void (*convolve)(const ConvolutionOp& op, const Span& span, int first_channel, int channels);
  void (*recur)(const Recurrence& recurrence);

  /// Writes rope.dims cosines and then as many sines, which `rotate` applies to each head of a row.
  void (*rope_table)(const Rope& rope, const Batch& batch, int row, float* table);
  void (*rotate)(const Rope& rope, const float* table, float* head);
  /// TurboQuant's orthonormal transform, or its inverse.
  void (*scramble)(const float* signs, bool inverse, float* head, int dim);
  /// Tokens of one head that share a run of 32 may share words, so only one thread may write them.
  void (*cache_token)(const KvHead& head, int token, const float* key, const float* value);
  void (*attend)(const PieceWork& work, PartialAttention* results);
  /// If set, it is quicker with many queries and slower with few, and rounds differently. It takes plain
  /// pages and heads of up to kMaxBulkHeadDim.
  void (*attend_in_bulk)(const PieceWork& work, PartialAttention* results) = nullptr;
  void (*merge)(PartialAttention& sum, const PartialAttention& piece, int dim);

  ValueRange (*range_of)(std::span<const float> values);
  /// Sums exp((logit - largest) * coldness), or 0 for a logit below `floor`. `weights`, if set, receives the
  /// terms.
  double (*weigh)(std::span<const float> logits, float floor, float largest, float coldness, float* weights);
  /// With depth = (largest - logit) * coldness: replaces each logit by exp(-depth), and sums that times
  /// depth.
  double (*weigh_depths)(std::span<float> logits, float largest, float coldness);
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
