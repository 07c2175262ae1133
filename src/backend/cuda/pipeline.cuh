#pragma once

#include "backend/cuda/primitives.cuh"

// A ring of stages in shared memory that one warp fills and the others drain.

namespace treadle::cuda {

class Barrier {
 public:
  __device__ uint32_t address() const { return shared_address(&state_); }

  __device__ void reset(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address()) : "memory");
  }

  /// Arrives once the thread's earlier calls of `copy_async` have finished.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  /// Makes the current phase wait also for this many bytes of bulk copies.
  __device__ void expect([[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
#endif
  }

  __device__ void wait(int parity) {
    uint32_t done;
    do {
      asm volatile(
#if __CUDA_ARCH__ >= 900
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#else
          "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#endif
          : "=r"(done)
          : "r"(address()), "r"(parity)
          : "memory");
    } while (done == 0);
  }

 private:
  uint64_t state_;
};

constexpr int kMaxStages = 16;

struct RingBarriers {
  Barrier filled[kMaxStages];
  Barrier drained[kMaxStages];

  /// Called by the whole block.
  __device__ void reset(int fillers, int drainers) {
    if (threadIdx.x < kMaxStages) {
      filled[threadIdx.x].reset(fillers);
      drained[threadIdx.x].reset(drainers);
#if __CUDA_ARCH__ >= 900
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }
    __syncthreads();
  }
};

struct RingCursor {
  int stage = 0;
  int parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

// The copy engine of compute capability 9.0. Addresses and sizes are multiples of 16.

/// A cache policy for data that is read once, so that it does not push out what is read again.
__device__ inline uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline uint64_t evict_normally() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline void copy_bulk([[maybe_unused]] void* target, [[maybe_unused]] const void* source,
                                 int bytes, Barrier& barrier, [[maybe_unused]] uint64_t policy) {
  barrier.expect(bytes);
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], %4;" ::"r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(barrier.address()), "l"(policy)
      : "memory");
#endif
}

__device__ inline void prefetch_bulk([[maybe_unused]] const void* source, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(source), "r"(bytes),
               "l"(evict_first()));
#endif
}

}  // namespace treadle::cuda
