#pragma once

#include <atomic>
#include <future>
#include <limits>
#include <map>

#include "backend/codec_ops.h"
#include "backend/denoising_ops.h"
#include "backend/devices.h"
#include "backend/memory_ops.h"
#include "backend/shortlist_ops.h"
#include "backend/speech_ops.h"
#include "core/error.h"

namespace treadle {

/// Which of a back end's calls fail. Any thread may set it.
struct FaultPlan {
  static constexpr int kNever = std::numeric_limits<int>::max();

  /// Of the calls from now on, `count` fail after `spared` have passed.
  void set(int spared, int count) {
    first = kNever;
    calls = 0;
    length = count;
    first = spared;
  }
  void heal() { set(kNever, 0); }

  std::atomic<int> calls = 0;
  std::atomic<int> waits = 0;  ///< Times that the host would have waited for a GPU.
  std::atomic<int> first = kNever;
  std::atomic<int> length = 0;
};

/// The CPU, failing as the CUDA back end does.
class FailingBackend : public Backend {
 public:
  FailingBackend(FaultPlan& plan, bool runs_ahead) : plan_(plan), runs_ahead_(runs_ahead) {
    pass_on<CodecOps, DenoisingOps, MemoryOps, ShortlistOps, SpeechOps>();
  }

  std::string name() const override { return cpu_->name(); }
  std::string description() const override { return cpu_->description(); }
  bool runs_ahead() const override { return runs_ahead_; }
  size_t free_bytes() const override { return cpu_->free_bytes(); }
  size_t page_bytes(const KvShape& shape) const override { return cpu_->page_bytes(shape); }
  double measure_read_bandwidth() override { return 0; }

  std::unique_ptr<Matrix> load_matrix(std::span<const SharedSource> segments, Merge merge) override {
    return device().load_matrix(segments, merge);
  }
  std::unique_ptr<Matrix> load_experts(std::span<const SharedSource> segments, Merge merge,
                                       int experts) override {
    return device().load_experts(segments, merge, experts);
  }

  void upload(void* to, const void* from, size_t bytes) override { device().upload(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override {
    ++plan_.waits;
    device().download(to, from, bytes);
  }
  std::unique_ptr<Readback> read_back(const void* from, size_t bytes) override {
    return std::make_unique<CountedReadback>(device().read_back(from, bytes), plan_);
  }
  void copy(void* to, const void* from, size_t bytes) override { device().copy(to, from, bytes); }
  void embed(const EmbedOp& op) override { device().embed(op); }
  void linear(const LinearOp& op) override { device().linear(op); }
  void elementwise(const ElementwiseOp& op) override { device().elementwise(op); }
  void gather(const GatherOp& op) override { device().gather(op); }
  void attention(const AttentionOp& op) override { device().attention(op); }
  void moe(const MoeOp& op) override { device().moe(op); }
  void convolution(const ConvolutionOp& op) override { device().convolution(op); }
  void delta_rule(const DeltaRuleOp& op) override { device().delta_rule(op); }
  void linear_attention(const LinearAttentionOp& op) override { device().linear_attention(op); }
  void sample(const SampleOp& op) override { device().sample(op); }
  std::span<const Sample> samples() override {
    ++plan_.waits;
    return device().samples();
  }
  std::span<const Sample> sample_late(const SampleOp& op, const LateSettings& late) override {
    const std::span<const std::byte> arrived =
        static_cast<const CountedReadback&>(late.awaited).copy->bytes();
    std::async(std::launch::async, [&] { late.complete(arrived); }).get();
    sample(op);
    return samples();
  }

 private:
  struct CountedReadback : Readback {
    CountedReadback(std::unique_ptr<Readback> finished, FaultPlan& counts)
        : copy(std::move(finished)), plan(counts) {}

    bool ready() const override { return true; }
    std::span<const std::byte> bytes() const override {
      ++plan.waits;
      return copy->bytes();
    }

    std::unique_ptr<Readback> copy;
    FaultPlan& plan;
  };

  template <typename... Sets>
  void pass_on() {
    (offer<Sets>(cpu_->ops<Sets>()), ...);
  }

  Backend& device() {
    const int call = plan_.calls++;
    if (call >= plan_.first && call - plan_.first < plan_.length)
      fail(ErrorKind::unavailable, "the GPU failed to run: unspecified launch failure");
    return *cpu_;
  }

  void* acquire(size_t bytes) override {
    Buffer buffer = device().allocate(bytes);
    void* data = buffer.data();
    buffers_.emplace(data, std::move(buffer));
    return data;
  }
  void release(void* data, size_t /*bytes*/) noexcept override { buffers_.erase(data); }

  FaultPlan& plan_;
  bool runs_ahead_;
  std::unique_ptr<Backend> cpu_ = open_backend("cpu", {.threads = 1});
  std::map<void*, Buffer> buffers_;
};

}  // namespace treadle
