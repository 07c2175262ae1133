#include "core/json.h"
#include "support/support.h"
#include "text/reply/tool_format.h"
#include "treadle/model.h"

namespace treadle {
namespace {

using Mode = ToolChoice::Mode;

// Like many, it takes a system message only at the start, and keeps only the reasoning since the last
// question.
constexpr std::string_view kTemplate = R"(
{%- set ns = namespace(question=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set ns.question = loop.index0 %}{% endif %}{% endfor %}
{%- if tools %}{{ '<|im_start|>tools\n' + tools | map(attribute='function.name') | join(' ') + '<|im_end|>' }}{% endif %}
{%- for m in messages %}
  {%- if m.role == 'system' and not loop.first %}{{ raise_exception('Too late') }}{% endif %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.reasoning_content and loop.index0 > ns.question %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}
  {{- m.content or '' }}
  {%- for c in m.tool_calls or [] %}{{ '<tool_call>\n' + c.function | tojson + '\n</tool_call>' }}{% endfor %}
  {{- '<|im_end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' + ('<think>\n' if enable_thinking else '') }}{% endif %})";

constexpr std::string_view kCall = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 1}}\n</tool_call>";

std::string tools(bool strict = false, const std::string& text = R"({"type": "string", "maxLength": 5})") {
  return R"([{"function": {"name": "g", "parameters": {"properties": {}, "additionalProperties": false}}},
    {"function": {"name": "f", "strict": )" +
         std::string(strict ? "true" : "false") + R"(, "parameters": {"type": "object", "properties": {
    "n": {"type": "integer", "minimum": 1, "maximum": 9}, "s": )" +
         text +
         R"(, "m": {"enum": ["a", null]}, "l": {"type": "array", "items": {"enum": ["x", true]}, "maxItems": 2}},
    "required": ["n", "m"], "additionalProperties": false}}}])";
}

void expect_valid(const ToolCall& call) {
  ASSERT_TRUE(call.complete);
  const Json arguments = Json::parse(call.arguments);
  if (call.name == "g") return;
  ASSERT_EQ(call.name, "f");
  EXPECT_TRUE(arguments["n"].as_integer() >= 1 && arguments["n"].as_integer() <= 9) << call.arguments;
  ASSERT_NE(arguments.find("m"), nullptr) << call.arguments;
  EXPECT_TRUE(arguments["m"].is_null() || arguments["m"] == Json("a")) << call.arguments;
  EXPECT_TRUE(arguments.find("s") == nullptr || arguments["s"].is_string()) << call.arguments;
  EXPECT_TRUE(arguments.find("l") == nullptr || arguments["l"].is_array()) << call.arguments;
}

Model load(const std::string& golden, const std::string& tool_parser_type = "") {
  LoadOptions options{.device = "cpu", .threads = 1, .chat_template = std::string(kTemplate)};
  options.tool_parser_type = tool_parser_type;
  return Model::load("tests/goldens/" + golden, options);
}

/// The model writes `script` as far as it is allowed to. Then it would like to end, and is random otherwise.
Request scripted(const Model& model, const Chat& chat, std::string_view script, uint64_t seed = 1) {
  const auto prefer = [start = model.tokenize(chat).size(), ids = model.tokenize(std::string(script), false),
                       end = model.info().end_tokens[0]](std::span<const int32_t> tokens,
                                                         std::span<float> logits) {
    const size_t step = tokens.size() - start;
    logits[step < ids.size() ? ids[step] : end] = 1e4F;
  };
  Request request{.prompt = chat, .sampling = {.temperature = 1}, .max_tokens = 600, .on_logits = prefer};
  request.sampling.seed = seed;
  return request;
}

class Agent : public testing::Test {
 protected:
  Reply say(std::string_view script) { return model_.generate(scripted(model_, chat_, script)); }
  int count(const std::string& text) const { return static_cast<int>(model_.tokenize(text, false).size()); }

  Model model_ = load("llama");
  Chat chat_ = Chat{.tools = tools()}.add("user", "Is <think> a tag?");
};

TEST_F(Agent, ReasoningStartsWhereThePromptEnds) {
  EXPECT_EQ(say("hm</think>4").text, "hm</think>4");
  chat_.reasoning.enabled = true;
  Request request = scripted(model_, chat_, "Q: hm</think>4Q:");
  request.stop = {"Q:"};
  const Reply reply = model_.generate(request);
  EXPECT_EQ(reply.reasoning, "Q: hm");
  EXPECT_EQ(reply.text, "4");
  EXPECT_EQ(reply.usage.reasoning_tokens, count("Q: hm</think>"));
}

