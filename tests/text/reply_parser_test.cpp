#include "text/reply/reply_parser.h"

#include <random>

#include "core/utf8.h"
#include "support/support.h"

namespace treadle {
namespace {

const Json kTools = Json::parse(R"([
  {"name": "f", "parameters": {"$defs": {"point": {"type": "object"}}, "properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"},
    "maybe": {"type": ["string", "null"]}, "o": {"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]}}}},
  {"name": "fs-write"}])");

ReplySyntax with_calls(std::string_view format) {
  return {.reasoning = ReasoningFormat{"<think>", "</think>"},
          .call_formats = tool_formats_named(format),
          .tools = read_tools(kTools)};
}

/// Such as `reasoning|text|f{"n": 1}|g{"cut...`.
std::string summary(const ReplyDelta& reply) {
  std::string text = reply.reasoning + "|" + reply.text;
  for (const ToolCallDelta& call : reply.calls)
    text += "|" + call.name + call.arguments + (call.complete ? "" : "...");
  return text;
}

/// Reads an output in pieces of several sizes, which must all give the same.
std::string parsed(const ReplySyntax& syntax, std::string_view output, bool is_deliberate = true,
                   const std::vector<std::string>& stops = {}) {
  std::string first;
  for (const size_t size : {output.size(), size_t{1}, size_t{3}, size_t{7}}) {
    ReplyParser parser(syntax, stops);
    ReplyDelta reply;
    for (size_t at = 0; at < output.size(); at += size) parser.push(output.substr(at, size), reply);
    parser.finish("", is_deliberate, reply);
    if (first.empty()) first = summary(reply);
    EXPECT_EQ(summary(reply), first);
  }
  return first;
}

std::string qwen(std::string_view parameters) {
  return parsed(with_calls("qwen3_coder"),
                "<tool_call>\n<function=f>\n" + std::string(parameters) + "</function>\n</tool_call>");
}

std::string parameter(const std::string& key, const std::string& value) {
  return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}

TEST(ReplyParser, EveryFormatReadsWhatItWrites) {
  const Json arguments = Json::parse(
      R"({"s": "\n\t007 \"é\" \\ { ] </parameter> <\n", "n": -3, "b": false, "o": {"a": [1.5, null, "}"], "e": {}}})");
  const std::vector<WrittenCall> calls = {{"abcdefghi", "f", arguments},
                                          {"bcdefghij", "fs-write", Json::object()}};
  for (const ToolFormat& format : tool_formats()) {
    const size_t count = format.one_call ? 1 : 2;
    const std::string output = write_calls(format, {calls.data(), count});
    SCOPED_TRACE(output);
    ReplySyntax syntax = with_calls(format.name);
    syntax.call_formats = tool_formats_like(format);
    parsed(syntax, output);

    ReplyParser parser(syntax, {});
    ReplyDelta reply;
    parser.push(format.is_bare ? output : "On it.\n\n" + output + "\n", reply);
    parser.finish("", true, reply);
    EXPECT_EQ(reply.text, format.is_bare ? "" : "On it.");
    ASSERT_EQ(reply.calls.size(), count);
    for (size_t index = 0; index < count; ++index) {
      EXPECT_EQ(reply.calls[index].index, index);
      EXPECT_EQ(reply.calls[index].name, calls[index].name);
      EXPECT_EQ(Json::parse(reply.calls[index].arguments).dump(), calls[index].arguments.dump());
    }
    EXPECT_TRUE(parser.has_only_complete_calls());
  }
}

TEST(ReplyParser, ArgumentsStreamAndACutCallIsNeverComplete) {
  const std::vector<WrittenCall> calls = {{"abcdefghi", "f", Json::object({{"s", "a long text"}})}};
  for (const ToolFormat& format : tool_formats()) {
    const std::string output = write_calls(format, calls);
    ReplyParser parser(with_calls(format.name), {});
    ReplyDelta reply;
    parser.push(output.substr(0, output.find(" text")), reply);
    ASSERT_EQ(reply.calls.size(), 1) << output;
    EXPECT_TRUE(reply.calls[0].arguments.ends_with("\"a long")) << output;
    parser.finish("", false, reply);
    EXPECT_FALSE(reply.calls[0].complete);
    EXPECT_FALSE(parser.has_only_complete_calls());
  }
}

TEST(ReplyParser, ACompleteCallIsJsonHoweverTheOutputIsDamaged) {
  const std::vector<WrittenCall> calls(
      2, {"abcdefghi", "f", Json::parse(R"({"s": "a\"b", "n": -1.5e3, "o": {"k": [true, {}]}, "x": "[1"})")});
  constexpr std::string_view kBytes = "{}[]()<>\"'\\,:=\n x0";
  std::mt19937 random(1);
  for (const ToolFormat& format : tool_formats()) {
    const ReplySyntax syntax = with_calls(format.name);
    for (int round = 0; round < 100; ++round) {
      std::string output = write_calls(format, calls);
      for (int edit = 0; edit <= round % 3; ++edit)
        output.replace(random() % output.size(), random() % 3, random() % 2,
                       kBytes[random() % kBytes.size()]);
      ReplyParser parser(syntax, {});
      ReplyDelta reply;
      parser.push(repair_utf8(output), reply);
      parser.finish("", true, reply);
      for (const ToolCallDelta& call : reply.calls) {
        EXPECT_FALSE(call.name.empty()) << output;
        EXPECT_NO_THROW(EXPECT_TRUE(!call.complete || Json::parse(call.arguments).is_object())) << output;
      }
    }
  }
}

TEST(ReplyParser, AMarkerThatGoesWrongInsideACharacterLeavesItWhole) {
  const std::vector<WrittenCall> calls(2, {"abcdefghi", "f", Json::parse(R"({"s": "é", "o": {"k": 1}})")});
  for (const ToolFormat& format : tool_formats()) {
    const ReplySyntax syntax = with_calls(format.name);
    const std::string output = write_calls(format, calls);
    for (size_t at = 0; at < output.size(); at += decode_utf8(output.substr(at)).length) {
      // These differ from the bars and underlines of markers in their last byte.
      for (const char* stray : {"｝", "▂"}) {
        const std::string reply = parsed(syntax, std::string(output).insert(at, stray));
        ASSERT_EQ(reply, repair_utf8(reply)) << format.name << " at " << at;
      }
    }
  }
}

TEST(ReplyParser, TaggedValuesKeepTheirBytesAndOrder) {
  EXPECT_EQ(qwen(parameter("n", "1") + parameter("s", "\tfoo()\n")), R"(||f{"n": 1, "s": "\tfoo()\n"})");
  EXPECT_EQ(qwen(parameter("s", "")), R"(||f{"s": ""})");
  EXPECT_EQ(parsed(with_calls("glm47"),
                   "<tool_call>f<arg_key>s</arg_key><arg_value>\n a\n</arg_value></tool_call>"),
            R"(||f{"s": "\n a\n"})");
}

TEST(ReplyParser, TaggedValuesAreTypedByTheSchema) {
  EXPECT_EQ(qwen(parameter("o", R"({"a":1})") + parameter("n", "5.0") + parameter("s", "007")),
            R"(||f{"o": {"a":1}, "n": 5, "s": "007"})");
  EXPECT_EQ(qwen(parameter("s", "null") + parameter("maybe", "null") + parameter("b", "True")),
            R"(||f{"s": "null", "maybe": null, "b": true})");
  EXPECT_EQ(qwen(parameter("maybe", "12") + parameter("n", "many") + parameter("other", "[1]")),
            R"(||f{"maybe": "12", "n": "many", "other": [1]})");
}

TEST(ReplyParser, DialectsBecomeJson) {
  EXPECT_EQ(parsed(with_calls("gemma4"),
                   R"(<|tool_call>call:fs-write{s:<|"|>if (x) {<|"|>}<tool_call|><|tool_response>a)"),
            R"(||fs-write{"s":"if (x) {"})");
  EXPECT_EQ(parsed(with_calls("pythonic"),
                   R"(<|tool_call_start|>[f(s='it\'s "\xe9\d', o=(None, 1e3,))]<|tool_call_end|>)"),
            R"(||f{"s":"it's \"é\\d", "o":[null, 1e3]})");
}

TEST(ReplyParser, CallObjectsComeInManyShapes) {
  const auto hermes = [](const std::string& body) {
    return parsed(with_calls("hermes"), "<tool_call>" + body + "</tool_call>");
  };
  EXPECT_EQ(hermes(R"({"arguments": { "n" :1.50 }, "name": "f"})"), R"(||f{ "n" :1.50 })");
  EXPECT_EQ(hermes(R"({"name": "f", "arguments": "{\"n\": 1}"})"), R"(||f{"n": 1})");
  EXPECT_EQ(hermes(R"({"name": "f"} {"name": "unknown", "arguments": null})"), "||f{}|unknown{}");
  EXPECT_EQ(hermes(R"({"name": "f", "arguments": {"s": "</tool_call>"})"), R"(||f{"s": "</tool_call>"})");
  EXPECT_EQ(parsed(with_calls("apertus"), R"(<|tools_prefix|>[{"f": {"n": 7}}, {"fs-write": null}])"),
            R"(||f{"n": 7}|fs-write{})");
}

TEST(ReplyParser, WhatOnlyLooksLikeACallIsText) {
  for (const char* format : {"hermes", "qwen3_coder", "glm47", "llama3", "mistral", "pythonic"}) {
    for (const std::string text : {"Use <tool_call> tags, [TOOL_CALLS] or a < b.\n",
                                   R"({"name": "Ann", "parameters": {}})", "[g(x)]", "<tool_call>", " \n"}) {
      EXPECT_EQ(parsed(with_calls(format), text), "|" + text) << format;
    }
  }
}

TEST(ReplyParser, TheReplyEndsWithItsFirstCallIfAsked) {
  ReplySyntax syntax = with_calls("mistral");
  constexpr std::string_view kOutput = "[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]f[ARGS]{}Done.";
  EXPECT_EQ(parsed(syntax, kOutput), "|Done.|f{}|f{}");
  syntax.parallel_calls = false;
  EXPECT_EQ(parsed(syntax, kOutput), "||f{}");
}

TEST(ReplyParser, ReasoningOpensOnlyAtTheStart) {
  ReplySyntax syntax = with_calls("hermes");
  EXPECT_EQ(parsed(syntax, "\n<think>\na\n\nb\n</think>\n\n  c <think>d</think>"),
            "a\n\nb|  c <think>d</think>");
  EXPECT_EQ(parsed(syntax, "<think>cut </thi", false), "cut </thi|");
  syntax.starts_in_reasoning = true;
  EXPECT_EQ(parsed(syntax, R"(hm</think>{"a":1})"), R"(hm|{"a":1})");
  syntax.splits_reasoning = false;
  EXPECT_EQ(parsed(syntax, "hm\n</think>\n4"), "|hm\n</think>\n4");
}

TEST(ReplyParser, StopStringsApplyToTheAnswerAlone) {
  const ReplySyntax syntax = with_calls("mistral");
  EXPECT_EQ(parsed(syntax, "<think>Q: hmm</think>4 Q: 5", true, {"Q:"}), "Q: hmm|4 ");
  EXPECT_EQ(parsed(syntax, R"(Q[TOOL_CALLS]f[ARGS]{"s": "Q:"})", true, {"Q:"}), R"(|Q|f{"s": "Q:"})");
}

TEST(ReplyParser, ACallInTheReasoningCountsOnlyIfNothingFollows) {
  const ReplySyntax syntax = with_calls("hermes");
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  const std::string unknown = R"(<tool_call>{"name": "g", "arguments": {}}</tool_call>)";
  EXPECT_EQ(parsed(syntax, "<think>So\n" + call + "\n</think>\n"), "So||f{}");
  EXPECT_EQ(parsed(syntax, "<think>" + call + call), "||f{}|f{}");
  EXPECT_EQ(parsed(syntax, "<think>" + call, false), call + "|");
  EXPECT_EQ(parsed(syntax, "<think>" + call + "</think>No."), call + "|No.");
  EXPECT_EQ(parsed(syntax, "<think>" + call + "</think>" + call), call + "||f{}");
  EXPECT_EQ(parsed(syntax, "<think>" + call + " or not</think>"), call + " or not|");
  EXPECT_EQ(parsed(syntax, "<think>" + unknown + "</think>"), unknown + "|");
  EXPECT_EQ(parsed(syntax, "<think>Use <tool_call>?</think>No."), "Use <tool_call>?|No.");
}

TEST(ReplyParser, HarmonyChannelsAreSorted) {
  ReplySyntax syntax = with_calls("harmony");
  syntax.reasoning = ReasoningFormat::mentioned_in("<|channel|>analysis<|message|><|end|>");
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  EXPECT_EQ(parsed(syntax, thought + "<|channel|>final<|message|>Yes."), "Hm.|Yes.");
  EXPECT_EQ(
      parsed(syntax, thought + "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
                               "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>"),
      "Hm.|Looking.|f{}");
  EXPECT_EQ(parsed(syntax, thought + " to=functions.f<|channel|>commentary<|message|>{}"), "Hm.||f{}");
}

TEST(ReplyParser, CountsTheTokensOfReasoningWithItsDelimiters) {
  ReplyParser parser(with_calls("hermes"), {});
  ReplyDelta reply;
  for (const char* token : {"\n", "<th", "ink>", "", "é", "</", "think>", "\n", "<th", "at"})
    parser.push(token, reply);
  EXPECT_EQ(parser.reasoning_tokens(), 6);
}

}  // namespace
}  // namespace treadle
