#pragma once

#include "backend/cuda/primitives.cuh"

// A ring of stages in shared memory that one warp fills and the others drain.

namespace treadle::cuda {

/// Orders ordinary accesses to shared memory before those of the copy engine and wgmma.
__device__ inline void order_with_async_units() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

class Barrier {
 public:
  __device__ uint32_t address() const { return shared_address(&state_); }

  __device__ void reset(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address()) : "memory");
  }

  /// Arrives at the same barrier in another block of the cluster.
  __device__ void arrive_in([[maybe_unused]] int block) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(address()),
        "r"(block)
        : "memory");
#endif
  }

  /// Arrives once the thread's earlier calls of `copy_async` have finished.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  /// Arrives, and makes the current phase wait also for this many bytes of bulk copies.
  __device__ void arrive_expecting([[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
#endif
  }

  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred p; again: "
#if __CUDA_ARCH__ >= 900
        "mbarrier.try_wait"
#else
        "mbarrier.test_wait"
#endif
        ".parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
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
      order_with_async_units();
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

/// Spaces out reads that are not yet needed. A burst would fill the memory system's queues, and hold up every
/// step of the kernel whose turn it is.
class Pacer {
 public:
  /// Returns once the `cycles` of the call before have passed.
  __device__ void wait(int cycles) {
    while (static_cast<int>(now() - due_) < 0) __nanosleep(20);
    due_ = now() + cycles;
  }

 private:
  __device__ static unsigned now() { return static_cast<unsigned>(clock()); }

  unsigned due_ = now();
};

/// For a block without work. Leaving at once would let later kernels crowd onto its processor.
__device__ inline void hold_place(int cycles) {
  Pacer pacer;
  pacer.wait(cycles);
  pacer.wait(0);
}

/// True for one lane. Unlike a test of the lane's index, this lets the compiler issue bulk copies directly.
__device__ inline bool is_elected() {
  uint32_t elected = 0;
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
#endif
  return elected != 0;
}

__device__ inline void copy_bulk(void* target, const void* source, int bytes, Barrier& barrier,
                                 uint64_t policy) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], %4;" ::"r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(barrier.address()), "l"(policy)
      : "memory");
#endif
}

__device__ inline void prefetch_bulk(const void* source, int bytes, uint64_t policy) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(source), "r"(bytes),
               "l"(policy));
#endif
}

}  // namespace treadle::cuda
