#include <cmath>

#include "backend/adapters.h"
#include "support/devices.h"
#include "support/support.h"

namespace treadle {
namespace {

const WeightFormat kBf16 = WeightFormat::dense(DType::bf16);
const WeightFormat kFourBit = WeightFormat::affine(DType::bf16, 4, 64);

struct Segment {
  int rows;
  WeightFormat format;
};

struct Case {
  std::vector<Segment> segments;
  int inputs = 576;
  int rows = 3;
  int first_row = 0;  // Into one endless input, so that cases can share rows.
  Merge merge = Merge::concatenate;
  Norm::Kind norm = Norm::Kind::none;
  bool bias = false;
  Activation activation = Activation::none;
  bool accumulate = false;
  bool float_output = false;
  bool gather = false;
  float outlier = 1;
  float magnitude = 1;  // Of the inputs.
  float weight_magnitude = 1;
  bool adapters = false;
  Precision precision = Precision::usual;
};

std::unique_ptr<Matrix> load(Backend& backend, const Case& test) {
  std::vector<SharedSource> sources;
  sources.reserve(test.segments.size());
  for (const Segment& segment : test.segments) {
    const float deviation = test.weight_magnitude / std::sqrt(static_cast<float>(test.inputs));
    sources.push_back(
        random_matrix(segment.rows, test.inputs, segment.format, deviation, 7 + sources.size()));
  }
  return backend.load_matrix(sources, test.merge);
}

std::vector<float> run(Backend& backend, const Case& test) {
  DeviceData data(backend);
  const auto matrix = load(backend, test);
  const int outputs = matrix->outputs();
  std::vector<float> input =
      random_values(static_cast<size_t>(test.first_row + test.rows) * test.inputs, 1, 1, 0.25F);
  for (size_t i = 5; i < input.size(); i += test.inputs) input[i] *= test.outlier;

  for (float& value : input) value *= test.magnitude;

  const DType inner = backend.activation_type();
  const bool float_input = test.norm != Norm::Kind::none || test.precision >= Precision::beyond_bf16;
  LinearOp op{.matrix = matrix.get(),
              .activation = test.activation,
              .accumulate = test.accumulate,
              .precision = test.precision};
  op.input =
      data.tensor(input, test.inputs, float_input ? DType::f32 : inner).slice_rows(test.first_row, test.rows);
  if (test.norm != Norm::Kind::none) {
    op.norm = {test.norm, data.put(random_values(test.inputs, 2, 0.3F, 1)), nullptr, 1e-5F};
    if (test.norm == Norm::Kind::layer) op.norm.bias = data.put(random_values(test.inputs, 3, 0.3F));
  }
  if (test.bias) op.bias = data.put(random_values(static_cast<size_t>(outputs) * 2, 4));
  const int rows = test.gather ? 3 : test.rows;
  if (test.gather) op.input_rows = data.put(std::vector<int32_t>{test.rows - 1, 0, test.rows - 1});
  if (test.adapters) {
    std::vector<int> segment_rows;
    for (const Segment& segment : test.segments) segment_rows.push_back(segment.rows);
    op.lora = random_lora(data, segment_rows, test.inputs, 1, test.first_row, test.rows);
  }
  // One spare row shows a write beyond the end.
  const std::vector<float> before(static_cast<size_t>(rows + 1) * outputs, 0.5F);
  const Tensor whole =
      data.tensor(before, outputs, test.accumulate || test.float_output ? DType::f32 : inner);
  op.output = whole.slice_rows(0, rows);
  backend.linear(op);
  EXPECT_EQ(data.read(whole.slice_rows(rows, 1)), std::vector<float>(outputs, 0.5F));
  return data.read(op.output);
}

std::vector<WeightFormat> every_format() {
  std::vector<WeightFormat> formats;
  const DType types[] = {DType::bf16, DType::f16, DType::f32};
  for (const DType type : types) formats.push_back(WeightFormat::dense(type));
  int turn = 0;
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128})
      formats.push_back(WeightFormat::affine(types[turn++ % 3], bits, group));
    ++turn;
  }
  for (const DType type : types) formats.push_back(WeightFormat::affine(type, 4, 64));
  formats.insert(formats.end(), {WeightFormat::mxfp4(DType::bf16), WeightFormat::nvfp4(DType::f16),
                                 WeightFormat::mxfp8(DType::bf16), WeightFormat::scaled_fp8(128),
                                 WeightFormat::scaled_fp8(32), WeightFormat::scaled_fp4()});
  return formats;
}

