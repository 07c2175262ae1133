#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "backend/cuda/weight_decoder.cuh"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 128;

__device__ float e4m3_value(int code) {
  return __half2float(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3));
}

/// An E2M1 code is a small E4M3 code over 64.
__device__ float e2m1_value(int code) {
  return 64 * e4m3_value((code & 8) << 4 | (code & 7) << 2);
}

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

  __device__ int code(int column) const {
    if (column >= job.cols) return 0;
    const int bits = job.format.bits;
    const size_t bit = place(column) * bits;
    int window = job.values[bit / 8];
    if (bit % 8 + bits > 8) window |= job.values[bit / 8 + 1] << 8;
    return window >> bit % 8 & ((1 << bits) - 1);
  }

  __device__ int centred_code(int column) const {
    return column < job.cols ? code(column) - middle_code() : 0;
  }

  __device__ float scale(int column) const {
    if (column >= job.cols) return 0;
    const size_t group = place(column) / job.format.group_size;
    if (job.format.scale == WeightFormat::Scale::in_dtype) return number(job.scales, group);
    const int stored = job.scales[group];
    if (job.format.scale == WeightFormat::Scale::e4m3) return e4m3_value(stored);
    return stored == 0 ? 0x1p-127F : __int_as_float(stored << 23);
  }

  /// The scale and the weight of the middle code. Rounding that centre, which is near zero, loses far less
  /// than rounding the bias would.
  __device__ float2 grid(int column) const {
    if (column >= job.cols) return {};
    const float step = scale(column);
    return {step, fmaf(step, middle_code(), number(job.biases, place(column) / job.format.group_size))};
  }

  __device__ float weight(int column) const {
    if (column >= job.cols) return 0;
    if (job.format.kind == WeightFormat::Kind::dense) return number(job.values, place(column));
    if (job.format.kind == WeightFormat::Kind::fp4) return scale(column) * e2m1_value(code(column));
    if (job.format.kind == WeightFormat::Kind::fp8) return scale(column) * e4m3_value(code(column));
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

/// `codes` are those of one member of a share's pairs.
__device__ void write_planes(uint8_t* block, int bits, const Share& share, int member,
                             const uint32_t (&codes)[kRuns]) {
  const int low_bits = low_plane_bits(bits);
  uint32_t low = 0;
  uint32_t high = 0;
  for (int run = 0; run < kRuns; ++run) {
    low |= (codes[run] & ((1 << low_bits) - 1)) << run * low_bits;
    high |= codes[run] >> low_bits << run * (bits - low_bits);
  }
  write_plane(block, low_bits, share, member, low);
  write_plane(block + plane_bytes(low_bits), bits - low_bits, share, member, high);
}

/// The same for 3 bits.
__device__ void write_nibbles(uint8_t* block, const Share& share, int member,
                              const uint32_t (&codes)[kRuns]) {
  for (int step = 0; step < 3; ++step) {
    const auto nibble = [&](int i) { return codes[2 * step + i] | (codes[6 + i] >> step & 1) << 3; };
    const int word = step < 2 ? 2 * share.lane + step : 2 * kWarp + share.lane;
    block[4 * word + 2 * member + share.half] = static_cast<uint8_t>(nibble(0) | nibble(1) << 4);
  }
}

__global__ void repack_rows(const __grid_constant__ Repack job) {
  const StoredRow source{job, static_cast<int>(blockIdx.x)};
  const int stacked_row = job.first_row + source.row;
  const int row = stacked_row / job.expert_rows * job.target.tiles * kTileRows + job.origin +
                  stacked_row % job.expert_rows * job.row_step;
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

  for (int member = 0; member < 2; ++member) {
    uint32_t codes[kRuns];
    for (int run = 0; run < kRuns; ++run) {
      const int column = share.first_column + 8 * run + member;
      codes[run] =
          job.target.float_codes ? source.code(column) : source.centred_code(column) + (1 << (bits - 1));
    }
    bits == 3 ? write_nibbles(block, share, member, codes) : write_planes(block, bits, share, member, codes);
  }
  if (const int index = share.lane % 4; index < job.target.grids) {
    const int first = share.block * kBlockColumns;
    const float2 grid = job.target.float_codes
                            ? float2{source.scale(first + 16 * index), source.scale(first + 16 * index + 32)}
                            : source.grid(first + 32 * index);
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
  const int adapter = op.lora.factors == nullptr ? -1 : op.lora.adapter_of_row[blockIdx.x];
  const LoraFactors factors = adapter < 0 ? LoraFactors{} : op.lora.factors[adapter];
  const auto write = [&](int column, float weight) {
    if (column >= op.output.cols) return;
#pragma unroll 1
    for (int rank = 0; rank < factors.rank; ++rank) {
      weight = fmaf(factors.b[static_cast<size_t>(id) * factors.rank + rank],
                    factors.a[rank * op.output.cols + column], weight);
    }
    output[column] = (op.accumulate ? output[column] : 0) + weight * op.scale;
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
