#pragma once

#include "backend/codec_ops.h"
#include "backend/cuda/device.h"

namespace treadle::cuda {

class Codec : public CodecOps {
 public:
  Codec(Backend& memory, Device& device) : memory_(memory), device_(device) {}

  void filter(const FilterOp& op) override;
  void ring_attention(const RingAttentionOp& op) override;
  void dequantise(const Codebooks& codebooks, const int32_t* const* codes, const Tensor& signal) override;
  void quantise(const Codebooks& codebooks, const Tensor& signal, int32_t* codes) override;

 private:
  /// Lets the buffer grow if it must.
  Tensor take(Buffer& buffer, int rows, int cols, DType dtype);

  Backend& memory_;
  Device& device_;
  // A filter's scratch is not the device's, whose growth would outdate every recording.
  Buffer phases_;
  Buffer products_;
  Buffer mixed_;
};

}  // namespace treadle::cuda
