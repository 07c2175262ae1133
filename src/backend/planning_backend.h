#pragma once

#include "backend/backend.h"
#include "backend/shortlist_ops.h"
#include "backend/speech_ops.h"

namespace treadle {

/// Stands in for another back end, but computes nothing and only counts memory. Building a model on it
/// checks every tensor and tells what the model needs before any weight is read.
class PlanningBackend : public Backend {
 public:
  explicit PlanningBackend(const Backend& target) : target_(target) {
    offer<ShortlistOps>(shortlist_);
    offer<SpeechOps>(speech_);
  }

  std::string name() const override { return target_.name(); }
  std::string description() const override { return target_.description(); }
  DType activation_type() const override { return target_.activation_type(); }
  size_t free_bytes() const override { return target_.free_bytes(); }
  size_t page_bytes(const KvShape& shape) const override { return target_.page_bytes(shape); }
  std::unique_ptr<Matrix> load_matrix(std::span<const SharedSource> segments, Merge merge) override {
    return load_experts(segments, merge, 1);
  }
  std::unique_ptr<Matrix> load_experts(std::span<const SharedSource> segments, Merge merge,
                                       int experts) override;

  void upload(void* /*target*/, const void* /*source*/, size_t /*bytes*/) override {}
  void download(void* /*target*/, const void* /*source*/, size_t /*bytes*/) override {}
  void copy(void* /*target*/, const void* /*source*/, size_t /*bytes*/) override {}
  void embed(const EmbedOp& /*op*/) override {}
  void linear(const LinearOp& /*op*/) override {}
  void elementwise(const ElementwiseOp& /*op*/) override {}
  void gather(const GatherOp& /*op*/) override {}
  void moe(const MoeOp& /*op*/) override {}
  void convolution(const ConvolutionOp& /*op*/) override {}
  void delta_rule(const DeltaRuleOp& /*op*/) override {}
  void linear_attention(const LinearAttentionOp& /*op*/) override {}
  void attention(const AttentionOp& /*op*/) override {}
  void sample(const SampleOp& /*op*/) override {}
  std::span<const Sample> samples() override { return {}; }
  double measure_read_bandwidth() override { return 0; }

 private:
  void* acquire(size_t /*bytes*/) override { return this; }  // Any address but null: it is never followed.
  void release(void* /*data*/, size_t /*bytes*/) noexcept override {}

  struct NoShortlist : ShortlistOps {
    void list(const ShortlistOp& /*op*/) override {}
    void score(const ShortlistLogitsOp& /*op*/) override {}
  };

  const Backend& target_;
  NoShortlist shortlist_;
  PlanningSpeechOps speech_;
};

}  // namespace treadle
