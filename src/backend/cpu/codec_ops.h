#pragma once

#include "backend/cpu/linear.h"
#include "backend/host_codec_ops.h"

namespace treadle::cpu {

class Codec : public HostCodecOps {
 public:
  Codec(Backend& backend, Context& context, Multiplier& multiplier)
      : HostCodecOps(context.pool),
        context_(context),
        multiplier_(multiplier),
        phases_(backend),
        filtered_(backend) {}

  void filter(const FilterOp& op) override;

 private:
  /// Brings the input into a FilterLayout, updates the states, and lists each result's first row.
  Tensor lay_out(const FilterOp& op);
  /// Fills a tap's columns. `output` may be `input`.
  void activate(const Filter& filter, const float* input, int channels, float* output) const;
  void multiply(const Filter& filter, LinearOp op);

  Context& context_;
  Multiplier& multiplier_;
  Scratch phases_;
  Scratch filtered_;
  std::vector<int32_t> first_taps_;
};

}  // namespace treadle::cpu
