#include "server/routes.h"

#include "server/conversation.h"
#include "server/request.h"
#include "server/responses/responder.h"

namespace treadle {
namespace {

/// Turns the items of an input into messages and tools.
class ItemReader {
 public:
  ItemReader(const Call& call, std::vector<Media> stored)
      : attachments(call, std::move(stored)), call_(call) {}

  void read(const Field& item) {
    const std::string type = item["type"].string().value_or("message");
    if (type == "message") {
      read_message(item);
    } else if (type == "reasoning") {
      const std::string text = joined_text(item["content"], text_of_part);
      transcript.add_reasoning(text.empty() ? joined_text(item["summary"], text_of_part) : text);
    } else if (type == "function_call" || type == "custom_tool_call") {
      transcript.add_call(*item["call_id"].required().string(), Toolbox::function_for(item),
                          type == "function_call"
                              ? *item["arguments"].required().string()
                              : CustomInput::arguments_for(*item["input"].required().string()));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      transcript.add_result(*item["call_id"].required().string(),
                            read_content(item["output"].required(), text_of_part, attachments));
    } else if (type == "additional_tools") {
      toolbox.add(call_, item["tools"]);
    } else if (type == "web_search_call") {
      skip_hosted_tool(call_, item);
    } else {
      reject(item.name(), "has the type '{}', which is not supported", type);
    }
  }

  Transcript transcript;
  Toolbox toolbox;
  Attachments attachments;

 private:
  void read_message(const Field& item) {
    const std::string role = *item["role"].required().string();
    if (role != "user" && role != "assistant" && role != "system" && role != "developer")
      reject(item["role"].name(), "must be user, assistant, system or developer, not '{}'", role);
    const Field content = item["content"].required();
    transcript.add_message(role, role == "assistant" ? Json(joined_text(content, text_of_part))
                                                     : read_content(content, text_of_part, attachments));
  }

  const Call& call_;
};

ApiError not_stored(std::string_view id, std::string field, std::string code) {
  return {404,
          fmt::format("there is no response '{}': it was not stored, or has been deleted or pushed out", id),
          std::move(field), std::move(code)};
}

struct History {
  Json items = Json::array();
  std::vector<Media> media;
};

/// The input and the output of the previous response.
History read_history(const Call& call) {
  const Field field = call.body()["previous_response_id"];
  if (!field) return {};
  const auto stored = call.service.responses.find(call.tenant(), *field.string());
  if (!stored) throw not_stored(*field.string(), field.name(), "previous_response_not_found");
  History history{Json::parse(stored->input), stored->media};
  const Json response = Json::parse(stored->response);
  for (const Json& item : response["output"].as_array()) history.items.push_back(item);
  return history;
}

/// Media are stored as bytes, since a file or a URL may change before the next turn.
Json without_media_data(Json item) {
  for (const char* key : {"content", "output"}) {
    if (Json* parts = item.find(key)) strip_media_parts(*parts);
  }
  return item;
}

void refuse_unsupported(const Field& body) {
  for (const char* name : {"conversation", "prompt", "context_management"}) {
    if (body[name] && body[name].json() != Json::array()) reject(name, "is not supported");
  }
  if (body["background"].boolean() == true) reject("background", "is not supported");
  if (body["truncation"].string().value_or("disabled") != "disabled")
    reject("truncation", "must be 'disabled': a prompt is never cut");
  for (const Field& extra : body["include"].items()) {
    if (extra.string() == "message.output_text.logprobs")
      reject(extra.name(), "asks for logprobs, which only the completions routes give");
  }
}

/// Codex compacts its history only if it learns of an overflow from within a stream.
void stream_refusal(const Call& call, const ApiError& error) {
  ResponseResponder responder(call, {}, {});
  std::string frames = responder.open();
  call.exchange->respond({200, "text/event-stream", frames.append(responder.fail(error))});
}

}  // namespace

void create_response(const SharedCall& call) {
  const Field body = call->body();
  refuse_unsupported(body);
  Order order = order_of_one(*call, {.limit = "max_output_tokens"});

  auto [items, stored_media] = read_history(*call);
  ItemReader reader(*call, std::move(stored_media));
  reader.toolbox.add(*call, body["tools"]);
  if (const std::string instructions = body["instructions"].string().value_or(""); !instructions.empty())
    reader.transcript.add_message("system", instructions);
  for (const Field& item : Field(items, "previous_response_id").items()) reader.read(item);
  const Field input = body["input"];
  const Json listed = input.json().is_string()
                          ? Json::array({Json::object({{"role", "user"}, {"content", input.json()}})})
                          : Json();
  for (const Field& item : (listed.is_null() ? input : Field(listed)).items()) {
    reader.read(item);
    items.push_back(without_media_data(item.json()));
  }
  if (items.as_array().empty()) reject("input", "must have at least one item");

  ToolChoice choice = read_tool_choice(body);
  if (choice.mode == ToolChoice::Mode::named) choice.name = Toolbox::function_for(body["tool_choice"]);
  order.prompt_field = "input";
  order.prompts.emplace_back(
      make_chat(*call, reader.transcript.messages(), reader.attachments, reader.toolbox.functions(), choice));
  const bool stores = body["store"].boolean() != false && call->settings().stored_responses > 0;
  order.responder = std::make_unique<ResponseResponder>(
      *call, std::move(reader.toolbox),
      stores ? StoredResponse{.input = items.dump(), .media = reader.attachments.media()} : StoredResponse());
  const bool streams = order.stream;
  try {
    generate(call, std::move(order));
  } catch (const ApiError& error) {
    if (!streams || error.code != "context_length_exceeded") throw;
    stream_refusal(*call, error);
  }
}

void show_response(const SharedCall& call) {
  if (call->request().parameter("stream") == "true")
    reject("stream", "is not supported for a stored response");
  const std::string id = call->path_after("/responses/");
  const auto stored = call->service.responses.find(call->tenant(), id);
  if (!stored) throw not_stored(id, "", "response_not_found");
  call->exchange->respond({200, "application/json", stored->response});
}

void delete_response(const SharedCall& call) {
  const std::string id = call->path_after("/responses/");
  if (!call->service.responses.remove(call->tenant(), id)) throw not_stored(id, "", "response_not_found");
  call->respond(Json::object({{"id", id}, {"object", "response"}, {"deleted", true}}));
}

}  // namespace treadle
