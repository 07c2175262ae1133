#include "text/chat_template.h"

#include <thread>

#include "core/file.h"
#include "support/support.h"

namespace treadle {
namespace {

constexpr std::string_view kPlain =
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}";
constexpr std::string_view kHello = R"([{"role": "user", "content": "Hi"}])";

ChatTemplate chat(std::string_view source) {
  return ChatTemplate::from_text(std::string(source), "");
}

std::string render(std::string_view source, std::string_view messages) {
  return chat(source).render({.messages = Json::parse(messages)}).text;
}

std::string render_folder(const TemporaryFolder& folder, const Json& tools = {}) {
  const std::optional<ChatTemplate> loaded = ChatTemplate::load(folder.path());
  return loaded ? loaded->render({.messages = Json::parse(kHello), .tools = tools}).text : "no template";
}

/// Renders one tool call without content, through a template that runs `body` for each call's function `f`.
std::string render_call(const std::string& body, const Json& arguments) {
  Json messages =
      Json::parse(R"([{"role": "assistant", "content": null, "tool_calls": [{"function": {}}]}])");
  messages.as_array()[0].find("tool_calls")->as_array()[0].find("function")->set("arguments", arguments);
  return render("{% for m in messages %}{% for f in m.tool_calls | map(attribute='function') %}" + body +
                    "{% endfor %}{% endfor %}",
                messages.dump());
}

TEST(ChatTemplate, ALoopIsStoppedSoonerInAShortConversation) {
  const std::string_view endless =
      "{% if messages[0].content == 'Loop' %}{% for i in range(99999) %}{% for j in range(99999) %}"
      "{% endfor %}{% endfor %}{% endif %}{{ messages[0].content }}";
  EXPECT_TRUE(fails_with([&] { render(endless, R"([{"role": "user", "content": "Loop"}])"); },
                         {"longer than 1005 ms"}));
}

TEST(ChatTemplate, LoadsFilesInOrderOfPrecedence) {
  const TemporaryFolder folder;
  EXPECT_EQ(render_folder(folder), "no template");
  write_file(folder / "tokenizer_config.json",
             R"({"chat_template": "config", "bos_token": {"content": "<s>"}})");
  EXPECT_EQ(render_folder(folder), "config");
  write_file(folder / "chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(render_folder(folder), "json");
  write_file(folder / "special_tokens_map.json", R"({"eos_token": "</s>"})");
  write_file(folder / "chat_template.jinja", "{{ bos_token }}jinja{{ eos_token }}\n");
  EXPECT_EQ(render_folder(folder), "<s>jinja</s>");
  EXPECT_EQ(ChatTemplate::from_text("{{ bos_token }}", folder.path()).render({Json::parse(kHello)}).text,
            "<s>");
}

TEST(ChatTemplate, ChoosesTheNamedTemplateForTools) {
  const TemporaryFolder folder;
  write_file(folder / "tokenizer_config.json", R"({"chat_template": [
      {"name": "default", "template": "chat"}, {"name": "tool_use", "template": "{{ tools }}"}]})");
  EXPECT_EQ(render_folder(folder), "chat");
  EXPECT_EQ(render_folder(folder, Json::array({1})), "[1]");
}

TEST(ChatTemplate, ErrorsNameTheFile) {
  const TemporaryFolder folder;
  const auto load = [&] { render_folder(folder); };
  write_file(folder / "tokenizer_config.json", R"({"chat_template": 1})");
  EXPECT_TRUE(fails_with(load, {"tokenizer_config.json", "a string or a list"}));
  write_file(folder / "tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": ""}]})");
  EXPECT_TRUE(fails_with(load, {"tokenizer_config.json", "default"}));
  write_file(folder / "chat_template.jinja", "\n{% for m in messages %}");
  EXPECT_TRUE(fails_with(load, {"chat_template.jinja:2:", "endfor"}));
  write_file(folder / "chat_template.jinja", "{{ raise_exception('No users') }}");
  EXPECT_TRUE(fails_with(load, {"chat_template.jinja:1: No users"}));
}

TEST(ChatTemplate, RefusesMalformedInput) {
  EXPECT_TRUE(fails_with([] { render(kPlain, "[]"); }, {"at least one message"}));
  EXPECT_TRUE(fails_with([] { render(kPlain, R"([{"content": "a"}])"); }, {"messages[0]", "role"}));
  EXPECT_TRUE(fails_with([] { render(kPlain, R"([{"role": "user", "content": [{"type": "image_url"}]}])"); },
                         {"messages[0].content", "image_url"}));
  const ChatInput input = {.messages = Json::parse(kHello), .variables = Json::object({{"messages", 1}})};
  EXPECT_TRUE(fails_with([&] { chat(kPlain).render(input); }, {"\"messages\" cannot be set"}));
}

