#pragma once

#include "step/step.h"

namespace treadle {

struct NetworkShape {
  int layers = 0;
  int width = 0;
  int vocabulary = 0;
  int context = 0;               ///< The length that it was trained for.
  bool context_is_hard = false;  ///< Longer sequences cannot even be computed, as with learned positions.
};

struct Vocabulary;

/// A language model's forward pass. It holds no state of any sequence.
class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  virtual NetworkShape shape() const = 0;
  /// For a drafter to share.
  virtual const Vocabulary& vocabulary() const = 0;
  /// Fills `hidden` (float32, a row for each of the step's) with the residual stream after the last block.
  virtual void forward(Step& step, const Tensor& hidden) const = 0;
  /// Turns the given rows of `hidden` into float32 logits.
  virtual void logits(Step& step, const Tensor& hidden, const int32_t* rows, const Tensor& output) const = 0;
};

}  // namespace treadle
