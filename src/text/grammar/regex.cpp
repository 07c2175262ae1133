#include "text/grammar/regex.h"

#include <algorithm>
#include <charconv>

#include "core/utf8.h"
#include "text/grammar/grammar.h"

namespace treadle::grammar {
namespace {

constexpr int kDeepestGroup = 64;

struct Term {
  enum class Kind : uint8_t { sequence, choice, repeat, characters, start, end };

  Kind kind = Kind::sequence;
  std::vector<Term> parts;
  CharSet characters;
  int32_t least = 0;
  int32_t most = 0;
};

struct Lookahead {
  Term term;
  Combination how;
};

/// `\d`, `\s` or `\w`: what every dialect means by it or, if `wide`, what any does.
CharSet shorthand(char letter, bool wide) {
  if (letter == 'd') return wide ? *CharSet::category("Nd") : CharSet{{'0', '9'}};
  if (letter == 'w') {
    const CharSet ascii{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return wide ? ascii | *CharSet::category("L") | *CharSet::category("N") : ascii;
  }
  const CharSet spaces{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                       {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                       {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  return wide ? spaces | CharSet{{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}} : spaces;
}

class Parser {
 public:
  Parser(std::string_view pattern, Budget& budget) : pattern_(pattern), rest_(pattern), budget_(budget) {}

  /// Lookaheads are understood where they test the whole text: at its start, outside any alternative.
  Term parse(Anchoring anchoring, std::vector<Lookahead>& lookaheads) {
    const bool anchored = (rest_.starts_with("^(?=") || rest_.starts_with("^(?!")) && take("^");
    while ((anchored || anchoring == Anchoring::whole) &&
           (rest_.starts_with("(?=") || rest_.starts_with("(?!"))) {
      negated_ = rest_[2] == '!';
      rest_.remove_prefix(3);
      lookaheads.push_back({group_body(1), negated_ ? Combination::first_only : Combination::both});
      negated_ = false;
    }
    Term term = choice(0);
    if (!rest_.empty()) refuse("an unmatched )");
    if (lookaheads.empty()) return term;
    if (term.parts.size() > 1) refuse("a lookahead within an alternative, which is not supported,");
    return {.parts = {{Term::Kind::start}, std::move(term)}};
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail("it has {} at offset {}", what, pattern_.size() - rest_.size());
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t character() {
    if (rest_.empty()) refuse("an unexpected end");
    const Utf8Character next = decode_utf8(rest_);
    if (next.state != Utf8Character::State::valid) refuse("bytes that are not UTF-8");
    rest_.remove_prefix(next.length);
    return next.code_point;
  }

  std::string_view text_before(char closer) {
    const size_t length = rest_.find(closer);
    if (length == std::string_view::npos) refuse(fmt::format("no closing {}", closer));
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  Term choice(int depth) {
    Term options{Term::Kind::choice};
    do {
      Term& option = options.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') option.parts.push_back(repeated(depth));
    } while (take("|"));
    return options;
  }

  Term repeated(int depth) {
    budget_.spend(50);
    if (quantifier()) refuse("a quantifier with nothing to repeat");
    Term part = atom(depth);
    std::optional<Term> repeat = quantifier();
    if (!repeat) return part;
    take("?");  // Laziness does not change what matches.
    repeat->parts.push_back(std::move(part));
    return std::move(*repeat);
  }

  std::optional<Term> quantifier() {
    Term repeat{.kind = Term::Kind::repeat, .most = kUnbounded};
    if (take("+")) {
      repeat.least = 1;
    } else if (take("?")) {
      repeat.most = 1;
    } else if (!take("*")) {
      const size_t close = rest_.starts_with('{') ? rest_.find_first_not_of("0123456789,", 1) : 0;
      if (close < 2 || close == std::string_view::npos || rest_[close] != '}') return std::nullopt;
      take("{");
      const std::string_view counts = text_before('}');
      const size_t comma = counts.find(',');
      if (comma != 0) repeat.least = number(counts.substr(0, comma), 10);
      if (comma == std::string_view::npos) repeat.most = repeat.least;
      if (comma < counts.size() - 1) repeat.most = number(counts.substr(comma + 1), 10);
      if (repeat.least > repeat.most) refuse("counts in the wrong order");
    }
    return repeat;
  }

  int32_t number(std::string_view digits, int base) const {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (error != std::errc() || end != digits.data() + digits.size() || value > kLastCharacter)
      refuse("a number that is malformed or too large");
    return static_cast<int32_t>(value);
  }

  Term atom(int depth) {
    if (take("^") || take("\\A")) return {Term::Kind::start};
    if (take("$") || take("\\Z") || take("\\z")) return {Term::Kind::end};
    if (take("(")) return group(depth + 1);
    Term term{Term::Kind::characters};
    if (take(".")) {
      term.characters = ~CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    } else if (take("[")) {
      term.characters = bracket();
    } else if (std::optional<CharSet> named = named_class(negated_)) {
      term.characters = std::move(*named);
    } else {
      const char32_t one = literal();
      term.characters = {{one, one}};
    }
    return term;
  }

  Term group(int depth) {
    if (take("?=") || take("?!") || take("?<=") || take("?<!"))
      refuse("a lookaround, which is supported only as a lookahead after a leading ^,");
    if (take("?<") || take("?P<")) {
      text_before('>');
    } else if (!take("?:") && take("?")) {
      refuse("a flag or a special group, which is not supported,");
    }
    return group_body(depth);
  }

  Term group_body(int depth) {
    if (depth > kDeepestGroup) refuse("groups that are nested too deeply");
    Term body = choice(depth);
    if (!take(")")) refuse("no closing )");
    return body;
  }

  CharSet bracket() {
    const bool inverted = take("^");
    std::vector<CharRange> ranges;
    do {
      if (rest_.starts_with("[:")) refuse("a POSIX class, which is not supported,");
      if (const std::optional<CharSet> named = named_class(inverted != negated_)) {
        ranges.insert(ranges.end(), named->ranges().begin(), named->ranges().end());
        continue;
      }
      const char32_t first = take("\\b") ? '\b' : literal();
      const char32_t last = !rest_.starts_with("-]") && take("-") ? literal() : first;
      if (last < first) refuse("a range in the wrong order");
      ranges.push_back({first, last});
    } while (!take("]"));
    const CharSet listed(std::move(ranges));
    return inverted ? ~listed : listed;
  }

  std::optional<CharSet> named_class(bool wide) {
    if (rest_.size() < 2 || rest_[0] != '\\' ||
        std::string_view("dswpDSWP").find(rest_[1]) == std::string_view::npos)
      return std::nullopt;
    const bool inverted = rest_[1] < 'a';
    const auto letter = static_cast<char>(rest_[1] | ' ');
    rest_.remove_prefix(2);
    std::optional<CharSet> named;
    if (letter != 'p') {
      named = shorthand(letter, wide != inverted);
    } else if (take("{")) {
      named = CharSet::category(text_before('}'));
    }
    if (!named) refuse("a Unicode property other than a general category such as \\p{L}");
    budget_.spend(letter == 'p' || wide != inverted ? 10'000 : 0);
    return inverted ? ~*named : *named;
  }

  char32_t hexadecimal(size_t digits) {
    if (take("{")) return number(text_before('}'), 16);
    if (rest_.size() < digits) refuse("an unexpected end");
    const char32_t value = number(rest_.substr(0, digits), 16);
    rest_.remove_prefix(digits);
    return value;
  }

  char32_t literal() {
    if (!take("\\")) return character();
    if (take("x")) return hexadecimal(2);
    if (take("u")) {
      const char32_t unit = hexadecimal(4);
      if (!is_surrogate(unit)) return unit;
      const char32_t joined = take("\\u") ? join_surrogates(unit, hexadecimal(4)) : 0;
      if (joined == 0) refuse("a lone surrogate");
      return joined;
    }
    const char32_t escaped = character();
    if (const size_t control = std::u32string_view(U"tnvfr").find(escaped);
        control != std::u32string_view::npos)
      return '\t' + control;
    if (escaped == '0' && (rest_.empty() || rest_[0] < '0' || rest_[0] > '9')) return 0;
    if (escaped != '_' && shorthand('w', false).contains(escaped))
      refuse(fmt::format("the escape \\{}, which is not supported,", static_cast<char>(escaped)));
    return escaped;
  }

  std::string_view pattern_;
  std::string_view rest_;
  Budget& budget_;
  bool negated_ = false;  // Within a negative lookahead.
};

int32_t add_term(Nfa& nfa, const Term& term, int32_t next);

int32_t add_repeat(Nfa& nfa, const Term& term, int32_t next) {
  int32_t state = next;
  if (term.most == kUnbounded) {
    state = nfa.fork(next, next);
    nfa.redirect(state, add_term(nfa, term.parts[0], state));
  } else {
    for (int32_t count = term.least; count < term.most; ++count)
      state = nfa.fork(add_term(nfa, term.parts[0], state), next);
  }
  for (int32_t count = 0; count < term.least; ++count) state = add_term(nfa, term.parts[0], state);
  return state;
}

/// Always adds a state, so that the budget sees every repetition.
int32_t add_term(Nfa& nfa, const Term& term, int32_t next) {
  switch (term.kind) {
    case Term::Kind::characters:
      return nfa.read(term.characters, next);
    case Term::Kind::start:
      return nfa.at_start(next);
    case Term::Kind::end:
      return nfa.at_end(next);
    case Term::Kind::repeat:
      return term.most == 0 ? nfa.fork(next, next) : add_repeat(nfa, term, next);
    case Term::Kind::sequence:
      for (auto part = term.parts.rbegin(); part != term.parts.rend(); ++part)
        next = add_term(nfa, *part, next);
      return term.parts.empty() ? nfa.fork(next, next) : next;
    case Term::Kind::choice:
      break;
  }
  int32_t state = add_term(nfa, term.parts[0], next);
  for (const Term& option : std::span(term.parts).subspan(1))
    state = nfa.fork(state, add_term(nfa, option, next));
  return state;
}

Dfa compile(const Term& term, bool open_start, bool open_end, Budget& budget) {
  Nfa nfa(budget);
  const int32_t start = add_term(nfa, term, open_end ? nfa.skip(Nfa::kAccept) : Nfa::kAccept);
  return nfa.determinize(open_start ? nfa.skip(start) : start);
}

}  // namespace

Dfa compile_regex(std::string_view pattern, Anchoring anchoring, Budget& budget) {
  std::vector<Lookahead> lookaheads;
  const Term term = Parser(pattern, budget).parse(anchoring, lookaheads);
  const bool open = anchoring == Anchoring::anywhere;
  Dfa dfa = compile(term, open, open, budget);
  for (const Lookahead& lookahead : lookaheads)
    dfa = combine(dfa, lookahead.how, compile(lookahead.term, false, true, budget), budget);
  return dfa;
}

}  // namespace treadle::grammar
