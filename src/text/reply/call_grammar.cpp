#include "text/reply/call_grammar.h"

#include <algorithm>

#include "core/error.h"
#include "text/reply/call_parser.h"
#include "text/tokenizer.h"

namespace treadle {
namespace {

using Body = ToolFormat::Body;

constexpr std::string_view kAnyKey = "[A-Za-z0-9_.$-]{1,64}";

Json of_types(const Json& schema, const Json& types) {
  return Json::object({{"type", types}, {"allOf", Json::array({schema})}});
}

}  // namespace

std::vector<MarkupPiece> split_markup(std::string_view markup, const Tokenizer& tokenizer) {
  std::vector<MarkupPiece> pieces;
  for (const int32_t token : tokenizer.encode(markup, false)) {
    const std::string_view spelling = trimmed(tokenizer.bytes_of(token));
    const size_t at = tokenizer.is_special(token) ? markup.find(spelling) : std::string_view::npos;
    if (at == std::string_view::npos) continue;
    if (at > 0) pieces.push_back({markup.substr(0, at)});
    pieces.push_back({markup.substr(at, spelling.size()), token});
    markup.remove_prefix(at + spelling.size());
  }
  if (!markup.empty()) pieces.push_back({markup});
  return pieces;
}

Rule CallGrammar::markup(std::string_view text) {
  std::vector<Rule> parts;
  for (const MarkupPiece& piece : split_markup(text, tokenizer_)) {
    if (std::ranges::find(end_tokens_, piece.token) != end_tokens_.end()) break;
    parts.push_back(piece.token < 0 ? builder_.literal(piece.text) : builder_.token(piece.token));
  }
  return builder_.sequence(std::move(parts));
}

Rule CallGrammar::calls(const ToolFormat& format) {
  std::vector<Rule> options;
  for (size_t tool = 0; tool < settings_.tools.size(); ++tool) {
    if (settings_.only_name.empty() || settings_.only_name == settings_.tools[tool].name)
      options.push_back(call(format, tool));
  }
  const std::string_view call_open = format.call_open;
  const bool has_gap = call_open.starts_with(' ');
  const Rule one = builder_.sequence({builder_.repeat(builder_.literal(" "), 0, has_gap ? 1 : 0),
                                      markup(call_open.substr(has_gap ? 1 : 0)), builder_.choice(options),
                                      markup(format.call_close)});
  const Rule open = markup(format.section_open);
  const Rule close = markup(format.section_close);
  const Rule separator = markup(format.separator);
  const Rule next = format.shares_section ? builder_.sequence({separator, one})
                                          : builder_.sequence({close, separator, open, one});
  const int32_t most = settings_.parallel && !format.one_call ? grammar::kUnbounded : 0;
  return builder_.sequence(
      {open, one, builder_.repeat(next, 0, most), close, builder_.optional(markup(format.turn_end))});
}

Rule CallGrammar::call(const ToolFormat& format, size_t tool) {
  const std::string& name = settings_.tools[tool].name;
  const Rule body = arguments(format, tool);
  if (format.has_name_in_body()) {
    const std::string quoted = Json(name).dump();
    const std::string start =
        format.body == Body::keyed_object
            ? fmt::format("{{{}: ", quoted)
            : fmt::format(R"({{"{}": {}, "{}": )", format.name_key, quoted, format.arguments_key);
    return builder_.sequence({builder_.literal(start), body, builder_.literal("}")});
  }
  if (!is_plain_name(name))
    fail("tools[{}] has the name \"{}\", which this model's format of calls cannot spell", tool, name);
  return builder_.sequence({builder_.literal(name), header(format), markup(format.name_close), body});
}

Rule CallGrammar::header(const ToolFormat& format) {
  const Rule start = markup(format.header_text);
  if (format.header == ToolFormat::Header::counter)
    return builder_.sequence({start, builder_.regex("[0-9]{1,5}")});
  if (format.header == ToolFormat::Header::id)
    return builder_.sequence({start, builder_.regex("[a-zA-Z0-9]{9}")});
  return start;
}

Rule CallGrammar::arguments(const ToolFormat& format, size_t tool) {
  const bool is_json = format.body != Body::tags && format.body != Body::keywords && format.raw_quote.empty();
  if (const auto made = json_arguments_.find(tool); is_json && made != json_arguments_.end())
    return made->second;
  const Tool& declared = settings_.tools[tool];
  std::optional<Rule> rule;
  try {
    const Json no_parameters =
        Json::object({{"properties", Json::object()}, {"additionalProperties", false}});
    if (declared.strict || settings_.tries_all_schemas) {
      rule = schema_arguments(format, declared.parameters.is_null() ? no_parameters : declared.parameters,
                              fmt::format("tools[{}].function.parameters", tool));
    }
  } catch (const Error&) {
    if (declared.strict) throw;
  }
  if (!rule) rule = any_arguments(format);
  if (is_json) json_arguments_.emplace(tool, *rule);
  return *rule;
}

Rule CallGrammar::schema_arguments(const ToolFormat& format, const Json& root, const std::string& path) {
  if (!root.is_object()) fail("{} must be an object", path);
  if (format.body == Body::keywords) return keywords(parameters_of(root, path), root);
  if (format.body != Body::tags) {
    Json object = root;
    object.set("type", "object");
    return builder_.json(object, path, style_of(format));
  }
  std::vector<Rule> parts;
  for (const Parameter& parameter : parameters_of(root, path)) {
    const Rule part =
        tagged(format, builder_.literal(parameter.name), parameter.schema, root, parameter.path);
    parts.push_back(parameter.is_required ? part : builder_.optional(part));
  }
  return builder_.sequence(std::move(parts));
}

Rule CallGrammar::any_arguments(const ToolFormat& format) {
  const Json anything = Json::object();
  if (format.body == Body::tags) {
    const Json text = Json::object({{"type", "string"}});
    return builder_.repeat(tagged(format, builder_.regex(kAnyKey),
                                  format.json_key_close.empty() ? text : anything, anything, ""));
  }
  if (format.body != Body::keywords)
    return builder_.json(Json::object({{"type", "object"}}), "", style_of(format));
  const Rule one = builder_.sequence(
      {builder_.regex(kAnyKey), builder_.literal("="), builder_.json(anything, "", style_of(format))});
  const Rule all =
      builder_.sequence({one, builder_.repeat(builder_.sequence({builder_.literal(", "), one}))});
  return builder_.sequence({builder_.literal("("), builder_.optional(all), builder_.literal(")")});
}

/// A string stands as it is, and any other value as JSON.
Rule CallGrammar::tagged(const ToolFormat& format, Rule key, const Json& schema, const Json& root,
                         const std::string& path) {
  const unsigned types = ValueTypes::of_schema(schema, root).bits;
  const Rule padding = builder_.literal(format.padding);
  std::vector<Rule> values;
  if ((types & ValueTypes::kString) != 0) {
    const JsonStyle raw{.quote = builder_.literal(""),
                        .unquotable = std::string(trimmed(format.value_close))};
    const Json text = types == ValueTypes::kString ? schema : of_types(schema, "string");
    values.push_back(
        builder_.sequence({markup(format.key_close), padding, builder_.json(text, root, path, raw)}));
  }
  if (types != ValueTypes::kString) {
    const Json others = (types & ValueTypes::kString) == 0
                            ? schema
                            : of_types(schema, Json::array({"null", "boolean", "number", "array", "object"}));
    const Rule close = markup(format.json_key_close.empty() ? format.key_close : format.json_key_close);
    values.push_back(builder_.sequence({close, padding, builder_.json(others, root, path)}));
  }
  return builder_.sequence(
      {markup(format.key_open), key, builder_.choice(values), padding, markup(format.value_close)});
}

Rule CallGrammar::keywords(const std::vector<Parameter>& parameters, const Json& root) {
  // From the last to the first: the rest of the list when nothing has come before it, and when something has.
  Rule opening = builder_.literal(")");
  Rule following = opening;
  for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
    const Rule value = builder_.json(parameter->schema, root, parameter->path, {.python_constants = true});
    const Rule present =
        builder_.sequence({builder_.literal(fmt::format("{}=", parameter->name)), value, following});
    const Rule separated = builder_.sequence({builder_.literal(", "), present});
    opening = parameter->is_required ? present : builder_.choice({present, opening});
    following = parameter->is_required ? separated : builder_.choice({separated, following});
  }
  return builder_.sequence({builder_.literal("("), opening});
}

