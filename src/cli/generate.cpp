#include <algorithm>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"
#include "core/system.h"

namespace treadle {
namespace {

struct Settings {
  std::string model{kDefaultModel};
  std::string prompt = "hello";
  std::optional<std::string> system_prompt;
  std::optional<std::string> prefill_response;
  std::string template_variables;
  std::vector<std::string> extra_end_tokens;
  bool ignore_template = false;
  bool verbose = true;
  Request request{.max_tokens = 100};
};

/// Turns a typed \n or \t into the character, as mlx-lm does.
std::string unescape(std::string text) {
  for (const auto& [typed, meant] : {std::pair{"\\n", "\n"}, {"\\t", "\t"}}) {
    for (size_t at = 0; (at = text.find(typed, at)) != std::string::npos;) text.replace(at, 2, meant);
  }
  return text;
}

int32_t token_named(const Model& model, const std::string& name) {
  if (!name.empty() && name.find_first_not_of("0123456789") == std::string::npos) {
    int id = 0;
    parse_value(name, id);
    return id;
  }
  const std::vector<int32_t> tokens = model.tokenize(name, false);
  if (tokens.size() != 1)
    fail("--extra-eos-token: '{}' is not one token of this model; use --stop for text", name);
  return tokens[0];
}

Prompt make_prompt(const Settings& settings, const Flags& flags, const Model& model,
                   const std::string& text) {
  if (settings.ignore_template || !model.info().has_chat_template) {
    for (const char* flag : {"--system-prompt", "--prefill-response", "--chat-template-config"}) {
      if (flags.given(flag))
        fail("{} needs a chat template, and {}", flag,
             settings.ignore_template ? "--ignore-chat-template turns it off" : "this model has none");
    }
    return text;
  }
  Chat chat{.variables = settings.template_variables,
            .continue_final_message = settings.prefill_response.has_value()};
  if (settings.system_prompt) chat.add("system", *settings.system_prompt);
  chat.add("user", text);
  if (settings.prefill_response) chat.add("assistant", *settings.prefill_response);
  return chat;
}

void print_figures(const Model& model, const Usage& usage) {
  const size_t peak = model.info().device == "cuda" ? model.stats().peak_bytes : peak_resident_memory();
  print(
      fmt::format("==========\nPrompt: {} tokens, {:.3f} tokens-per-sec\nGeneration: {} tokens, {:.3f} "
                  "tokens-per-sec\nPeak memory: {:.3f} GB\n",
                  usage.prompt_tokens, usage.prompt_rate(), usage.generated_tokens, usage.generation_rate(),
                  static_cast<double>(peak) / 1e9));
}

void answer(Model& model, Request request, bool verbose) {
  bool opened = !verbose;
  const Reply reply = model.generate(std::move(request), [&](const Event& event) {
    if (event.error) return false;
    if (!std::exchange(opened, true)) print("==========\n");
    print(event.text);
    return true;
  });
  print("\n");
  if (verbose) print_figures(model, reply.usage);
}

void add_flags(Flags& flags, Settings& settings) {
  flags.section("Prompt");
  flags.add("--model NAME", settings.model,
            fmt::format("A folder or a Hugging Face id (default: {})", kDefaultModel));
  flags.add("--prompt, -p TEXT", settings.prompt, "'-' reads standard input");
  flags.add("--system-prompt TEXT", settings.system_prompt, "Instructions that go before the prompt");
  flags.add("--prefill-response TEXT", settings.prefill_response,
            "The start of the reply, for the model to go on with");
  flags.add("--ignore-chat-template", settings.ignore_template, "Continue the prompt as plain text");
  add_template_variables(flags, settings.template_variables);
  flags.section("Reply");
  flags.add("--max-tokens, -m N", settings.request.max_tokens, "Default: 100; -1 for no limit");
  flags.add("--stop TEXT...", settings.request.stop, "End the reply before any of these texts");
  flags.add("--extra-eos-token TOKEN...", settings.extra_end_tokens, "More end tokens, as text or ids");
  flags.add("--ignore-eos", settings.request.ignore_eos, "Go on past the model's end tokens");
  flags.add("--verbose BOOL", settings.verbose, "false prints only the reply");
  add_sampling_flags(flags, settings.request.sampling);
}

}  // namespace

int run_generate(Arguments arguments) {
  Settings settings;
  Flags flags("generate", "Answers one prompt, printing the reply as it comes.",
              "  treadle generate --prompt 'Why is the sky blue?'\n"
              "  cat notes.txt | treadle generate --model ./my-model -q --prompt - --verbose false\n");
  add_flags(flags, settings);
  LoadFlags load(flags);
  load.add_template_flags();
  if (!flags.parse(arguments)) return 0;
  flags.forbid_with("--ignore-chat-template", "--chat-template");
  flags.forbid_with("--ignore-chat-template", "--use-default-chat-template");
  check_before_loading(settings.request);

  const std::string text =
      settings.prompt == "-" ? read_standard_input() : decode_text(unescape(settings.prompt), "--prompt");
  if (text.empty()) fail("--prompt: the prompt is empty");
  Model model = load.load(settings.model);
  for (const std::string& name : settings.extra_end_tokens)
    settings.request.extra_end_tokens.push_back(token_named(model, name));
  settings.request.prompt = make_prompt(settings, flags, model, text);
  answer(model, std::move(settings.request), settings.verbose);
  return 0;
}

}  // namespace treadle
