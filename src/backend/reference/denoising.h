#pragma once

#include "backend/denoising_ops.h"

namespace treadle::reference {

class Denoising : public DenoisingOps {
 public:
  void assess(const AssessOp& op) override;
  void select(const SelectOp& op) override;
};

}  // namespace treadle::reference
