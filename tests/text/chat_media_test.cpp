#include "support/support.h"
#include "text/chat_template.h"

namespace treadle {
namespace {

/// Shows media in the turns for which `condition` holds.
ChatTemplate showing(const std::string& condition, const std::string& check = "") {
  return ChatTemplate::from_text(
      "{% for m in messages %}" + check +
          "[{{ m.role }}:{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content or [] %}"
          "{% if p.type == 'text' %}{{ p.text }}{% elif " +
          condition +
          " %}<{{ p.type }}>{% endif %}{% endfor %}{% endif %}"
          "{% for c in m.tool_calls or [] %}{{ c.function.arguments }}{% endfor %}]"
          "{% endfor %}",
      "");
}

/// The words "image" and "audio" stand for such parts.
Json message(std::string_view role, std::initializer_list<std::string_view> words) {
  Json parts = Json::array();
  for (const std::string_view word : words) {
    parts.push_back(word == "image" || word == "audio" ? Json::object({{"type", word}})
                                                       : Json::object({{"type", "text"}, {"text", word}}));
  }
  return Json::object({{"role", role}, {"content", parts}});
}

std::string render(const ChatTemplate& chat, std::initializer_list<Json> messages) {
  return chat.render({.messages = Json::array(messages)}).text;
}

TEST(ChatMedia, StayWhereTheTemplateShowsThem) {
  EXPECT_EQ(render(showing("true"),
                   {message("system", {"image", "S"}), message("user", {"A", "audio", "B", "image"}),
                    message("assistant", {"image"}), message("tool", {"T", "image"})}),
            "[system:<image>S][user:A<audio>B<image>][assistant:<image>][tool:T<image>]");
}

TEST(ChatMedia, MoveToTheUsersTurnInTheirOrder) {
  const ChatTemplate chat = showing("m.role == 'user'");
  EXPECT_EQ(render(chat, {message("system", {"S", "audio"}), message("user", {"A", "image"})}),
            "[system:S\n[audio attached below]][user:<audio>A<image>]");
  EXPECT_EQ(render(chat, {message("user", {"A"}), message("tool", {"image", "T"}), message("tool", {"audio"}),
                          message("assistant", {"B"})}),
            "[user:A][tool:[image attached below]\nT][tool:[audio attached "
            "below]][user:<image><audio>][assistant:B]");
}

TEST(ChatMedia, DoNotOvertakeOthersThatMove) {
  EXPECT_EQ(render(showing("m.role == 'user' or p.type == 'image'"),
                   {message("user", {"A"}), message("tool", {"audio"}), message("tool", {"image"})}),
            "[user:A][tool:[audio attached below]][tool:[image attached below]][user:<audio><image>]");
}

TEST(ChatMedia, AreNotFoldedBackIntoAResult) {
  const ChatTemplate chat = showing(
      "m.role == 'user'",
      "{{ raise_exception('No') if m.role == 'user' and not loop.first and loop.previtem.role == 'tool' }}");
  EXPECT_EQ(render(chat, {message("user", {"A"}), message("tool", {"image"})}),
            "[user:A][tool:[image attached below]][assistant:I have the result.][user:<image>]");
}

TEST(ChatMedia, WithoutAPlaceAreRefused) {
  EXPECT_TRUE(fails_with(
      [] {
        render(showing("p.type == 'image'"), {message("user", {"A", "audio"})});
      },
      {"messages[0] has audio", "no place"}));
  EXPECT_TRUE(fails_with(
      [] {
        render(showing("m.role == 'user'"), {message("user", {"A"}), message("assistant", {"image"})});
      },
      {"messages[1] has an image", "assistant's turn"}));
  const ChatTemplate printing = ChatTemplate::from_text("{{ messages }}", "");
  EXPECT_TRUE(fails_with([&] { render(printing, {message("user", {"image"})}); }, {"no place"}));
}

}  // namespace
}  // namespace treadle
