#include "text/chat_template.h"

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "text/chat_dialect.h"
#include "text/chat_media.h"
#include "text/chat_message.h"
#include "text/chat_survey.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"

namespace treadle {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Text;
using jinja::Value;

constexpr std::chrono::milliseconds kProbeTimeLimit{100};
// Follows the text that is to be continued. Its last space shows whether the template trims that text.
constexpr std::string_view kContinueMark = "CONTINUE_FINAL_MESSAGE_TAG ";

struct Source {
  std::string text;
  std::string name;
};

struct Sources {
  std::optional<Source> general;
  std::optional<Source> tool_use;
};

Json read_json_if_present(const std::string& folder, std::string_view file) {
  const std::string path = fmt::format("{}/{}", folder, file);
  return !folder.empty() && path_exists(path) ? read_json_file(path) : Json();
}

std::optional<Source> read_source_if_present(const std::string& path) {
  return path_exists(path) ? std::optional(Source{read_text_file(path), path}) : std::nullopt;
}

/// The "chat_template" of a JSON file: a string, or a list of named templates.
Sources sources_in(const std::string& folder, std::string_view file) {
  const Json config = read_json_if_present(folder, file);
  const Json& field = config["chat_template"];
  const std::string name = fmt::format("{}/{}: chat_template", folder, file);
  if (field.is_null()) return {};
  if (field.is_string()) return {Source{field.as_string(), name}};
  if (!field.is_array()) fail("{} must be a string or a list, not {}", name, field.type_name());
  Sources sources;
  for (const Json& entry : field.as_array()) {
    if (!entry["name"].is_string() || !entry["template"].is_string()) {
      fail("{} has an entry without a name and a template", name);
    }
    const std::string& key = entry["name"].as_string();
    const Source source = {entry["template"].as_string(), fmt::format("{}[{}]", name, key)};
    if (key == "default") sources.general = source;
    if (key == "tool_use") sources.tool_use = source;
  }
  if (!sources.general) fail("{} has no template named \"default\"", name);
  return sources;
}

Sources find_sources(const std::string& folder) {
  Sources sources = {read_source_if_present(folder + "/chat_template.jinja"),
                     read_source_if_present(folder + "/additional_chat_templates/tool_use.jinja")};
  for (const char* file : {"chat_template.json", "tokenizer_config.json"}) {
    if (!sources.general) sources = sources_in(folder, file);
  }
  return sources;
}

void add_special_tokens(Json& tokens, const Json& config) {
  if (!config.is_object()) return;
  for (const auto& [key, value] : config.as_object()) {
    const Json& spelling = value.is_object() ? value["content"] : value;
    if (key.ends_with("_token") && spelling.is_string()) tokens.set(key, spelling);
    if (key == "extra_special_tokens") add_special_tokens(tokens, value);
  }
}

Json read_special_tokens(const std::string& folder) {
  const Json config = read_json_if_present(folder, "tokenizer_config.json");
  Json tokens = Json::object();
  add_special_tokens(tokens, config);
  // The map is the older file, and transformers reads it only beside a configuration of its own age.
  if (config.find("added_tokens_decoder") == nullptr) {
    add_special_tokens(tokens, read_json_if_present(folder, "special_tokens_map.json"));
  }
  return tokens;
}

Value message_value(const Json& message) {
  const std::string& role = message["role"].as_string();
  const bool trusted = role == "system" || role == "developer" || role == "assistant";
  Dict members;
  for (const auto& [key, value] : message.as_object()) {
    // Gemma's templates take tool results inside the assistant's turn.
    members.set(key, Value::from_json(value, !trusted || key == "tool_responses"));
  }
  // Templates spell control tokens such as <|user|> from the role, and a plain word cannot hold one itself.
  if (role.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos) members.set("role", role);
  return members;
}

/// What transformers passes to a template, from messages that are already adapted.
Dict template_variables(const Json& defaults, const Json& messages, const ChatInput& input) {
  Dict variables = Value::from_json(defaults).dict();
  variables.set("documents", {});
  if (!input.variables.is_null()) {
    if (!input.variables.is_object()) fail("the chat template's variables must be an object");
    for (const auto& [name, value] : input.variables.as_object()) {
      if (name == "messages" || name == "tools" || name == "add_generation_prompt") {
        fail("\"{}\" cannot be set as a variable of the chat template", name);
      }
      variables.set(name, Value::from_json(value));
    }
  }
  Items conversation;
  for (const Json& message : messages.as_array()) conversation.push(message_value(message));
  variables.set("messages", std::move(conversation));
  variables.set("tools", Value::from_json(input.tools));
  variables.set("add_generation_prompt", input.add_generation_prompt && !input.continue_final_message);
  return variables;
}

void mark_final_text(Json& message) {
  Json* text = message.find("content");
  if (text != nullptr && text->is_array()) {
    for (Json& part : text->as_array()) {
      if (part.find("text") != nullptr) text = part.find("text");
    }
  }
  if (text == nullptr || !text->is_string()) fail("the final message has no text to continue");
  *text = text->as_string() + std::string(kContinueMark);
}

Text cut_at_continue_mark(const Text& prompt) {
  const size_t end = prompt.view().rfind(kContinueMark.substr(0, kContinueMark.size() - 1));
  if (end == std::string_view::npos)
    fail("the final message cannot be continued: the chat template drops it");
  const Text kept = prompt.slice(0, end);
  return prompt.view().substr(end).starts_with(kContinueMark) ? kept : strip(kept, {}, jinja::Side::right);
}

/// About the length of its text, where every value counts for a few bytes.
size_t weight_of(const Json& value) {
  size_t weight = 16 + (value.is_string() ? value.as_string().size() : 0);
  if (value.is_array()) {
    for (const Json& item : value.as_array()) weight += weight_of(item);
  } else if (value.is_object()) {
    for (const auto& [name, member] : value.as_object()) weight += weight_of(member);
  }
  return weight;
}

/// A template that loops is stopped soon, unless the conversation is long enough to need the time.
std::chrono::milliseconds time_limit_of(const ChatInput& input) {
  constexpr size_t kBytesPerMillisecond = 20;
  const size_t bytes = weight_of(input.messages) + weight_of(input.tools) + weight_of(input.variables);
  return std::min(jinja::Template::kTimeLimit,
                  std::chrono::milliseconds(1000 + bytes / kBytesPerMillisecond));
}

/// One template, and what it has been found to read.
class Renderer {
 public:
  Renderer(const Source& source, Json special_tokens, std::string_view tool_parser_type)
      : template_(source.text, source.name),
        special_tokens_(std::move(special_tokens)),
        dialect_(
            [this](const Json& messages, const Json& tools) { return probe(messages, {.tools = tools}); }),
        repairs_(survey_template(prober(), source.text, tool_parser_type)),
        media_(prober(), repairs_),
        thinking_(prober()) {}

