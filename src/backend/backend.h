#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/attention_op.h"
#include "backend/moe_op.h"
#include "backend/ops.h"
#include "backend/readback.h"
#include "backend/recurrent_ops.h"
#include "backend/sample_op.h"
#include "checkpoint/matrix_source.h"
#include "core/function_ref.h"

namespace treadle {

class Backend;

/// Owns memory of a back end, which must outlive it. It may be dropped while queued ops still use it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  void* data() const { return data_; }
  template <typename T>
  T* as() const {
    return static_cast<T*>(data_);
  }
  size_t bytes() const { return bytes_; }

 private:
  friend class Backend;
  Buffer(Backend* owner, void* data, size_t bytes) : owner_(owner), data_(data), bytes_(bytes) {}

  Backend* owner_ = nullptr;
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

/// Names a sequence of ops whose arguments are the same on every run; only the memory they read changes.
struct ReplayKey {
  const void* owner = nullptr;
  int rows = 0;
  int spans = 0;
  int max_span_rows = 0;
  int max_length = 0;
  int outputs = 0;
  bool adapters = false;
  bool sights = false;
  int tentative_rows = 0;
  int variant = 0;  ///< Tells apart an owner's different passes over steps of one shape.

  auto operator<=>(const ReplayKey&) const = default;
};

/// A device that runs ops in the order of the calls, perhaps after they return. One thread at a time uses
/// it, though not always the same one. A result never depends on the other rows of an op on the CPU.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// "reference", "cpu" or "cuda".
  virtual std::string name() const = 0;
  /// The hardware and the kernels in use, in one line.
  virtual std::string description() const = 0;
  /// The type of the tensors that pass between the ops of a layer.
  virtual DType activation_type() const { return DType::f32; }
  /// Whether ops are queued, so that the host gains by preparing the next step early.
  virtual bool runs_ahead() const { return false; }

  /// Aligned to 256 bytes, with arbitrary contents. Throws an out-of-memory error that leaves the back end
  /// usable. Weights and the kernels' own scratch come from here too, so the counts below cover them.
  Buffer allocate(size_t bytes);
  /// Is told of each allocation beforehand, so that a cache can give way to scratch that grows.
  void before_allocating(std::function<void(size_t bytes)> make_room) { make_room_ = std::move(make_room); }
  size_t allocated_bytes() const { return allocated_; }
  size_t peak_bytes() const { return peak_; }
  void reset_peak() { peak_ = allocated_.load(); }
  /// What could be allocated now.
  virtual size_t free_bytes() const = 0;

  /// Queues a copy; `source` may change as soon as this returns.
  virtual void upload(void* target, const void* source, size_t bytes) = 0;
  /// Waits for all queued work, then copies.
  virtual void download(void* target, const void* source, size_t bytes) = 0;
  /// The same without the wait, where ops are queued.
  virtual std::unique_ptr<Readback> read_back(const void* source, size_t bytes);
  /// Copies within the back end's memory, in order with the ops.
  virtual void copy(void* target, const void* source, size_t bytes) = 0;

  /// Reads and repacks segments that have the same number of columns.
  virtual std::unique_ptr<Matrix> load_matrix(std::span<const SharedSource> segments, Merge merge) = 0;
  /// The same for a stack: each segment holds the rows of all experts, one expert after another. The result
  /// has the outputs of one expert.
  virtual std::unique_ptr<Matrix> load_experts(std::span<const SharedSource> segments, Merge merge,
                                               int experts) = 0;
  /// The bytes that one layer needs in a page: a multiple of 256.
  virtual size_t page_bytes(const KvShape& shape) const = 0;

  virtual void embed(const EmbedOp& op) = 0;
  virtual void linear(const LinearOp& op) = 0;
  virtual void elementwise(const ElementwiseOp& op) = 0;
  virtual void gather(const GatherOp& op) = 0;
  virtual void attention(const AttentionOp& op) = 0;
  virtual void moe(const MoeOp& op) = 0;
  virtual void convolution(const ConvolutionOp& op) = 0;
  virtual void delta_rule(const DeltaRuleOp& op) = 0;
  virtual void linear_attention(const LinearAttentionOp& op) = 0;

  /// The ops that only some models need come in sets, each an interface with a `kName` in a header of its
  /// own.
  template <typename Set>
  Set& ops() const {
    return *static_cast<Set*>(find_set(Set::kName));
  }

  virtual void sample(const SampleOp& op) = 0;
  /// The results of the latest `sample`, valid until the next. Does not wait for work queued after it.
  virtual std::span<const Sample> samples() = 0;
  /// Both of those. Where ops are queued, the caller waits only once, for the results.
  virtual std::span<const Sample> sample_late(const SampleOp& op, const LateSettings& late);

  /// Runs `ops`, or a recording of an earlier run with the same key. `ops` may call only the ops of a forward
  /// pass, and `allocate` on its first run with this key.
  virtual void replay(const ReplayKey& /*key*/, FunctionRef<void()> ops) { ops(); }
  /// Drops an owner's recordings, before the memory that they name goes away.
  virtual void forget(const void* /*owner*/) {}

  /// Times sequential reads of a large buffer, in bytes a second.
  virtual double measure_read_bandwidth() = 0;

 protected:
  /// `set` must live as long as the back end.
  template <typename Set>
  void offer(std::type_identity_t<Set>& set) {
    sets_.emplace_back(Set::kName, &set);
  }

 private:
  friend class Buffer;
  void* find_set(std::string_view set_name) const;
  /// Null when the memory is not there.
  virtual void* acquire(size_t bytes) = 0;
  virtual void release(void* data, size_t bytes) noexcept = 0;

  std::vector<std::pair<std::string_view, void*>> sets_;
  std::function<void(size_t)> make_room_;
  std::atomic<size_t> allocated_ = 0;
  std::atomic<size_t> peak_ = 0;
};

}  // namespace treadle
