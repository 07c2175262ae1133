#include "engine/runner.h"

#include <algorithm>

#include "backend/planning_backend.h"
#include "core/arithmetic.h"

namespace treadle {
namespace {

constexpr int kLogitSliceRows = 64;
constexpr int kLogAlignment = 128;  // Elements.

}  // namespace

Runner::Runner(Backend& backend, const LoadedNetwork& model)
    : model_(model),
      network_(*model.network),
      step_(backend, static_cast<int>(model.cache.groups().size())),
      settling_(backend, static_cast<int>(model.cache.groups().size())) {}

Tensor Runner::forward(std::span<const SpanInput> spans, const int32_t* sampled, Step::Tap tap) {
  step_.begin(spans, sampled, std::move(tap));
  const NetworkShape shape = network_.shape();
  hidden_ = step_.arena().take(step_.rows(), shape.width, DType::f32);
  const Tensor logits =
      step_.outputs() > 0 ? step_.arena().take(step_.outputs(), shape.vocabulary, DType::f32) : Tensor{};
  const std::span<const int> blocks =
      model_.drafter ? model_.drafter->shape().blocks : std::span<const int>();
  if (!blocks.empty())
    features_ = step_.arena().take(step_.rows(), static_cast<int>(blocks.size()) * shape.width, DType::f32);
  open_log();
  step_.keep({blocks, features_, logged_inputs_});
  step_.run([&] {
    network_.forward(step_, hidden_);
    if (logits) network_.logits(step_, hidden_, step_.output_rows(), logits);
  });
  return logits;
}

void Runner::open_log() {
  logged_inputs_.clear();
  const int rows = step_.tentative_rows();
  if (rows == 0) return;
  Backend& backend = step_.backend();
  if (const size_t bytes = recurrent_log_bytes(backend, model_.cache, rows); bytes > log_.bytes()) {
    backend.forget(&step_);
    backend.forget(&settling_);
    log_ = {};
    log_ = backend.allocate(bytes);
  }
  char* next = log_.as<char>();
  for (const Recurrence& layer : model_.cache.recurrences()) {
    const int stride = round_up(layer.input_width, kLogAlignment);
    logged_inputs_.push_back({next, backend.activation_type(), rows, layer.input_width, stride});
    next += size_of(backend.activation_type()) * rows * stride;
  }
}

void Runner::settle(std::span<const SpanInput> spans) {
  settling_.begin(spans);
  settling_.run([&] {
    for (size_t index = 0; index < logged_inputs_.size(); ++index) {
      const Arena::Scope scope(settling_.arena());
      model_.cache.recurrences()[index].mix(settling_, logged_inputs_[index]);
    }
  });
}

size_t recurrent_log_bytes(const Backend& backend, const CacheLayout& layout, int rows) {
  size_t values = 0;
  for (const Recurrence& layer : layout.recurrences()) values += round_up(layer.input_width, kLogAlignment);
  return values * rows * size_of(backend.activation_type());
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
