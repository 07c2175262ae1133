#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/moe.h"
#include "backend/cuda/row_norm.cuh"
#include "core/arithmetic.h"

// The kernels around the experts' matmuls. Those of a decode step use next to no shared memory, so that they
// fit beside two matmuls.

namespace treadle::cuda {
namespace {

/// The experts' matmul has nothing to fetch early, and spreads evenly only over empty processors.
__device__ void await_and_admit() {
  await_earlier_kernels();
  admit_next_kernel();
}

struct RouteArguments {
  Routing routing;
  Tensor logits;
  Slots slots;
  int32_t* record;
  const int32_t* forced;
  RawRows raw;
  ReadyRows input;
};

/// A warp routes a row. Lane l holds the experts l, l + 32 and so on.
template <int kOwn>
class Router {
 public:
  __device__ explicit Router(const RouteArguments& args) : args_(args), routing_(args.routing) {}

  __device__ void run(int row) {
    float biases[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      biases[i] = routing_.selection_bias != nullptr && exists(i) ? routing_.selection_bias[expert(i)] : 0;
    await_and_admit();
    score(row_of<float>(args_.logits, row));
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      keys_[i] = exists(i) ? key_of(fmaxf(scores_[i] + biases[i], -INFINITY)) : kTaken;
    if (routing_.groups > 1) keep_best_groups();

    const int lane = lane_index();
    const bool has_slot = lane < routing_.chosen;
    const int slot = row * routing_.chosen + lane;
    const int choice = args_.forced == nullptr ? choose() : has_slot ? args_.forced[slot] : 0;
    float weight = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float score = __shfl_sync(kAllLanes, scores_[i], choice % kWarp);
      if (has_slot && choice / kWarp == i) weight = score;
    }
    if (routing_.normalize) weight /= reduce_lanes(weight, Sum{}) + 1e-20F;
    if (!has_slot) return;
    const Slots& slots = args_.slots;
    slots.groups[slot] = {choice, slot, 1};
    slots.choices[slot] = slots.experts[slot] = choice;
    slots.places[slot] = slot;
    slots.rows[slot] = row;
    if (args_.record != nullptr) args_.record[slot] = choice;
    slots.weights[slot] =
        weight * routing_.scale * (routing_.expert_scales == nullptr ? 1 : routing_.expert_scales[choice]);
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
      scores_[i] = exists(i) ? logits[expert(i)] : -INFINITY;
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
    for (float& score : scores_) total += score = __expf(score - largest);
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

  /// Gives lane c the choice c.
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

  const RouteArguments& args_;
  const Routing& routing_;
  float scores_[kOwn];
  uint32_t keys_[kOwn];
};

/// The first blocks route a row with each warp, and the others normalise a row each.
template <int kOwn>
__global__ void __launch_bounds__(kNormThreads) route_rows(const __grid_constant__ RouteArguments args) {
  const int routing_blocks = gridDim.x - args.logits.rows;
  const int row = blockIdx.x * kNormWarps + warp_index();
  if (blockIdx.x < routing_blocks) {
    if (row < args.logits.rows) Router<kOwn>(args).run(row);
    return;
  }
  if (args.raw.norm.kind != Norm::Kind::none) prefetch_norm(args.raw);
  await_and_admit();
  normalize_row<float>(args.raw, blockIdx.x - routing_blocks, args.input);
}

struct GroupArguments {
  Slots slots;
  ExpertGroups grouping;
};

/// A counting sort with a thread for each expert. The order within an expert varies, but changes no sum.
__global__ void __launch_bounds__(kMaxExperts) sort_slots(const __grid_constant__ GroupArguments args) {
  __shared__ int counts[kMaxExperts];
  __shared__ int2 warp_totals[kMaxExperts / kWarp];
  const Slots& slots = args.slots;
  const int size = args.grouping.max_rows;
  const int expert = threadIdx.x;
  counts[expert] = 0;
  __syncthreads();
  await_earlier_kernels();
  admit_next_kernel();
#pragma unroll 4
  for (int slot = threadIdx.x; slot < slots.count; slot += kMaxExperts)
    atomicAdd(counts + slots.choices[slot], 1);
  __syncthreads();

  const int2 own{counts[expert], divide_up(counts[expert], size)};  // places and groups
  int2 end = own;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int2 earlier{__shfl_up_sync(kAllLanes, end.x, distance),
                       __shfl_up_sync(kAllLanes, end.y, distance)};
    if (lane_index() >= distance) end = {end.x + earlier.x, end.y + earlier.y};
  }
  if (lane_index() == kWarp - 1) warp_totals[expert / kWarp] = end;
  __syncthreads();
  const int2 total = warp_totals[lane_index()];
  const bool precedes = lane_index() < expert / kWarp;
  const int first_place = __reduce_add_sync(kAllLanes, precedes ? total.x : 0) + end.x - own.x;
  const int first_group = __reduce_add_sync(kAllLanes, precedes ? total.y : 0) + end.y - own.y;
  const int groups = __reduce_add_sync(kAllLanes, total.y);
  for (int i = 0; i < own.y; ++i)
    slots.groups[first_group + i] = {expert, first_place + i * size, min(size, own.x - i * size)};
  for (int i = groups + threadIdx.x; i < args.grouping.count; i += kMaxExperts) slots.groups[i] = {};
  counts[expert] = first_place;
  __syncthreads();

