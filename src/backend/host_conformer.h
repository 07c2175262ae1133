#pragma once

#include "backend/conformer_ops.h"
#include "core/thread_pool.h"

namespace treadle {

/// The window is so short that this is a thousandth of an encoder's work, so the CPU shares the reference's
/// loops.
class HostConformer : public ConformerOps {
 public:
  explicit HostConformer(ThreadPool& pool) : pool_(pool) {}

  void attend(const RelativeAttentionOp& op) override;

 private:
  ThreadPool& pool_;
};

}  // namespace treadle
