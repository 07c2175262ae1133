// Holds a conversation, with a turn for each argument: example_chat MODEL MESSAGE...

#include <treadle/model.h>

#include <iostream>

int main(int count, char** arguments) try {
  if (count < 3) {
    std::cerr << "usage: " << arguments[0] << " MODEL MESSAGE...\n";
    return 1;
  }
  treadle::Model model = treadle::Model::load(arguments[1]);
  treadle::Chat chat;
  for (const char* message : std::span(arguments + 2, count - 2)) {
    chat.add("user", message);
    const treadle::Reply reply = model.generate({.prompt = chat, .max_tokens = 40}, [](const auto& event) {
      std::cout << event.text << std::flush;
      return true;  // False would cancel the request.
    });
    chat.add(reply);
    std::cout << '\n'
              << reply.usage.cached_tokens << " of " << reply.usage.prompt_tokens << " tokens cached\n";
  }
} catch (const treadle::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
