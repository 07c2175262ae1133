#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/char_set.h"

namespace treadle::grammar {

/// A deterministic automaton over characters, which starts in state 0.
struct Dfa {
  struct Edge {
    char32_t first;
    char32_t last;
    int32_t target;
  };

  struct State {
    std::vector<Edge> edges;  ///< In rising order.
    bool accepting = false;

    /// Adds an edge above all the others.
    void append(const Edge& edge);
  };

  static constexpr size_t kStateCost = 100;

  static Dfa any_text();
  static Dfa words(std::span<const std::string_view> words, Budget& budget);
  /// Texts that hold `needle`.
  static Dfa containing(std::string_view needle, Budget& budget);

  bool matches(std::string_view text) const;

  std::vector<State> states;
};

enum class Combination : uint8_t { both, either, first_only };

Dfa combine(const Dfa& first, Combination how, const Dfa& second, Budget& budget);

/// Built backwards: each call adds a state that leads to existing ones, and returns it.
class Nfa {
 public:
  static constexpr int32_t kAccept = 0;

  explicit Nfa(Budget& budget) : budget_(budget), states_{{Kind::accept}} {}

  /// `characters` must outlive the automaton.
  int32_t read(const CharSet& characters, int32_t next) { return add({Kind::read, next, 0, &characters}); }
  int32_t fork(int32_t one, int32_t other) { return add({Kind::fork, one, other}); }
  /// Replaces a fork's first way, to close a loop.
  void redirect(int32_t fork, int32_t one) { states_[fork].next = one; }
  int32_t at_start(int32_t next) { return add({Kind::at_start, next}); }
  int32_t at_end(int32_t next) { return add({Kind::at_end, next}); }
  /// Skips any text.
  int32_t skip(int32_t next);

  Dfa determinize(int32_t start);

 private:
  enum class Kind : uint8_t { accept, read, fork, at_start, at_end };

  struct State {
    Kind kind;
    int32_t next = 0;
    int32_t other = 0;
    const CharSet* characters = nullptr;
  };

  int32_t add(const State& state);
  /// The states that read or accept, and that `seeds` reach without reading.
  std::vector<int32_t> closure(const std::vector<int32_t>& seeds, bool at_start);

  Budget& budget_;
  std::vector<State> states_;
  CharSet anything_ = CharSet::all();
  int32_t accepts_anything_ = -1;
  std::vector<uint32_t> visits_;
  uint32_t visit_ = 0;
};

}  // namespace treadle::grammar
