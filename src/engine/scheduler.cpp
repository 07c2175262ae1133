#include "engine/scheduler.h"

#include <algorithm>

#include "engine/decoding.h"

namespace treadle {
namespace {

// So many prompts may be read side by side beyond what fills a step, which lets short ones pass a long one.
constexpr int kSideBySidePrompts = 8;
// How far admission looks past sequences that are waiting for a twin.
constexpr size_t kQueueLookAhead = 64;
constexpr int kResumePointSpacing = 4096;

bool is_reading(const SharedSequence& sequence) {
  return sequence->unfed() > 1 || sequence->reading_prompt();
}

bool is_due(const Sequence& sequence) {
  const int past = sequence.cache.length();
  const bool has_rows =
      sequence.unfed() > 0 ? sequence.job.cuts.before(sequence.ready) > past : sequence.proposed > 0;
  return has_rows && !sequence.drawn_out() && !sequence.cache.restoring();
}

}  // namespace

Scheduler::Plan Scheduler::plan() {
  admit();
  Plan plan;
  while (running_.size() > 1 && cache_.usage().active > cache_.capacity())
    preempt_youngest(plan);  // The limit was lowered.
  restore_from_disk();
  if (const auto suspect = std::ranges::find_if(running_, [](const auto& one) { return one->suspect; });
      suspect != running_.end()) {
    if (is_due(**suspect)) add_span(plan, SharedSequence(*suspect), limits_.step_rows);
    return plan;
  }
  std::vector<SharedSequence> readers;
  int streams = 0;                                            // Their rows.
  for (size_t index = 0; index < running_.size(); ++index) {  // Pre-emption shortens the list from its end.
    const SharedSequence sequence = running_[index];
    if (!is_due(*sequence)) continue;
    if (is_reading(sequence)) {
      readers.push_back(sequence);
      continue;
    }
    // Single rows are never refused. Proposals go to the oldest streams, as far as the step's rows reach.
    if (streams > 0 && sequence->proposed > 0 && streams + sequence->proposed > limits_.step_rows) {
      if (!sequence->proposal_is_optional) continue;
      sequence->proposed = 0;
    }
    streams += add_span(plan, sequence, 1);
  }
  const int rows = streams > 0 ? limits_.shared_step_rows : limits_.step_rows;
  plan_prefill(plan, std::move(readers), std::max({rows - streams, rows / 2, 1}));
  return plan;
}

void Scheduler::restore_from_disk() {
  const auto first = std::ranges::find_if(running_, [](const auto& one) { return one->cache.restoring(); });
  if (first != running_.end()) cache_.restore((*first)->cache, (*first)->job.cache_key);
}

void Scheduler::plan_prefill(Plan& plan, std::vector<SharedSequence> readers, int budget) {
  if (readers.empty()) return;
  // The oldest prompt is sure of half the rows, so it cannot starve. The rest go to the shortest first.
  const SharedSequence oldest = readers[0];
  const int promised = std::min(oldest->unfed(), (budget + 1) / 2);
  std::ranges::stable_sort(readers, {}, [](const SharedSequence& one) { return one->unfed(); });
  budget -= promised;
  for (const SharedSequence& sequence : readers) {
    if (sequence == oldest) budget += promised;
    const bool still_running = std::ranges::find(running_, sequence) != running_.end();
    if (budget > 0 && still_running) budget -= add_span(plan, sequence, budget);
  }
}

int Scheduler::add_span(Plan& plan, const SharedSequence& sequence, int most_rows) {
  const int past = sequence->cache.length();
  const int known = past + sequence->unfed();
  int end = std::min({known, past + most_rows, sequence->ready});
  if (const auto point = sequence->resume_points.upper_bound(past); point != sequence->resume_points.end())
    end = std::min(end, *point);
  // What cannot be cut goes in whole, even if the step is longer for it.
  const Cuts& cuts = sequence->job.cuts;
  if (end < known) end = std::min(known, std::max(cuts.before(end), cuts.after(past + 1)));
  const int rows = end - past;
  int proposed = end == known ? sequence->proposed : 0;
  if (proposed > 0 && sequence->proposal_is_optional && !cache_.reserve(sequence->cache, rows + proposed))
    proposed = 0;
  while (!cache_.reserve(sequence->cache, rows + proposed)) {
    if (running_.size() == 1) {
      plan.too_big = sequence;
      return 0;
    }
    if (preempt_youngest(plan) == sequence) return 0;
  }
  if (sequence->reused < 0) sequence->reused = past;
  plan.spans.push_back({sequence, rows, proposed});
  return rows + proposed;
}

SharedSequence Scheduler::preempt_youngest() {
  SharedSequence youngest = running_.back();
  requeue(youngest, true);
  ++preemptions_;
  return youngest;
}

SharedSequence Scheduler::preempt_youngest(Plan& plan) {
  std::erase_if(plan.spans, [&](const PlannedSpan& span) { return span.sequence == running_.back(); });
  return preempt_youngest();
}

void Scheduler::admit() {
  if (waiting_.empty()) return;
  size_t promised = 0;
  int readers = 0;
  int64_t unread = 0;
  const auto count = [&](const SharedSequence& sequence) {
    promised += bytes_still_needed(*sequence);
    readers += is_reading(sequence) ? 1 : 0;
    unread += sequence->unfed() - 1;
  };
  for (const SharedSequence& sequence : running_) count(sequence);

  for (size_t index = 0; index < std::min(waiting_.size(), kQueueLookAhead);) {
    if (std::ssize(running_) >= limits_.sequences ||
        (readers >= kSideBySidePrompts && unread >= limits_.step_rows))
      return;
    const SharedSequence sequence = waiting_[index];
    look_up(*sequence);
    const bool fits = cache_.usage().active + promised + bytes_still_needed(*sequence) <= cache_.capacity();
    if (!running_.empty() && (!fits || should_wait_for_twin(*sequence))) {
      cache_.release(sequence->cache);
      if (!fits) return;  // Nobody passes a sequence that waits for memory, or a large one would starve.
      ++index;
      continue;
    }
    // A borrowed page must be copied, and a sequence that only just fits has no room for the copy.
    if (!fits) cache_.release(sequence->cache);
    waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(index));
    running_.push_back(sequence);
    count(sequence);
  }
}

