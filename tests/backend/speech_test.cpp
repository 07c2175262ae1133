#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "backend/speech_rows.h"
#include "support/devices.h"

namespace treadle {
namespace {

constexpr SpeechAlphabet kAlphabet{.codes = 3, .code_values = 4096, .first_frame_token = 100, .end_token = 7};

TEST(SpeechDraws, ComeFromPhiloxByFrameAndStream) {
  const auto first_word = [](uint64_t seed, uint32_t stream, uint32_t frame) {
    return philox(seed, frame, 0, stream) >> 32;
  };
  EXPECT_EQ(first_word(0, 0, 0), 0x6627e8d5);
  EXPECT_EQ(first_word(0, 1, 0), 0x844515e1);
  EXPECT_EQ(first_word(0, 2, 1), 0x78130eff);
  EXPECT_EQ(first_word(42, 10, 7), 0xc0304bf1);
  EXPECT_FLOAT_EQ(speech_uniform(42, 7, 10), 0xc0304bf1 * 0x1p-32F);
}

/// The rule in its plainest form.
int expected_draw(std::span<const float> logits, const DrawRule& rule, double uniform) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return logits[index]; });
  std::vector<double> running;
  for (double sum = 0; const int index : order)
    running.push_back(sum += std::exp((double{logits[index]} - logits[order[0]]) / rule.temperature));
  const double all = running.back();
  if (rule.top_k > 0) running.resize(std::min<size_t>(rule.top_k, running.size()));
  while (running.size() > 1 && running.back() > rule.top_p * all) running.pop_back();
  return order[std::ranges::lower_bound(running, uniform * running.back()) - running.begin()];
}

class SpeechOpsTest : public testing::TestWithParam<TestDevice> {
 protected:
  SpeechBatch unpack(const std::vector<SpeechRecord>& records, const SpeechAlphabet& alphabet = kAlphabet) {
    const int rows = static_cast<int>(records.size());
    const SpeechBatch batch{
        alphabet,
        data_.put(records),
        {data_.put(std::vector<int32_t>(records.size() * SpeechIds::arrays(alphabet.codes))), rows}};
    ops_.unpack(batch);
    return batch;
  }

  /// Draws the first codes of a frame for each record, with the same logits for every one.
  std::vector<SpeechRow> draw(std::vector<SpeechRecord> records,
                              const std::vector<std::vector<float>>& logits,
                              const SpeechAlphabet& alphabet = kAlphabet) {
    SpeechRow* drawn = data_.put(std::vector<SpeechRow>(records.size()));
    for (size_t row = 0; row < records.size(); ++row) records[row].drawn = drawn + row;
    const SpeechBatch batch = unpack(records, alphabet);
    for (int code = 0; code < std::ssize(logits); ++code) {
      std::vector<float> all;
      for (size_t row = 0; row < records.size(); ++row)
        all.insert(all.end(), logits[code].begin(), logits[code].end());
      ops_.draw({batch, code, data_.tensor(all, alphabet.candidates(code), DType::f32)});
    }
    return read(drawn, records.size());
  }

  template <typename T>
  std::vector<T> read(const T* source, size_t count) {
    std::vector<T> values(count);
    backend_->download(values.data(), source, count * sizeof(T));
    return values;
  }

