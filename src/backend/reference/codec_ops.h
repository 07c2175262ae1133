#pragma once

#include <vector>

#include "backend/host_codec_ops.h"

namespace treadle::reference {

class Codec : public HostCodecOps {
 public:
  explicit Codec(ThreadPool& pool) : HostCodecOps(pool), pool_(pool) {}

  void filter(const FilterOp& op) override;

 private:
  /// Each result's taps, one result after another.
  static std::vector<float> gather_taps(const Filter& filter, const Batch& batch, const Tensor& input);

  ThreadPool& pool_;
};

}  // namespace treadle::reference
