#include <csignal>
#include <utility>
#include <vector>

#include "cli/commands.h"
#include "cli/completions.h"
#include "cli/flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/log.h"
#include "treadle/device.h"

namespace treadle {
namespace {

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view summary;
};

constexpr Command kCommands[] = {
    {"generate", run_generate, "Answer a prompt, or a file of them"},
    {"chat", run_chat, "Hold a conversation in the terminal"},
    {"speak", run_speak, "Turn text into speech"},
    {"cache-prompt", run_cache_prompt, "Save the cache of a long prompt for later"},
    {"convert", run_convert, "Quantise or dequantise a checkpoint"},
    {"fuse", run_fuse, "Fold a LoRA adapter into its model"},
    {"perplexity", run_perplexity, "Score a text, or compare two models on it"},
    {"serve", run_serve, "Serve OpenAI's and Anthropic's APIs over HTTP"},
    {"bench", run_bench, "Measure speed"},
    {"info", run_info, "Show the devices, or a model's shape and the memory it needs"},
    {"models", run_models, "List, download or remove models in the hub's cache"},
    {"completions", run_completions, "Print a script that completes commands in a shell"},
};

std::string usage() {
  std::string text =
      "Treadle runs language models from Hugging Face and MLX checkpoints, on CPUs and NVIDIA GPUs.\n\n"
      "Usage: treadle <command> [flags]\n\n";
  for (const Command& command : kCommands) text += fmt::format("  {:<14}{}\n", command.name, command.summary);
  return text +
         "\n'treadle <command> --help' lists a command's flags with examples, and 'treadle --version' the "
         "release.\n";
}

int complete(std::vector<std::string> words) {
  const std::string name = std::exchange(words[0], kComplete);
  const bool wants_command = words.size() == 1 || (words.size() == 2 && name == "help");
  for (const Command& command : kCommands) {
    if (wants_command) offer(words.size() == 1 ? name : words[1], command.name, command.summary);
    if (!wants_command && command.name == name) return command.run(words);
  }
  if (words.size() == 1 && name.starts_with('-')) {
    offer(name, "--help", "List the commands");
    offer(name, "--version", "Show the release");
  }
  return 0;
}

int run(Arguments arguments) {
  const std::string name = arguments.empty() ? "--help" : arguments[0];
  if (name == kComplete && arguments.size() > 1) return complete({arguments.begin() + 1, arguments.end()});
  if (name == "help" && arguments.size() > 1 && arguments[1] != "help")
    return run(std::vector<std::string>{arguments[1], "--help"});
  if (name == "--help" || name == "-h" || name == "help" || name == "--version") {
    print(name == "--version" ? fmt::format("treadle {}\n", version()) : usage());
    return arguments.empty() ? 1 : 0;
  }
  std::vector<std::string> known;
  for (const Command& command : kCommands) {
    if (command.name == name) return command.run(arguments.subspan(1));
    known.emplace_back(command.name);
  }
  fail("unknown command '{}'; {}", name, suggestion(name, known, "see 'treadle --help'"));
}

}  // namespace
}  // namespace treadle

int main(int count, char** values) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit should be an error that we can clean up after.
  try {
    return treadle::run(std::vector<std::string>(values + 1, values + count));
  } catch (...) {
    treadle::log_line("error", treadle::current_error().what());
    return 1;
  }
}
