#pragma once

#include "backend/conformer_ops.h"
#include "backend/cuda/device.h"

namespace treadle::cuda {

class Conformer : public ConformerOps {
 public:
  explicit Conformer(Device& device) : device_(device) {}

  void attend(const RelativeAttentionOp& op) override;

 private:
  Device& device_;
};

}  // namespace treadle::cuda
