#include <csignal>
#include <limits>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"
#include "core/line_endings.h"
#include "core/log.h"
#include "core/system.h"
#include "engine/sampler.h"
#include "server/media/download.h"
#include "server/server.h"

namespace treadle {
namespace {

/// Each use of the flag adds its comma-separated items.
Flags::Setter into_list(std::vector<std::string>& list) {
  return [&list](std::string_view text) {
    for (size_t start = 0; (start = text.find_first_not_of(", ", start)) != std::string_view::npos;)
      start += list.emplace_back(text.substr(start, text.find_first_of(", ", start) - start)).size();
  };
}

Flags::Setter into_seconds(double& seconds) {
  return [&seconds](std::string_view text) {
    parse_value(text, seconds);
    if (seconds <= 0) fail("must be above zero");
  };
}

Flags::Setter into_bytes(size_t& bytes) {
  return [&bytes](std::string_view text) {
    bytes = parse_bytes(text);
    if (bytes == 0) fail("must be above zero");
  };
}

Flags::Setter into_folder(std::string& folder) {
  return [&folder](std::string_view text) {
    folder = text;
    if (!is_directory(folder)) fail("'{}' is not a folder", folder);
  };
}

Flags::Setter into_range(int& number, int least, int most) {
  return [&number, least, most](std::string_view text) {
    parse_value(text, number);
    if (number < least || number > most) fail("must be from {} to {}, not {}", least, most, number);
  };
}

LogLevel parse_log_level(std::string_view text) {
  const std::string name = ascii_lower(text);
  if (name == "debug") return LogLevel::debug;
  if (name == "info") return LogLevel::info;
  if (name == "warning" || name == "error" || name == "critical") return LogLevel::warning;
  fail("expected debug, info, warning, error or critical, not '{}'", text);
}

/// An adapter without a name takes its folder's. If it is also the only one it is the default, as in mlx-lm.
void add_adapter(ServedModel& model, std::string_view text) {
  const size_t equals = text.find('=');
  const bool named = equals < text.find('/');
  const std::string_view folder = named ? text.substr(equals + 1) : text;
  const std::string_view trimmed = folder.substr(0, folder.find_last_not_of('/') + 1);
  const std::string name(named ? text.substr(0, equals) : trimmed.substr(trimmed.rfind('/') + 1));
  if (name.empty() || folder.empty()) fail("expected FOLDER or NAME=FOLDER, not '{}'", text);
  model.default_adapter = !named && model.adapters.empty() ? name : "";
  model.adapters.push_back({name, std::string(folder)});
}

void add_server_flags(Flags& flags, ServerSettings& settings) {
  // An alias may come first, when the model's name is in the environment.
  std::vector<ServedModel>& models = settings.models;
  models.emplace_back();
  const auto add_model = [&models](std::string_view name) {
    if (name.empty()) fail("the name is empty");
    (models.back().source.empty() ? models.back() : models.emplace_back()).source = name;
  };
  flags.section("Serving");
  flags.add_action("--model NAME", add_model, "A folder or a Hugging Face id; repeat it to serve several");
  flags.add_action(
      "--alias NAME", [&models](std::string_view names) { into_list(models.back().aliases)(names); },
      "Another name for the model before it");
  flags.add_action(
      "--adapter-path [NAME=]FOLDER", [&models](std::string_view text) { add_adapter(models.back(), text); },
      "A LoRA adapter for the model before it, which requests choose by name; repeatable");
  flags.add_action("--voices-dir FOLDER", into_folder(settings.voices_folder),
                   "Voices for a speech model, each as NAME.wav and NAME.txt");
  flags.add("--host ADDRESS", settings.host, "Default: 127.0.0.1");
  flags.add_action("--port N", into_range(settings.port, 0, 65535), "Default: 8080; 0 takes any free port");
  flags.add_action(
      "--log-level LEVEL", [&settings](std::string_view text) { settings.log_level = parse_log_level(text); },
      "debug (shows prompts), info (default) or warning");

  const auto add_key = [&settings](std::string_view text) {
    // It often comes from a file, and no header could carry that file's byte-order mark or line ending.
    const std::string key = as_typed(decode_text(text, "the key"));
    if (key.empty()) fail("the key is empty");
    settings.access.api_keys.emplace_back(key);
  };
  flags.section("Access");
  flags.add_action("--api-key KEY", add_key, "Required of clients, as a Bearer token or in x-api-key");
  flags.add_action("--allowed-origins LIST", into_list(settings.access.origins),
                   "Web origins that may call, besides local ones; * for all");
  flags.add_action("--allowed-hosts LIST", into_list(settings.access.hosts),
                   "Host names that clients may use, besides local ones; * for all");
}

void add_media_flags(Flags& flags, MediaSources& media) {
  const auto add_hosts = [&media](std::string_view hosts) {
    into_list(media.hosts)(hosts);
    for (const std::string& host : media.hosts) check_media_host(host);
  };
  flags.add_action("--media-dir FOLDER", into_folder(media.folder),
                   "Requests may name images and sounds within this folder");
  flags.add_action("--media-hosts LIST", add_hosts, "Requests may name URLs on these hosts");
  flags.add_action("--media-timeout SECONDS", into_seconds(media.timeout),
                   "For a request's downloads (default: 30)");
}

void add_limit_flags(Flags& flags, ServerSettings& settings) {
  flags.section("Limits");
  flags.add_count("--max-kv-size N", settings.max_kv_size, 1,
                  "Refuse a prompt and max_tokens that exceed this together");
  flags.add_action("--top-logprobs-k N", into_range(settings.top_logprobs, 0, kMostTopLogprobs),
                   "The most top_logprobs (default: 20)");
  flags.add_count("--max-queue N", settings.max_queue, 1,
                  "Requests under way, running or waiting (default: 4096)");
  flags.add_action("--max-body-size SIZE", into_bytes(settings.http.body_bytes), "Default: 64MB");
  flags.add_action("--max-unread SIZE", into_bytes(settings.http.unread_bytes),
                   "How far a stream's reader may fall behind (default: 16MB)");
  flags.add_count("--response-store-count N", settings.stored_responses, 0,
                  "Responses kept for previous_response_id (default: 1000; 0 keeps none)");
  flags.add_action("--response-store-size SIZE", into_bytes(settings.stored_response_bytes),
                   "Their bytes in all (default: 128MB)");
  flags.add("--token-timeout SECONDS", settings.token_timeout,
            "Ends a request that gets no token (default: 600; 0 is off)");
  flags.add_action("--header-timeout SECONDS", into_seconds(settings.http.header_seconds), "Default: 10");
  flags.add_action("--stall-timeout SECONDS", into_seconds(settings.http.stall_seconds),
                   "For a client that stops sending or reading (default: 60)");
  flags.add_action("--step-timeout SECONDS", into_seconds(settings.step_timeout),
                   "A longer step makes /health fail (default: 120)");
  flags.add_action("--keep-alive-interval SECONDS", into_seconds(settings.keep_alive_interval),
                   "The longest silence in a stream (default: 5)");
  const auto set_drain_delay = [&seconds = settings.http.drain_delay](std::string_view text) {
    parse_value(text, seconds);
    if (seconds < 0 || seconds > 3600) fail("must be from 0 to 3600, not {}", text);
  };
  flags.add_action("--drain-delay SECONDS", set_drain_delay,
                   "After SIGTERM, go on serving this long while /health fails (default: 0)");
}

void add_default_flags(Flags& flags, ServerSettings& settings) {
  Json& variables = settings.template_variables;
  const auto add_variables = [&variables](std::string_view text) {
    const Json given = Json::parse(parse_template_variables(text));
    for (const auto& [name, value] : given.as_object()) variables.set(name, value);
  };
  flags.section("Defaults for requests");
  flags.add("--max-tokens N", settings.max_tokens, "Default: the room left in the context");
  flags.add_action("--chat-template-args JSON", add_variables, "Variables for the chat template");
}

/// mlx-lm's names for what LoadFlags sets.
class MlxLmFlags {
 public:
  explicit MlxLmFlags(Flags& flags) : flags_(flags) {
    flags.section("For mlx-lm's sake");
    flags.add_count("--decode-concurrency N", sequences_, 1, "The same as --max-num-seqs");
    flags.add_action(
        "--prompt-cache-bytes SIZE", [this](std::string_view text) { cache_bytes_ = parse_bytes(text); },
        "The same as --cache-limit");
    flags.add_count("--prompt-cache-size N", cache_entries_, 0,
                    "0 turns the cache off; else it has no effect");
    flags.add_action(
        "--prompt-concurrency N",
        [](std::string_view) {
          warn("--prompt-concurrency has no effect: --prefill-step-size bounds a step");
        },
        "Has no effect");
  }

