// A model's output. The first byte of an input chooses the format of tool calls, and the second the settings.

#include "core/utf8.h"
#include "fuzz/harness/target.h"
#include "text/reply/reply_parser.h"

namespace treadle::fuzz {
namespace {

const std::vector<Tool> kTools = read_tools(Json::parse(R"([
    {"name": "f", "parameters": {"$defs": {"point": {"type": "object"}}, "properties": {
      "s": {"type": "string"}, "n": {"type": "number"}, "b": {"type": ["boolean", "null"]},
      "o": {"anyOf": [{"$ref": "#/$defs/point"}, {"type": "string"}]}}}},
    {"name": "fs-write"}])"));

enum Setting : uint8_t {
  kInReasoning = 1,
  kOneCall = 2,
  kUnsplit = 4,
  kCutShort = 8,
  kStops = 16,
  kHarmony = 32
};

/// Everything that a client would see, when tokens have so many bytes or a few more.
std::string read_in_pieces(const ReplySyntax& syntax, uint8_t settings, std::string_view output,
                           size_t size) {
  ReplyParser parser(syntax,
                     settings & kStops ? std::vector<std::string>{"é.", "</t"} : std::vector<std::string>{});
  ReplyDelta reply;
  while (!output.empty()) {
    size_t end = 0;
    while (end < std::min(size, output.size())) end += decode_utf8(output.substr(end)).length;
    parser.push(output.substr(0, end), reply);
    output.remove_prefix(end);
  }
  parser.finish("", (settings & kCutShort) == 0, reply);

  std::string seen = reply.reasoning + "|" + reply.text;
  for (const ToolCallDelta& call : reply.calls) {
    require(!call.name.empty(), "a call has a name");
    if (call.complete)
      require(require_json(call.arguments, "a complete call").is_object(), "arguments are an object");
    seen += "|" + call.name + call.arguments + (call.complete ? "" : "...");
  }
  require_utf8(seen, "a reply");
  return seen;
}

void run(std::string_view input) {
  if (input.size() < 2) return;
  const ToolFormat& format = tool_formats()[static_cast<uint8_t>(input[0]) % tool_formats().size()];
  const auto settings = static_cast<uint8_t>(input[1]);
  const ReplySyntax syntax{
      .reasoning = ReasoningFormat::mentioned_in(settings & kHarmony ? "<|channel|>analysis<|message|><|end|>"
                                                                     : "<think></think>"),
      .starts_in_reasoning = (settings & kInReasoning) != 0,
      .splits_reasoning = (settings & kUnsplit) == 0,
      .call_formats = tool_formats_like(format),
      .tools = kTools,
      .parallel_calls = (settings & kOneCall) == 0};
  const std::string output = repair_utf8(input.substr(2));
  const std::string whole = read_in_pieces(syntax, settings, output, output.size());
  require(read_in_pieces(syntax, settings, output, 1) == whole, "the pieces make no difference", whole);
}

std::vector<std::string> seeds() {
  const Json arguments = Json::parse(R"({"s": "a\"é\n", "n": -1.5e3, "b": null, "o": {"k": [true, {}]}})");
  const std::vector<WrittenCall> calls = {{"abcdefghi", "f", arguments},
                                          {"bcdefghij", "fs-write", Json::object()}};
  std::vector<std::string> all;
  for (size_t index = 0; index < tool_formats().size(); ++index) {
    const std::string written = write_calls(tool_formats()[index], calls);
    all.push_back(std::string{static_cast<char>(index), 0} + written);
    all.push_back(std::string{static_cast<char>(index), kInReasoning} + "Hm.\n</think>\nOn it.\n" + written);
  }
  return all;
}

const Registration kTarget(
    {"reply", run, seeds,
     R"(<think> </think> <|channel|> analysis final <|message|> <|end|> <|start|>assistant
                               <tool_call> </tool_call> <function= <parameter= </parameter> <|"|> { } [ ] ( ) " ' : , =
                               \ \u00e9 \ud83d \x41 """ True None NaN 1e999 -0 01 1. é 😀)"});

}  // namespace
}  // namespace treadle::fuzz
