#include <algorithm>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/prompt_style.h"
#include "cli/saved_prompt.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"
#include "core/system.h"

namespace treadle {
namespace {

/// The tokens that stay the same however the text goes on: not the turn's closing, nor a last word that
/// could merge with what follows.
std::vector<int32_t> settled_tokens(const Model& model, const PromptStyle& style, const std::string& text) {
  std::vector<int32_t> tokens = model.tokenize(style.apply(text, model));
  for (const char* sequel : {"s", "A", "1", ".", " a", "\na", "\n\na"}) {
    const std::vector<int32_t> longer = model.tokenize(style.apply(text + sequel, model));
    tokens.erase(std::ranges::mismatch(tokens, longer).in1, tokens.end());
  }
  if (tokens.empty()) fail("--prompt: the prompt is too short to cache");
  return tokens;
}

}  // namespace

int run_cache_prompt(Arguments arguments) {
  std::string name{kDefaultModel};
  std::string prompt;
  std::string path;
  PromptStyle style;
  Flags flags("cache-prompt",
              "Reads the start of a prompt once, and saves its cache for 'generate' to go on from.",
              "  treadle cache-prompt --prompt - --prompt-cache-file book.cache < book.txt\n"
              "  treadle generate --prompt-cache-file book.cache --prompt '\\nSummarise this.'\n");
  flags.section("Prompt");
  flags.add("--model NAME", name, fmt::format("A folder or a Hugging Face id (default: {})", kDefaultModel));
  flags.add("--prompt, -p TEXT", prompt, "The start of the user's turn; '-' reads standard input");
  flags.add("--prompt-cache-file FILE", path, "The file to write");
  style.add_flags(flags);
  Request request;
  LoadFlags load(flags);
  load.add_adapter_flag(&request);
  load.add_template_flags();
  load.add_rolling_window();
  if (!flags.parse(arguments)) return 0;
  if (!flags.given("--prompt") || path.empty()) fail("give both --prompt and --prompt-cache-file");

  const std::string text = read_prompt(prompt);
  Model model = Model::load(name, keeping_all_cache(load.options()));
  const std::vector<int32_t> tokens = settled_tokens(model, style, text);
  request.prompt = tokens;
  model.save_prompt_cache(path, request, describe_saved_prompt(text, name, flags));
  print(fmt::format("Wrote {}: {} tokens, {}\n", path, tokens.size(), format_bytes(File::open(path).size())));
  return 0;
}

}  // namespace treadle
