#include <algorithm>
#include <cmath>

#include "support/devices.h"

// What the CPU's kernel sets promise beyond the op suite.

namespace treadle {
namespace {

constexpr int kInputs = 1408;  // Several chunks of a panel.
constexpr int kOutputs = 40;

std::vector<float> multiply(Backend& backend, const WeightFormat& format, std::span<const float> input) {
  DeviceData data(backend);
  const SharedSource source[] = {random_matrix(kOutputs, kInputs, format, 0.03F, 1)};
  const auto matrix = backend.load_matrix(source, Merge::concatenate);
  const Tensor output =
      data.tensor(std::vector<float>(input.size() / kInputs * kOutputs), kOutputs, DType::f32);
  backend.linear({.input = data.tensor(std::vector(input.begin(), input.end()), kInputs, DType::f32),
                  .matrix = matrix.get(),
                  .output = output});
  return data.read(output);
}

std::vector<WeightFormat> formats() {
  std::vector<WeightFormat> all = {WeightFormat::dense(DType::f32), WeightFormat::dense(DType::f16),
                                   WeightFormat::dense(DType::bf16)};
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128}) all.push_back(WeightFormat::affine(DType::bf16, bits, group));
  }
  all.insert(all.end(),
             {WeightFormat::mxfp4(DType::bf16), WeightFormat::nvfp4(DType::bf16), WeightFormat::scaled_fp4(),
              WeightFormat::mxfp8(DType::bf16), WeightFormat::scaled_fp8(128)});
  return all;
}

class CpuKernels : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Backend> backend_ = open_backend("cpu", {.kernels = GetParam()});
};

TEST_P(CpuKernels, EveryFormatGivesTheSameBitsInEveryTile) {
  const std::vector<float> input = random_values(size_t{150} * kInputs, 1, 1, 0.25F);
  for (const WeightFormat& format : formats()) {
    const std::vector<float> all = multiply(*backend_, format, input);
    for (const size_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 13, 21, 37}) {
      const std::vector<float> last = multiply(*backend_, format, std::span(input).last(rows * kInputs));
      EXPECT_TRUE(std::ranges::equal(last, std::span(all).last(last.size())))
          << format.name() << ", " << rows;
    }
  }
}

TEST_P(CpuKernels, ExtremeCodesAndInputsDoNotOverflowNarrowSums) {
  // All but the first weight of a group get the highest code, and each input is 127 or -127.
  class Extremes : public MatrixSource {
    using MatrixSource::MatrixSource;
    void fill(int /*first_row*/, RowBlock& block) const override {
      std::vector<float> weights(cols(), 1);
      for (int i = 0; i < cols(); i += format().group_size) weights[i] = -2;
      for (int row = 0; row < block.rows; ++row) block.encode_row(row, weights.data());
    }
  };
  const auto reference = open_backend("reference");
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    const SharedSource source[] = {
        std::make_shared<Extremes>(1, 128, WeightFormat::affine(DType::f32, bits, 128))};
    for (const float value : {1.0F, -1.0F}) {
      const auto result = [&](Backend& backend) {
        DeviceData data(backend);
        const auto matrix = backend.load_matrix(source, Merge::concatenate);
        const Tensor output = data.tensor(std::vector<float>(1), 1, DType::f32);
        backend.linear({.input = data.tensor(std::vector(128, value), 128, DType::f32),
                        .matrix = matrix.get(),
                        .output = output});
        return data.read(output)[0];
      };
      EXPECT_NEAR(result(*backend_), result(*reference), 1e-3) << bits;
    }
  }
}

TEST_P(CpuKernels, EveryE4m3CodeKeepsItsValue) {
  // Each row has one code: as its weights under a scale of 1, or as its scale over weights of 1.
  class Codes : public MatrixSource {
    using MatrixSource::MatrixSource;
    void fill(int first_row, RowBlock& block) const override {
      const bool fp8 = format().kind == WeightFormat::Kind::fp8;
      std::ranges::fill(fp8 ? block.scales : block.values, fp8 ? 127 : 0x22);
      std::vector<uint8_t>& codes = fp8 ? block.values : block.scales;
      for (size_t i = 0; i < codes.size(); ++i) codes[i] = first_row + i * block.rows / codes.size();
    }
  };
  for (const WeightFormat& format : {WeightFormat::mxfp8(DType::bf16), WeightFormat::nvfp4(DType::bf16)}) {
    DeviceData data(*backend_);
    const SharedSource source[] = {std::make_shared<Codes>(256, 32, format)};
    const auto matrix = backend_->load_matrix(source, Merge::concatenate);
    const Tensor output = data.tensor(std::vector<float>(256), 256, DType::f32);
    backend_->linear({.input = data.tensor(std::vector(32, 1.F / 32), 32, DType::f32),
                      .matrix = matrix.get(),
                      .output = output});
    const std::vector<float> values = data.read(output);
    for (int code = 0; code < 256; ++code) {
      if (code % 128 == 127) continue;  // Not a number.
      const float expected = e4m3_to_float(code);
      EXPECT_NEAR(values[code], expected, 1e-5 * std::abs(expected)) << format.name() << ", " << code;
    }
  }
}

TEST_P(CpuKernels, AnInputThatIsNotANumberSpoilsItsOwnRowOnly) {
  std::vector<float> input = random_values(size_t{3} * kInputs, 1, 1);
  input[kInputs + 77] = NAN;
  for (const WeightFormat& format : formats()) {
    const std::vector<float> output = multiply(*backend_, format, input);
    for (size_t i = 0; i < output.size(); ++i)
      ASSERT_EQ(std::isnan(output[i]), i / kOutputs == 1) << format.name();
  }
}

TEST_P(CpuKernels, RoutersDoNotRoundTheirInputs) {
  constexpr int kRows = 1000;
  constexpr int kWidth = 64;
  constexpr int kExperts = 64;
  const auto choices = [&](Backend& backend, const WeightFormat& format) {
    DeviceData data(backend);
    const SharedSource router_source = random_matrix(kExperts, kWidth, format, 0.1F, 1);
    const SharedSource stack = random_matrix(kExperts * kWidth, kWidth, format, 0.1F, 2);
    const auto router = backend.load_matrix({&router_source, 1}, Merge::concatenate);
    const auto up = backend.load_experts(std::array{stack, stack}, Merge::gated, kExperts);
    const auto down = backend.load_experts({&stack, 1}, Merge::concatenate, kExperts);
    const Tensor rows = data.tensor(random_values(size_t{kRows} * kWidth, 3), kWidth, DType::f32);
    std::vector<int32_t> chosen(size_t{2} * kRows);
    backend.moe({.input = rows,
                 .router = {router.get()},
                 .routing = {.experts = kExperts, .chosen = 2},
                 .up = {up.get()},
                 .down = {down.get()},
                 .output = rows,
                 .record_choices = chosen.data()});
    return chosen;
  };
  const auto reference = open_backend("reference");
  for (const WeightFormat& format :
       {WeightFormat::dense(DType::bf16), WeightFormat::affine(DType::bf16, 8, 64)})
    EXPECT_TRUE(choices(*backend_, format) == choices(*reference, format)) << format.name();
}

INSTANTIATE_TEST_SUITE_P(On, CpuKernels, testing::ValuesIn(kernel_sets("cpu")),
                         [](const auto& test) { return "cpu_" + test.param; });

}  // namespace
}  // namespace treadle
