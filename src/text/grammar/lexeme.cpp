#include "text/grammar/lexeme.h"

#include <algorithm>
#include <bit>

#include "core/utf8.h"

namespace treadle::grammar {
namespace {

using Phase = Cursor::Phase;

constexpr int32_t kNever = kUnbounded;

std::vector<int32_t> distances_to_acceptance(const Dfa& dfa) {
  std::vector<int32_t> distances(dfa.states.size(), kNever);
  std::vector<std::vector<int32_t>> sources(dfa.states.size());
  std::vector<int32_t> queue;
  for (int32_t state = 0; state < std::ssize(dfa.states); ++state) {
    for (const Dfa::Edge& edge : dfa.states[state].edges) sources[edge.target].push_back(state);
    if (!dfa.states[state].accepting) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (size_t index = 0; index < queue.size(); ++index) {
    for (const int32_t source : sources[queue[index]]) {
      if (distances[source] != kNever) continue;
      distances[source] = distances[queue[index]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

int32_t one_more(int32_t length) {
  return length == kNever ? kNever : length + 1;
}

std::span<const Dfa::Edge> edges_from(const Dfa::State& state, char32_t character) {
  return {std::ranges::lower_bound(state.edges, character, {}, &Dfa::Edge::last), state.edges.end()};
}

int hex_value(uint8_t byte) {
  if (byte >= '0' && byte <= '9') return byte - '0';
  const int letter = (byte | ' ') - 'a';
  return letter >= 0 && letter < 6 ? 10 + letter : -1;
}

}  // namespace

Lexeme::Lexeme(Dfa dfa, Spelling spelling, Counts lengths, Budget& budget)
    : dfa_(std::move(dfa)), spelling_(spelling), lengths_(lengths), shortest_{distances_to_acceptance(dfa_)} {
  for (Dfa::State& state : dfa_.states) {
    budget.spend(20 + state.edges.size());
    std::erase_if(state.edges, [&](const Dfa::Edge& edge) { return shortest_[0][edge.target] == kNever; });
  }
  for (const int32_t distance : shortest_[0]) {
    if (distance != kNever) longest_ending_ = std::max(longest_ending_, distance);
  }
  measure(budget);
}

void Lexeme::measure(Budget& budget) {
  while (std::ssize(shortest_) <= lengths_.least) {
    budget.spend(20);
    std::vector<int32_t> row(dfa_.states.size(), kNever);
    bool steady = true;
    for (size_t state = 0; state < row.size(); ++state) {
      budget.spend(1 + dfa_.states[state].edges.size());
      for (const Dfa::Edge& edge : dfa_.states[state].edges)
        row[state] = std::min(row[state], one_more(shortest_.back()[edge.target]));
      steady = steady && row[state] == one_more(shortest_.back()[state]);
    }
    if (steady) return;
    shortest_.push_back(std::move(row));
  }
}

size_t Lexeme::memory() const {
  size_t bytes = sizeof(Lexeme) + shortest_.size() * dfa_.states.size() * sizeof(int32_t);
  for (const Dfa::State& state : dfa_.states)
    bytes += sizeof(state) + state.edges.capacity() * sizeof(Dfa::Edge);
  return bytes;
}

bool Lexeme::fits(int32_t state, int64_t count) const {
  const int64_t wanted = std::max<int64_t>(0, lengths_.least - count);
  const int64_t row = std::min<int64_t>(wanted, std::ssize(shortest_) - 1);
  const int32_t shortest = shortest_[row][state];
  return shortest != kNever && count + shortest + (wanted - row) <= lengths_.most;
}

bool Lexeme::can_read(const Cursor& cursor, char32_t first, char32_t last) const {
  if (first > last) return false;
  for (const Dfa::Edge& edge : edges_from(dfa_.states[cursor.state], first)) {
    if (edge.first > last) break;
    if (fits(edge.target, cursor.count + 1)) return true;
  }
  return false;
}

bool Lexeme::can_read_escaped(const Cursor& cursor, char32_t first, char32_t last) const {
  if (spelling_ == Spelling::quoted_loosely) return can_read(cursor, first, last);
  return can_read(cursor, first, std::min<char32_t>(last, 0x1F)) ||
         can_read(cursor, std::max<char32_t>(first, 0x7F), last);
}

bool Lexeme::read(Cursor& cursor, char32_t character) const {
  const std::span<const Dfa::Edge> edges = edges_from(dfa_.states[cursor.state], character);
  if (edges.empty() || edges[0].first > character) return false;
  const bool counting = lengths_.most != kUnbounded || cursor.count < lengths_.least;
  cursor = {edges[0].target, cursor.count + (counting ? 1 : 0)};
  return !counting || fits(cursor.state, cursor.count);
}

bool Lexeme::may_go_on(const Cursor& cursor) const {
  if (quoted()) return cursor.phase != Phase::closed;
  return cursor.phase != Phase::between || can_read(cursor, 0, kLastCharacter);
}

bool Lexeme::decode(Cursor& cursor, uint8_t byte) const {
  switch (cursor.phase) {
    case Phase::between:
      return begin_character(cursor, byte);
    case Phase::unopened:
      cursor.phase = Phase::between;
      return byte == '"';
    case Phase::utf8:
      cursor.partial = cursor.partial << 6 | (byte & 0x3F);
      --cursor.missing;
      return (byte & 0xC0) == 0x80 && continue_utf8(cursor);
    case Phase::escape:
      return read_escape(cursor, byte);
    case Phase::low_backslash:
      cursor.phase = Phase::low_u;
      return byte == '\\';
    case Phase::low_u:
      cursor.phase = Phase::low_hex;
      cursor.missing = 4;
      return byte == 'u';
    case Phase::hex:
    case Phase::low_hex:
      cursor.partial = cursor.partial << 4 | hex_value(byte);
      --cursor.missing;
      return hex_value(byte) >= 0 && continue_hex(cursor);
    case Phase::closed:
      break;
  }
  return false;
}

bool Lexeme::begin_character(Cursor& cursor, uint8_t byte) const {
  if (byte >= 0x80) {
    if (byte < 0xC2 || byte > 0xF4) return false;
    cursor.phase = Phase::utf8;
    cursor.length = static_cast<uint8_t>(std::countl_one(byte));
    cursor.missing = cursor.length - 1;
    cursor.partial = byte & (0x7F >> cursor.length);
    return continue_utf8(cursor);
  }
  if (!quoted()) return read(cursor, byte);
  if (byte == '"' && is_complete(cursor)) {
    cursor = {.phase = Phase::closed};
    return true;
  }
  cursor.phase = Phase::escape;
  return byte == '\\' && (can_read_escaped(cursor, 0, kLastCharacter) || can_read(cursor, '"', '"') ||
                          can_read(cursor, '\\', '\\'));
}

bool Lexeme::continue_utf8(Cursor& cursor) const {
  if (cursor.missing == 0) return read(cursor, cursor.partial);
  constexpr char32_t kFirstOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const int bits = 6 * cursor.missing;
  return can_read(cursor, std::max<char32_t>(cursor.partial << bits, kFirstOfLength[cursor.length]),
                  ((cursor.partial + 1) << bits) - 1);
}

bool Lexeme::read_escape(Cursor& cursor, uint8_t byte) const {
  if (byte == 'u') {
    cursor.phase = Phase::hex;
    cursor.missing = 4;
    return continue_hex(cursor);
  }
  constexpr std::string_view kLetters = "\"\\bfnrt/";
  constexpr std::string_view kMeanings = "\"\\\b\f\n\r\t/";
  const size_t index = kLetters.find(static_cast<char>(byte));
  if (index == std::string_view::npos || (byte == '/' && spelling_ != Spelling::quoted_loosely)) return false;
  return read(cursor, kMeanings[index]);
}

bool Lexeme::continue_hex(Cursor& cursor) const {
  // The UTF-16 units that the digits so far may turn out to be. In the second of a pair, the first lies
  // above.
  const int bits = 4 * cursor.missing;
  const char32_t high = (cursor.partial << bits) >> 16;
  const char32_t first = (cursor.partial << bits) & 0xFFFF;
  const char32_t last = first + (1U << bits) - 1;
  if (cursor.phase == Phase::low_hex) {
    if (last < 0xDC00 || first > 0xDFFF) return false;
    if (cursor.missing == 0) return read(cursor, join_surrogates(high, first));
    return can_read(cursor, join_surrogates(high, std::max<char32_t>(first, 0xDC00)),
                    join_surrogates(high, std::min<char32_t>(last, 0xDFFF)));
  }
  if (can_read_escaped(cursor, first, last)) return cursor.missing > 0 || read(cursor, first);
  if (last < 0xD800 || first > 0xDBFF) return false;
  if (cursor.missing == 0) cursor.phase = Phase::low_backslash;
  return can_read(cursor, join_surrogates(std::max<char32_t>(first, 0xD800), 0xDC00),
                  join_surrogates(std::min<char32_t>(last, 0xDBFF), 0xDFFF));
}

std::optional<int> Lexeme::longest_run(const Cursor& cursor, const CharSet& characters, int limit,
                                       Budget& budget) const {
  if (cursor.phase != Phase::between) return std::nullopt;
  std::vector<int32_t> states = {cursor.state};
  std::vector<int32_t> targets;
  for (int length = 0; length < limit; ++length) {
    targets.clear();
    bool complete = true;
    for (const int32_t state : states) {
      budget.spend(characters.ranges().size() + dfa_.states[state].edges.size());
      for (const CharRange& range : characters.ranges()) {
        char32_t covered = 0;
        for (const Dfa::Edge& edge : edges_from(dfa_.states[state], range.first)) {
          if (edge.first > range.last) break;
          if (!fits(edge.target, cursor.count + length + 1)) continue;
          covered += std::min(edge.last, range.last) + 1 - std::max(edge.first, range.first);
          targets.push_back(edge.target);
        }
        complete = complete && covered == range.last + 1 - range.first;
      }
    }
    if (targets.empty()) return length;
    if (!complete) return std::nullopt;
    std::ranges::sort(targets);
    targets.erase(std::unique(targets.begin(), targets.end()), targets.end());
    states.swap(targets);
  }
  return limit;
}

Cursor Lexeme::representative(Cursor cursor, int horizon) const {
  if (cursor.count > lengths_.least && int64_t{cursor.count} + horizon + longest_ending_ < lengths_.most)
    cursor.count = lengths_.least;
  return cursor;
}

}  // namespace treadle::grammar
