#include "text/chat_survey.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/function_ref.h"
#include "text/reply/markers.h"

namespace treadle {
namespace {

using probe::holds;
using probe::kWord;
using probe::message_from;
using probe::Rendered;

constexpr std::array<std::string_view, 7> kEfforts = {"none", "minimal", "low", "medium",
                                                      "high", "xhigh",   "max"};
constexpr int kLow = 2;
constexpr int kMedium = 3;
constexpr int kHigh = 4;

// A conversation is written with a letter for each message: system, developer, user, assistant, a call, and a
// tool's result. A capital is a call with text (T), with reasoning (R) or with both (B), or two calls (P).
// The words in the messages are numbered, and a good rendering shows them all in order.
class Script {
 public:
  explicit Script(std::string_view letters, std::string_view call_id = probe::kCallId) : id_(call_id) {
    for (const char letter : letters) add(letter);
  }

  bool is_shown_by(const Rendered& text) const {
    size_t at = text ? 0 : std::string::npos;
    for (int index = 0; index < words_ && at != std::string::npos; ++index) at = text->find(word(index), at);
    return at != std::string::npos;
  }

  /// For where templates rightly differ in their order.
  bool is_all_in(const Rendered& text) const {
    for (int index = 0; index < words_; ++index) {
      if (!holds(text, word(index))) return false;
    }
    return true;
  }

  Json messages = Json::array();

 private:
  static std::string word(int index) { return fmt::format("{}{}", kWord, index); }
  std::string next_word() { return word(words_++); }
  Json next_call(std::string_view id) { return probe::call(Json::object({{"key", next_word()}}), id); }

  void add(char letter) {
    constexpr std::array<std::string_view, 4> kRoles = {"system", "developer", "user", "assistant"};
    const size_t role = std::string_view("sdua").find(letter);
    if (role < kRoles.size()) return messages.push_back(message_from(kRoles[role], next_word()));
    if (letter == 't') return messages.push_back(probe::result(next_word(), id_));

    const Json reasoning = letter == 'R' || letter == 'B' ? Json(next_word()) : Json();
    const Json text = letter == 'T' || letter == 'B' ? Json(next_word()) : Json();
    Json call = next_call(id_);
    call.set("reasoning_content", reasoning);
    call.set("content", text);
    if (letter == 'P') call.find("tool_calls")->push_back(next_call("call00002")["tool_calls"].as_array()[0]);
    messages.push_back(call);
    if (letter == 'P') messages.push_back(probe::result(next_word(), "call00002"));
  }

  std::string_view id_;
  int words_ = 0;
};

std::string without_spaces(std::string text) {
  std::erase_if(text, is_space);
  return text;
}

class Survey {
 public:
  Survey(const ProbeRenderer& render, std::string_view source) : render_(render), source_(source) {}

  ChatRepairs run(std::string_view tool_parser_type) {
    survey_turns();
    repairs_.reasoning_format = find_reasoning_format();
    survey_tools(tool_parser_type);
    survey_late_instructions();
    return repairs_;
  }

 private:
  Rendered render(const Json& messages, const Json& tools) const {
    return render_(repairs_.apply(messages, tools), tools, nullptr);
  }

  /// Some templates fail without tools, and some lose a system message only with them.
  Rendered render(const Json& messages) const {
    const Rendered with_tools = render(messages, probe::tools());
    return with_tools ? with_tools : render(messages, nullptr);
  }

  bool shows(std::string_view letters) const {
    const Script script(letters);
    return script.is_shown_by(render(script.messages));
  }

  bool shows_all(std::string_view letters) const {
    const Script script(letters);
    return script.is_all_in(render(script.messages));
  }

  /// Returns whether the template now renders rightly.
  static bool repair_unless(bool& repair, FunctionRef<bool()> is_right) {
    if (is_right()) return true;
    repair = true;
    repair = is_right();
    return repair;
  }

  void survey_turns() {
    repair_unless(repairs_.join_users, [&] { return shows("uu"); });
    repair_unless(repairs_.join_assistants, [&] { return shows("uaau"); });
    repair_unless(repairs_.open_with_user, [&] { return shows("au"); });
    repair_unless(repairs_.system_as_user, [&] { return shows_all("su"); });
    repair_unless(repairs_.join_systems, [&] { return shows_all("ssu"); });
    repair_unless(repairs_.join_developers,
                  [&] { return shows_all("sdu") && shows_all("ddu") && shows_all("dsu"); });
  }

  void survey_late_instructions() {
    const bool shows_tools = shows("uct");
    const auto keeps_in_place = [&](char role) {
      const std::string late(1, role);
      return shows("ua" + late + "u") && shows("uau" + late) && shows_all("sua" + late + "u") &&
             (!shows_tools || shows("uct" + late));
    };
    repair_unless(repairs_.fold_systems, [&] { return keeps_in_place('s'); });
    repair_unless(repairs_.fold_developers, [&] { return keeps_in_place('d'); });
  }

