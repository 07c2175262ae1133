#pragma once

#include <span>

#include "core/function_ref.h"
#include "models/registry.h"

namespace treadle {

/// Runs a network over spans. Results stay valid until the next forward pass.
class Runner {
 public:
  Runner(Backend& backend, const LoadedNetwork& model);

  /// Queues a forward pass, and returns the logits of the spans' output rows.
  Tensor forward(std::span<const SpanInput> spans, const int32_t* sampled = nullptr, Step::Tap tap = {});
  /// Hands over the logits of further rows of that pass, a slice at a time, as all of a long prompt's would
  /// take more memory than the weights.
  void visit_logits(int first_row, int rows, FunctionRef<void(int offset, const Tensor& logits)> visit);

  /// That pass's residual stream after the last block.
  const Tensor& hidden() const { return hidden_; }
  /// What the model's drafter takes from that pass, if it has one.
  const Tensor& features() const { return features_; }
  /// Lets recurrent states take in rows of that pass after all. `spans` are its wholly tentative ones, in
  /// which only the rows that are to be forgotten are still tentative.
  void settle(std::span<const SpanInput> spans);

 private:
  void open_log();

  const LoadedNetwork& model_;
  const Network& network_;
  Step step_;
  Tensor hidden_;
  Tensor features_;
  Step settling_;
  Buffer log_;
  std::vector<Tensor> logged_inputs_;
};

/// What a runner keeps of so many tentative rows.
size_t recurrent_log_bytes(const Backend& backend, const CacheLayout& layout, int rows);

/// The scratch memory that steps of up to `rows` rows and `outputs` sampled rows take, found by a dry run.
size_t scratch_bytes(const Backend& backend, const LoadedNetwork& model, int rows, int outputs);

}  // namespace treadle
