#include "text/jinja/lexer.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/numbers.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

using Kind = Token::Kind;

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

/// Jinja reads every line ending as "\n", and drops the last one.
std::string normalise_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view name) : source_(source), name_(name) {}

  std::vector<Token> run() {
    for (size_t tag = find_tag(); tag != kNowhere; tag = find_tag()) {
      const char kind = source_[tag + 1];
      const bool raw = is_bare_tag(tag, "raw");
      text_before(tag);
      if (kind == '#') {
        comment();
      } else if (raw) {
        raw_block();
      } else {
        expression_tag(kind == '{' ? "{{" : "{%", kind == '{' ? "}}" : "%}");
      }
    }
    if (at_ < source_.size()) emit(Kind::text, source_.substr(at_), source_.size());
    emit(Kind::end, "", source_.size());
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void error(std::string_view message) const { fail_at(name_, line_, message); }

  bool is_one_of(size_t offset, std::string_view choices) const {
    return offset < source_.size() && choices.find(source_[offset]) != kNowhere;
  }

  size_t skip_any(size_t offset, std::string_view choices) const {
    return std::min(source_.find_first_not_of(choices, offset), source_.size());
  }

  void move_to(size_t offset) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + offset, '\n'));
    at_ = offset;
  }

  void emit(Kind kind, std::string_view text, size_t end) {
    tokens_.push_back({kind, std::string(text), line_});
    move_to(end);
  }

  size_t find_tag() const {
    size_t brace = source_.find('{', at_);
    while (brace != kNowhere && !is_one_of(brace + 1, "{%#")) brace = source_.find('{', brace + 1);
    return brace;
  }

  size_t after_opener(size_t tag) const { return tag + (is_one_of(tag + 2, "+-") ? 3 : 2); }

  /// Whether the tag at this offset is a statement that holds only `word`.
  bool is_bare_tag(size_t tag, std::string_view word) const {
    const size_t start = skip_forward(source_, after_opener(tag), is_space);
    if (source_[tag + 1] != '%' || source_.substr(start, word.size()) != word) return false;
    const size_t end = skip_forward(source_, start + word.size(), is_space);
    return source_.substr(is_one_of(end, "+-") ? end + 1 : end, 2) == "%}";
  }

  /// Emits the text up to a tag, and steps over the tag's opener.
  void text_before(size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    if (is_one_of(tag + 2, "-")) {
      text = text.substr(0, skip_backward(text, text.size(), is_space));
    } else if (!is_one_of(tag + 2, "+") && source_[tag + 1] != '{') {
      const size_t end =
          skip_backward(text, text.size(), [](char32_t c) { return c != '\n' && is_space(c); });
      if (at_ + end == 0 || source_[at_ + end - 1] == '\n') text = text.substr(0, end);
    }
    if (!text.empty()) emit(Kind::text, text, at_);
    move_to(after_opener(tag));
  }

  /// Steps over the closer at this offset, and over the white space that it trims.
  void close_tag(size_t closer, bool trims_newline) {
    const char sign = closer > at_ ? source_[closer - 1] : ' ';
    size_t end = closer + 2;
    if (sign == '-') end = skip_forward(source_, end, is_space);
    if (sign != '+' && trims_newline && is_one_of(end, "\n")) ++end;
    move_to(end);
  }

  void comment() {
    const size_t closer = source_.find("#}", at_);
    if (closer == kNowhere) error("the comment is not closed");
    close_tag(closer, true);
  }

  void raw_block() {
    close_tag(source_.find("%}", at_), false);
    size_t tag = source_.find("{%", at_);
    while (tag != kNowhere && !is_bare_tag(tag, "endraw")) tag = source_.find("{%", tag + 2);
    if (tag == kNowhere) error("'raw' has no 'endraw'");
    text_before(tag);
    close_tag(source_.find("%}", at_), true);
  }

  void expression_tag(std::string_view opener, std::string_view closer) {
    const int first_line = line_;
    emit(Kind::symbol, opener, at_);
    open_brackets_ = 0;
    while (true) {
      move_to(skip_forward(source_, at_, is_space));
      if (at_ == source_.size()) fail_at(name_, first_line, fmt::format("'{}' has no '{}'", opener, closer));
      const size_t end = is_one_of(at_, opener == "{%" ? "+-" : "-") ? at_ + 1 : at_;
      if ((open_brackets_ <= 0 || opener == "{%") && source_.substr(end, 2) == closer) {
        emit(Kind::symbol, closer, at_);
        close_tag(end, opener == "{%");
        return;
      }
      expression_token();
    }
  }

  void expression_token() {
    if (is_one_of(at_, kDigits)) {
      number();
    } else if (is_one_of(at_, "'\"")) {
      string();
    } else if (const size_t end = skip_forward(source_, at_, is_word); end > at_) {
      emit(Kind::name, source_.substr(at_, end - at_), end);
    } else {
      symbol();
    }
  }

  void symbol() {
    constexpr auto kPairs = std::to_array<std::string_view>({"//", "**", "==", "!=", "<=", ">="});
    const bool pair = std::find(kPairs.begin(), kPairs.end(), source_.substr(at_, 2)) != kPairs.end();
    const size_t end = pair ? at_ + 2 : next_character(source_, at_);
    if (is_one_of(at_, "([{")) ++open_brackets_;
    if (is_one_of(at_, ")]}")) --open_brackets_;
    emit(Kind::symbol, source_.substr(at_, end - at_), end);
  }

  void number() {
    const auto digits_from = [&](size_t offset) { return skip_any(offset, "0123456789_"); };
    const bool prefixed = source_[at_] == '0' && is_one_of(at_ + 1, "bBoOxX");
    const size_t whole_end = prefixed ? skip_forward(source_, at_, is_word) : digits_from(at_);
    size_t end = whole_end;
    if (!prefixed && source_[at_ - 1] != '.') {  // rows.0.1 holds two indices
      if (is_one_of(end, ".") && is_one_of(end + 1, kDigits)) end = digits_from(end + 1);
      const size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
      if (is_one_of(end, "eE") && is_one_of(exponent, kDigits)) end = digits_from(exponent);
    }
    emit(end == whole_end ? Kind::integer : Kind::real, source_.substr(at_, end - at_), end);
  }

  void string() {
    std::string value;
    size_t offset = at_ + 1;
    while (offset < source_.size() && source_[offset] != source_[at_]) {
      if (source_[offset] == '\\' && offset + 1 < source_.size()) {
        offset = escape(offset + 1, value);
      } else {
        value += source_[offset++];
      }
    }
    if (offset == source_.size()) error("the string is not closed");
    emit(Kind::string, value, offset + 1);
  }

  char32_t hex_escape(size_t offset, size_t digits) const {
    if (skip_any(offset, kHexDigits) < offset + digits) error("an escape in the string is cut short");
    return static_cast<char32_t>(parse_integer(source_.substr(offset, digits), 16).value_or(0));
  }

  /// Appends what the escape whose letter is at `offset` stands for, and returns its end.
  size_t escape(size_t offset, std::string& out) const {
    const char letter = source_[offset];
    size_t end = offset + 1;
    if (const size_t simple = std::string_view("\\'\"abfnrtv").find(letter); simple != kNowhere) {
      out += "\\'\"\a\b\f\n\r\t\v"[simple];
    } else if (const size_t width = std::string_view("xuU").find(letter); width != kNowhere) {
      char32_t character = hex_escape(end, size_t{2} << width);
      end += size_t{2} << width;
      if (is_surrogate(character) && source_.substr(end, 2) == "\\u") {
        const char32_t joined = join_surrogates(character, hex_escape(end + 2, 4));
        if (joined != 0) character = joined;
        end += 6;
      }
      if (is_surrogate(character) || character > 0x10FFFF)
        error("an escape in the string is not a character");
      append_utf8(out, character);
    } else if (is_one_of(offset, "01234567")) {
      end = std::min(skip_any(offset, "01234567"), offset + 3);
      append_utf8(out,
                  static_cast<char32_t>(parse_integer(source_.substr(offset, end - offset), 8).value_or(0)));
    } else if (letter != '\n') {
      out += {'\\', letter};
    }
    return end;
  }

  std::string_view source_;
  std::string_view name_;
  size_t at_ = 0;
  int line_ = 1;
  int open_brackets_ = 0;  ///< Inside brackets, "}}" is two closing braces.
  std::vector<Token> tokens_;
};

}  // namespace

