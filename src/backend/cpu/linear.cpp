#include "backend/cpu/linear.h"

#include <array>

#include "backend/cpu/packed_matrix.h"

namespace treadle::cpu {
namespace {

/// A task reads at least this much, so that claiming it costs little beside its work.
constexpr size_t kTaskBytes = size_t{32} << 10;
/// Longer inputs are staged and multiplied in several passes, which bounds the scratch memory.
constexpr int kPassRows = 4 * kBlockRows;
/// Staging fewer values than this is quicker than handing them to other threads.
constexpr int kParallelValues = 8192;

size_t row_scratch_bytes(int columns) {
  return round_up<size_t>(columns * sizeof(float), kCacheLine);
}

/// The input rows, normalised and laid out once for each form that some segment multiplies with.
class StagedInputs {
 public:
  StagedInputs(Context& context, const LinearOp& op, const PackedMatrix& matrix) {
    const int rows = op.output.rows;
    size_t bytes = context.pool.size() * row_scratch_bytes(matrix.inputs());
    int task_rows = 1;
    for (const Segment& segment : matrix.segments()) {
      Form& form = forms_[form_of(segment.format)];
      if (form.segment != nullptr) continue;
      form = {&segment, segment.kernels.tile_rows, bytes,
              static_cast<size_t>(segment.groups) * segment.kernels.staged_group_bytes};
      bytes += round_up<size_t>(round_up(rows, form.tile_rows) * form.row_bytes, kCacheLine);
      task_rows = std::max(task_rows, form.tile_rows);
    }
    memory_ = context.scratch(bytes);

    // Rows of a tile share cache lines, so a task takes whole tiles.
    task_rows *= divide_up(kParallelValues, task_rows * matrix.inputs());
    context.pool.run(divide_up(rows, task_rows), [&](int task, int thread) {
      auto* normalised = reinterpret_cast<float*>(memory_ + thread * row_scratch_bytes(matrix.inputs()));
      for (int row = task * task_rows; row < std::min(rows, (task + 1) * task_rows); ++row) {
        const float* input = op.input.row<float>(op.input_rows == nullptr ? row : op.input_rows[row]);
        if (op.norm.kind != Norm::Kind::none) {
          context.kernels.normalize(op.norm, input, matrix.inputs(), normalised);
          input = normalised;
        }
        stage({input, static_cast<size_t>(matrix.inputs())}, row, rows);
      }
    });
  }

  /// `row` starts a tile.
  const std::byte* from_row(const WeightFormat& format, int row) const {
    return tile(forms_[form_of(format)], row);
  }

 private:
  struct Form {
    const Segment* segment;  ///< The first that uses it.
    int tile_rows;
    size_t offset;
    size_t row_bytes;
  };

  /// One for each dense type, and one for each group size.
  static int form_of(const WeightFormat& format) {
    return format.is_dense() ? static_cast<int>(format.dtype) : 3 + format.group_size / 64;
  }

  std::byte* tile(const Form& form, int row) const { return memory_ + form.offset + row * form.row_bytes; }

  void stage(std::span<const float> input, int row, int rows) const {
    for (const Form& form : forms_) {
      if (form.segment == nullptr) continue;
      const int slot = row % form.tile_rows;
      const int height = tile_height(rows - (row - slot), form.tile_rows);
      for (int copy = slot; copy < (row + 1 == rows ? height : slot + 1); ++copy) {
        form.segment->kernels.stage(form.segment->format, input, tile(form, row - slot), height, copy);
      }
    }
  }

  std::array<Form, 6> forms_{};
  std::byte* memory_;
};

/// One pass of a linear op. A task is a block of rows times a few neighbouring panels.
class LinearPass {
 public:
  LinearPass(Context& context, const LinearOp& op)
      : context_(context),
        op_(op),
        matrix_(static_cast<const PackedMatrix&>(*op.matrix)),
        inputs_(context, op, matrix_) {}

  void run() const {
    const std::span<const Segment> segments = matrix_.segments();
    int panels = 0;
    for (const Segment& segment : matrix_.gated() ? segments.first(1) : segments) panels += segment.panels;
    const auto task_panels = static_cast<int>(divide_up(kTaskBytes, segments[0].panel_stride));
    const int block_tasks = divide_up(panels, task_panels);
    context_.pool.run(divide_up(op_.output.rows, kBlockRows) * block_tasks, [&](int task, int) {
      const int first = task % block_tasks * task_panels;
      for (int panel = first; panel < std::min(panels, first + task_panels); ++panel) {
        compute(task / block_tasks * kBlockRows, panel);
      }
    });
  }

 private:
  void compute(int first_row, int panel) const {
    const Segment* segment = matrix_.segments().data();
    for (; panel >= segment->panels; ++segment) panel -= segment->panels;
    const int rows = std::min(kBlockRows, op_.output.rows - first_row);
    const int width = context_.kernels.panel_outputs;
    const int first = panel * width;

    const auto multiply = [&](const Segment& own, float* sums, const Epilogue* epilogue) {
      own.kernels.multiply({own.format, own.panel(panel), own.groups, inputs_.from_row(own.format, first_row),
                            rows, sums, epilogue});
    };
    const auto bias_of = [&](const Segment& own) {
      return op_.bias == nullptr ? nullptr : op_.bias + own.first_output + first;
    };

    alignas(kCacheLine) float sums[kBlockRows * kMaxPanelOutputs];
    alignas(kCacheLine) float gate_sums[kBlockRows * kMaxPanelOutputs];
    Epilogue epilogue = {
        .activation = op_.activation,
        .output = op_.output.slice_rows(first_row, rows)
                      .slice_cols(segment->first_output + first, std::min(width, segment->outputs - first)),
        .accumulate = op_.accumulate};
    if (matrix_.gated()) {
      multiply(*segment, gate_sums, nullptr);
      epilogue.gate_sums = gate_sums;
      epilogue.gate_bias = bias_of(*segment++);
    }
    epilogue.bias = bias_of(*segment);
    multiply(*segment, sums, &epilogue);
  }

  Context& context_;
  const LinearOp& op_;
  const PackedMatrix& matrix_;
  StagedInputs inputs_;
};

}  // namespace

void embed(Context& context, const EmbedOp& op) {
  const size_t row_bytes = row_scratch_bytes(op.table->inputs());
  std::byte* scratch = context.scratch(context.pool.size() * row_bytes);
  context.pool.run(op.output.rows, [&](int row, int thread) {
    auto* weights = reinterpret_cast<float*>(scratch + thread * row_bytes);
    const int32_t id = op.ids[row] < 0 ? op.sampled[~op.ids[row]] : op.ids[row];
    static_cast<const PackedMatrix*>(op.table)->decode_row(id, weights);
    auto* output = op.output.row<float>(row);
    for (int i = 0; i < op.output.cols; ++i)
      output[i] = (op.accumulate ? output[i] : 0) + weights[i] * op.scale;
  });
}

void linear(Context& context, const LinearOp& op) {
  for (int first = 0; first < op.output.rows; first += kPassRows) {
    LinearOp pass = op;
    pass.output = op.output.slice_rows(first, std::min(kPassRows, op.output.rows - first));
    if (op.input_rows != nullptr) {
      pass.input_rows += first;
    } else {
      pass.input = op.input.slice_rows(first, pass.output.rows);
    }
    LinearPass(context, pass).run();
  }
}

}  // namespace treadle::cpu
