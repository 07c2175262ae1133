#include <utility>

#include "cli/attachments.h"
#include "cli/block_view.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/offline_batch.h"
#include "cli/saved_prompt.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "core/system.h"

namespace treadle {
namespace {

struct Settings {
  std::string model{kDefaultModel};
  std::string prompt = "hello";
  std::vector<Media> attachments;
  std::optional<std::string> prompts_file;
  std::string prompt_cache;
  PromptStyle style;
  std::vector<std::string> extra_end_tokens;
  bool verbose = true;
  Request request{.max_tokens = 100};
};

int32_t token_named(const Model& model, const std::string& name) {
  if (!name.empty() && name.find_first_not_of("0123456789") == std::string::npos) {
    const int vocabulary = model.info().vocabulary;
    if (name.size() > 9 || std::stoi(name) >= vocabulary)
      fail("--extra-eos-token: there is no token {}; ids run from 0 to {}", name, vocabulary - 1);
    return std::stoi(name);
  }
  const std::vector<int32_t> tokens = model.tokenize(name, false);
  if (tokens.size() != 1)
    fail("--extra-eos-token: '{}' is not one token of this model; use --stop for text", name);
  return tokens[0];
}

OutputFormat schema_format(std::string_view value) {
  const size_t start = value.find_first_not_of(" \t\r\n");
  const bool is_text = (start != std::string_view::npos && value[start] == '{') || value == "true";
  const Json schema = is_text ? Json::parse(decode_text(value, "the value"), "the value")
                              : read_json_file(std::string(value));
  return {OutputFormat::Kind::json_schema, schema.dump()};
}

void print_figures(const Model& model, const Usage& usage) {
  const size_t peak = model.info().device == "cuda" ? model.stats().peak_bytes : peak_resident_memory();
  print(
      fmt::format("==========\nPrompt: {} tokens, {:.3f} tokens-per-sec\nGeneration: {} tokens, {:.3f} "
                  "tokens-per-sec\nPeak memory: {:.3f} GB\n",
                  usage.prompt_tokens, usage.prompt_rate(), usage.generated_tokens, usage.generation_rate(),
                  static_cast<double>(peak) / 1e9));
  if (usage.cached_tokens > 0) print(fmt::format("Cached: {} tokens of the prompt\n", usage.cached_tokens));
  if (!model.info().draft_kind.empty()) print(fmt::format("Drafts: {}\n", describe_drafts(usage)));
}

void answer(Model& model, const Request& request, bool verbose) {
  bool opened = !verbose;
  ReplyPrinter printer(verbose);
  BlockView view(model);
  const Reply reply = model.generate(request, [&](const Event& event) {
    if (event.kind != Event::Kind::block) view.erase();
    if (event.error || event.kind == Event::Kind::progress) return true;
    if (!std::exchange(opened, true)) print("==========\n");
    event.kind == Event::Kind::block ? view.show(event.block) : printer.print(event.reasoning, event.text);
    return true;
  });
  print("\n");
  warn_if_context_ran_out(request, reply);
  if (verbose) print_figures(model, reply.usage);
}

void add_flags(Flags& flags, Settings& settings) {
  flags.section("Prompt");
  flags.add("--model NAME", settings.model,
            fmt::format("A folder or a Hugging Face id (default: {})", kDefaultModel));
  flags.add("--prompt, -p TEXT", settings.prompt, "'-' reads standard input");
  add_attachment_flags(flags, settings.attachments);
  flags.add("--prompts-file FILE", settings.prompts_file,
            "JSON Lines: a string or an object for each prompt");
  add_text_flag(flags, "--prefill-response TEXT", settings.style.prefill_response,
                "The start of the reply, for the model to go on with");
  settings.style.add_flags(flags);
  flags.add("--prompt-cache-file FILE", settings.prompt_cache,
            "Go on with the prompt that 'treadle cache-prompt' saved");
  flags.section("Reply");
  flags.add("--max-tokens, -m N", settings.request.max_tokens, "Default: 100; -1 for no limit");
  flags.add("--stop TEXT...", settings.request.stop, "End the reply before any of these texts");
  flags.add("--extra-eos-token TOKEN...", settings.extra_end_tokens, "More end tokens, as text or ids");
  flags.add("--ignore-eos", settings.request.ignore_eos, "Go on past the model's end tokens");
  flags.add_action(
      "--json-schema TEXT|FILE",
      [&settings](std::string_view value) { settings.request.format = schema_format(value); },
      "Make the reply a JSON value that is valid under this schema");
  flags.add("--verbose BOOL", settings.verbose,
            "false prints only the answer; reasoning goes to standard error");
  add_reasoning_flags(flags, settings.style.reasoning);
  add_sampling_flags(flags, settings.request.sampling);
  flags.add("--diffusion-show-unmasking", settings.request.report_blocks,
            "In a terminal, show each block as it resolves");
}

}  // namespace

int run_generate(Arguments arguments) {
  Settings settings;
  Flags flags("generate",
              "Answers a prompt, printing the reply as it comes, or a file of prompts as one batch.",
              "  treadle generate --prompt 'Why is the sky blue?'\n"
              "  cat notes.txt | treadle generate --model ./my-model -q --prompt - --verbose false\n"
              "  treadle generate --prompts-file prompts.jsonl --max-tokens 200 > replies.jsonl\n");
  add_flags(flags, settings);
  LoadFlags load(flags);
  load.add_adapter_flag(&settings.request);
  load.add_template_flags();
  load.add_media_limits();
  load.add_disk_cache();
  load.add_rolling_window();
  load.add_draft_flags();
  if (!flags.parse(arguments)) return 0;
  flags.forbid_with("--ignore-chat-template", "--chat-template");
  flags.forbid_with("--ignore-chat-template", "--use-default-chat-template");
  flags.forbid_with("--prompt", "--prompts-file");
  flags.forbid_with("--diffusion-show-unmasking", "--prompts-file");
  if (settings.request.report_blocks && !BlockView::is_possible()) {
    warn("--diffusion-show-unmasking shows nothing, as standard output is not a terminal");
    settings.request.report_blocks = false;
  }
  for (const char* media : {"--image", "--audio"}) {
    for (const char* other : {"--prompts-file", "--prompt-cache-file", "--ignore-chat-template"})
      flags.forbid_with(media, other);
  }
  check_before_loading(settings.request);
  flags.forbid_with("--prompt-cache-file", "--prompts-file");
  const bool resumes = flags.given("--prompt-cache-file");
  const std::string saved_text = resumes ? resume_saved_prompt(settings.prompt_cache, flags) : "";
  const LoadOptions options = resumes ? keeping_all_cache(load.options()) : load.options();

  std::optional<PromptsFile> file;
  if (settings.prompts_file) file.emplace(*settings.prompts_file);
  if (!settings.attachments.empty()) check_attachments(settings.attachments, options.media_limits);
  const bool needs_prompt = !file && !resumes && settings.attachments.empty();
  std::string text = needs_prompt || flags.given("--prompt") ? read_prompt(settings.prompt) : "";
  Model model = Model::load(settings.model, options);
  // A file's last line break is no part of a user's turn, though it is of a text that is to be continued.
  const bool is_turn = model.info().has_chat_template && !settings.style.ignore_template;
  if (const size_t last = text.find_last_not_of('\n'); is_turn && settings.prompt == "-" && last != text.npos)
    text.resize(last + 1);
  settings.request.prompt = saved_text + text;
  if (!settings.attachments.empty()) settings.request.prompt = Chat().add("user", text, settings.attachments);
  if (resumes && !model.load_prompt_cache(settings.prompt_cache)) {
    warn(
        "{} was computed by other kernels or with another drafter, so its prompt is read again; make it anew "
        "to save that time",
        settings.prompt_cache);
  }
  for (const std::string& name : settings.extra_end_tokens)
    settings.request.extra_end_tokens.push_back(token_named(model, name));
  if (file) {
    run_offline_batch(model, *file,
                      {settings.request, settings.style, options.max_sequences, settings.verbose});
  } else {
    settings.request.prompt = settings.style.apply(std::move(settings.request.prompt), model);
    answer(model, settings.request, settings.verbose);
  }
  return 0;
}

}  // namespace treadle
