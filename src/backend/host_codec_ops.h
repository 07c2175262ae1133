#pragma once

#include "backend/codec_ops.h"
#include "core/thread_pool.h"

namespace treadle {

/// The codec's light ops as plain float32 loops, which define them and are quick enough for the CPU back end.
class HostCodecOps : public CodecOps {
 public:
  explicit HostCodecOps(ThreadPool& pool) : pool_(pool) {}

  void ring_attention(const RingAttentionOp& op) override;
  void dequantise(const Codebooks& codebooks, const int32_t* const* codes, const Tensor& signal) override;
  void quantise(const Codebooks& codebooks, const Tensor& signal, int32_t* codes) override;

 protected:
  static float* state_of(const Span& span, size_t offset) {
    return reinterpret_cast<float*>(static_cast<std::byte*>(span.state) + offset);
  }

 private:
  ThreadPool& pool_;
};

}  // namespace treadle
