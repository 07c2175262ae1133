#pragma once

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/moe.h"

// What comes before and after the experts' matmuls, for the kernels that do it.

namespace treadle::cuda {

struct alignas(8) Choice {
  int expert;
  float weight;
};

/// A warp routes a row. Lane l holds the experts l, l + 32 and so on.
template <int kOwn>
class Router {
 public:
  __device__ explicit Router(const RouterInput& input) : input_(input), routing_(input.routing) {}

  /// Gives lane c the choice c. The logits are read only after `await()`.
  template <typename Await>
  __device__ Choice run(int row, Await await) {
    float biases[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      biases[i] = routing_.selection_bias != nullptr && exists(i) ? routing_.selection_bias[expert(i)] : 0;
    await();
    score(row_of<float>(input_.logits, row));
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      keys_[i] = exists(i) ? key_of(fmaxf(__fadd_rn(scores_[i], biases[i]), -INFINITY)) : kTaken;
    if (routing_.groups > 1) keep_best_groups();

    const int lane = lane_index();
    const bool has_slot = lane < routing_.chosen;
    const int slot = row * routing_.chosen + lane;
    const int choice = input_.forced == nullptr ? choose() : has_slot ? input_.forced[slot] : 0;
    float weight = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float score = __shfl_sync(kAllLanes, scores_[i], choice % kWarp);
      if (has_slot && choice / kWarp == i) weight = score;
    }
    if (routing_.normalize) weight /= reduce_lanes(weight, Sum{}) + 1e-20F;
    if (has_slot && input_.record != nullptr) input_.record[slot] = choice;
    return {choice, weight * routing_.scale *
                        (routing_.expert_scales == nullptr ? 1 : routing_.expert_scales[choice])};
  }

 private:
  static constexpr uint32_t kTaken = 0;

  __device__ static int expert(int i) {
    return i * kWarp + lane_index();
  }
  __device__ bool exists(int i) const {
    return expert(i) < routing_.experts;
  }

  __device__ void score(const float* logits) {
    float largest = -INFINITY;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      scores_[i] = exists(i) ? __ldcg(logits + expert(i)) : -INFINITY;
      largest = fmaxf(largest, scores_[i]);
    }
    if (routing_.score == Routing::Score::sigmoid) {
#pragma unroll
      for (float& score : scores_) score = sigmoid(score);
      return;
    }
    largest = value_of(__reduce_max_sync(kAllLanes, key_of(largest)));
    float total = 0;
#pragma unroll
    for (float& score : scores_) total += score = fast_exp2((score - largest) * kLog2E);
    const float factor = __fdividef(1, reduce_lanes(total, Sum{}));
#pragma unroll
    for (float& score : scores_) score *= factor;
  }

  struct Best {
    uint32_t key;
    int expert;
  };

  template <typename Counts>
  __device__ Best best_among(Counts counts) const {
    Best own{kTaken, 0};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (counts(expert(i)) && keys_[i] > own.key) own = {keys_[i], expert(i)};
    }
    const uint32_t key = __reduce_max_sync(kAllLanes, own.key);
    return {key, __reduce_min_sync(kAllLanes, own.key == key ? own.expert : kMaxExperts)};
  }

  /// Lane g rates group g.
  __device__ void keep_best_groups() {
    const int size = routing_.experts / routing_.groups;
    uint32_t rating = kTaken;
    for (int group = 0; group < routing_.groups; ++group) {
      const auto is_member = [&](int id) { return id >= group * size && id < (group + 1) * size; };
      const Best first = best_among(is_member);
      const Best second = best_among([&](int id) { return is_member(id) && id != first.expert; });
      if (lane_index() == group) rating = key_of(value_of(first.key) + value_of(second.key));
    }
    for (int group = 0; group < routing_.groups; ++group) {
      const uint32_t own = __shfl_sync(kAllLanes, rating, group);
      const unsigned better =
          __ballot_sync(kAllLanes, rating > own || (rating == own && lane_index() < group));
      if (__popc(better) < routing_.chosen_groups) continue;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (expert(i) >= group * size && expert(i) < (group + 1) * size) keys_[i] = key_of(0);
      }
    }
  }

  __device__ int choose() {
    int choice = 0;
    for (int turn = 0; turn < routing_.chosen; ++turn) {
      const int best = best_among([](int) { return true; }).expert;
      if (lane_index() == turn) choice = best;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (expert(i) == best) keys_[i] = kTaken;
      }
    }
    return choice;
  }

  const RouterInput& input_;
  const Routing& routing_;
  float scores_[kOwn];
  uint32_t keys_[kOwn];
};

/// Starts some neighbouring columns of a row's total with all that does not come from routed experts.
template <int kColumns>
__device__ void start_total(const ExpertTotal& total, int row, int first_column, float (&sums)[kColumns]) {
  const float share = total.shared_gate.data == nullptr ? 1 : sigmoid(*row_of<float>(total.shared_gate, row));
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    const int column = min(first_column + i, total.output.cols - 1);
    sums[i] = total.accumulate ? row_of<float>(total.output, row)[column] : 0;
    if (total.shared.data != nullptr)
      sums[i] = fmaf(share, row_of<float>(total.shared, row)[column], sums[i]);
  }
}

template <int kColumns>
__device__ void store_total(const ExpertTotal& total, int row, int first_column,
                            const float (&sums)[kColumns]) {
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    if (first_column + i < total.output.cols) row_of<float>(total.output, row)[first_column + i] = sums[i];
  }
}

}  // namespace treadle::cuda
