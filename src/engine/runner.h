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

 private:
  const Network& network_;
  Step step_;
  Tensor hidden_;
};

/// The scratch memory that steps of up to `rows` rows and `outputs` sampled rows take, found by a dry run.
size_t scratch_bytes(const Backend& backend, const LoadedNetwork& model, int rows, int outputs);

}  // namespace treadle
