#include <algorithm>
#include <cfloat>

#include "backend/cuda/cluster.cuh"
#include "backend/cuda/primitives.cuh"
#include "backend/cuda/sample.h"
#include "core/arithmetic.h"
#include "core/philox.h"

// One kernel spreads over the GPU to find the largest logit of each segment of the vocabulary. In the next,
// one block draws each row's token, and skips the segments that cannot matter. Every filter keeps a range of
// logits, whose edge a radix search finds. Weights are integers, so their sums do not depend on any order.
// Where every token may matter, the blocks of a cluster take the same steps and share out the segments.

namespace treadle::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kWarps = kThreads / kWarp;
constexpr int kSummaryWarps = 4;
constexpr int kLaneLogits = 4;
constexpr int kStride = kLaneLogits * kWarp;
/// Bins of a search, and the most segments. Each thread owns two.
constexpr int kBinBits = 11;
constexpr int kBins = 1 << kBinBits;
constexpr float kUnitWeight = 0x1p40F;
constexpr int kClusterBlocks = 8;

using Mass = unsigned long long;
/// Ordered as the logits are.
using Key = uint32_t;
/// A key and then an index, of which the lower ranks higher.
using Rank = unsigned long long;

__device__ Rank rank_of(Key key, int index) {
  return Rank{key} << 32 | static_cast<uint32_t>(~index);
}
__device__ int index_of(Rank rank) {
  return static_cast<int>(~rank);
}

/// Whether a draw may have to weigh the whole vocabulary, in ways that a cluster can share.
constexpr bool suits_cluster(const SampleRow& row) {
  return row.temperature > 0 && row.top_k == 0 && row.xtc_probability == 0 && row.forced_token < 0 &&
         !row.skipped;
}

struct Summary {
  float largest;  ///< Infinite if a logit is broken.
  float total;    ///< Of exp(logit - largest).
};

struct Arguments {
  Tensor logits;
  const SampleRow* rows;
  int32_t* tokens;
  const int32_t* token_map;
  float* chances;
  Sample* results;
  int segment_size;
  int segments;
  Summary* summaries;

  __device__ float* row_logits(int row) const {
    return static_cast<float*>(logits.data) + static_cast<size_t>(row) * logits.stride;
  }
};

/// A lane's share of kStride tokens, with -infinity beyond the last token.
struct Stretch {
  int first;
  float values[kLaneLogits];

  Stretch() = default;
  __device__ Stretch(const Arguments& args, const float* logits, int start) : first(start + lane_index()) {
    const float* own = logits + first;
    const int left = args.logits.cols - first;
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i) values[i] = i * kWarp < left ? own[i * kWarp] : -INFINITY;
  }

  /// Calls `use(token, logit)`. Tokens come in rising order of call and then of lane.
  template <typename Use>
  __device__ void visit(Use use) const {
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i) use(first + i * kWarp, values[i]);
  }
};

/// A warp visits the stretches of a segment in turn.
template <typename Visit>
__device__ void visit_segment(const Arguments& args, const float* logits, int segment, Visit visit) {
  for (int offset = 0; offset < args.segment_size; offset += kStride)
    Stretch(args, logits, segment * args.segment_size + offset).visit(visit);
}

__global__ void summarize(const __grid_constant__ Arguments args) {
  admit_next_kernel();
  await_earlier_kernels();
  const int segment = blockIdx.y * kSummaryWarps + warp_index();
  if (segment >= args.segments) return;
  const float* logits = args.row_logits(blockIdx.x);
  float largest = -INFINITY;
  visit_segment(args, logits, segment,
                [&](int, float logit) { largest = logit < INFINITY ? fmaxf(largest, logit) : INFINITY; });
  largest = reduce_lanes(largest, Max{});
  float total = 0;
  visit_segment(args, logits, segment,
                [&](int, float logit) { total += logit > -INFINITY ? __expf(logit - largest) : 0; });
  total = reduce_lanes(total, Sum{});
  if (lane_index() == 0) args.summaries[blockIdx.x * args.segments + segment] = {largest, total};
}

