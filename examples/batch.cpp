// Continues a text twice in one batch, the second time without the letter e: example_batch MODEL TEXT

#include <treadle/device.h>
#include <treadle/model.h>

#include <cmath>
#include <iostream>

int main(int count, char** arguments) try {
  if (count != 3) {
    std::cerr << "usage: " << arguments[0] << " MODEL TEXT\n";
    return 1;
  }
  treadle::Model model = treadle::Model::load(arguments[1]);
  std::vector<int32_t> banned;
  for (int32_t token = 0; token < model.info().vocabulary; ++token) {
    if (model.token_bytes(token).find_first_of("eE") != std::string::npos) banned.push_back(token);
  }

  const treadle::Request plain{.prompt = arguments[2], .sampling = {.temperature = 0}, .max_tokens = 20};
  treadle::Request lipogram = plain;
  lipogram.on_logits = [&banned](std::span<const int32_t> /*tokens*/, std::span<float> logits) {
    for (const int32_t token : banned) logits[token] = -INFINITY;
  };
  for (const treadle::Reply& reply : model.generate_batch({plain, lipogram})) {
    if (reply.error) throw treadle::Error(*reply.error);
    std::cout << reply.text << "\n---\n";
  }
  std::cout << model.stats().peak_bytes / 1000000 << " MB at most on " << treadle::device_info().description
            << '\n';
} catch (const treadle::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
