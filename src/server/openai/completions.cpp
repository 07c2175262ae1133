#include <algorithm>
#include <cmath>

#include "core/utf8.h"
#include "server/conversation.h"
#include "server/openai/responder.h"
#include "server/request.h"
#include "server/routes.h"

namespace treadle {
namespace {

constexpr size_t kMostSequences = 2048;

size_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// Tokens that hold part of a character are spelled as OpenAI does, which keeps them apart as keys.
std::string spelling(const std::string& bytes) {
  if (valid_utf8_prefix(bytes) == bytes.size()) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

/// Log-probabilities in the legacy shape: four lists with an entry for each token.
class LogprobLists {
 public:
  explicit LogprobLists(const Model& model) : model_(model) {}

  /// Tokens of a prompt whose text is echoed.
  void add_prompt(std::span<const Token> tokens, std::string_view text) {
    const size_t length = count_characters(text);
    size_t offset = 0;
    for (const Token& token : tokens) {
      const std::string bytes = model_.token_bytes(token.id);
      add(token, std::min(offset, length));
      // What a tokenizer puts before the text, a BOS or a space, takes no room in it.
      std::string_view shown = bytes;
      if (offset == 0 && !text.starts_with(shown))
        shown = shown.starts_with(' ') && text.starts_with(shown.substr(1)) ? shown.substr(1) : "";
      offset += count_characters(shown);
    }
  }

  /// Moves `offset` past the tokens.
  void add_generated(std::span<const Token> tokens, size_t& offset) {
    for (const Token& token : tokens) {
      add(token, offset);
      offset += count_characters(model_.token_bytes(token.id));
    }
  }

  Json take() {
    Json json;
    json.set("tokens", std::move(tokens_));
    json.set("token_logprobs", std::move(logprobs_));
    json.set("top_logprobs", std::move(alternatives_));
    json.set("text_offset", std::move(offsets_));
    return json;
  }

 private:
  void add(const Token& token, size_t offset) {
    tokens_.emplace_back(spelling(model_.token_bytes(token.id)));
    offsets_.emplace_back(offset);
    Json& logprob = logprobs_.emplace_back();
    Json& top = alternatives_.emplace_back();
    if (std::isnan(token.logprob)) return;  // Nothing predicts a prompt's first token.
    logprob = logprob_json(token.logprob);
    const auto offer = [&](int32_t id, float value) {
      std::string key = spelling(model_.token_bytes(id));
      if (top.find(key) == nullptr) top.set(std::move(key), logprob_json(value));
    };
    for (const auto& [id, value] : token.alternatives) offer(id, value);
    offer(token.id, token.logprob);
  }

  const Model& model_;
  Json::Array tokens_;
  Json::Array logprobs_;
  Json::Array alternatives_;
  Json::Array offsets_;
};

class CompletionResponder final : public OpenAiResponder {
 public:
  /// `echoes` has a text for each prompt, empty if it is not echoed.
  CompletionResponder(const Call& call, std::vector<std::string> echoes, int choices, bool wants_logprobs)
      : OpenAiResponder(call, {"cmpl-", "text_completion", "text_completion"}),
        echoes_(std::move(echoes)),
        choices_(choices),
        wants_logprobs_(wants_logprobs),
        progress_(echoes_.size() * choices) {}

  std::string open() override { return {}; }

  std::string event(const Event& event) override {
    Reply& unsent = progress_[event.index].unsent;
    unsent.add(event);
    const bool ends = event.kind == Event::Kind::end;
    const bool has_news = event.kind == Event::Kind::token && (wants_logprobs_ || !event.text.empty());
    if (!ends && !has_news) return {};
    return chunk(next_part(event.index, std::exchange(unsent, {}), ends), ends ? &event.usage : nullptr);
  }

 private:
  struct Progress {
    Reply unsent;
    bool begun = false;
    size_t offset = 0;  // In characters of the choice's text.
  };

  Json whole_choice(size_t index, const Reply& reply) override { return next_part(index, reply, true); }

  /// A choice's first part begins with the echo.
  Json next_part(size_t index, const Reply& part, bool ends) {
    Progress& progress = progress_[index];
    const std::string echo = std::exchange(progress.begun, true) ? "" : echoes_[index / choices_];
    Json logprobs;
    if (wants_logprobs_) {
      LogprobLists lists(model());
      lists.add_prompt(part.prompt_tokens, echo);
      progress.offset += count_characters(echo);
      lists.add_generated(part.tokens, progress.offset);
      logprobs = lists.take();
    }
    return choice(index, "text", echo + part.text, std::move(logprobs),
                  ends ? std::optional(part.finish) : std::nullopt);
  }

  std::vector<std::string> echoes_;
  size_t choices_;
  bool wants_logprobs_;
  std::vector<Progress> progress_;
};

/// A text, token ids, or a list of either.
std::vector<Prompt> read_prompts(const Call& call, int choices) {
  const Field field = call.body()["prompt"];
  const int vocabulary = call.model->info().vocabulary;
  const Json& value = field.required().json();
  const bool is_list = value.is_array() && !value.as_array().empty() && !value.as_array()[0].is_number();
  if (is_list && value.as_array().size() * choices > kMostSequences)
    reject(field.name(), "and n must come to at most {} choices", kMostSequences);
  std::vector<Prompt> prompts;
  for (const Field& item : is_list ? field.items() : std::vector{field}) {
    const Json& json = item.json();
    if (!json.is_string() && !json.is_array())
      reject(item.name(), "must be a string or an array of token ids");
    if (json.is_string() ? json.as_string().empty() : json.as_array().empty())
      reject(item.name(), "is empty");
    if (json.is_string()) check_prompt_bytes(call, field.name(), json.as_string().size());
    prompts.push_back(json.is_string() ? Prompt(json.as_string()) : Prompt(item.token_ids(vocabulary)));
  }
  return prompts;
}

std::string text_of(const Prompt& prompt, const Model& model) {
  const auto* text = std::get_if<std::string>(&prompt);
  return text != nullptr ? *text : model.detokenize(std::get<std::vector<int32_t>>(prompt));
}

}  // namespace

void completions(const SharedCall& call) {
  const Field body = call->body();
  const Model& model = *call->model;
  const bool echo = body["echo"].boolean().value_or(false);
  for (const char* name :
       {"tools", "reasoning", "thinking_budget", "thinking_start_token", "thinking_end_token"}) {
    if (const Json& value = body[name].json();
        body[name] && value != Json::array() && value != Json::object())
      reject(name, "is supported only for conversations");
  }
  Request shared = read_settings(*call);
  shared.add_special_tokens = body["add_special_tokens"].boolean().value_or(true);
  // OpenAI's `logprobs` is a number here, and mlx-lm's a switch.
  shared.top_logprobs = body["logprobs"].json().is_number()
                            ? std::max(*read_alternatives(*call, body["logprobs"]),
                                       read_alternatives(*call, body["top_logprobs"]).value_or(0))
                            : read_logprobs_switch(*call);
  shared.score_prompt = echo && shared.top_logprobs >= 0;

  Order order{.settings = std::move(shared),
              .prompt_field = "prompt",
              .choices = read_choices(*call),
              .stream = body["stream"].boolean().value_or(false)};
  order.prompts = read_prompts(*call, order.choices);
  std::vector<std::string> echoes;
  for (const Prompt& prompt : order.prompts) echoes.push_back(echo ? text_of(prompt, model) : "");
  order.responder = std::make_unique<CompletionResponder>(*call, std::move(echoes), order.choices,
                                                          order.settings.top_logprobs >= 0);
  generate(call, std::move(order));
}

}  // namespace treadle
