#pragma once

#include "layers/weights.h"

namespace treadle {

/// Loads a small matrix that is not stored as such, from its weights row by row.
const Matrix* load_computed(const Weights& weights, int rows, std::vector<float> values);

/// A module's matrix with its adapters, for inputs that come in another order: column c is the stored column
/// `order[c]`. It is unpacked, so it should be small.
Projection load_reordered(const Weights& weights, int rows, const std::vector<int>& order);

}  // namespace treadle
