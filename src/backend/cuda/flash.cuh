#pragma once

#include <algorithm>

#include "backend/cuda/heads.cuh"

// What the kernels for long spans share. A block takes a tile of one span's queries that share a KV head,
// counted through the rows and within a row through the group, and visits their tokens page by page.

namespace treadle::cuda {

struct FlashArguments {
  static constexpr int kMaxSpans = 32;

  AttentionOp op;
  const Bf16* queries;
  Span spans[kMaxSpans];
};

struct QueryTile {
  const FlashArguments& args;
  const Span& span;
  int kv_head;
  int group;
  int first;
  int count;
  int begin;  ///< The tokens that any of the queries sees, beside the pinned ones.
  int end;
  int common_begin;  ///< The tokens that all of them see.
  int common_end;

  /// The last tiles have the most work, so they start first.
  __device__ QueryTile(const FlashArguments& arguments, int size)
      : args(arguments),
        span(args.spans[blockIdx.y]),
        kv_head(blockIdx.x),
        group(args.op.heads / args.op.kv.heads) {
    first = (gridDim.z - 1 - blockIdx.z) * size;
    count = min(size, span.rows * group - first);
    const SeenTokens earliest = seen(0);
    const SeenTokens latest = seen(count - 1);
    begin = earliest.begin;
    end = latest.end;
    common_begin = latest.begin;
    common_end = earliest.end;
  }

  __device__ SeenTokens seen(int query) const { return seen_by(args.op, span, (first + query) / group); }
  __device__ size_t row(int query) const { return span.first_row + (first + query) / group; }
  __device__ int head(int query) const { return kv_head * group + (first + query) % group; }
  /// Null beyond the span.
  __device__ const Bf16* source(int query) const {
    return query < count ? args.queries + (row(query) * args.op.heads + head(query)) * stored_dim(args.op.kv)
                         : nullptr;
  }
  __device__ SeenTokens seen() const { return {args.op.pinned, begin, end}; }
  /// Steps start on pages, and skip from the pinned tokens to the window.
  __device__ int first_step() const { return args.op.pinned > 0 ? 0 : begin - begin % kPageTokens; }
  __device__ int next_step(int token, int size) const {
    return max(token + size, begin - begin % kPageTokens);
  }
  __device__ bool all_see(int first_token, int tokens) const {
    return first_token >= common_begin && first_token + tokens <= common_end;
  }
};

/// The running softmax of 16 queries. A lane holds queries `group` and 8 further on.
class RunningSoftmax {
 public:
  RunningSoftmax() = default;
  __device__ RunningSoftmax(const QueryTile& tile, int first_query) : query_(first_query + lane_index() / 4) {
    seen_[0] = tile.seen(query_);
    seen_[1] = tile.seen(query_ + 8);
  }

  template <int kOctets>
  __device__ void mask(const AttentionOp& op, int first_token, float (&scores)[kOctets][4]) const {
    const int own_token = first_token + lane_index() % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const SeenTokens seen{op.pinned - own_token, seen_[half].begin - own_token,
                            seen_[half].end - own_token};
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i) {
        if (!seen.has(i / 2 * 8 + i % 2)) scores[i / 2][2 * half + i % 2] = -INFINITY;
      }
    }
  }

  /// Turns scores into weights, and returns the factors that earlier sums now need. `scale` is positive.
  template <int kOctets>
  __device__ float2 weigh(float scale, float (&scores)[kOctets][4]) {
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = -INFINITY;
#pragma unroll
      for (const auto& octet : scores) largest = fmaxf(largest, fmaxf(octet[2 * half], octet[2 * half + 1]));
      largest = fmaxf(largest_[half], reduce_lanes<1, 2>(largest, Max{}) * scale);
      factors[half] = fast_exp2(largest_[half] - largest);
      largest_[half] = largest;
      totals_[half] *= factors[half];
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = fast_exp2(fmaf(score, scale, -largest));
        totals_[half] += score;
      }
    }
    return {factors[0], factors[1]};
  }

  template <int kOctets>
  __device__ void write(const QueryTile& tile, const float (&sums)[kOctets][4]) const {
    const AttentionOp& op = tile.args.op;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = reduce_lanes<1, 2>(totals_[half], Sum{});
      const int query = query_ + 8 * half;
      if (query >= tile.count) continue;
      if (op.sinks != nullptr) total += fast_exp2(op.sinks[tile.head(query)] * kLog2E - largest_[half]);
      const float factor = 1 / total;
      const auto store = [&](auto* output) {
        output += tile.row(query) * op.output.stride + tile.head(query) * op.kv.head_dim;
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet) {
          const int column = 8 * octet + lane_index() % 4 * 2;
          if (column < op.kv.head_dim)
            store_pair(output + column, sums[octet][2 * half] * factor, sums[octet][2 * half + 1] * factor);
        }
      };
      op.output.dtype == DType::f32 ? store(static_cast<float*>(op.output.data))
                                    : store(static_cast<Bf16*>(op.output.data));
    }
  }

 private:
  int query_;
  SeenTokens seen_[2];
  float largest_[2] = {kNoScore, kNoScore};
  float totals_[2] = {};
};

template <int kOctets>
__device__ void rescale(float (&sums)[kOctets][4], float2 factors) {
#pragma unroll
  for (int i = 0; i < 4 * kOctets; ++i) sums[i / 4][i % 4] *= i % 4 < 2 ? factors.x : factors.y;
}

/// The weights of a product's result become the left operands of the next.
template <int kOctets>
__device__ void to_fragments(const float (&weights)[kOctets][4], uint32_t (&fragments)[kOctets / 2][4]) {
#pragma unroll
  for (int i = 0; i < 2 * kOctets; ++i) {
    fragments[i / 4][i % 4] = pack(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
  }
}

/// Launches `kernel` over the long spans, with a block for each `tile_queries` queries.
inline void launch_flash(Device& device, const AttentionOp& op, const uint16_t* queries,
                         void (*kernel)(FlashArguments), int tile_queries, Launch shape) {
  FlashArguments args{op, reinterpret_cast<const Bf16*>(queries)};
  for (int next = 0; next < op.batch.span_count;) {
    int count = 0;
    int longest = 0;
    for (; next < op.batch.span_count && count < FlashArguments::kMaxSpans; ++next) {
      const Span& span = op.batch.host_spans[next];
      if (span.rows <= kMaxReplaySpanRows) continue;
      args.spans[count++] = span;
      longest = std::max(longest, span.rows);
    }
    shape.grid = dim3(op.kv.heads, count, divide_up(longest * (op.heads / op.kv.heads), tile_queries));
    if (count > 0) device.launch(kernel, shape, args);
  }
}

}  // namespace treadle::cuda
