#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cuda/attention.h"
#include "backend/cuda/codec_ops.h"
#include "backend/cuda/conformer.h"
#include "backend/cuda/denoising.h"
#include "backend/cuda/elementwise.h"
#include "backend/cuda/linear.h"
#include "backend/cuda/matrix.h"
#include "backend/cuda/moe.h"
#include "backend/cuda/readbacks.h"
#include "backend/cuda/recordings.h"
#include "backend/cuda/recurrent.h"
#include "backend/cuda/sampler.h"
#include "backend/cuda/shortlist.h"
#include "backend/cuda/speech.h"
#include "backend/cuda/upload_ring.h"
#include "backend/devices.h"
#include "backend/memory_ops.h"
#include "core/error.h"

namespace treadle::cuda {
namespace {

using MemoryPool = Owned<cudaMemPool_t, cudaMemPoolDestroy>;

cudaDeviceProp first_gpu() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "start");
  return properties;
}

/// A pool that keeps what is freed, so that pages come and go without a call to the driver.
MemoryPool make_pool() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
  MemoryPool owned(pool);
  uint64_t kept = std::numeric_limits<uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept), "create a memory pool");
  return owned;
}

/// The memory of the back end. It is a base class so that it outlives the buffers of the one below.
class GpuMemory : public Backend, MemoryOps {
 public:
  GpuMemory() { offer<MemoryOps>(*this); }
  ~GpuMemory() override { cudaStreamSynchronize(stream()); }

  size_t total_bytes() const override { return first_gpu().totalGlobalMem; }

  size_t free_bytes() const override {
    // The driver needs memory of its own for each kernel's first run and for each recording.
    constexpr size_t kLeftToDriver = size_t{128} << 20;
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "report its memory");
    return free - std::min(free, kLeftToDriver) + idle_bytes();
  }

 protected:
  cudaStream_t stream() const { return stream_.get(); }

 private:
  size_t pool_bytes(cudaMemPoolAttr attribute) const {
    uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool_.get(), attribute, &bytes), "report its memory");
    return bytes;
  }

  size_t idle_bytes() const {
    return pool_bytes(cudaMemPoolAttrReservedMemCurrent) - pool_bytes(cudaMemPoolAttrUsedMemCurrent);
  }

  void* acquire(size_t bytes) override {
    // Asked for too much, the pool would first take all that there is. Only its growth is worth a check.
    if (bytes > idle_bytes() && bytes > free_bytes()) return nullptr;
    void* data = nullptr;
    const cudaError_t status = cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream());
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocate memory");
    return data;
  }

  void release(void* data, size_t /*bytes*/) noexcept override { cudaFreeAsync(data, stream()); }

  Stream stream_ = make_stream();
  MemoryPool pool_ = make_pool();
};

class CudaBackend : public GpuMemory {
 public:
  CudaBackend(const BackendOptions& options, const cudaDeviceProp& gpu)
      : description_(fmt::format("{}, {} kernels{}", static_cast<const char*>(gpu.name), options.kernels,
                                 options.deterministic ? ", deterministic" : "")),
        device_(*this, stream(), gpu, options.kernels == "sm90", options.deterministic),
        loader_(*this, device_, options.threads),
        uploads_(stream()),
        recordings_(device_) {
    offer<CodecOps>(codec_);
    offer<ConformerOps>(conformer_);
    offer<DenoisingOps>(denoising_);
    offer<ShortlistOps>(shortlist_);
    offer<SpeechOps>(speech_);
  }

  ~CudaBackend() override { cudaStreamSynchronize(stream()); }

  std::string name() const override { return "cuda"; }
  std::string description() const override { return description_; }
  DType activation_type() const override { return DType::bf16; }
  bool runs_ahead() const override { return true; }

  void upload(void* target, const void* source, size_t bytes) override {
    uploads_.upload(target, source, bytes);
  }

