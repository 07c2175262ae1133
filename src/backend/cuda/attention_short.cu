#include <algorithm>

#include "backend/cuda/attention_chunks.cuh"
#include "backend/cuda/pipeline.cuh"

// Attention for decode steps, which is limited by reading the cache. A unit is up to 8 queries of one span
// that share a KV head. Its tokens are cut into pieces, each for a block of its own, and those into chunks
// of 16, which warps take in turn.

namespace treadle::cuda {
namespace {

constexpr int kQueries = 8;
constexpr int kPrefetchedTurns = 2;
constexpr int kMaxWarps = 8;
constexpr int kDeterministicPiece = 512;

/// Four columns of a softmax-weighted sum over some tokens, before its division.
struct alignas(8) Partial {
  float largest = kNoScore;
  float total = 0;
  float sums[4] = {};

  /// Exact when either side has no tokens.
  __device__ void add(const Partial& other) {
    const float joint = fmaxf(largest, other.largest);
    const float own_factor = fast_exp2(largest - joint);
    const float other_factor = fast_exp2(other.largest - joint);
    largest = joint;
    total = fmaf(total, own_factor, other.total * other_factor);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(sums[i], own_factor, other.sums[i] * other_factor);
  }
};

struct Arguments {
  AttentionOp op;
  const Bf16* queries;
  int max_rows;
  int span_units;  ///< For each KV head.
  int units;
  int splits;  ///< With 1, a block takes all of its unit's pieces.
  int least_piece;
  bool fixed_pieces;
  Partial* partials;
  unsigned* counters;
  TileRange upcoming;
  int prefetch_bytes;  ///< From the end of each upcoming tile.
  int prefetch_pause;
  int idle_cycles;
};

/// The start of shared memory. Each warp's stages follow it.
template <int kDim, typename Chunk>
struct alignas(128) Shared {
  static constexpr int kQuads = kDim / 4;
  static constexpr int kWarpBytes = Chunk::kStages * Chunk::kBytes;
  static_assert(kMaxReplaySpanRows <= kChunk);

  Bf16 queries[kQueries * kDim];
  /// A chunk of the span's own rows.
  uint8_t fresh[kDim <= kMaxTiledHeadDim ? Chunk::kBytes : 16];
  /// Over the pieces so far. Until the first is done, this memory serves `finish_in_octets`.
  float4 running_sums[kQueries * kQuads];
  float2 running_scores[2][kQueries];  ///< The largest and the total. Pieces write the two in turn.
  bool merges;

  __device__ uint8_t* stages(int warp) { return reinterpret_cast<uint8_t*>(this + 1) + warp * kWarpBytes; }
  __device__ Chunk stage(int warp, int turn) {
    return Chunk(stages(warp) + turn % Chunk::kStages * Chunk::kBytes);
  }
  /// Once a warp is done with its stages, they hold its sums, largest score and total for each query.
  __device__ float* results(int warp, int query) {
    return reinterpret_cast<float*>(stages(warp)) + query * (kDim + 4);
  }
};

/// What this block works on. Queries count through the span's rows, and within a row through the group.
struct Work {
  Span span;
  int unit, split, kv_head, group;
  int first_query, queries;
  int begin, end;  ///< The tokens that any of the queries sees, beside the pinned ones.
  int origin, piece_tokens, pieces;
  int leading;  ///< 1 if pinned tokens before the origin make a first piece of their own.
  float inverse_group;

  __device__ explicit Work(const Arguments& args) {
    const AttentionOp& op = args.op;
    unit = blockIdx.x % args.units;
    split = blockIdx.x / args.units;
    kv_head = unit % op.kv.heads;
    group = op.heads / op.kv.heads;
    inverse_group = 1.0F / group;
    span = op.batch.spans[unit / op.kv.heads / args.span_units];
    first_query = unit / op.kv.heads % args.span_units * kQueries;
    queries = span.rows > args.max_rows ? 0 : min(kQueries, span.rows * group - first_query);
    begin = seen_by(op, span, span_row(0)).begin;
    end = seen_by(op, span, span_row(queries - 1)).end;
    origin = begin - begin % (args.fixed_pieces ? args.least_piece : kChunk);
    leading = op.pinned > 0 && origin > 0 ? 1 : 0;
    piece_tokens = args.fixed_pieces
                       ? args.least_piece
                       : max(args.least_piece,
                             round_up(divide_up(end - origin, max(1, args.splits - leading)), int{kChunk}));
    pieces = leading + divide_up(end - origin, piece_tokens);
  }

