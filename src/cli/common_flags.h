#pragma once

#include "cli/flags.h"
#include "treadle/model.h"

namespace treadle {

/// The best small chat model that is known to work from download to answer.
constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct";

/// The flags that say how a model is loaded and run; --model itself is the command's to add.
class LoadFlags {
 public:
  explicit LoadFlags(Flags& flags);
  LoadFlags(const LoadFlags&) = delete;
  LoadFlags& operator=(const LoadFlags&) = delete;

  /// Adds --chat-template and its like, for commands that take conversations.
  void add_template_flags();
  void add_media_limits();
  void add_disk_cache();
  void add_rolling_window();
  void add_draft_flags();
  /// Adds --adapter-path, for commands that run one adapter. `request`, if any, is made to choose it.
  void add_adapter_flag(Request* request = nullptr);
  /// After parsing. Downloads show a progress bar.
  LoadOptions options() const;
  Model load(const std::string& name) const;

 private:
  Flags& flags_;
  LoadOptions options_;
};

/// Adds --q-mode, --q-bits and --q-group-size, which leave their targets alone unless they are given.
void add_quantisation_flags(Flags& flags, std::string& mode, int& bits, int& group_size);

/// For commands that count on finding again whatever they have computed.
LoadOptions keeping_all_cache(LoadOptions options);

void add_sampling_flags(Flags& flags, Sampling& sampling);

/// Parses a JSON object of template variables, and returns it as text.
std::string parse_template_variables(std::string_view text);

void add_template_variables(Flags& flags, std::string& variables);

/// Adds --enable-thinking, --reasoning-effort, --thinking-budget and the delimiters' flags.
void add_reasoning_flags(Flags& flags, Reasoning& reasoning);

/// Throws for what is wrong with a request whatever the model, so that nobody waits for a download first.
void check_before_loading(const Request& request);

/// A flag whose value goes into a prompt, and so must be UTF-8.
void add_text_flag(Flags& flags, std::string_view declaration, std::optional<std::string>& target,
                   std::string_view help);

/// What became of a reply's drafts, in a few words.
std::string describe_drafts(const Usage& usage);

void warn_if_context_ran_out(const Request& request, const Reply& reply);

/// Accepts mlx-lm's --trust-remote-code, and says that it does nothing.
void add_trust_remote_code(Flags& flags);

/// A progress bar for downloads.
decltype(LoadOptions::on_download) show_downloads();

}  // namespace treadle