  void survey_tools(std::string_view tool_parser_type) {
    const auto lists_tools = [&] {
      return std::ranges::all_of(std::array{"u", "su"}, [&](const char* letters) {
        return holds(render(Script(letters).messages, probe::tools("Zq7Tool")), "Zq7Tool");
      });
    };
    const Rendered call = render(probe::tool_exchange(Json::object({{"key", 7007}})));
    const bool writes_calls = holds(call, "7007");
    const auto named =
        tool_parser_type.empty() ? std::vector<const ToolFormat*>() : tool_formats_named(tool_parser_type);
    const ToolFormat* format = writes_calls ? format_written_in(*call) : nullptr;
    if (format == nullptr) format = format_hinted();
    if (!named.empty() && std::ranges::find(named, format) == named.end()) format = named[0];
    if (format == nullptr && !writes_calls) format = tool_formats_named("json_tools")[0];
    repairs_.tool_format = format;

    if (format != nullptr) {
      repair_unless(repairs_.describe_tools, lists_tools);
      repairs_.calls_as_text = !writes_calls;
    }
    repair_unless(repairs_.results_as_user, [&] { return shows("uct"); });
    survey_calls();
  }

  void survey_calls() {
    const Script long_id("uct", "call_0123456789abcdefghijklmn");
    repair_unless(repairs_.short_ids, [&] { return render(long_id.messages).has_value(); });
    repair_unless(repairs_.one_call_a_turn, [&] { return shows_all("uPt"); });
    repair_unless(repairs_.fold_user_after_result, [&] { return shows("uctu") && shows("uctuau"); });
    const bool shows_text = repair_unless(
        repairs_.text_before_calls, [&] { return shows_all("uTt") && render(Script("uTtau").messages); });
    if (repairs_.reasoning_format)
      repair_unless(repairs_.reasoning_as_text, [&] { return shows_all("uRtct"); });
    repair_unless(repairs_.text_as_reasoning, [&] { return render(Script("uBt").messages).has_value(); });
    repairs_.loses_text_beside_calls = !shows_text && shows("uct");
  }

  /// The format that writes the probe's call as the template does, if need be apart from white space.
  static const ToolFormat* format_written_in(const std::string& text) {
    const WrittenCall call{std::string(probe::kCallId), "find", Json::object({{"key", 7007}})};
    const std::string squeezed = without_spaces(text);
    const ToolFormat* found = nullptr;
    for (const ToolFormat& format : tool_formats()) {
      std::string start = write_calls(format, {&call, 1});
      start.resize(start.find("7007"));
      if (found != nullptr && format.name != found->name) continue;
      if (contains(text, start)) return &format;
      if (found == nullptr && contains(squeezed, without_spaces(start))) found = &format;
    }
    return found;
  }

  const ToolFormat* format_hinted() const {
    for (const ToolFormat& format : tool_formats()) {
      if (!format.hint.empty() && contains(source_, format.hint)) return &format;
    }
    return nullptr;
  }

  std::optional<ReasoningFormat> find_reasoning_format() const {
    if (auto known = ReasoningFormat::mentioned_in(source_)) return known;
    Json answer = message_from("assistant", "Zq7Answer");
    answer.set("reasoning_content", kWord);
    const std::string text = render(Json::array({message_from("user", "Why?"), answer})).value_or("");
    const size_t reasoning = text.find(kWord);
    const size_t end = text.find("Zq7Answer", reasoning);
    if (end == std::string::npos) return std::nullopt;
    return ReasoningFormat::between(text.substr(0, reasoning),
                                    text.substr(0, end).substr(reasoning + kWord.size()));
  }

  const ProbeRenderer& render_;
  std::string_view source_;
  ChatRepairs repairs_;
};

}  // namespace

ChatRepairs survey_template(const ProbeRenderer& render, std::string_view source,
                            std::string_view tool_parser_type) {
  return Survey(render, source).run(tool_parser_type);
}

int effort_level(std::string_view effort) {
  const auto* found = std::ranges::find(kEfforts, effort);
  if (found == kEfforts.end())
    fail("reasoning_effort is \"{}\", but must be none, minimal, low, medium, high, xhigh or max", effort);
  return static_cast<int>(found - kEfforts.begin());
}

std::optional<bool> wants_thinking(std::optional<bool> enabled, std::string_view effort) {
  return enabled || effort.empty() ? enabled : effort != "none";
}

ThinkingControls::ThinkingControls(const ProbeRenderer& render) {
  const Json question = Script("u").messages;
  const auto with = [&](const std::string& name, const Json& value) {
    return render(question, nullptr, Json::object({{"enable_thinking", true}, {name, value}}));
  };
  for (const char* name : {"thinking", "reasoning"}) {
    if (with(name, true) != with(name, false)) switches_.emplace_back(name);
  }
  if (holds(with("reasoning_strength", kWord), kWord)) effort_variable_ = "reasoning_strength";
  // A template that prints any effort cannot say which ones its model knows; these three are the usual ones.
  const Rendered nonsense = with(effort_variable_, kWord);
  if (holds(nonsense, kWord)) levels_ = {kLow, kMedium, kHigh};
  for (int level = 0; !nonsense && level < std::ssize(kEfforts); ++level) {
    if (with(effort_variable_, kEfforts[level])) levels_.push_back(level);
  }
}

Json ThinkingControls::variables(std::optional<bool> enabled, std::string_view effort) const {
  Json variables = Json::object();
  if (const std::optional<bool> wanted = wants_thinking(enabled, effort)) {
    for (const std::string& name : switches_) variables.set(name, *wanted);
  }
  if (effort.empty()) return variables;
  int level = effort_level(effort);
  // Of two levels that are equally near, the higher one.
  const auto distance = [&](int known) { return std::abs(4 * (known - level) - 1); };
  if (!levels_.empty()) level = std::ranges::min(levels_, {}, distance);
  variables.set(effort_variable_, kEfforts[level]);
  return variables;
}

}  // namespace treadle
