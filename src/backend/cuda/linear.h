#pragma once

#include "backend/cuda/weights.h"

namespace treadle::cuda {

/// The three usual epilogues, which have code of their own. Each writes whole pairs.
enum class Ending : uint8_t { other, add, store, gate };

/// What happens to the sums of one part of a matrix.
struct Epilogue {
  Tensor output;
  const float* bias = nullptr;
  Activation activation = Activation::none;
  bool gated = false;
  bool accumulate = false;
  float limit = 0;  ///< Of clamped_swiglu.
  int experts = 1;  ///< That the bias covers.
  Tensor addends;   ///< Optional float32 that joins the sums, with a column for each packed row.
  Ending ending = Ending::other;
};

/// The rows of a linear op before their norm.
struct RawRows {
  Tensor tensor;
  const int32_t* indices = nullptr;
  Norm norm;
};

/// Rows of 16-bit floats, aligned to 16 bytes and padded with zeros to whole blocks.
struct ReadyRows {
  uint16_t* data = nullptr;
  int stride = 0;  ///< Between lines.
  /// Only `multiply_tiles` takes float16, and then decodes the weights to that too. Split rows must be
  /// float16 for it.
  DType type = DType::bf16;
  /// Whether each row takes two lines: its rounded values, and what that rounding took from them. Kernels
  /// multiply lines as if they were rows, and add each two sums before the epilogue.
  bool split = false;
  /// If set, a factor for each row that is still to be applied to its sums, such as its RMS norm's.
  /// They may be read in aligned fours.
  float* factors = nullptr;

  constexpr int lines_per_row() const { return split ? 2 : 1; }
  constexpr uint16_t* line(int index) const { return data + static_cast<size_t>(index) * stride; }
  constexpr uint16_t* row(int index) const { return line(index * lines_per_row()); }
};

/// Neighbouring rows that meet the same expert.
struct alignas(16) ExpertGroup {
  int expert;
  int first_row;
  int rows;
};

struct ExpertGroups {
  const ExpertGroup* groups = nullptr;  ///< Those without rows come last.
  int count = 0;
  int max_rows = 0;
};

struct Matmul {
  PackedWeights weights;
  ReadyRows input;
  Epilogue epilogue;
  ExpertGroups grouping;  ///< For a stack of experts, whose rows are not split.

  constexpr int lines() const { return epilogue.output.rows * input.lines_per_row(); }
};

/// The most lines for which `multiply_few_rows` reads the weights only once.
constexpr int kFewRows = 16;

/// The most rows in a group of `multiply_small_groups`.
constexpr int kSmallGroupRows = 8;

/// `limit` is that of clamped_swiglu.
void linear(Device& device, const LinearOp& op, float limit = 0);

/// Applies any norm in full.
void normalize_rows(Device& device, const RawRows& source, int rows, const ReadyRows& target);
/// The same for a float16 target. Its factors are the powers of two that bring each row into range.
void normalize_to_halves(Device& device, const RawRows& source, int rows, const ReadyRows& target);
/// Applies the weights of an RMS norm to aligned float32 rows of whole blocks, and notes its factors. Rows
/// that are split may have no norm.
void weigh_rows(Device& device, const RawRows& source, int rows, const ReadyRows& target);

/// A row's sums do not depend on the other rows or their number. Without `matmul.input.data`, the kernel
/// does the work of `weigh_rows` on `raw` itself, with the same result.
void multiply_few_rows(Device& device, const Matmul& matmul, const RawRows& raw);
/// The same sums, sooner.
void multiply_one_row(Device& device, const Matmul& matmul, const RawRows& raw);
bool suits_one_row(const Device& device, const Matmul& matmul);
/// Whether that many lines fit in the kernel's shared memory.
bool can_weigh_in_place(const Device& device, int lines, int columns);

/// A row's sums do not depend on the other rows. Output row r is made from input row input_rows[r], if those
/// are given. If `follows_another`, an earlier call has waited for the same groups.
void multiply_small_groups(Device& device, const Matmul& matmul, const int32_t* input_rows,
                           bool follows_another);

/// The size of group that suits `multiply_tiles`, for experts with about so many rows each.
int tile_group_rows(const Device& device, int usual_rows);
void multiply_tiles(Device& device, const Matmul& matmul);
void multiply_tiles_sm80(Device& device, const Matmul& matmul);
void multiply_tiles_sm90(Device& device, const Matmul& matmul);

}  // namespace treadle::cuda
