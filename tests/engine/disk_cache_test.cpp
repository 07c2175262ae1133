#include <filesystem>

#include "engine/recorder.h"
#include "support/support.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

class DiskTier : public testing::TestWithParam<std::string> {
 protected:
  /// As a new process would.
  Engine& restart(size_t limit = kNoLimit, const std::string& identity = "one",
                  size_t memory_cache = kNoLimit) {
    Engine& engine =
        engine_.emplace(*backend_, model_.loaded, EngineSettings{.memory = {.cached = memory_cache}});
    engine.cache().open_disk({folder_.path(), limit, {"weights", identity}});
    return engine;
  }

  static Job job(int seed, const std::string& key = "") {
    return {.prompt = random_tokens(200, seed),
            .max_tokens = 20,
            .sampling = {.temperature = 1},
            .cache_key = key};
  }

  std::vector<std::string> files() const {
    std::vector<std::string> paths;
    for (const auto& entry : fs::directory_iterator(folder_.path())) paths.push_back(entry.path());
    return paths;
  }

  size_t bytes_on_disk() const {
    size_t bytes = 0;
    for (const std::string& path : files()) bytes += fs::file_size(path);
    return bytes;
  }

  TemporaryFolder folder_;
  std::unique_ptr<Backend> backend_ = open_backend("cpu", {.threads = 1});
  TestModel model_{*backend_, golden_folder(GetParam())};
  std::optional<Engine> engine_;
};

TEST_P(DiskTier, SurvivesARestartBitForBit) {
  const auto cold = complete(restart(), job(1));
  const auto warm = complete(restart(), job(1));
  EXPECT_EQ(warm->reused, 199);
  EXPECT_EQ(warm->tokens, cold->tokens);
  EXPECT_EQ(engine_->cache().disk_hits(), 1);
  EXPECT_EQ(engine_->cache().disk()->files_written(), 0);
  EXPECT_EQ(complete(*engine_, job(1, "tenant"))->reused, 0);
  EXPECT_EQ(complete(restart(kNoLimit, "another"), job(1))->reused, 0);
  EXPECT_EQ(complete(restart(), job(1))->reused, 199);
}

TEST_P(DiskTier, WorksWithNoCacheInMemory) {
  const auto cold = complete(restart(kNoLimit, "one", 0), job(1));
  EXPECT_EQ(engine_->cache().usage().total, 0);
  const auto warm = complete(*engine_, job(1));
  EXPECT_EQ(warm->reused, 199);
  EXPECT_EQ(warm->tokens, cold->tokens);
}

TEST_P(DiskTier, DamageIsAMiss) {
  const auto cold = complete(restart(), job(1));
  const std::function<void(const std::string&)> injuries[] = {
      [](const std::string& path) { fs::resize_file(path, fs::file_size(path) / 2); },
      [](const std::string& path) {
        write_file(path, read_file(path).replace(fs::file_size(path) - 99, 4, "oops"));
      },

      [](const std::string& path) { fs::remove(path); },
      [](const std::string& path) { write_file(path, read_file(path).replace(40, 4, "oops")); }};
  for (const bool while_running : {false, true}) {
    // Headers are read at the start, so damage to one, the last injury, matters only then.
    for (const auto& injure : std::span(injuries).first(while_running ? 3 : 4)) {
      engine_.reset();
      for (const std::string& path : files()) fs::remove(path);
      complete(restart(), job(1));
      if (while_running) restart();
      for (const std::string& path : files()) injure(path);
      const auto again = complete(while_running ? *engine_ : restart(), job(1));
      EXPECT_EQ(again->reused, 0);
      EXPECT_EQ(again->tokens, cold->tokens);
      complete(restart(), job(1));  // A second damaged file shows only when it is read in its turn.
      EXPECT_EQ(complete(restart(), job(1))->reused, 199) << "the entry is made again";
    }
  }
}

TEST_P(DiskTier, StaysWithinItsLimitAndKeepsTheLatest) {
  complete(restart(kNoLimit, "another"), job(1));
  const size_t limit = bytes_on_disk() * 5 / 2;
  restart(limit);
  for (int seed = 1; seed <= 6; ++seed) {
    complete(*engine_, job(seed));
    EXPECT_LE(bytes_on_disk(), limit);
  }
  EXPECT_EQ(complete(restart(limit), job(6))->reused, 199);
  EXPECT_EQ(complete(*engine_, job(1))->reused, 0);
  engine_->cache().clear();
  EXPECT_EQ(bytes_on_disk(), 0);
}

TEST_P(DiskTier, AFolderThatGoesAwayFailsNoRequest) {
  restart();
  fs::remove_all(folder_.path());
  EXPECT_EQ(complete(*engine_, job(1))->end, JobEnd::length);
  engine_->cache().clear_memory();
  EXPECT_EQ(complete(*engine_, job(1))->end, JobEnd::length);
}

INSTANTIATE_TEST_SUITE_P(On, DiskTier, testing::Values("llama", "mistral", "qwen3_5", "gemma3"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace treadle