/// Of masses below 2^48.
__device__ Mass lane_sum(Mass value) {
  return (Mass{__reduce_add_sync(kAllLanes, static_cast<unsigned>(value >> 24))} << 24) +
         __reduce_add_sync(kAllLanes, static_cast<unsigned>(value) & 0xffffff);
}

__device__ Mass running_lane_sum(Mass value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Mass earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

struct Crossing {
  int index;
  Mass before;
};

struct Shared {
  Key tops[kBins];  ///< Each segment's largest.
  alignas(16) Mass bins[kBins];
  Mass exchange[kWarps];
  Crossing crossing;
  Sample result;
  alignas(SampleRow) uint32_t row[sizeof(SampleRow) / 4];
};

/// Every thread of the block calls every method.
class RowSampler {
 public:
  __device__ RowSampler(const Arguments& args, Shared& shared)
      : args_(args),
        shared_(shared),
        row_(*reinterpret_cast<const SampleRow*>(shared.row)),
        logits_(args.row_logits(blockIdx.x)),
        summaries_(args.summaries + blockIdx.x * args.segments),
        adjustments_(const_cast<LogitAdjustment*>(row_.adjustments.data())),
        adjustment_count_(static_cast<int>(row_.adjustments.size())),
        sharpness_(kLog2E / row_.temperature),
        blocks_(suits_cluster(row_) ? gridDim.y : 1) {}

  /// Leaves the result in shared memory.
  __device__ void run() {
    for (int i = threadIdx.x; i < args_.segments; i += kThreads)
      shared_.tops[i] = key_of(summaries_[i].largest);
    Rank best = best_segment();
    const float raw_largest = value_of(best >> 32);
    if (raw_largest == INFINITY) {
      if (threadIdx.x == 0) shared_.result.broken = true;
      return;
    }
    if (blockIdx.y > 0) return help_to_draw();
    const bool greedy_chance = args_.chances != nullptr && row_.temperature == 0;
    const bool scores = row_.top_logprobs >= 0 || greedy_chance;
    const float log_total = scores ? raw_log_total(raw_largest) : 0;
    const auto logprob = [&](float logit) { return logit - raw_largest - log_total; };
    if (row_.top_logprobs > 0) list_likeliest(logprob);

    int token = row_.forced_token;
    const bool adjusts = token < 0 && (adjustment_count_ > 0 || !row_.allowed.empty());
    if (adjusts) best = adjust();
    if (blocks_ > 1) sync_cluster();
    if (token < 0) {
      top_ = best >> 32;
      token = row_.temperature == 0 ? index_of(best_below(index_of(best), ~Rank{0})) : draw();
    }
    if (threadIdx.x == 0) {
      const LogitAdjustment* change = scores && adjusts ? find_adjustment(token) : nullptr;
      const float score = scores ? logprob(change != nullptr ? change->bias : logits_[token]) : 0;
      shared_.result.chosen = {token, score};
      if (args_.chances != nullptr) {
        args_.chances[blockIdx.x] =
            greedy_chance
                ? expf(score)
                : static_cast<float>(
                      kept_total_ == 0 ? 1 : static_cast<double>(weight(logits_[token])) / kept_total_);
      }
    }
  }

 private:
  /// Once the first block has adjusted the logits.
  __device__ void help_to_draw() {
    sync_cluster();
    for (int i = threadIdx.x; i < args_.segments; i += kThreads)
      shared_.tops[i] = *in_block(shared_.tops + i, 0);
    top_ = best_segment() >> 32;
    draw();
  }

  __device__ Rank best_segment() {
    Rank best = 0;
    for (int i = threadIdx.x; i < args_.segments; i += kThreads)
      best = max(best, rank_of(shared_.tops[i], i));
    return reduce_block(best, Rank{0}, shared_.exchange, Max{});
  }

  /// A warp finds the segment's best token among those that rank below `limit`; 0 if there is none.
  __device__ Rank best_below(int segment, Rank limit) const {
    Rank best = 0;
    visit_segment(args_, logits_, segment, [&](int token, float logit) {
      const Rank rank = rank_of(key_of(logit), token);
      if (token < args_.logits.cols && rank < limit) best = max(best, rank);
    });
    return reduce_lanes(best, Max{});
  }

  __device__ float raw_log_total(float largest) {
    float total = 0;
    for (int i = threadIdx.x; i < args_.segments; i += kThreads)
      total += summaries_[i].total * expf(summaries_[i].largest - largest);
    return logf(reduce_block(total, 0.0F, reinterpret_cast<float*>(shared_.exchange), Sum{}));
  }

  template <typename Logprob>
  __device__ void list_likeliest(Logprob logprob) {
    Rank previous = ~Rank{0};
    for (int place = 0; place < min(row_.top_logprobs, args_.logits.cols); ++place) {
      const int segment = index_of(best_segment());
      previous = best_below(segment, previous);
      const Rank next = best_below(segment, previous);
      // A thread reads only its own segments' tops here, so this needs no barrier.
      if (threadIdx.x == segment % kThreads) {
        shared_.tops[segment] = next >> 32;
        shared_.result.top[place] = {index_of(previous), logprob(value_of(previous >> 32))};
      }
    }
    for (int i = threadIdx.x; i < args_.segments; i += kThreads)
      shared_.tops[i] = key_of(summaries_[i].largest);
    __syncthreads();
  }

  __device__ const LogitAdjustment* find_adjustment(int token) const {
    int low = 0;
    for (int high = adjustment_count_; low < high;) {
      const int middle = (low + high) / 2;
      if (adjustments_[middle].token < token) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low < adjustment_count_ && adjustments_[low].token == token ? adjustments_ + low : nullptr;
  }

  /// Calls `use(segment)` on some warp for each segment that `wanted` picks.
  template <typename Wanted, typename Use>
  __device__ void for_segments(Wanted wanted, Use use) const {
    for (int first = threadIdx.x / kWarp; first < args_.segments; first += kThreads) {
      const int own = first + lane_index() * kWarps;
      for (unsigned picked = __ballot_sync(kAllLanes, own < args_.segments && wanted(own)); picked != 0;
           picked &= picked - 1) {
        use(first + (__ffs(picked) - 1) * kWarps);
      }
    }
  }

  /// Allowed tokens stay finite, so that they outrank the others even if a bias has banned them.
  __device__ void mask(int segment) {
    visit_segment(args_, logits_, segment, [&](int token, float logit) {
      if (token >= args_.logits.cols) return;
      logits_[token] =
          (row_.allowed.data()[token / 32] >> token % 32 & 1) != 0 ? fmaxf(logit, -FLT_MAX) : -INFINITY;
    });
  }

  /// Leaves each raw logit in place of its adjustment's bias, for scoring.
  __device__ Rank adjust() {
    constexpr Key kStale = 0;
    for (int i = threadIdx.x; i < adjustment_count_; i += kThreads) {
      const LogitAdjustment change = adjustments_[i];
      const float raw = logits_[change.token];
      const float biased = raw + change.bias;
      adjustments_[i].bias = raw;
      logits_[change.token] =
          __fsub_rn(biased > 0 ? biased / change.repetition : biased * change.repetition, change.penalty);
      atomicExch(&shared_.tops[change.token / args_.segment_size], kStale);
    }
    __syncthreads();
    const bool masks = !row_.allowed.empty();
    for_segments([&](int segment) { return masks || shared_.tops[segment] == kStale; },
                 [&](int segment) {
                   if (masks) mask(segment);
                   const Key top = best_below(segment, ~Rank{0}) >> 32;
                   __syncwarp();
                   if (lane_index() == 0) shared_.tops[segment] = top;
                 });
    __syncthreads();
    return best_segment();
  }

  __device__ Mass weight(float logit) const {
    const float top = value_of(top_);
    return __float2ull_rn(logit == top ? kUnitWeight : kUnitWeight * fast_exp2((logit - top) * sharpness_));
  }

  /// The least key that weighs at least `share` of the likeliest.
  __device__ Key key_at_weight(double share) const {
    return min(top_, key_of(__double2float_ru(value_of(top_) + row_.temperature * log(share))));
  }

  /// Calls `use(segment, stretch)` on one warp for the stretches of each of this block's segments that
  /// reaches `low`. Each loads while the one before is used.
  template <typename Use>
  __device__ void for_stretches(Key low, Use use) const {
    int loaded = -1;
    Stretch stretch;
    for_segments(
        [&](int segment) {
          return (segment / kWarps & (blocks_ - 1)) == blockIdx.y && shared_.tops[segment] >= low;
        },
        [&](int segment) {
          for (int offset = 0; offset < args_.segment_size; offset += kStride) {
            const Stretch next(args_, logits_, segment * args_.segment_size + offset);
            if (loaded >= 0) use(loaded, stretch);
            loaded = segment;
            stretch = next;
          }
        });
    if (loaded >= 0) use(loaded, stretch);
  }

  /// Calls `visit(key, logit)` on some thread for each token with a key from `low` to `high`.
  template <typename Visit>
  __device__ void for_tokens(Key low, Key high, Visit visit) const {
    for_stretches(low, [&](int, const Stretch& stretch) {
      // Later rounds of a search want few tokens, and floats are quicker to compare than to turn into keys.
      bool near = false;
      stretch.visit([&](int, float logit) { near |= !(logit < value_of(low)) && !(logit > value_of(high)); });
      if (!near) return;
      stretch.visit([&](int token, float logit) {
        const Key key = key_of(logit);
        if (key - low <= high - low && token < args_.logits.cols) visit(key, logit);
      });
    });
  }

  __device__ void clear_bins() {
    for (int i = threadIdx.x; i < kBins; i += kThreads) shared_.bins[i] = 0;
    __syncthreads();
  }

  /// Shared memory adds 32 bits in one instruction, and 64 only in a loop.
  __device__ void add_to_bin(int bin, Mass mass) {
    auto* halves = reinterpret_cast<unsigned*>(shared_.bins + bin);
    const auto low = static_cast<unsigned>(mass);
    const unsigned high = (mass >> 32) + (atomicAdd(halves, low) + low < low ? 1 : 0);
    if (high != 0) atomicAdd(halves + 1, high);
  }

  /// The thread's two bins, over all blocks.
  __device__ ulonglong2 read_bins() const {
    auto* own = reinterpret_cast<ulonglong2*>(shared_.bins) + threadIdx.x;
    if (blocks_ == 1) {
      __syncthreads();
      return *own;
    }
    sync_cluster();
    ulonglong2 sums{};
#pragma unroll
    for (int block = 0; block < kClusterBlocks; ++block) {
      const ulonglong2 bins = *in_block(own, block);
      sums = {sums.x + bins.x, sums.y + bins.y};
    }
    sync_cluster();
    return sums;
  }

  /// The first bin at which the running sum reaches `bar_of(total)`, which is taken to be from 1 to the
  /// total.
  template <typename BarOf>
  __device__ Crossing find_crossing(BarOf bar_of) {
    const ulonglong2 bins = read_bins();
    const Mass first = bins.x;
    const Mass both = first + bins.y;
    const Mass within_warp = running_lane_sum(both);
    if (lane_index() == kWarp - 1) shared_.exchange[threadIdx.x / kWarp] = within_warp;
    if (threadIdx.x == 0) shared_.crossing = {};
    __syncthreads();
    const Mass warp_total = shared_.exchange[lane_index()];
    const Mass running = running_lane_sum(warp_total);
    const Mass total = __shfl_sync(kAllLanes, running, kWarp - 1);
    const Mass before =
        __shfl_sync(kAllLanes, running - warp_total, threadIdx.x / kWarp) + within_warp - both;
    bar_ = max(Mass{1}, min(total, bar_of(total)));
    if (before < bar_ && bar_ <= before + both) {
      const int index = 2 * threadIdx.x;
      shared_.crossing =
          bar_ <= before + first ? Crossing{index, before} : Crossing{index + 1, before + first};
    }
    __syncthreads();
    return shared_.crossing;
  }

  /// The largest key such that it and those above reach `bar_of(total)`, among keys from `low` up.
  /// `gather(low, high, add)` calls `add(key, mass)` for everything in that range.
  template <typename Gather, typename BarOf>
  __device__ Key search(Key low, Gather gather, BarOf bar_of) {
    Mass left = 0;
    for (Key high = top_; low < high;) {
      const int shift = max(0, 32 - __clz(high - low) - kBinBits);
      clear_bins();
      gather(low, high, [&](Key key, Mass mass) { add_to_bin((high - key) >> shift, mass); });
      const Crossing crossing = find_crossing([&](Mass total) { return left == 0 ? bar_of(total) : left; });
      left = bar_ - crossing.before;
      high -= static_cast<Key>(crossing.index) << shift;
      low = high - min(high - low, (Key{1} << shift) - 1);
    }
    return low;
  }

  /// The key of the token that is `count`-th likeliest, or of the last from `low` up.
  __device__ Key key_at_count(Key low, int count) {
    const auto bar = [&](Mass) { return static_cast<Mass>(count); };
    // The segments' tops are tokens too, so the same search among them gives a close bound.
    int reaching = 0;
    for (int first = 0; first < args_.segments; first += kThreads) {
      const int segment = first + threadIdx.x;
      reaching += __syncthreads_count(segment < args_.segments && shared_.tops[segment] >= low);
    }
    if (reaching >= count) {
      low = search(
          low,
          [&](Key from, Key to, auto add) {
            for (int i = threadIdx.x; blockIdx.y == 0 && i < args_.segments; i += kThreads) {
              if (shared_.tops[i] >= from && shared_.tops[i] <= to) add(shared_.tops[i], 1);
            }
          },
          bar);
    }
    return search(
        low, [&](Key from, Key to, auto add) { for_tokens(from, to, [&](Key key, float) { add(key, 1); }); },
        bar);
  }

  /// The key of the least likely token whose share exceeds the threshold; else of the likeliest.
  __device__ Key xtc_limit(Key low) {
    Mass total = 0;
    for_tokens(low, top_, [&](Key, float logit) { total += weight(logit); });
    const double bar =
        static_cast<double>(row_.xtc_threshold) * reduce_block(total, Mass{0}, shared_.exchange, Sum{});
    Mass depth = 0;
    for_tokens(low, top_, [&](Key key, float logit) {
      if (weight(logit) > bar) depth = max(depth, Mass{top_ - key});
    });
    return top_ - reduce_block(depth, Mass{0}, shared_.exchange, Max{});
  }

  /// The least key that top-k, top-p and min-p keep.
  __device__ Key lowest_kept() {
    Key low = key_at_weight(0.5 / kUnitWeight);
    if (row_.top_k > 0) low = key_at_count(low, row_.top_k);
    if (row_.top_p < 1) {
      low = search(
          low,
          [&](Key from, Key to, auto add) {
            for_tokens(from, to, [&](Key key, float logit) { add(key, weight(logit)); });
          },
          [&](Mass total) { return __double2ull_ru(static_cast<double>(row_.top_p) * total); });
    }
    if (row_.min_p > 0) {
      const Key spared = row_.min_tokens_to_keep > 1 ? key_at_count(low, row_.min_tokens_to_keep) : top_;
      low = max(low, min(key_at_weight(row_.min_p), spared));
    }
    return low;
  }

  __device__ int draw() {
    const Key low = lowest_kept();
    const Key high =
        philox_uniform(row_.seed, row_.position, kXtcStream) < row_.xtc_probability ? xtc_limit(low) : top_;
    const auto kept_weight = [&](int token, float logit) -> Mass {
      const Key key = key_of(logit);
      if (key < low || token >= args_.logits.cols) return 0;
      if (key <= high) return weight(logit);
      const LogitAdjustment* change = find_adjustment(token);
      return change != nullptr && change->xtc_exempt ? weight(logit) : 0;
    };
    // Without XTC that needs no branch, and below a finite top the padding weighs nothing.
    const bool is_plain = high == top_ && isfinite(value_of(top_));

    clear_bins();
    for_stretches(low, [&](int segment, const Stretch& stretch) {
      Mass mass = 0;
      if (is_plain) {
        stretch.visit([&](int, float logit) { mass += weight(logit >= value_of(low) ? logit : -INFINITY); });
      } else {
        stretch.visit([&](int token, float logit) { mass += kept_weight(token, logit); });
      }
      mass = lane_sum(mass);
      if (lane_index() == 0) shared_.bins[segment] += mass;
    });
    const double uniform = philox_uniform(row_.seed, row_.position, kTokenStream);
    const Crossing crossing = find_crossing([&](Mass total) {
      kept_total_ = total;
      return __double2ull_rd(uniform * total) + 1;
    });

    int chosen = 0;
    Mass before = crossing.before;
    visit_segment(args_, logits_, crossing.index, [&](int token, float logit) {
      const Mass mass = kept_weight(token, logit);
      const Mass after = before + running_lane_sum(mass);
      if (after - mass < bar_ && bar_ <= after) chosen = token;
      before = __shfl_sync(kAllLanes, after, kWarp - 1);
    });
    return reduce_lanes(chosen, Max{});
  }

  const Arguments& args_;
  Shared& shared_;
  const SampleRow& row_;
  float* logits_;
  const Summary* summaries_;
  LogitAdjustment* adjustments_;
  int adjustment_count_;
  float sharpness_;
  int blocks_;           ///< That share the row.
  Key top_ = 0;          ///< The largest adjusted logit.
  Mass bar_ = 0;         ///< Of the latest crossing.
  Mass kept_total_ = 0;  ///< Of the tokens that were drawn from.
};

__global__ void __launch_bounds__(kThreads, 1) choose(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(16) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  auto* result = reinterpret_cast<uint32_t*>(&shared.result);
  const bool moves_result = threadIdx.x < sizeof(Sample) / 4;
  if (moves_result) result[threadIdx.x] = 0;
  // Even late rows are ready before this kernel's turn, as the kernel before it has waited for them.
  if (threadIdx.x < sizeof(SampleRow) / 4) {
    shared.row[threadIdx.x] = __ldcv(reinterpret_cast<const uint32_t*>(args.rows + blockIdx.x) + threadIdx.x);
  }
  __syncthreads();
  await_earlier_kernels();
  const SampleRow& row = *reinterpret_cast<const SampleRow*>(shared.row);
  if (row.skipped || (blockIdx.y > 0 && !suits_cluster(row))) return;
  RowSampler(args, shared).run();
  if (blockIdx.y > 0) return;
  __syncthreads();
  if (threadIdx.x == 0 && row.guess != nullptr)
    shared.result.guessed = *row.guess == shared.result.chosen.token;
  __syncthreads();
  if (moves_result) reinterpret_cast<uint32_t*>(args.results + blockIdx.x)[threadIdx.x] = result[threadIdx.x];
  if (threadIdx.x > 0 || args.tokens == nullptr) return;
  const int32_t token = shared.result.chosen.token;
  args.tokens[blockIdx.x] = args.token_map != nullptr ? args.token_map[token] : token;
}

}  // namespace

bool may_weigh_every_token(std::span<const SampleRow> rows) {
  return std::any_of(rows.begin(), rows.end(), suits_cluster);
}

void sample(Device& device, const SampleOp& op, bool weighs_all, Sample* results) {
  const Tensor& logits = op.logits;
  Arguments args{logits, op.rows.data(), op.tokens, op.token_map, op.chances, results};
  args.segment_size = round_up(divide_up(logits.cols, kBins), kStride);
  args.segments = divide_up(logits.cols, args.segment_size);
  args.summaries = device.scratch<Summary>(Scratch::inputs, static_cast<size_t>(logits.rows) * args.segments);
  device.launch(summarize,
                {dim3(logits.rows, divide_up(args.segments, kSummaryWarps)), kSummaryWarps * kWarp}, args);
  const bool shares =
      device.hopper() && 2 * kClusterBlocks * logits.rows <= device.processors() && weighs_all;
  const int blocks = shares ? kClusterBlocks : 1;
  device.launch(choose,
                {.grid = dim3(logits.rows, blocks),
                 .threads = kThreads,
                 .shared_bytes = sizeof(Shared),
                 .cluster = blocks},
                args);
}

}  // namespace treadle::cuda
