#pragma once

#include <unordered_map>

#include "engine/speculation/draft_policy.h"
#include "engine/speculation/drafter.h"

namespace treadle {

/// Decides which streams get how many drafts, has them made, and learns from what becomes of them.
class Speculator {
 public:
  /// Null if there is nothing to draft with.
  static std::unique_ptr<Speculator> make(const DecodingTools& tools);

  Speculator(const DecodingTools& tools, std::unique_ptr<Drafter> drafter)
      : tools_(tools), drafter_(std::move(drafter)) {}

  /// Sets the sequences' proposals. Drafts follow an anchor that the host knows, so it may have to `collect`.
  void prepare(std::span<const SharedSequence> running, FunctionRef<void()> collect);
  void draft(Turns turns);
  void observe(Turns turns) { drafter_->observe(turns); }
  /// A round that is cut short ends with its last accepted draft, and says nothing of the next one.
  void record_verdict(const Turn& turn, int accepted, bool cut_short);
  /// Follows the verdicts of every step, with or without drafts.
  void end_step(Turns turns);
  void leave(Sequence& sequence, bool sound);

 private:
  using Acceptances = std::array<Acceptance, Offer::kGrades>;

  struct Record {
    Acceptances acceptances;
    int grade = 0;  ///< Of its latest offer.
  };

  struct Auction {
    std::vector<Sequence*> bidders;
    std::vector<DraftPolicy::Bid> bids;
    int drafts = 0;
  };

  Auction hold_auction(std::span<const SharedSequence> running);

  DecodingTools tools_;
  std::unique_ptr<Drafter> drafter_;
  DraftPolicy policy_;
  Acceptances overall_;
  std::unordered_map<const Sequence*, Record> records_;
  // Of the step under way:
  double started_at_ = 0;
  bool timed_ = false;
  int accepted_ = 0;
  bool follows_plain_step_ = false;
};

/// The scratch memory that drafting takes beyond `scratch_bytes`, for steps of up to `rows` rows.
size_t draft_scratch_bytes(const Backend& backend, const LoadedNetwork& model, const SchedulerLimits& limits,
                           int rows);

}  // namespace treadle
