#include "backend/cuda/primitives.cuh"
#include "backend/cuda/speech.h"
#include "backend/speech_rows.h"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarp;
constexpr int kMostCandidates = SpeechOps::kMostCodeValues + 1;
constexpr int kOwnCandidates = divide_up(kMostCandidates, kThreads);

__global__ void unpack_rows(const __grid_constant__ SpeechBatch batch) {
  admit_next_kernel();
  await_earlier_kernels();
  if (const int row = blockIdx.x * blockDim.x + threadIdx.x; row < batch.ids.rows) unpack_row(batch, row);
}

/// A block makes one half of a row. Both halves run the same short code: an embedding is the sum of two rows
/// without an earlier norm, and the hidden half is one row with it.
__global__ void __maxnreg__(32) join_halves(const __grid_constant__ JoinOp op) {
  constexpr int kInFlight = 4;
  __shared__ float exchange[kWarps];
  const int row = blockIdx.x;
  const int width = op.hidden.cols;
  const bool embeds = blockIdx.y == 0;
  const Norm& norm = embeds ? op.embedding_norm : op.hidden_norm;
  admit_next_kernel();
  if (const int column = kWarp * threadIdx.x; column < width) {
    prefetch_line(norm.weight + column);
    prefetch_line(op.earlier_norm.weight + column);
  }
  await_earlier_kernels();

  const float* first = row_of<float>(embeds ? op.next_code : op.hidden, row);
  const bool has_first = !embeds || op.ids.next_is_frame()[row] != 0;
  const bool has_second = !embeds || (op.own_codes.data != nullptr && op.ids.is_frame()[row] != 0);
  const float* second = embeds ? row_of<float>(op.own_codes, row) : op.earlier_norm.weight;
  // Calls `use(column, value, value after the earlier norm's weight)`.
  const auto for_own_columns = [&](auto use) {
#pragma unroll 1
    for (int start = threadIdx.x; start < width; start += kInFlight * kThreads) {
      float2 loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int column = min(start + i * kThreads, width - 1);
        loaded[i] = {first[column], has_second ? second[column] : 0};
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const float value = has_first ? loaded[i].x : 0;
        if (const int column = start + i * kThreads; column < width)
          use(column, value, embeds ? value + loaded[i].y : value * loaded[i].y);
      }
    }
  };
  float2 squares{};
  for_own_columns([&](int, float plain, float weighted) {
    squares = {fmaf(plain, plain, squares.x), fmaf(weighted, weighted, squares.y)};
  });
  squares.x = reduce_block(squares.x, 0.0F, exchange, Sum{});
  squares.y = reduce_block(squares.y, 0.0F, exchange, Sum{});
  const float earlier = embeds ? 1 : rsqrtf(__fdividef(squares.x, width) + op.earlier_norm.epsilon);
  const float factor = earlier * rsqrtf(earlier * earlier * __fdividef(squares.y, width) + norm.epsilon);
  Bf16* output = row_of<Bf16>(op.output, row) + blockIdx.y * width;
  for_own_columns([&](int column, float, float weighted) {
    output[column] = __float2bfloat16(weighted * factor * __ldg(norm.weight + column));
  });
}

/// A candidate as one number, which is the larger the earlier it ranks.
using Entry = uint64_t;

__device__ Entry entry_of(float logit, int index) {
  return Entry{key_of(logit)} << 32 | ~static_cast<uint32_t>(index);
}
__device__ float logit_of(Entry entry) {
  return value_of(entry >> 32);
}
__device__ int index_of(Entry entry) {
  return static_cast<int>(~static_cast<uint32_t>(entry));
}

struct DrawMemory {
  Entry entries[kMostCandidates];
  uint16_t ranked[kMostCandidates];  ///< Places in `entries`.
  float maxima[2 * kWarps];          ///< Of each half of a warp.
  float exchange[kWarps];
  int count;
  int chosen;
};

/// A block's draws from one row of logits. Few candidates are ever kept, so at first only a shortlist is
/// ranked: those that reach the lowest of 32 groups' maxima, which are about 130 and never fewer than the
/// best 32.
class Drawer {
 public:
  /// Each thread brings the logits threadIdx.x, threadIdx.x + kThreads and so on, with -infinity for those
  /// that are not candidates.
  __device__ Drawer(const float (&logits)[kOwnCandidates], DrawMemory& memory)
      : logits_(logits), memory_(memory) {
    float own = -INFINITY;
#pragma unroll
    for (const float logit : logits) own = max(own, logit);
    own = reduce_lanes<1, kWarp / 4>(own, Max{});
    if (threadIdx.x % (kWarp / 2) == 0) memory.maxima[threadIdx.x / (kWarp / 2)] = own;
    __syncthreads();
    const uint32_t key = key_of(memory.maxima[lane_index()]);
    largest_ = value_of(__reduce_max_sync(kAllLanes, key));
    shortlist_edge_ = value_of(__reduce_min_sync(kAllLanes, key));
  }

