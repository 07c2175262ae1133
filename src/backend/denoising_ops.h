#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "core/diffusion_tunables.h"
#include "core/tensor.h"

// What follows a denoising step's logits. Every pointer leads into the back end's memory.

namespace treadle {

/// One position of a block.
struct Cell {
  enum class State : int32_t {
    open,    ///< Waits for a token.
    filled,  ///< Has one, which an edit may replace.
    fixed,
  };

  int32_t token = 0;
  State state = State::open;
  int32_t likeliest = 0;  ///< These two come from an AssessOp.
  float entropy = 0;
};

/// Replaces each row of logits by softmax(logits / temperature), and describes that distribution.
struct AssessOp {
  Tensor logits;  ///< float32
  float temperature = 1;
  const int32_t* proposals = nullptr;
  float* confidences = nullptr;  ///< Receives each proposal's probability.
  Cell* cells = nullptr;  ///< Receive the likeliest token (the lowest among equals) and the entropy in nats.
};

/// Which of a block's open cells get their proposals. They are ranked from 0, the surest first and the
/// earlier among equals.
struct Selection {
  static constexpr float kNever = std::numeric_limits<float>::infinity();

  enum class Test : uint8_t {
    confidence,        ///< A cell's own is at least `bound`.
    joint_confidence,  ///< The product of its own and the surer cells' is at least `bound`.
    entropy,           ///< Cells rank by this, and the surer ones' sum is at most `bound`.
  };

  Test test = Test::confidence;
  float bound = 0;
  int least = 1;               ///< So many pass whatever the test says,
  int most = kMaxBlockLength;  ///< and no more than this.
  /// A confidence also passes if it reaches both this and 1 - leniency / (rank + 2).
  float lenient_bound = kNever;
  float leniency = 0;
  float editing_bound = kNever;  ///< A filled cell takes a proposal whose confidence is above this.
};

/// Copies a block's cells. Those that the selection picks get their proposals, and are then filled.
struct SelectOp {
  int length = 0;  ///< At most kMaxBlockLength.
  const Cell* before = nullptr;
  const int32_t* proposals = nullptr;  ///< Those of fixed cells are not read, nor are their confidences.
  const float* confidences = nullptr;
  Selection selection;
  Cell* after = nullptr;
};

class DenoisingOps {
 public:
  static constexpr std::string_view kName = "denoising";

  virtual ~DenoisingOps() = default;
  virtual void assess(const AssessOp& op) = 0;
  virtual void select(const SelectOp& op) = 0;
};

}  // namespace treadle
