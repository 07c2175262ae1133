#include "text/tokenizer/pattern_syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "core/error.h"
#include "core/utf8.h"
#include "text/tokenizer/unicode.h"

namespace treadle::tokenizer {
namespace {

constexpr int kMaxClassNesting = 32;
constexpr std::string_view kWhitespace = R"(\t-\r\x85\p{Z})";  // PCRE2's own \s also has U+180E
constexpr std::string_view kDigits = "0123456789";

/// A set of characters. PCRE2's classes neither nest nor intersect, so what does not fit between one pair of
/// brackets is kept as expressions that each match one character.
struct CharacterSet {
  std::string listed;
  std::vector<std::string> expressions;

  void add(const CharacterSet& other) {
    listed += other.listed;
    expressions.insert(expressions.end(), other.expressions.begin(), other.expressions.end());
  }

  std::string expression() const {
    if (expressions.empty()) return listed.empty() ? "(?!)" : fmt::format("[{}]", listed);
    if (listed.empty() && expressions.size() == 1) return expressions[0];
    std::string choices = CharacterSet{listed}.expression();
    for (const std::string& choice : expressions) choices += "|" + choice;
    return fmt::format("(?>{})", choices);
  }

  CharacterSet complement() const {
    if (expressions.empty()) return {.expressions = {fmt::format("[^{}]", listed)}};
    return {.expressions = {fmt::format("(?:(?!{})(?s:.))", expression())}};
  }

  CharacterSet intersection(const CharacterSet& other) const {
    return {.expressions = {fmt::format("(?:(?={}){})", expression(), other.expression())}};
  }
};

/// A general category such as L or Lu, with the characters that an older PCRE2 does not know.
CharacterSet category(std::string_view name) {
  CharacterSet set{fmt::format("\\p{{{}}}", name)};
  for (const CategoryRange& range : recent_characters()) {
    if (!range.category.starts_with(name)) continue;
    set.listed += fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", uint32_t{range.first}, uint32_t{range.last});
  }
  return set;
}

CharacterSet property(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kLongNames[] = {
      {"Letter", "L"},      {"Mark", "M"},   {"Number", "N"},
      {"Punctuation", "P"}, {"Symbol", "S"}, {"Separator", "Z"}};
  for (const auto& [long_name, short_name] : kLongNames) {
    if (name == long_name) return category(short_name);
  }
  if (name.size() <= 2) return category(name);
  // To PCRE2 a bare script name includes the punctuation that the script shares with others.
  if (name == "Han") return {R"(\p{sc:Han}\x{2B739}\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})"};
  constexpr std::string_view kScripts[] = {"Arabic", "Bengali", "Bopomofo", "Cyrillic", "Devanagari",
                                           "Greek",  "Hangul",  "Hebrew",   "Hiragana", "Katakana",
                                           "Latin",  "Myanmar", "Tamil",    "Thai"};
  const bool is_script = std::ranges::find(kScripts, name) != std::end(kScripts);
  return {fmt::format("\\p{{{}{}}}", is_script ? "sc:" : "", name)};
}

CharacterSet word_characters(bool in_class) {
  CharacterSet set{R"(\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})"};
  for (const std::string_view name : {"L", "M", "Nd", "Nl", "Pc"}) set.add(category(name));
  // Outside a class, Oniguruma consults a Latin-1 table that counts superscripts and fractions.
  if (!in_class) set.listed += R"(\xB2\xB3\xB9\xBC-\xBE)";
  return set;
}

/// In Oniguruma these follow Unicode's derived properties.
CharacterSet posix_class(std::string_view name) {
  if (name == "alpha") return {R"(\p{Alphabetic})"};
  if (name == "alnum") return {R"(\p{Alphabetic}\p{Nd})"};
  if (name == "upper") return {R"(\p{Uppercase})"};
  if (name == "lower") return {R"(\p{Lowercase})"};
  if (name == "punct") return {R"(\p{P}\p{S})"};
  if (name == "space") return {std::string(kWhitespace)};
  return {fmt::format("[:{}:]", name)};
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string translate() {
    std::vector<size_t> open_groups;
    while (!rest_.empty()) {
      if (interval()) continue;
      if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?') {
        out_ += take(1);
      } else if (consume("(")) {
        open_groups.push_back(out_.size());
        out_ += group_opening();
      } else if (!open_groups.empty() && consume(")")) {
        out_ += ')';
        atom_start_ = open_groups.back();
        open_groups.pop_back();
      } else {
        atom_start_ = out_.size();
        out_ += atom();
      }
    }
    return out_;
  }