  __device__ int draw(const DrawRule& rule, float uniform) {
    float all = 0;
#pragma unroll
    for (const float logit : logits_) all += weight(logit, rule);
    all = reduce_block(all, 0.0F, memory_.exchange, Sum{});
#pragma unroll 1
    for (float edge = shortlist_edge_;; edge = -INFINITY) {
      rank_down_to(edge);
      if (warp_index() == 0)
        choose(rule, rule.top_p < 1 ? rule.top_p * all : INFINITY, uniform, edge == -INFINITY);
      __syncthreads();
      if (memory_.chosen >= 0) return memory_.chosen;
    }
  }

 private:
  struct Walk {
    int rank;
    float before;  ///< The weight of the earlier ranks.
  };

  __device__ float weight(float logit, const DrawRule& rule) const {
    return expf((logit - largest_) / rule.temperature);
  }

  __device__ void rank_down_to(float edge) {
    if (threadIdx.x == 0) memory_.count = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwnCandidates; ++i) {
      if (logits_[i] >= edge && logits_[i] > -INFINITY)
        memory_.entries[atomicAdd(&memory_.count, 1)] = entry_of(logits_[i], i * kThreads + threadIdx.x);
    }
    __syncthreads();
    const int count = memory_.count;
    for (int place = threadIdx.x; place < count; place += kThreads) {
      const Entry own = memory_.entries[place];
      int rank = 0;
#pragma unroll 16
      for (int other = 0; other < count; ++other) rank += memory_.entries[other] > own ? 1 : 0;
      memory_.ranked[rank] = place;
    }
    __syncthreads();
  }

  /// For one warp. Goes through the ranks below `end` as far as the first for which `stops(rank, weight)`,
  /// where the weight is that of all ranks up to and including it.
  template <typename Stops>
  __device__ Walk walk(const DrawRule& rule, int end, Stops stops) const {
    float before = 0;
    for (int first = 0;; first += kWarp) {
      const int rank = first + lane_index();
      float running = rank < end ? weight(logit_of(memory_.entries[memory_.ranked[rank]]), rule) : 0;
#pragma unroll
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const float earlier = __shfl_up_sync(kAllLanes, running, distance);
        if (lane_index() >= distance) running += earlier;
      }
      running += before;
      const unsigned stopped = __ballot_sync(kAllLanes, rank >= end || stops(rank, running));
      const int passed = stopped == 0 ? kWarp : __ffs(stopped) - 1;
      if (passed > 0) before = __shfl_sync(kAllLanes, running, passed - 1);
      if (stopped != 0) return {first + passed, before};
    }
  }

  /// For one warp. Chooses -1 if the rule might keep candidates that are not ranked.
  __device__ void choose(const DrawRule& rule, float limit, float uniform, bool all_ranked) {
    const int count = memory_.count;
    const int most = rule.top_k > 0 ? rule.top_k : kMostCandidates;
    const Walk kept =
        walk(rule, min(most, count), [&](int rank, float running) { return rank > 0 && running > limit; });
    const float target = uniform * kept.before;
    const int rank = walk(rule, kept.rank - 1, [&](int, float running) { return running >= target; }).rank;
    const bool settled = all_ranked || kept.rank < count || kept.rank == most;
    if (lane_index() == 0) memory_.chosen = settled ? index_of(memory_.entries[memory_.ranked[rank]]) : -1;
  }

  const float (&logits_)[kOwnCandidates];
  DrawMemory& memory_;
  float largest_;
  float shortlist_edge_;
};

__global__ void __launch_bounds__(kThreads, 2) draw_code(const __grid_constant__ DrawCodeOp op) {
  __shared__ DrawMemory memory;
  admit_next_kernel();
  const int row = blockIdx.x;
  const SpeechRecord& record = op.batch.records[row];
  const bool is_wanted = record.drawn != nullptr;
  const int first = first_eligible(op, row);
  float* const copy = record.logits;
  await_earlier_kernels();
  if (!is_wanted) return;

  float logits[kOwnCandidates];
#pragma unroll
  for (int i = 0; i < kOwnCandidates; ++i)
    logits[i] = row_of<float>(op.logits, row)[min(i * kThreads + threadIdx.x, op.logits.cols - 1)];
  bool finite = true;
#pragma unroll
  for (int i = 0; i < kOwnCandidates; ++i) {
    const int index = i * kThreads + threadIdx.x;
    finite &= isfinite(logits[i]);
    if (copy != nullptr && index < op.logits.cols)
      copy[op.batch.alphabet.first_candidate(op.code) + index] = logits[i];
    if (index < first || index >= op.logits.cols) logits[i] = -INFINITY;
  }
  finite = __syncthreads_and(finite) != 0;

  Drawer drawer(logits, memory);
  const auto draw = [&](const DrawRule& rule, float uniform) { return drawer.draw(rule, uniform); };
  const int candidate = finite ? choose_candidate(op, row, draw) : 0;
  if (threadIdx.x == 0) store_candidate(op, row, candidate, finite);
}

}  // namespace

void GpuSpeechOps::unpack(const SpeechBatch& batch) {
  device_.launch(unpack_rows, {dim3(divide_up(batch.ids.rows, kWarp)), kWarp}, batch);
}

void GpuSpeechOps::join(const JoinOp& op) {
  device_.launch(join_halves, {dim3(op.hidden.rows, 2), kThreads}, op);
}

void GpuSpeechOps::draw(const DrawCodeOp& op) {
  device_.launch(draw_code, {dim3(op.logits.rows), kThreads}, op);
}

}  // namespace treadle::cuda
