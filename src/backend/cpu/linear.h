#pragma once

#include <array>
#include <vector>

#include "backend/cpu/packed_matrix.h"

namespace treadle::cpu {

/// A linear op, with what a mixture of experts adds to one.
struct Product {
  LinearOp op;
  int expert = 0;
  float limit = 0;  ///< Of clamped_swiglu.
  /// If set, these choose the rows' adapters instead of the input rows.
  const int32_t* adapter_rows = nullptr;
};

/// Runs independent products together, in one round of the threads for their inputs and one for their
/// weights. It keeps its list of work, so that a steady state allocates nothing.
class Multiplier {
 public:
  /// More rows than this are staged and multiplied in several passes, which bounds the scratch memory.
  static constexpr int kPassRows = 4 * kBlockRows;

  explicit Multiplier(Context& context) : context_(context) {}

  /// May start on the products before it.
  void add(const Product& product);
  /// Finishes all that was added.
  void run();

 private:
  /// Inputs are laid out once in each form that some segment needs: bfloat16, float32, or int8 in each group
  /// size, for small codes and for others.
  static constexpr int kForms = 10;

  /// At most kBlockRows of a product.
  struct Block : Product {
    int first_row;
    int rows;
    std::array<const Segment*, kForms>
        stagers;                        ///< The first segment with each form, unless others stage it.
    std::array<size_t, kForms> staged;  ///< Offsets into the scratch memory, as is the next.
    size_t narrow;    ///< [segment][row][max_rank]: the inputs times their adapters' first factors.
    int staged_rows;  ///< In one task.
    int task_panels;
    int end_staging_task;
    int end_task;

    const PackedMatrix& matrix() const { return static_cast<const PackedMatrix&>(*op.matrix); }
    /// A gated matrix's come in pairs, which count as one.
    int panels() const;
    int input_row(int row) const {
      return op.input_rows == nullptr ? first_row + row : op.input_rows[first_row + row];
    }
    /// Null if the row has no adapter for the segment.
    const LoraFactors* factors(int row, int segment) const;
    bool has_the_inputs_of(const Block& other) const;
    int staged_height(const Segment& segment) const;
    size_t staged_bytes(const Segment& segment) const;
  };

  /// Places the blocks' tasks and memory, and returns the bytes that this takes.
  size_t plan();
  Tensor narrow_of(const Block& block, int segment) const;
  void prepare(int task, float* spare_rows) const;
  void stage(const Block& block, int row, std::span<const float> input, float* spare_row) const;
  void narrow(const Block& block, int row, int segment, const float* input) const;
  void compute(const Block& block, int panel) const;
  void add_adapters(const Block& block, int segment, int first_output, float* sums) const;

  Context& context_;
  std::vector<Block> blocks_;
  int rows_ = 0;
  std::byte* memory_ = nullptr;
};

}  // namespace treadle::cpu