void fail_at(std::string_view name, int line, std::string_view message) {
  constexpr int64_t kLongestMessage = 1000;
  std::string text(message.substr(0, character_offset(message, kLongestMessage)));
  std::replace_if(
      text.begin(), text.end(), [](unsigned char byte) { return byte < ' '; }, ' ');
  fail("{}:{}: {}", name, line, text);
}

Tokens::Tokens(std::string_view source, std::string name)
    : name_(std::move(name)), tokens_(Lexer(normalise_newlines(source), name_).run()) {}

const Token& Tokens::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& Tokens::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool Tokens::at(std::string_view spelling, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Kind::symbol || token.kind == Kind::name) && token.text == spelling;
}

bool Tokens::at_any(std::initializer_list<std::string_view> spellings) const {
  return std::any_of(spellings.begin(), spellings.end(),
                     [&](std::string_view spelling) { return at(spelling); });
}

bool Tokens::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  next();
  return true;
}

void Tokens::expect(std::string_view spelling) {
  if (!accept(spelling)) fail_expected(fmt::format("'{}'", spelling));
}

const std::string& Tokens::expect_name() {
  if (peek().kind != Kind::name) fail_expected("a name");
  return next().text;
}

void Tokens::fail_here(std::string_view message) const {
  fail_at(name_, line(), message);
}

void Tokens::fail_expected(std::string_view expected) const {
  const std::string found = peek().kind == Kind::end ? "the end of the template" : "'" + peek().text + "'";
  fail_here(fmt::format("expected {}, found {}", expected, found));
}

}  // namespace treadle::jinja
