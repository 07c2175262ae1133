#include "server/output_format.h"

#include <algorithm>

#include "server/api_error.h"

namespace treadle {
namespace {

using Kind = OutputFormat::Kind;

struct Source {
  Field field;
  Kind kind;
};

std::optional<Source> response_format(const Field& format) {
  if (!format) return std::nullopt;
  const std::string type = *format["type"].required().string();
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema")
    reject(format["type"].name(), "must be text, json_object or json_schema, not '{}'", type);
  if (format["schema"]) return Source{format["schema"], Kind::json_schema};  // All but chat completions.
  if (type == "json_object") return Source{format, Kind::json_object};
  return Source{format["json_schema"].required()["schema"].required(), Kind::json_schema};
}

std::optional<Source> find_source(const Field& body) {
  const Field structured = body["structured_outputs"];
  for (const auto& [name, value] : structured.members()) {
    constexpr std::string_view kKnown[] = {"json", "json_object", "regex", "choice"};
    if (!value.is_null() && value != Json(false) && std::ranges::count(kKnown, name) == 0)
      reject(structured[name].name(), "is not supported");
  }
  std::vector<Source> sources = {
      {body["json_schema"], Kind::json_schema}, {body["guided_json"], Kind::json_schema},
      {structured["json"], Kind::json_schema},  {body["regex"], Kind::regex},
      {body["guided_regex"], Kind::regex},      {structured["regex"], Kind::regex},
      {body["choice"], Kind::choice},           {body["guided_choice"], Kind::choice},
      {structured["choice"], Kind::choice}};
  std::erase_if(sources, [](const Source& source) { return !source.field; });
  if (structured["json_object"].boolean() == true)
    sources.push_back({structured["json_object"], Kind::json_object});
  std::vector<Field> formats = {body["response_format"], body["output_config"]["format"],
                                body["output_format"]};
  if (body["text"].json().is_object()) formats.push_back(body["text"]["format"]);
  for (const Field& format : formats) {
    if (const std::optional<Source> source = response_format(format)) sources.push_back(*source);
  }
  if (sources.size() > 1)
    reject(sources[0].field.name(), "cannot be combined with {}", sources[1].field.name());
  return sources.empty() ? std::nullopt : std::optional(sources[0]);
}

}  // namespace

OutputFormat read_output_format(const Field& body) {
  const std::optional<Source> source = find_source(body);
  if (!source) return {};
  const Field& field = source->field;
  OutputFormat format{source->kind};
  if (format.kind == Kind::json_schema)
    format.text = field.json().is_string() ? field.json().as_string() : field.json().dump();
  if (format.kind == Kind::regex) format.text = *field.string();
  if (format.kind == Kind::choice) {
    for (const Field& item : field.items()) format.choices.push_back(*item.required().string());
  }
  return format;
}

std::string output_format_field(const Field& body) {
  const std::optional<Source> source = find_source(body);
  return source ? source->field.name() : "";
}

}  // namespace treadle
