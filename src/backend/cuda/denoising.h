#pragma once

#include "backend/cuda/device.h"
#include "backend/denoising_ops.h"

namespace treadle::cuda {

class Denoising : public DenoisingOps {
 public:
  explicit Denoising(Device& device) : device_(device) {}

  void assess(const AssessOp& op) override;
  void select(const SelectOp& op) override;

 private:
  Device& device_;
};

}  // namespace treadle::cuda