TEST_F(Agent, AReplyMayContinueItsReasoningOrUseOtherDelimiters) {
  chat_.reasoning = {.start_token = "((", .end_token = "))"};
  EXPECT_EQ(say("((a))b").reasoning, "a");
  chat_.add("assistant", "((So").continue_final_message = true;
  EXPECT_EQ(say(" a))b").reasoning, " a");
}

TEST_F(Agent, ABudgetClosesTheReasoningAndTheAnswerFollows) {
  const std::string script = "<think>" + std::string(40, '7');
  chat_.reasoning.budget = count("<think>") + 3;
  const Reply reply = say(script);
  EXPECT_EQ(reply.reasoning, "777");
  EXPECT_EQ(reply.usage.reasoning_tokens, chat_.reasoning.budget + count("\n</think>"));
  EXPECT_EQ(reply.text, std::string(37 - count("\n</think>"), '7'));
  chat_.reasoning = {.enabled = false};
  EXPECT_EQ(say(script).reasoning, "");
}

TEST_F(Agent, CallsStreamWithIndexesAndDistinctIds) {
  int names = 0;
  int parts = 0;
  const std::string script = "Sure.\n" + std::string(kCall) + "\n" + std::string(kCall);
  const Reply reply = model_.generate(scripted(model_, chat_, script), [&](const Event& event) {
    for (const ToolCallDelta& delta : event.tool_calls) {
      names += delta.name.empty() ? 0 : 1;
      EXPECT_EQ(delta.index, names - 1);
      EXPECT_EQ(delta.id.empty(), delta.name.empty());
      ++parts;
    }
    return true;
  });
  EXPECT_EQ(reply.text, "Sure.");
  EXPECT_EQ(reply.finish, Finish::tool_calls);
  ASSERT_EQ(reply.tool_calls.size(), 2);
  EXPECT_GT(parts, 6);
  EXPECT_NE(reply.tool_calls[0].id, reply.tool_calls[1].id);
  EXPECT_EQ(reply.tool_calls[1].arguments, R"({"n": 1})");
  chat_.tool_choice.parallel = false;
  EXPECT_EQ(say(script).tool_calls.size(), 1);
}

TEST_F(Agent, ACutCallIsIncompleteAndTheConversationGoesOn) {
  Request request = scripted(model_, chat_, kCall);
  request.max_tokens = count(std::string(kCall.substr(0, kCall.find(": 1"))));
  const Reply reply = model_.generate(request);
  EXPECT_EQ(reply.finish, Finish::length);
  ASSERT_EQ(reply.tool_calls.size(), 1);
  EXPECT_FALSE(reply.tool_calls[0].complete);
  chat_.add(reply).add_result(reply.tool_calls[0], "Bad JSON");
  EXPECT_EQ(say("Oh").text, "Oh");
}

TEST_F(Agent, ChoosingNoToolKeepsTheOpenerFromBeingWritten) {
  chat_.tool_choice.mode = Mode::none;
  const Reply reply = say(kCall);
  EXPECT_TRUE(reply.tool_calls.empty());
  EXPECT_EQ(reply.text.find("<tool_call>"), std::string::npos);
}

TEST_F(Agent, ImpossibleChoicesAreRefused) {
  chat_.tool_choice = {Mode::named, "h"};
  EXPECT_TRUE(fails_with([&] { say(""); }, {"tool_choice", "\"h\""}));
  chat_.tool_choice = {Mode::required};
  chat_.tools.clear();
  EXPECT_TRUE(fails_with([&] { say(""); }, {"tool_choice", "no tools"}));
}

TEST_F(Agent, OnlyAStrictToolsSchemaCanFailAChat) {
  const std::string unsupported = R"({"not": {"type": "string"}})";
  chat_.tools = tools(false, unsupported);
  EXPECT_EQ(say("Hi").text, "Hi");
  chat_.tool_choice = {Mode::named, "f"};
  EXPECT_EQ(say(kCall).finish, Finish::tool_calls);
  chat_.tools = tools(true, unsupported);
  EXPECT_TRUE(fails_with([&] { say(""); }, {"tools[1].function.parameters.properties.s", "not"}));
}

