#pragma once

#include "models/drafters/draft_network.h"

namespace treadle {

/// A random drafter is all but never right. This one calls most of its guesses the favourite token.
class PartialDrafter : public DraftNetwork {
 public:
  PartialDrafter(Backend& backend, std::unique_ptr<DraftNetwork> drafter, int32_t favourite)
      : drafter_(std::move(drafter)), shape_(drafter_->shape()) {
    std::vector<int32_t> tokens(shape_.vocabulary);
    for (int32_t token = 0; token < shape_.vocabulary; ++token)
      tokens[token] = token % 5 == 0 ? token : favourite;
    token_map_ = backend.allocate(tokens.size() * sizeof(int32_t));
    backend.upload(token_map_.data(), tokens.data(), tokens.size() * sizeof(int32_t));
    shape_.token_map = token_map_.as<int32_t>();
  }

  const DraftShape& shape() const override { return shape_; }
  void remember(Step& step, const Tensor& features) const override { drafter_->remember(step, features); }
  void draft(Step& step, const Pass& pass) const override { drafter_->draft(step, pass); }

 private:
  std::unique_ptr<DraftNetwork> drafter_;
  DraftShape shape_;
  Buffer token_map_;
};

}  // namespace treadle
