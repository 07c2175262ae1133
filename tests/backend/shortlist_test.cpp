#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/shortlist_ops.h"
#include "support/devices.h"

namespace treadle {
namespace {

class Shortlists : public testing::TestWithParam<TestDevice> {
 protected:
  std::unique_ptr<Backend> backend_ = GetParam().open();
  ShortlistOps& ops_ = backend_->ops<ShortlistOps>();
  DeviceData data_{*backend_};
};

TEST_P(Shortlists, ListTheBestClustersInOrder) {
  constexpr int kClusters = 70;
  constexpr int kSize = 37;
  std::vector<int32_t> members(size_t{kClusters} * kSize);
  std::iota(members.rbegin(), members.rend(), 0);
  std::vector<float> scores(kClusters, -1);
  scores[69] = 3;
  scores[5] = scores[40] = 2;
  scores[1] = NAN;
  scores.resize(size_t{2} * kClusters, NAN);

  std::vector<int32_t> expected;
  for (const ptrdiff_t cluster : {69, 5, 40, 0, 0, 1, 2, 3})
    std::copy_n(members.begin() + cluster * kSize, kSize, std::back_inserter(expected));
  std::vector<int32_t> actual(expected.size());
  int32_t* tokens = data_.put(actual);
  ops_.list({data_.tensor(scores, kClusters, DType::f32), 4, kSize, data_.put(members), tokens});
  backend_->download(actual.data(), tokens, actual.size() * sizeof(int32_t));
  EXPECT_EQ(actual, expected);
}

TEST_P(Shortlists, ScoreListedTokensAndPutTheOthersBelow) {
  constexpr size_t kRows = 3;
  constexpr size_t kWidth = 50;
  constexpr size_t kListed = 301;
  constexpr size_t kVocabulary = 9001;
  const std::vector<float> input = random_values(kRows * kWidth, 1);
  const std::vector<float> vectors = random_values(kRows * kListed * kWidth, 2);
  std::vector<int32_t> tokens;
  std::vector<float> expected;
  for (size_t row = 0; row < kRows; ++row) {
    std::vector<float> logits(kVocabulary, INFINITY);
    for (size_t index = row * kListed; index < (row + 1) * kListed; ++index) {
      tokens.push_back(static_cast<int32_t>(index * 997 % kVocabulary));
      const float* own = input.data() + row * kWidth;
      logits[tokens.back()] = std::inner_product(own, own + kWidth, &vectors[index * kWidth], 0.0F);
    }
    std::ranges::replace_copy(logits, std::back_inserter(expected), INFINITY, std::ranges::min(logits) - 1);
  }
  const auto floats = [&](const std::vector<float>& values, int cols) {
    return data_.tensor(values, cols, DType::f32);
  };
  const Tensor logits = floats(std::vector<float>(expected.size()), kVocabulary);
  ops_.score({floats(input, kWidth), data_.put(tokens), floats(vectors, kWidth),
              floats(std::vector<float>(tokens.size()), kListed), logits});
  EXPECT_LE(worst_row_error(data_.read(logits), expected, kVocabulary), 1e-5);
}

TREADLE_ON_EVERY_DEVICE(Shortlists);

}  // namespace
}  // namespace treadle
