#include "text/reply/literal_reader.h"

#include <cctype>
#include <utility>

#include "core/json.h"
#include "core/utf8.h"

namespace treadle {
namespace {

constexpr size_t kMaxDepth = 128;

bool is_word_byte(char byte) {
  return !is_space(byte) && !contains(R"(,:={}[]()<"')", {&byte, 1});
}

bool is_json_number(std::string_view word) {
  const auto take = [&](std::string_view any) {
    const bool found = !word.empty() && contains(any, word.substr(0, 1));
    word.remove_prefix(found ? 1 : 0);
    return found;
  };
  const auto take_digits = [&] {
    bool any = false;
    while (take("0123456789")) any = true;
    return any;
  };
  take("-");
  if (!take("0") && !take_digits()) return false;
  if (take(".") && !take_digits()) return false;
  if (take("eE")) {
    take("+-");
    if (!take_digits()) return false;
  }
  return word.empty();
}

std::optional<std::string> word_as_json(std::string_view word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  return is_json_number(word) ? std::optional(std::string(word)) : std::nullopt;
}

size_t hex_digits_after(char letter) {
  return letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
}

}  // namespace

void append_escaped(std::string& json, char byte) {
  if (static_cast<unsigned char>(byte) >= ' ' && byte != '"' && byte != '\\') {
    json += byte;
    return;
  }
  std::string quoted;
  append_json_string(quoted, {&byte, 1});
  json.append(quoted, 1, quoted.size() - 2);
}

std::optional<std::string> literal_as_json(std::string_view text) {
  text = trimmed(text);
  if (auto word = word_as_json(text)) return word;
  LiteralReader reader;
  std::string json;
  Read read = Read::more;
  for (; read == Read::more && !text.empty(); text.remove_prefix(1)) read = reader.push(text[0], json);
  return read == Read::done && text.empty() ? std::optional(json) : std::nullopt;
}

Read LiteralReader::push(char byte, std::string& json) {
  const bool is_between = state_ <= State::comma;
  if (is_between && is_space(byte)) {
    if (!open_.empty()) gap_ += byte;
    return Read::more;
  }
  switch (state_) {
    case State::item:
      if (byte == open_.back().closer) return close(json);
      in_key_ = open_.back().has_keys;
      return begin(byte, json);
    case State::colon:
      if (byte != ':' && byte != '=') return Read::failed;
      json += std::exchange(gap_, {}) + ':';
      state_ = State::value;
      break;
    case State::value:
      in_key_ = false;
      return begin(byte, json);
    case State::comma:
      if (byte == open_.back().closer) return close(json);
      if (byte != ',') return Read::failed;
      gap_ += ',';
      state_ = State::item;
      break;
    case State::word:
      return read_word(byte, json);
    case State::string:
      read_string(byte, json);
      break;
    case State::escape:
      read_escape(byte, json);
      break;
    case State::raw_quote:
      piece_ += byte;
      if (!raw_quote_.starts_with(piece_)) return Read::failed;
      if (piece_ != raw_quote_) break;
      piece_.clear();
      json += '"';
      state_ = State::raw_string;
      break;
    case State::raw_string:
      read_raw_string(byte, json);
      break;
  }
  return Read::more;
}

Read LiteralReader::begin(char byte, std::string& json) {
  const size_t bracket = std::string_view("{[(").find(byte);
  const bool opens = bracket != std::string_view::npos;
  if (opens ? in_key_ || open_.size() == kMaxDepth : open_.empty()) return Read::failed;
  json += std::exchange(gap_, {});
  if (opens) {
    open_.push_back({"}])"[bracket], byte == '{' || (keywords_ && open_.empty())});
    json += open_.back().has_keys ? '{' : '[';
    state_ = State::item;
  } else if (byte == '"' || byte == '\'') {
    quote_ = byte;
    json += '"';
    state_ = State::string;
  } else if (raw_quote_.starts_with(byte) || is_word_byte(byte)) {
    piece_ = byte;
    state_ = is_word_byte(byte) ? State::word : State::raw_quote;
  } else {
    return Read::failed;
  }
  return Read::more;
}

Read LiteralReader::close(std::string& json) {
  std::erase(gap_, ',');
  json += std::exchange(gap_, {}) + (open_.back().has_keys ? '}' : ']');
  open_.pop_back();
  state_ = State::comma;
  return open_.empty() ? Read::done : Read::more;
}

Read LiteralReader::read_word(char byte, std::string& json) {
  if (is_word_byte(byte) || (in_key_ && byte == ' ')) {
    piece_ += byte;
    return Read::more;
  }
  if (const auto constant = in_key_ ? std::nullopt : word_as_json(piece_)) {
    json += *constant;
  } else {
    append_json_string(json, trimmed(piece_));
  }
  piece_.clear();
  end_scalar();
  return push(byte, json);
}

void LiteralReader::read_string(char byte, std::string& json) {
  if (byte == '\\') {
    state_ = State::escape;
  } else if (byte == quote_) {
    json += '"';
    end_scalar();
  } else {
    append_escaped(json, byte);
  }
}

void LiteralReader::read_escape(char byte, std::string& json) {
  const bool is_known = piece_.empty() ? contains(R"("'\/bfnrtxuU)", {&byte, 1})
                                       : std::isxdigit(static_cast<unsigned char>(byte)) != 0;
  if (!is_known) {  // As in Python, the backslash then stands for itself.
    json += "\\\\" + std::exchange(piece_, {});
    state_ = State::string;
    read_string(byte, json);
    return;
  }
  piece_ += byte;
  if (piece_.size() <= hex_digits_after(piece_[0])) return;
  if (piece_[0] == 'x' || piece_[0] == 'U') {
    const auto code = static_cast<char32_t>(std::stoul(piece_.substr(1), nullptr, 16));
    std::string character;
    append_utf8(character, code > 0x10FFFF || is_surrogate(code) ? kReplacementCharacter : code);
    for (const char part : character) append_escaped(json, part);
  } else {
    json += piece_ == "'" ? piece_ : '\\' + piece_;
  }
  piece_.clear();
  state_ = State::string;
}

void LiteralReader::read_raw_string(char byte, std::string& json) {
  piece_ += byte;
  for (; !raw_quote_.starts_with(piece_); piece_.erase(0, 1)) append_escaped(json, piece_[0]);
  if (piece_ != raw_quote_) return;
  piece_.clear();
  json += '"';
  end_scalar();
}

}  // namespace treadle
