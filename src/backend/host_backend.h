#pragma once

#include "backend/backend.h"
#include "backend/host_conformer.h"
#include "backend/host_shortlist.h"
#include "backend/host_speech_ops.h"
#include "backend/huge_page_heap.h"
#include "backend/memory_ops.h"
#include "core/thread_pool.h"

namespace treadle {

/// What the back ends that compute in the host's memory share.
class HostBackend : public Backend, MemoryOps {
 public:
  explicit HostBackend(int threads) : pool_(threads) {
    offer<MemoryOps>(*this);
    offer<ConformerOps>(conformer_);
    offer<ShortlistOps>(shortlist_);
    offer<SpeechOps>(speech_);
  }

  size_t free_bytes() const override;
  void upload(void* target, const void* source, size_t bytes) override;
  void download(void* target, const void* source, size_t bytes) override;
  void copy(void* target, const void* source, size_t bytes) override;
  void gather(const GatherOp& op) override;
  double measure_read_bandwidth() override;

 protected:
  ThreadPool& pool() { return pool_; }

 private:
  size_t total_bytes() const override;
  void lock_up_to(size_t bytes) override { heap_.lock_up_to(bytes); }
  size_t locked_bytes() const override { return heap_.locked_bytes(); }
  void* acquire(size_t bytes) override;
  void release(void* data, size_t bytes) noexcept override;

  HugePageHeap heap_;
  ThreadPool pool_;
  HostConformer conformer_{pool_};
  HostShortlist shortlist_;
  HostSpeechOps speech_{pool_};
};

/// Completes a row's sample with its guess, and stores its token.
inline void record_choice(const SampleOp& op, int row, Sample& sample) {
  const int32_t token = sample.chosen.token;
  sample.guessed = op.rows[row].guess != nullptr && *op.rows[row].guess == token;
  if (op.tokens != nullptr) op.tokens[row] = op.token_map != nullptr ? op.token_map[token] : token;
}

}  // namespace treadle
