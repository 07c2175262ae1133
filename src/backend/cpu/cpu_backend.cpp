#include "backend/cpu/cpu_backend.h"

#include "backend/cpu/attention.h"
#include "backend/cpu/codec_ops.h"
#include "backend/cpu/denoising.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/moe.h"
#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/recurrent.h"
#include "backend/cpu/row_ops.h"
#include "backend/cpu/sampler.h"
#include "backend/host_backend.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

using cpu::InstructionSet;
using cpu::usable_instruction_sets;

class CpuBackend : public HostBackend {
 public:
  CpuBackend(int threads, const InstructionSet& set)
      : HostBackend(threads),
        set_name_(set.name),
        context_(*this, pool(), set.kernels()),
        multiplier_(context_),
        attention_(context_),
        moe_(*this, context_, multiplier_) {
    offer<CodecOps>(codec_);
    offer<DenoisingOps>(denoising_);
  }

  std::string name() const override { return "cpu"; }
  std::string description() const override {
    const int threads = context_.pool.size();
    return fmt::format("{}, {} thread{}, {} kernels", processor_name(), threads, threads == 1 ? "" : "s",
                       set_name_);
  }

  std::unique_ptr<Matrix> load_matrix(std::span<const SharedSource> segments, Merge merge) override {
    return load_experts(segments, merge, 1);
  }
  std::unique_ptr<Matrix> load_experts(std::span<const SharedSource> segments, Merge merge,
                                       int experts) override {
    return std::make_unique<cpu::PackedMatrix>(*this, context_, segments, merge, experts);
  }
  size_t page_bytes(const KvShape& shape) const override { return cpu::Attention::page_bytes(shape); }

  void embed(const EmbedOp& op) override { cpu::embed(context_, op); }
  void linear(const LinearOp& op) override {
    multiplier_.add({op});
    multiplier_.run();
  }
  void elementwise(const ElementwiseOp& op) override { cpu::elementwise(context_, op); }
  void attention(const AttentionOp& op) override { attention_.run(op); }
  void moe(const MoeOp& op) override { moe_.run(op); }
  void convolution(const ConvolutionOp& op) override { cpu::convolution(context_, op); }
  void delta_rule(const DeltaRuleOp& op) override { cpu::delta_rule(context_, op); }
  void linear_attention(const LinearAttentionOp& op) override { cpu::linear_attention(context_, op); }

  void sample(const SampleOp& op) override {
    samples_.resize(op.rows.size());
    cpu::sample(context_, op, samples_);
  }
  std::span<const Sample> samples() override { return samples_; }

 private:
  const char* set_name_;
  cpu::Context context_;
  cpu::Multiplier multiplier_;
  cpu::Attention attention_;
  cpu::Moe moe_;
  cpu::Codec codec_{*this, context_, multiplier_};
  cpu::Denoising denoising_{context_};
  std::vector<Sample> samples_;
};

}  // namespace

std::vector<std::string> cpu_kernel_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : usable_instruction_sets()) names.emplace_back(set.name);
  return names;
}

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options) {
  for (const InstructionSet& set : usable_instruction_sets()) {
    if (options.kernels == set.name) return std::make_unique<CpuBackend>(options.threads, set);
  }
  fail("the cpu kernels '{}' cannot run here", options.kernels);
}

}  // namespace treadle
