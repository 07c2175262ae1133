#include <algorithm>

#include "core/utf8.h"
#include "server/openai/responder.h"
#include "server/request.h"
#include "server/routes.h"

namespace treadle {
namespace {

/// Clients differ in the name that they read.
void set_reasoning(Json& message, const std::string& reasoning) {
  if (reasoning.empty()) return;
  message.set("reasoning_content", reasoning);
  message.set("reasoning", reasoning);
}

/// Only a call's first part has an id and a name, as clients join all strings that they get.
Json call_json(const std::string& id, const std::string& name, const std::string& arguments) {
  if (id.empty()) return Json::object({{"function", Json::object({{"arguments", arguments}})}});
  return Json::object({{"id", id},
                       {"type", "function"},
                       {"function", Json::object({{"name", name}, {"arguments", arguments}})}});
}

Json delta_json(const Event& event) {
  Json delta = Json::object();
  set_reasoning(delta, event.reasoning);
  if (!event.text.empty()) delta.set("content", event.text);
  Json calls;
  for (const ToolCallDelta& part : event.tool_calls) {
    if (part.id.empty() && part.arguments.empty()) continue;
    Json call = call_json(part.id, part.name, part.arguments);
    call.set("index", part.index);
    calls.push_back(std::move(call));
  }
  if (!calls.is_null()) delta.set("tool_calls", std::move(calls));
  return delta;
}

class ChatResponder final : public OpenAiResponder {
 public:
  ChatResponder(const Call& call, const Request& request, int choices)
      : OpenAiResponder(call, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}),
        choices_(choices),
        wants_logprobs_(request.top_logprobs >= 0),
        end_tokens_(request.extra_end_tokens) {
    const std::vector<int32_t>& own = model().info().end_tokens;
    if (!request.ignore_eos) end_tokens_.insert(end_tokens_.end(), own.begin(), own.end());
  }

  std::string open() override {
    std::string frames;
    for (int index = 0; index < choices_; ++index) frames += chunk(choice(index, "delta", message(""), {}));
    return frames;
  }

  std::string event(const Event& event) override {
    const bool has_logprobs = event.kind == Event::Kind::token && wants_logprobs_ && !is_end(event.token);
    std::string frames;
    Json delta = delta_json(event);
    if (has_logprobs && delta.as_object().empty()) delta.set("content", "");
    if (!delta.as_object().empty())
      frames = chunk(choice(event.index, "delta", std::move(delta),
                            has_logprobs ? logprobs({&event.token, 1}) : Json()));
    if (event.kind == Event::Kind::end)
      frames += chunk(choice(event.index, "delta", Json::object(), {}, event.finish), &event.usage);
    return frames;
  }

 private:
  static Json message(std::string_view content) {
    return Json::object({{"role", "assistant"}, {"content", content}});
  }

  Json whole_choice(size_t index, const Reply& reply) override {
    Json said = message(reply.text);
    set_reasoning(said, reply.reasoning);
    if (!reply.tool_calls.empty()) {
      if (reply.text.empty()) said.set("content", nullptr);
      Json& calls = said.set("tool_calls", Json::array());
      for (const ToolCall& call : reply.tool_calls)
        calls.push_back(call_json(call.id, call.name, call.arguments));
    }
    return choice(index, "message", std::move(said), wants_logprobs_ ? logprobs(reply.tokens) : Json(),
                  reply.finish);
  }

  bool is_end(const Token& token) const { return std::ranges::count(end_tokens_, token.id) > 0; }

  Json entry(int32_t id, float logprob) const {
    const std::string bytes = model().token_bytes(id);
    Json json = Json::object({{"token", repair_utf8(bytes)}, {"id", id}, {"logprob", logprob_json(logprob)}});
    Json& numbers = json.set("bytes", Json::array());
    for (const char byte : bytes) numbers.push_back(static_cast<uint8_t>(byte));
    return json;
  }

  /// An end token is no part of the content, and gets no entry.
  Json logprobs(std::span<const Token> tokens) const {
    Json json;
    Json& content = json.set("content", Json::array());
    for (const Token& token : tokens) {
      if (is_end(token)) continue;
      Json chosen = entry(token.id, token.logprob);
      Json& top = chosen.set("top_logprobs", Json::array());
      for (const auto& [id, logprob] : token.alternatives) top.push_back(entry(id, logprob));
      content.push_back(std::move(chosen));
    }
    return json;
  }

  int choices_;
  bool wants_logprobs_;
  std::vector<int32_t> end_tokens_;
};

}  // namespace

void chat_completions(const SharedCall& call) {
  const Field body = call->body();
  if (body["echo"].boolean() == true) reject("echo", "is supported only by /v1/completions");
  Order order{.settings = read_settings(*call),
              .prompt_field = "messages",
              .choices = read_choices(*call),
              .stream = body["stream"].boolean().value_or(false)};
  order.settings.top_logprobs = read_logprobs_switch(*call);
  order.prompts.emplace_back(read_chat(*call));
  order.responder = std::make_unique<ChatResponder>(*call, order.settings, order.choices);
  generate(call, std::move(order));
}

void apply_template(const SharedCall& call) {
  try {
    call->respond(Json::object({{"prompt", call->model->apply_template(read_chat(*call))}}));
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "messages");
  }
}

}  // namespace treadle