  /// One candidate far above the rest, and a second above the others.
  static std::vector<float> peaked(int code, int best, int second) {
    std::vector<float> logits(kAlphabet.candidates(code), -30);
    logits[best] = 0;
    logits[second] = -1;
    return logits;
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
  SpeechOps& ops_ = backend_->ops<SpeechOps>();
  DeviceData data_{*backend_};
};

TEST_P(SpeechOpsTest, DrawsByTheRule) {
  for (const int values : {4096, 96, 17}) {
    const SpeechAlphabet alphabet{3, values, 100, 7};
    // Being exact in bfloat16, many of these are tied.
    std::vector logits = {random_values(values + 1, 1, 3), random_values(values, 2, 3),
                          random_values(values, 3, 5)};
    logits[0][0] = -20;
    std::vector<SpeechRecord> records;
    for (const DrawRule rule : {DrawRule{},
                                {0.7F, 5, 1},
                                {1e-5F, 30, 0.9F},
                                {1, 0, 0.5F},
                                {1, 0, 1},
                                {2, 5000, 0},
                                {9, 32, 1},
                                {9, 300, 0.9F}}) {
      for (uint32_t frame = 0; frame < 6; ++frame)
        records.push_back({.rule = rule, .seed = records.size() << 30, .frame = frame});
    }
    const std::vector<SpeechRow> rows = draw(records, logits, alphabet);
    for (size_t row = 0; row < rows.size(); ++row) {
      const auto expected = [&](int code, uint32_t stream) {
        return expected_draw(logits[code], records[row].rule,
                             speech_uniform(records[row].seed, records[row].frame, stream));
      };
      const int first = expected(0, 0) - 1;
      EXPECT_EQ(rows[row], (SpeechRow{100 + first, {first, expected(1, 2), expected(2, 3)}}))
          << values << " " << row;
    }
  }
}

TEST_P(SpeechOpsTest, KeepsTheLowestIndicesOfEqualLogits) {
  std::vector<SpeechRecord> records(40, {.rule = {1, 3, 1}, .may_end = false});
  for (uint32_t frame = 0; frame < records.size(); ++frame) records[frame].frame = frame;
  std::set<int> drawn;
  for (const SpeechRow& row : draw(records, {std::vector<float>(kAlphabet.candidates(0))}))
    drawn.insert(row.codes[0]);
  EXPECT_EQ(drawn, (std::set{0, 1, 2}));
}

TEST_P(SpeechOpsTest, DropsTheCandidateThatCrossesTopP) {
  // Their shares are 0.73 and 0.27, and top-p does not count the best two alone.
  std::vector<SpeechRecord> records(40, {.rule = {1, 2, 0.9F}});
  for (uint32_t frame = 0; frame < records.size(); ++frame) records[frame].frame = frame;
  std::vector<float> logits = peaked(0, 5, 9);
  for (const SpeechRow& row : draw(records, {logits})) EXPECT_EQ(row.codes[0], 4);
  logits[11] = logits[12] = -1.1F;
  EXPECT_TRUE(
      std::ranges::any_of(draw(records, {logits}), [](const SpeechRow& row) { return row.codes[0] == 8; }));
}

TEST_P(SpeechOpsTest, DrawsARepeatAgainWhateverTheSettings) {
  const std::vector<float> logits = random_values(kAlphabet.candidates(0), 4);
  const int best = static_cast<int>(std::ranges::max_element(logits) - logits.begin()) - 1;
  std::vector<SpeechRecord> records(4, {.rule = {1e-5F, 1, 1}, .seed = 3, .frame = 2});
  records[1].row.token = 100 + best;
  records[2].earlier_tokens.back() = 100 + best;
  records[3].pending = data_.put(std::vector{records[1].row});
  const int again = expected_draw(logits, {1, 30, 0.95F}, speech_uniform(3, 2, 1)) - 1;
  ASSERT_NE(again, best);
  const std::vector<SpeechRow> rows = draw(records, {logits});
  for (int row = 0; row < 4; ++row) EXPECT_EQ(rows[row].codes[0], row == 0 ? best : again);
}

TEST_P(SpeechOpsTest, EndsUnlessForbiddenOrForced) {
  std::vector<SpeechRecord> records(3, {.rule = {1, 1, 1}});
  records[0].row.token = kAlphabet.end_token;
  records[1].may_end = false;
  records[2].forced = true;
  records[2].next = {140, {40, 41, 42}};
  records[2].logits = data_.put(std::vector<float>(kAlphabet.first_candidate(3)));
  const std::vector logits = {peaked(0, 0, 4096), peaked(1, 4095, 1), peaked(2, 2, 3)};
  EXPECT_EQ(draw(records, logits), (std::vector<SpeechRow>{{7}, {4195, {4095, 4095, 2}}, records[2].next}));
  for (int code = 0; code < 3; ++code)
    EXPECT_EQ(read(records[2].logits + kAlphabet.first_candidate(code), logits[code].size()), logits[code]);
}

TEST_P(SpeechOpsTest, MarksLogitsThatAreNotFinite) {
  for (int code = 0; code < 2; ++code) {
    std::vector logits = {peaked(0, 1, 2), peaked(1, 1, 2), peaked(2, 1, 2)};
    logits[code][900] = code == 0 ? NAN : INFINITY;
    EXPECT_EQ(draw({{}}, logits)[0].token, SpeechRow::kBroken);
  }
}

TEST_P(SpeechOpsTest, UnpacksKnownAndPendingRows) {
  const SpeechRow frame{105, {5, 6, 7}};
  const SpeechIds ids =
      unpack({{.row = {9}, .next = frame}, {.pending = data_.put(std::vector{frame}), .next = {9}}}).ids;
  using Pair = std::vector<int32_t>;
  EXPECT_EQ(read(ids.tokens(), 2), (Pair{9, 105}));
  EXPECT_EQ(read(ids.is_frame(), 2), (Pair{0, 1}));
  EXPECT_EQ(read(ids.next_is_frame(), 2), (Pair{1, 0}));
  EXPECT_EQ(read(ids.picks(), 2), (Pair{0, 3}));
  EXPECT_EQ(read(ids.table_rows(2), 2), (Pair{8192, 8199}));
  EXPECT_EQ(read(ids.next_codes(1), 2), (Pair{6, 0}));
}

TEST_P(SpeechOpsTest, JoinsAsTheReferenceDoes) {
  const SpeechRow frame{100};
  const std::vector<SpeechRecord> records = {
      {}, {.row = frame}, {.next = frame}, {.row = frame, .next = frame}};
  const auto joined = [&](Backend& backend, size_t width, bool own_codes) {
    DeviceData data(backend);
    const auto rows = [&](uint64_t seed) {
      return data.tensor(random_values(4 * width, seed, 3), static_cast<int>(width), DType::f32);
    };
    const auto norm = [&](uint64_t seed) {
      return Norm{Norm::Kind::rms, data.put(random_values(width, seed, 0.3F, 1)), nullptr, 0.1F};
    };
    const SpeechBatch batch{kAlphabet, data.put(records), {data.put(std::vector<int32_t>(64)), 4}};
    const JoinOp op{
        batch.ids,
        rows(1),
        own_codes ? rows(2) : Tensor{},
        rows(3),
        norm(4),
        norm(5),
        norm(6),
        data.tensor(std::vector<float>(8 * width), static_cast<int>(2 * width), backend.activation_type())};
    backend.ops<SpeechOps>().unpack(batch);
    backend.ops<SpeechOps>().join(op);
    return data.read(op.output);
  };
  const auto reference = open_backend("reference", {.threads = 1});
  for (const size_t width : {17, 576, 2048}) {
    for (const bool own_codes : {false, true}) {
      EXPECT_LE(worst_row_error(joined(*backend_, width, own_codes), joined(*reference, width, own_codes),
                                2 * width),
                4e-3);
    }
  }
}

TREADLE_ON_EVERY_DEVICE(SpeechOpsTest);

}  // namespace
}  // namespace treadle