class Linear : public testing::TestWithParam<TestDevice> {
 protected:
  void expect_matches_reference(const Case& test) {
    const std::vector<float> expected = run(*reference_, test);
    const size_t cols = expected.size() / (test.gather ? 3 : test.rows);
    const bool quantised = !test.segments.back().format.is_dense() || !test.segments[0].format.is_dense();
    // A single output can cancel to nothing, so such a matrix is judged over all of its rows together.
    EXPECT_LE(worst_row_error(run(*backend_, test), expected, cols == 1 ? expected.size() : cols),
              GetParam().bound(quantised))
        << test.rows << " rows, " << test.inputs << " inputs, " << cols << " outputs, "
        << test.segments[0].format.name();
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
  std::unique_ptr<Backend> reference_ = open_backend("reference");
};

TEST_P(Linear, EveryFormat) {
  for (const WeightFormat& format : every_format()) {
    for (const int rows : {1, 7, 70})
      expect_matches_reference({.segments = {{80, format}}, .inputs = 384, .rows = rows});
  }
}

TEST_P(Linear, AwkwardShapes) {
  for (const WeightFormat& format : {kBf16, kFourBit, WeightFormat::affine(DType::f16, 3, 32)}) {
    for (const int rows : {1, 2, 9, 17, 33, 65, 130}) {
      expect_matches_reference({.segments = {{17, format}}, .inputs = 576, .rows = rows});
      expect_matches_reference(
          {.segments = {{321, format}}, .inputs = 64, .rows = rows, .float_output = true});
    }
    expect_matches_reference({.segments = {{1, format}}, .inputs = 192, .rows = 17});
    for (const int rows : {1, 20}) {
      expect_matches_reference(
          {.segments = {{48, format}}, .inputs = 12288, .rows = rows, .accumulate = true});
      expect_matches_reference(
          {.segments = {{5003, format}}, .inputs = 128, .rows = rows, .float_output = true});
    }
    expect_matches_reference({.segments = {{272, format}}, .inputs = 320, .rows = 515});
  }
  for (const int rows : {1, 70}) {
    expect_matches_reference({.segments = {{40, kBf16}}, .inputs = 72, .rows = rows});
    expect_matches_reference(
        {.segments = {{40, WeightFormat::affine(DType::f16, 4, 32)}}, .inputs = 96, .rows = rows});
  }
}

// Enough outputs that each processor of a GPU takes several tiles at a time, and more than once.
TEST_P(Linear, ManyOutputs) {
  for (const WeightFormat& format : {kFourBit, WeightFormat::affine(DType::f16, 6, 32)}) {
    for (const int outputs : {6100, 16'500}) {
      for (const int rows : {1, 8, 13}) {
        expect_matches_reference(
            {.segments = {{outputs, format}}, .inputs = 1600, .rows = rows, .norm = Norm::Kind::rms});
      }
    }
  }
}

TEST_P(Linear, NormsBiasesActivationsAndResiduals) {
  for (const WeightFormat& format : {kBf16, kFourBit}) {
    for (const int rows : {1, 5, 70}) {
      const Case plain{.segments = {{136, format}}, .inputs = 192, .rows = rows};
      const auto check = [&](const auto& change) {
        Case test = plain;
        change(test);
        expect_matches_reference(test);
      };
      check([](Case& test) { test.norm = Norm::Kind::rms; });
      check([](Case& test) { test.accumulate = test.bias = true; });
      for (const Norm::Kind norm : {Norm::Kind::rms, Norm::Kind::layer}) {
        check([&](Case& test) {
          test.norm = norm;
          test.gather = test.float_output = true;
        });
      }
      for (const Activation activation : {Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
        for (const bool float_output : {false, true}) {
          check([&](Case& test) {
            test.norm = Norm::Kind::layer;
            test.bias = true;
            test.activation = activation;
            test.float_output = float_output;
          });
        }
        check([&](Case& test) {
          test.segments.push_back(test.segments[0]);
          test.merge = Merge::gated;
          test.bias = activation != Activation::silu;
          test.activation = activation;
        });
      }
    }
  }
}

TEST_P(Linear, LayerNormsOfAnyWidth) {
  for (const int inputs : {6, 100, 1152, 1280, 1284}) {
    for (const int rows : {1, 21})
      expect_matches_reference(
          {.segments = {{72, kBf16}}, .inputs = inputs, .rows = rows, .norm = Norm::Kind::layer});
  }
}

TEST_P(Linear, SegmentsKeepTheirOwnFormats) {
  const WeightFormat six = WeightFormat::affine(DType::bf16, 6, 32);
  for (const int rows : {1, 12, 70}) {
    expect_matches_reference({.segments = {{72, kFourBit}, {24, kBf16}, {40, six}},
                              .rows = rows,
                              .norm = Norm::Kind::rms,
                              .bias = true});
    expect_matches_reference(
        {.segments = {{72, kFourBit}, {8, kFourBit}, {24, kFourBit}}, .rows = rows, .bias = true});
    for (const WeightFormat& other : {six, kBf16}) {
      expect_matches_reference({.segments = {{136, kFourBit}, {136, other}},
                                .rows = rows,
                                .merge = Merge::gated,
                                .activation = Activation::silu});
    }
  }
}

TEST_P(Linear, EachRowHasItsOwnAdapter) {
  for (const WeightFormat& format : {kBf16, kFourBit}) {
    for (const int rows : {2, 9, 70}) {
      expect_matches_reference({.segments = {{72, format}, {24, format}, {40, format}},
                                .rows = rows,
                                .norm = Norm::Kind::rms,
                                .bias = true,
                                .adapters = true});
      expect_matches_reference({.segments = {{136, format}, {136, format}},
                                .rows = rows,
                                .merge = Merge::gated,
                                .activation = Activation::silu,
                                .adapters = true});
      expect_matches_reference(
          {.segments = {{136, format}}, .rows = rows, .accumulate = true, .adapters = true});
      expect_matches_reference({.segments = {{321, format}},
                                .rows = rows,
                                .norm = Norm::Kind::rms,
                                .float_output = true,
                                .gather = true,
                                .adapters = true});
    }
  }
}

// Rounding the normalised rows costs about 2e-3 in bfloat16 and 6e-3 in int8.
TEST_P(Linear, APreciseProductLosesNothingToRounding) {
  for (const WeightFormat& format :
       {kBf16, WeightFormat::mxfp4(DType::bf16), WeightFormat::mxfp8(DType::bf16)}) {
    for (const int rows : {1, 2, 3, 5, 8, 9, 17, 33, 150}) {
      for (const auto& [merge, norm] : {std::pair(Merge::concatenate, Norm::Kind::rms),
                                        {Merge::gated, Norm::Kind::rms},
                                        {Merge::gated, Norm::Kind::layer}}) {
        const Case test{.segments = {{136, format}, {136, format}},
                        .rows = rows,
                        .merge = merge,
                        .norm = norm,
                        .bias = true,
                        .activation = Activation::silu,
                        .float_output = true,
                        .precision = Precision::full};
        const std::vector<float> expected = run(*reference_, test);
        EXPECT_LE(worst_row_error(run(*backend_, test), expected, expected.size() / rows), 2e-4)
            << format.name() << ", " << rows << " rows";
      }
    }
  }
}

// Rounding the inputs to bfloat16 would cost 1.6e-3, and so would rounding the weights that codes stand for.
TEST_P(Linear, AProductBeyondBfloat16IsSoInEveryWidthOfCodesAndAtAnyMagnitude) {
  for (const int bits : {16, 2, 3, 4, 5, 6, 8}) {
    for (const int rows : {1, 2, 8, 9, 40, 100, 300}) {
      const Case test{.segments = {{264, bits == 16 ? kBf16 : WeightFormat::affine(DType::bf16, bits, 64)}},
                      .rows = rows,
                      .float_output = true,
                      .magnitude = rows % 2 == 0 ? 1e7F : 1e-7F,
                      .weight_magnitude = rows % 3 == 0 ? 1e-3F : 1e3F,
                      .precision = Precision::beyond_bf16};
      EXPECT_LE(worst_row_error(run(*backend_, test), run(*reference_, test), 264), 1e-3)
          << bits << " bits, " << rows << " rows";
    }
  }
}

TEST_P(Linear, APreciseProductTakesEveryFormat) {
  for (const WeightFormat& format : every_format()) {
    for (const int rows : {1, 7, 70}) {
      expect_matches_reference(
          {.segments = {{80, format}}, .inputs = 384, .rows = rows, .precision = Precision::beyond_bf16});
    }
  }
}

TEST_P(Linear, APreciseProductHasEveryEnding) {
  for (const int rows : {1, 3, 7, 20, 21, 130, 131}) {
    const Case plain{.segments = {{136, kFourBit}, {136, kFourBit}},
                     .inputs = 2560,
                     .rows = rows,
                     .norm = Norm::Kind::rms,
                     .precision = rows % 2 == 0 ? Precision::beyond_bf16 : Precision::full};
    std::vector<Case> endings(6, plain);
    endings[1].float_output = endings[5].float_output = true;
    endings[2].accumulate = true;
    endings[3].activation = endings[4].activation = endings[5].activation = Activation::gelu_tanh;
    endings[4].merge = endings[5].merge = Merge::gated;
    for (const Case& test : endings) expect_matches_reference(test);
  }
}

// The GPU's kernel for one row takes only affine codes. A row in company meets the kernels that are tested
// above.
TEST_P(Linear, ALonePreciseRowOfAnyWidthHasTheBitsOfOneInCompany) {
  const auto backend = GetParam().open(2, true);
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int inputs : {64, 4160, 8192, 12288, 12352}) {
      Case test{.segments = {{40, WeightFormat::affine(DType::bf16, bits, 64)}},
                .inputs = inputs,
                .rows = 3,
                .norm = std::array{Norm::Kind::rms, Norm::Kind::none, Norm::Kind::layer}[bits % 3],
                .float_output = true,
                .precision = Precision::full};
      const std::vector<float> all = run(*backend, test);
      test.rows = 1;
      EXPECT_TRUE(run(*backend, test) == std::vector(all.begin(), all.begin() + 40))
          << bits << " bits, " << inputs << " inputs";
    }
  }
}

TEST_P(Linear, PrecisionBeyondInt8IsAtLeastThatOfBfloat16AndLeavesFloatsAlone) {
  for (const int rows : {1, 3, 17, 150}) {
    Case test{.segments = {{136, WeightFormat::mxfp4(DType::bf16)}},
              .rows = rows,
              .norm = Norm::Kind::rms,
              .float_output = true,
              .precision = Precision::beyond_int8};
    const std::vector<float> expected = run(*reference_, test);
    EXPECT_LE(worst_row_error(run(*backend_, test), expected, 136), 3e-3) << rows << " rows";

    test.segments[0].format = kBf16;
    const std::vector<float> asked = run(*backend_, test);
    test.precision = Precision::usual;
    EXPECT_TRUE(asked == run(*backend_, test)) << rows << " rows";
  }
}

TEST_P(Linear, ARowOfAPreciseProductHasTheSameBitsInAnyCompany) {
  const auto backend = GetParam().open(2, true);
  Case test{.segments = {{136, kFourBit}, {40, kBf16}},
            .rows = 150,
            .norm = Norm::Kind::rms,
            .float_output = true,
            .precision = Precision::full};
  const std::vector<float> all = run(*backend, test);
  for (const auto& [first, rows] : {std::pair(0, 1), {63, 2}, {100, 5}, {7, 33}}) {
    test.first_row = first;
    test.rows = rows;
    const std::vector<float> some = run(*backend, test);
    EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin() + ptrdiff_t{176} * first))
        << rows << " rows";
  }
}

