#include "text/reply/call_parser.h"

#include <utility>

#include "core/utf8.h"

namespace treadle {
namespace {

constexpr size_t kLongestName = 256;
constexpr size_t kLongestHeader = 96;

}  // namespace

bool is_plain_name(std::string_view name) {
  return name.size() <= kLongestName && name.find_first_of(" \t\r\n<>[]{}()\"'`,") == std::string_view::npos;
}

CallParser::CallParser(const ToolFormat& format, const std::vector<Tool>& tools)
    : format_(&format),
      tools_(&tools),
      state_(format.section_open.empty() ? State::between : State::section) {}

Read CallParser::push(char byte, ToolCallDelta& delta) {
  unclaimed_ += byte;
  return read(byte, delta);
}

void CallParser::finish(bool is_deliberate, ToolCallDelta& delta) {
  if (in_call_ && is_deliberate) delta.complete = body_->finish(delta.arguments);
  if (has_calls_ && (state_ == State::between || state_ == State::call_close)) unclaimed_.clear();
}

Read CallParser::read(char byte, ToolCallDelta& delta) {
  switch (state_) {
    case State::section:
      return expect(byte, format_->section_open, State::between);
    case State::between:
      return read_between(byte, delta);
    case State::name:
      return read_name(byte, delta);
    case State::header:
      return read_header(byte);
    case State::body:
      return read_body(byte, delta);
    case State::call_close:
      break;
  }
  const Read result = expect(byte, format_->call_close, State::between);
  if (state_ == State::between) unclaimed_.clear();
  return result;
}

void CallParser::enter(State state) {
  seen_.clear();
  state_ = state == State::name && format_->has_name_in_body() ? State::body : state;
  if (state_ == State::body) body_ = CallBody::make(*format_, *tools_, std::exchange(name_, {}));
}

Read CallParser::expect(char byte, std::string_view marker, State next) {
  if (is_space(byte)) return Read::more;
  seen_ += byte;
  const Match match = match_loosely(seen_, marker);
  if (match == Match::whole) enter(next);
  return match == Match::no ? Read::failed : Read::more;
}

Read CallParser::read_between(char byte, ToolCallDelta& delta) {
  if (is_space(byte) || (has_calls_ && seen_.empty() && (byte == ',' || byte == ';'))) return Read::more;
  const Match end = has_calls_ ? match_loosely(seen_ + byte, format_->section_close) : Match::no;
  if (end == Match::whole) {
    unclaimed_.clear();
    return Read::done;
  }
  if (end == Match::partial) {
    seen_ += byte;
    return Read::more;
  }
  if (!format_->call_open.empty()) return expect(byte, format_->call_open, State::name);
  if (!seen_.empty()) return Read::failed;
  enter(State::name);
  return read(byte, delta);
}

Read CallParser::read_name(char byte, ToolCallDelta& delta) {
  if (name_.empty() && is_space(byte)) return Read::more;
  if (is_plain_name(name_ + byte)) {
    name_ += byte;
    return Read::more;
  }
  if (is_plain_name({&byte, 1})) return Read::failed;  // The name goes on, and is too long.
  if (format_->header == ToolFormat::Header::counter)
    name_ = name_.substr(0, name_.rfind(format_->header_text));
  if (name_.empty()) return Read::failed;
  enter(trimmed(format_->name_close).empty() ? State::body : State::header);
  return read(byte, delta);
}

Read CallParser::read_header(char byte) {
  if (format_->header == ToolFormat::Header::none) return expect(byte, format_->name_close, State::body);
  seen_ += byte;
  if (seen_.ends_with(format_->name_close)) enter(State::body);
  return seen_.size() > kLongestHeader ? Read::failed : Read::more;
}

Read CallParser::read_body(char byte, ToolCallDelta& delta) {
  std::string json;
  const Read result = body_->push(byte, json);
  if (!in_call_) {
    if (result == Read::failed) return result;
    if (json.empty()) return Read::more;
    if (format_->is_bare && find_tool(*tools_, body_->name()) == nullptr) return Read::failed;
    delta.name = body_->name();
    in_call_ = has_calls_ = true;
  }
  delta.complete = result == Read::done || (result == Read::failed && body_->finish(json));
  delta.arguments = std::move(json);
  // Whole characters are claimed, since a marker can go wrong in the middle of one.
  const size_t accepted = unclaimed_.size() - (result == Read::failed ? 1 : 0);
  unclaimed_.erase(0, valid_utf8_prefix(std::string_view(unclaimed_).substr(0, accepted)));
  if (!delta.complete) return result;
  in_call_ = false;
  const bool is_closed = format_->body == ToolFormat::Body::tags || format_->call_close.empty();
  enter(is_closed ? State::between : State::call_close);
  ToolCallDelta none;
  return result == Read::failed ? read(byte, none) : Read::more;
}

}  // namespace treadle
