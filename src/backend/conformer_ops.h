#pragma once

#include <string_view>

#include "core/tensor.h"

namespace treadle {

/// Causal attention over a short window, in which a key is joined by one that stands for its distance:
///   score = cap * tanh(sum(query * query_scales * (key * key_scale + distance_key)) / cap)
/// All tensors are of the activation type.
struct RelativeAttentionOp {
  static constexpr int kMaxWindow = 256;

  Tensor queries;
  Tensor keys;  ///< From the first row of the sequence. The queries belong to the last rows.
  Tensor values;
  Tensor distance_keys;  ///< For distances from 0 up. A query sees as many rows as this has.
  int head_dim = 0;
  const float* query_scales = nullptr;  ///< For each dimension of a head.
  float key_scale = 1;
  float cap = 1;
  Tensor output;
};

class ConformerOps {
 public:
  static constexpr std::string_view kName = "conformer";

  ConformerOps() = default;
  ConformerOps(const ConformerOps&) = delete;
  ConformerOps& operator=(const ConformerOps&) = delete;
  virtual ~ConformerOps() = default;

  virtual void attend(const RelativeAttentionOp& op) = 0;
};

}  // namespace treadle
