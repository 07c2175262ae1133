#include "engine/runner.h"

#include <algorithm>

#include "backend/planning_backend.h"
#include "core/arithmetic.h"

namespace treadle {
namespace {

constexpr int kLogitSliceRows = 64;

}  // namespace

Runner::Runner(Backend& backend, const LoadedNetwork& model)
    : network_(*model.network), step_(backend, static_cast<int>(model.cache.groups().size())) {}

Tensor Runner::forward(std::span<const SpanInput> spans, const int32_t* sampled, Step::Tap tap) {
  step_.begin(spans, sampled, std::move(tap));
  const NetworkShape shape = network_.shape();
  hidden_ = step_.arena().take(step_.rows(), shape.width, DType::f32);
  const Tensor logits =
      step_.outputs() > 0 ? step_.arena().take(step_.outputs(), shape.vocabulary, DType::f32) : Tensor{};
  step_.run([&] {
    network_.forward(step_, hidden_);
    if (logits) network_.logits(step_, hidden_, step_.output_rows(), logits);
  });
  return logits;
}

void Runner::visit_logits(int first_row, int rows, FunctionRef<void(int, const Tensor&)> visit) {
  for (int offset = 0; offset < rows; offset += kLogitSliceRows) {
    const Arena::Scope scope(step_.arena());
    const int count = std::min(kLogitSliceRows, rows - offset);
    const Tensor logits = step_.arena().take(count, network_.shape().vocabulary, DType::f32);
    network_.logits(step_, hidden_, step_.row_numbers() + first_row + offset, logits);
    visit(offset, logits);
  }
}

size_t scratch_bytes(const Backend& backend, const LoadedNetwork& model, int rows, int outputs) {
  PlanningBackend planner(backend);
  Runner runner(planner, model);
  const std::vector<std::vector<void*>> pages(model.cache.groups().size(),
                                              std::vector<void*>(divide_up(rows, kPageTokens)));
  const SpanInput span{
      .tokens = std::vector<int32_t>(rows), .pages = pages, .outputs = std::min(outputs, rows)};
  runner.forward({&span, 1});
  runner.visit_logits(0, std::min(rows, kLogitSliceRows), [](int, const Tensor&) {});
  return planner.peak_bytes();
}

}  // namespace treadle