  void download(void* target, const void* source, size_t bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream()), "copy to the host");
    check(cudaStreamSynchronize(stream()), "run");
  }

  std::unique_ptr<Readback> read_back(const void* source, size_t bytes) override {
    return readbacks_.start(source, bytes);
  }

  void copy(void* target, const void* source, size_t bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream()), "copy memory");
  }

  std::unique_ptr<Matrix> load_matrix(std::span<const SharedSource> segments, Merge merge) override {
    return loader_.load(segments, merge, 1);
  }

  std::unique_ptr<Matrix> load_experts(std::span<const SharedSource> segments, Merge merge,
                                       int experts) override {
    return loader_.load(segments, merge, experts);
  }

  size_t page_bytes(const KvShape& shape) const override { return layer_page_bytes(shape); }

  void embed(const EmbedOp& op) override {
    if (op.output.rows > 0)
      cuda::embed(device_, op, static_cast<const PackedMatrix*>(op.table)->parts[0].weights);
  }

  void linear(const LinearOp& op) override {
    if (op.output.rows > 0) cuda::linear(device_, op);
  }

  void attention(const AttentionOp& op) override {
    // Cached tokens were written by an op with this offset, in whichever network or pass. Offsets cannot have
    // only risen since then, and wherever they do not rise, everything before is waited for.
    if (op.batch.rows > 0)
      cuda::attention(device_, op, op.page_offset > std::exchange(page_offset_, op.page_offset));
  }

  void elementwise(const ElementwiseOp& op) override {
    if (op.input.rows > 0) cuda::elementwise(device_, op);
  }

  void gather(const GatherOp& op) override {
    if (op.output.rows > 0) cuda::gather(device_, op);
  }

  void moe(const MoeOp& op) override {
    if (op.input.rows > 0) cuda::moe(device_, op);
  }

  void convolution(const ConvolutionOp& op) override {
    if (op.batch.rows > 0) cuda::convolution(device_, op);
  }

  void delta_rule(const DeltaRuleOp& op) override {
    if (op.batch.rows > 0) cuda::delta_rule(device_, op);
  }

  void linear_attention(const LinearAttentionOp& op) override {
    if (op.batch.rows > 0) cuda::linear_attention(device_, op);
  }

  void sample(const SampleOp& op) override { sampler_.queue(op); }
  std::span<const Sample> samples() override { return sampler_.results(); }
  std::span<const Sample> sample_late(const SampleOp& op, const LateSettings& late) override {
    return sampler_.run(op, late);
  }

  void replay(const ReplayKey& key, FunctionRef<void()> ops) override {
    page_offset_ = kNoOffset;
    recordings_.replay(key, ops);
    page_offset_ = kNoOffset;
  }

  void forget(const void* owner) override { recordings_.forget(owner); }

  double measure_read_bandwidth() override {
    return time_reads(device_, allocate(std::min(size_t{4} << 30, free_bytes() / 2)));
  }

 private:
  static constexpr size_t kNoOffset = std::numeric_limits<size_t>::max();

  std::string description_;
  Device device_;
  MatrixLoader loader_;
  UploadRing uploads_;
  Recordings recordings_;
  Readbacks readbacks_{stream()};
  Sampler sampler_{*this, device_, uploads_};
  Codec codec_{*this, device_};
  Denoising denoising_{device_};
  Conformer conformer_{device_};
  Shortlist shortlist_{device_};
  GpuSpeechOps speech_{device_};
  size_t page_offset_ = kNoOffset;  ///< Of the latest attention op.
};

std::vector<std::string> usable_kernel_sets() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    fail(ErrorKind::unavailable, "no usable NVIDIA GPU: {}", cudaGetErrorString(status));
  }
  const cudaDeviceProp gpu = first_gpu();
  if (gpu.major < 8) {
    fail(ErrorKind::unavailable, "the {} has compute capability {}.{}, and 8.0 is needed",
         static_cast<const char*>(gpu.name), gpu.major, gpu.minor);
  }
  if (compiled_capability() == 90) return {"sm80", "sm90"};
  return {"sm80"};
}

std::unique_ptr<Backend> open(const BackendOptions& options) {
  return std::make_unique<CudaBackend>(options, first_gpu());
}

}  // namespace
}  // namespace treadle::cuda

extern "C" __attribute__((visibility("default"))) const treadle::CudaModule* treadle_cuda_module() {
  static constexpr treadle::CudaModule kModule{treadle::cuda::usable_kernel_sets, treadle::cuda::open};
  return &kModule;
}
