#include "engine/speculation/draft_policy.h"

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "core/philox.h"

namespace treadle {
namespace {

/// Streams whose drafts are right by chance, on a machine with known costs.
class Simulation {
 public:
  Simulation(int streams, std::function<double(int drafts)> cost) : cost_(std::move(cost)), seen_(streams) {}

  /// Returns the speed against plain steps.
  double run(int steps, double chance) {
    const int streams = static_cast<int>(seen_.size());
    double tokens = 0;
    double time = 0;
    for (int step = 0; step < steps; ++step) {
      std::vector<DraftPolicy::Bid> bids;
      for (Acceptance& acceptance : seen_) {
        acceptance.fade(0.97);
        bids.push_back({15, acceptance.rate(0.65)});
      }
      const int drafted = policy_.choose(bids, streams, 256);
      int accepted = 0;
      for (int stream = 0; stream < streams; ++stream) {
        int right = 0;
        while (right < bids[stream].drafts && philox_uniform(1, ++draws_, 0) < chance) ++right;
        if (bids[stream].drafts > 0) seen_[stream].fade(0.93);
        seen_[stream].record(bids[stream].drafts, right);
        accepted += right;
      }
      const double cost = drafted > 0 ? cost_(drafted) : 1;
      drafted > 0 ? policy_.record_round(streams, drafted, accepted, cost)
                  : policy_.record_plain_step(streams, cost);
      tokens += streams + accepted;
      time += cost;
    }
    return tokens / streams / time;
  }

 private:
  std::function<double(int)> cost_;
  DraftPolicy policy_;
  std::vector<Acceptance> seen_;
  uint32_t draws_ = 0;
};

double block_cost(int drafts) {
  return 1.4 + 0.03 * drafts;
}

TEST(DraftPolicy, ComesCloseToTheBestFixedLength) {
  // At 85%, ten drafts give 5.55 tokens for 1.7 steps, and no other length does much better.
  EXPECT_GT(Simulation(1, block_cost).run(2000, 0.85), 0.9 * 5.55 / 1.7);
  // At 70% and 0.25 steps a draft, three give 2.53 tokens for 1.75 steps.
  EXPECT_GT(Simulation(1, [](int drafts) { return 1 + 0.25 * drafts; }).run(2000, 0.7), 0.9 * 2.53 / 1.75);
}

TEST(DraftPolicy, LosesLittleOnTextThatCannotBePredicted) {
  EXPECT_GT(Simulation(1, block_cost).run(2000, 0), 0.97);
  EXPECT_GT(Simulation(1, block_cost).run(40, 0), 0.95);
}

TEST(DraftPolicy, LosesLittleWhenEveryRowCostsItsShare) {
  EXPECT_GT(Simulation(32, [](int drafts) { return 1.1 + drafts / 32.0; }).run(1000, 0.8), 0.97);
}

TEST(DraftPolicy, FollowsTextThatChanges) {
  Simulation simulation(1, block_cost);
  simulation.run(300, 0.9);
  EXPECT_GT(simulation.run(200, 0), 0.95);
  EXPECT_GT(simulation.run(300, 0.9), 2.5);
}

TEST(DraftPolicy, GivesDraftsToTheStreamsThatAcceptThem) {
  DraftPolicy policy;
  for (int step = 0; step < 3; ++step) policy.record_plain_step(2, 1);
  std::vector<DraftPolicy::Bid> bids = {{15, 0.05}, {6, 0.95}};
  EXPECT_EQ(policy.choose(bids, 2, 256), 6);
  EXPECT_EQ(bids[0].drafts, 0);
  EXPECT_EQ(policy.choose(bids, 2, 4), 4);
}

}  // namespace
}  // namespace treadle
