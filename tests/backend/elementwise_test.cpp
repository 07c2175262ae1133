#include "backend/sequences.h"

namespace treadle {
namespace {

struct Case {
  ElementwiseOp op;
  bool norm = false;
  bool gate = false;
  bool in_place = false;
  bool floats = false;
  bool centred = false;
  bool row_scales = false;
};

std::vector<float> run(Backend& backend, const Case& test, int rows, int cols) {
  DeviceData data(backend);
  const DType type = test.floats ? DType::f32 : backend.activation_type();
  const auto random = [&](int width, uint64_t seed, DType dtype) {
    return data.tensor(random_values(static_cast<size_t>(rows) * width, seed, 2), width, dtype);
  };
  ElementwiseOp op = test.op;
  op.input = random(2 * cols, 1, type).slice_cols(cols, cols);
  if (test.norm) op.norm = random_rms_norm(data, cols, 2);
  if (test.centred) {
    op.input = data.tensor(random_values(static_cast<size_t>(rows) * cols, 1, 2, 3), cols, type);
    op.norm = {Norm::Kind::layer, op.norm.weight, data.put(random_values(cols, 5)), op.norm.epsilon};
  }
  if (test.row_scales) op.row_scales = data.put(random_values(rows, 6, 0.5F, 2));
  if (test.gate) op.gate = random(cols, 3, backend.activation_type());
  op.output = test.in_place ? op.input : random(cols, 4, op.accumulate ? DType::f32 : type);
  backend.elementwise(op);
  return data.read(op.output);
}

class Elementwise : public testing::TestWithParam<TestDevice> {};

TEST_P(Elementwise, MatchesTheReference) {
  const Case cases[] = {
      {.op = {.accumulate = true, .sum_scale = 0.7F}, .norm = true},
      {.op = {.scale = 3}, .norm = true, .in_place = true, .floats = true},
      {.op = {.gate_activation = Activation::sigmoid}, .gate = true, .in_place = true},
      {.op = {.norm_width = 3, .gate_activation = Activation::sigmoid}, .norm = true, .gate = true},
      {.op = {.activation = Activation::gelu_tanh}, .gate = true},
      {.op = {.input_scale = 2}, .norm = true, .floats = true, .centred = true},
      {.op = {.norm_width = 3}, .norm = true, .in_place = true, .centred = true},
      {.op = {.accumulate = true}, .floats = true, .row_scales = true},
      {.op = {.scale = 2, .lowest = -1, .highest = 3}, .in_place = true},
      {.op = {.input_scale = 0.5F, .activation = Activation::tanh, .scale = 2},
       .in_place = true,
       .floats = true},
      {.op = {.activation = Activation::xielu, .xielu = {0.8F, 1.3F, 0.5F, -1e-6F}}, .in_place = true}};
  const auto backend = GetParam().open();
  const auto reference = open_backend("reference");
  for (Case test : cases) {
    const int parts = test.op.norm_width;
    for (const auto& [rows, cols] : {std::pair{1, 576}, {17, 51}, {70, 192}, {2, 50'259}}) {
      test.op.norm_width = parts > 0 ? cols / parts : 0;
      EXPECT_LE(worst_row_error(run(*backend, test, rows, cols), run(*reference, test, rows, cols), cols),
                GetParam().bound(false))
          << rows << " by " << cols;
    }
  }
}

TEST_P(Elementwise, GatherCopiesRowsOrZeros) {
  const auto backend = GetParam().open();
  const std::vector<int32_t> rows = {4, -1, 0, 4, 2};
  for (const DType type : {DType::f32, backend->activation_type()}) {
    for (const int cols : {3, 600}) {
      DeviceData data(*backend);
      const auto right_half = [&](uint64_t seed) {
        return data.tensor(random_values(rows.size() * 2 * cols, seed), 2 * cols, type)
            .slice_cols(cols, cols);
      };
      const GatherOp op{right_half(1), data.put(rows), right_half(2)};
      backend->gather(op);
      for (int row = 0; row < op.output.rows; ++row) {
        EXPECT_EQ(data.read(op.output.slice_rows(row, 1)),
                  rows[row] < 0 ? std::vector<float>(cols) : data.read(op.input.slice_rows(rows[row], 1)));
      }
    }
  }
}

TREADLE_ON_EVERY_DEVICE(Elementwise);

}  // namespace
}  // namespace treadle
