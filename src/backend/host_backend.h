#pragma once

#include "backend/backend.h"
#include "backend/huge_page_heap.h"
#include "core/thread_pool.h"

namespace treadle {

/// What the back ends that compute in the host's memory share.
class HostBackend : public Backend {
 public:
  explicit HostBackend(int threads) : pool_(threads) {}

  size_t free_bytes() const override;
  void upload(void* target, const void* source, size_t bytes) override;
  void download(void* target, const void* source, size_t bytes) override;
  void copy(void* target, const void* source, size_t bytes) override;
  double measure_read_bandwidth() override;

 protected:
  ThreadPool& pool() { return pool_; }

 private:
  void* acquire(size_t bytes) override;
  void release(void* data, size_t bytes) noexcept override;

  HugePageHeap heap_;
  ThreadPool pool_;
};

}  // namespace treadle