  /// A division that is exact for counts up to 2^22, and far quicker than one of integers.
  __device__ int span_row(int query) const {
    return static_cast<int>((first_query + query + 0.5F) * inverse_group);
  }
  __device__ int head(int query) const { return (kv_head - span_row(query)) * group + first_query + query; }
};

/// Memory idles from the end of one layer's MLP to the start of the next one's, for longer than shared memory
/// can cover. So a part of every tile of that MLP's first matrix is brought into the L2 cache meanwhile.
__device__ void prefetch_upcoming(const Arguments& args) {
  if (args.prefetch_bytes == 0 || warp_index() != blockDim.x / kWarp - 1) return;
  if (is_elected()) {
    Pacer pacer;
    for (size_t tile = blockIdx.x; tile < args.upcoming.tiles; tile += gridDim.x) {
      pacer.wait(args.prefetch_pause);
      prefetch_bulk(args.upcoming.data + (tile + 1) * args.upcoming.tile_bytes - args.prefetch_bytes,
                    args.prefetch_bytes, evict_normally());
    }
  }
  __syncwarp();
}

/// A warp's running softmax. A lane holds queries 2 * quad and the next.
template <int kDim, typename Chunk>
class WarpAttention {
 public:
  __device__ WarpAttention(const AttentionOp& op, const Work& work, SwizzledRows<kDim> queries)
      : scale_(op.scale * kLog2E), products_(queries) {
#pragma unroll
    for (int member = 0; member < 2; ++member)
      seen_[member] = seen_by(op, work.span, work.span_row(lane_index() % 4 * 2 + member));
  }

  /// A chunk that a query does not see changes no bit of its sums.
  __device__ void add_chunk(const Chunk& chunk, int first_token) {
    const int lane = lane_index();
    float products[4];
    products_.score(chunk, products);
    float weights[4];
    float factors[2];
#pragma unroll
    for (int member = 0; member < 2; ++member) {
      float scores[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int token = first_token + 8 * half + lane / 4;
        const float score = __fmul_rn(products[2 * half + member], scale_);
        scores[half] = seen_[member].has(token) ? score : -INFINITY;
      }
      const float largest = fmaxf(largest_[member], reduce_lanes<4>(fmaxf(scores[0], scores[1]), Max{}));
      factors[member] = fast_exp2(largest_[member] - largest);
      largest_[member] = largest;
      weights[member] = fast_exp2(scores[0] - largest);
      weights[2 + member] = fast_exp2(scores[1] - largest);
      totals_[member] = fmaf(totals_[member], factors[member], weights[member] + weights[2 + member]);
    }
    products_.add_values(chunk, weights, factors);
  }

  __device__ void publish(Shared<kDim, Chunk>& shared, int warp) const {
    const int lane = lane_index();
#pragma unroll
    for (int member = 0; member < 2; ++member) {
      float* results = shared.results(warp, lane % 4 * 2 + member);
      products_.store(member, results);
      const float total = reduce_lanes<4>(totals_[member], Sum{});
      if (lane < 4) *reinterpret_cast<float2*>(results + kDim) = {largest_[member], total};
    }
  }

 private:
  float scale_;
  typename Chunk::Products products_;
  SeenTokens seen_[2];
  float largest_[2] = {kNoScore, kNoScore};
  float totals_[2] = {};
};

/// T is the type of the op's tensors.
template <int kDim, Packing kPacking, typename T>
class BlockAttention {
  using Stage = Chunk<kDim, kPacking>;
  using Memory = Shared<kDim, Stage>;

 public:
  __device__ BlockAttention(const Arguments& args, const Work& work, uint8_t* memory)
      : args_(args),
        op_(args.op),
        work_(work),
        shared_(*reinterpret_cast<Memory*>(memory)),
        warp_(warp_index()),
        warps_(blockDim.x / kWarp) {}