TEST_F(Agent, AFormatHoldsForTheAnswerWhileTheReasoningIsFree) {
  const auto answer = [&](std::string_view script) {
    Request request = scripted(model_, chat_, script);
    request.format = {OutputFormat::Kind::json_schema, R"({"enum": [12]})"};
    const Reply reply = model_.generate(request);
    return reply.reasoning + "|" + reply.text + "|" +
           (reply.tool_calls.empty() ? "" : reply.tool_calls[0].name);
  };
  EXPECT_EQ(answer("<think>free text</think>\n\n13"), "free text|12|");
  EXPECT_EQ(answer("13"), "|12|");
  EXPECT_EQ(answer(kCall), "||f");
  chat_.reasoning = {.enabled = true, .budget = 30};
  EXPECT_EQ(answer("hm</think>13"), "hm|12|");
  chat_.tools.clear();
  EXPECT_TRUE(answer("").ends_with("|12|"));  // It may not end within the reasoning.
  EXPECT_EQ(answer("hm</think>13"), "hm|12|");
}

TEST(AgentFormats, ARandomModelCallsRightlyInEveryFormat) {
  for (const ToolFormat& format : tool_formats()) {
    if (&format != tool_formats_named(format.name)[0]) continue;
    SCOPED_TRACE(format.name);
    Model model = load("llama", std::string(format.name));
    Chat chat = Chat{.tools = tools()}.add("user", "Go");
    std::vector<Request> requests;
    for (const uint64_t seed : {1, 2, 3}) {
      chat.tools = tools(false);
      chat.reasoning = {.enabled = seed == 3, .budget = 5};
      chat.tool_choice = {Mode::required};
      requests.push_back(scripted(model, chat, "", seed));
      chat.tool_choice = {Mode::named, "f"};
      requests.push_back(scripted(model, chat, "", seed));
    }
    // A strict tool is enforced once the model itself opens a call.
    chat = Chat{.tools = tools(true)}.add("user", "Go");
    const std::vector<WrittenCall> wrong = {{"abcdefghi", "f", Json::object({{"n", "text"}})}};
    requests.push_back(scripted(model, chat, write_calls(format, wrong)));
    std::vector<Reply> replies = model.generate_batch(requests);
    for (size_t index = 0; index < replies.size(); ++index) {
      Reply& reply = replies[index];
      std::vector<int32_t> ids;
      for (const Token& token : reply.tokens) ids.push_back(token.id);
      SCOPED_TRACE(reply.error ? reply.error->what() : model.detokenize(ids));
      if (reply.finish == Finish::length && reply.tool_calls.size() > 2) {
        reply.tool_calls.pop_back();  // Nothing makes a random model stop calling.
      } else {
        ASSERT_EQ(reply.finish, Finish::tool_calls);
        EXPECT_EQ(reply.text, "");
      }
      for (const ToolCall& call : reply.tool_calls) expect_valid(call);
      if (index % 2 == 1) {
        EXPECT_TRUE(reply.tool_calls.size() == 1 && reply.tool_calls[0].name == "f");
      }
    }
  }
}

TEST(AgentCache, EachTurnOfAToolLoopComesFromTheCache) {
  for (const char* golden : {"llama", "mistral", "qwen3_5"}) {
    // Clients send the reasoning back or not, and serialise the arguments afresh.
    for (const bool replays_reasoning : {true, false}) {
      Model model = load(golden);
      Chat chat = Chat{.tools = tools(), .reasoning = {.enabled = true}};
      chat.add("system", std::string(150, '.')).add("user", "Count the files.");
      int previous = 0;
      for (int turn = 0; turn < 10; ++turn) {
        Reply reply = model.generate(scripted(
            model, chat, "Go on.\n</think>\n\n<tool_call>{\"name\":\"f\",\"arguments\":{}}</tool_call>"));
        EXPECT_GE(reply.usage.cached_tokens, 0.9 * previous) << golden << ", turn " << turn;
        previous = reply.usage.prompt_tokens;
        if (!replays_reasoning) reply.reasoning.clear();
        ASSERT_EQ(reply.finish, Finish::tool_calls);
        chat.add(reply).add_result(reply.tool_calls[0], std::to_string(turn)).add("system", "Hurry.");
      }
    }
  }
}

}  // namespace
}  // namespace treadle