TEST_P(Linear, APreciseProductTakesMixedFormatsAndAdapters) {
  for (const int rows : {1, 9, 70}) {
    for (const bool adapters : {false, true}) {
      expect_matches_reference({.segments = {{72, kFourBit}, {25, kBf16}, {40, kFourBit}},
                                .rows = rows,
                                .norm = Norm::Kind::rms,
                                .accumulate = true,
                                .gather = rows == 9,
                                .adapters = adapters,
                                .precision = Precision::full});
    }
  }
}

TEST_P(Linear, AdaptersOfOtherRowsChangeNoBit) {
  const auto backend = GetParam().open(2, true);
  Case test{.segments = {{136, kFourBit}, {136, kFourBit}},
            .rows = 70,
            .merge = Merge::gated,
            .norm = Norm::Kind::rms,
            .activation = Activation::silu,
            .adapters = true};
  const std::vector<float> all = run(*backend, test);
  for (const int row : {3, 4, 5}) {
    test.first_row = row;
    test.rows = 1;
    test.adapters = adapter_of(row) >= 0;
    EXPECT_TRUE(run(*backend, test) ==
                std::vector<float>(all.begin() + row * 136L, all.begin() + (row + 1) * 136L))
        << row;
  }
}

TEST_P(Linear, EmbedsThroughAdapters) {
  const auto embed = [](Backend& backend) {
    DeviceData data(backend);
    const auto table = load(backend, {.segments = {{301, kFourBit}}, .inputs = 128});
    const EmbedOp op{.table = table.get(),
                     .ids = data.put(std::vector<int32_t>{300, 0, 17, 77}),
                     .scale = 2,
                     .output = data.tensor(std::vector<float>(4L * 128), 128, DType::f32),
                     .lora = random_lora(data, {301}, 128, 1, 0, 4)};
    backend.embed(op);
    return data.read(op.output);
  };
  EXPECT_LE(worst_row_error(embed(*backend_), embed(*reference_), 128), GetParam().bound(false));
}

