#include <cmath>

#include "backend/inspect.h"
#include "backend/sequences.h"
#include "backend/turbo_tables.h"

namespace treadle {
namespace {

struct Case {
  int heads = 4;
  KvShape kv{2, 64};
  bool norms = false;
  int rope_dims = -1;  // The whole head.
  bool interleaved = false;
  int window = 0;
  int position_shift = 0;
  int pinned = 0;
  bool sinks = false;
  float query_growth = 0;
  bool values_are_keys = false;  // And normalised, as in Gemma 4.
  bool shared = false;           // The result is that of a second layer, which writes nothing.
  int plain_pages = 0;
  bool written_apart = false;  // An op without queries writes the pages, and one without keys reads them.
  bool never_decodes = false;
  bool in_float32 = false;
  std::function<Sight(int token)> sight_of;
  std::function<int(int axis, int token)> position_of;
};

Sight causal(int token) {
  return {token, token};
}

/// Tokens 20 to 49 and 100 to 399 are images, whose rows see each other.
Sight text_and_images(int token) {
  if (token >= 20 && token < 50) return {token, 49};
  return {token, token >= 100 && token < 400 ? 399 : token};
}

/// All rows of a block see the same tokens, even with a window.
std::function<Sight(int)> blocks_of(int size) {
  return [size](int token) { return Sight{token / size * size, token / size * size + size - 1}; };
}

KvFormat uniform(int bits, int group_size = 64) {
  return {KvFormat::Scheme::uniform, bits, bits, group_size};
}

KvFormat turboquant(int key_bits, int value_bits) {
  return {KvFormat::Scheme::turboquant, key_bits, value_bits};
}

std::vector<std::vector<float>> run(Backend& backend, const Case& test, const Schedule& schedule) {
  const int dim = test.kv.head_dim;
  const int width = test.heads * dim;
  const int kv_width = test.kv.heads * dim;
  DeviceData constants(backend);
  AttentionOp op{.heads = test.heads,
                 .kv = test.kv,
                 .page_offset = Mixer::kOffset,
                 .rope = plain_rope(constants, test.rope_dims < 0 ? dim : test.rope_dims, test.interleaved),
                 .scale = 1 / std::sqrt(static_cast<float>(dim)),
                 .window = test.window,
                 .pinned = test.pinned,
                 .query_growth = test.query_growth,
                 .growth_period = 20,
                 .plain_pages = test.plain_pages,
                 .plain_page_offset = Mixer::kOffset / 2,
                 .never_decodes = test.never_decodes};
  if (test.norms) {
    op.query_norm = random_rms_norm(constants, dim, 1);
    op.key_norm = random_rms_norm(constants, dim, 2);
  }
  if (test.values_are_keys) op.value_norm = random_rms_norm(constants, dim, 3);
  if (test.sinks) op.sinks = constants.put(random_values(test.heads, 4, 2, 2));
  if (const KvFormat& format = test.kv.format; format.scheme == KvFormat::Scheme::turboquant) {
    op.turbo = {constants.put(turbo_signs(dim)), constants.put(turbo_centroids(dim, format.key_bits)),
                constants.put(turbo_centroids(dim, format.value_bits))};
  }
  const size_t page_bytes = std::max(backend.page_bytes(test.kv),
                                     test.plain_pages > 0 ? backend.page_bytes({test.kv.heads, dim}) : 0);
  const auto step = [&](DeviceData& /*data*/, const Batch& batch, const Tensor& input, const Tensor& output) {
    op.batch = batch;
    op.queries = input.slice_cols(0, width);
    op.keys = input.slice_cols(width, kv_width);
    op.values = test.values_are_keys ? op.keys : input.slice_cols(width + kv_width, kv_width);
    op.output = output;
    if (test.written_apart) {
      AttentionOp writing = op;
      writing.queries = writing.output = {};
      backend.attention(writing);
      op.keys = op.values = {};
    }
    backend.attention(op);
    if (!test.shared) return;
    op.queries = input.slice_cols(width + 2 * kv_width, width);
    op.keys = op.values = {};
    backend.attention(op);
  };
  const int input_width = width + 2 * kv_width + (test.shared ? width : 0);
  return run_sequences(backend,
                       {input_width, width, page_bytes, 0, test.window, test.pinned > 0, test.position_shift,
                        step, test.sight_of, test.position_of, 0, test.in_float32},
                       schedule);
}

class Attention : public testing::TestWithParam<TestDevice> {
 protected:
  void expect_matches_reference(const Case& test, const Schedule& schedule = mixed_schedule()) {
    const auto actual = run(*backend_, test, schedule);
    const auto expected = run(*reference_, test, schedule);
    // A value on the edge between two codes may go either way and moves a young row a lot, so with a packed
    // cache the bound holds for each sequence as a whole.
    const bool packed = test.kv.format.scheme != KvFormat::Scheme::plain;
    for (size_t sequence = 0; sequence < actual.size(); ++sequence) {
      const size_t unit =
          packed ? expected[sequence].size() : static_cast<size_t>(test.heads) * test.kv.head_dim;
      EXPECT_LE(worst_row_error(actual[sequence], expected[sequence], unit), GetParam().bound(false))
          << test.heads << " heads over " << test.kv.heads << " of " << test.kv.head_dim << ", window "
          << test.window << ", " << test.kv.format.key_bits << " key bits, sequence " << sequence;
    }
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
  std::unique_ptr<Backend> reference_ = open_backend("reference");
};

TEST_P(Attention, HeadSizes) {
  for (const int dim : {16, 32, 64, 80, 96, 128, 256, 512})
    expect_matches_reference({.kv = {2, dim}, .norms = dim % 64 == 0});
}

TEST_P(Attention, TakesAndGivesFloat32) {
  for (const int dim : {16, 80, 128, 256, 512}) {
    for (const KvFormat& format : {KvFormat{}, uniform(8, 16), turboquant(4, 4)})
      expect_matches_reference({.kv = {2, dim, format}, .norms = true, .in_float32 = true});
  }
}

TEST_P(Attention, ThatNeverDecodes) {
  for (const int dim : {16, 24, 64, 72, 128, 256})
    expect_matches_reference(
        {.kv = {2, dim}, .written_apart = true, .never_decodes = true, .sight_of = blocks_of(1000)});
  expect_matches_reference({.kv = {2, 72}, .never_decodes = true, .sight_of = text_and_images},
                           ragged_schedule());
  expect_matches_reference({.window = 150, .pinned = 4, .sinks = true, .never_decodes = true},
                           ragged_schedule());
  expect_matches_reference({.kv = {2, 64, uniform(8)}, .never_decodes = true});
}

TEST_P(Attention, GroupSizes) {
  for (const int group : {1, 3, 7, 8, 20}) expect_matches_reference({.heads = group * 2, .kv = {2, 32}});
  expect_matches_reference({.heads = 5, .kv = {1, 64}});
}

TEST_P(Attention, RopeVariants) {
  expect_matches_reference({.rope_dims = 0});
  expect_matches_reference({.norms = true, .rope_dims = 16});
  expect_matches_reference({.interleaved = true});
  expect_matches_reference({.rope_dims = 24, .interleaved = true});
  expect_matches_reference({.position_shift = 1'000'000});
}

TEST_P(Attention, WindowsNeverTouchFreedPages) {
  for (const int window : {1, 7, 64, 100}) expect_matches_reference({.window = window});
  expect_matches_reference({.heads = 2, .kv = {1, 64}, .window = 300}, {{600}, {1}, {200}, {3}});
}

TEST_P(Attention, LongContexts) {
  expect_matches_reference({.heads = 4, .kv = {1, 64}}, {{1500, 3}, {1, 1}, {700, 1}, {1, 0}, {4, 1}});
  expect_matches_reference({.heads = 2, .kv = {1, 128}}, {{900}, {1}, {16}});
}

TEST_P(Attention, ManyStreams) {
  Schedule schedule = {std::vector<int>(70), std::vector<int>(70, 1)};
  for (int stream = 0; stream < 70; ++stream) schedule[0][stream] = 1 + stream % 9;
  expect_matches_reference({}, schedule);
}

TEST_P(Attention, SinksPinnedTokensAndGrowingQueries) {
  expect_matches_reference({.sinks = true});
  expect_matches_reference({.window = 7, .sinks = true});
  expect_matches_reference({.query_growth = 0.5F});
  for (const int window : {3, 60}) expect_matches_reference({.window = window, .pinned = 4});
  expect_matches_reference({.heads = 2, .kv = {1, 64}, .window = 300, .pinned = 4, .sinks = true},
                           {{1100}, {1}, {200}, {3}});
}

TEST_P(Attention, SharedKeysAndValues) {
  expect_matches_reference({.norms = true, .values_are_keys = true});
  expect_matches_reference({.norms = true, .window = 30, .shared = true});
  expect_matches_reference(
      {.heads = 8, .kv = {1, 512}, .norms = true, .values_are_keys = true, .shared = true});
}

TEST_P(Attention, RowsThatSeeAhead) {
  for (const KvFormat& format : {KvFormat{}, uniform(8), turboquant(4, 4)}) {
    expect_matches_reference({.kv = {2, 64, format}, .sight_of = text_and_images}, {{410, 60}, {1, 30}});
    expect_matches_reference({.kv = {2, 64, format}, .sight_of = blocks_of(32)});
  }
  for (const int window : {1, 7, 100}) {
    expect_matches_reference({.window = window, .sight_of = text_and_images}, {{90, 25}, {320, 16}});
    expect_matches_reference({.window = window, .pinned = 4, .sinks = true, .sight_of = blocks_of(32)});
  }
  // Short blocks behind a long past, and across the end of a page.
  expect_matches_reference({.heads = 2, .kv = {1, 128}, .sight_of = blocks_of(1000)},
                           {{505, 1}, {16, 8}, {4, 1}, {2, 2}});
}

TEST_P(Attention, VisionTowers) {
  for (const int dim : {64, 72, 80})
    expect_matches_reference(
        {.heads = 2, .kv = {2, dim}, .sight_of = blocks_of(600), .position_of = position_in_video},
        {{530, 36}});
}

TEST_P(Attention, PositionAxes) {
  expect_matches_reference({.norms = true, .position_of = position_in_video});
  expect_matches_reference({.rope_dims = 24, .interleaved = true, .position_of = position_in_video});
  expect_matches_reference({.kv = {2, 64, uniform(8)}, .position_of = position_in_video});
  EXPECT_TRUE(run(*backend_, {.position_of = [](int, int token) { return token; }}, mixed_schedule()) ==
              run(*backend_, {}, mixed_schedule()));
}

TEST_P(Attention, AnOpWithoutQueriesOnlyWrites) {
  for (const KvFormat& format : {KvFormat{}, uniform(4), turboquant(4, 4)})
    expect_matches_reference({.kv = {2, 64, format},
                              .norms = true,
                              .plain_pages = format == uniform(4) ? 1 : 0,
                              .written_apart = true});
}

TEST_P(Attention, PackedCaches) {
  for (const int bits : {2, 3, 4, 5, 6, 8})
    expect_matches_reference({.kv = {2, 64, uniform(bits, bits % 2 == 0 ? 64 : 32)}});
  for (int bits = 1; bits < 8; bits += 2)
    expect_matches_reference({.kv = {2, 64, turboquant(bits, bits + 1)}});
  for (const int dim : {32, 80, 128, 256}) {
    expect_matches_reference({.kv = {1, dim, uniform(8, std::min(dim & -dim, 128))}, .norms = true});
    expect_matches_reference({.kv = {1, dim, turboquant(4, 3)}, .norms = true});
  }
  for (const KvFormat& format : {uniform(4), uniform(8), turboquant(4, 4)}) {
    expect_matches_reference(
        {.kv = {2, 64, format}, .window = 60, .pinned = 4, .sinks = true, .plain_pages = 1});
    expect_matches_reference({.kv = {2, 64, format}, .values_are_keys = true, .shared = true});
    expect_matches_reference({.heads = 2, .kv = {1, 64, format}, .plain_pages = 3}, {{1100}, {1}, {30}, {3}});
  }
}

TEST_P(Attention, CachesOfBytes) {
  expect_matches_reference({.kv = {2, 64, uniform(8, 32)}});
  expect_matches_reference({.kv = {1, 256, uniform(8)}, .window = 60, .pinned = 4, .sinks = true});
  expect_matches_reference({.kv = {1, 128, uniform(8)}, .norms = true}, {{1100}, {1}, {16}, {3}});
}

TEST_P(Attention, PackedCachesAreSmallAndLoseWhatTheirWidthImplies) {
  const std::vector<float> exact = run(*backend_, {}, {{200}})[0];
  const std::tuple<KvFormat, double, double> formats[] = {{uniform(8), 8.5, 0.02},
                                                          {uniform(4), 4.5, 0.2},
                                                          {turboquant(4, 4), 4.5, 0.2},
                                                          {turboquant(2, 3), 3, 0.55}};
  for (const auto& [format, bits, most_error] : formats) {
    EXPECT_LE(relative_error(run(*backend_, {.kv = {2, 64, format}}, {{200}})[0], exact), most_error) << bits;
    if (GetParam().device == "reference") continue;
    EXPECT_LE(backend_->page_bytes({2, 64, format}), 2 * kPageTokens * 2 * 64 * bits / 8);
  }
}

TEST_P(Attention, ARowsBitsDependOnNothingElse) {
  const auto many_threads = GetParam().open(3, true);
  const auto one_thread = GetParam().open(1, true);
  const Case cases[] = {{.heads = 6, .norms = true},
                        {.heads = 6, .window = 150},
                        {.kv = {2, 72}, .window = 300, .never_decodes = true},
                        {.window = 150, .pinned = 4, .sinks = true},
                        {.kv = {2, 64, uniform(4)}, .plain_pages = 1},
                        {.kv = {1, 128, uniform(8)}, .window = 150},
                        {.kv = {2, 64, turboquant(3, 4)}}};
  for (const Case& test : cases) {
    EXPECT_TRUE(run(*one_thread, test, {{700}})[0] == run(*many_threads, test, ragged_schedule())[0])
        << "case " << &test - cases;
  }
}

TEST_P(Attention, ARowsBitsDependOnItsOwnSightAlone) {
  const auto backend = GetParam().open(2, true);
  for (Case test : {Case{},
                    {.window = 150, .pinned = 4},
                    {.kv = {2, 64, uniform(4)}},
                    {.kv = {2, 64, turboquant(3, 4)}}}) {
    const std::vector<float> expected = run(*backend, test, {{450}})[0];
    test.sight_of = causal;
    EXPECT_TRUE(run(*backend, test, {{430}, {16}, {1}, {3}})[0] == expected);
    test.sight_of = text_and_images;
    const std::vector<float> actual = run(*backend, test, {{450}})[0];
    EXPECT_TRUE(run(*backend, test, {{19, 1}, {31, 9}, {49, 0}, {302, 1}, {49, 0}})[0] == actual);
    const ptrdiff_t width = std::ssize(actual) / 450;
    for (int token = 0; token < 450; ++token) {
      EXPECT_EQ(std::equal(actual.begin() + token * width, actual.begin() + (token + 1) * width,
                           expected.begin() + token * width),
                text_and_images(token).last == token)
          << token;
    }
  }
}

TREADLE_ON_EVERY_DEVICE(Attention);

}  // namespace
}  // namespace treadle
