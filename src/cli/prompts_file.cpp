#include "cli/prompts_file.h"

#include <algorithm>
#include <cmath>

#include "cli/attachments.h"
#include "cli/common_flags.h"
#include "core/error.h"
#include "text/chat_message.h"

namespace treadle {
namespace {

constexpr std::string_view kPromptKeys[] = {
    "id", "prompt", "image", "audio", "messages", "tools", "chat_template_kwargs"};

std::string replaced(std::string text, char from, char to) {
  std::ranges::replace(text, from, to);
  return text;
}

Json parse_line(const std::string& line) {
  try {
    return Json::parse(line);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    fail("invalid JSON at {}; each line must be one JSON string or object",
         message.substr(std::min(message.find("column"), message.size())));
  }
}

/// Null if it is absent.
const Json& member(const Json& line, std::string_view key, const Json& of_wanted_type) {
  const Json& value = line[key];
  if (!value.is_null() && value.type() != of_wanted_type.type())
    fail("'{}' must be {}, not {}", key, of_wanted_type.type_name(), value.type_name());
  return value;
}

std::string text_of(const Json& part) {
  return part.is_null() ? "" : part.dump();
}

void check_turns(const Json& messages) {
  if (messages.as_array().empty()) fail("'messages' is empty");
  for (const Json& message : messages.as_array()) {
    if (!message["role"].is_string() || (message["content"].is_null() && message["tool_calls"].is_null()))
      fail("each of 'messages' must be an object with a 'role' and 'content'");
    // Many templates drop a message whose role they do not know, without a word.
    const std::string& role = message["role"].as_string();
    if (role.empty() || role.find_first_not_of("abcdefghijklmnopqrstuvwxyz_-") != std::string::npos)
      fail("a role is a word in lower case, such as system, user or assistant, not '{}'", role);
  }
}

Media read_file_named(std::string_view type, const Json& path) {
  if (!path.is_string()) fail("each {} must be given by a path, not by {}", type, path.type_name());
  return read_attachment(type == "image" ? Media::Kind::image : Media::Kind::audio, path.as_string());
}

/// From the keys `image` and `audio`, in the line's order.
std::vector<Media> attachments_of(const Json& line) {
  std::vector<Media> media;
  for (const auto& [key, value] : line.as_object()) {
    if ((key != "image" && key != "audio") || value.is_null()) continue;
    for (const Json& path : value.is_array() ? value.as_array() : Json::Array{value})
      media.push_back(read_file_named(key, path));
  }
  return media;
}

/// From parts such as {"type": "image", "path": "a.png"}.
std::vector<Media> media_in(const Json& messages) {
  std::vector<Media> media;
  for (const Json& message : messages.as_array()) {
    if (!message["content"].is_array()) continue;
    for (const Json& part : message["content"].as_array()) {
      if (is_media_part(part)) media.push_back(read_file_named(part["type"].as_string(), part["path"]));
      if (part["type"] == Json("image_url") || part["type"] == Json("input_audio"))
        fail(R"(give media as {{"type": "image", "path": ...}} or "audio", not as {})", part["type"].dump());
    }
  }
  return media;
}

Prompt prompt_of(const Json& line) {
  const Json& text = member(line, "prompt", "");
  const Json& messages = member(line, "messages", Json::array());
  if (text.is_null() == messages.is_null()) fail("give either 'prompt' or 'messages'");
  Chat chat{text_of(messages), text_of(member(line, "tools", Json::array())),
            text_of(member(line, "chat_template_kwargs", Json::object()))};
  const std::vector<Media> attachments = attachments_of(line);
  if (text.is_null()) {
    if (!attachments.empty())
      fail("'image' and 'audio' go with 'prompt'; in 'messages', media are parts of a content");
    check_turns(messages);
    chat.media = media_in(messages);
    return chat;
  }
  if (text.as_string().empty()) fail("the prompt is empty");
  if (chat.tools.empty() && chat.variables.empty() && attachments.empty()) return text.as_string();
  return chat.add("user", text.as_string(), attachments);
}

std::vector<std::string> stop_strings(const Json& value) {
  std::vector<std::string> strings;
  for (const Json& item : value.is_array() ? value.as_array() : Json::Array{value}) {
    if (!item.is_string() || item.as_string().empty())
      fail("'stop' must be a string or a list of strings, none of them empty");
    strings.push_back(item.as_string());
  }
  return strings;
}

/// Tables with gaps are saved with 16.0 for 16.
bool is_whole_real(const Json& value) {
  return value.type() == Json::Type::real && std::abs(value.as_number()) < 0x1p53 &&
         value.as_number() == std::trunc(value.as_number());
}

}  // namespace

PromptsFile::PromptsFile(const std::string& path) : lines_(path), settings_("generate", "", "") {
  settings_.add("--max-tokens N", request_.max_tokens, "");
  settings_.add("--ignore-eos BOOL", request_.ignore_eos, "");
  add_sampling_flags(settings_, request_.sampling);
  for_each({}, [this](const Entry& /*entry*/) { ++size_; });
  if (size_ == 0) fail("{} has no prompts; give a JSON string or object on each line", name());
}

void PromptsFile::for_each(const Request& defaults, FunctionRef<void(Entry)> visit) {
  lines_.rewind();
  while (const std::optional<std::string> line = lines_.next()) {
    if (line->find_first_not_of(" \t") != std::string::npos) visit(parse(*line, defaults));
  }
}

Error PromptsFile::error_at(size_t line, const Error& error) const {
  return {error.kind(), fmt::format("{}: line {}: {}", name(), line, error.what())};
}

PromptsFile::Entry PromptsFile::parse(const std::string& line, const Request& defaults) {
  try {
    Json fields = parse_line(line);
    if (fields.is_string()) fields = Json::object({{"prompt", fields}});
    if (!fields.is_object()) fail("expected a string or an object, not {}", fields.type_name());
    request_ = defaults;
    for (const auto& [key, value] : fields.as_object()) {
      if (std::ranges::count(kPromptKeys, key) == 0) set(key, value);
    }
    request_.prompt = prompt_of(fields);
    check_before_loading(request_);
    const Json& id = fields["id"];
    // A longer number would come back rounded.
    if (id.type() == Json::Type::real && !is_whole_real(id))
      fail("'id' must be a string, or a whole number of at most 18 digits");
    return {lines_.number(), id, std::move(request_)};
  } catch (const Error& error) {
    throw error_at(lines_.number(), error);
  }
}

void PromptsFile::set(const std::string& key, const Json& value) {
  if (key == "stop") {
    if (!value.is_null()) request_.stop = stop_strings(value);
    return;
  }
  const std::string flag = "--" + replaced(key, '_', '-');
  if (!settings_.has(flag)) {
    std::vector<std::string> known(std::begin(kPromptKeys), std::end(kPromptKeys));
    known.emplace_back("stop");
    for (const std::string& name : settings_.names()) known.push_back(replaced(name.substr(2), '-', '_'));
    fail("unknown key '{}'; {}", key, suggestion(key, known, "docs/cli.md lists the keys"));
  }
  if (value.is_string() && (key == "generation_mode" || key == "diffusion_sampler"))
    return settings_.set(flag, key, value.as_string());
  if (!value.is_null())
    settings_.set(flag, key, (is_whole_real(value) ? Json(value.as_integer()) : value).dump());
}

}  // namespace treadle