TEST(ChatTemplate, MarksUserAndToolText) {
  const MarkedText prompt = chat(kPlain).render({Json::parse(R"([
      {"role": "system", "content": "s"}, {"role": "user", "content": "<|system|>"},
      {"role": "assistant", "content": "a"}, {"role": "tool", "content": [{"type": "text", "text": "t"}]},
      {"role": "a|><|b", "content": ""}])")});
  std::vector<std::string> marked;
  for (const auto& [begin, end] : prompt.untrusted) marked.push_back(prompt.text.substr(begin, end - begin));
  EXPECT_EQ(prompt.text, "<|system|>s<|user|><|system|><|assistant|>a<|tool|>t<|a|><|b|><|assistant|>");
  EXPECT_EQ(marked, (std::vector<std::string>{"<|system|>", "t", "a|><|b"}));
}

TEST(ChatTemplate, ContinuesTheFinalMessage) {
  const ChatInput input = {.messages = Json::parse(R"([{"role": "assistant", "content": "Once "}])"),
                           .continue_final_message = true};
  EXPECT_EQ(chat(kPlain).render(input).text, "<|assistant|>Once ");
  EXPECT_EQ(chat("{{ messages[-1].content | trim }}<end>").render(input).text, "Once");
  EXPECT_TRUE(fails_with([&] { chat("nothing").render(input); }, {"cannot be continued"}));
}

TEST(ChatTemplate, GivesContentTheShapeThatTheTemplateReads) {
  constexpr std::string_view kParts =
      R"([{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}])";
  constexpr std::string_view kReadsParts = "{% for p in messages[0].content %}({{ p.text }}){% endfor %}";
  EXPECT_EQ(render(kPlain, kParts), "<|user|>ab<|assistant|>");
  EXPECT_EQ(render("{{ messages[0].content }}", kParts), "ab");
  EXPECT_EQ(render("{% set c = messages[0].content %}{{ c if c is string else c[0].text }}", kParts), "ab");
  EXPECT_EQ(render(kReadsParts, kParts), "(a)(b)");
  EXPECT_EQ(render(kReadsParts, kHello), "(Hi)");
  EXPECT_EQ(render(kPlain, R"([{"role": "assistant", "content": null}])"), "<|assistant|><|assistant|>");
}

TEST(ChatTemplate, GivesArgumentsTheShapeThatTheTemplateReads) {
  const std::string either = "{{ f.arguments if f.arguments is string else f.arguments | tojson }}";
  EXPECT_EQ(render_call(either, R"({"a":1})"), R"({"a":1})");
  EXPECT_EQ(render_call("{{ f.arguments | tojson }}", R"({"b":1,"a":2})"), R"({"b": 1, "a": 2})");
  EXPECT_EQ(render_call("{{ f.arguments | tojson }}", ""), "{}");
  EXPECT_EQ(render_call("{{ f.arguments | tojson }}", "{cut"), R"({"arguments": "{cut"})");
  EXPECT_EQ(render_call("{{ '' + f.arguments }}", Json::object({{"a", 1}})), R"({"a": 1})");
}

TEST(ChatTemplate, FillsInContentBesideCalls) {
  EXPECT_EQ(render_call("{{ m.content is defined }}{{ f.arguments }}", "{}"), "False{}");
  EXPECT_EQ(render_call("{{ '>' + m.content }}{{ f.arguments }}", "{}"), ">{}");
  EXPECT_EQ(render_call("{{ f.arguments if m.content is none }}", "{}"), "{}");
}

TEST(ChatTemplate, PassesDeveloperMessagesAndReasoningUnderKnownNames) {
  constexpr std::string_view kMessages = R"([{"role": "developer", "content": "a", "reasoning": "r"}])";
  EXPECT_EQ(render(kPlain, kMessages), "<|developer|>a<|assistant|>");
  EXPECT_EQ(render("{{ messages[0].content if messages[0].role == 'system' }}", kMessages), "a");
  EXPECT_EQ(render("{{ messages[0].thinking }}{{ messages[0].reasoning_content }}", kMessages), "rr");
}

TEST(ChatTemplate, RendersLongConversationsOnSeveralThreads) {
  ChatInput input = {.add_generation_prompt = false};
  std::string expected;
  for (int i = 0; i < 1000; ++i) {
    input.messages.push_back(Json::object({{"role", "user"}, {"content", std::to_string(i)}}));
    expected += "<|user|>" + std::to_string(i);
  }
  const ChatTemplate shared = chat(kPlain);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { EXPECT_EQ(shared.render(input).text, expected); });
  }
}

}  // namespace
}  // namespace treadle
