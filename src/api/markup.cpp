#include "treadle/markup.h"

#include "api/model_state.h"
#include "core/error.h"
#include "text/reply/markers.h"

namespace treadle {
namespace {

std::string_view first_tag(std::string_view text) {
  const size_t end = text.find_first_of(">]");
  return end == std::string_view::npos ? text : text.substr(0, end + 1);
}

std::string_view last_tag(std::string_view text) {
  const size_t start = text.rfind('<');
  return start == std::string_view::npos ? "" : trimmed(text.substr(start));
}

}  // namespace

Markup markup_of(Model& model) {
  Markup markup;
  if (model.info().chat_template.empty()) return markup;
  const TextCodec& codec = state_of(model).codec();
  if (const std::optional<ReasoningFormat> reasoning = codec.reply_syntax({}, {}).reasoning) {
    markup.reasoning_start = reasoning->open;
    markup.reasoning_end = reasoning->close;
  }
  // A fixed header follows the tag of a channel, which other messages have too.
  const ToolFormat* format = codec.tool_format();
  if (format != nullptr && !format->is_bare && format->header != ToolFormat::Header::fixed) {
    markup.calls_start = first_tag(format->opener());
    markup.calls_end = last_tag(format->section_close.empty() ? format->call_close : format->section_close);
  }
  return markup;
}

std::vector<ToolCall> parse_tool_calls(Model& model, std::string_view reply, std::string_view tools) {
  const ToolFormat* format = state_of(model).codec().tool_format();
  if (format == nullptr)
    fail("{} writes tool calls in no known format; name one with tool_parser_type", model.info().name);
  const ReplySyntax syntax{.call_formats = tool_formats_like(*format),
                           .tools = read_tools(tools.empty() ? Json() : Json::parse(tools, "tools"))};
  AnswerParser parser(syntax, {}, true);
  ReplyDelta delta;
  for (const char byte : reply) parser.push(byte, delta);
  parser.finish(true, delta);
  Reply whole;
  whole.add({.tool_calls = std::move(delta.calls)});
  return std::move(whole.tool_calls);
}

}  // namespace treadle
