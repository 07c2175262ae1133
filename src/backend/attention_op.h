#pragma once

#include "backend/batch.h"
#include "backend/ops.h"

namespace treadle {

/// How a page holds each head's key and value. Attention sees them only as stored, the newest ones too.
struct KvFormat {
  enum class Scheme : uint8_t {
    plain,  ///< The back end's own float type.
    /// In each group, code * scale + bias. The bias is the least value and the scale is the range over the
    /// largest code, both rounded to float16 (saturating) before the nearest codes are chosen.
    uniform,
    /// TurboQuant. The vector is multiplied by `signs` and mixed by an orthonormal Walsh-Hadamard transform,
    /// in blocks of the largest power of two that divides its length. Each coordinate, over the vector's
    /// norm, becomes its nearest centroid, and one float32 factor gives the result the original's norm again.
    turboquant,
  };

  Scheme scheme = Scheme::plain;
  int key_bits = 0;  ///< Uniform: 2, 3, 4, 5, 6 or 8, as for values. TurboQuant: 1 to 8.
  int value_bits = 0;
  int group_size = 0;  ///< Uniform: 16, 32, 64 or 128, dividing head_dim.

  bool operator==(const KvFormat&) const = default;
};

struct KvShape {
  int heads = 0;
  int head_dim = 0;  ///< Even, and at most 512; a multiple of 16 unless the format is plain.
  KvFormat format;

  bool operator==(const KvShape&) const = default;
};

struct TurboTables {
  const float* signs = nullptr;          ///< head_dim of 1 or -1.
  const float* key_centroids = nullptr;  ///< 2^bits, rising.
  const float* value_centroids = nullptr;
};

/// Turns the pair j of a head by float(position) * frequencies[j], and multiplies it by `scale`.
struct Rope {
  const float* frequencies = nullptr;  ///< dims / 2 of them.
  int dims = 0;                        ///< The leading dimensions that turn; 0 for none.
  float scale = 1;
  bool interleaved = false;  ///< Pairs are (2j, 2j + 1) instead of (j, j + dims / 2).
  const uint8_t* axes =
      nullptr;  ///< For each pair, the axis of the position that turns it; null for the first.
};

/// Normalises and turns each head of the queries and keys, writes keys and values to their pages, and then
/// lets each row attend to what is in its sight. Query head h uses KV head
/// h / (heads / kv.heads). The tensors are all float32 or all of the activation type, and the queries may be
/// overwritten.
struct AttentionOp {
  Batch batch;
  Tensor queries;  ///< If absent, keys and values are only written, and there is no output.
  Tensor keys;     ///< Absent in a layer that reads what an earlier one wrote at the same page offset.
  Tensor values;   ///< May be the same tensor as the keys.
  int heads = 0;
  KvShape kv;
  size_t page_offset = 0;  ///< Where this layer's `Backend::page_bytes(kv)` bytes start within a page.
  Norm query_norm;         ///< None or RMS, over one head.
  Norm key_norm;
  Rope rope;
  float scale = 1;
  int window = 0;  ///< A row sees this many tokens, itself included; 0 for all.
  Tensor output;

  Norm value_norm;
  /// Beside its window a row sees so many first tokens, at most kPageTokens. Page 0 is then never null.
  int pinned = 0;
  const float* sinks = nullptr;  ///< For each head, a score that joins the softmax and has no value.
  /// A query is also multiplied by 1 + growth * ln(1 + floor(position / growth_period)).
  float query_growth = 0;
  int growth_period = 1;

  TurboTables turbo;
  /// So many first pages of each sequence are plain whatever `kv.format` says, and have their own offset.
  int plain_pages = 0;
  size_t plain_page_offset = 0;

  /// As in an encoder. A row's bits must not depend on its neighbours, so only then may a back end use
  /// arithmetic that is slow for a single row.
  bool never_decodes = false;
};

}  // namespace treadle
