#include "text/grammar/dfa.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/utf8.h"

namespace treadle::grammar {
namespace {

constexpr int32_t kDead = -1;

char32_t take_character(std::string_view& text) {
  const Utf8Character character = decode_utf8(text);
  if (character.state != Utf8Character::State::valid) fail("its text is not UTF-8");
  text.remove_prefix(character.length);
  return character.code_point;
}

/// Where a character leads, and the last character that is sure to lead there too.
std::pair<int32_t, char32_t> follow(const Dfa& dfa, int32_t state, char32_t character) {
  if (state == kDead) return {kDead, kLastCharacter};
  const std::vector<Dfa::Edge>& edges = dfa.states[state].edges;
  const auto edge = std::ranges::lower_bound(edges, character, {}, &Dfa::Edge::last);
  if (edge == edges.end()) return {kDead, kLastCharacter};
  if (edge->first > character) return {kDead, edge->first - 1};
  return {edge->target, edge->last};
}

bool holds(bool first, Combination how, bool second) {
  if (how == Combination::either) return first || second;
  return first && second == (how == Combination::both);
}

/// Numbers the states of an automaton that is under construction, in the order in which they are met.
template <typename Key>
class StateNumbers {
 public:
  int32_t number_of(Key key) {
    const auto [entry, is_new] = numbers_.try_emplace(std::move(key), static_cast<int32_t>(keys_.size()));
    if (is_new) keys_.push_back(&entry->first);
    return entry->second;
  }
  const Key& key_of(size_t number) const { return *keys_[number]; }
  size_t size() const { return keys_.size(); }

