#include "support/support.h"
#include "text/chat_template.h"

namespace treadle {
namespace {

// Each template here is this loop around a body for the message `m`.
ChatTemplate looping(const std::string& body, std::string_view tool_parser_type = {}) {
  return ChatTemplate::from_text("{% for m in messages %}" + body + "{% endfor %}", "", "test",
                                 tool_parser_type);
}

const std::string kTurn = "[{{ m.role }}:{{ m.content or '' }}]";
const std::string kCalls =
    "{% for c in m.tool_calls or [] %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}";

std::string refusing(const std::string& condition) {
  return "{{ raise_exception('No') if " + condition + " }}";
}

Json message(std::string_view role, std::string_view content) {
  return Json::object({{"role", role}, {"content", content}});
}

Json calling(std::initializer_list<std::string_view> ids) {
  Json turn = Json::object({{"role", "assistant"}});
  Json& calls = turn.set("tool_calls", Json::array());
  for (const std::string_view id : ids)
    calls.push_back(
        Json::object({{"id", id}, {"function", Json::object({{"name", "f"}, {"arguments", "{}"}})}}));
  return turn;
}

Json result(std::string_view id, std::string_view content) {
  return Json::object({{"role", "tool"}, {"tool_call_id", id}, {"content", content}});
}

std::string render(const ChatTemplate& chat, std::initializer_list<Json> messages, const Json& tools = {}) {
  return chat.render({.messages = Json::array(messages), .tools = tools}).text;
}

const std::string kCall = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";

TEST(ChatRepairs, WhatRendersRightlyIsLeftAlone) {
  EXPECT_EQ(render(looping(kTurn), {message("system", "a"), message("developer", "b"), message("user", "c"),
                                    message("user", "d"), message("system", "e")}),
            "[system:a][developer:b][user:c][user:d][system:e]");
}

TEST(ChatRepairs, LeadingInstructionsJoinAndLateOnesStayInTheirTurn) {
  const std::string late = "m.role in ['system', 'developer'] and not loop.first";
  for (const std::string& body :
       {refusing(late) + kTurn + kCalls, "{% if not (" + late + ") %}" + kTurn + kCalls + "{% endif %}"}) {
    EXPECT_EQ(render(looping(body), {message("system", "a"), message("developer", "b"), message("user", "c"),
                                     message("assistant", "d"), message("system", "e"), message("user", "f"),
                                     calling({"1"}), result("1", "g"), message("developer", "h")}),
              "[system:a\n\nb][user:c][assistant:d][user:e\n\nf][assistant:]" + kCall + "[tool:g\n\nh]");
  }
}

TEST(ChatRepairs, RolesAlternateWhereTheyMust) {
  const ChatTemplate strict = looping(refusing("m.role != ['user', 'assistant'][loop.index0 % 2]") + kTurn);
  EXPECT_EQ(render(strict, {message("system", "a"), message("user", "b"), message("assistant", "c"),
                            message("assistant", "d")}),
            "[user:a\n\nb][assistant:c\n\nd]");
  EXPECT_EQ(render(strict, {message("assistant", "a")}), "[user:][assistant:a]");
}

TEST(ChatRepairs, ATemplateWithoutToolsGetsThemAsText) {
  const ChatTemplate plain = looping("{% if m.role != 'tool' %}" + kTurn + "{% endif %}");
  const Json tools = Json::parse(R"([{"function": {"name": "f", "parameters": {"z": 1, "a": {"b": 2}}}}])");
  const std::string text = render(plain, {message("user", "a"), calling({"1"}), result("1", "b")}, tools);
  EXPECT_NE(text.find(R"({"name": "f", "parameters": {"z": 1, "a": {"b": 2}}})"), std::string::npos);
  EXPECT_TRUE(text.ends_with("[user:a][assistant:" + kCall + "][user:<tool_response>\nb\n</tool_response>]"))
      << text;
}

TEST(ChatRepairs, ParallelCallsTakeTurnsWhereOnlyOneFits) {
  const ChatTemplate single = looping(refusing("(m.tool_calls or []) | length > 1") + kTurn + kCalls);
  EXPECT_EQ(render(single, {calling({"1", "2"}), result("2", "b"), result("1", "a")}),
            "[assistant:]" + kCall + "[tool:a][assistant:]" + kCall + "[tool:b]");
}

TEST(ChatRepairs, IdsTakeTheFormThatTheTemplateNeeds) {
  const ChatTemplate mistral = looping("{% for c in m.tool_calls or [] %}" + refusing("c.id | length != 9") +
                                       "{{ c.id }}{{ c.function.arguments }}{% endfor %}{{ m.tool_call_id "
                                       "}}{{ m.name }}{{ m.content or '' }}");
  const std::string text = render(mistral, {calling({"call_0123456789"}), result("call_0123456789", "!")});
  EXPECT_EQ(text, text.substr(0, 9) + "{}" + text.substr(0, 9) + "f!");
  EXPECT_EQ(render(mistral, {calling({"abcdefghi"})}), "abcdefghi{}");
  const ChatTemplate kimi = looping(
      "{% for c in m.tool_calls or [] %}{{ c.id }}{{ c.function.arguments }}{% endfor %}{{ m.tool_call_id }}",
      "kimi_k2");
  EXPECT_EQ(render(kimi, {calling({"a", "b"}), result("b", "")}),
            "functions.f:0{}functions.f:1{}functions.f:1");
}

TEST(ChatRepairs, MissingDescriptionsAreFilledInOnlyIfNeeded) {
  const Json tools = Json::parse(R"([{"function": {"name": "f"}}])");
  const auto shown = [&](const std::string& part) {
    return render(looping("{% for t in tools or [] %}{{ " + part + " }}{% endfor %}"), {message("user", "")},
                  tools);
  };
  EXPECT_EQ(shown("t.function | tojson"), R"({"name": "f"})");
  EXPECT_EQ(shown("t.function.name + ':' + t.function.description"), "f:");
}

TEST(ChatRepairs, ReasoningIsReplayedAsTextWhereNoFieldIsRead) {
  Json turn = message("assistant", "a");
  turn.set("reasoning", "r");
  EXPECT_EQ(render(looping("{# [THINK] [/THINK] #}" + kTurn), {turn}), "[assistant:[THINK]r[/THINK]a]");
}

TEST(ChatRepairs, FormatsComeFromTheTemplate) {
  EXPECT_EQ(looping(kTurn + kCalls).tool_format()->name, "json_tools");
  EXPECT_EQ(looping(kTurn + kCalls, "glm47").tool_format()->name, "glm47");
  EXPECT_EQ(looping("{% for c in m.tool_calls or [] %}{{ c.function.arguments }}{% endfor %}").tool_format(),
            nullptr);
  EXPECT_TRUE(fails_with([] { looping(kTurn, "xml"); }, {"tool_parser_type", "xml", "qwen3_coder"}));
  EXPECT_EQ(looping("{# <think> <|inner_prefix|> <|inner_suffix|> #}").reasoning_format()->open,
            "<|inner_prefix|>");
  EXPECT_EQ(looping("<muse>\n{{ m.reasoning_content }}\n</muse>{{ m.content }}").reasoning_format()->close,
            "</muse>");
  EXPECT_FALSE(looping(kTurn).reasoning_format());
}

TEST(ChatRepairs, EffortsMapToTheLevelsThatTheTemplateKnows) {
  const auto level = [](const std::string& body, const std::string& effort) {
    return looping(body + "{{ enable_thinking }} {{ reasoning_effort }}")
        .render({.messages = Json::array({message("user", "")}), .effort = effort})
        .text;
  };
  const std::string picky = refusing("reasoning_effort | default('low') not in ['low', 'medium', 'xhigh']");
  EXPECT_EQ(level(picky, "high"), "True xhigh");
  EXPECT_EQ(level(picky, "medium"), "True medium");
  EXPECT_EQ(level(picky, "none"), "False low");
  EXPECT_EQ(level("", "max"), "True high");
  EXPECT_EQ(level("", ""), " ");
  EXPECT_TRUE(fails_with([&] { level("", "utmost"); }, {"reasoning_effort", "utmost"}));
}

TEST(ChatRepairs, TheSwitchReachesTheVariableThatIsRead) {
  const ChatTemplate chat = looping("{{ 'on' if thinking | default(true) else 'off' }}");
  ChatInput input{.messages = Json::array({message("user", "")})};
  EXPECT_EQ(chat.render(input).text, "on");
  input.thinking = false;
  EXPECT_EQ(chat.render(input).text, "off");
  input.variables = Json::object({{"enable_thinking", true}});
  EXPECT_EQ(chat.render(input).text, "on");
}

}  // namespace
}  // namespace treadle
