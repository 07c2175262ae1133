#pragma once

#include <compare>
#include <optional>

#include "text/grammar/dfa.h"
#include "text/grammar/grammar.h"

namespace treadle::grammar {

enum class Spelling : uint8_t {
  bare,
  quoted,          ///< As a JSON string, in which printable ASCII is escaped only where it must be.
  quoted_loosely,  ///< As any JSON string.
};

/// Bounds on a number of characters, items or members.
struct Counts {
  int32_t least = 0;
  int32_t most = kUnbounded;
};

/// Where a lexeme stands after some bytes.
struct Cursor {
  enum class Phase : uint8_t { between, unopened, closed, utf8, escape, hex, low_backslash, low_u, low_hex };

  int32_t state = 0;
  int32_t count = 0;     ///< Of characters; it stops rising once no bound can tell the difference.
  uint32_t partial = 0;  ///< The bits so far of an unfinished character.
  Phase phase = Phase::between;
  uint8_t missing = 0;  ///< The bytes or hexadecimal digits that it lacks.
  uint8_t length = 0;   ///< All of its bytes.

  auto operator<=>(const Cursor&) const = default;
};

/// A set of texts, read byte by byte. It takes a byte only if some text of the right length can follow.
class Lexeme {
 public:
  Lexeme(Dfa dfa, Spelling spelling, Counts lengths, Budget& budget);

  bool empty() const { return lengths_.least > lengths_.most || !fits(0, 0); }
  bool quoted() const { return spelling_ != Spelling::bare; }
  size_t memory() const;
  Cursor start() const { return {.phase = quoted() ? Cursor::Phase::unopened : Cursor::Phase::between}; }

  /// Returns false, and spoils the cursor, if the byte cannot follow.
  bool step(Cursor& cursor, uint8_t byte) const {
    const bool plain = byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\';
    return plain && cursor.phase == Cursor::Phase::between ? read(cursor, byte) : decode(cursor, byte);
  }
  bool may_end(const Cursor& cursor) const {
    return quoted() ? cursor.phase == Cursor::Phase::closed
                    : cursor.phase == Cursor::Phase::between && is_complete(cursor);
  }
  bool may_go_on(const Cursor& cursor) const;

  /// The n, up to `limit`, such that runs of these characters can follow just if they are at most n long.
  std::optional<int> longest_run(const Cursor& cursor, const CharSet& characters, int limit,
                                 Budget& budget) const;
  /// A cursor that behaves alike for the next `horizon` bytes, and that many others share.
  Cursor representative(Cursor cursor, int horizon) const;

 private:
  void measure(Budget& budget);
  bool is_complete(const Cursor& cursor) const {
    return dfa_.states[cursor.state].accepting && cursor.count >= lengths_.least;
  }
  /// Whether a text that has reached `state` with `count` characters can be finished.
  bool fits(int32_t state, int64_t count) const;
  bool can_read(const Cursor& cursor, char32_t first, char32_t last) const;
  bool can_read_escaped(const Cursor& cursor, char32_t first, char32_t last) const;
  bool read(Cursor& cursor, char32_t character) const;
  bool decode(Cursor& cursor, uint8_t byte) const;
  bool begin_character(Cursor& cursor, uint8_t byte) const;
  bool continue_utf8(Cursor& cursor) const;
  bool read_escape(Cursor& cursor, uint8_t byte) const;
  bool continue_hex(Cursor& cursor) const;

  Dfa dfa_;
  Spelling spelling_;
  Counts lengths_;
  /// Row n has each state's shortest ending of at least n characters. After the last row, each adds one.
  std::vector<std::vector<int32_t>> shortest_;
  int32_t longest_ending_ = 0;  ///< Of those in row 0.
};

}  // namespace treadle::grammar
