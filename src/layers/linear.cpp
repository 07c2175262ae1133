#include "layers/linear.h"

#include <fmt/core.h>

#include <numeric>

namespace treadle {

Linear::Linear(const std::vector<Part>& parts, int inputs, const Options& options)
    : op_{.norm = options.norm, .activation = options.activation, .precision = parts[0].weights.precision()} {
  std::vector<SharedSource> segments;
  std::vector<std::vector<LowRank>> changes;
  std::vector<float> biases;
  bool any_bias = false;
  const int experts = options.stack.experts;
  for (const auto& [weights, outputs, rows] : parts) {
    const SharedSource source = weights.source(outputs, inputs, experts);
    segments.push_back(rows.empty() ? source : selected_rows(source, rows));
    for (LowRank& change : changes.emplace_back(weights.changes({outputs, inputs, experts}))) {
      if (!rows.empty()) change.select_rows(rows);
    }
    const bool has_bias = options.needs_bias || weights.has("bias");
    const std::vector<float> bias =
        has_bias ? weights.array("bias", experts > 0 ? Shape{experts, outputs} : Shape{outputs})
                 : std::vector<float>(source->rows());
    for (const auto [first, count] : rows.empty() ? std::vector<RowRun>{{0, source->rows()}} : rows)
      biases.insert(biases.end(), bias.begin() + first, bias.begin() + first + count);
    any_bias |= has_bias;
  }
  op_.matrix = parts[0].weights.load(segments, options.merge, options.stack);
  op_.lora = parts[0].weights.upload_changes(changes);
  if (any_bias) op_.bias = parts[0].weights.upload(biases);
}

Tensor Linear::operator()(Step& step, const Tensor& input) const {
  const DType type = op_.precision >= Precision::beyond_bf16 ? DType::f32 : step.backend().activation_type();
  const Tensor output = step.arena().take(input.rows, outputs(), type);
  write(step, input, nullptr, output);
  return output;
}

void Linear::operator()(Step& step, const Tensor& input, const Destination& result) const {
  LinearOp op = op_;
  op.input = input;
  op.output = result.tensor;
  op.accumulate = result.accumulate;
  op.lora = step.adapted(op.lora);
  step.backend().linear(op);
}

void Linear::write(Step& step, const Tensor& input, const int32_t* rows, const Tensor& output) const {
  LinearOp op = op_;
  op.input = input;
  op.input_rows = rows;
  op.output = output;
  op.lora = step.adapted(op.lora);
  step.backend().linear(op);
}

std::vector<RowRun> sorted_by_field(int records, std::initializer_list<int> field_widths) {
  const int record_width = std::accumulate(field_widths.begin(), field_widths.end(), 0);
  std::vector<RowRun> runs;
  int offset = 0;
  for (const int width : field_widths) {
    for (int record = 0; record < records; ++record) runs.push_back({record * record_width + offset, width});
    offset += width;
  }
  return runs;
}

Activation activation_of(const Config& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return Activation::gelu_tanh;
  config.reject(key,
                fmt::format("is '{}', which is not one of silu, gelu, gelu_new and gelu_pytorch_tanh", name));
}

}  // namespace treadle
