#pragma once

#include "backend/cuda/device.h"
#include "backend/shortlist_ops.h"

namespace treadle::cuda {

class Shortlist : public ShortlistOps {
 public:
  explicit Shortlist(Device& device) : device_(device) {}

  void list(const ShortlistOp& op) override;
  void score(const ShortlistLogitsOp& op) override;

 private:
  Device& device_;
};

}  // namespace treadle::cuda
