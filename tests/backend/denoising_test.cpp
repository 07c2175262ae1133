#include "backend/reference/denoising.h"

#include <algorithm>
#include <cmath>

#include "backend/denoising_ops.h"
#include "backend/reference/ops.h"
#include "core/philox.h"
#include "support/devices.h"

namespace treadle {
namespace {

using State = Cell::State;
constexpr int32_t kProposed = 9;

class Denoising : public testing::TestWithParam<TestDevice> {
 protected:
  template <typename T>
  std::vector<T> read(const T* values, size_t count) {
    std::vector<T> result(count);
    backend_->download(result.data(), values, count * sizeof(T));
    return result;
  }

  std::vector<Cell> select(const std::vector<Cell>& cells, const std::vector<float>& confidences,
                           const Selection& selection) {
    Cell* after = data_.put(std::vector<Cell>(cells.size()));
    ops_.select({static_cast<int>(cells.size()), data_.put(cells),
                 data_.put(std::vector(cells.size(), kProposed)), data_.put(confidences), selection, after});
    return read(after, cells.size());
  }

  /// An x for each cell that took its proposal.
  static std::string picture(const std::vector<Cell>& cells) {
    std::string marks;
    for (const Cell& cell : cells)
      marks += cell.token == kProposed && cell.state == State::filled ? 'x' : '.';
    return marks;
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
  DenoisingOps& ops_ = backend_->ops<DenoisingOps>();
  DeviceData data_{*backend_};
};

TEST_P(Denoising, AssessmentMatchesTheReference) {
  constexpr int kRows = 5;
  constexpr float kTemperature = 0.6F;
  for (const int size : {1, 17, 576, 9001, 262144}) {
    SCOPED_TRACE(size);
    std::vector<float> logits = random_values(size_t{kRows} * size, size, 3);
    const auto row_of = [&](size_t row) { return std::span(logits).subspan(row * size, size); };
    row_of(1)[size / 2] = 25;                     // All but settled.
    row_of(2)[size / 3] = row_of(2).back() = 30;  // A tie.
    std::ranges::fill(row_of(3), -2.0F);
    std::ranges::fill(row_of(4).subspan(1, size / 2), -INFINITY);
    const std::vector<int32_t> proposals = {size - 1, size / 2, size - 1, 0, 0};
    std::vector<float> confidences(kRows);
    std::vector<Cell> cells(kRows, {3, State::filled});
    const AssessOp op{data_.tensor(logits, size, DType::f32), kTemperature, data_.put(proposals),
                      data_.put(confidences), data_.put(cells)};
    ops_.assess(op);
    reference::Denoising().assess({{logits.data(), DType::f32, kRows, size, size},
                                   kTemperature,
                                   proposals.data(),
                                   confidences.data(),
                                   cells.data()});

    EXPECT_LE(worst_row_error(data_.read(op.logits), logits, size), 1e-4);
    EXPECT_LE(worst_row_error(read(op.confidences, kRows), confidences, 1), 1e-4);
    const std::vector<Cell> actual = read(op.cells, kRows);
    for (int row = 0; row < kRows; ++row) {
      EXPECT_EQ(actual[row].likeliest, cells[row].likeliest) << row;
      EXPECT_NEAR(actual[row].entropy, cells[row].entropy, 1e-6 + 1e-4 * cells[row].entropy) << row;
      EXPECT_TRUE(actual[row].token == 3 && actual[row].state == State::filled);
    }
    EXPECT_EQ(actual[2].likeliest, size / 3);
    EXPECT_NEAR(actual[3].entropy, std::log(size), 1e-4);
  }
}

TEST_P(Denoising, EachRulePicksItsCells) {
  const std::vector<float> confidences = {0.5F, 0.99F, 0.7F, 0.99F, 0.9F, 0.7F, 0.6F, 0.1F};
  std::vector<Cell> cells;
  for (const float entropy : {0.25F, 0.0F, 0.5F, 0.0F, 1.0F, 0.25F, 0.0F, 2.0F})
    cells.push_back({.entropy = entropy});
  cells[1].state = State::fixed;
  cells[3].state = cells[6].state = State::filled;
  const auto picks = [&](const Selection& selection) {
    return picture(select(cells, confidences, selection));
  };
  EXPECT_EQ(picks({.bound = 0.7F}), "..x.xx..");
  EXPECT_EQ(picks({.bound = 1}), "....x...");
  EXPECT_EQ(picks({.bound = 1, .least = 4}), "x.x.xx..");
  EXPECT_EQ(picks({.bound = 0, .most = 2}), "..x.x...");
  EXPECT_EQ(picks({.bound = 1, .editing_bound = 0.6F}), "...xx...");
  EXPECT_EQ(picks({.bound = 1, .lenient_bound = 0.45F, .leniency = 1}), "..x.x...");
  EXPECT_EQ(picks({.bound = 1, .lenient_bound = 0.45F, .leniency = 3}), "x.x.xx..");
  EXPECT_EQ(picks({.bound = 1, .lenient_bound = 0.6F, .leniency = 3}), "..x.xx..");
  EXPECT_EQ(picks({.test = Selection::Test::joint_confidence, .bound = 0.5F}), "..x.x...");
  EXPECT_EQ(picks({.test = Selection::Test::entropy, .bound = 0.1F}), "x.......");
  EXPECT_EQ(picks({.test = Selection::Test::entropy, .bound = 0.5F}), "x.x..x..");
}

TEST_P(Denoising, SelectionMatchesTheReferenceWithManyTies) {
  const Selection selections[] = {{.bound = 0.5F, .most = 100, .editing_bound = 0.75F},
                                  {.bound = 2, .least = 5},
                                  {.bound = 2, .lenient_bound = 0.3F, .leniency = 9},
                                  {.test = Selection::Test::joint_confidence, .bound = 0.01F},
                                  {.test = Selection::Test::entropy, .bound = 7}};
  for (const int length : {1, 17, 129, kMaxBlockLength}) {
    std::vector<Cell> cells;
    std::vector<float> confidences;
    for (int index = 0; index < length; ++index) {
      const auto share = [&](uint32_t stream) {
        return static_cast<float>(philox(length, index, stream) % 65) / 64;
      };
      cells.push_back({0, static_cast<State>(philox(length, index, 0) % 4 % 3), index, share(1)});
      confidences.push_back(share(2));
    }
    const std::vector proposals(length, kProposed);
    for (const Selection& selection : selections) {
      std::vector<Cell> expected(length);
      reference::Denoising().select(
          {length, cells.data(), proposals.data(), confidences.data(), selection, expected.data()});
      const std::vector<Cell> actual = select(cells, confidences, selection);
      EXPECT_EQ(picture(actual), picture(expected)) << "rule " << &selection - selections;
      EXPECT_TRUE(std::ranges::equal(actual, expected, {}, &Cell::state, &Cell::state));
      EXPECT_TRUE(std::ranges::equal(actual, cells, {}, &Cell::likeliest, &Cell::likeliest));
    }
  }
}

TEST_P(Denoising, SamplingGivesTheChanceOfEachToken) {
  const std::vector<SampleRow> rows = {{},
                                       {.temperature = 0.7F, .seed = 1},
                                       {.temperature = 1.5F, .top_k = 1},
                                       {.temperature = 1, .top_k = 20, .seed = 2},
                                       {.temperature = 1, .top_p = 0.6F, .seed = 3},
                                       {.temperature = 1, .min_p = 0.2F, .seed = 4}};
  for (const int size : {1, 17, 9001, 157184}) {
    const std::vector<float> logits = random_values(rows.size() * size, size, 3);
    const SampleOp op{.logits = data_.tensor(logits, size, DType::f32),
                      .rows = rows,
                      .tokens = data_.put(std::vector<int32_t>(rows.size())),
                      .chances = data_.put(std::vector<float>(rows.size()))};
    backend_->sample(op);
    const std::vector<int32_t> tokens = read(op.tokens, rows.size());
    const std::vector<float> chances = read(op.chances, rows.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      const SampleRow settings = rows[row].temperature == 0 ? SampleRow{.temperature = 1} : rows[row];
      const double expected =
          reference::token_probabilities(std::span(logits).subspan(row * size, size), settings)
              .at(tokens[row]);
      EXPECT_NEAR(chances[row], expected, 1e-3 * expected) << "row " << row << " of " << size;
    }
    EXPECT_EQ(data_.read(op.logits), logits);  // They are assessed next.
  }
}

TREADLE_ON_EVERY_DEVICE(Denoising);

}  // namespace
}  // namespace treadle
