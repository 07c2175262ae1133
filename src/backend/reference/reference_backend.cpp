#include "backend/reference/reference_backend.h"

#include "backend/host_backend.h"
#include "backend/reference/codec_ops.h"
#include "backend/reference/denoising.h"
#include "backend/reference/ops.h"

namespace treadle {
namespace {

class ReferenceBackend : public HostBackend {
 public:
  explicit ReferenceBackend(int threads) : HostBackend(threads) {
    offer<CodecOps>(codec_);
    offer<DenoisingOps>(denoising_);
  }

  std::string name() const override { return "reference"; }
  std::string description() const override { return "plain float32 loops"; }

  std::unique_ptr<Matrix> load_matrix(std::span<const SharedSource> segments, Merge merge) override {
    return load_experts(segments, merge, 1);
  }
  std::unique_ptr<Matrix> load_experts(std::span<const SharedSource> segments, Merge merge,
                                       int experts) override {
    return std::make_unique<reference::StoredMatrix>(*this, pool(), segments, merge, experts);
  }
  size_t page_bytes(const KvShape& shape) const override { return reference::page_bytes(shape); }

  void embed(const EmbedOp& op) override { reference::embed(op); }
  void linear(const LinearOp& op) override { reference::linear(op, pool()); }
  void elementwise(const ElementwiseOp& op) override { reference::elementwise(op); }
  void moe(const MoeOp& op) override { reference::moe(op, pool()); }
  void convolution(const ConvolutionOp& op) override { reference::convolution(op); }
  void delta_rule(const DeltaRuleOp& op) override { reference::delta_rule(op, pool()); }
  void linear_attention(const LinearAttentionOp& op) override { reference::linear_attention(op, pool()); }
  void attention(const AttentionOp& op) override { reference::attention(op, pool()); }

  void sample(const SampleOp& op) override {
    samples_.resize(op.rows.size());
    pool().run(op.logits.rows, [&](int row, int) {
      if (op.rows[row].skipped) return;
      const std::span logits(op.logits.row<float>(row), op.logits.cols);
      const Sample& sample = samples_[row] = reference::sample(logits, op.rows[row]);
      if (op.chances != nullptr && !sample.broken)
        op.chances[row] = reference::chance_of(sample.chosen.token, logits, op.rows[row]);
      record_choice(op, row, samples_[row]);
    });
  }
  std::span<const Sample> samples() override { return samples_; }

 private:
  reference::Codec codec_{pool()};
  reference::Denoising denoising_;
  std::vector<Sample> samples_;
};

}  // namespace

std::unique_ptr<Backend> open_reference_backend(const BackendOptions& options) {
  return std::make_unique<ReferenceBackend>(options.threads);
}

}  // namespace treadle
