// conversation_driver MODEL DEVICE FOLDER [ADAPTER]: for the folder's conversation.json, writes to standard
// output the number of tokens and their ids as int32, and the float32 logits after each.

#include <cstdio>

#include "support/conversation.h"
#include "treadle/model.h"

int main(int count, char** arguments) try {
  if (count < 4) return 2;
  treadle::LoadOptions options{.device = arguments[2], .threads = 1};
  treadle::Request request{
      .prompt = treadle::read_conversation(arguments[3]), .max_tokens = 1, .score_prompt = true};
  if (count > 4) options.adapters = {{request.adapter = arguments[4], arguments[4]}};
  treadle::Model model = treadle::Model::load(arguments[1], options);
  std::vector<int32_t> ids = model.tokenize(request.prompt);
  ids.insert(ids.begin(), static_cast<int32_t>(ids.size()));
  std::fwrite(ids.data(), sizeof(int32_t), ids.size(), stdout);
  request.on_logits = [](std::span<const int32_t> /*before*/, std::span<float> logits) {
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  };
  model.generate(request);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
