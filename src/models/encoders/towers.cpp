#include "models/encoders/towers.h"

#include <fmt/core.h>

#include <algorithm>

namespace treadle {

void adapt_kernel(Checkpoint& checkpoint, const std::string& name, int channels) {
  if (!checkpoint.has(name)) return;
  StoredTensor tensor = checkpoint.find(name);
  Shape& shape = tensor.shape;
  if (shape.size() < 4 || shape[1] != channels || shape.back() == channels) return;
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  checkpoint.define(name, tensor, [outputs = shape[0], channels](std::vector<float>& values) {
    const std::vector<float> stored = values;
    const size_t inputs = stored.size() / outputs;
    const size_t pixels = inputs / channels;
    for (size_t index = 0; index < stored.size(); ++index) {
      const size_t input = index % inputs;
      values[index - input + input % pixels * channels + input / pixels] = stored[index];
    }
  });
}

void nest_vision_model(Checkpoint& checkpoint) {
  const std::string tower = "vision_tower.";
  const std::string nested = tower + "vision_model.";
  checkpoint.rename([&](const std::string& name) {
    return name.starts_with(tower) && !name.starts_with(nested) ? nested + name.substr(tower.size()) : name;
  });
}

int32_t token_of(const Config& config, std::string_view key) {
  return config.size_within(key, 0, config.size("vocab_size") - 1);
}

ResizeFilter filter_of(const Config& processor, ResizeFilter usual) {
  if (!processor.has("resample")) return usual;
  return static_cast<ResizeFilter>(processor.size_within("resample", static_cast<int>(ResizeFilter::lanczos),
                                                         static_cast<int>(ResizeFilter::bicubic)));
}

void check_agrees(const Config& processor, std::string_view key, int size) {
  if (processor.size(key, size) != size)
    processor.reject(key, fmt::format("must be {}, as in config.json", size));
}

void check_resizes(const Config& processor) {
  if (!processor.flag("do_resize", true))
    processor.reject("do_resize", "must be true, as this model does not take images of any size");
}

EncoderInput resized_input(const Image& image, ImageSize size, ResizeFilter filter) {
  EncoderInput input;
  input.images.push_back(resize(image, size.width, size.height, filter));
  return input;
}

}  // namespace treadle
