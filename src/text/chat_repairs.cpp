#include "text/chat_repairs.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "core/log.h"
#include "text/chat_message.h"
#include "text/chat_probe.h"
#include "text/jinja/printing.h"

namespace treadle {
namespace {

using Messages = Json::Array;
using probe::message_from;

std::string text_or_empty(const Json& value) {
  return value.is_string() ? value.as_string() : "";
}

void append_content(Json& message, const Json& content, std::string_view separator = "\n\n") {
  message.set("content", joined_content(message["content"], content, separator));
}

void prepend_content(Json& message, const Json& content, std::string_view separator = "\n\n") {
  message.set("content", joined_content(content, message["content"], separator));
}

/// Joins halves, since adding one after another would copy the first as often as there are others.
Json joined_contents(std::span<const Json> contents) {
  if (contents.size() <= 1) return contents.empty() ? Json() : contents[0];
  const size_t half = contents.size() / 2;
  return joined_content(joined_contents(contents.first(half)), joined_contents(contents.subspan(half)));
}

/// Nine letters and digits, which depend only on the id.
std::string short_id(const std::string& id) {
  constexpr size_t kLength = 9;
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  if (id.size() == kLength && id.find_first_not_of(kDigits) == std::string::npos) return id;
  uint64_t hash = std::hash<std::string>()(id);
  std::string shortened;
  for (; shortened.size() < kLength; hash /= kDigits.size()) shortened += kDigits[hash % kDigits.size()];
  return shortened;
}

/// Gives each result the name of its call, and both an id that the template and the model can use.
void link_results(Messages& messages, const ChatRepairs& repairs) {
  const bool id_holds_name =
      repairs.tool_format != nullptr && repairs.tool_format->header == ToolFormat::Header::counter;
  std::map<std::string, std::pair<Json, Json>> known;  // By the client's id: the new id and the name.
  size_t count = 0;
  for (Json& message : messages) {
    if (has_calls(message)) {
      for (Json& call : message.find("tool_calls")->as_array()) {
        const std::string id = text_or_empty(call["id"]);
        const std::string name = text_or_empty(function_of(call)["name"]);
        if (repairs.short_ids) call.set("id", short_id(id));
        if (id_holds_name && !id.starts_with("functions."))
          call.set("id", fmt::format("functions.{}:{}", name, count));
        known[id] = {call["id"], name};
        ++count;
      }
    } else if (is_from(message, "tool")) {
      const std::string id = text_or_empty(message["tool_call_id"]);
      if (const auto call = known.find(id); call != known.end()) {
        message.set("tool_call_id", call->second.first);
        if (message["name"].is_null()) message.set("name", call->second.second);
      } else if (repairs.short_ids) {
        message.set("tool_call_id", short_id(id));
      }
    }
  }
}

void describe(const Json& tools, const ToolFormat& format, Messages& messages) {
  std::string text = "You can call these tools:\n";
  for (const Json& tool : tools.as_array())
    text += jinja::to_json(jinja::Value::from_json(function_of(tool))).text + "\n";
  const WrittenCall example{std::string(probe::kCallId), "tool_name", Json::object({{"parameter", "value"}})};
  text += "\nWrite a call like this, and wait for its result:\n" + write_calls(format, {&example, 1});
  if (!is_instruction(messages[0])) messages.insert(messages.begin(), message_from("system", ""));
  append_content(messages[0], text);
}

/// Joining a tool's result, where there is one, keeps the reasoning that templates erase at a user's turn.
Messages place_instructions(Messages messages, const ChatRepairs& repairs) {
  Messages placed;
  Json::Array additions;  // To the last message that is placed.
  Json::Array waiting;    // For the next message, since the one before is the assistant's.
  const auto take = [](Json::Array& contents) { return joined_contents(std::exchange(contents, {})); };
  const auto place_additions = [&] {
    if (!additions.empty()) append_content(placed.back(), take(additions));
  };
  const auto place_waiting = [&] {
    if (const Json content = take(waiting); !is_empty_content(content))
      placed.push_back(message_from("user", content));
  };
  bool is_leading = true;
  for (Json& message : messages) {
    const bool is_system = is_from(message, "system");
    if (!is_instruction(message)) {
      is_leading = false;
      if (is_from(message, "assistant")) place_waiting();
      if (const Json content = take(waiting); !is_empty_content(content)) prepend_content(message, content);
    } else if (is_leading) {
      const bool has_developer = !is_system || (!placed.empty() && is_from(placed.back(), "developer"));
      if (!placed.empty() && (repairs.join_systems || (has_developer && repairs.join_developers))) {
        additions.push_back(message["content"]);
        continue;
      }
    } else if (is_system ? repairs.fold_systems : repairs.fold_developers) {
      (is_from(placed.back(), "assistant") ? waiting : additions).push_back(message["content"]);
      continue;
    }
    place_additions();
    placed.push_back(std::move(message));
  }
  place_additions();
  place_waiting();
  return placed;
}

/// Merges each run of messages of the role `later` into one of the role `earlier` just before it.
Messages join(Messages messages, std::string_view earlier, std::string_view later) {
  Messages joined;
  for (auto next = messages.begin(); next != messages.end();) {
    Json& into = joined.emplace_back(std::move(*next++));
    if (!is_from(into, earlier)) continue;
    Json::Array contents = {into["content"]};
    Json::Array reasonings = {reasoning_of(into)};
    Json calls = into["tool_calls"];
    for (bool is_open = !has_calls(into); is_open && next != messages.end() && is_from(*next, later);
         ++next) {
      contents.push_back((*next)["content"]);
      reasonings.push_back(reasoning_of(*next));
      calls = (*next)["tool_calls"];
      is_open = !has_calls(*next);
    }
    if (contents.size() == 1) continue;
    into.set("content", joined_contents(contents));
    into.set("reasoning_content", joined_contents(reasonings));
    into.set("tool_calls", std::move(calls));
  }
  return joined;
}

/// Each call gets a turn of its own, followed by its result.
Messages separate_calls(const Messages& messages) {
  Messages separate;
  for (auto next = messages.begin(); next != messages.end();) {
    const Json& message = *next++;
    if (!has_calls(message)) {
      separate.push_back(message);
      continue;
    }
    Messages results;
    std::multimap<std::string, size_t> places;  // By the id of the call.
    for (; next != messages.end() && is_from(*next, "tool"); ++next) {
      places.emplace((*next)["tool_call_id"].dump(), results.size());
      results.push_back(*next);
    }
    Json turn = message;
    for (const Json& call : message["tool_calls"].as_array()) {
      turn.set("tool_calls", Json::array({call}));
      separate.push_back(std::exchange(turn, Json::object({{"role", "assistant"}})));
      const auto [place, end] = places.equal_range(call["id"].dump());
      if (place == end) continue;
      separate.push_back(std::exchange(results[place->second], {}));
      places.erase(place);
    }
    std::erase_if(results, [](const Json& result) { return result.is_null(); });
    separate.insert(separate.end(), results.begin(), results.end());
  }
  return separate;
}

Messages place_text_beside_calls(Messages messages, const ChatRepairs& repairs) {
  Messages placed;
  bool loses_text = false;
  for (Json& message : messages) {
    if (has_calls(message) && !is_empty_content(message["content"])) {
      if (repairs.text_before_calls) {
        placed.push_back(message);
        placed.back().erase("tool_calls");
        message = Json::object({{"role", "assistant"}, {"tool_calls", message["tool_calls"]}});
      } else if (repairs.text_as_reasoning && !reasoning_of(message).is_null()) {
        const Json both = joined_content(reasoning_of(message), message["content"]);
        erase_reasoning(message);
        message.set("reasoning_content", is_part_list(both) ? both.as_array()[0]["text"] : both);
        message.erase("content");
      }
      loses_text = repairs.loses_text_beside_calls;
    }
    placed.push_back(std::move(message));
  }
  if (loses_text)
    warn("the chat template has no place for an assistant's text beside its calls, and drops it");
  return placed;
}

void write_reasoning_as_text(Json& message, const ReasoningFormat& format) {
  const std::string reasoning = text_or_empty(reasoning_of(message));
  if (reasoning.empty()) return;
  const std::string_view gap = format.open == "<think>" ? "\n" : "";
  prepend_content(message, fmt::format("{0}{1}{2}{1}{3}{1}{1}", format.open, gap, reasoning, format.close),
                  "");
  erase_reasoning(message);
}

void write_calls_as_text(Json& message, const ToolFormat& format) {
  if (!has_calls(message)) return;
  std::vector<WrittenCall> calls;
  for (const Json& call : message["tool_calls"].as_array()) {
    const Json& function = function_of(call);
    calls.push_back({short_id(text_or_empty(call["id"])), text_or_empty(function["name"]),
                     decoded_arguments(function["arguments"])});
  }
  const bool ends_line = text_or_empty(message["content"]).ends_with('\n');
  append_content(message, write_calls(format, calls), ends_line ? "" : "\n");
  message.erase("tool_calls");
}

void write_result_as_user(Json& message) {
  prepend_content(message, "<tool_response>", "\n");
  append_content(message, "</tool_response>", "\n");
  message = message_from("user", message["content"]);
}

void add_descriptions(Json& schema) {
  if (!schema.is_object()) return;
  if (schema["description"].is_null()) schema.set("description", "");
  if (Json* items = schema.find("items")) add_descriptions(*items);
  if (!schema["properties"].is_object()) return;
  Json properties = Json::object();
  for (const auto& [key, value] : schema["properties"].as_object())
    add_descriptions(properties.set(key, value));
  schema.set("properties", std::move(properties));
}

}  // namespace

Json ChatRepairs::apply(Json messages, const Json& tools) const {
  Messages list = std::move(messages.as_array());
  link_results(list, *this);
  if (describe_tools && tools.is_array() && !tools.as_array().empty()) describe(tools, *tool_format, list);
  list = place_instructions(std::move(list), *this);
  if (fold_user_after_result) list = join(std::move(list), "tool", "user");
  if (join_assistants) list = join(std::move(list), "assistant", "assistant");
  if (one_call_a_turn) list = separate_calls(list);
  list = place_text_beside_calls(std::move(list), *this);
  for (Json& message : list) {
    if (reasoning_as_text && is_from(message, "assistant"))
      write_reasoning_as_text(message, *reasoning_format);
    if (calls_as_text) write_calls_as_text(message, *tool_format);
    if (results_as_user && is_from(message, "tool")) write_result_as_user(message);
    if (system_as_user && is_instruction(message)) message.set("role", "user");
  }
  if (join_users) list = join(std::move(list), "user", "user");
  const auto first = std::ranges::find_if_not(list, is_instruction);
  if (open_with_user && first != list.end() && is_from(*first, "assistant"))
    list.insert(first, message_from("user", ""));
  return list;
}

Json with_descriptions(Json tools) {
  for (Json& tool : tools.as_array()) {
    Json& function = function_of(tool);
    if (!function.is_object()) continue;
    add_descriptions(function);
    if (!function["parameters"].is_object()) function.set("parameters", Json::object({{"type", "object"}}));
    Json& parameters = *function.find("parameters");
    if (parameters["properties"].is_null()) parameters.set("properties", Json::object());
    add_descriptions(parameters);
  }
  return tools;
}

}  // namespace treadle
