#include <cuda_fp16.h>

#include "backend/cuda/weight_decoder.cuh"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 128;

/// One row of a `Repack`, as the checkpoint stores it.
struct StoredRow {
  const Repack& job;
  int row;

  __device__ float number(const uint8_t* array, size_t index) const {
    if (job.format.dtype == DType::f32) return reinterpret_cast<const float*>(array)[index];
    if (job.format.dtype == DType::f16) return __half2float(reinterpret_cast<const __half*>(array)[index]);
    return __bfloat162float(reinterpret_cast<const Bf16*>(array)[index]);
  }

  __device__ size_t place(int column) const { return static_cast<size_t>(row) * job.cols + column; }
  __device__ int middle_code() const { return 1 << (job.format.bits - 1); }

  __device__ int centred_code(int column) const {
    if (column >= job.cols) return 0;
    const int bits = job.format.bits;
    const size_t bit = place(column) * bits;
    int window = job.values[bit / 8];
    if (bit % 8 + bits > 8) window |= job.values[bit / 8 + 1] << 8;
    return (window >> bit % 8 & ((1 << bits) - 1)) - middle_code();
  }

  /// The scale and the weight of the middle code. Rounding that centre, which is near zero, loses far less
  /// than rounding the bias would.
  __device__ float2 grid(int column) const {
    if (column >= job.cols) return {};
    const size_t group = place(column) / job.format.group_size;
    const float scale = number(job.scales, group);
    return {scale, fmaf(scale, middle_code(), number(job.biases, group))};
  }

  __device__ float weight(int column) const {
    if (column >= job.cols) return 0;
    if (job.format.kind == WeightFormat::Kind::dense) return number(job.values, place(column));
    const float2 line = grid(column);
    return fmaf(line.x, centred_code(column), line.y);
  }
};

/// Where a thread works: it owns one lane's share of one row of a block.
struct Share {
  int block;
  int lane;
  int half;
  int first_column;

  __device__ explicit Share(int row) {
    const int thread = blockIdx.y * kThreads + threadIdx.x;
    block = thread / 4;
    lane = row % kTileRows / 2 * 4 + thread % 4;
    half = row % 2;
    first_column = block * kBlockColumns + thread % 4 * 2;
  }
};

dim3 grid_of_shares(int rows, const PackedWeights& weights) {
  return dim3(rows, divide_up(weights.blocks * 4, kThreads));
}

__device__ void write_plane(uint8_t* plane, int width, const Share& share, int member, uint32_t stream) {
  for (int i = 0; i < width; ++i) {
    const int byte = share.half * width + i;
    plane[(share.lane * width + byte / 2) * 4 + member * 2 + byte % 2] =
        static_cast<uint8_t>(stream >> 8 * i);
  }
}

__global__ void repack_rows(const __grid_constant__ Repack job) {
  const StoredRow source{job, static_cast<int>(blockIdx.x)};
  const int row = job.first_row + source.row * job.row_step;
  const Share share(row);
  if (share.block >= job.target.blocks) return;
  uint8_t* block = job.target.block(row / kTileRows, share.block);
  const int bits = job.target.bits;
  if (bits == kDenseBits) {
    for (int run = 0; run < kRuns; ++run) {
      const int column = share.first_column + 8 * run;
      reinterpret_cast<Words<4>*>(block)[run / 2 * kWarp + share.lane].word[run % 2 * 2 + share.half] =
          pack(source.weight(column), source.weight(column + 1));
    }
    return;
  }

  const int low_bits = low_plane_bits(bits);
  for (int member = 0; member < 2; ++member) {
    uint32_t low = 0;
    uint32_t high = 0;
    for (int run = 0; run < kRuns; ++run) {
      const uint32_t code = source.centred_code(share.first_column + 8 * run + member) + (1 << (bits - 1));
      low |= (code & ((1 << low_bits) - 1)) << run * low_bits;
      high |= code >> low_bits << run * (bits - low_bits);
    }
    write_plane(block, low_bits, share, member, low);
    write_plane(block + plane_bytes(low_bits), bits - low_bits, share, member, high);
  }
  if (const int index = share.lane % 4; index < job.target.grids) {
    const float2 grid = source.grid(share.block * kBlockColumns + index * kBlockColumns / 2);
    reinterpret_cast<uint32_t*>(block + plane_bytes(bits))[index * kTileRows + row % kTileRows] =
        pack(grid.x, grid.y);
  }
}

struct EmbedArguments {
  EmbedOp op;
  PackedWeights table;
};

template <typename Decoder>
__global__ void embed_rows(const __grid_constant__ EmbedArguments args) {
  await_earlier_kernels();
  admit_next_kernel();
  const EmbedOp& op = args.op;
  int id = op.ids[blockIdx.x];
  if (id < 0) id = op.sampled[~id];
  const Share share(id);
  if (share.block >= args.table.blocks) return;
  const Decoder decoder(args.table.block(id / kTileRows, share.block), args.table.grids, share.lane);
  uint32_t fragments[kBlockSteps][4];
#pragma unroll
  for (int step = 0; step < kBlockSteps; ++step) decoder.decode(step, fragments[step]);

  float* output = static_cast<float*>(op.output.data) + static_cast<size_t>(blockIdx.x) * op.output.stride;
  const auto write = [&](int column, float weight) {
    if (column < op.output.cols) output[column] = (op.accumulate ? output[column] : 0) + weight * op.scale;
  };
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    const uint32_t* halves = fragments[run / 2] + run % 2 * 2;
    const float2 weights = __bfloat1622float2(as_pair(share.half == 0 ? halves[0] : halves[1]));
    write(share.first_column + 8 * run, weights.x);
    write(share.first_column + 8 * run + 1, weights.y);
  }
}

}  // namespace

void repack(Device& device, const Repack& job) {
  device.launch(repack_rows,
                {.grid = grid_of_shares(job.rows, job.target), .threads = kThreads, .overlaps = false}, job);
}

void embed(Device& device, const EmbedOp& op, const PackedWeights& table) {
  with_decoder(table, [&](auto decoder) {
    device.launch(embed_rows<typename decltype(decoder)::type>,
                  {.grid = grid_of_shares(op.output.rows, table), .threads = kThreads}, {op, table});
  });
}

}  // namespace treadle::cuda
