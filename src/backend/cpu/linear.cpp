#include "backend/cpu/linear.h"

#include <functional>
#include <utility>

namespace treadle::cpu {
namespace {

/// A task reads at least this much, so that claiming it costs little beside its work.
constexpr size_t kTaskBytes = size_t{32} << 10;

int form_of(const Segment& segment) {
  const int columns = group_columns(segment.format);
  if (has_integer_codes(segment.format))
    return 2 + 2 * std::countr_zero<unsigned>(columns / 16) + (has_small_codes(segment.format) ? 1 : 0);
  return segment.kernels.staged_group_bytes == 2 * columns ? 0 : 1;
}

size_t staged_row_bytes(const Segment& segment) {
  return static_cast<size_t>(segment.groups) * segment.kernels.staged_group_bytes;
}

/// Whether each staged row is followed by one with what rounding took from it. Both then share one pass over
/// the weights, so a product that waits for memory is hardly slower.
bool keeps_remainder(const LinearOp& op, const Segment& segment) {
  const Precision needed =
      has_integer_codes(segment.format) ? Precision::beyond_int8 : Precision::beyond_bf16;
  return op.precision >= needed && segment.kernels.remainder != nullptr;
}

/// Leaves the results in the first `pairs` rows.
void add_pairs_of_rows(float* sums, ptrdiff_t pairs, ptrdiff_t width) {
  for (ptrdiff_t pair = 0; pair < pairs; ++pair) {
    const float* first = sums + 2 * pair * width;
    std::transform(first, first + width, first + width, sums + pair * width, std::plus());
  }
}

int most_block_rows(const LinearOp& op) {
  const auto doubles = [&](const Segment& segment) { return keeps_remainder(op, segment); };
  const bool any = std::ranges::any_of(static_cast<const PackedMatrix&>(*op.matrix).segments(), doubles);
  return any ? kBlockRows / 2 : kBlockRows;
}

}  // namespace

int Multiplier::Block::panels() const {
  int count = 0;
  for (const Segment& segment : matrix().segments()) count += segment.panels;
  return matrix().gated() ? count / 2 : count;
}

const LoraFactors* Multiplier::Block::factors(int row, int segment) const {
  const int adapter =
      op.lora.adapter_of_row[adapter_rows == nullptr ? input_row(row) : adapter_rows[first_row + row]];
  if (adapter < 0) return nullptr;
  const LoraFactors& found = op.lora.factors[adapter * matrix().segments().size() + segment];
  return found.rank > 0 ? &found : nullptr;
}

bool Multiplier::Block::has_the_inputs_of(const Block& other) const {
  return rows == 1 && other.rows == 1 && op.matrix == other.op.matrix && op.precision == other.op.precision &&
         op.norm.weight == other.op.norm.weight &&
         op.input.row<float>(input_row(0)) == other.op.input.row<float>(other.input_row(0));
}

int Multiplier::Block::staged_height(const Segment& segment) const {
  return keeps_remainder(op, segment) ? 2 * rows : rows;
}

size_t Multiplier::Block::staged_bytes(const Segment& segment) const {
  return round_up(staged_height(segment), segment.kernels.tile_rows) * staged_row_bytes(segment);
}

void Multiplier::add(const Product& product) {
  const int most = most_block_rows(product.op);
  for (int first = 0; first < product.op.output.rows; first += most) {
    const int rows = std::min(most, product.op.output.rows - first);
    if (rows_ + rows > kPassRows) run();
    // What an earlier pass left is dropped only here, so that one that failed leaves nothing behind either.
    if (rows_ == 0) blocks_.clear();
    blocks_.push_back({product, first, rows});
    rows_ += rows;
  }
}

void Multiplier::run() {
  if (std::exchange(rows_, 0) == 0) return;
  size_t columns = 0;
  int values = 0;
  for (const Block& block : blocks_) {
    columns = std::max<size_t>(columns, padded_columns(block.matrix().inputs()));
    if (values <= kParallelValues)
      values += block.rows * block.matrix().inputs() * (block.op.lora ? 1 + block.op.lora.max_rank : 1);
  }
  const size_t bytes = plan();
  const size_t spare = 2 * columns;  // For each thread: a normalised row, and a remainder.
  memory_ = context_.scratch(bytes + context_.pool.size() * spare * sizeof(float));
  auto* spare_rows = reinterpret_cast<float*>(memory_ + bytes);

  const int staging_tasks = blocks_.back().end_staging_task;
  if (values <= kParallelValues) {
    for (int task = 0; task < staging_tasks; ++task) prepare(task, spare_rows);
  } else {
    context_.pool.run(staging_tasks,
                      [&](int task, int thread) { prepare(task, spare_rows + thread * spare); });
  }
  // A task is a block of rows times a few neighbouring panels.
  context_.pool.run(blocks_.back().end_task, [&](int task, int) {
    const Block& block = *std::ranges::upper_bound(blocks_, task, {}, &Block::end_task);
    const int panels = block.panels();
    const int first = (divide_up(panels, block.task_panels) - (block.end_task - task)) * block.task_panels;
    for (int panel = first; panel < std::min(panels, first + block.task_panels); ++panel)
      compute(block, panel);
  });
}

size_t Multiplier::plan() {
  size_t bytes = 0;
  const auto reserve = [&](size_t size) {
    return std::exchange(bytes, bytes + round_up<size_t>(size, kCacheLine));
  };
  const Block* previous = nullptr;
  for (Block& block : blocks_) {
    const std::span<const Segment> segments = block.matrix().segments();
    int tile_rows = 1;
    const bool borrows = previous != nullptr && block.has_the_inputs_of(*previous);
    if (borrows) block.staged = previous->staged;
    for (const Segment& segment : segments) {
      const int form = form_of(segment);
      if (borrows || block.stagers[form] != nullptr) continue;
      block.stagers[form] = &segment;
      block.staged[form] = reserve(block.staged_bytes(segment));
      tile_rows = std::max(tile_rows, segment.kernels.tile_rows);
    }
    if (block.op.lora)
      block.narrow = reserve(sizeof(float) * segments.size() * block.rows * block.op.lora.max_rank);
    // Rows of a tile share cache lines, so a task takes whole tiles.
    block.staged_rows = tile_rows * divide_up(kParallelValues, tile_rows * block.matrix().inputs());
    block.task_panels = static_cast<int>(divide_up(kTaskBytes, segments[0].panel_stride));
    const int parts = block.op.lora ? 1 + static_cast<int>(segments.size()) : 1;
    block.end_staging_task = (previous == nullptr ? 0 : previous->end_staging_task) +
                             parts * divide_up(block.rows, block.staged_rows);
    block.end_task =
        (previous == nullptr ? 0 : previous->end_task) + divide_up(block.panels(), block.task_panels);
    previous = &block;
  }
  return bytes;
}

Tensor Multiplier::narrow_of(const Block& block, int segment) const {
  const int ranks = block.op.lora.max_rank;
  return Tensor{memory_ + block.narrow, DType::f32, 0, ranks, ranks}.slice_rows(segment * block.rows,
                                                                                block.rows);
}

/// The first part of a task's rows stages them, and each further one applies one segment's adapters.
void Multiplier::prepare(int task, float* spare_rows) const {
  const auto block = std::ranges::upper_bound(blocks_, task, {}, &Block::end_staging_task);
  if (block != blocks_.begin()) task -= block[-1].end_staging_task;
  const LinearOp& op = block->op;
  const int parts = op.lora ? 1 + static_cast<int>(block->matrix().segments().size()) : 1;
  const int segment = task % parts - 1;
  const int first = task / parts * block->staged_rows;
  const int columns = block->matrix().inputs();
  for (int row = first; row < std::min(block->rows, first + block->staged_rows); ++row) {
    if (segment >= 0 && block->factors(row, segment) == nullptr) continue;
    std::span<const float> input(op.input.row<float>(block->input_row(row)), columns);
    if (op.norm.kind != Norm::Kind::none) {
      context_.kernels.normalize(op.norm, input.data(), columns, spare_rows);
      input = {spare_rows, input.size()};
    }
    segment < 0 ? stage(*block, row, input, spare_rows + padded_columns(columns))
                : narrow(*block, row, segment, input.data());
  }
}

void Multiplier::stage(const Block& block, int row, std::span<const float> input, float* spare_row) const {
  for (int form = 0; form < kForms; ++form) {
    const Segment* segment = block.stagers[form];
    if (segment == nullptr) continue;
    const int places = block.staged_height(*segment);
    const auto write = [&](std::span<const float> values, int place) {
      const int slot = place % segment->kernels.tile_rows;
      const int height = tile_height(places - (place - slot), segment->kernels.tile_rows);
      std::byte* tile = memory_ + block.staged[form] + (place - slot) * staged_row_bytes(*segment);
      for (int copy = slot; copy < (place + 1 == places ? height : slot + 1); ++copy)
        segment->kernels.stage(segment->format, values, tile, height, copy);
    };
    if (keeps_remainder(block.op, *segment)) {
      write(input, 2 * row);
      segment->kernels.remainder(segment->format, input, spare_row);
      write({spare_row, input.size()}, 2 * row + 1);
    } else {
      write(input, row);
    }
  }
}

void Multiplier::narrow(const Block& block, int row, int segment, const float* input) const {
  const LoraFactors& factors = *block.factors(row, segment);
  const int columns = block.matrix().inputs();
  const float* a = factors.a + static_cast<size_t>(block.expert) * factors.rank * columns;
  auto* results = narrow_of(block, segment).row<float>(row);
  for (int rank = 0; rank < factors.rank; ++rank, a += columns)
    results[rank] = context_.kernels.dot(a, input, columns);
}

void Multiplier::compute(const Block& block, int panel) const {
  const LinearOp& op = block.op;
  const std::span<const Segment> segments = block.matrix().segments();
  int index = 0;
  for (; panel >= segments[index].panels; ++index) panel -= segments[index].panels;
  const int width = context_.kernels.panel_outputs;
  const int first = panel * width;

  const auto multiply = [&](int segment, float* sums, const Epilogue* epilogue) {
    const Segment& own = segments[segment];
    const std::byte* weights = own.panel(block.expert, panel);
    const std::byte* inputs = memory_ + block.staged[form_of(own)];
    const bool adds_more = op.lora || keeps_remainder(op, own);
    own.kernels.multiply({own.format, weights, own.groups, inputs, block.staged_height(own), sums,
                          adds_more ? nullptr : epilogue});
    if (!adds_more) return;
    if (keeps_remainder(op, own)) add_pairs_of_rows(sums, block.rows, width);
    if (op.lora) add_adapters(block, segment, first, sums);
    if (epilogue != nullptr) context_.kernels.finish(*epilogue, sums, 0, block.rows);
  };
  const auto bias_of = [&](const Segment& own) {
    const int row = own.first_output * block.matrix().experts() + block.expert * own.outputs + first;
    return op.bias == nullptr ? nullptr : op.bias + row;
  };

  alignas(kCacheLine) float sums[kBlockRows * kMaxPanelOutputs];
  alignas(kCacheLine) float gate_sums[kBlockRows * kMaxPanelOutputs];
  Epilogue epilogue = {.activation = op.activation,
                       .limit = block.limit,
                       .output = op.output.slice_rows(block.first_row, block.rows)
                                     .slice_cols(segments[index].first_output + first,
                                                 std::min(width, segments[index].outputs - first)),
                       .accumulate = op.accumulate};
  if (block.matrix().gated()) {
    multiply(index, gate_sums, nullptr);
    epilogue.gate_sums = gate_sums;
    epilogue.gate_bias = bias_of(segments[index++]);
  }
  epilogue.bias = bias_of(segments[index]);
  multiply(index, sums, &epilogue);
}

void Multiplier::add_adapters(const Block& block, int segment, int first_output, float* sums) const {
  const int outputs = block.matrix().segments()[segment].outputs;
  const ptrdiff_t width = context_.kernels.panel_outputs;
  for (int first = 0, end = 0; first < block.rows; first = end) {
    const LoraFactors* factors = block.factors(first, segment);
    for (end = first + 1; end < block.rows && block.factors(end, segment) == factors;) ++end;
    if (factors == nullptr) continue;
    context_.kernels.add_lora(
        {.b = factors->b + (static_cast<size_t>(block.expert) * outputs + first_output) * factors->rank,
         .outputs = outputs - first_output,
         .rank = factors->rank,
         .narrow = narrow_of(block, segment).slice_rows(first, end - first),
         .sums = sums + first * width});
  }
}

}  // namespace treadle::cpu
