#pragma once

#include <functional>
#include <span>
#include <vector>

#include "step/arena.h"
#include "step/cache_layout.h"

namespace treadle {

/// The rows that one sequence adds to a step.
struct SpanInput {
  std::vector<int32_t> tokens;  ///< ~i stands for the token that row i of the last sampling chose.
  int past = 0;                 ///< Tokens that its cache holds already.
  /// For each cache group, the sequence's pages, reaching to the end of the span.
  std::span<const std::vector<void*>> pages;
  int outputs = 0;                 ///< How many of the last rows need logits.
  std::vector<int32_t> positions;  ///< For RoPE; when empty they count up from `past`.
  Tensor embeddings;               ///< If set, float32 rows that replace those of the tokens.
};

/// All that a model sees of a batch: one flat run of rows, with no padding. One object serves step after
/// step, keeping its memory.
class Step {
 public:
  /// Sees the residual stream after a block.
  using Tap = std::function<void(int block, const Tensor& hidden)>;

  Step(Backend& backend, int cache_groups);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() { backend_.forget(this); }

  /// Sends the spans' description to the back end in one copy, and frees the last step's scratch.
  /// `sampled` is where the last sampling left its tokens.
  void begin(std::span<const SpanInput> spans, const int32_t* sampled = nullptr, Tap tap = {});
  /// Runs a forward pass, from a recording if the step is small and plain enough to have one.
  void run(FunctionRef<void()> forward);

  Backend& backend() const { return backend_; }
  int rows() const { return batches_[0].rows; }
  const Batch& batch(int cache_group) const { return batches_[cache_group]; }
  int outputs() const { return outputs_; }
  const int32_t* output_rows() const { return output_rows_; }

  Arena& arena() { return arena_; }
  /// One row for each of the step's, of the back end's activation type.
  Tensor activations(int cols) { return arena_.take(rows(), cols, backend_.activation_type()); }

  /// Fills `hidden` from the tokens, or from the embeddings that stand in for them.
  void embed(const Matrix& table, float scale, const Tensor& hidden) const;
  void tap(int block, const Tensor& hidden) const {
    if (tap_) tap_(block, hidden);
  }

 private:
  struct Embeddings {
    int first_row;
    Tensor rows;
  };

  void measure(std::span<const SpanInput> spans);
  void describe(std::span<const SpanInput> spans);

  Backend& backend_;
  Arena arena_;
  Buffer description_;
  std::vector<char> staged_;  ///< The description's copy in host memory.
  std::vector<Batch> batches_;
  int outputs_ = 0;
  bool replayable_ = false;
  const int32_t* tokens_ = nullptr;
  const int32_t* output_rows_ = nullptr;
  const int32_t* sampled_ = nullptr;
  std::vector<Embeddings> embeddings_;
  Tap tap_;
};

}  // namespace treadle
