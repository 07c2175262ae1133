#pragma once

#include "backend/cuda/heads.cuh"

// The two forms in which a warp holds a chunk of cached tokens in shared memory, and its products with 8
// queries. A lane's four scores are those of tokens `group` and `group` + 8, each for queries 2 * quad and
// the next. Tokens are the long side of each product, so few queries waste little.

namespace treadle::cuda {

constexpr int kChunk = 16;
/// The smallest group that ByteChunk takes.
constexpr int kByteGridColumns = 64;

/// Which tokens of which head a chunk is to get. Those not seen become zeros.
struct ChunkSource {
  const AttentionOp& op;
  const Span& span;
  int head;
  int first;
  SeenTokens seen;
};

/// A lane's sums over the tokens so far: for each 16 columns, two of them for each of its two queries.
template <int kDim>
struct ValueSums {
  float values[kDim / 16][4] = {};

  __device__ void add(int step, const uint32_t (&columns)[4], uint2 weights, const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) values[step][i] *= factors[i % 2];
    multiply_add(values[step], columns, weights.x, weights.y);
  }
};

/// Turns weights that lie as scores do into a right operand.
__device__ inline uint2 as_operand(const float (&weights)[4]) {
  return {transpose_matrix(pack(weights[0], weights[1])), transpose_matrix(pack(weights[2], weights[3]))};
}

/// Keys and then values in bfloat16. Packed pages are expanded as they load.
template <int kDim, Packing kPacking>
class PlainChunk {
 public:
  static constexpr int kBytes = 2 * kChunk * kDim * sizeof(Bf16);
  static constexpr int kStages = 2;

  __device__ explicit PlainChunk(void* memory) : rows_{static_cast<Bf16*>(memory)} {}

  __device__ SwizzledRows<kDim> rows(HeadKind kind) const {
    return rows_.from(static_cast<int>(kind) * kChunk);
  }

  __device__ void load(const ChunkSource& source) const {
#pragma unroll(kPacking == Packing::none ? 2 : 1)
    for (int index = 0; index < 2; ++index) {
      const auto kind = static_cast<HeadKind>(index);
      load_tokens<kChunk, kWarp, kPacking>(source.op, source.span, source.head, kind, source.first,
                                           source.seen, rows(kind), lane_index());
    }
  }

  __device__ void copy_token(int row, const PlainChunk& source, int source_row) const {
    constexpr int kPieces = SwizzledRows<kDim>::kPieces;
    for (int i = lane_index(); i < 2 * kPieces; i += kWarp) {
      const int first = i / kPieces * kChunk;
      *reinterpret_cast<uint4*>(rows_.piece(first + row, i % kPieces)) =
          *reinterpret_cast<const uint4*>(source.rows_.piece(first + source_row, i % kPieces));
    }
  }

  class Products {
   public:
    __device__ explicit Products(SwizzledRows<kDim> queries) {
      const int lane = lane_index();
#pragma unroll
      for (int i = 0; i < kDim / 32; ++i)
        load_matrices(queries_[i], queries.piece(lane % 8, 4 * i + lane / 8));
    }