  __device__ void run() {
    const int end_piece = args_.splits == 1 ? work_.pieces : work_.split + 1;
    const int first_token = piece_start(work_.split);
    if (!prepares()) await_earlier_kernels();
    for (int piece = work_.split; piece < end_piece; ++piece) {
      if constexpr (kExpands) {
        for (int turn = 0; turn < kPrefetchedTurns; ++turn) prefetch_chunk(piece, turn);
      }
#pragma unroll(kPacking == Packing::none ? kStages : 1)
      for (int stage = 0; stage < kStages; ++stage) load_chunk(piece, stage);
      if (piece == work_.split) {
        if (prepares()) {
          prefetch_upcoming(args_);
          prepare_heads(first_token, piece_end(end_piece - 1));
        } else {
          load_queries();
        }
      }
      __syncthreads();
      attend_piece(piece);
      __syncthreads();
      gather_piece(piece, end_piece);
      __syncthreads();
    }
    if (merges_blocks()) merge_blocks();
  }

 private:
  static constexpr bool kExpands = kPacking == Packing::any;
  static constexpr int kStages = Stage::kStages;
  static constexpr int kQuads = Memory::kQuads;
  static constexpr int kPieces = SwizzledRows<kDim>::kPieces;

  __device__ bool prepares() const {
    return kDim <= kMaxTiledHeadDim && args_.queries == nullptr;
  }
  /// Whether the span's own keys and values come from `Shared::fresh` instead of the cache.
  __device__ bool has_fresh() const {
    return prepares() && op_.keys.data != nullptr;
  }
  __device__ bool merges_blocks() const {
    return args_.splits > 1 && work_.pieces > 1;
  }
  __device__ int piece_start(int piece) const {
    return piece < work_.leading
               ? 0
               : min(work_.end, work_.origin + (piece - work_.leading) * work_.piece_tokens);
  }
  __device__ int piece_end(int piece) const {
    return piece < work_.leading ? min(work_.origin, round_up(op_.pinned, int{kChunk}))
                                 : piece_start(piece + 1);
  }
  __device__ int chunk_start(int piece, int turn) const {
    return piece_start(piece) + (turn * warps_ + warp_) * kChunk;
  }
  __device__ SwizzledRows<kDim> queries() const {
    return {shared_.queries};
  }

  __device__ SeenTokens cached_tokens() const {
    return {op_.pinned, work_.begin, has_fresh() ? work_.span.past : work_.end};
  }

  /// Chunks to expand are read with ordinary loads, of which too few are on their way to wait for main
  /// memory.
  __device__ void prefetch_chunk(int piece, int turn) const {
    const int first = chunk_start(piece, turn);
    if (first >= piece_end(piece) || !is_in_packed_page(op_, first) ||
        !cached_tokens().has_any(first, kChunk))
      return;
#pragma unroll
    for (int kind = 0; kind < 2; ++kind) {
      PackedTokens(op_, work_.span.pages[first / kPageTokens], work_.kv_head, static_cast<HeadKind>(kind))
          .prefetch(first % kPageTokens, kChunk);
    }
  }

  __device__ void load_chunk(int piece, int turn) {
    if constexpr (kExpands) prefetch_chunk(piece, turn + kPrefetchedTurns);
    if (const int first = chunk_start(piece, turn); first < piece_end(piece))
      shared_.stage(warp_, turn).load({op_, work_.span, work_.kv_head, first, cached_tokens()});
    commit_copies();
  }

  __device__ void load_queries() {
    const int dim = stored_dim(op_.kv);
    for (int i = threadIdx.x; i < work_.queries * kPieces; i += blockDim.x) {
      const int query = i / kPieces;
      const int piece = i % kPieces;
      const size_t index =
          static_cast<size_t>(work_.span.first_row + work_.span_row(query)) * op_.heads + work_.head(query);
      *reinterpret_cast<uint4*>(queries().piece(query, piece)) =
          piece * 8 < dim ? __ldcg(reinterpret_cast<const uint4*>(args_.queries + index * dim) + piece)
                          : uint4{};
    }
  }