  void apply(LoadOptions& options) const {
    flags_.forbid_with("--decode-concurrency", "--max-num-seqs");
    flags_.forbid_with("--prompt-cache-bytes", "--cache-limit");
    if (sequences_ > 0) options.max_sequences = sequences_;
    if (cache_bytes_) options.cache_limit = cache_bytes_;
    if (cache_entries_ == 0) options.cache_limit = 0;
    if (cache_entries_ > 0)
      warn("--prompt-cache-size has no effect: --cache-limit bounds the cache, in bytes");
  }

 private:
  const Flags& flags_;
  int sequences_ = 0;
  int cache_entries_ = -1;
  std::optional<size_t> cache_bytes_;
};

}  // namespace

int run_serve(Arguments arguments) {
  ServerSettings settings;
  Flags flags(
      "serve",
      "Serves OpenAI's and Anthropic's APIs. Each flag can also be set in the environment: --api-key as "
      "TREADLE_API_KEY.",
      "  treadle serve --model HuggingFaceTB/SmolLM2-360M-Instruct\n"
      "  treadle serve --model ./big --alias big --model ./small --alias small --memory-limit 12GB\n");
  add_server_flags(flags, settings);
  add_media_flags(flags, settings.media);
  add_limit_flags(flags, settings);
  LoadFlags load(flags);
  add_default_flags(flags, settings);
  load.add_template_flags();
  load.add_media_limits();
  load.add_disk_cache();
  load.add_draft_flags();
  add_sampling_flags(flags, settings.sampling);
  add_reasoning_flags(flags, settings.reasoning);
  MlxLmFlags mlx_lm(flags);
  if (!flags.parse(arguments)) return 0;
  flags.read_environment();
  flags.require_with("--media-timeout", "--media-hosts");

  if (settings.models[0].source.empty()) settings.models[0].source = kDefaultModel;
  if (settings.max_tokens == 0) fail("--max-tokens must not be 0; use -1 for no limit");
  check_sampling(settings.sampling, std::numeric_limits<int>::max());
  settings.load = load.options();
  mlx_lm.apply(settings.load);

  raise_open_file_limit();
  std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads any more must not end the server.
  serve(settings, [](const std::string& url) { print(fmt::format("Listening on {}\n", url)); });
  return 0;
}

}  // namespace treadle
