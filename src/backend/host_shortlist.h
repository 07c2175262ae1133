#pragma once

#include "backend/shortlist_ops.h"

namespace treadle {

/// The work is too little to gain from threads, so the CPU shares the reference's loops.
class HostShortlist : public ShortlistOps {
 public:
  void list(const ShortlistOp& op) override;
  void score(const ShortlistLogitsOp& op) override;
};

}  // namespace treadle
