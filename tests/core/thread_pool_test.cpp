#include "core/thread_pool.h"

#include <atomic>
#include <thread>
#include <vector>

#include "core/error.h"
#include "support/support.h"

namespace treadle {
namespace {

TEST(ThreadPool, RunsEachTaskOnceAndEachThreadNumberInOnePlace) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<bool>> busy(threads);
    for (int job = 0; job < 2000; ++job) {
      std::vector<int> runs(job % 23);
      pool.run(job % 23, [&](int index, int thread) {
        EXPECT_FALSE(busy.at(thread).exchange(true));
        ++runs.at(index);
        busy[thread] = false;
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

TEST(ThreadPool, OthersWakeUpAndTakeOverFromAThreadThatIsStuck) {
  constexpr int kTasks = 30;
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> done = 0;
  pool.run(kTasks, [&](int index, int) {
    while (index == 0 && done < kTasks - 1) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, kTasks);
}

TEST(ThreadPool, RethrowsAndGoesOn) {
  ThreadPool pool(3);
  const auto failing = [](int index, int) {
    if (index == 17) fail("task {} failed", index);
  };
  EXPECT_TRUE(fails_with([&] { pool.run(40, failing); }, {"task 17"}));
  std::atomic<int> done = 0;
  pool.run(40, [&](int, int) { ++done; });
  EXPECT_EQ(done, 40);
}

}  // namespace
}  // namespace treadle
