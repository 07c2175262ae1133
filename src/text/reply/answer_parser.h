#pragma once

#include <optional>

#include "text/reply/call_parser.h"
#include "text/reply/reasoning_format.h"
#include "text/stop_matcher.h"

namespace treadle {

/// How one reply is to be read. With nothing set, it is all text.
struct ReplySyntax {
  std::optional<ReasoningFormat> reasoning;
  bool starts_in_reasoning = false;
  bool continues_answer = false;  ///< The prompt ends within the answer.
  bool splits_reasoning = true;

  std::vector<const ToolFormat*> call_formats;  ///< The first is the template's own.
  std::vector<Tool> tools;
  bool parallel_calls = true;
  bool recovers_calls = true;  ///< From the end of the reasoning, if no answer follows.
};

/// What some text adds to a reply. The calls have no ids.
struct ReplyDelta {
  std::string reasoning;
  std::string text;
  std::vector<ToolCallDelta> calls;

  /// Joins the parts of one call.
  void add(ToolCallDelta call);
};

/// Divides an answer into text and tool calls, a byte at a time. White space around calls is dropped, and
/// what only looked like a call is text.
class AnswerParser {
 public:
  /// The syntax must outlive the parser. Stop strings apply to the text alone.
  AnswerParser(const ReplySyntax& syntax, std::vector<std::string> stops, bool at_start);

  void push(char byte, ReplyDelta& delta);
  void finish(bool is_deliberate, ReplyDelta& delta);

  /// Whether a call or other markup may start with this byte.
  bool may_open(char byte) const;
  /// Nothing but white space has come since the start of the message.
  bool at_start() const { return at_start_ && held_.empty(); }
  void drop_held_space() { space_.clear(); }

  /// No more is read after a stop string, or after the last call that is allowed.
  bool has_ended() const { return has_all_calls_ || stop_string(); }
  std::optional<std::string_view> stop_string() const { return stops_.matched(); }
  bool has_only_complete_calls() const { return calls_ > 0 && calls_ == complete_calls_; }

 private:
  bool opens(const ToolFormat& format, char byte) const;
  /// These return bytes that must be read again.
  std::string read(char byte, ReplyDelta& delta);
  std::string read_possible_markup(char byte, ReplyDelta& delta);
  std::string give_up_markup(ReplyDelta& delta);

  void read_all(std::string bytes, ReplyDelta& delta);
  void add_text(char byte, ReplyDelta& delta);
  void add_call(ToolCallDelta call, ReplyDelta& delta);

  const ReplySyntax* syntax_;
  StopMatcher stops_;
  std::vector<std::string_view> silent_;
  bool at_start_;
  bool after_call_ = false;
  std::string space_;                   ///< Held, since markup may follow.
  std::string held_;                    ///< Possibly the start of markup.
  std::vector<CallParser> candidates_;  ///< The formats that `held_` still fits.
  std::optional<CallParser> run_;       ///< The one that has found a call.
  size_t calls_ = 0;
  size_t complete_calls_ = 0;
  bool has_all_calls_ = false;
};

}  // namespace treadle
