#include "server/responses/responder.h"

#include "core/log.h"

namespace treadle {
namespace {

Json usage_json(const Usage& usage) {
  return Json::object(
      {{"input_tokens", usage.prompt_tokens},
       {"input_tokens_details",
        Json::object({{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}})},
       {"output_tokens", usage.generated_tokens},
       {"output_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning_tokens}})},
       {"total_tokens", usage.prompt_tokens + usage.generated_tokens}});
}

/// A response repeats its request's settings.
Json empty_response(const Call& call, bool is_stored) {
  Json response = Json::object({{"id", "resp_" + call.id},
                                {"object", "response"},
                                {"created_at", static_cast<int64_t>(unix_time())},
                                {"status", "in_progress"},
                                {"model", call.model_name},
                                {"output", Json::array()},
                                {"usage", nullptr},
                                {"error", nullptr},
                                {"incomplete_details", nullptr},
                                {"store", is_stored}});
  const Json defaults = Json::parse(R"({
    "instructions": null, "previous_response_id": null, "max_output_tokens": null, "temperature": null,
    "top_p": null, "reasoning": null, "text": {"format": {"type": "text"}}, "tools": [], "tool_choice": "auto",
    "parallel_tool_calls": true, "truncation": "disabled", "metadata": {}})");
  for (const auto& [key, otherwise] : defaults.as_object())
    response.set(key, call.json[key].is_null() ? otherwise : call.json[key]);
  return response;
}

std::string_view part_type(const ReplyBlock& block) {
  return block.kind == ReplyBlock::Kind::text ? "output_text" : "reasoning_text";
}

Json part_json(const ReplyBlock& block) {
  Json part = Json::object({{"type", part_type(block)}, {"text", block.content}});
  if (block.kind == ReplyBlock::Kind::text) part.set("annotations", Json::array());
  return part;
}

}  // namespace

ResponseResponder::ResponseResponder(const Call& call, Toolbox toolbox, StoredResponse history)
    : store_(call.service.responses),
      tenant_(call.tenant()),
      request_id_(call.id),
      toolbox_(std::move(toolbox)),
      history_(std::move(history)),
      response_(empty_response(call, !history_.input.empty())) {}

std::string ResponseResponder::open() {
  emit_response("response.created");
  return keep_alive({});
}

/// Codex does not count comments.
std::string ResponseResponder::keep_alive(const Usage& /*latest*/) {
  emit_response("response.in_progress");
  return take_frames();
}

std::string ResponseResponder::close(const Totals& totals) {
  emit_response("response." + conclude(totals)["status"].as_string());
  return take_frames();
}

std::string ResponseResponder::fail(const ApiError& error) {
  const std::string code = !error.code.empty()  ? error.code
                           : error.status < 500 ? "invalid_prompt"
                                                : "server_error";
  response_.set("status", "failed");
  response_.set("store", false);
  response_.set("error", Json::object({{"code", code}, {"message", error.json()["error"]["message"]}}));
  emit_response("response.failed");
  return take_frames();
}

void ResponseResponder::on_begin(const ReplyBlock& block) {
  custom_input_ = {};
  emit_item("response.output_item.added", block, item(block, "in_progress"));
  if (block.kind != ReplyBlock::Kind::call)
    emit_within("response.content_part.added", block, "part", part_json(block));
}

void ResponseResponder::on_more(const ReplyBlock& block, std::string_view more) {
  if (block.kind != ReplyBlock::Kind::call) {
    emit_within(fmt::format("response.{}.delta", part_type(block)), block, "delta", more);
  } else if (!is_custom(block)) {
    emit_within("response.function_call_arguments.delta", block, "delta", more);
  } else if (std::string input = custom_input_.advance(block.content); !input.empty()) {
    emit_within("response.custom_tool_call_input.delta", block, "delta", std::move(input));
  }
}

void ResponseResponder::on_end(const ReplyBlock& block) {
  const Json done = item(block, block.complete ? "completed" : "incomplete");
  if (block.kind != ReplyBlock::Kind::call) {
    emit_within(fmt::format("response.{}.done", part_type(block)), block, "text", block.content);
    emit_within("response.content_part.done", block, "part", part_json(block));
  } else if (block.complete && is_custom(block)) {
    emit_within("response.custom_tool_call_input.done", block, "input", done["input"]);
  } else if (block.complete) {
    emit_within("response.function_call_arguments.done", block, "arguments", block.content);
  }
  emit_item("response.output_item.done", block, done);
  response_.find("output")->push_back(done);
}

Json ResponseResponder::conclude(const Totals& totals) {
  const bool is_cut = finish() == Finish::length;
  response_.set("status", is_cut ? "incomplete" : "completed");
  if (is_cut) response_.set("incomplete_details", Json::object({{"reason", "max_output_tokens"}}));
  response_.set("usage", usage_json(totals.usage));
  if (!history_.input.empty() &&
      !store_.add(tenant_, response_["id"].as_string(),
                  {std::move(history_.input), response_.dump(), std::move(history_.media)})) {
    warn("request {}: the response is not stored, as it exceeds --response-store-size", request_id_);
    response_.set("store", false);
  }
  return response_;
}

bool ResponseResponder::is_custom(const ReplyBlock& block) const {
  return toolbox_.origin_of(block.name).is_custom;
}

std::string ResponseResponder::item_id(const ReplyBlock& block) const {
  const char* prefix = block.kind == ReplyBlock::Kind::reasoning ? "rs"
                       : block.kind == ReplyBlock::Kind::text    ? "msg"
                       : is_custom(block)                        ? "ctc"
                                                                 : "fc";
  return fmt::format("{}_{}{:02x}", prefix, request_id_, block.index);
}

Json ResponseResponder::item(const ReplyBlock& block, std::string_view status) const {
  Json json = Json::object({{"id", item_id(block)}, {"status", status}});
  if (block.kind != ReplyBlock::Kind::call) {
    const bool is_text = block.kind == ReplyBlock::Kind::text;
    json.set("type", is_text ? "message" : "reasoning");
    is_text ? json.set("role", "assistant") : json.set("summary", Json::array());
    json.set("content", block.content.empty() ? Json::array() : Json::array({part_json(block)}));
    return json;
  }
  const Toolbox::Origin origin = toolbox_.origin_of(block.name);
  json.set("type", origin.is_custom ? "custom_tool_call" : "function_call");
  json.set("call_id", block.call_id);
  json.set("name", origin.name);
  if (!origin.group.empty()) json.set("namespace", origin.group);
  // Codex runs a call whatever its status, and half of a free text might well run.
  origin.is_custom ? json.set("input", block.complete ? CustomInput::whole(block.content) : "")
                   : json.set("arguments", block.content);
  return json;
}

void ResponseResponder::emit_numbered(std::string_view type, Json data) {
  data.set("sequence_number", sequence_number_++);
  emit(type, data);
}

void ResponseResponder::emit_response(std::string_view type) {
  emit_numbered(type, Json::object({{"response", response_}}));
}

void ResponseResponder::emit_item(std::string_view type, const ReplyBlock& block, Json content) {
  emit_numbered(type, Json::object({{"output_index", block.index}, {"item", std::move(content)}}));
}

void ResponseResponder::emit_within(std::string_view type, const ReplyBlock& block, const char* key,
                                    Json value) {
  Json data = Json::object({{"item_id", item_id(block)}, {"output_index", block.index}});
  if (block.kind != ReplyBlock::Kind::call) data.set("content_index", 0);
  if (type.starts_with("response.output_text")) data.set("logprobs", Json::array());
  if (type.ends_with("arguments.done")) data.set("name", toolbox_.origin_of(block.name).name);
  data.set(key, std::move(value));
  emit_numbered(type, std::move(data));
}

}  // namespace treadle
