#include "engine/speculation/foresight.h"

#include <algorithm>

namespace treadle {

Foresight::Foresight(const Sequence& sequence, std::span<const int32_t> drafts)
    : rows_(static_cast<int>(drafts.size())) {
  if (drafts.empty()) return;
  if (sequence.job.listener->may_mask()) {
    masks_ = sequence.job.listener->guess_masks(drafts);
    rows_ = static_cast<int>(masks_.size());
  }
  if (!sequence.sampler.has_penalties()) return;
  Sampler sampler = sequence.sampler;
  std::vector<int32_t> tokens = sequence.tokens;
  for (const int32_t draft : drafts.first(rows_)) {
    tokens.push_back(draft);
    const std::span<const LogitAdjustment> changes = sampler.row_after(tokens).adjustments;
    adjustments_.emplace_back(changes.begin(), changes.end());
  }
}

SampleRow Foresight::row(int index, SampleRow next) const {
  next.position += 1 + index;
  if (!adjustments_.empty()) next.adjustments = adjustments_[index];
  if (!masks_.empty()) next.allowed = masks_[index];
  return next;
}

bool Foresight::guessed_mask(int index, std::span<const uint32_t> allowed) const {
  return masks_.empty() ? allowed.empty() : std::ranges::equal(masks_[index], allowed);
}

}  // namespace treadle
