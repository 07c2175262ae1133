#include "text/reply/reply_guide.h"

#include <algorithm>
#include <random>

#include "support/support.h"
#include "text/grammar/token_index.h"
#include "text/tokenizer_files.h"

namespace treadle {
namespace {

using Mode = ToolChoice::Mode;

const Json kTools = Json::parse(R"([{"name": "f", "strict": true, "parameters": {"properties": {
    "s": {"type": "string", "pattern": "^[a<\n]{2}$"}, "n": {"enum": [3, "x", null]},
    "o": {"type": "object", "properties": {"k": {"const": "v"}}, "required": ["k"], "additionalProperties": false}},
    "required": ["n", "o"], "additionalProperties": false}}])");

/// Some tokens run on past the end of a tag. With `special`, the tags of a text are special tokens.
Tokenizer tokenizer_for(std::string_view special) {
  Json file = byte_level_file();
  for (const char* left : {">", "]", "."}) {
    for (const char* right : {"x", "f", "{", "<", "Ċ"}) add_merge(file, left, right);
  }
  Json::Array& added = file.find("added_tokens")->as_array();
  int id = 400;
  for (size_t open = 0; (open = special.find('<', open)) != std::string_view::npos; ++open) {
    const Json tag = special.substr(open, special.find('>', open) + 1 - open);
    const bool is_new =
        std::ranges::none_of(added, [&](const Json& token) { return token["content"] == tag; });
    const bool is_fixed = tag.as_string().find_first_of("= ") == std::string::npos;
    if (is_new && is_fixed)
      added.push_back(Json::object({{"id", id++}, {"content", tag}, {"special", true}}));
  }
  return load_file(file);
}

/// A model that writes `start`, as far as it may, and is then random, though glad to end.
ReplyDelta run(ReplySyntax syntax, const ReplyRules& rules, const Tokenizer& tokenizer,
               const std::string& start, unsigned seed) {
  const int32_t end = *tokenizer.id_of("</s>");
  const auto index = std::make_shared<const TokenIndex>(tokenizer, tokenizer.size());
  ReplyGuide guide(syntax, rules, {tokenizer, tokenizer.size(), {end}, false}, [&](GrammarMaker make) {
    return std::pair{make(), index};
  });
  ReplyParser parser(syntax, {});
  const std::vector<int32_t> script = tokenizer.encode(start, false);
  std::mt19937 random(seed);
  ReplyDelta reply;
  for (size_t step = 0; step < 3000 && !parser.answer().has_ended(); ++step) {
    const std::span<const uint32_t> mask = guide.allowed(parser);
    int32_t token = step < script.size() ? script[step] : end;
    while (!mask.empty() && !has_bit(mask, token)) token = static_cast<int32_t>(random() % tokenizer.size());
    if (token == end) break;
    parser.push(tokenizer.bytes_of(token), reply);
    guide.accept(token, parser);
  }
  parser.finish("", true, reply);
  return reply;
}

void expect_valid_call(const ReplyDelta& reply) {
  ASSERT_EQ(reply.calls.size(), 1) << reply.text;
  ASSERT_TRUE(reply.calls[0].complete) << reply.calls[0].arguments;
  const Json arguments = Json::parse(reply.calls[0].arguments);
  ASSERT_NE(arguments.find("n"), nullptr);
  EXPECT_TRUE(arguments["n"] == Json(3) || arguments["n"] == Json("x") || arguments["n"].is_null());
  EXPECT_EQ(arguments["o"].dump(), R"({"k":"v"})");
  EXPECT_TRUE(arguments.find("s") == nullptr || arguments["s"].as_string().size() == 2) << arguments.dump();
}

TEST(ReplyGuide, HoldsCallsToTheirSchemaInEveryFormat) {
  const std::vector<WrittenCall> wrong = {{"abcdefghi", "f", Json::object({{"s", "too long"}})}};
  for (const ToolFormat& format : tool_formats()) {
    const std::string call = write_calls(format, wrong);
    const ReasoningFormat reasoning = *ReasoningFormat::mentioned_in(
        format.name == "harmony" ? "<|channel|>analysis<|message|><|end|>" : "<think>");
    const std::string closed = reasoning.open + "So x" + reasoning.close;
    const std::string thought = closed + reasoning.after_close;
    const ReplySyntax syntax{.reasoning = reasoning,
                             .call_formats = tool_formats_like(format),
                             .tools = read_tools(kTools),
                             .parallel_calls = false};
    for (const std::string& special : {std::string(), thought + call}) {
      SCOPED_TRACE(call + (special.empty() ? "" : " with special tokens"));
      const Tokenizer tokenizer = tokenizer_for(special);
      for (const unsigned seed : {1, 2}) {
        expect_valid_call(run(syntax, {}, tokenizer, closed + "\n" + reasoning.after_close + call, seed));
        // Here one token would both close the reasoning and start the call.
        const ReplyDelta hasty = run(syntax, {}, tokenizer, thought + call, seed);
        if (!hasty.calls.empty()) expect_valid_call(hasty);
        const ReplyDelta required = run(syntax, {30, {Mode::required}}, tokenizer, thought + "x", seed);
        expect_valid_call(required);
        EXPECT_EQ(required.text, "");
      }
      if (!format.is_bare) {
        const std::string text = run(syntax, {-1, {Mode::none}}, tokenizer, call, 1).text;
        EXPECT_FALSE(contains(text, trimmed(format.opener())));
      }
    }
  }
}

TEST(ReplyGuide, ATokenMayNotRunFromTheReasoningIntoAWrongAnswer) {
  const ReplyRules rules{.answer_format = [](GrammarBuilder& builder) { return builder.regex("f+"); }};
  const ReplySyntax syntax{.reasoning = ReasoningFormat{"(", "/>"}, .starts_in_reasoning = true};
  const Tokenizer tokenizer = tokenizer_for("");
  EXPECT_EQ(run(syntax, rules, tokenizer, "a/>ff", 1).text, "ff");
  EXPECT_FALSE(contains(run(syntax, rules, tokenizer, "a/>x", 1).text, "x"));
}

}  // namespace
}  // namespace treadle
