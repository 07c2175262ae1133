#include <algorithm>
#include <cmath>

#include "backend/cuda/elementwise.h"
#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/head_preparer.cuh"
#include "backend/cuda/recurrent.h"
#include "core/arithmetic.h"

// The delta rule and linear attention. The rows of a head's state, one for each value, never meet. So eight
// lanes keep one in registers for a whole span, and a block prepares the tokens for 32 of them in rounds.

namespace treadle::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kRowLanes = 8;
constexpr int kBlockRows = kWarps * kWarp / kRowLanes;
constexpr int kWarpTokens = 4;
constexpr int kRoundTokens = kWarps * kWarpTokens;
static_assert(kRoundTokens >= kMaxReplaySpanRows);

struct HeadInput {
  Tensor tensor;
  Norm norm;
  float scale = 1;
};

struct Arguments {
  Batch batch;
  HeadInput keys;
  HeadInput queries;
  Rope rope;
  Tensor values;
  int heads;
  int heads_per_key;
  int key_dim;
  int value_dim;
  size_t state_offset;
  Tensor output;
  /// Either this constant for each head, or the delta rule with the rest.
  const float* decay;
  Tensor decay_input;
  Tensor strength_input;
  const float* decay_rate;
  const float* decay_bias;
};

template <int kDim>
struct alignas(16) Token {
  float key[kDim];
  float query[kDim];
  float values[kBlockRows];
  float decay;
  float strength;
};

/// A lane's share of a row of the state.
template <int kDim>
class StateRow {
 public:
  /// A row that does not exist has no columns.
  __device__ StateRow(float* memory, int columns)
      : memory_(reinterpret_cast<float4*>(memory)), quads_(columns / 4) {}

  __device__ void prefetch() const {
    if (const int first = 8 * quad(0); first < quads_) prefetch_line(memory_ + first);
  }

  __device__ void load(bool is_new) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) state_[i] = !is_new && quad(i) < quads_ ? memory_[quad(i)] : float4{};
  }

  __device__ void store() const {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (quad(i) < quads_) memory_[quad(i)] = state_[i];
    }
  }

  /// Takes in a token, and returns its output.
  __device__ float advance(const Token<kDim>& token, float value, bool corrects) {
    float4 key[kQuads];
    float4 query[kQuads];
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      key[i] = reinterpret_cast<const float4*>(token.key)[quad(i)];
      query[i] = reinterpret_cast<const float4*>(token.query)[quad(i)];
    }
    const float decay = token.decay;
    const float change = __fmul_rn(token.strength, fmaf(corrects ? -decay : 0, dot(key), value));
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      float4& own = state_[i];
      own = {fmaf(change, key[i].x, own.x * decay), fmaf(change, key[i].y, own.y * decay),
             fmaf(change, key[i].z, own.z * decay), fmaf(change, key[i].w, own.w * decay)};
    }
    return dot(query);
  }

 private:
  static constexpr int kQuads = kDim / 4 / kRowLanes;

  __device__ static int quad(int i) {
    return i * kRowLanes + threadIdx.x % kRowLanes;
  }

  __device__ float dot(const float4 (&other)[kQuads]) const {
    float4 sums{};
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      sums = {fmaf(state_[i].x, other[i].x, sums.x), fmaf(state_[i].y, other[i].y, sums.y),
              fmaf(state_[i].z, other[i].z, sums.z), fmaf(state_[i].w, other[i].w, sums.w)};
    }
    return reduce_lanes<1, kRowLanes / 2>((sums.x + sums.y) + (sums.z + sums.w), Sum{});
  }

  float4* memory_;
  int quads_;
  float4 state_[kQuads];
};