  /// Prepares the queries, and the keys and values of the span's rows among tokens [begin, end). Of the
  /// units that need a row, the one with its first query caches it.
  __device__ void prepare_heads(int begin, int end) {
    const Span& span = work_.span;
    const int first_row = max(0, begin - span.past);
    const int kv_tasks = has_fresh() ? 2 * max(0, end - span.past - first_row) : 0;
    // A warp's second task would read its constants only after the wait, but two queries of a row share
    // theirs.
    const int pairing = !kExpands && work_.group % 2 == 0 && work_.queries + kv_tasks > warps_ ? 1 : 0;
    const int query_tasks = work_.queries >> pairing;
    for (int task = warp_; task < query_tasks + kv_tasks; task += warps_) {
      const int query = task << pairing;
      const int kv_task = task - query_tasks;
      const bool is_query = kv_task < 0;
      const HeadKind kind = is_query ? HeadKind::query : static_cast<HeadKind>(kv_task % 2);
      const int row = is_query ? work_.span_row(query) : first_row + kv_task / 2;
      const int head = is_query ? work_.head(query) : work_.kv_head;
      const bool caches = !is_query && row * work_.group / kQueries == work_.first_query / kQueries;
      prepare_head(kind, row, head, is_query ? query : row, caches, is_query && pairing == 1);
    }
    await_earlier_kernels();
  }

  /// Leaves it at `place` among the queries or the fresh tokens. With `paired`, the next head follows it.
  __device__ void prepare_head(HeadKind kind, int row, int head, int place, bool caches, bool paired) {
    const Span& span = work_.span;
    const int token = span.past + row;
    const bool is_query = kind == HeadKind::query;
    const Stage fresh(shared_.fresh);
    const HeadPreparer<kDim> preparer = make_preparer<kDim>(op_, span.first_row + row, kind);
    const auto load = [&] {
      await_earlier_kernels();
      return preparer.template load<T>(span.first_row + row, head);
    };
    const auto finish_into = [&](SwizzledRows<kDim> target) {
      const auto finish = [&](const typename HeadPreparer<kDim>::Head& raw, int at) {
        preparer.finish(raw,
                        [&](int column, float value) { target.at(at, column) = __float2bfloat16(value); });
      };
      const auto first = load();
      const auto second = preparer.template load<T>(span.first_row + row, paired ? head + 1 : head);
      finish(first, place);
      if (paired) finish(second, place + 1);
    };
    float* staging = reinterpret_cast<float*>(shared_.running_sums) + warp_ * kDim;
    if constexpr (kPacking == Packing::bytes) {
      if (is_query) return finish_into(queries());
      const PackedTokens tokens(op_, span.pages[token / kPageTokens], head, kind, kPacking);
      WarpHead<kDim> values = finish_in_octets(preparer, load(), staging);
      tokens.store(values, token % kPageTokens, caches,
                   [&](int index, const PackedOctet& octet) { fresh.put(kind, place, index, octet); });
    } else if constexpr (kExpands) {
      const SwizzledRows<kDim> target = is_query ? queries() : fresh.rows(kind);
      void* page = span.pages[token / kPageTokens];
      pack_head(op_, finish_in_octets(preparer, load(), staging), kind, span, page, head, token, caches,
                [&](int index, uint4 octet) {
                  if (index < kPieces) *reinterpret_cast<uint4*>(target.piece(place, index)) = octet;
                });
    } else {
      const SwizzledRows<kDim> target = is_query ? queries() : fresh.rows(kind);
      const bool copies = caches && lane_index() * 8 < stored_dim(op_.kv);
      auto* slot = reinterpret_cast<uint4*>(copies ? cached(op_, span, head, kind, token) : nullptr);
      finish_into(target);
      __syncwarp();
      if (copies) slot[lane_index()] = *reinterpret_cast<const uint4*>(target.piece(place, lane_index()));
    }
  }

  __device__ void insert_fresh(const Stage& stage, int first) {
    const int past = work_.span.past;
    for (int token = max(first, past); token < min(first + kChunk, work_.end); ++token)
      stage.copy_token(token - first, Stage(shared_.fresh), token - past);
    __syncwarp();
  }

  __device__ void attend_piece(int piece) {
    WarpAttention<kDim, Stage> attention(op_, work_, queries());
    for (int turn = 0; chunk_start(piece, turn) < piece_end(piece); ++turn) {
      const Stage stage = shared_.stage(warp_, turn);
      await_copies<kStages - 1>();
      __syncwarp();
      if (has_fresh()) insert_fresh(stage, chunk_start(piece, turn));
      attention.add_chunk(stage, chunk_start(piece, turn));
      __syncwarp();
      load_chunk(piece, turn + kStages);
    }
    attention.publish(shared_, warp_);
  }

