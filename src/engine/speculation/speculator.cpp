#include "engine/speculation/speculator.h"

#include "core/system.h"

namespace treadle {
namespace {

// What is kept of the acceptance so far, after a round, after an offer, and after a step.
constexpr double kOwnMemory = 0.93;
constexpr double kOfferMemory = 0.97;
constexpr double kOverallMemory = 0.99;

/// In one step. With more, a step would be bound by arithmetic on any device.
int most_drafts(const SchedulerLimits& limits) {
  return std::clamp(limits.shared_step_rows, kMostDrafts, std::min(256, kMostDrafts * limits.sequences));
}

bool is_stream(const Sequence& sequence) {
  return !sequence.ended && !sequence.drawn_out() && sequence.unfed() == 1 && !sequence.reading_prompt() &&
         !sequence.cache.restoring();
}

}  // namespace

std::unique_ptr<Speculator> Speculator::make(const DecodingTools& tools) {
  if (tools.model.drafter) return std::make_unique<Speculator>(tools, make_feature_drafter(tools));
  if (tools.model.draft_model) return std::make_unique<Speculator>(tools, make_model_drafter(tools));
  return tools.settings.drafts.look_up ? std::make_unique<Speculator>(tools, make_lookup_drafter()) : nullptr;
}

Speculator::Auction Speculator::hold_auction(std::span<const SharedSequence> running) {
  Auction auction;
  int streams = 0;
  for (const SharedSequence& sequence : running) {
    sequence->proposed = 0;
    if (!is_stream(*sequence)) continue;
    ++streams;
    if (sequence->suspect || sequence->job.routing) continue;
    const Offer offer = drafter_->offer(*sequence);
    const int most = std::min(offer.drafts, sequence->tokens_left() - 1);
    if (most <= 0) continue;
    Record& record = records_[sequence.get()];
    record.grade = offer.grade;
    record.acceptances[offer.grade].fade(kOfferMemory);
    auction.bidders.push_back(sequence.get());
    auction.bids.push_back(
        {most, record.acceptances[offer.grade].rate(overall_[offer.grade].rate(offer.prior))});
  }
  const int limit = most_drafts(tools_.settings.scheduler);
  if (const int length = tools_.settings.drafts.length; length > 0) {
    for (DraftPolicy::Bid& bid : auction.bids)
      auction.drafts += bid.drafts = std::min({length, bid.most, limit - auction.drafts});
  } else if (streams > 0) {
    auction.drafts = policy_.choose(auction.bids, streams, limit);
  }
  return auction;
}

void Speculator::prepare(std::span<const SharedSequence> running, FunctionRef<void()> collect) {
  timed_ = true;
  accepted_ = 0;
  Auction auction = hold_auction(running);
  if (auction.drafts == 0) return;
  if (std::ranges::any_of(running, [](const SharedSequence& one) { return one->pending_row >= 0; })) {
    collect();
    started_at_ = seconds_now();
    follows_plain_step_ = false;
    auction = hold_auction(running);
  }
  for (size_t index = 0; index < auction.bids.size(); ++index) {
    Sequence& sequence = *auction.bidders[index];
    const int drafts = auction.bids[index].drafts;
    if (drafts == 0) continue;
    sequence.proposal_is_optional = true;
    if (drafter_->get_ready(sequence, drafts)) {
      sequence.proposed = drafts;
    } else {
      timed_ = false;
    }
  }
}

void Speculator::draft(Turns turns) {
  std::vector<Turn*> drafting(turns.begin(), turns.end());
  std::erase_if(drafting, [](const Turn* turn) { return turn->proposed == 0; });
  std::ranges::stable_sort(drafting, std::greater(), &Turn::proposed);
  if (!drafting.empty()) drafter_->draft(drafting);
}

void Speculator::record_verdict(const Turn& turn, int accepted, bool cut_short) {
  const int judged = cut_short ? accepted : turn.proposed;
  Record& record = records_[turn.sequence.get()];
  record.acceptances[record.grade].fade(kOwnMemory);
  record.acceptances[record.grade].record(judged, accepted);
  overall_[record.grade].record(judged, accepted);
  accepted_ += accepted - (cut_short ? 1 : 0);
  ++tools_.counts.draft_rounds;
  tools_.counts.drafted_tokens += turn.proposed;
  tools_.counts.accepted_drafts += accepted;
  turn.sequence->job.listener->on_draft_round(turn.proposed, accepted);
}

void Speculator::end_step(Turns turns) {
  const double now = seconds_now();
  const double seconds = now - std::exchange(started_at_, now);
  int drafted = 0;
  for (const Turn* turn : turns) {
    drafted += turn->proposed;
    timed_ &= turn->rows == 1 && turn->input.past >= turn->sequence->prompt_length();
  }
  for (Acceptance& acceptance : overall_) acceptance.fade(kOverallMemory);
  const int streams = static_cast<int>(turns.size());
  // A host that runs ahead has waited for the step before this one.
  const bool waited_for_plain_step = follows_plain_step_ || !tools_.settings.run_ahead;
  if (timed_ && drafted > 0) policy_.record_round(streams, drafted, accepted_, seconds);
  if (timed_ && drafted == 0 && waited_for_plain_step) policy_.record_plain_step(streams, seconds);
  follows_plain_step_ = timed_ && drafted == 0;
}

void Speculator::leave(Sequence& sequence, bool sound) {
  sequence.proposed = 0;
  records_.erase(&sequence);
  drafter_->leave(sequence, sound);
}

size_t draft_scratch_bytes(const Backend& backend, const LoadedNetwork& model, const SchedulerLimits& limits,
                           int rows) {
  const NetworkShape shape = model.network->shape();
  const int drafts = most_drafts(limits);
  size_t bytes =
      sizeof(float) * drafts * shape.vocabulary + recurrent_log_bytes(backend, model.cache, 2 * drafts);
  if (model.draft_model) bytes += scratch_bytes(backend, *model.draft_model, rows, limits.sequences);
  if (const DraftNetwork* drafter = model.drafter.get()) {
    const size_t backlog = sizeof(float) * rows * drafter->shape().blocks.size() * shape.width;
    bytes += 2 * backlog + sizeof(float) * drafts * drafter->shape().vocabulary;
  }
  return bytes;
}

}  // namespace treadle
