#pragma once

#include <span>
#include <vector>

#include "core/function_ref.h"
#include "treadle/model.h"

namespace treadle {

/// A running mean and its standard error.
class Estimate {
 public:
  void add(double value);
  size_t count() const { return count_; }
  double mean() const { return mean_; }
  double standard_error() const;

 private:
  size_t count_ = 0;
  double mean_ = 0;
  double squared_deviations_ = 0;
};

struct TextScores {
  Estimate loss;  ///< The negative log-probability of each token but a row's first.
  /// With a reference model: its loss, KL(reference || model), and how often both like the same token best.
  Estimate reference_loss;
  Estimate divergence;
  Estimate agreement;
};

/// Scores rows of tokens, `batch_size` at a time. `reference` may be null. A model with one adapter uses it.
TextScores score_rows(Model& model, Model* reference, std::span<const std::vector<int32_t>> rows,
                      int batch_size, FunctionRef<void(size_t rows_done)> on_progress);

}  // namespace treadle