size_t Scheduler::bytes_still_needed(const Sequence& sequence) const {
  // A page beyond the known tokens keeps a sequence from being pre-empted as soon as it starts.
  const size_t needed = cache_.layout().bytes_for(
      sequence.length() + std::max(kPageTokens, sequence.proposed), limits_.step_rows);
  return needed - std::min(needed, sequence.cache.bytes());
}

bool Scheduler::should_wait_for_twin(const Sequence& sequence) const {
  // Reading a long shared prefix once and reusing it beats reading it twice side by side.
  return sequence.job.use_cache && cache_.limits().cached > 0 &&
         std::ranges::any_of(running_, [&](const SharedSequence& other) {
           if (!is_reading(other) || !other->job.use_cache || other->job.cache_key != sequence.job.cache_key)
             return false;
           const int shared = common_prefix(sequence.reusable(), other->keys);
           return shared >= sequence.cache.restored_length() + kPageTokens && shared > other->cache.length();
         });
}

void Scheduler::look_up(Sequence& sequence) {
  if (!sequence.job.use_cache) return;
  const Cuts& cuts = sequence.job.cuts;
  const int shared = cache_.resume(sequence.cache, sequence.job.cache_key, sequence.reusable(), cuts);
  if (!cache_.layout().needs_resume_points()) return;
  std::set<int>& points = sequence.resume_points;
  points.clear();
  for (const int point : sequence.job.resume_points) points.insert(cuts.before(point));
  const int end = sequence.prompt_length();
  if (points.lower_bound(end - kPageTokens) == points.end())
    points.insert(cuts.before(end - 1));  // For an exact repeat.
  for (int point = kResumePointSpacing; point < end; point += kResumePointSpacing)
    points.insert(cuts.before(point));
  // The text before several new items is likely to come again with others.
  const std::vector<PromptItem>& media = sequence.job.media;
  const int restored = sequence.cache.restored_length();
  const auto item = std::ranges::upper_bound(media, restored, {}, &PromptItem::end);
  if (item != media.end() && item->begin() >= restored + kPageTokens &&
      points.lower_bound(item->begin() - kPageTokens) == points.upper_bound(item->begin()))
    points.insert(cuts.before(item->begin()));
  // Where this prompt parts from an earlier one, others are likely to part too.
  if (shared >= restored + kPageTokens) points.insert(cuts.before(shared));
}

void Scheduler::commit(Sequence& sequence, int rows) {
  if (rows == 0) return;
  const bool was_reading = sequence.cache.length() < sequence.prompt_length();
  cache_.commit(sequence.cache, rows);
  if (!was_reading) return;
  publish(sequence, sequence.resume_points.contains(sequence.cache.length()) ? Milestone::resume_point
                                                                             : Milestone::none);
}

void Scheduler::publish(const Sequence& sequence, Milestone milestone) {
  if (sequence.job.use_cache && sequence.cache.length() <= std::ssize(sequence.keys))
    cache_.publish(sequence.cache, sequence.job.cache_key, sequence.keys, milestone);
}

void Scheduler::remove(const SharedSequence& sequence, bool sound) {
  if (std::erase(running_, sequence) == 0) std::erase(waiting_, sequence);
  if (sequence->decoding->leave(*sequence, sound)) publish(*sequence, Milestone::end);
  sequence->drop_items();
  cache_.release(sequence->cache);
}

void Scheduler::requeue(const SharedSequence& sequence, bool sound) {
  remove(sequence, sound);
  waiting_.push_front(sequence);
}

}  // namespace treadle
