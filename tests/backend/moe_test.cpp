#include <algorithm>

#include "backend/adapters.h"
#include "backend/reference/ops.h"
#include "backend/sequences.h"

namespace treadle {
namespace {

const WeightFormat kBf16 = WeightFormat::dense(DType::bf16);
const WeightFormat kFourBit = WeightFormat::affine(DType::bf16, 4, 64);
const WeightFormat kEightBit = WeightFormat::affine(DType::bf16, 8, 64);

struct Case {
  Routing routing{.experts = 12, .chosen = 3, .normalize = true};
  WeightFormat format = kFourBit;
  WeightFormat other_format = kEightBit;  // Of the router and the shared expert.
  int width = 192;
  int inner = 64;
  int shared_inner = 0;
  bool shared_gate = false;
  Activation activation = Activation::silu;
  bool biases = false;
  bool routing_vectors = false;
  bool router_norm = false;  // And an output apart from the input, as in Gemma 4.
  bool adapters = false;
  int first_row = 0;
};

/// Several warps of a GPU share each sum, and a few rows seldom share an expert.
const Case kWideExperts{.routing = {.experts = 20, .chosen = 2}, .width = 1600, .inner = 576, .biases = true};

struct Result {
  std::vector<float> output;
  std::vector<int32_t> choices;
};

class Builder {
 public:
  Builder(Backend& backend, const Case& test, int rows)
      : data(backend), backend_(backend), test_(test), rows_(rows) {}

  Projection projection(int segments, int outputs, int inputs, const WeightFormat& format, int experts = 0) {
    const int stacked = std::max(experts, 1);
    std::vector<SharedSource> sources(segments);
    for (SharedSource& source : sources)
      source = random_matrix(stacked * outputs, inputs, format, 1 / std::sqrt(static_cast<float>(inputs)),
                             ++seed_);
    const Merge merge = segments == 2 ? Merge::gated : Merge::concatenate;
    matrices_.push_back(experts > 0 ? backend_.load_experts(sources, merge, experts)
                                    : backend_.load_matrix(sources, merge));
    Projection result{matrices_.back().get()};
    if (test_.biases)
      result.bias = data.put(random_values(static_cast<size_t>(segments) * stacked * outputs, ++seed_, 0.5F));
    if (test_.adapters)
      result.lora =
          random_lora(data, std::vector(segments, outputs), inputs, stacked, test_.first_row, rows_);
    return result;
  }

  DeviceData data;