JsonStyle CallGrammar::style_of(const ToolFormat& format) {
  if (format.raw_quote.empty()) return {.python_constants = format.body == Body::keywords};
  return {.quote = markup(format.raw_quote),
          .unquotable = std::string(format.raw_quote),
          .bare_keys = true,
          .whitespace = false};
}

/// For formats that list the arguments one by one, and so can follow only a plain list of properties.
std::vector<CallGrammar::Parameter> CallGrammar::parameters_of(const Json& root, const std::string& path) {
  constexpr std::string_view kPlain =
      " type properties required additionalProperties title description default examples $defs definitions "
      "$schema $id $comment $ref ";
  const Json& object = root.find("$ref") != nullptr ? referenced_schema(root["$ref"], root) : root;
  if (!object.is_object() || object.find("$ref") != nullptr || (&object != &root && root.find("properties")))
    fail("{}.$ref must lead straight to the parameters, in this model's format of calls", path);
  for (const Json* schema : {&root, &object}) {
    for (const auto& [keyword, value] : schema->as_object()) {
      if (!contains(kPlain, fmt::format(" {} ", keyword)))
        fail("{}.{} is not supported in this model's format of calls", path, keyword);
    }
  }
  Json::Array missing = object["required"].is_array() ? object["required"].as_array() : Json::Array();
  std::vector<Parameter> parameters;
  if (object["properties"].is_object()) {
    for (const auto& [name, schema] : object["properties"].as_object()) {
      const bool is_required = std::erase(missing, Json(name)) > 0;
      parameters.push_back({name, schema, fmt::format("{}.properties.{}", path, name), is_required});
    }
  }
  if (!missing.empty())
    fail("{}.required has {}, which is not among the properties", path, missing[0].dump());
  return parameters;
}

}  // namespace treadle
