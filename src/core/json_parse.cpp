#include <algorithm>
#include <charconv>
#include <limits>

#include "core/error.h"
#include "core/json.h"
#include "core/utf8.h"

namespace treadle {
namespace {

constexpr int kMaxNesting = 256;
// A value of three bytes, such as an empty object, takes eighty in memory.
constexpr int kMostValues = 4'000'000;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Parser {
 public:
  Parser(std::string_view text, std::string_view source) : text_(text), source_(source) {}

  Json document() {
    consume("\xEF\xBB\xBF");
    Json result = value(0);
    skip_space();
    if (at_ < text_.size()) error("unexpected text after the value");
    return result;
  }

 private:
  [[noreturn]] void error(std::string_view problem) const {
    const std::string_view before = text_.substr(0, at_);
    const size_t line = 1 + std::count(before.begin(), before.end(), '\n');
    const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    fail("{}: invalid JSON at line {}, column {}: {}", source_, line, column,
         at_ >= text_.size() ? "the text ends too early" : problem);
  }

  char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  void skip_space() {
    while (peek() == ' ' || peek() == '\n' || peek() == '\r' || peek() == '\t') ++at_;
  }

  bool consume(std::string_view word) {
    if (!text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  bool consume_after_space(char mark) {
    skip_space();
    if (peek() != mark) return false;
    ++at_;
    return true;
  }

  Json value(int depth) {
    if (depth > kMaxNesting) error(fmt::format("nested more than {} levels deep", kMaxNesting));
    if (++values_ > kMostValues) fail("{} has more than {} values", source_, kMostValues);
    if (consume_after_space('"')) return string();
    if (consume_after_space('{')) return object(depth);
    if (consume_after_space('[')) return array(depth);
    if (consume("true")) return true;
    if (consume("false")) return false;
    if (consume("null")) return {};
    if (consume("NaN")) return std::numeric_limits<double>::quiet_NaN();
    if (consume("Infinity")) return kInfinity;
    if (consume("-Infinity")) return -kInfinity;
    return number();
  }

  Json object(int depth) {
    Json result = Json::object();
    if (consume_after_space('}')) return result;
    do {
      if (!consume_after_space('"')) error("expected a key in double quotes");
      std::string key = string();
      if (!consume_after_space(':')) error("expected ':' after the key");
      result.set(std::move(key), value(depth + 1));
    } while (consume_after_space(','));
    if (!consume_after_space('}')) error("expected ',' or '}'");
    return result;
  }

  Json array(int depth) {
    Json::Array items;
    if (consume_after_space(']')) return items;
    items.reserve(2);  // a tokenizer's merges are 150,000 pairs
    do {
      items.push_back(value(depth + 1));
    } while (consume_after_space(','));
    if (!consume_after_space(']')) error("expected ',' or ']'");
    return items;
  }

  void digits() {
    const size_t start = at_;
    while (peek() >= '0' && peek() <= '9') ++at_;
    if (at_ == start) error("expected a value");
  }

  Json number() {
    const char* first = text_.data() + at_;
    const bool negative = consume("-");
    if (!consume("0")) digits();
    const size_t integer_end = at_;
    if (consume(".")) digits();
    bool negative_exponent = false;
    if (consume("e") || consume("E")) {
      negative_exponent = !consume("+") && consume("-");
      digits();
    }
    const char* last = text_.data() + at_;
    int64_t integer = 0;
    if (at_ == integer_end && std::from_chars(first, last, integer).ec == std::errc()) return integer;
    double real = 0;
    if (std::from_chars(first, last, real).ec == std::errc()) return real;
    const double out_of_range = negative_exponent ? 0.0 : kInfinity;
    return negative ? -out_of_range : out_of_range;
  }

  char32_t hex_unit() {
    const std::string_view hex = text_.substr(at_, 4);
    uint32_t unit = 0;
    if (std::from_chars(hex.data(), hex.data() + hex.size(), unit, 16).ptr - hex.data() != 4) {
      error("expected four hex digits after \\u");
    }
    at_ += 4;
    return unit;
  }

  /// Half a surrogate pair becomes U+FFFD: JavaScript clients send these when they cut a string.
  char32_t escaped_code_point() {
    const char32_t unit = hex_unit();
    if (!is_surrogate(unit)) return unit;
    const size_t after_first = at_;
    if (consume("\\u")) {
      if (const char32_t joined = join_surrogates(unit, hex_unit())) return joined;
    }
    at_ = after_first;
    return kReplacementCharacter;
  }

  void escape(std::string& out) {
    constexpr std::string_view kLetters = "\"\\/bfnrt";
    constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
    if (consume("u")) return append_utf8(out, escaped_code_point());
    const size_t index = kLetters.find(peek());
    if (index == std::string_view::npos) error("unknown escape in a string");
    out += kMeanings[index];
    ++at_;
  }

  std::string string() {
    std::string out;
    for (;;) {
      const size_t start = at_;
      while (static_cast<unsigned char>(peek()) >= ' ' && peek() != '"' && peek() != '\\') ++at_;
      const std::string_view run = text_.substr(start, at_ - start);
      if (const size_t valid = valid_utf8_prefix(run); valid != run.size()) {
        at_ = start + valid;
        error("a string is not valid UTF-8");
      }
      out += run;
      if (consume("\"")) return out;
      if (!consume("\\")) error("a control character in a string must be escaped");
      escape(out);
    }
  }

  std::string_view text_;
  std::string_view source_;
  size_t at_ = 0;
  int values_ = 0;
};

}  // namespace

Json Json::parse(std::string_view text, std::string_view source) {
  return Parser(text, source).document();
}

}  // namespace treadle
