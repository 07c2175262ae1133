#include "layers/tower.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "layers/attention.h"

namespace treadle {
namespace {

size_t pages_for(const std::vector<int>& ends) {
  size_t pages = 0;
  for (int begin = 0; const int end : ends) pages += divide_up(end - std::exchange(begin, end), kPageTokens);
  return pages;
}

/// Runs of patches that see only each other. To the attention op each is a sequence, with pages of its own.
class Neighbourhoods {
 public:
  Neighbourhoods(const Patches& patches, const std::vector<int>& ends, void* memory, size_t page_bytes)
      : patches_(patches), ends_(ends) {
    auto page = reinterpret_cast<uintptr_t>(memory);
    for (int begin = 0; const int end : ends) {
      for (void*& entry : pages_.emplace_back(divide_up(end - std::exchange(begin, end), kPageTokens)))
        entry = reinterpret_cast<void*>(
            std::exchange(page, page + page_bytes));  // NOLINT(performance-no-int-to-ptr)
    }
  }

  int mean_size() const { return patches_.count() / static_cast<int>(ends_.size()); }

  /// Keys go to their own places. Queries, which write nothing, pose as the last tokens, so as to see all.
  std::vector<SpanInput> spans(Piece piece, bool of_queries) const {
    std::vector<SpanInput> spans;
    auto index = static_cast<size_t>(std::ranges::upper_bound(ends_, piece.first) - ends_.begin());
    for (int first = piece.first; first < piece.end(); first = ends_[index++]) {
      const int begin = index > 0 ? ends_[index - 1] : 0;
      const int size = ends_[index] - begin;
      const int rows = std::min(ends_[index], piece.end()) - first;
      SpanInput& span = spans.emplace_back(SpanInput{.tokens = std::vector<int32_t>(rows),
                                                     .past = of_queries ? size - rows : first - begin,
                                                     .pages = {&pages_[index], 1}});
      span.positions.resize(size_t{kPositionAxes} * rows);
      for (int row = 0; row < rows; ++row) {
        span.positions[rows + row] = patches_.places[first + row].row;
        span.positions[2 * rows + row] = patches_.places[first + row].column;
      }
      if (of_queries) span.sights.assign(rows, {span.past, size - 1});
    }
    return spans;
  }

