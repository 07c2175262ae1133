#include "engine/speculation/draft_policy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace treadle {
namespace {

constexpr double kPriorWeight = 2;
// Long runs of right drafts would otherwise outweigh a change in the text for many rounds.
constexpr double kMostEvidence = 24;
constexpr double kAllowance = 0.015;
// The account outlasts ordinary bad luck. Debts are small, so that one stall of the machine does not end
// drafts for long.
constexpr double kLargestAccount = 6;
constexpr double kLargestDebt = 1;
constexpr double kLeastSpeedUp = 1.02;
constexpr size_t kTimingsKept = 5;
constexpr int kTimingsNeeded = 2;
// In steps. Contexts grow and machines get busy, so nothing is believed for ever.
constexpr uint64_t kPlainTimingLife = 128;
constexpr uint64_t kCostLife = 1024;

/// The count with its first three bits kept. Few sizes mean few things to measure, and few graphs to record.
int rounded(int count) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width(static_cast<unsigned>(count))) - 3);
  return count >> dropped << dropped;
}

/// Hopeful, so that what has not been measured gets tried.
double guessed_cost(int streams, int drafts) {
  return 1.05 + 0.06 * drafts / std::sqrt(streams);
}

}  // namespace

double Acceptance::rate(double prior) const {
  return (right_ + kPriorWeight * prior) / (tried_ + kPriorWeight);
}

void Acceptance::record(int drafted, int accepted) {
  right_ += accepted;
  tried_ += std::min(drafted, accepted + 1);
  if (tried_ > kMostEvidence) fade(kMostEvidence / tried_);
}

void DraftPolicy::Timings::add(double value, uint64_t now) {
  values.push_back(value);
  if (values.size() > kTimingsKept) values.pop_front();
  measured_at = now;
  ++count;
}

double DraftPolicy::Timings::usual() const {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / 2];
}

double DraftPolicy::cost(const Load& load, int streams, int drafts) const {
  // The guess, corrected by as much as it was wrong for the nearest size that has been measured.
  const Timings* nearest = nullptr;
  int nearest_drafts = 0;
  for (const auto& [size, timings] : load.costs) {
    if (steps_ - timings.measured_at > kCostLife) continue;
    if (nearest != nullptr && std::abs(size - drafts) >= std::abs(nearest_drafts - drafts)) continue;
    nearest = &timings;
    nearest_drafts = size;
  }
  const double error = nearest != nullptr ? nearest->usual() - guessed_cost(streams, nearest_drafts) : 0;
  return std::max(1.0, guessed_cost(streams, drafts) + error);
}

int DraftPolicy::choose(std::span<Bid> bids, int streams, int most_drafts) const {
  for (Bid& bid : bids) bid.drafts = 0;
  const auto found = loads_.find(rounded(streams));
  if (account_ <= 0 || found == loads_.end()) return 0;
  const Load& load = found->second;
  if (load.plain.count < kTimingsNeeded || steps_ - load.plain.measured_at > kPlainTimingLife) return 0;

  // A draft is worth the chance that it and all before it are right. The best ones are taken, whoever's they
  // are.
  std::vector<std::pair<double, Bid*>> drafts;
  for (Bid& bid : bids) {
    double chance = 1;
    for (int depth = 0; depth < bid.most; ++depth) drafts.emplace_back(chance *= bid.acceptance, &bid);
  }
  std::ranges::stable_sort(drafts, std::greater(), [](const auto& draft) { return draft.first; });
  const int offered = std::min(static_cast<int>(drafts.size()), most_drafts);
  int best = 0;
  double best_speed_up = kLeastSpeedUp;
  double tokens = streams;
  for (int count = 1; count <= offered; ++count) {
    tokens += drafts[count - 1].first;
    // Kernels work in tiles of rows, so it is the step's rows that are kept round.
    if (count != offered && rounded(streams + count) != streams + count) continue;
    if (const double speed_up = tokens / streams / cost(load, streams, count); speed_up > best_speed_up) {
      best = count;
      best_speed_up = speed_up;
    }
  }
  for (int index = 0; index < best; ++index) ++drafts[index].second->drafts;
  return best;
}

void DraftPolicy::record_plain_step(int streams, double seconds) {
  Timings& plain = loads_[rounded(streams)].plain;
  if (steps_ - plain.measured_at > kPlainTimingLife) plain = {};
  plain.add(seconds, ++steps_);
  earn(0);
}

void DraftPolicy::record_round(int streams, int drafted, int accepted, double seconds) {
  Load& load = loads_[rounded(streams)];
  if (load.plain.values.empty()) return;
  const int size = std::max(1, rounded(streams + drafted) - streams);
  const double expected = cost(load, streams, size);
  double measured = seconds / load.plain.usual();
  Timings& timings = load.costs[size];
  // The first rounds of a size are slow while a device records them, so what was expected outvotes them.
  if (timings.count == 0 || steps_ - timings.measured_at > kCostLife)
    timings = {.values = {expected, expected}};
  timings.add(measured, ++steps_);
  if (timings.count <= kTimingsNeeded) measured = std::min(measured, 1.5 * expected);
  earn(1 + static_cast<double>(accepted) / streams - measured);
}

void DraftPolicy::earn(double steps) {
  account_ = std::clamp(account_ + steps + kAllowance, -kLargestDebt, kLargestAccount);
}

}  // namespace treadle