    __device__ void score(const PlainChunk& chunk, float (&scores)[4]) const {
      const int lane = lane_index();
      float parts[2][4] = {};
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        uint32_t keys[4];
        load_matrices(keys, chunk.rows_.piece(lane % 16, 2 * step + lane / 16));
        multiply_add(parts[step % 2], keys, queries_[step / 2][step % 2 * 2],
                     queries_[step / 2][step % 2 * 2 + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[i] = parts[0][i] + parts[1][i];
    }

    /// Multiplies each query's sums by its factor first.
    __device__ void add_values(const PlainChunk& chunk, const float (&weights)[4],
                               const float (&factors)[2]) {
      const int lane = lane_index();
      const uint2 operand = as_operand(weights);
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        uint32_t values[4];
        load_transposed_matrices(
            values, chunk.rows_.piece(kChunk + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
        sums_.add(step, values, operand, factors);
      }
    }

    /// The sums of query 2 * quad + member.
    __device__ void store(int member, float* columns) const {
#pragma unroll
      for (int i = 0; i < kDim / 8; ++i)
        columns[8 * i + lane_index() / 4] = sums_.values[i / 2][i % 2 * 2 + member];
    }

   private:
    uint32_t queries_[kDim / 32][4];
    ValueSums<kDim> sums_;
  };

 private:
  SwizzledRows<kDim> rows_;
};

/// Uniform 8-bit codes as they are stored: a row of each token's key and value, and then the grids of every
/// kByteGridColumns. Products are taken of the bare codes, and the grids applied to the far fewer scores and
/// weights.
template <int kDim>
class ByteChunk {
 public:
  static constexpr int kGrids = kDim / kByteGridColumns;
  static constexpr int kBytes = 2 * kChunk * (kDim + kGrids * sizeof(uint32_t));
  static constexpr int kStages = 3;

  __device__ explicit ByteChunk(void* memory) : rows_{static_cast<Bf16*>(memory)} {}

  __device__ void load(const ChunkSource& source) const {
    const int lane = lane_index();
    if (!source.seen.has_any(source.first, kChunk)) {  // Its page may be gone.
      for (int i = lane; i < kBytes / 16; i += kWarp) reinterpret_cast<uint4*>(rows_.data)[i] = {};
      return;
    }
    void* page = source.span.pages[source.first / kPageTokens];
    const int slot = source.first % kPageTokens;
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      const auto kind = static_cast<HeadKind>(index);
      const PackedTokens tokens(source.op, page, source.head, kind, Packing::bytes);
#pragma unroll
      for (int i = 0; i < kChunk * kPieces; i += kWarp) {
        const int row = i / kPieces + lane / kPieces;
        copy_async(piece(kind, row, lane % kPieces), tokens.bytes_of(slot, 0) + 16 * (i + lane),
                   source.seen.has(source.first + row));
      }
#pragma unroll
      for (int i = 0; i < kChunk * kGrids; i += kWarp) {
        const int row = (i + lane) / kGrids;
        if (row >= kChunk) break;
        copy_word_async(grids(kind, row) + lane % kGrids,
                        tokens.grid_of(slot + row, lane % kGrids * kGridOctets),
                        source.seen.has(source.first + row));
      }
    }
  }

  __device__ void put(HeadKind kind, int row, int index, const PackedOctet& octet) const {
    if (index >= kDim / 8) return;
    static_cast<uint64_t*>(piece(kind, row, index / 2))[index % 2] = octet.codes;
    if (index % kGridOctets == 0) grids(kind, row)[index / kGridOctets] = octet.grid;
  }

  __device__ void copy_token(int row, const ByteChunk& source, int source_row) const {
    const auto kind = static_cast<HeadKind>(lane_index() / 16);
    const int index = lane_index() % 16;
    if (index < kPieces)
      *static_cast<uint4*>(piece(kind, row, index)) =
          *static_cast<uint4*>(source.piece(kind, source_row, index));
    if (index < kGrids) grids(kind, row)[index] = source.grids(kind, source_row)[index];
  }

  class Products {
   public:
    /// A lane gets four neighbouring codes of a key, so it takes the same four columns of its query.
    __device__ explicit Products(SwizzledRows<kDim> queries) {
      constexpr uint32_t kOnes[4] = {0x3f803f80, 0x3f803f80, 0x3f803f80, 0x3f803f80};
      const int lane = lane_index();
#pragma unroll
      for (int grid = 0; grid < kGrids; ++grid) {
        float totals[4] = {};
#pragma unroll
        for (int step = grid * kGridSteps; step < (grid + 1) * kGridSteps; ++step) {
          queries_[step] = *reinterpret_cast<const uint2*>(&queries.at(lane / 4, 16 * step + lane % 4 * 4));
          multiply_add(totals, kOnes, queries_[step].x, queries_[step].y);
        }
        query_totals_[grid][0] = totals[0];
        query_totals_[grid][1] = totals[1];
      }
    }

    __device__ void score(const ByteChunk& chunk, float (&scores)[4]) const {
#pragma unroll
      for (int grid = 0; grid < kGrids; ++grid) {
        float products[4] = {};
#pragma unroll
        for (int step = grid * kGridSteps; step < (grid + 1) * kGridSteps; step += 2) {
          uint32_t words[4];
          load_matrices(words, chunk.two_steps(HeadKind::key, step));
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const uint32_t keys[4] = {centred(words[2 * i], 0, 1), centred(words[2 * i + 1], 0, 1),
                                      centred(words[2 * i], 2, 3), centred(words[2 * i + 1], 2, 3)};
            multiply_add(products, keys, queries_[step + i].x, queries_[step + i].y);
          }
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Line line = chunk.line(HeadKind::key, i / 2, grid);
          scores[i] = fmaf(line.slope, products[i],
                           fmaf(line.centre, query_totals_[grid][i % 2], grid == 0 ? 0 : scores[i]));
        }
      }
    }

    __device__ void add_values(const ByteChunk& chunk, const float (&weights)[4], const float (&factors)[2]) {
#pragma unroll
      for (int grid = 0; grid < kGrids; ++grid) {
        float sloped[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Line line = chunk.line(HeadKind::value, i / 2, grid);
          float& centres = centre_sums_[grid][i % 2];
          centres = fmaf(weights[i], line.centre, i < 2 ? centres * factors[i % 2] : centres);
          sloped[i] = weights[i] * line.slope;
        }
        const uint2 operand = as_operand(sloped);
#pragma unroll
        for (int step = grid * kGridSteps; step < (grid + 1) * kGridSteps; step += 2) {
          // A word has two neighbouring columns of two tokens.
          uint32_t words[4];
          load_transposed_matrices(words, chunk.two_steps(HeadKind::value, step));
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const uint32_t values[4] = {centred(words[2 * i], 0, 2), centred(words[2 * i], 1, 3),
                                        centred(words[2 * i + 1], 0, 2), centred(words[2 * i + 1], 1, 3)};
            sums_.add(step + i, values, operand, factors);
          }
        }
      }
    }

