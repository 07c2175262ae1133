#pragma once

#include <string_view>

#include "backend/batch.h"
#include "backend/ops.h"

// The ops of a causal audio codec. A signal is a float32 tensor without gaps between its rows, which are its
// moments in time. What an op remembers lies at `state_offset` (a multiple of 256) in Span::state, in a
// layout of the back end's choice.

namespace treadle {

/// A causal convolution across all channels, whose input first goes through Snake:
/// x + sin(alpha x)^2 / (alpha + 1e-9). Rows before a stream's first count as zeros.
struct Filter {
  /// Each tap takes a multiple of so many of the matrix's columns. Those beyond the channels are zero.
  static constexpr int kTapAlignment = 8;

  const float* alpha = nullptr;    ///< One for each channel; null for no Snake.
  const Matrix* matrix = nullptr;  ///< Its columns are [tap][channel], with the earliest tap first.
  const float* bias = nullptr;
  int taps = 1;
  int stride = 1;    ///< Each result's last tap is the last of so many new rows. At most `taps`.
  int dilation = 1;  ///< 1 if there is a stride.
  size_t state_offset = 0;

  /// The rows from before a span that its results depend on.
  constexpr int history() const { return (taps - 1) * dilation + 1 - stride; }
  static constexpr int tap_columns(int channels) {
    return (channels + kTapAlignment - 1) / kTapAlignment * kTapAlignment;
  }
  size_t state_bytes(int channels, DType activations) const {
    return size_of(activations) * history() * tap_columns(channels);
  }
};

/// output = filter(input), or output += mix(filter(input)) if there is a mix. The output may be the input.
struct FilterOp {
  Batch batch;  ///< Of the input. It needs no `span_of_row` or positions, and spans are whole strides.
  Tensor input;
  Filter filter;
  Filter mix;  ///< Of one tap, with Snake.
  Tensor output;
};

/// Attention in which a row sees the last `window` rows, itself included. RoPE turns adjacent pairs of the
/// whole head, by cosines and sines that are rounded to bfloat16.
struct RingAttentionOp {
  static constexpr int kMaxHeadDim = 256;
  static constexpr int kMaxWindow = 8192;

  Batch batch;       ///< It needs no positions: they count each stream's rows.
  Tensor projected;  ///< Queries, keys and values side by side. Of the activation type, and overwritten.
  int head_dim = 0;  ///< A multiple of 8.
  const float* frequencies = nullptr;
  int window = 0;
  int slots = 0;  ///< The rows that a state holds: at least window - 1 more than a span has.
  size_t state_offset = 0;
  Tensor output;  ///< Of the activation type.

  size_t state_bytes(int width, DType activations) const { return size_of(activations) * 2 * width * slots; }
};

/// A residual vector quantiser. A row is the sum of one entry from each codebook.
struct Codebooks {
  static constexpr int kMaxKeyDim = 64;

  int count = 0;
  const int32_t* starts = nullptr;  ///< Each codebook's first entry, and then the number of all entries.
  const float* entries = nullptr;   ///< [entry][column]
  int key_dim = 0;
  const float* keys = nullptr;         ///< [entry][key_dim], each of length 1.
  const float* projections = nullptr;  ///< [codebook][key_dim][column]
  const float* biases = nullptr;       ///< [codebook][key_dim]
};

class CodecOps {
 public:
  static constexpr std::string_view kName = "codec";

  CodecOps() = default;
  CodecOps(const CodecOps&) = delete;
  CodecOps& operator=(const CodecOps&) = delete;
  virtual ~CodecOps() = default;

  virtual void filter(const FilterOp& op) = 0;
  virtual void ring_attention(const RingAttentionOp& op) = 0;
  /// Makes row r the sum of the entries that `codes[r]` names. Each code is first clamped to its codebook.
  virtual void dequantise(const Codebooks& codebooks, const int32_t* const* codes, const Tensor& signal) = 0;
  /// Writes [row][codebook]. Each codebook in turn takes the first entry whose key best fits its projection
  /// of the row, and subtracts that entry from the row.
  virtual void quantise(const Codebooks& codebooks, const Tensor& signal, int32_t* codes) = 0;
};

}  // namespace treadle
