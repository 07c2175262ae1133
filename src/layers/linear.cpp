#include "layers/linear.h"

#include <fmt/core.h>

namespace treadle {

Linear::Linear(const std::vector<Part>& parts, int inputs, const Options& options)
    : op_{.norm = options.norm, .activation = options.activation} {
  std::vector<SharedSource> segments;
  std::vector<float> biases;
  bool any_bias = false;
  for (const auto& [weights, outputs] : parts) {
    segments.push_back(weights.source(outputs, inputs));
    const bool has_bias = options.needs_bias || weights.has("bias");
    const std::vector<float> bias = has_bias ? weights.values("bias", outputs) : std::vector<float>(outputs);
    biases.insert(biases.end(), bias.begin(), bias.end());
    any_bias |= has_bias;
  }
  op_.matrix = parts[0].weights.load(segments, options.merge);
  if (any_bias) op_.bias = parts[0].weights.upload(biases);
}

Tensor Linear::operator()(Step& step, const Tensor& input) const {
  const Tensor output = step.arena().take(input.rows, outputs(), step.backend().activation_type());
  write(step, input, nullptr, output);
  return output;
}

void Linear::add_to(Step& step, const Tensor& input, const Tensor& sum) const {
  LinearOp op = op_;
  op.input = input;
  op.output = sum;
  op.accumulate = true;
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

Activation activation_of(const Config& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return Activation::gelu_tanh;
  config.reject(key,
                fmt::format("is '{}', which is not one of silu, gelu, gelu_new and gelu_pytorch_tanh", name));
}

}  // namespace treadle
