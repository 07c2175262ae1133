#include "backend/cuda/primitives.cuh"
#include "backend/cuda/speech.h"
#include "backend/speech_rows.h"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarp;
constexpr int kMostGroups = SpeechOps::kMostCodeValues / kWarp + 1;

__global__ void unpack_rows(const __grid_constant__ SpeechBatch batch) {
  admit_next_kernel();
  await_earlier_kernels();
  if (const int row = blockIdx.x * blockDim.x + threadIdx.x; row < batch.ids.rows) unpack_row(batch, row);
}

/// A block makes one half of a row.
__global__ void join_halves(const __grid_constant__ JoinOp op) {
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

  const auto factor_of = [&](const Norm& rms, auto value) {
    float sum = 0;
#pragma unroll 4
    for (int column = threadIdx.x; column < width; column += kThreads) sum += value(column) * value(column);
    return rsqrtf(reduce_block(sum, 0.0F, exchange, Sum{}) / static_cast<float>(width) + rms.epsilon);
  };
  const auto store_normalized = [&](auto value) {
    const float factor = factor_of(norm, value);
#pragma unroll 4
    for (int column = threadIdx.x; column < width; column += kThreads)
      store_value(op.output, row, blockIdx.y * width + column, value(column) * factor * norm.weight[column]);
  };
  if (embeds) {
    const bool has_next = op.ids.next_is_frame()[row] != 0;
    const bool has_own = op.own_codes.data != nullptr && op.ids.is_frame()[row] != 0;
    return store_normalized([&](int column) {
      return (has_next ? row_of<float>(op.next_code, row)[column] : 0) +
             (has_own ? row_of<float>(op.own_codes, row)[column] : 0);
    });
  }
  const float* hidden = row_of<float>(op.hidden, row);
  const float factor = factor_of(op.earlier_norm, [&](int column) { return hidden[column]; });
  store_normalized([&](int column) { return hidden[column] * factor * op.earlier_norm.weight[column]; });
}

/// A row's candidates, in groups of a warp's width. Few are ever kept, so they are ranked one at a time: each
/// is the best of the groups' best, and only its own group has to be searched again.
struct Ranking {
  uint32_t keys[kMostGroups * kWarp];  ///< 0 for one that is ranked already.
  uint32_t best[kMostGroups];
  uint16_t ranked[kMostGroups * kWarp];
  float exchange[kWarps];
  int chosen;

  /// For one warp.
  __device__ int take_best(int groups, float& logit) {
    const int lane = lane_index();
    uint32_t own = 0;
    int own_group = 0;
    for (int group = lane; group < groups; group += kWarp) {
      if (best[group] > own) own_group = group;
      own = max(own, best[group]);
    }
    const uint32_t key = __reduce_max_sync(kAllLanes, own);
    const int group = __reduce_min_sync(kAllLanes, own == key ? own_group : groups);
    uint32_t& member = keys[group * kWarp + lane];
    const int place = __ffs(__ballot_sync(kAllLanes, member == key)) - 1;
    if (lane == place) member = 0;
    const uint32_t rest = __reduce_max_sync(kAllLanes, member);
    if (lane == 0) best[group] = rest;
    __syncwarp();
    logit = value_of(key);
    return group * kWarp + place;
  }

  /// For the whole block.
  __device__ int draw(const float* logits, int count, float largest, const DrawRule& rule, float uniform) {
    const auto weight = [&](float logit) { return expf((logit - largest) / rule.temperature); };
    const int groups = (count + kWarp - 1) / kWarp;
    float all = 0;
    for (int index = threadIdx.x; index < groups * kWarp; index += kThreads) {
      if (index < count) all += weight(logits[index]);
      const uint32_t key = keys[index] = index < count ? key_of(logits[index]) : 0;
      const uint32_t group_best = __reduce_max_sync(kAllLanes, key);
      if (lane_index() == 0) best[index / kWarp] = group_best;
    }
    all = reduce_block(all, 0.0F, exchange, Sum{});

    if (warp_index() == 0) {
      const int most = rule.top_k > 0 ? min(rule.top_k, count) : count;
      const float limit = rule.top_p < 1 ? rule.top_p * all : INFINITY;
      float total = 0;
      int kept = 0;
      for (float logit = 0; kept < most; ++kept) {
        const int index = take_best(groups, logit);
        if (kept > 0 && total + weight(logit) > limit) break;
        total += weight(logit);
        if (lane_index() == 0) ranked[kept] = index;
      }
      if (lane_index() == 0) {
        int rank = 0;
        for (float left = uniform * total; rank < kept - 1; ++rank) {
          left -= weight(logits[ranked[rank]]);
          if (left <= 0) break;
        }
        chosen = ranked[rank];
      }
    }
    __syncthreads();
    return chosen;
  }
};

__global__ void __launch_bounds__(kThreads) draw_code(const __grid_constant__ DrawCodeOp op) {
  __shared__ Ranking ranking;
  admit_next_kernel();
  await_earlier_kernels();
  const int row = blockIdx.x;
  const SpeechRecord& record = op.batch.records[row];
  if (record.drawn == nullptr) return;

  const float* logits = row_of<float>(op.logits, row);
  const int first = first_eligible(op, row);
  float largest = -INFINITY;
  bool finite = true;
#pragma unroll 9
  for (int index = threadIdx.x; index < op.logits.cols; index += kThreads) {
    finite &= isfinite(logits[index]);
    if (index >= first) largest = max(largest, logits[index]);
  }
  for (int index = threadIdx.x; record.logits != nullptr && index < op.logits.cols; index += kThreads)
    record.logits[op.batch.alphabet.first_candidate(op.code) + index] = logits[index];
  largest = reduce_block(largest, -INFINITY, ranking.exchange, Max{});
  finite = __syncthreads_and(finite) != 0;

  const auto draw = [&](const DrawRule& rule, float uniform) {
    return first + ranking.draw(logits + first, op.logits.cols - first, largest, rule, uniform);
  };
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
