#include "backend/cuda/flash.cuh"

// Flash attention on mma instructions. Values load during the product with the keys, and the next keys
// during the product with the values.

namespace treadle::cuda {
namespace {

constexpr int kPageOctets = kPageTokens / 8;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;

/// Sets of 16 queries for each warp. Two halve the reads of shared memory, where registers allow.
constexpr int sets_for(int dim) {
  return dim <= 128 ? 2 : 1;
}
constexpr int tile_queries(int dim) {
  return kWarps * 16 * sets_for(dim);
}

template <int kDim>
__device__ void load_queries(const QueryTile& tile, SwizzledRows<kDim> queries) {
  constexpr int kPieces = SwizzledRows<kDim>::kPieces;
  const int piece = threadIdx.x % kPieces;
  for (int query = threadIdx.x / kPieces; query < tile_queries(kDim); query += kThreads / kPieces) {
    const Bf16* source = tile.source(query);
    const bool present = source != nullptr && piece * 8 < stored_dim(tile.args.op.kv);
    copy_async(queries.piece(query, piece), present ? source + piece * 8 : tile.args.queries, present);
  }
}

template <int kDim, int kSets>
__device__ void score_page(SwizzledRows<kDim> queries, SwizzledRows<kDim> keys,
                           float (&scores)[kSets][kPageOctets][4]) {
  const int lane = lane_index();
#pragma unroll
  for (int step = 0; step < kDim / 16; ++step) {
    uint32_t query[kSets][4];
#pragma unroll
    for (int set = 0; set < kSets; ++set)
      load_matrices(query[set], queries.piece(16 * set + lane % 16, 2 * step + lane / 16));
#pragma unroll
    for (int octet = 0; octet < kPageOctets; octet += 2) {
      uint32_t key[4];
      load_matrices(key, keys.piece(8 * octet + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        multiply_add(scores[set][octet], query[set], key[0], key[1]);
        multiply_add(scores[set][octet + 1], query[set], key[2], key[3]);
      }
    }
  }
}

template <int kDim, int kSets>
__device__ void add_values(const uint32_t (&weights)[kSets][kPageOctets / 2][4], SwizzledRows<kDim> values,
                           float (&sums)[kSets][kDim / 8][4]) {
  const int lane = lane_index();
#pragma unroll
  for (int step = 0; step < kPageTokens / 16; ++step) {
#pragma unroll
    for (int octet = 0; octet < kDim / 8; octet += 2) {
      uint32_t value[4];
      load_transposed_matrices(value, values.piece(16 * step + lane % 16, octet + lane / 16));
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        multiply_add(sums[set][octet], weights[set][step], value[0], value[1]);
        multiply_add(sums[set][octet + 1], weights[set][step], value[2], value[3]);
      }
    }
  }
}

template <int kDim, Packing kPacking>
__global__ void __launch_bounds__(kThreads, 2) attend(const __grid_constant__ FlashArguments args) {
  constexpr int kSets = sets_for(kDim);
  extern __shared__ __align__(128) uint8_t shared[];
  const AttentionOp& op = args.op;
  const QueryTile tile(args, tile_queries(kDim));
  await_earlier_kernels();
  admit_next_kernel();
  if (tile.count <= 0) return;
  const SwizzledRows<kDim> keys{reinterpret_cast<Bf16*>(shared)};
  const SwizzledRows<kDim> values = keys.from(kPageTokens);
  const SwizzledRows<kDim> queries = values.from(kPageTokens);
  const auto load_page = [&](HeadKind kind, int first, SwizzledRows<kDim> target) {
    load_tokens<kPageTokens, kThreads, kPacking>(op, tile.span, tile.kv_head, kind, first, tile.seen(),
                                                 target, threadIdx.x);
    commit_copies();
  };
  const auto await_page = [&](int first, SwizzledRows<kDim> target) {
    await_copies<0>();
    if (arrive_as_bytes<kPacking>(op, first, kPageTokens, tile.seen()))
      ByteTokens<kPageTokens, kThreads, SwizzledRows<kDim>>(target, threadIdx.x).expand();
    __syncthreads();
  };

  const int first_query = warp_index() * 16 * kSets;
  RunningSoftmax softmax[kSets];
#pragma unroll
  for (int set = 0; set < kSets; ++set) softmax[set] = RunningSoftmax(tile, first_query + 16 * set);
  float sums[kSets][kDim / 8][4] = {};
  int first = tile.first_step();
  load_queries(tile, queries);
  load_page(HeadKind::key, first, keys);
  for (int next; first < tile.end; first = next) {
    next = tile.next_step(first, kPageTokens);
    await_page(first, keys);
    load_page(HeadKind::value, first, values);
    float scores[kSets][kPageOctets][4] = {};
    score_page(queries.from(first_query), keys, scores);

    await_page(first, values);
    if (next < tile.end) load_page(HeadKind::key, next, keys);
    if (!tile.all_see(first, kPageTokens)) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) softmax[set].mask(op, first, scores[set]);
    }
    uint32_t weights[kSets][kPageOctets / 2][4];
#pragma unroll
    for (int set = 0; set < kSets; ++set) {
      rescale(sums[set], softmax[set].weigh(op.scale * kLog2E, scores[set]));
      to_fragments(scores[set], weights[set]);
    }
    add_values(weights, values, sums);
  }
#pragma unroll
  for (int set = 0; set < kSets; ++set) softmax[set].write(tile, sums[set]);
}

}  // namespace

void attend_long_spans_sm80(Device& device, const AttentionOp& op, const uint16_t* queries) {
  with_head_width<kMaxTiledHeadDim>(op.kv.head_dim, [&](auto width) {
    constexpr int kDim = width();
    constexpr int kBytes = (2 * kPageTokens + tile_queries(kDim)) * kDim * sizeof(Bf16);
    with_packing<kDim>(packing_of(op.kv, kDim), [&](auto packing) {
      launch_flash(device, op, queries, attend<kDim, packing()>, tile_queries(kDim),
                   {.threads = kThreads, .shared_bytes = kBytes});
    });
  });
}

}  // namespace treadle::cuda