  __device__ Partial* block_partials(int split) const {
    return args_.partials + (static_cast<size_t>(work_.unit) * args_.splits + split) * kQueries * kQuads;
  }

  /// Without a branch or a chain of exponentials, as a decode step waits for it.
  __device__ Partial add_up_warps(int index) const {
    const auto results = [&](int warp) { return shared_.results(min(warp, warps_ - 1), index / kQuads); };
    Partial partial;
#pragma unroll
    for (int warp = 0; warp < kMaxWarps; ++warp)
      partial.largest = fmaxf(partial.largest, results(warp)[kDim]);
#pragma unroll
    for (int warp = 0; warp < kMaxWarps; ++warp) {
      const float* own = results(warp);
      const float factor = warp < warps_ ? fast_exp2(own[kDim] - partial.largest) : 0;
      partial.total = fmaf(own[kDim + 1], factor, partial.total);
      const float4 sums = reinterpret_cast<const float4*>(own)[index % kQuads];
      const float parts[4] = {sums.x, sums.y, sums.z, sums.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) partial.sums[i] = fmaf(parts[i], factor, partial.sums[i]);
    }
    return partial;
  }

  /// Pieces are added up in their order, whether here or in `merge_blocks`, so both give the same bits.
  __device__ void gather_piece(int piece, int end_piece) {
    for (int i = threadIdx.x; i < work_.queries * kQuads; i += blockDim.x) {
      Partial partial = add_up_warps(i);
      if (piece > work_.split) {
        const float2 scores = shared_.running_scores[1 - piece % 2][i / kQuads];
        const float4 sums = shared_.running_sums[i];
        Partial earlier{scores.x, scores.y, {sums.x, sums.y, sums.z, sums.w}};
        earlier.add(partial);
        partial = earlier;
      }
      if (piece + 1 < end_piece) {
        shared_.running_sums[i] = {partial.sums[0], partial.sums[1], partial.sums[2], partial.sums[3]};
        if (i % kQuads == 0) shared_.running_scores[piece % 2][i / kQuads] = {partial.largest, partial.total};
      } else if (merges_blocks()) {
        block_partials(work_.split)[i] = partial;
      } else {
        write(i, partial);
      }
    }
  }

  __device__ void merge_blocks() {
    constexpr int kInFlight = 8;
    if (threadIdx.x == 0) shared_.merges = arrives_last(args_.counters + work_.unit, work_.pieces);
    __syncthreads();
    if (!shared_.merges) return;
    for (int i = threadIdx.x; i < work_.queries * kQuads; i += blockDim.x) {
      Partial partial;
      for (int first = 0; first < work_.pieces; first += kInFlight) {
        Partial parts[kInFlight];
#pragma unroll
        for (int j = 0; j < kInFlight; ++j) {
          if (first + j < work_.pieces) parts[j] = block_partials(first + j)[i];
        }
#pragma unroll
        for (const Partial& part : parts) partial.add(part);
      }
      write(i, partial);
    }
  }

  __device__ void write(int index, Partial partial) const {
    const int query = index / kQuads;
    if (op_.sinks != nullptr) partial.add({__fmul_rn(op_.sinks[work_.head(query)], kLog2E), 1});
    const int column = index % kQuads * 4;
    T* output = row_of<T>(op_.output, work_.span.first_row + work_.span_row(query)) +
                work_.head(query) * op_.kv.head_dim + column;
    const float factor = __fdividef(1, partial.total);
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      if (column + i >= op_.kv.head_dim) break;
      store_pair(output + i, partial.sums[i] * factor, partial.sums[i + 1] * factor);
    }
  }

