#include "backend/cpu/routing.h"

#include <cmath>

namespace treadle::cpu {
namespace {

/// Writes the places of the `count` highest values from the highest down, earlier ones first among equals.
void find_best(std::span<const float> values, int count, int32_t* best) {
  int found = 0;
  for (int i = 0; i < static_cast<int>(values.size()); ++i) {
    if (found == count && !(values[i] > values[best[count - 1]])) continue;
    if (found < count) ++found;
    int place = found - 1;
    for (; place > 0 && values[i] > values[best[place - 1]]; --place) best[place] = best[place - 1];
    best[place] = i;
  }
}

void drop_weak_groups(const Routing& routing, std::span<float> merits) {
  const size_t size = routing.experts / routing.groups;
  float ratings[kMaxExperts];
  int32_t order[kMaxExperts];
  for (int group = 0; group < routing.groups; ++group) {
    const std::span<float> members = merits.subspan(group * size, size);
    int32_t best[2] = {};
    find_best(members, 2, best);
    ratings[group] = members[best[0]] + members[best[1]];
  }
  find_best({ratings, static_cast<size_t>(routing.groups)}, routing.groups, order);
  for (int i = routing.chosen_groups; i < routing.groups; ++i)
    std::ranges::fill(merits.subspan(order[i] * size, size), 0.0F);
}

void choose(const Routing& routing, const float* scores, int32_t* experts) {
  float values[kMaxExperts];
  const std::span<float> merits(values, routing.experts);
  for (int i = 0; i < routing.experts; ++i) {
    const float merit = scores[i] + (routing.selection_bias == nullptr ? 0 : routing.selection_bias[i]);
    merits[i] = std::isnan(merit) ? -INFINITY : merit;
  }
  if (routing.groups > 1) drop_weak_groups(routing, merits);
  find_best(merits, routing.chosen, experts);
}

void score(const KernelSet& kernels, const Routing& routing, float* logits, float* scores) {
  const int count = routing.experts;
  if (routing.score == Routing::Score::sigmoid) {
    const ElementwiseOp sigmoid = {.input = {logits, DType::f32, 1, count, count},
                                   .activation = Activation::sigmoid,
                                   .output = {scores, DType::f32, 1, count, count}};
    return kernels.elementwise(sigmoid, 0, 0, count);
  }
  const std::span<const float> all(logits, count);
  const auto share =
      static_cast<float>(1 / kernels.weigh(all, -INFINITY, kernels.range_of(all).highest, 1, scores));
#pragma omp simd
  for (int i = 0; i < count; ++i) scores[i] *= share;
}

}  // namespace

void route(const KernelSet& kernels, const Routing& routing, float* logits, const int32_t* forced,
           Choice* choices) {
  alignas(kCacheLine) float scores[kMaxExperts];
  score(kernels, routing, logits, scores);
  int32_t chosen[kMaxChosenExperts];
  if (forced == nullptr) choose(routing, scores, chosen);
  const std::span<const int32_t> experts(forced == nullptr ? chosen : forced, routing.chosen);
  float total = 1e-20F;
  for (const int expert : experts) total += scores[expert];
  for (const int expert : experts) {
    const float own_scale = routing.expert_scales == nullptr ? 1 : routing.expert_scales[expert];
    *choices++ = {expert, scores[expert] / (routing.normalize ? total : 1) * routing.scale * own_scale};
  }
}

}  // namespace treadle::cpu