 private:
  std::string take(size_t length) {
    std::string taken(rest_.substr(0, length));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string take_any_of(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }
  std::string take_character() { return rest_.empty() ? "" : take(decode_utf8(rest_).length); }

  std::string take_until(std::string_view closing) {
    std::string taken = take(rest_.find(closing));
    if (!consume(closing)) fail("missing {}", closing);
    return taken;
  }

  bool consume(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  /// In Oniguruma the flag m lets the dot match a newline.
  std::string group_opening() {
    if (!consume("?")) return "(";
    std::string flags = take_any_of("imx-");
    std::ranges::replace(flags, 'm', 's');
    return "(?" + flags;
  }

  /// Oniguruma has `{,n}`, and reads `{n,m}+` and `{n}?` as one repeat of another.
  bool interval() {
    const std::string_view start = rest_;
    if (!consume("{")) return false;
    const std::string least = take_any_of(kDigits);
    const bool is_range = consume(",");
    const std::string most = take_any_of(kDigits);
    if (!consume("}") || (least.empty() && most.empty())) {
      rest_ = start;
      return false;
    }
    out_ += fmt::format("{{{}{}{}}}", least.empty() ? "0" : least, is_range ? "," : "", most);
    if (rest_.starts_with('+') || (!is_range && rest_.starts_with('?'))) {
      out_.insert(atom_start_, "(?:");
      out_ += ')';
    }
    return true;
  }

  std::string atom() {
    if (consume("[")) return bracketed(0).expression();
    if (const auto set = escaped_set(false)) return set->expression();
    if (const bool boundary = consume("\\b"); boundary || consume("\\B")) {
      return fmt::format("(?(?<={0})(?{1}{0})|(?{2}{0}))", word_characters(false).expression(),
                         boundary ? '!' : '=', boundary ? '=' : '!');
    }
    return character();
  }

  std::string character() {
    if (!consume("\\")) return take_character();
    if (consume("u")) return fmt::format("\\x{{{}}}", take(4));
    if (consume("x{")) return fmt::format("\\x{{{}}}", take_until("}"));
    if (consume("x"))
      return fmt::format("\\x{{{}}}",
                         take(std::min<size_t>(2, rest_.find_first_not_of("0123456789ABCDEFabcdef"))));
    if (consume("v")) return "\\x0B";
    return "\\" + take_character();
  }

  /// An escape that stands for many characters. Its capital form is the complement.
  std::optional<CharacterSet> escaped_set(bool in_class) {
    constexpr std::string_view kLetters = "sdhwpSDHWP";
    if (rest_.size() < 2 || rest_[0] != '\\' || kLetters.find(rest_[1]) == std::string_view::npos) {
      return std::nullopt;
    }
    const char letter = take(2)[1];
    bool negated = letter < 'a';
    CharacterSet set;
    switch (letter | 0x20) {
      case 's':
        set = {std::string(kWhitespace)};
        break;
      case 'd':
        set = category("Nd");
        break;
      case 'h':
        set = {"0-9A-Fa-f"};
        break;
      case 'w':
        set = word_characters(in_class);
        break;
      default:
        const bool braced = consume("{");
        if (braced && consume("^")) negated = !negated;
        set = property(braced ? take_until("}") : take_character());
    }
    return negated ? set.complement() : set;
  }

  /// A class, after its opening bracket.
  CharacterSet bracketed(int depth) {
    if (depth > kMaxClassNesting) fail("character classes nest too deeply");
    const bool negated = consume("^");
    CharacterSet set{consume("]") ? "\\]" : ""};
    set.add(class_members(depth));
    while (consume("&&")) set = set.intersection(class_members(depth));
    if (!consume("]")) fail("missing ]");
    return negated ? set.complement() : set;
  }

  CharacterSet class_members(int depth) {
    CharacterSet set;
    while (!rest_.empty() && !rest_.starts_with(']') && !rest_.starts_with("&&")) {
      if (consume("[:")) {
        set.add(posix_class(take_until(":]")));
      } else if (consume("[")) {
        set.add(bracketed(depth + 1));
      } else if (const auto escaped = escaped_set(true)) {
        set.add(*escaped);
      } else {
        set.listed += class_character();
        if (!rest_.starts_with("-]") && consume("-")) set.listed += "-" + class_character();
      }
    }
    return set;
  }

  /// Escapes what would mean something else once lists are joined.
  std::string class_character() {
    const std::string text = character();
    return text.size() == 1 && std::string_view("-^:.=").find(text[0]) != std::string_view::npos ? "\\" + text
                                                                                                 : text;
  }

  std::string_view rest_;
  std::string out_;
  size_t atom_start_ = 0;  ///< Where in `out_` the thing that a repeat would apply to starts.
};

}  // namespace

std::string to_pcre2_syntax(std::string_view pattern) {
  return Translator(pattern).translate();
}

}  // namespace treadle::tokenizer