TEST_P(Linear, SurvivesValuesBeyondFloat16) {
  for (const WeightFormat& format : {kBf16, WeightFormat::dense(DType::f16), kFourBit}) {
    for (const int rows : {1, 70}) {
      for (const Norm::Kind norm : {Norm::Kind::none, Norm::Kind::rms}) {
        expect_matches_reference(
            {.segments = {{64, format}}, .rows = rows, .norm = norm, .accumulate = true, .outlier = 0x1p20F});
      }
    }
  }
}

TEST_P(Linear, ARowsBitsDependOnNothingElse) {
  const auto many_threads = GetParam().open(3, true);
  const auto one_thread = GetParam().open(1, true);
  for (const WeightFormat& format :
       {kBf16, kFourBit, WeightFormat::affine(DType::f16, 8, 32), WeightFormat::affine(DType::f16, 5, 128)}) {
    Case test{.segments = {{136, format}, {136, format}},
              .inputs = 1152,
              .rows = 140,
              .merge = Merge::gated,
              .norm = Norm::Kind::rms,
              .activation = Activation::silu,
              .float_output = true};
    const std::vector<float> all = run(*many_threads, test);
    for (const int rows : {1, 2, 5, 16, 40}) {
      test.first_row = 3;
      test.rows = rows;
      const auto begin = all.begin() + 3L * 136;
      EXPECT_TRUE(run(*one_thread, test) == std::vector<float>(begin, begin + rows * 136L))
          << format.name() << ", " << rows << " rows";
    }
  }
}

