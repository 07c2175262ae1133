#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>

namespace treadle {

/// How often a draft is right if those before it were. It forgets, so that a change in the text is noticed
/// and a drafter that failed is tried again.
class Acceptance {
 public:
  /// Leans on `prior` while there is little to go by.
  double rate(double prior) const;
  void record(int drafted, int accepted);
  /// Keeps this share of what it has seen.
  void fade(double kept) {
    right_ *= kept;
    tried_ *= kept;
  }

 private:
  double right_ = 0;
  double tried_ = 0;
};

/// Decides how many drafts pay, from the measured time of steps with and without them. Whatever the estimates
/// say, rounds are paid for out of an account that grows by 1.5% of a step per step and by what rounds gain.
class DraftPolicy {
 public:
  struct Bid {
    int most = 0;
    double acceptance = 0;
    int drafts = 0;  ///< The decision.
  };

  /// For a step of so many streams, of which some bid. Returns the drafts in all.
  int choose(std::span<Bid> bids, int streams, int most_drafts) const;
  void record_plain_step(int streams, double seconds);
  void record_round(int streams, int drafted, int accepted, double seconds);

 private:
  /// The latest few measurements, of which a slow one or two change nothing.
  struct Timings {
    std::deque<double> values;
    uint64_t measured_at = 0;
    int count = 0;

    void add(double value, uint64_t now);
    double usual() const;
  };

  /// What is known of steps with about so many streams.
  struct Load {
    Timings plain;                 ///< In seconds.
    std::map<int, Timings> costs;  ///< Of rounds with about so many drafts, in plain steps.
  };

  double cost(const Load& load, int streams, int drafts) const;
  void earn(double steps);

  std::map<int, Load> loads_;
  uint64_t steps_ = 0;
  double account_ = 0.5;  ///< In plain steps.
};

}  // namespace treadle