  for (int slot = threadIdx.x; slot < slots.count; slot += kMaxExperts) {
    const int choice = slots.choices[slot];
    const int place = atomicAdd(counts + choice, 1);
    slots.places[slot] = place;
    slots.rows[place] = slot / slots.chosen;
    slots.experts[place] = choice;
  }
}

constexpr int kThreads = 128;

struct GatherArguments {
  Slots slots;
  ReadyRows source;
  ReadyRows target;
};

__global__ void copy_to_places(const __grid_constant__ GatherArguments args) {
  await_earlier_kernels();
  admit_next_kernel();
  const size_t stride = args.source.stride;
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * kThreads) {
    const uint4 values = *reinterpret_cast<const uint4*>(args.source.data + blockIdx.x * stride + column);
    for (int choice = 0; choice < args.slots.chosen; ++choice) {
      const int place = args.slots.places[blockIdx.x * args.slots.chosen + choice];
      *reinterpret_cast<uint4*>(args.target.data + place * stride + column) = values;
    }
  }
}

struct CombineArguments {
  Slots slots;
  ExpertResults results;
  Tensor output;
  bool accumulate;
};

/// A thread adds up four columns, in the order of the choices.
__global__ void __maxnreg__(48) add_results(const __grid_constant__ CombineArguments args) {
  constexpr int kInFlight = 8;
  const ExpertResults& results = args.results;
  const int chosen = args.slots.chosen;
  const int row = blockIdx.x;
  const int first_column = 4 * (blockIdx.y * kThreads + threadIdx.x);
  const int column = min(first_column, results.routed.stride - 4);
  const int slot = row * chosen + min(lane_index(), chosen - 1);
  admit_next_kernel();
  await_earlier_kernels();
  const int place = args.slots.places[slot];
  const float weight = lane_index() < chosen ? args.slots.weights[slot] : 0;
  float* output = row_of<float>(args.output, row);
  const float share =
      results.shared_gate.data == nullptr ? 1 : sigmoid(*row_of<float>(results.shared_gate, row));
  float sums[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (args.accumulate && first_column + i < args.output.cols) sums[i] = output[column + i];
    if (results.shared.data != nullptr)
      sums[i] = fmaf(share, row_of<float>(results.shared, row)[column + i], sums[i]);
  }
  for (int first = 0; first < chosen; first += kInFlight) {
    uint2 words[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      words[i] = *reinterpret_cast<const uint2*>(
          row_of<Bf16>(results.routed, __shfl_sync(kAllLanes, place, first + i)) + column);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float factor = __shfl_sync(kAllLanes, weight, first + i);
      const float2 low = __bfloat1622float2(as_pair(words[i].x));
      const float2 high = __bfloat1622float2(as_pair(words[i].y));
      const float values[4] = {low.x, low.y, high.x, high.y};
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[j] = fmaf(factor, values[j], sums[j]);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first_column + i < args.output.cols) output[column + i] = sums[i];
  }
}

}  // namespace

void route(Device& device, const MoeOp& op, const Tensor& logits, const Slots& slots,
           const ReadyRows& input) {
  const int experts = op.routing.experts;
  device.launch(
      experts <= 4 * kWarp   ? route_rows<4>
      : experts <= 8 * kWarp ? route_rows<8>
                             : route_rows<kMaxExperts / kWarp>,
      {dim3(divide_up(logits.rows, kNormWarps) + logits.rows), kNormThreads},
      {op.routing, logits, slots, op.record_choices, op.forced_choices, {op.input, nullptr, op.norm}, input});
}

void group_slots(Device& device, const Slots& slots, const ExpertGroups& grouping) {
  device.launch(sort_slots, {dim3(1), kMaxExperts}, {slots, grouping});
}

void gather_rows(Device& device, const Slots& slots, const ReadyRows& source, const ReadyRows& target) {
  device.launch(copy_to_places, {dim3(slots.count / slots.chosen), kThreads}, {slots, source, target});
}

void combine(Device& device, const MoeOp& op, const Slots& slots, const ExpertResults& results) {
  device.launch(add_results, {dim3(op.output.rows, divide_up(op.output.cols, 4 * kThreads)), kThreads},
                {slots, results, op.output, op.accumulate});
}

}  // namespace treadle::cuda
