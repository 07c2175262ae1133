#include "server/conversation.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/log.h"
#include "server/api_error.h"

namespace treadle {
namespace {

// Text has about four bytes a token, and a template may leave out much of a conversation.
constexpr size_t kMostBytesPerToken = 32;
// Up to here, which holds the longest books, a text is tokenised whatever the context is.
constexpr size_t kAlwaysTokenisedBytes = 8'000'000;

Field first_given(std::initializer_list<Field> fields) {
  return *std::find_if(fields.begin(), fields.end() - 1, [](const Field& field) { return bool{field}; });
}

void check_effort(const Field& effort) {
  constexpr std::string_view kLevels[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  if (effort && std::ranges::count(kLevels, *effort.string()) == 0)
    reject(effort.name(), "must be none, minimal, low, medium, high, xhigh or max, not '{}'",
           *effort.string());
}

/// Empty if the request does not say, or leaves it to the model.
std::optional<bool> read_thinking_switch(const Field& body) {
  const Field variable = body["chat_template_kwargs"]["enable_thinking"];
  if (variable.json().is_bool()) return variable.boolean();
  if (const Field plain = first_given({body["enable_thinking"], body["reasoning"]["enabled"]}))
    return plain.boolean();
  if (!body["thinking"]) return std::nullopt;
  const Field type = body["thinking"]["type"];
  const std::string word = *type.required().string();
  if (word == "enabled" || word == "disabled") return word == "enabled";
  if (word != "adaptive") reject(type.name(), "must be enabled, disabled or adaptive, not '{}'", word);
  return std::nullopt;
}

/// Each protocol's spelling is taken on every route. What a request sets displaces the server's `variables`.
Reasoning read_reasoning(const Field& body, Reasoning reasoning, Json& variables) {
  std::optional<bool> enabled = read_thinking_switch(body);
  const Field openai_effort = first_given({body["reasoning_effort"], body["reasoning"]["effort"]});
  const Field effort = first_given({openai_effort, body["output_config"]["effort"]});
  check_effort(effort);
  if (openai_effort && !enabled) enabled = effort.string() != "none";

  // Claude Code sends adaptive thinking and an effort whatever its user wants, so these yield to the server.
  const bool off_by_default =
      reasoning.enabled == false || reasoning.effort == "none" || variables["enable_thinking"] == Json(false);
  if (!enabled && off_by_default) enabled = false;
  if (!enabled && body["thinking"]) enabled = true;
  if (enabled) {
    reasoning.enabled = enabled;
    variables.erase("enable_thinking");
  }
  if (effort) {
    reasoning.effort = *effort.string();
    variables.erase("reasoning_effort");
  }
  if (body["chat_template_kwargs"]["reasoning_effort"] ||
      (enabled && *enabled == (reasoning.effort == "none")))
    reasoning.effort.clear();

  const Field budget = first_given(
      {body["thinking_budget"], body["thinking"]["budget_tokens"], body["reasoning"]["max_tokens"]});
  reasoning.budget = budget.integer(-1, std::numeric_limits<int>::max()).value_or(reasoning.budget);
  reasoning.start_token = body["thinking_start_token"].string().value_or(reasoning.start_token);
  reasoning.end_token = body["thinking_end_token"].string().value_or(reasoning.end_token);
  return reasoning;
}

void check_tool_choice(const ToolChoice& choice, const Json& tools, bool has_tools) {
  if (choice.mode != ToolChoice::Mode::required && choice.mode != ToolChoice::Mode::named) return;
  if (!has_tools) reject("tool_choice", "asks for a call, but there are no tools to call");
  const auto is_chosen = [&](const Json& tool) { return tool["function"]["name"] == Json(choice.name); };
  if (choice.mode == ToolChoice::Mode::named && std::ranges::none_of(tools.as_array(), is_chosen))
    reject("tool_choice", "names '{}', which is not among the tools", choice.name);
}

}  // namespace

void Transcript::add_message(std::string_view role, const Json& content) {
  if (role == "assistant") return append_part(assistant_turn().text, content.as_string());
  turns_.push_back({Json::object({{"role", role}, {"content", content}})});
}

void Transcript::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  Turn& turn = assistant_turn();
  turn.message.set("reasoning_content", nullptr);  // Keeps its place among the keys.
  append_part(turn.reasoning, text);
}

void Transcript::add_call(std::string_view id, std::string_view name, std::string_view arguments) {
  Json& message = assistant_turn().message;
  Json* calls = message.find("tool_calls");
  if (calls == nullptr) calls = &message.set("tool_calls", Json::array());
  calls->push_back(Json::object({{"id", id},
                                 {"type", "function"},
                                 {"function", Json::object({{"name", name}, {"arguments", arguments}})}}));
}

void Transcript::add_result(std::string_view call_id, const Json& content) {
  turns_.push_back({Json::object({{"role", "tool"}, {"tool_call_id", call_id}, {"content", content}})});
}

Json Transcript::messages() const {
  Json::Array messages;
  for (const Turn& turn : turns_) {
    Json& message = messages.emplace_back(turn.message);
    if (!turn.text.empty()) message.set("content", turn.text);
    if (!turn.reasoning.empty()) message.set("reasoning_content", turn.reasoning);
  }
  return messages;
}

bool Transcript::ends_in_answer() const {
  if (turns_.empty()) return false;
  const Json& last = turns_.back().message;
  return last["role"] == Json("assistant") && last["tool_calls"].is_null();
}

Transcript::Turn& Transcript::assistant_turn() {
  if (turns_.empty() || turns_.back().message["role"] != Json("assistant"))
    turns_.push_back({Json::object({{"role", "assistant"}, {"content", ""}})});
  return turns_.back();
}

void append_part(std::string& text, std::string_view part) {
  if (!text.empty() && !part.empty()) text += '\n';
  text += part;
}

std::string joined_text(const Field& content, std::string (*text_of)(const Field& part)) {
  if (content.json().is_string()) return *content.string();
  if (content && !content.json().is_array()) reject(content.name(), "must be a string or an array of parts");
  std::string text;
  for (const Field& part : content.items()) append_part(text, text_of(part));
  return text;
}

Json read_content(const Field& content, std::string (*text_of)(const Field& part), Attachments& attachments) {
  if (!content.json().is_array()) return joined_text(content, text_of);
  return read_parts(content.items(), text_of, attachments);
}

Json read_parts(std::span<const Field> parts, std::string (*text_of)(const Field& part),
                Attachments& attachments) {
  Json listed;
  std::string text;
  const auto list_text = [&] {
    if (!text.empty()) listed.push_back(Json::object({{"type", "text"}, {"text", std::exchange(text, {})}}));
  };
  for (const Field& part : parts) {
    if (Json media = attachments.add(part); media.is_null()) {
      append_part(text, text_of(part));
    } else {
      list_text();
      listed.push_back(std::move(media));
    }
  }
  if (listed.is_null()) return text;
  list_text();
  return listed;
}

std::string text_of_part(const Field& part) {
  constexpr std::string_view kTypes[] = {"text", "input_text", "output_text", "reasoning_text",
                                         "summary_text"};
  const std::string type = *part["type"].required().string();
  if (std::ranges::count(kTypes, type) == 0)
    reject(part.name(), "has the type '{}', which is not supported there", type);
  return *part["text"].required().string();
}

Json function_tool(std::string_view name, std::string_view description, const Field& schema, bool strict) {
  Json tool = Json::object({{"type", "function"}});
  Json& function = tool.set("function", Json::object({{"name", name}}));
  if (!description.empty()) function.set("description", description);
  if (!schema.members().empty()) function.set("parameters", schema.json());
  if (strict) function.set("strict", true);
  return tool;
}

void skip_hosted_tool(const Call& call, const Field& tool) {
  warn("request {}: skipping {}, whose type is {}: this server runs no tools itself", call.id, tool.name(),
       tool["type"].json().dump());
}

ToolChoice read_tool_choice(const Field& body) {
  using enum ToolChoice::Mode;
  const Field field = body["tool_choice"];
  ToolChoice choice{.parallel = body["parallel_tool_calls"].boolean().value_or(true)};
  if (field.json().is_object()) {
    const std::string type = field["type"].string().value_or("function");
    if (type != "function" && type != "custom")
      reject(field.name(), "of the type '{}' is not supported", type);
    choice.mode = named;
    choice.name = *(field[type] ? field[type] : field)["name"].required().string();
    return choice;
  }
  const std::string word = field.string().value_or("auto");
  if (word != "auto" && word != "none" && word != "required")
    reject(field.name(), "must be auto, none, required or a named function, not '{}'", word);
  choice.mode = word == "auto" ? automatic : word == "none" ? none : required;
  return choice;
}

void check_prompt_bytes(const Call& call, std::string_view field, size_t bytes) {
  const int context = call.model->info().context_size;
  const size_t most = std::max(kAlwaysTokenisedBytes, kMostBytesPerToken * context);
  if (bytes <= most) return;
  throw ApiError(400,
                 fmt::format("prompt is too long: {} bytes > {} maximum (the context size is {} tokens)",
                             bytes, most, context),
                 std::string(field), "context_length_exceeded");
}

Chat make_chat(const Call& call, const Json& messages, const Attachments& attachments, const Json& tools,
               ToolChoice choice) {
  const Field body = call.body();
  const bool has_tools = tools.is_array() && !tools.as_array().empty();
  check_tool_choice(choice, tools, has_tools);
  Json variables = call.settings().template_variables;
  Reasoning reasoning = read_reasoning(body, call.settings().reasoning, variables);
  for (const auto& [name, value] : body["chat_template_kwargs"].members()) {
    if (name == "messages" || name == "tools" || name == "add_generation_prompt")
      reject("chat_template_kwargs", "cannot set '{}', which is a field of the request", name);
    variables.set(name, value);
  }
  Chat chat{.messages = messages.dump(),
            .tools = has_tools ? tools.dump() : "",
            .variables = variables.dump(),
            .reasoning = std::move(reasoning),
            .tool_choice = std::move(choice),
            .media = attachments.media()};
  check_prompt_bytes(call, body["input"] ? "input" : "messages",
                     chat.messages.size() + chat.tools.size() + chat.variables.size());
  return chat;
}

}  // namespace treadle