template <int kDim>
__global__ void __maxnreg__(kDim <= 128 ? 120 : 255) scan(const __grid_constant__ Arguments args) {
  using Preparer = HeadPreparer<kDim>;
  extern __shared__ __align__(16) uint8_t shared[];
  admit_next_kernel();
  const Span span = args.batch.spans[blockIdx.z];
  const int head = blockIdx.y;
  const int warp = warp_index();
  const int lane = lane_index();
  const int own_row = threadIdx.x / kRowLanes;
  const int first_value = blockIdx.x * kBlockRows;
  const int column = head * args.value_dim + min(first_value + lane, args.value_dim - 1);
  const bool corrects = args.decay == nullptr;
  auto* tokens = reinterpret_cast<Token<kDim>*>(shared);
  float* outputs = reinterpret_cast<float*>(tokens + min(kRoundTokens, args.batch.max_span_rows));
  StateRow<kDim> state(reinterpret_cast<float*>(static_cast<char*>(span.state) + args.state_offset) +
                           (head * args.value_dim + first_value + own_row) * args.key_dim,
                       first_value + own_row < args.value_dim ? args.key_dim : 0);
  state.prefetch();
  Preparer keys(args.keys.tensor, args.key_dim, args.keys.norm, args.rope, args.rope.dims);
  Preparer queries(args.queries.tensor, args.key_dim, args.queries.norm, args.rope, args.rope.dims);
  const float2 decay_shape =
      corrects ? float2{args.decay_rate[head], args.decay_bias[head]} : float2{args.decay[head], 0};
  await_earlier_kernels();
  state.load(span.past == 0);

  const int end = span.first_row + span.rows;
  // Tentative rows come in the first round. If others precede them, the state is stored after so many.
  const int stored_after = span.tentative > 0 ? span.rows - span.tentative : 0;
  for (int first = span.first_row; first < end; first += kRoundTokens) {
    const int count = min(kRoundTokens, end - first);
    typename Preparer::Head raw[kWarpTokens][2];
    float values[kWarpTokens];
#pragma unroll
    for (int i = 0; i < kWarpTokens; ++i) {
      const int row = first + i * kWarps + warp;
      if (row >= end) break;
      raw[i][0] = keys.template load<Bf16>(row, head / args.heads_per_key);
      raw[i][1] = queries.template load<Bf16>(row, head / args.heads_per_key);
      values[i] = row_of<Bf16>(args.values, row)[column];
    }
    if (warp == kWarps - 1 && lane < count) {
      const auto input = [&](const Tensor& tensor) {
        return __bfloat162float(row_of<Bf16>(tensor, first + lane)[head]);
      };
      tokens[lane].decay =
          corrects ? expf(-decay_shape.x * softplus(input(args.decay_input) + decay_shape.y)) : decay_shape.x;
      tokens[lane].strength = corrects ? sigmoid(input(args.strength_input)) : 1;
    }
#pragma unroll
    for (int i = 0; i < kWarpTokens; ++i) {
      const int index = i * kWarps + warp;
      if (index >= count) break;
      keys.aim(args.batch, first + index, args.keys.scale);
      queries.aim(args.batch, first + index, args.queries.scale);
      keys.finish(raw[i][0], [&](int place, float value) { tokens[index].key[place] = value; });
      queries.finish(raw[i][1], [&](int place, float value) { tokens[index].query[place] = value; });
      tokens[index].values[lane] = values[i];
    }
    __syncthreads();
    // Outputs wait in different lanes, so that no store comes between one token's loads and the next's.
    for (int base = 0; base < count; base += kRowLanes) {
      float kept = 0;
      const auto step = [&](int i) {
        const float output = state.advance(tokens[base + i], tokens[base + i].values[own_row], corrects);
        if (lane % kRowLanes == i) kept = output;
      };
      if (base + kRowLanes <= count && stored_after == 0) {
#pragma unroll
        for (int i = 0; i < kRowLanes; ++i) step(i);
      } else {
#pragma unroll 1
        for (int i = 0; i < min(kRowLanes, count - base); ++i) {
          step(i);
          if (base + i + 1 == stored_after) state.store();
        }
      }
      if (const int index = base + lane % kRowLanes; index < count)
        outputs[index * kBlockRows + own_row] = kept;
    }
    __syncthreads();
    for (int index = warp; index < count && first_value + lane < args.value_dim; index += kWarps)
      store_value(args.output, first + index, column, outputs[index * kBlockRows + lane]);
  }
  if (span.tentative == 0) state.store();
}

void launch_scan(Device& device, const Arguments& args) {
  const dim3 grid(divide_up(args.value_dim, kBlockRows), args.heads, args.batch.span_count);
  with_head_width<256>(args.key_dim, [&](auto width) {
    const int needed = std::min(kRoundTokens, args.batch.max_span_rows) *
                       (sizeof(Token<width()>) + kBlockRows * sizeof(float));
    // While there are processors enough, each block takes a decode kernel's share of one.
    const bool spreads = static_cast<int>(grid.x * grid.y * grid.z) <= device.processors();
    device.launch(scan<width()>, {grid, kWarps * kWarp, spreads ? device.overlapping_shared_bytes() : needed},
                  args);
  });
}

}  // namespace

void delta_rule(Device& device, const DeltaRuleOp& op) {
  if (try_delta_rule_step(device, op)) return;
  const int rows = op.batch.rows;
  const int width = op.value_heads * op.value_dim;
  const Tensor sums{device.scratch<float>(Scratch::inputs, static_cast<size_t>(rows) * width), DType::f32,
                    rows, width, width};
  // Dividing by the length is an RMS norm without weights, over sqrt(key_dim).
  const auto dim = static_cast<float>(op.key_dim);
  const Norm norm{.kind = Norm::Kind::rms, .epsilon = 1e-6F / dim};
  launch_scan(device, {.batch = op.batch,
                       .keys = {op.keys, norm, 1 / std::sqrt(dim)},
                       .queries = {op.queries, norm, 1 / dim},
                       .values = op.values,
                       .heads = op.value_heads,
                       .heads_per_key = op.value_heads / op.key_heads,
                       .key_dim = op.key_dim,
                       .value_dim = op.value_dim,
                       .state_offset = op.state_offset,
                       .output = sums,
                       .decay_input = op.decay_input,
                       .strength_input = op.strength_input,
                       .decay_rate = op.decay_rate,
                       .decay_bias = op.decay_bias});
  elementwise(device,
              {.input = sums,
               .norm = op.output_norm,
               .norm_width = op.value_dim,
               .gate = op.gate,
               .gate_activation = Activation::silu,
               .output = op.output},
              true);
}

void linear_attention(Device& device, const LinearAttentionOp& op) {
  launch_scan(device, {.batch = op.batch,
                       .keys = {op.keys, op.key_norm},
                       .queries = {op.queries, op.query_norm, op.scale},
                       .rope = op.rope,
                       .values = op.values,
                       .heads = op.heads,
                       .heads_per_key = 1,
                       .key_dim = op.head_dim,
                       .value_dim = op.head_dim,
                       .state_offset = op.state_offset,
                       .output = op.output,
                       .decay = op.decay});
}

}  // namespace treadle::cuda
