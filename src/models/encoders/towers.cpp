#include "models/encoders/towers.h"

#include <algorithm>

namespace treadle {

void adapt_patch_kernel(Checkpoint& checkpoint, const std::string& name) {
  StoredTensor tensor = checkpoint.find(name);
  Shape& shape = tensor.shape;
  if (shape.size() < 4 || shape[1] != Image::kChannels || shape.back() == Image::kChannels) return;
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  checkpoint.define(name, tensor, [outputs = shape[0]](std::vector<float>& values) {
    const std::vector<float> stored = values;
    const size_t inputs = stored.size() / outputs;
    const size_t pixels = inputs / Image::kChannels;
    for (size_t index = 0; index < stored.size(); ++index) {
      const size_t input = index % inputs;
      values[index - input + input % pixels * Image::kChannels + input / pixels] = stored[index];
    }
  });
}

int32_t token_of(const Config& config, std::string_view key) {
  return config.size_within(key, 0, config.size("vocab_size") - 1);
}

Filter filter_of(const Config& processor, Filter usual) {
  if (!processor.has("resample")) return usual;
  return static_cast<Filter>(processor.size_within("resample", static_cast<int>(Filter::lanczos),
                                                   static_cast<int>(Filter::bicubic)));
}

}  // namespace treadle