 private:
  const Patches& patches_;
  const std::vector<int>& ends_;
  std::vector<std::vector<void*>> pages_;
};

void store_keys(const TowerBlock& block, Step& step, const Tensor& hidden) {
  AttentionOp op = block.attention;
  op.batch = step.batch();
  Columns projected(block.keys_and_values(step, hidden));
  op.keys = projected.next(op.kv.heads * op.kv.head_dim);
  op.values = projected.next(op.kv.heads * op.kv.head_dim);
  step.backend().attention(op);
}

void attend(const TowerBlock& block, Step& step, const Tensor& hidden) {
  const Arena::Scope scope(step.arena());
  AttentionOp op = block.attention;
  op.batch = step.batch();
  op.never_decodes = true;
  op.queries = block.queries(step, hidden);
  op.output = step.arena().take(step.rows(), op.queries.cols, op.queries.dtype);
  step.backend().attention(op);
  block.output(step, op.output, Destination::add_to(hidden));
}

}  // namespace

TowerBlock TowerBlock::of(const Weights& weights, std::string_view output_name, const AttentionOp& op,
                          const Norm& norm, const Branch& feed_forward) {
  const int width = op.heads * op.kv.head_dim;
  const Linear keys_and_values({{weights["k_proj"], width}, {weights["v_proj"], width}}, width, {norm});
  const Linear queries({{weights["q_proj"], width}}, width, {norm});
  const Linear output({{weights[output_name], width}}, width, {});
  return {keys_and_values, queries, op, {output}, feed_forward};
}

AttentionOp tower_attention(const Config& config, std::string_view heads_key, int width) {
  const int heads = config.size(heads_key);
  if (width % heads != 0) config.reject(heads_key, fmt::format("must divide the width of {}", width));
  const AttentionShape shape{width, heads, {heads, width / heads}};
  shape.check(config, heads_key);
  return {.heads = heads, .kv = shape.kv, .scale = 1 / std::sqrt(static_cast<float>(shape.kv.head_dim))};
}

void check_axial_heads(const Config& config, std::string_view key, int head_dim) {
  if (head_dim % 4 != 0) config.reject(key, "must leave each head a multiple of 4 dimensions");
}

int tower_scratch_width(const Config& config) {
  const int patch = config.size_within("patch_size", 1, 256);
  return 2 * config.size("hidden_size") + std::max(config.size("intermediate_size"), 3 * patch * patch);
}

void plan_tower(EncoderWork& work, std::span<const TowerBlock> blocks, const Patches& patches,
                const Tensor& hidden, const std::function<void(int block)>& after_block) {
  // One block's keys and values are dead before the next block's are made, so all use the same pages.
  const size_t page_bytes = work.backend().page_bytes(blocks[0].attention.kv);
  void* pages = work.take_bytes(pages_for(patches.window_ends) * page_bytes);
  const Neighbourhoods& images = work.keep(Neighbourhoods(patches, patches.image_ends, pages, page_bytes));
  const Neighbourhoods& windows = work.keep(Neighbourhoods(patches, patches.window_ends, pages, page_bytes));
  const double width = hidden.cols;
  for (int index = 0; index < std::ssize(blocks); ++index) {
    const TowerBlock& block = blocks[index];
    const Neighbourhoods& seen = block.windowed ? windows : images;
    work.add({.rows = hidden.rows,
              .row_cost = 2 * width * width,
              .run = [&block, hidden](Step& step, Piece piece) { store_keys(block, step, piece.of(hidden)); },
              .spans = [&seen](Piece piece) { return seen.spans(piece, false); }});
    work.add({.rows = hidden.rows,
              .row_cost = 10 * width * width + 2 * width * seen.mean_size(),
              .run =
                  [&block, hidden](Step& step, Piece piece) {
                    attend(block, step, piece.of(hidden));
                    block.feed_forward(step, piece.of(hidden), Destination::add_to(piece.of(hidden)));
                  },
              .spans = [&seen](Piece piece) { return seen.spans(piece, true); }});
    if (after_block) after_block(index);
  }
}

void PatchMerger::plan(EncoderWork& work, const Patches& patches, const Tensor& hidden,
                       const Tensor& output) const {
  const int members = patches.per_group();
  const auto run = [=, this, &patches](Step& step, Piece piece) {
    const Piece groups{piece.first / members, piece.rows / members};
    const auto order = patches.reading_order.begin() + groups.first;
    const Tensor gathered = step.arena().take(piece.rows, hidden.cols, DType::f32);
    step.backend().gather({side_by_side(hidden, members),
                           upload_to_arena(step, std::vector(order, order + groups.rows)),
                           side_by_side(gathered, members)});
    if (patch_norm.kind != Norm::Kind::none)
      step.backend().elementwise({.input = gathered, .norm = patch_norm, .output = gathered});
    projection(step, side_by_side(gathered, members), {groups.of(output)});
  };
  work.add(
      {hidden.rows, static_cast<double>(hidden.cols) * (members * hidden.cols + output.cols), run, members});
}

Tensor mean_of_patches(Step& step, const Tensor& groups, int width, float scale) {
  const Tensor mean = step.arena().take(groups.rows, width, DType::f32);
  const float share = scale * static_cast<float>(width) / static_cast<float>(groups.cols);
  for (int first = 0; first < groups.cols; first += width) {
    step.backend().elementwise(
        {.input = groups.slice_cols(first, width), .scale = share, .output = mean, .accumulate = first > 0});
  }
  return mean;
}

}  // namespace treadle
