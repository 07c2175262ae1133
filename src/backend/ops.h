#pragma once

#include <cstdint>

#include "core/tensor.h"

// The ops of a forward pass. Every pointer leads into the back end's memory unless it says otherwise.
// The reference back end is the definition of each.

namespace treadle {

/// Weights in a back end's own layout.
class Matrix {
 public:
  Matrix(int outputs, int inputs) : outputs_(outputs), inputs_(inputs) {}
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  virtual ~Matrix() = default;

  /// The width of a linear op's result; a gated matrix holds twice as many rows.
  int outputs() const { return outputs_; }
  int inputs() const { return inputs_; }

 private:
  int outputs_;
  int inputs_;
};

/// How the segments of a matrix combine. Each segment keeps its own weight format.
enum class Merge : uint8_t {
  concatenate,  ///< Their outputs stand side by side.
  gated,        ///< Two of equal size, giving activation(first) * second.
};

enum class Activation : uint8_t { none, silu, gelu, gelu_tanh };

struct Norm {
  enum class Kind : uint8_t {
    none,
    rms,    ///< x / sqrt(mean(x^2) + epsilon) * weight
    layer,  ///< The same of x - mean(x), plus the bias.
  };

  Kind kind = Kind::none;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

/// output[r] = table[ids[r]] * scale, or += with `accumulate`.
struct EmbedOp {
  const Matrix* table = nullptr;  ///< One segment. The same matrix may serve as a tied head.
  /// A negative id stands for `sampled[~id]`, so that a step can start before the host has seen its token.
  const int32_t* ids = nullptr;
  const int32_t* sampled = nullptr;
  float scale = 1;
  Tensor output;  ///< float32
  bool accumulate = false;
};

/// output = activation(norm(input) * matrix^T + bias), or += with `accumulate`.
/// Either tensor is float32 or of the back end's activation type; an accumulated output is float32.
struct LinearOp {
  Tensor input;
  const int32_t* input_rows = nullptr;  ///< If set, output row r is made from input row input_rows[r].
  Norm norm;
  const Matrix* matrix = nullptr;
  const float* bias = nullptr;  ///< One value for each row of each segment, in the segments' order.
  Activation activation = Activation::none;
  Tensor output;
  bool accumulate = false;
};

/// The tokens in a page of keys and values.
constexpr int kPageTokens = 64;

struct KvShape {
  int heads = 0;
  int head_dim = 0;  ///< Even, and at most 512.

  bool operator==(const KvShape&) const = default;
};

/// One sequence's consecutive rows in a step.
struct Span {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t past = 0;  ///< Tokens already cached. The span's row i becomes token past + i.
  /// Page p holds tokens p * kPageTokens onwards. Slots that were never written hold arbitrary bits, and a
  /// page that lies wholly before every row's window may be null.
  void* const* pages = nullptr;
};

/// The spans of a step, in row order and without gaps.
struct Batch {
  int rows = 0;
  int span_count = 0;
  int max_span_rows = 0;
  int max_length = 0;  ///< No span's past + rows exceeds this.
  const Span* spans = nullptr;
  const int32_t* span_of_row = nullptr;
  const int32_t* positions = nullptr;  ///< For RoPE; they need not equal the rows' places in the cache.
  /// The spans in host memory. Null inside `Backend::replay`, where max_span_rows <= kMaxReplaySpanRows.
  const Span* host_spans = nullptr;
};

constexpr int kMaxReplaySpanRows = 16;

/// Turns the pair j of a head by float(position) * frequencies[j], and multiplies it by `scale`.
struct Rope {
  const float* frequencies = nullptr;  ///< dims / 2 of them.
  int dims = 0;                        ///< The leading dimensions that turn; 0 for none.
  float scale = 1;
  bool interleaved = false;  ///< Pairs are (2j, 2j + 1) instead of (j, j + dims / 2).
};

/// Normalises and turns each head of the queries and keys, writes keys and values to their pages, and then
/// lets each row attend to its sequence up to and including itself. Query head h uses KV head
/// h / (heads / kv.heads). All tensors are of the activation type, and the three inputs may be overwritten.
struct AttentionOp {
  Batch batch;
  Tensor queries;
  Tensor keys;
  Tensor values;
  int heads = 0;
  KvShape kv;
  size_t page_offset = 0;  ///< Where this layer's `Backend::page_bytes(kv)` bytes start within a page.
  Norm query_norm;         ///< None or RMS, over one head.
  Norm key_norm;
  Rope rope;
  float scale = 1;
  int window = 0;  ///< A row sees this many tokens, itself included; 0 for all.
  Tensor output;
};

}  // namespace treadle
