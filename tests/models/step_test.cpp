#include "backend/inspect.h"
#include "engine/kv_cache.h"
#include "support/goldens.h"

namespace treadle {
namespace {

class Steps : public testing::TestWithParam<TestDevice> {
 protected:
  std::vector<float> run(SequenceCache& sequence, SpanInput span, Step::Tap tap = {}) {
    EXPECT_TRUE(cache_.reserve(sequence, static_cast<int>(span.tokens.size())));
    span.past = sequence.length();
    span.pages = sequence.page_tables();
    span.outputs = 1;
    return download_floats(*backend_, runner_.forward({&span, 1}, nullptr, std::move(tap)));
  }

  std::vector<float> run(SpanInput span, Step::Tap tap = {}) {
    SequenceCache sequence;
    return run(sequence, std::move(span), std::move(tap));
  }

  std::unique_ptr<Backend> backend_ = GetParam().open(2, true);
  TestModel model_{*backend_, golden_folder("qwen3")};
  KvCache cache_{*backend_, model_.loaded.cache, {}};
  Runner runner_{*backend_, model_.loaded};
};

TEST_P(Steps, RowsThatAreNotCommittedLeaveNoTrace) {
  SequenceCache sequence;
  run(sequence, {.tokens = {5, 6, 90, 91, 92}});
  cache_.commit(sequence, 2);
  EXPECT_EQ(run(sequence, {.tokens = {7}}), run({.tokens = {5, 6, 7}}));
}

TEST_P(Steps, EmbeddingsStandInForTokens) {
  RowBlock table;
  model_.checkpoint->matrix("model.embed_tokens", {320, 64})->read(5, 2, table);
  std::vector<float> rows(2L * 64);
  table.decode_row(0, rows.data());
  table.decode_row(1, &rows[64]);
  DeviceData data(*backend_);
  EXPECT_EQ(run({.tokens = {0, 0}, .embeddings = {{0, data.tensor(rows, 64, DType::f32)}}}),
            run({.tokens = {5, 6}}));
}

TEST_P(Steps, PositionsAreSeparateFromPlacesInTheCache) {
  const std::vector<float> plain = run({.tokens = {5, 6, 7}});
  // RoPE sees only distances, so a shift changes nothing and a gap does.
  EXPECT_LE(relative_error(run({.tokens = {5, 6, 7}, .positions = {10, 11, 12}}), plain),
            GetParam().bound(false));
  EXPECT_GT(relative_error(run({.tokens = {5, 6, 7}, .positions = {0, 1, 50}}), plain), 0.05);
}

TEST_P(Steps, TapsSeeEveryBlock) {
  std::vector<std::vector<float>> seen;
  run({.tokens = {5, 6, 7}}, [&](int block, const Tensor& hidden) {
    EXPECT_EQ(block, seen.size());
    seen.push_back(download_floats(*backend_, hidden));
  });
  ASSERT_EQ(seen.size(), 2);
  EXPECT_EQ(seen[0].size(), 3 * 64);
  EXPECT_NE(seen[0], seen[1]);
}

TEST_P(Steps, SteadyStepsAllocateNothing) {
  SequenceCache sequence;
  for (int step = 0; step < 3; ++step) run(sequence, {.tokens = {5}});
  backend_->reset_peak();
  const size_t before = backend_->allocated_bytes();
  for (int step = 0; step < 20; ++step, cache_.commit(sequence, 1)) run(sequence, {.tokens = {5}});
  EXPECT_EQ(backend_->peak_bytes(), before);
}

TREADLE_ON_EVERY_DEVICE(Steps);

}  // namespace
}  // namespace treadle