// A GPU prepares a lone row in groups of 4,096 columns, and spreads the tiles of a pass over its lanes.
TEST_P(Linear, ALoneRowGetsTheBitsThatItGetsAmongOthers) {
  const auto backend = GetParam().open(2, true);
  for (const int bits : {2, 3, 4, 8}) {
    for (const auto& [outputs, inputs] : {std::pair{40, 4480}, {3300, 320}, {6100, 128}, {8200, 128}}) {
      for (const Norm::Kind norm : {Norm::Kind::none, Norm::Kind::rms}) {
        Case test{.segments = {{outputs, WeightFormat::affine(DType::bf16, bits, 64)}},
                  .inputs = inputs,
                  .norm = norm,
                  .float_output = true};
        std::vector<float> first = run(*backend, test);
        first.resize(outputs);
        test.rows = 1;
        EXPECT_TRUE(run(*backend, test) == first) << bits << " bits, " << outputs << " outputs";
      }
    }
  }
}

TEST_P(Linear, EmbedsTheRowsOfEveryFormat) {
  for (const WeightFormat& format : every_format()) {
    const SharedSource source = random_matrix(301, 384, format, 1, 5);
    RowBlock block;
    source->read(0, 301, block);
    std::vector<float> expected(4L * 384);
    int row = 0;
    for (const int id : {300, 0, 17, 77}) block.decode_row(id, &expected[384L * row++]);
    for (float& value : expected) value = value * 2 * 2;

    DeviceData data(*backend_);
    const auto table = backend_->load_matrix({&source, 1}, Merge::concatenate);
    EmbedOp op{.table = table.get(),
               .ids = data.put(std::vector<int32_t>{300, 0, ~1, 77}),
               .sampled = data.put(std::vector<int32_t>{3, 17}),
               .scale = 2,
               .output = data.tensor(std::vector<float>(expected.size(), NAN), 384, DType::f32)};
    backend_->embed(op);
    op.accumulate = true;
    backend_->embed(op);
    EXPECT_LE(worst_row_error(data.read(op.output), expected, 384), GetParam().bound(false)) << format.name();
  }
}