  const ChatRepairs& repairs() const { return repairs_; }

  Text render(const ChatInput& input) const {
    check_messages(input.messages);
    if (!input.tools.is_null() && !input.tools.is_array()) fail("tools must be a list");
    Json messages = dialect_.adapt(repairs_.apply(media_.place(input.messages), input.tools));
    if (input.continue_final_message) mark_final_text(messages.as_array().back());
    // The switch has several names, and a client that sets the usual one as a variable means them all.
    const Json& switched = input.variables["enable_thinking"];
    Json defaults =
        thinking_.variables(switched.is_bool() ? switched.as_bool() : input.thinking, input.effort);
    for (const auto& [name, value] : special_tokens_.as_object()) defaults.set(name, value);
    Text prompt = render(template_variables(defaults, messages, input), input.tools, time_limit_of(input));
    return input.continue_final_message ? cut_at_continue_mark(prompt) : std::move(prompt);
  }

 private:
  Text render(Dict variables, const Json& tools, std::chrono::milliseconds time_limit) const {
    const auto deadline = std::chrono::steady_clock::now() + time_limit;
    try {
      return template_.render(variables, time_limit);
    } catch (const Error&) {
      if (std::chrono::steady_clock::now() >= deadline) throw;
      const Json described = tools.is_null() ? tools : with_descriptions(tools);
      if (described == tools) throw;
      variables.set("tools", Value::from_json(described));
      return template_.render(variables, time_limit);
    }
  }

  probe::Rendered probe(const Json& messages, const ChatInput& input) const {
    try {
      return template_.render(template_variables(special_tokens_, messages, input), kProbeTimeLimit).text;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  ProbeRenderer prober() const {
    return [this](const Json& messages, const Json& tools, const Json& variables) {
      return probe(dialect_.adapt(messages), {.tools = tools, .variables = variables});
    };
  }

  jinja::Template template_;
  Json special_tokens_;
  ChatDialect dialect_;
  ChatRepairs repairs_;
  MediaPlaces media_;
  ThinkingControls thinking_;
};

/// Other programs know other formats, so an unknown one in a checkpoint is no error.
std::string tool_parser_type_in(const std::string& folder) {
  const Json type = read_json_if_present(folder, "tokenizer_config.json")["tool_parser_type"];
  try {
    return type.is_null() ? "" : std::string(tool_formats_named(type.as_string())[0]->name);
  } catch (const Error& error) {
    warn("{}/tokenizer_config.json: {}; going by the chat template instead", folder, error.what());
    return "";
  }
}

}  // namespace

struct ChatTemplate::State {
  State(const Sources& sources, const Json& special_tokens, std::string_view tool_parser_type)
      : source(sources.general->text), general(*sources.general, special_tokens, tool_parser_type) {
    if (sources.tool_use) tool_use.emplace(*sources.tool_use, special_tokens, tool_parser_type);
  }

  std::string source;
  Renderer general;
  std::optional<Renderer> tool_use;
};

std::optional<ChatTemplate> ChatTemplate::load(const std::string& folder, std::string_view tool_parser_type) {
  const Sources sources = find_sources(folder);
  if (!sources.general) return std::nullopt;
  const std::string type =
      tool_parser_type.empty() ? tool_parser_type_in(folder) : std::string(tool_parser_type);
  return ChatTemplate(std::make_shared<State>(sources, read_special_tokens(folder), type));
}

ChatTemplate ChatTemplate::from_text(std::string source, const std::string& folder, const std::string& name,
                                     std::string_view tool_parser_type) {
  return ChatTemplate(std::make_shared<State>(Sources{Source{std::move(source), name}},
                                              read_special_tokens(folder), tool_parser_type));
}

const ToolFormat* ChatTemplate::tool_format() const {
  return (state_->tool_use ? *state_->tool_use : state_->general).repairs().tool_format;
}

const std::optional<ReasoningFormat>& ChatTemplate::reasoning_format() const {
  return state_->general.repairs().reasoning_format;
}

const std::string& ChatTemplate::source() const {
  return state_->source;
}

MarkedText ChatTemplate::render(const ChatInput& input) const {
  const bool for_tools = state_->tool_use && !input.tools.is_null();
  Text prompt = (for_tools ? *state_->tool_use : state_->general).render(input);
  return {std::move(prompt.text), std::move(prompt.untrusted)};
}

}  // namespace treadle
