#include "backend/cuda/codec_ops.h"
#include "backend/cuda/octets.cuh"
#include "core/arithmetic.h"

// A state is [head][slot][key, value][head_dim].

namespace treadle::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kInFlight = 8;

/// What the stream of the row blockIdx.x remembers.
class Ring {
 public:
  __device__ explicit Ring(const RingAttentionOp& op) : dim_(op.head_dim), slots_(op.slots) {
    const Span& span = op.batch.spans[op.batch.span_of_row[blockIdx.x]];
    memory_ = reinterpret_cast<Bf16*>(static_cast<char*>(span.state) + op.state_offset);
    position_ = span.past + blockIdx.x - span.first_row;
  }

  __device__ int position() const { return position_; }
  /// The value's columns follow the key's.
  __device__ uint4& at(int head, int position, int column) const {
    return *reinterpret_cast<uint4*>(
        memory_ + static_cast<size_t>(head * slots_ + position % slots_) * 2 * dim_ + column);
  }

 private:
  int dim_;
  int slots_;
  Bf16* memory_;
  int position_;
};

__device__ float rounded(float value) {
  return __bfloat162float(__float2bfloat16(value));
}

/// A thread takes an octet of a query, a key and a value.
__global__ void __launch_bounds__(kThreads) turn_and_store(const __grid_constant__ RingAttentionOp op) {
  admit_next_kernel();
  const Ring ring(op);
  const int width = op.output.cols;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * Octet::kSize;
  const int head = column / op.head_dim;
  const int within = column % op.head_dim;
  float2 turns[Octet::kSize / 2];
#pragma unroll
  for (int pair = 0; pair < Octet::kSize / 2; ++pair)
    sincosf(ring.position() * op.frequencies[within / 2 + pair], &turns[pair].y, &turns[pair].x);
  const auto turned = [&](const Octet& octet) {
    Octet result;
#pragma unroll
    for (int i = 0; i < Octet::kSize; i += 2) {
      const float cosine = rounded(turns[i / 2].x);
      const float sine = rounded(turns[i / 2].y);
      result.values[i] = octet.values[i] * cosine - octet.values[i + 1] * sine;
      result.values[i + 1] = octet.values[i] * sine + octet.values[i + 1] * cosine;
    }
    return result;
  };
  await_earlier_kernels();
  if (column >= width) return;
  const Octet query = Octet::load(op.projected, blockIdx.x, column);
  const Octet key = Octet::load(op.projected, blockIdx.x, width + column);
  const Octet value = Octet::load(op.projected, blockIdx.x, 2 * width + column);
  turned(query).store(op.projected, blockIdx.x, column);
  ring.at(head, ring.position(), within) = turned(key).packed();
  ring.at(head, ring.position(), op.head_dim + within) = value.packed();
}

/// An octet of a softmax-weighted sum over some rows, before its division.
struct Partial {
  float largest = -1e30F;
  float total = 0;
  Octet sums;

  __device__ void add(float other_largest, float other_total, const Octet& other_sums) {
    const float joint = fmaxf(largest, other_largest);
    const float own_factor = fast_exp2(largest - joint);
    const float other_factor = fast_exp2(other_largest - joint);
    largest = joint;
    total = total * own_factor + other_total * other_factor;
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i)
      sums.values[i] = sums.values[i] * own_factor + other_sums.values[i] * other_factor;
  }
};

/// A block takes one head of one row. Each team of kTeam lanes spans the head, and the teams share out the
/// window.
template <int kTeam>
__global__ void __launch_bounds__(kThreads) attend(const __grid_constant__ RingAttentionOp op) {
  constexpr int kTeams = kThreads / kTeam;
  __shared__ float exchange[kThreads][sizeof(Partial) / sizeof(float)];
  auto* partials = reinterpret_cast<Partial*>(exchange);
  admit_next_kernel();
  const Ring ring(op);
  const int head = blockIdx.y;
  const int within = threadIdx.x % kTeam * Octet::kSize;
  const bool has_columns = within < op.head_dim;
  const float scale = kLog2E * rsqrtf(op.head_dim);
  await_earlier_kernels();

  const Octet query =
      has_columns ? Octet::load(op.projected, blockIdx.x, head * op.head_dim + within) : Octet{};
  Partial partial;
  for (int first = max(0, ring.position() + 1 - op.window); first <= ring.position();
       first += kInFlight * kTeams) {
    const auto position_of = [&](int turn) {
      return first + turn * kTeams + static_cast<int>(threadIdx.x / kTeam);
    };
    uint4 keys[kInFlight] = {};
    uint4 values[kInFlight] = {};
#pragma unroll
    for (int turn = 0; turn < kInFlight; ++turn) {
      if (!has_columns || position_of(turn) > ring.position()) continue;
      keys[turn] = ring.at(head, position_of(turn), within);
      values[turn] = ring.at(head, position_of(turn), op.head_dim + within);
    }
#pragma unroll
    for (int turn = 0; turn < kInFlight; ++turn) {
      const Octet key = Octet::unpack(keys[turn]);
      float score = 0;
#pragma unroll
      for (int i = 0; i < Octet::kSize; ++i) score = fmaf(query.values[i], key.values[i], score);
      score = reduce_lanes<1, kTeam / 2>(score, Sum{}) * scale;
      if (position_of(turn) <= ring.position()) partial.add(score, 1, Octet::unpack(values[turn]));
    }
  }
  partials[threadIdx.x] = partial;
  __syncthreads();
  if (threadIdx.x >= kTeam || !has_columns) return;
#pragma unroll
  for (int team = 1; team < kTeams; ++team) {
    const Partial& other = partials[team * kTeam + threadIdx.x];
    partial.add(other.largest, other.total, other.sums);
  }
#pragma unroll
  for (float& sum : partial.sums.values) sum = __fdividef(sum, partial.total);
  partial.sums.store(op.output, blockIdx.x, head * op.head_dim + within);
}

}  // namespace

void Codec::ring_attention(const RingAttentionOp& op) {
  const int width = op.output.cols;
  device_.launch(turn_and_store, {dim3(op.batch.rows, divide_up(width, kThreads * Octet::kSize)), kThreads},
                 op);
  device_.launch(op.head_dim <= 8 * Octet::kSize ? attend<8> : attend<kWarp>,
                 {dim3(op.batch.rows, width / op.head_dim), kThreads}, op);
}

}  // namespace treadle::cuda
