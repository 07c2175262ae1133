#include "cli/attachments.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/line_reader.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"

namespace treadle {
namespace {

constexpr std::string_view kHelp =
    "Type q to quit, r to start again and h for this help. Ctrl-C stops a reply, and a line that ends in \\ "
    "goes on.\n/image FILE and /audio FILE attach a file to your next message.\n";

struct Settings {
  std::string model{kDefaultModel};
  std::optional<std::string> system_prompt;
  std::string template_variables;
  Reasoning reasoning;
  bool verbose = false;
  Request request{.max_tokens = 256};
};

/// Each turn sends the whole history, and the prefix cache makes only the new part cost anything.
class Conversation {
 public:
  Conversation(Model& model, const Settings& settings) : model_(model), settings_(settings) { reset(); }

  void reset() {
    attachments_.clear();
    history_ = {.variables = settings_.template_variables, .reasoning = settings_.reasoning};
    if (settings_.system_prompt) history_.add("system", *settings_.system_prompt);
  }

  /// A file that the model cannot take is refused here, so that it does not spoil the next message.
  void attach(Media::Kind kind, std::string_view typed) {
    std::vector<Media> attachments = attachments_;
    attachments.push_back(read_attachment(kind, typed_path(typed)));
    model_.check({.prompt = Chat(history_).add("user", "", attachments)});
    attachments_ = std::move(attachments);
  }

  bool has_unsent_attachments() const { return !attachments_.empty(); }

  /// The history changes only if there is an answer, be it a partial one.
  void answer(const std::string& message) {
    Chat asked = Chat(history_).add("user", decode_text(message, "the message"), attachments_);
    Request request = settings_.request;
    request.prompt = asked;
    // Ctrl-C is noticed at the next event, and a diffusion model's tokens come only once a block is finished.
    request.report_blocks =
        request.sampling.diffusion.generation_mode.value_or(model_.info().generation_modes[0]) != "ar";
    const InterruptCatcher interrupt;
    ReplyPrinter printer(true);
    const Reply reply = model_.generate(std::move(request), [&](const Event& event) {
      printer.print(event.reasoning, event.text);
      return !interrupt.caught();
    });
    print("\n");
    warn_if_context_ran_out(settings_.request, reply);
    if (settings_.verbose) {
      const Usage& usage = reply.usage;
      print(fmt::format("[{} prompt tokens, {} cached; {} generated at {:.1f} tokens/s]\n",
                        usage.prompt_tokens, usage.cached_tokens, usage.generated_tokens,
                        usage.generation_rate()));
      if (!model_.info().draft_kind.empty()) print(fmt::format("[drafts: {}]\n", describe_drafts(usage)));
    }
    if (reply.tokens.empty()) return;
    history_ = asked.add(reply);
    attachments_.clear();
  }

 private:
  Model& model_;
  const Settings& settings_;
  Chat history_;
  std::vector<Media> attachments_;  // For the next message.
};

std::optional<std::string> read_message(LineReader& reader) {
  std::optional<std::string> message = reader.read();
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    *message += reader.read().value_or("");
  }
  return reader.interrupted() ? "" : message;
}

void talk(Model& model, const Settings& settings) {
  // Fails early without a usable template.
  model.apply_template(Chat{.variables = settings.template_variables}.add("user", "Hello"));
  LineReader reader;
  if (reader.interactive()) print(fmt::format("Chatting with {}.\n{}", settings.model, kHelp));
  Conversation conversation(model, settings);
  while (const std::optional<std::string> message = read_message(reader)) {
    if (*message == "q") break;
    const std::string command = message->substr(0, message->find(' '));
    try {
      if (*message == "r") {
        conversation.reset();
      } else if (*message == "h") {
        print(kHelp);
      } else if (command == "/image" || command == "/audio") {
        conversation.attach(command == "/image" ? Media::Kind::image : Media::Kind::audio,
                            message->substr(command.size()));
      } else if (message->find_first_not_of(" \t") != std::string::npos) {
        conversation.answer(*message);
      }
    } catch (const Error& error) {
      if (!reader.interactive() || error.kind() == ErrorKind::unavailable) throw;
      log_line("error", std::string(error.what()) +
                            (error.kind() == ErrorKind::context_overflow ? "; type r to start again" : ""));
    }
  }
  if (conversation.has_unsent_attachments())
    warn("no message followed the last attachment, so it was not sent");
}

}  // namespace

int run_chat(Arguments arguments) {
  Settings settings;
  Flags flags("chat", "Holds a conversation in the terminal, keeping the cache between turns.",
              "  treadle chat --system-prompt 'Answer briefly.' --max-tokens -1\n");
  flags.section("Conversation");
  flags.add("--model NAME", settings.model,
            fmt::format("A folder or a Hugging Face id (default: {})", kDefaultModel));
  add_text_flag(flags, "--system-prompt TEXT", settings.system_prompt,
                "Instructions that open the conversation");
  add_template_variables(flags, settings.template_variables);
  flags.add("--max-tokens, -m N", settings.request.max_tokens,
            "For each reply (default: 256; -1 for no limit)");
  flags.add("--stop TEXT...", settings.request.stop, "End a reply before any of these texts");
  flags.add("--verbose BOOL", settings.verbose, "true prints token counts and speed after each reply");
  add_reasoning_flags(flags, settings.reasoning);
  add_sampling_flags(flags, settings.request.sampling);
  LoadFlags load(flags);
  load.add_adapter_flag(&settings.request);
  load.add_template_flags();
  load.add_media_limits();
  load.add_disk_cache();
  load.add_rolling_window();
  load.add_draft_flags();
  if (!flags.parse(arguments)) return 0;
  check_before_loading(settings.request);
  Model model = load.load(settings.model);
  talk(model, settings);
  return 0;
}

}  // namespace treadle
