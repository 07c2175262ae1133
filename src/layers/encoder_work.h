#pragma once

#include <deque>
#include <memory>

#include "step/step.h"

namespace treadle {

/// Some consecutive rows of a stage.
struct Piece {
  int first = 0;
  int rows = 0;

  int end() const { return first + rows; }
  Tensor of(const Tensor& tensor) const { return tensor.slice_rows(first, rows); }
};

/// How much an encoder may do before others get their turn.
struct Pace {
  int rows = 0;     ///< In one piece, which bounds the scratch memory.
  double cost = 0;  ///< Multiply-adds in all.
};

/// What an encoder has to do for one item: stages that run one after another, each in pieces of any size.
class EncoderWork {
 public:
  struct Stage {
    int rows = 0;
    double row_cost = 0;  ///< Roughly, in multiply-adds.
    /// The step has the piece's rows, and its arena lasts for the piece.
    std::function<void(Step& step, Piece piece)> run;
    int multiple = 1;  ///< Of which each piece is one.
    /// For a stage that attends: the piece as spans, with one cache group.
    std::function<std::vector<SpanInput>(Piece piece)> spans = {};
  };

  /// Without `memory` it cannot run, but tells how much it needs.
  EncoderWork(const Backend& backend, void* memory, int adapter = -1)
      : backend_(backend), memory_(static_cast<char*>(memory)), adapter_(adapter) {}

  const Backend& backend() const { return backend_; }
  /// These three last until the work is dropped.
  void* take_bytes(size_t bytes);
  Tensor take(int rows, int cols, DType dtype = DType::f32);
  template <typename T>
  const T& keep(T value) {
    return *static_cast<const T*>(kept_.emplace_back(std::make_shared<T>(std::move(value))).get());
  }
  size_t bytes() const { return bytes_; }

  void add(Stage stage) { stages_.push_back(std::move(stage)); }
  bool done() const { return stages_.empty(); }
  /// Runs at least one piece. The step must have one cache group.
  void advance(Step& step, const Pace& pace);

 private:
  void run(Step& step, const Stage& stage, Piece piece) const;

  const Backend& backend_;
  char* memory_;
  int adapter_;
  size_t bytes_ = 0;
  std::vector<std::shared_ptr<void>> kept_;
  std::deque<Stage> stages_;
  int next_row_ = 0;
};

/// Copies numbers to the step's arena.
template <typename T>
const T* upload_to_arena(Step& step, const std::vector<T>& values) {
  static_assert(sizeof(T) == sizeof(float));
  void* target = step.arena().take(1, static_cast<int>(values.size()), DType::f32).data;
  step.backend().upload(target, values.data(), values.size() * sizeof(T));
  return static_cast<const T*>(target);
}

/// Weights as an op's input. With a stride of 0, every row is the same.
inline Tensor constant_rows(const float* values, int rows, int cols, int stride) {
  return {const_cast<float*>(values), DType::f32, rows, cols, stride};
}

/// The same memory with each so many rows side by side. They must lie without gaps.
inline Tensor side_by_side(const Tensor& tensor, int rows) {
  return {tensor.data, tensor.dtype, tensor.rows / rows, tensor.cols * rows, tensor.cols * rows};
}

}  // namespace treadle