  const Arguments& args_;
  const AttentionOp& op_;
  const Work& work_;
  Memory& shared_;
  int warp_;
  int warps_;
};

template <int kDim, Packing kPacking, typename T>
__global__ void __maxnreg__(kDim <= 128 ? 120 : 255) attend(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint8_t memory[];
  admit_next_kernel();
  const Work work(args);
  if (work.queries <= 0 || work.split >= min(args.splits, work.pieces)) {
    prefetch_upcoming(args);
    await_earlier_kernels();
    return hold_place(args.idle_cycles);
  }
  BlockAttention<kDim, kPacking, T>(args, work, memory).run();
}

void plan_prefetch(Device& device, Arguments& args) {
  constexpr int64_t kBytesEach = 128 << 10;
  constexpr int kBytesPerCycle = 14;
  // With more rows the projection before is still reading its weights, and would be held up.
  constexpr int kMostRows = 8;
  const Batch& batch = args.op.batch;
  const bool is_brief =
      args.units <= device.processors() && batch.max_length <= 2048 && batch.rows <= kMostRows;
  // The output projection fetches its own weights, so the matrix after it is the one to help.
  args.upcoming = device.forecast().upcoming(1);
  const TileRange& matrix = args.upcoming;
  if (!device.hopper() || matrix.tiles == 0 || !is_brief) return;
  const int64_t beyond_rings =
      int64_t{matrix.tiles} * matrix.tile_bytes - device.processors() * device.overlapping_shared_bytes();
  const int64_t bytes = std::clamp<int64_t>(beyond_rings / 2, 0, device.processors() * kBytesEach);
  args.prefetch_bytes = static_cast<int>(bytes / matrix.tiles / 128 * 128);
  args.prefetch_pause = args.prefetch_bytes / kBytesPerCycle;
}

/// `staged_tokens` are those that a block has room for.
void choose_splits(const Device& device, int staged_tokens, Arguments& args) {
  constexpr int kMaxSplitBlocks = 4096;
  constexpr int kLongPiece = 2048;
  const AttentionOp& op = args.op;
  const int seen =
      op.window > 0 ? std::min(op.batch.max_length, op.window + args.max_rows) : op.batch.max_length;
  args.fixed_pieces = device.deterministic();
  if (args.fixed_pieces) {
    args.least_piece = kDeterministicPiece;
    args.splits = divide_up(seen, kDeterministicPiece) + (op.window > 0 ? 1 : 0) + (op.pinned > 0 ? 1 : 0);
    if (args.units >= device.processors() || args.units * args.splits > kMaxSplitBlocks) args.splits = 1;
    return;
  }
  const int filling = device.processors() / args.units;
  // With units enough, splitting serves only to keep one long sequence from holding up the rest.
  args.least_piece = filling > 1 ? staged_tokens : kLongPiece;
  args.splits = std::clamp(filling > 1 ? filling : kMaxSplitBlocks / 2 / args.units, 1,
                           divide_up(seen, args.least_piece));
}

template <int kDim, Packing kPacking>
void launch(Device& device, Arguments& args, bool overlaps) {
  using Stage = Chunk<kDim, kPacking>;
  using Memory = Shared<kDim, Stage>;
  const int shared_bytes = kDim <= 128 ? device.overlapping_shared_bytes() : device.shared_bytes(1);
  const int warps = std::min<int>(kMaxWarps, (shared_bytes - sizeof(Memory)) / Memory::kWarpBytes);
  choose_splits(device, warps * Stage::kStages * kChunk, args);
  plan_prefetch(device, args);
  const int blocks = args.units * args.splits;
  if (args.splits > 1) {
    args.partials =
        device.scratch<Partial>(Scratch::partials, static_cast<size_t>(blocks) * kQueries * Memory::kQuads);
    args.counters = device.counters();
  }
  // Idle blocks hold their places for about as long as the others work.
  if (device.hopper() && blocks <= device.processors()) args.idle_cycles = 4000;
  device.launch(
      args.op.output.dtype == DType::f32 ? attend<kDim, kPacking, float> : attend<kDim, kPacking, Bf16>,
      {dim3(std::max(blocks, device.processors())), warps * kWarp, shared_bytes, overlaps}, args);
}

}  // namespace

void attend_short_spans(Device& device, const AttentionOp& op, const uint16_t* queries, int max_rows,
                        bool overlaps) {
  Arguments args{.op = op, .queries = reinterpret_cast<const Bf16*>(queries), .max_rows = max_rows};
  args.span_units = divide_up(max_rows * (op.heads / op.kv.heads), kQueries);
  args.units = op.batch.span_count * args.span_units * op.kv.heads;
  with_head_width<512>(op.kv.head_dim, [&](auto width) {
    constexpr int kDim = width();
    Packing packing = packing_of(op.kv, kDim);
    if (packing == Packing::bytes && (op.plain_pages > 0 || op.kv.format.group_size < kByteGridColumns))
      packing = Packing::any;
    with_packing<kDim>(packing, [&](auto known) { launch<kDim, known()>(device, args, overlaps); });
  });
}

}  // namespace treadle::cuda
