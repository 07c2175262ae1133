#include "layers/per_layer_embedding.h"

#include <cmath>
#include <numbers>

#include "layers/mlp.h"

namespace treadle {
namespace {

constexpr int kWidestSlice = 1 << 16;

int table_rows(const Config& config) {
  const int rows = config.size("vocab_size_per_layer_input");
  if (rows < config.size("vocab_size"))
    config.reject("vocab_size_per_layer_input", "must be at least vocab_size");
  return rows;
}

}  // namespace

PerLayerEmbedding::PerLayerEmbedding(const Config& config, const Weights& model, int layers, float epsilon)
    : slice_width_(config.size_within("hidden_size_per_layer_input", 1, kWidestSlice)),
      epsilon_(epsilon),
      table_(model["embed_tokens_per_layer"].load_table(table_rows(config), layers * slice_width_, false)),
      projection_({{model["per_layer_model_projection"], layers * slice_width_}}, config.size("hidden_size"),
                  {}) {
  const std::vector<float> weight = model.values("per_layer_projection_norm.weight", slice_width_);
  std::vector<float> repeated;
  for (int layer = 0; layer < layers; ++layer) repeated.insert(repeated.end(), weight.begin(), weight.end());
  // The projection is to be divided by sqrt(width) first, which the norm feels only through its epsilon.
  projection_norm_ = model.rms_norm(repeated, epsilon * static_cast<float>(config.size("hidden_size")));
}

void PerLayerEmbedding::add_layer(const Config& config, const Weights& layer, int slice, float sum_scale) {
  const int width = config.size("hidden_size");
  layers_.push_back({slice,
                     Linear({{layer["per_layer_input_gate"], slice_width_}}, width,
                            {.activation = gate_activation(config)}),
                     {Linear({{layer["per_layer_projection"], width}}, slice_width_, {}),
                      layer["post_per_layer_input_norm"].rms_norm(width, epsilon_), sum_scale}});
}

Tensor PerLayerEmbedding::slices(Step& step, const Tensor& embedded) const {
  const Tensor sum = step.arena().take(step.rows(), projection_.outputs(), DType::f32);
  step.look_up(table_, std::sqrt(static_cast<float>(slice_width_)), sum);
  const Arena::Scope scope(step.arena());
  const Tensor projected = step.arena().take(sum.rows, sum.cols, DType::f32);
  projection_(step, embedded, {projected});
  step.backend().elementwise({.input = projected,
                              .norm = projection_norm_,
                              .norm_width = slice_width_,
                              .output = sum,
                              .accumulate = true,
                              .sum_scale = 1 / std::numbers::sqrt2_v<float>});
  return sum;
}

void PerLayerEmbedding::add_to(Step& step, int layer, const Tensor& slices, const Tensor& hidden) const {
  const Arena::Scope scope(step.arena());
  const Tensor gate = step.arena().take(hidden.rows, slice_width_, DType::f32);
  layers_[layer].gate(step, hidden, {gate});
  step.backend().elementwise({.input = gate,
                              .gate = slices.slice_cols(layers_[layer].slice * slice_width_, slice_width_),
                              .output = gate});
  layers_[layer].projection(step, gate, Destination::add_to(hidden));
}

}  // namespace treadle
