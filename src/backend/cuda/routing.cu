#include "backend/cuda/router.cuh"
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
  RouterInput router;
  Slots slots;
  RawRows raw;
  ReadyRows input;
};

/// The first blocks route a row with each warp, and the others normalise a row each.
template <int kOwn>
__global__ void __launch_bounds__(kNormThreads) route_rows(const __grid_constant__ RouteArguments args) {
  __shared__ float exchange[kNormWarps];
  const int rows = args.router.logits.rows;
  if (const int row = blockIdx.x - (gridDim.x - rows); row >= 0) {
    await_and_admit();
    return normalize_row<float>(args.raw, row, exchange, args.input.row(row), args.input.stride);
  }
  const int row = blockIdx.x * kNormWarps + warp_index();
  if (row >= rows) return;
  const Choice choice = Router<kOwn>(args.router).run(row, await_and_admit);
  const Slots& slots = args.slots;
  if (lane_index() >= slots.chosen) return;
  const int slot = row * slots.chosen + lane_index();
  slots.groups[slot] = {choice.expert, slot, 1};
  slots.choices[slot] = slots.experts[slot] = choice.expert;
  slots.places[slot] = slot;
  slots.rows[slot] = row;
  slots.weights[slot] = choice.weight;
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
  Tensor routed;
  ExpertTotal total;
};

/// A thread adds up four columns, in the order of the choices.
__global__ void __maxnreg__(48) add_results(const __grid_constant__ CombineArguments args) {
  constexpr int kInFlight = 8;
  const int chosen = args.slots.chosen;
  const int row = blockIdx.x;
  const int first_column = 4 * (blockIdx.y * kThreads + threadIdx.x);
  const int column = min(first_column, args.routed.stride - 4);
  const int slot = row * chosen + min(lane_index(), chosen - 1);
  admit_next_kernel();
  await_earlier_kernels();
  const int place = args.slots.places[slot];
  const float weight = lane_index() < chosen ? args.slots.weights[slot] : 0;
  float sums[4];
  start_total(args.total, row, first_column, sums);
  for (int first = 0; first < chosen; first += kInFlight) {
    uint2 words[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      words[i] = *reinterpret_cast<const uint2*>(
          row_of<Bf16>(args.routed, __shfl_sync(kAllLanes, place, first + i)) + column);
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
  store_total(args.total, row, first_column, sums);
}

}  // namespace

void route(Device& device, const RouterInput& router, const RawRows& raw, const Slots& slots,
           const ReadyRows& input) {
  const int experts = router.routing.experts;
  const int rows = router.logits.rows;
  device.launch(experts <= 4 * kWarp   ? route_rows<4>
                : experts <= 8 * kWarp ? route_rows<8>
                                       : route_rows<kMaxExperts / kWarp>,
                {dim3(divide_up(rows, kNormWarps) + rows), kNormThreads}, {router, slots, raw, input});
}

void group_slots(Device& device, const Slots& slots, const ExpertGroups& grouping) {
  device.launch(sort_slots, {dim3(1), kMaxExperts}, {slots, grouping});
}

void gather_rows(Device& device, const Slots& slots, const ReadyRows& source, const ReadyRows& target) {
  device.launch(copy_to_places, {dim3(slots.count / slots.chosen), kThreads}, {slots, source, target});
}

void combine(Device& device, const Slots& slots, const Tensor& routed, const ExpertTotal& total) {
  device.launch(add_results, {dim3(total.output.rows, divide_up(total.output.cols, 4 * kThreads)), kThreads},
                {slots, routed, total});
}

}  // namespace treadle::cuda
