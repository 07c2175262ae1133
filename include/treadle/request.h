#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "treadle/event.h"
#include "treadle/sampling.h"

namespace treadle {

/// How a model reasons before it answers. Where nothing is set, the chat template's own default holds.
struct Reasoning {
  std::optional<bool> enabled;
  /// "none" (which turns reasoning off), "minimal", "low", "medium", "high", "xhigh" or "max". The template
  /// gets the nearest level that it knows.
  std::string effort;
  int budget = -1;  ///< After so many tokens the reasoning is closed and the answer starts; -1 for none.
  std::string start_token;  ///< Texts around the reasoning, instead of those that the template shows.
  std::string end_token;
  bool split = true;  ///< If false, the reasoning stays in the reply's text, with its delimiters.

  bool operator==(const Reasoning&) const = default;
};

/// Whether and how a reply calls the conversation's tools.
struct ToolChoice {
  enum class Mode {
    automatic,
    none,      ///< The tools stay in the prompt, but none can be called.
    required,  ///< The answer is one or more calls.
    named,     ///< The answer is one call, to `name`.
  };

  Mode mode = Mode::automatic;
  std::string name;
  bool parallel = true;  ///< If false, the reply ends with its first call.
};

/// An image or a sound, as the bytes of its file. Its format is found from them.
struct Media {
  enum class Kind { image, audio };

  Kind kind = Kind::image;
  std::shared_ptr<const std::string> bytes;
  std::string name;  ///< What errors call it, such as a path or a place in a request.

  TREADLE_API static Media from_file(Kind kind, const std::string& path);
};

/// A conversation for the model's chat template. Its parts are JSON texts in the shapes of OpenAI's chat
/// API, so that every key reaches the template in its order; an empty text is an absent part.
struct Chat {
  std::string messages;
  std::string tools;
  std::string variables;  ///< An object of further template variables, such as `enable_thinking`.
  bool add_generation_prompt = true;
  bool continue_final_message = false;  ///< The model goes on with the last message instead of answering it.
  Reasoning reasoning;
  ToolChoice tool_choice;  ///< The arguments of a tool marked `strict` always follow its schema.
  /// One for each content part {"type": "image"} or {"type": "audio"} of the messages, in their order.
  std::vector<Media> media;

  /// Appends a message of plain text.
  TREADLE_API Chat& add(std::string_view role, std::string_view content);
  /// Appends a message of images or sounds, and then text.
  TREADLE_API Chat& add(std::string_view role, std::string_view content, std::span<const Media> attachments);
  /// Appends the assistant's turn, with its reasoning and tool calls.
  TREADLE_API Chat& add(const Reply& reply);
  /// Appends what a tool returned.
  TREADLE_API Chat& add_result(const ToolCall& call, std::string_view content);
};

/// Text that is continued as it stands, token ids, or a conversation.
using Prompt = std::variant<std::string, std::vector<int32_t>, Chat>;

/// The shape that an answer must have. One that ends with Finish::stop has it, unless a stop string cut it.
struct OutputFormat {
  enum class Kind { text, json_object, json_schema, regex, choice };

  Kind kind = Kind::text;
  std::string text;  ///< The schema, as JSON, or the pattern that all of the answer must match.
  std::vector<std::string> choices;

  bool operator==(const OutputFormat&) const = default;
};

struct Request {
  Prompt prompt;
  bool add_special_tokens = true;  ///< To a text prompt: whatever the tokenizer adds, such as BOS.
  Sampling sampling;
  std::string adapter;  ///< The name of one that the model was loaded with; empty for the base model.

  /// Negative for no limit. Either way, generation ends where the context does.
  int max_tokens = -1;
  bool prefill_only = false;      ///< Only reads the prompt, to cache or score it; `max_tokens` is unused.
  std::vector<std::string> stop;  ///< Matched in the generated text, and left out of it.
  std::vector<int32_t> extra_end_tokens;
  bool ignore_eos = false;  ///< Goes on past the model's own end tokens.
  OutputFormat format;

  /// From 0 to 20: each token gets its log-probability and so many alternatives. -1 for none.
  int top_logprobs = -1;
  bool score_prompt = false;  ///< Reports the prompt's tokens too, with their log-probabilities.
  /// Sees, and may change, the raw logits for the token after `tokens`; with `score_prompt`, those within the
  /// prompt as well. It runs on the engine's thread, and holds up all other requests meanwhile.
  std::function<void(std::span<const int32_t> tokens, std::span<float> logits)> on_logits;

  bool use_cache = true;
  std::string tenant;  ///< Requests share cached prefixes only within a tenant.

  bool report_blocks = false;  ///< A diffusion model sends an Event::Kind::block after each denoising step.
};

}  // namespace treadle