 private:
  Backend& backend_;
  const Case& test_;
  int rows_;
  uint64_t seed_ = 0;
  std::vector<std::unique_ptr<Matrix>> matrices_;
};

Result run(Backend& backend, const Case& test, int rows, const std::vector<int32_t>& forced = {}) {
  Builder build(backend, test, rows);
  DeviceData& data = build.data;
  const int experts = test.routing.experts;
  // The input is small beside the result, so that the residual hides no error.
  const std::vector<float> input =
      random_values(static_cast<size_t>(test.first_row + rows) * test.width, 1, 1.0F / 32);
  MoeOp op{.input = data.tensor(input, test.width, DType::f32).slice_rows(test.first_row, rows),
           .norm = random_rms_norm(data, test.width, 2),
           .router = build.projection(1, experts, test.width, test.other_format),
           .routing = test.routing,
           .up = build.projection(2, test.inner, test.width, test.format, experts),
           .down = build.projection(1, test.width, test.inner, test.format, experts),
           .activation = test.activation,
           .limit = 1.5F,
           .accumulate = !test.router_norm};
  op.output = op.accumulate ? op.input
                            : data.tensor(std::vector<float>(static_cast<size_t>(rows) * test.width, NAN),
                                          test.width, DType::f32);
  if (test.router_norm) op.router_norm = random_rms_norm(data, test.width, 3);
  if (test.routing_vectors) {
    op.routing.selection_bias = data.put(random_values(experts, 4, 0.1F));
    op.routing.expert_scales = data.put(random_values(experts, 5, 0.2F, 1));
  }
  if (test.shared_inner > 0) {
    op.shared_up = build.projection(2, test.shared_inner, test.width, test.other_format);
    op.shared_down = build.projection(1, test.width, test.shared_inner, test.other_format);
  }
  if (test.shared_gate) op.shared_gate = build.projection(1, 1, test.width, test.other_format);

  Result result{.choices = std::vector<int32_t>(static_cast<size_t>(rows) * test.routing.chosen)};
  op.record_choices = data.put(result.choices);
  if (!forced.empty()) op.forced_choices = data.put(forced);
  backend.moe(op);
  result.output = data.read(op.output);
  backend.download(result.choices.data(), op.record_choices, result.choices.size() * sizeof(int32_t));
  return result;
}

std::map<int, float> route(const Routing& routing, const std::vector<float>& logits) {
  std::map<int, float> weights;
  for (const auto [expert, weight] : reference::route(routing, logits, nullptr))
    weights[expert] = std::round(weight * 1000) / 1000;
  return weights;
}

TEST(RoutingRules, BiasAndGroupsSwayTheChoiceButNotTheWeights) {
  using Weights = std::map<int, float>;
  const std::vector<float> logits = {std::log(0.4F), std::log(0.05F), std::log(0.3F), std::log(0.25F)};
  EXPECT_EQ(route({.experts = 4, .chosen = 2}, logits), (Weights{{0, 0.4F}, {2, 0.3F}}));
  EXPECT_EQ(route({.experts = 4, .chosen = 2, .groups = 2}, logits), (Weights{{2, 0.3F}, {3, 0.25F}}));
  const float bias[] = {0, 1, 0, 0};
  EXPECT_EQ(route({.experts = 4, .chosen = 2, .selection_bias = bias, .normalize = true, .scale = 9}, logits),
            (Weights{{0, 8.0F}, {1, 1.0F}}));
  EXPECT_EQ(route({.experts = 3, .chosen = 2, .score = Routing::Score::sigmoid}, {0, 0, 0}),
            (Weights{{0, 0.5F}, {1, 0.5F}}));
}

class Moe : public testing::TestWithParam<TestDevice> {
 protected:
  void expect_matches_reference(const Case& test) {
    for (const int rows : {1, 7, 40, 150}) {
      const Result expected = run(*reference_, test, rows);
      EXPECT_LE(
          worst_row_error(run(*backend_, test, rows, expected.choices).output, expected.output, test.width),
          GetParam().bound(!test.format.is_dense()))
          << rows << " rows of " << test.format.name();
    }
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
  std::unique_ptr<Backend> reference_ = open_backend("reference");
};

TEST_P(Moe, Formats) {
  expect_matches_reference({.format = kBf16, .other_format = kBf16, .width = 136, .inner = 40});
  expect_matches_reference({.width = 576, .inner = 192});
  expect_matches_reference(kWideExperts);
  expect_matches_reference(
      {.format = WeightFormat::affine(DType::f16, 3, 32), .other_format = kBf16, .inner = 96});
  expect_matches_reference({.format = WeightFormat::scaled_fp8(128), .width = 128, .inner = 128});
  expect_matches_reference({.format = WeightFormat::nvfp4(DType::bf16)});
}

TEST_P(Moe, Variants) {
  expect_matches_reference({.format = WeightFormat::mxfp4(DType::bf16),
                            .inner = 96,
                            .activation = Activation::clamped_swiglu,
                            .biases = true});
  expect_matches_reference(
      {.activation = Activation::gelu_tanh, .routing_vectors = true, .router_norm = true});
  expect_matches_reference({.shared_inner = 128});
  expect_matches_reference({.other_format = kFourBit, .shared_inner = 64, .shared_gate = true});
  expect_matches_reference(
      {.routing = {.experts = 260, .chosen = 10, .score = Routing::Score::sigmoid, .scale = 2.5F},
       .width = 64});
  expect_matches_reference({.routing = {.experts = 2, .chosen = 1}});
  expect_matches_reference({.shared_inner = 64, .shared_gate = true, .adapters = true});
}

TEST_P(Moe, RoutersChooseAsTheReferenceDoesButForNearTies) {
  const Routing routings[] = {
      {.experts = 12, .chosen = 3},
      {.experts = 260, .chosen = 10, .score = Routing::Score::sigmoid},
      {.experts = 32, .chosen = 4, .score = Routing::Score::sigmoid, .groups = 4, .chosen_groups = 2}};
  for (const Routing& routing : routings) {
    for (const int rows : {1, 200}) {
      const Case test{.routing = routing,
                      .other_format = kBf16,
                      .width = 64,
                      .biases = true,
                      .routing_vectors = routing.groups > 1};
      const std::vector<int32_t> actual = run(*backend_, test, rows).choices;
      const std::vector<int32_t> expected = run(*reference_, test, rows).choices;
      size_t differing = 0;
      for (size_t slot = 0; slot < actual.size(); ++slot) {
        const auto row = std::span(expected).subspan(slot - slot % routing.chosen, routing.chosen);
        differing += std::ranges::count(row, actual[slot]) == 0 ? 1 : 0;
      }
      EXPECT_LE(differing, actual.size() / 50) << routing.experts << " experts, " << rows << " rows";
    }
  }
}

TEST_P(Moe, ARowsBitsDependOnNothingElse) {
  const auto many_threads = GetParam().open(3, true);
  const auto one_thread = GetParam().open(1, true);
  for (Case test : {Case{.shared_inner = 64, .shared_gate = true}, Case{.format = kBf16, .adapters = true},
                    kWideExperts}) {
    const std::vector<float> all = run(*many_threads, test, 150).output;
    test.first_row = 4;
    for (const int rows : {1, 5, 40}) {
      const auto begin = all.begin() + 4L * test.width;
      EXPECT_TRUE(run(*one_thread, test, rows).output ==
                  std::vector<float>(begin, begin + static_cast<ptrdiff_t>(rows) * test.width))
          << rows << " rows";
    }
  }
}

TREADLE_ON_EVERY_DEVICE(Moe);

}  // namespace
}  // namespace treadle
