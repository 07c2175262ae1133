#include <atomic>
#include <cmath>
#include <filesystem>
#include <thread>

#include "core/dtype.h"
#include "core/error.h"
#include "core/file.h"
#include "core/philox.h"
#include "core/staged_path.h"
#include "core/thread_pool.h"
#include "core/utf8.h"
#include "support/support.h"

namespace treadle {
namespace {

TEST(Dtype, EveryHalfSurvivesARoundTrip) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const auto half = static_cast<uint16_t>(bits);
    ASSERT_TRUE(std::isnan(f16_to_float(half)) || float_to_f16(f16_to_float(half)) == half) << bits;
    ASSERT_TRUE(std::isnan(bf16_to_float(half)) || float_to_bf16(bf16_to_float(half)) == half) << bits;
  }
}

TEST(Dtype, TiesRoundToEven) {
  EXPECT_EQ(f16_to_float(float_to_f16(2049)), 2048);
  EXPECT_EQ(f16_to_float(float_to_f16(2051)), 2052);
  EXPECT_EQ(f16_to_float(float_to_f16(0x1.8p-24F)), 0x1p-23F);
  EXPECT_EQ(f16_to_float(float_to_f16(65520)), INFINITY);
  EXPECT_EQ(bf16_to_float(float_to_bf16(257)), 256);
  EXPECT_EQ(bf16_to_float(float_to_bf16(259)), 260);
}

TEST(Philox, GivesThePublishedAnswerForZeros) {
  EXPECT_EQ(philox(0, 0, 0), 0x6627e8d5e169c58dULL);
}

TEST(Utf8, BadSequencesBecomeReplacementCharacters) {
  EXPECT_EQ(repair_utf8("a\xF0\x9F\xA6z\xC0\x80\xED\xA0\x80"), "a\uFFFDz\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(valid_utf8_prefix("é\xE2\x82"), 2);
}

TEST(Text, FilesAreReadAsEditorsSaveThem) {
  EXPECT_EQ(decode_text("\xEF\xBB\xBFhé", "f"), "hé");
  EXPECT_EQ(decode_text({"\xFF\xFEh\0\xE9\0", 6}, "f"), "hé");
  EXPECT_TRUE(fails_with([] { decode_text("ok\nh\xE9 there", "notes.txt"); }, {"notes.txt", "2"}));
}

TEST(ThreadPool, RunsEachTaskOnceEvenAfterSleeping) {
  ThreadPool pool(4);
  for (int round = 0; round < 2000; ++round) {
    if (round % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::vector<int> runs(round % 37);
    pool.run(static_cast<int>(runs.size()), [&](int index, int) { ++runs[index]; });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(ThreadPool, PassesOnAnErrorAndGoesOnWorking) {
  ThreadPool pool(3);
  const auto fail_once = [](int index, int) {
    if (index == 7) fail("task {} broke", index);
  };
  EXPECT_TRUE(fails_with([&] { pool.run(50, fail_once); }, {"task 7 broke"}));
  std::atomic<int> count = 0;
  pool.run(50, [&](int, int) { ++count; });
  EXPECT_EQ(count, 50);
}

TEST(StagedPath, OutputAppearsWholeOrNotAtAll) {
  const TemporaryFolder folder;
  write_file(StagedPath::folder(folder / "out", 1).path() + "/a", "dropped");
  EXPECT_TRUE(
      fails_with([&] { StagedPath::folder(folder / "out", uint64_t{1} << 62); }, {"no space", "out"}));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  StagedPath staged = StagedPath::folder(folder / "out/", 1);
  write_file(staged.path() + "/a", "kept");
  staged.commit();
  EXPECT_EQ(read_file(folder / "out/a"), "kept");
  EXPECT_TRUE(fails_with([&] { StagedPath::folder(folder / "out", 1); }, {"exists already"}));
}

}  // namespace
}  // namespace treadle