TEST_P(Linear, WeightsStayPackedAndAreCounted) {
  const size_t before = backend_->allocated_bytes();
  const SharedSource source = random_matrix(8192, 4096, WeightFormat::affine(DType::bf16, 3, 64), 1, 5);
  auto matrix = backend_->load_matrix({&source, 1}, Merge::concatenate);
  const size_t loaded = backend_->allocated_bytes();
  matrix.reset();
  EXPECT_GE(loaded - before, source->bytes());
  EXPECT_LE(loaded - backend_->allocated_bytes(), source->bytes() * 11 / 10);
}

TEST_P(Linear, RunningOutOfMemoryLeavesTheBackEndUsable) {
  EXPECT_TRUE(fails_with([&] { backend_->allocate(size_t{1} << 56); }, {"out of", "memory"}));
  expect_matches_reference({.segments = {{64, kBf16}}});
}

TEST_P(Linear, AReplayReadsNewContents) {
  DeviceData data(*backend_);
  const auto matrix = load(*backend_, {.segments = {{64, kFourBit}}});
  const Tensor input = data.tensor(random_values(576, 0), 576, DType::f32);
  const LinearOp op{
      .input = input, .matrix = matrix.get(), .output = data.tensor(std::vector<float>(64), 64, DType::f32)};
  for (int round = 0; round < 4; ++round) {
    backend_->upload(input.data, random_values(576, round).data(), 576 * sizeof(float));
    backend_->replay({.owner = this, .rows = 1}, [&] { backend_->linear(op); });
    const std::vector<float> replayed = data.read(op.output);
    backend_->linear(op);
    EXPECT_EQ(replayed, data.read(op.output));
  }
  backend_->forget(this);
}

TREADLE_ON_EVERY_DEVICE(Linear);

}  // namespace
}  // namespace treadle
