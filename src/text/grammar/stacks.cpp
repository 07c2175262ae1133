#include "text/grammar/stacks.h"

#include <algorithm>
#include <set>

namespace treadle::grammar {

StackSet Stacks::name(std::vector<Frame> frames) {
  std::ranges::sort(frames);
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
  const auto [entry, is_new] = names_.try_emplace(std::move(frames), static_cast<StackSet>(sets_.size()));
  if (is_new) sets_.push_back({&entry->first});
  return entry->second;
}

std::vector<Frame> Stacks::merge(std::vector<Frame> tops, Budget& budget) {
  std::ranges::sort(tops);
  std::vector<Frame> merged;
  for (auto first = tops.begin(); first != tops.end();) {
    const auto last = std::find_if(first, tops.end(), [&](const Frame& other) {
      return other.rule != first->rule || other.at != first->at;
    });
    merged.push_back(*first);
    if (last - first > 1) {
      std::vector<Frame> below;
      for (; first != last; ++first) {
        budget.spend(50 * frames(first->below).size());
        std::ranges::copy(frames(first->below), std::back_inserter(below));
      }
      merged.back().below = name(std::move(below));
    }
    first = last;
  }
  return merged;
}

void Stacks::enter(Rule rule, StackSet below, std::vector<Frame>& pending) const {
  if (!grammar_.nodes[rule].productive) return;
  Frame frame{.rule = rule, .below = below};
  if (const Lexeme* lexeme = lexeme_of(frame)) frame.at = lexeme->start();
  pending.push_back(frame);
}

bool Stacks::expand(const Frame& frame, std::vector<Frame>& pending) {
  const Node& node = grammar_.nodes[frame.rule];
  if (node.kind == Node::Kind::choice) {
    for (const Rule option : node.parts) enter(option, frame.below, pending);
    return false;
  }
  const bool repeats = node.kind == Node::Kind::repeat;
  const auto parts = static_cast<int32_t>(node.parts.size());
  const Counts counts = repeats ? node.counts : Counts{parts, parts};
  const int32_t done = frame.at.count;
  if (done < counts.most) {
    Frame rest = frame;
    if (counts.most != kUnbounded || done < counts.least) ++rest.at.count;
    enter(node.parts[repeats ? 0 : done], rest.at.count == counts.most ? frame.below : name({rest}), pending);
  }
  return done >= counts.least;
}

StackSet Stacks::settle(std::vector<Frame> pending, Budget& budget) {
  std::vector<Frame> tops;
  std::set<Frame> seen;
  while (!pending.empty()) {
    const Frame frame = pending.back();
    pending.pop_back();
    budget.spend(100);
    if (!seen.insert(frame).second) continue;
    bool done = false;
    if (frame.rule == Frame::kEnd || grammar_.nodes[frame.rule].kind == Node::Kind::token) {
      tops.push_back(frame);
    } else if (const Lexeme* lexeme = lexeme_of(frame)) {
      if (lexeme->may_go_on(frame.at)) tops.push_back(frame);
      done = lexeme->may_end(frame.at);
    } else {
      done = expand(frame, pending);
    }
    if (done) std::ranges::copy(merge(copy_of(frame.below), budget), std::back_inserter(pending));
  }
  return name(merge(std::move(tops), budget));
}

StackSet Stacks::start(Budget& budget) {
  std::vector<Frame> pending;
  enter(grammar_.root, name({Frame{}}), pending);
  return settle(std::move(pending), budget);
}

StackSet Stacks::after(const Frame& frame, Budget& budget) {
  if (sets_[frame.below].settled == kNone) {
    const StackSet settled = settle(merge(copy_of(frame.below), budget), budget);
    sets_[frame.below].settled = settled;
  }
  return sets_[frame.below].settled;
}

StackSet Stacks::after_text(StackSet set, std::string_view bytes, Budget& budget) {
  if (bytes.empty()) return set;
  std::vector<Frame> tops = copy_of(set);
  for (const char byte : bytes) {
    std::vector<Frame> moved;
    bool settled = true;
    budget.spend(tops.size());
    for (Frame frame : tops) {
      const Lexeme* lexeme = frame.rule == Frame::kEnd ? nullptr : lexeme_of(frame);
      if (lexeme == nullptr || !lexeme->step(frame.at, byte)) continue;
      moved.push_back(frame);
      settled = settled && !lexeme->may_end(frame.at);
    }
    tops = std::move(moved);
    if (!settled) tops = copy_of(settle(std::move(tops), budget));
  }
  return name(merge(std::move(tops), budget));
}

StackSet Stacks::after_token(StackSet set, int32_t token, std::optional<std::string_view> bytes,
                             Budget& budget) {
  std::vector<Frame> tops = copy_of(bytes ? after_text(set, *bytes, budget) : kNone);
  for (const Frame& frame : readers(set)) {
    if (lexeme_of(frame) == nullptr && token_of(frame) == token)
      std::ranges::copy(frames(after(frame, budget)), std::back_inserter(tops));
  }
  return name(merge(std::move(tops), budget));
}

}  // namespace treadle::grammar