    __device__ void store(int member, float* columns) const {
#pragma unroll
      for (int grid = 0; grid < kGrids; ++grid) {
        const float centres = reduce_lanes<4>(centre_sums_[grid][member], Sum{});
#pragma unroll
        for (int step = grid * kGridSteps; step < (grid + 1) * kGridSteps; ++step) {
          reinterpret_cast<float2*>(columns)[8 * step + lane_index() / 4] = {
              sums_.values[step][member] + centres, sums_.values[step][2 + member] + centres};
        }
      }
    }

   private:
    uint2 queries_[kDim / 16];
    float query_totals_[kGrids][2];
    ValueSums<kDim> sums_;
    float centre_sums_[kGrids][2] = {};
  };

 private:
  static constexpr int kPieces = kDim / 16;  ///< Of a key or a value.
  static constexpr int kGridSteps = kByteGridColumns / 16;
  static constexpr int kGridOctets = kByteGridColumns / 8;

  /// A code stands for slope * `centred` + centre.
  struct Line {
    float slope;
    float centre;
  };

  /// code / 128 - 1 of two of a word's bytes, exactly. As a bfloat16, a byte is its code times 2^-133.
  __device__ static uint32_t centred(uint32_t word, int low, int high) {
    const Bf16Pair codes = as_pair(__byte_perm(word, 0, 0x4040 | high << 8 | low));
    return as_word(__hfma2(codes, as_pair(0x7e807e80), as_pair(0xbf80bf80)));
  }

  __device__ void* piece(HeadKind kind, int row, int index) const {
    return rows_.piece(row, static_cast<int>(kind) * kPieces + index);
  }
  /// The lane's row for loading the matrices of a step and the next.
  __device__ void* two_steps(HeadKind kind, int step) const {
    return piece(kind, lane_index() % 16, step + lane_index() / 16);
  }
  __device__ uint32_t* grids(HeadKind kind, int row) const {
    return reinterpret_cast<uint32_t*>(rows_.from(kChunk).data) +
           (static_cast<int>(kind) * kChunk + row) * kGrids;
  }
  /// Of token `group` + 8 * half.
  __device__ Line line(HeadKind kind, int half, int index) const {
    const float2 grid = PackedOctet{0, grids(kind, 8 * half + lane_index() / 4)[index]}.uniform_grid();
    return {128 * grid.x, fmaf(128, grid.x, grid.y)};
  }

  SwizzledRows<kDim> rows_;
};

template <int kDim, Packing kPacking>
using Chunk = std::conditional_t<kPacking == Packing::bytes, ByteChunk<kDim>, PlainChunk<kDim, kPacking>>;

}  // namespace treadle::cuda
