#pragma once

#include <functional>
#include <span>
#include <vector>

#include "step/arena.h"
#include "step/cache_layout.h"
#include "step/routing_log.h"

namespace treadle {

/// Embeddings that replace those of some of a span's tokens.
struct GivenRows {
  int first_row = 0;                ///< Within the span.
  Tensor rows;                      ///< float32, without gaps between the rows.
  std::vector<Tensor> deeper = {};  ///< Added to the same rows of the residual stream after the first blocks.
};

/// The rows that one sequence adds to a step.
struct SpanInput {
  std::vector<int32_t> tokens;  ///< ~i stands for the token that row i of the last sampling chose.
  int past = 0;                 ///< Tokens that its cache holds already.
  /// For each cache group, the sequence's pages, reaching to the end of the span.
  std::span<const std::vector<void*>> pages;
  int outputs = 0;  ///< How many of the last rows need logits.
  /// For RoPE: [row] or [axis][row]. When empty they count up from `past` + `position_shift`.
  std::vector<int32_t> positions;
  std::vector<GivenRows> embeddings;
  void* state = nullptr;  ///< Its recurrent state, if the model has any.
  int adapter = -1;
  RoutingLog* routing = nullptr;
  int position_shift = 0;
  std::vector<Sight> sights;        ///< One for each row; empty if all are causal.
  bool sights_need_window = false;  ///< Layers without a window of their own stay causal.
  int tentative = 0;  ///< As in a Span. Spans in which every row is tentative come before all others.
  /// Where a row is more than a token: one record for each, of a type that the model defines.
  std::vector<std::byte> records;
};

/// What a forward pass leaves behind for later ones. Its addresses must be the same in steps of one shape.
struct Keepsakes {
  std::span<const int>
      blocks;  ///< The residual stream after each of these goes into `features`, side by side.
  Tensor features;
  std::span<const Tensor> recurrent_inputs;  ///< For each recurrent layer, its inputs in the tentative spans.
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
  /// Different passes over steps of one shape need different variants.
  void run(FunctionRef<void()> forward, int variant = 0);
  /// Holds until the next `begin`.
  void keep(const Keepsakes& keepsakes) { keepsakes_ = keepsakes; }

  Backend& backend() const { return backend_; }
  int rows() const { return batches_[0].rows; }
  /// Recurrent ops may take any group's.
  const Batch& batch(int cache_group = 0) const { return batches_[cache_group]; }
  /// What a layer with a window of its own sees in place of the batch's sights.
  const Sight* window_sights() const { return window_sights_; }
  /// The rows of the leading spans in which every row is tentative.
  int tentative_rows() const { return tentative_rows_; }
  int outputs() const { return outputs_; }
  const int32_t* output_rows() const { return output_rows_; }
  /// 0, 1, 2 and so on, to name a run of rows.
  const int32_t* row_numbers() const { return row_numbers_; }
  /// The spans' records, one for each row.
  template <typename Record>
  const Record* records() const {
    return reinterpret_cast<const Record*>(records_);
  }
  /// The factors as this step's rows use them; off if no row has an adapter.
  Lora adapted(Lora lora) const {
    lora.adapter_of_row = adapters_;
    return any_adapter_ ? lora : Lora{};
  }

  Arena& arena() { return arena_; }
  /// One row for each of the step's, of the back end's activation type.
  Tensor activations(int cols) { return arena_.take(rows(), cols, backend_.activation_type()); }

  /// Fills `hidden` from the tokens, or from the embeddings that stand in for them.
  void embed(const Projection& table, float scale, const Tensor& hidden) const;
  /// The tokens' rows of a further table.
  void look_up(const Projection& table, float scale, const Tensor& output) const;
  /// Runs the op with this step's adapters and routing logs.
  void moe(MoeOp op);
  /// To be called after each block.
  void tap(int block, const Tensor& hidden) const;
  /// The part of `tap` that fills the keepsakes. Block -1 is the embedding.
  void keep_features(int block, const Tensor& hidden) const;
  /// To be called by each recurrent layer, with the number that the cache layout gave it.
  void log_recurrent_inputs(int recurrence, const Tensor& inputs) const;

 private:
  struct LoggedSpan {
    int first_row;
    int rows;
    int past;
    RoutingLog* log;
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
  const int32_t* row_numbers_ = nullptr;
  const std::byte* records_ = nullptr;
  const int32_t* adapters_ = nullptr;
  bool any_adapter_ = false;
  const int32_t* sampled_ = nullptr;
  std::vector<LoggedSpan> logged_;
  int expert_layers_ = 0;              ///< Passed so far in this step.
  std::vector<GivenRows> embeddings_;  ///< With rows counted within the step.
  bool any_sights_ = false;
  const Sight* window_sights_ = nullptr;
  int tentative_rows_ = 0;
  Keepsakes keepsakes_;
  Tap tap_;
};

}  // namespace treadle
