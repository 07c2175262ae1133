#pragma once

#include "backend/cpu/context.h"
#include "backend/denoising_ops.h"

namespace treadle::cpu {

class Denoising : public DenoisingOps {
 public:
  explicit Denoising(const Context& context) : context_(context) {}

  void assess(const AssessOp& op) override;
  void select(const SelectOp& op) override;

 private:
  const Context& context_;
};

}  // namespace treadle::cpu
