#pragma once

#include "backend/cuda/primitives.cuh"

// The asynchronous tensor-core instructions of sm_90a, which four warps issue together.

namespace treadle::cuda {

constexpr int kWarpgroup = 4 * kWarp;

/// Describes `SwizzledRows<64>` that start on a multiple of 1024 bytes. Adding 1 moves on by 16 bytes.
/// A transposed operand wider than 64 continues `panel_bytes` further on.
__device__ inline uint64_t describe_rows(const void* rows, uint32_t panel_bytes = 16) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kOctetPitch = uint64_t{1024 / 16} << 32;
  return kSwizzle128 | kOctetPitch | panel_bytes / 16 << 16 | (shared_address(rows) & 0x3ffff) / 16;
}

/// Keeps the compiler from moving uses of these registers across the instructions below.
template <int kCount>
__device__ void pin(float (&values)[kCount][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+f"(values[i / 4][i % 4])::"memory");
}

template <int kCount>
__device__ void pin(uint32_t (&values)[kCount][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+r"(values[i / 4][i % 4])::"memory");
}

template <int kCount>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

__device__ inline void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// clang-format off
#define TREADLE_NAMES_2 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TREADLE_NAMES_4 TREADLE_NAMES_2 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TREADLE_NAMES_8 TREADLE_NAMES_4                                                                      \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TREADLE_NAMES_10 TREADLE_NAMES_8 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define TREADLE_NAMES_16 TREADLE_NAMES_10 ", %40, %41, %42, %43, %44, %45, %46, %47"                         \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TREADLE_NAMES_32 TREADLE_NAMES_16                                                                    \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"                         \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"                         \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"             \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TREADLE_SUMS_1(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define TREADLE_SUMS_2(i) TREADLE_SUMS_1(i), TREADLE_SUMS_1(i + 1)
#define TREADLE_SUMS_4(i) TREADLE_SUMS_2(i), TREADLE_SUMS_2(i + 2)
#define TREADLE_SUMS_8(i) TREADLE_SUMS_4(i), TREADLE_SUMS_4(i + 4)
#define TREADLE_SUMS_10(i) TREADLE_SUMS_8(i), TREADLE_SUMS_2(i + 8)
#define TREADLE_SUMS_16(i) TREADLE_SUMS_8(i), TREADLE_SUMS_8(i + 8)
#define TREADLE_SUMS_32(i) TREADLE_SUMS_16(i), TREADLE_SUMS_16(i + 16)
#define TREADLE_INSTRUCTION(octets, form, operands)                                                          \
  asm volatile("wgmma.mma_async.sync.aligned." form " {" TREADLE_NAMES_##octets "}, " operands ";"           \
               : TREADLE_SUMS_##octets(0)                                                                    \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "n"(kAdds ? 1 : 0),     \
                 "n"(kTransposed ? 1 : 0))
#define TREADLE_PRODUCT(octets, shape, operands)                                                             \
  template <bool kTransposed = false, bool kAdds = true, DType kType = DType::bf16>                          \
  __device__ void start_product(float (&sums)[octets][4], const uint32_t (&left)[4], uint64_t right) {       \
    if constexpr (kType == DType::f16) {                                                                     \
      TREADLE_INSTRUCTION(octets, shape ".f32.f16.f16", operands);                                           \
    } else {                                                                                                 \
      TREADLE_INSTRUCTION(octets, shape ".f32.bf16.bf16", operands);                                         \
    }                                                                                                        \
  }

// sums (64 x 8 * octets) += left (64 x 16) * right. A warp holds 16 rows, laid out as for `multiply_add`.
TREADLE_PRODUCT(2, "m64n16k16", "{%8, %9, %10, %11}, %12, %13, 1, 1, %14")
TREADLE_PRODUCT(4, "m64n32k16", "{%16, %17, %18, %19}, %20, %21, 1, 1, %22")
TREADLE_PRODUCT(8, "m64n64k16", "{%32, %33, %34, %35}, %36, %37, 1, 1, %38")
TREADLE_PRODUCT(10, "m64n80k16", "{%40, %41, %42, %43}, %44, %45, 1, 1, %46")
TREADLE_PRODUCT(16, "m64n128k16", "{%64, %65, %66, %67}, %68, %69, 1, 1, %70")
TREADLE_PRODUCT(32, "m64n256k16", "{%128, %129, %130, %131}, %132, %133, 1, 1, %134")
// clang-format on

}  // namespace treadle::cuda
