#include "models/drafters/parts.h"

namespace treadle {
namespace {

template <typename T>
std::vector<int64_t> read_as(const StoredTensor& tensor) {
  std::vector<T> values(tensor.bytes / sizeof(T));
  tensor.read(0, values.data(), tensor.bytes);
  return {values.begin(), values.end()};
}

std::vector<int64_t> read_integers(const StoredTensor& tensor) {
  if (tensor.type == "I64") return read_as<int64_t>(tensor);
  if (tensor.type == "I32" || tensor.type == "U32") return read_as<int32_t>(tensor);
  tensor.reject(fmt::format("has the type {}; it must be I64 or I32", tensor.type));
}

}  // namespace

void DraftParts::expect(std::string_view key, int value, std::string_view property) const {
  if (const int own = config.size(key, value); own != value)
    throw Misfit(fmt::format("its {} is {}, but the model's {} is {}", key, own, property, value));
}

std::vector<int> DraftParts::blocks(const Config& owner, std::string_view key, int offset) const {
  std::vector<int> found;
  for (const Json& id : owner.list(key)) {
    if (!id.is_integer() || id.as_integer() < 0) owner.reject(key, "must be a list of layer numbers");
    if (const int layers = target.shape().layers; id.as_integer() - offset >= layers)
      throw Misfit(
          fmt::format("its {} has layer {}, but the model has only {} layers", key, id.as_integer(), layers));
    found.push_back(static_cast<int>(id.as_integer()) - offset);
  }
  return found;
}

Buffer DraftParts::upload_tokens(int count, bool offsets) const {
  if (!token_table) fail("{}: no weight file has the table of token ids that it implies", config.path());
  if (token_table->shape != Shape{count})
    token_table->reject(
        fmt::format("has the shape {}, but config.json implies [{}]", to_string(token_table->shape), count));
  std::vector<int32_t> tokens;
  for (const int64_t entry : read_integers(*token_table)) {
    const int64_t base = offsets ? std::ssize(tokens) : 0;
    if (entry < -base || entry >= target.shape().vocabulary - base)
      token_table->reject(fmt::format("leads outside the vocabulary at entry {}", tokens.size()));
    tokens.push_back(static_cast<int32_t>(base + entry));
  }
  Buffer buffer = backend.allocate(tokens.size() * sizeof(int32_t));
  backend.upload(buffer.data(), tokens.data(), buffer.bytes());
  return buffer;
}

void run_layers(std::span<const DraftLayer> layers, Step& step, const Tensor& input, const Tensor& hidden) {
  for (size_t index = 0; index < layers.size(); ++index)
    layers[index](step, index == 0 ? input : hidden, hidden);
}

void remember_in_layers(std::span<const DraftLayer> layers, Step& step, const Tensor& input,
                        const Tensor& hidden) {
  run_layers(layers.first(layers.size() - 1), step, input, hidden);
  layers.back().attention.remember(step, layers.size() == 1 ? input : hidden);
}

Tensor TokenAndState::operator()(Step& step, const Tensor& state) const {
  const int width = table.matrix->inputs();
  const Tensor both = step.activations(width + state.cols);
  const Arena::Scope scope(step.arena());
  const Tensor tokens = step.arena().take(step.rows(), width, DType::f32);
  step.look_up(table, scale, tokens);
  step.backend().elementwise({.input = tokens, .norm = token_norm, .output = both.slice_cols(0, width)});
  step.backend().elementwise(
      {.input = state, .norm = state_norm, .output = both.slice_cols(width, state.cols)});
  return both;
}

Tensor final_state(Step& step, const Vocabulary& target, const DraftNetwork::Pass& pass) {
  if (!pass.features) return pass.state;
  normalise(step, pass.features, target.head.norm());
  return pass.features;
}

}  // namespace treadle