 private:
  std::map<Key, int32_t> numbers_;
  std::vector<const Key*> keys_;
};

}  // namespace

void Dfa::State::append(const Edge& edge) {
  if (edges.empty() || edges.back().target != edge.target || edges.back().last + 1 != edge.first)
    return edges.push_back(edge);
  edges.back().last = edge.last;
}

Dfa Dfa::any_text() {
  State state{.accepting = true};
  const CharSet all = CharSet::all();
  for (const CharRange& range : all.ranges()) state.append({range.first, range.last, 0});
  return {{state}};
}

Dfa Dfa::words(std::span<const std::string_view> words, Budget& budget) {
  std::vector<std::string_view> sorted(words.begin(), words.end());
  std::ranges::sort(sorted);  // UTF-8 sorts as its characters do, so a word can only share a last edge.
  Dfa dfa{{State{}}};
  for (std::string_view word : sorted) {
    budget.spend(10 + 20 * word.size());
    int32_t state = 0;
    while (!word.empty()) {
      const char32_t character = take_character(word);
      std::vector<Edge>& edges = dfa.states[state].edges;
      const bool shared = !edges.empty() && edges.back().first == character;
      if (!shared) edges.push_back({character, character, static_cast<int32_t>(dfa.states.size())});
      state = edges.back().target;
      if (!shared) dfa.states.emplace_back();
    }
    dfa.states[state].accepting = true;
  }
  return dfa;
}

Dfa Dfa::containing(std::string_view needle, Budget& budget) {
  std::vector<CharSet> characters;
  while (!needle.empty()) {
    const char32_t character = take_character(needle);
    characters.push_back({{character, character}});
  }
  Nfa nfa(budget);
  int32_t state = nfa.skip(Nfa::kAccept);
  for (auto one = characters.rbegin(); one != characters.rend(); ++one) state = nfa.read(*one, state);
  return nfa.determinize(nfa.skip(state));
}

bool Dfa::matches(std::string_view text) const {
  int32_t state = 0;
  while (!text.empty()) state = follow(*this, state, take_character(text)).first;
  return state != kDead && states[state].accepting;
}

Dfa combine(const Dfa& first, Combination how, const Dfa& second, Budget& budget) {
  StateNumbers<std::pair<int32_t, int32_t>> pairs;
  pairs.number_of({0, 0});
  Dfa result;
  while (result.states.size() < pairs.size()) {
    budget.spend(Dfa::kStateCost);
    const auto [left, right] = pairs.key_of(result.states.size());
    Dfa::State& state = result.states.emplace_back();
    state.accepting = holds(left != kDead && first.states[left].accepting, how,
                            right != kDead && second.states[right].accepting);
    for (char32_t character = 0; character <= kLastCharacter;) {
      budget.spend(8);
      const auto [left_target, left_last] = follow(first, left, character);
      const auto [right_target, right_last] = follow(second, right, character);
      const char32_t last = std::min(left_last, right_last);
      if (holds(left_target != kDead, how, right_target != kDead && how != Combination::first_only))
        state.append({character, last, pairs.number_of({left_target, right_target})});
      character = last + 1;
    }
  }
  return result;
}

int32_t Nfa::add(const State& state) {
  budget_.spend(20);
  states_.push_back(state);
  return static_cast<int32_t>(states_.size() - 1);
}

int32_t Nfa::skip(int32_t next) {
  const int32_t loop = fork(next, next);
  const int32_t reader = read(anything_, loop);
  redirect(loop, reader);
  if (next == kAccept) accepts_anything_ = reader;
  return loop;
}

std::vector<int32_t> Nfa::closure(const std::vector<int32_t>& seeds, bool at_start) {
  ++visit_;
  std::vector<int32_t> reached;
  std::vector<std::pair<int32_t, bool>> pending;
  pending.reserve(seeds.size());
  for (const int32_t seed : seeds) pending.emplace_back(seed, false);
  while (!pending.empty()) {
    const auto [id, at_end] = pending.back();
    pending.pop_back();
    const State& state = states_[id];
    const bool second_visit = at_end && state.kind != Kind::accept;
    if (std::exchange(visits_[2 * id + (second_visit ? 1 : 0)], visit_) == visit_) continue;
    budget_.spend(2);
    // Once a search has found its match, nothing else matters.
    if (id == accepts_anything_ && !at_end) return {kAccept, id};
    if (state.kind == Kind::accept || (state.kind == Kind::read && !at_end)) reached.push_back(id);
    if (state.kind == Kind::fork) pending.emplace_back(state.other, at_end);
    if (state.kind == Kind::fork || state.kind == Kind::at_end || (state.kind == Kind::at_start && at_start))
      pending.emplace_back(state.next, at_end || state.kind == Kind::at_end);
  }
  std::ranges::sort(reached);
  return reached;
}

Dfa Nfa::determinize(int32_t start) {
  visits_.assign(2 * states_.size(), 0);
  StateNumbers<std::vector<int32_t>> subsets;
  subsets.number_of(closure({start}, true));
  Dfa result;
  while (result.states.size() < subsets.size()) {
    budget_.spend(Dfa::kStateCost);
    std::span<const int32_t> members = subsets.key_of(result.states.size());
    Dfa::State& state = result.states.emplace_back();
    state.accepting = !members.empty() && members[0] == kAccept;
    if (state.accepting) members = members.subspan(1);

    // Between two cuts, all characters lead to the same states.
    std::vector<char32_t> cuts;
    for (const int32_t member : members) {
      budget_.spend(8 * states_[member].characters->ranges().size());
      for (const CharRange& range : states_[member].characters->ranges())
        cuts.insert(cuts.end(), {range.first, range.last + 1});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    std::map<std::vector<int32_t>, int32_t> targets;
    std::vector<int32_t> seeds;
    for (size_t cut = 0; cut + 1 < cuts.size(); ++cut) {
      budget_.spend(members.size());
      seeds.clear();
      for (const int32_t member : members) {
        if (states_[member].characters->contains(cuts[cut])) seeds.push_back(states_[member].next);
      }
      if (seeds.empty()) continue;
      const auto [target, is_new] = targets.try_emplace(seeds);
      if (is_new) target->second = subsets.number_of(closure(seeds, false));
      state.append({cuts[cut], cuts[cut + 1] - 1, target->second});
    }
  }
  return result;
}

}  // namespace treadle::grammar
