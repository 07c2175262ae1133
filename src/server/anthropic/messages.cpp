#include "server/anthropic/request.h"
#include "server/block_responder.h"
#include "server/request.h"
#include "server/routes.h"

namespace treadle {
namespace {

/// Clients add up the three counts of input, so none may include another.
Json usage_json(const Usage& usage) {
  return Json::object(
      {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
       {"cache_creation_input_tokens", 0},
       {"cache_read_input_tokens", usage.cached_tokens},
       {"output_tokens", usage.generated_tokens},
       {"output_tokens_details", Json::object({{"thinking_tokens", usage.reasoning_tokens}})}});
}

class MessageResponder final : public BlockResponder {
 public:
  MessageResponder(const Call& call, int max_tokens)
      : request_id_(call.id), model_name_(call.model_name), max_tokens_(max_tokens) {}

  /// `message_start` waits for the engine's first event, which brings the prompt's figures.
  std::string open() override { return {}; }

  std::string event(const Event& event) override {
    start(event.usage);
    return BlockResponder::event(event);
  }

  std::string keep_alive(const Usage& latest) override {
    start(latest);
    emit("ping", Json::object());
    return take_frames();
  }

  std::string close(const Totals& totals) override {
    emit("message_delta",
         Json::object({{"delta", ending(totals.usage)}, {"usage", usage_json(totals.usage)}}));
    emit("message_stop", Json::object());
    return take_frames();
  }

  std::string fail(const ApiError& error) override {
    emit("error", Json::object({{"error", error.json(ErrorShape::anthropic)["error"]}}));
    return take_frames();
  }

 private:
  Json message(const Usage& usage) const {
    return Json::object({{"id", "msg_" + request_id_},
                         {"type", "message"},
                         {"role", "assistant"},
                         {"model", model_name_},
                         {"content", content_},
                         {"stop_reason", nullptr},
                         {"stop_sequence", nullptr},
                         {"usage", usage_json(usage)}});
  }

  void start(const Usage& usage) {
    if (!std::exchange(started_, true)) emit("message_start", Json::object({{"message", message(usage)}}));
  }

  std::string_view stop_reason(const Usage& usage) const {
    if (finish() == Finish::length)
      return usage.generated_tokens == max_tokens_ ? "max_tokens" : "model_context_window_exceeded";
    if (finish() == Finish::tool_calls) return "tool_use";
    return stop_string().empty() ? "end_turn" : "stop_sequence";
  }

  Json ending(const Usage& usage) const {
    const std::string_view reason = stop_reason(usage);
    return Json::object({{"stop_reason", reason},
                         {"stop_sequence", reason == "stop_sequence" ? Json(stop_string()) : Json()}});
  }

  /// Some clients keep only thinking that is signed. The signature is never checked.
  Json block_json(const ReplyBlock& block) const {
    if (block.kind == ReplyBlock::Kind::text)
      return Json::object({{"type", "text"}, {"text", block.content}});
    if (block.kind == ReplyBlock::Kind::reasoning) {
      return Json::object({{"type", "thinking"},
                           {"thinking", block.content},
                           {"signature", block.content.empty() ? "" : request_id_}});
    }
    return Json::object({{"type", "tool_use"},
                         {"id", block.call_id},
                         {"name", block.name},
                         {"input", block.complete ? Json::parse(block.content) : Json::object()}});
  }

  void emit_delta(const ReplyBlock& block, const char* type, const char* key, std::string_view value) {
    emit("content_block_delta",
         Json::object({{"index", block.index}, {"delta", Json::object({{"type", type}, {key, value}})}}));
  }

  void on_begin(const ReplyBlock& block) override {
    emit("content_block_start", Json::object({{"index", block.index}, {"content_block", block_json(block)}}));
  }

  void on_more(const ReplyBlock& block, std::string_view more) override {
    if (block.kind == ReplyBlock::Kind::reasoning) emit_delta(block, "thinking_delta", "thinking", more);
    if (block.kind == ReplyBlock::Kind::text) emit_delta(block, "text_delta", "text", more);
    if (block.kind == ReplyBlock::Kind::call) emit_delta(block, "input_json_delta", "partial_json", more);
  }

  void on_end(const ReplyBlock& block) override {
    if (block.kind == ReplyBlock::Kind::reasoning)
      emit_delta(block, "signature_delta", "signature", request_id_);
    emit("content_block_stop", Json::object({{"index", block.index}}));
    // A whole message has no way to mark a call as cut short.
    if (block.complete || block.kind != ReplyBlock::Kind::call) content_.push_back(block_json(block));
  }

  Json conclude(const Totals& totals) override {
    Json answer = message(totals.usage);
    const Json last = ending(totals.usage);
    for (const auto& [key, value] : last.as_object()) answer.set(key, value);
    return answer;
  }

  std::string request_id_;
  std::string model_name_;
  int max_tokens_;
  bool started_ = false;
  Json content_ = Json::array();
};

}  // namespace

void create_message(const SharedCall& call) {
  Order order = order_of_one(*call, {.stop = "stop_sequences"});
  order.prompt_field = "messages";
  order.prompts.emplace_back(read_anthropic_chat(*call));
  order.responder = std::make_unique<MessageResponder>(*call, order.settings.max_tokens);
  generate(call, std::move(order));
}

void count_message_tokens(const SharedCall& call) {
  call->respond(Json::object({{"input_tokens", call->model->tokenize(read_anthropic_chat(*call)).size()}}));
}

}  // namespace treadle
