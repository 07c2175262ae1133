// logits_driver MODEL DEVICE ADAPTER TOKEN...: writes the float32 logits after each token to standard output.
// ADAPTER is a folder, or empty.

#include <cstdio>

#include "treadle/model.h"

int main(int count, char** arguments) try {
  if (count < 5) return 2;
  treadle::LoadOptions options{.device = arguments[2], .threads = 1};
  treadle::Request request{.adapter = arguments[3], .max_tokens = 1, .score_prompt = true};
  if (!request.adapter.empty()) options.adapters = {{request.adapter, request.adapter}};
  std::vector<int32_t> tokens;
  for (int index = 4; index < count; ++index) tokens.push_back(std::stoi(arguments[index]));
  request.prompt = tokens;
  request.on_logits = [](std::span<const int32_t> /*before*/, std::span<float> logits) {
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  };
  treadle::Model::load(arguments[1], options).generate(request);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
