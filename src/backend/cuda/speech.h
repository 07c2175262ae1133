#pragma once

#include "backend/cuda/device.h"
#include "backend/speech_ops.h"

namespace treadle::cuda {

class GpuSpeechOps : public SpeechOps {
 public:
  explicit GpuSpeechOps(Device& device) : device_(device) {}

  void unpack(const SpeechBatch& batch) override;
  void join(const JoinOp& op) override;
  void draw(const DrawCodeOp& op) override;

 private:
  Device& device_;
};

}  // namespace treadle::cuda
