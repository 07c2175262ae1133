#include "core/system.h"

#include <sched.h>

#include <filesystem>
#include <thread>

#include "core/file.h"
#include "support/support.h"

namespace treadle {
namespace {

/// Stands in for the kernel's files.
class System : public testing::Test {
 protected:
  void write(const std::string& path, std::string_view text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ / path).parent_path());
    write_file(root_ / path, text);
  }
  int cores() const { return usable_cores(root_.path()); }
  size_t memory() const { return available_memory(root_.path()); }

 private:
  TemporaryFolder root_;
};

TEST_F(System, CountsOnlyTheCoresOfItsAffinity) {
  std::thread([this] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(cores(), 1);
    EXPECT_EQ(usable_cores(), 1);
  }).join();
}

TEST_F(System, UsesACoresSecondThreadOnlyToReachFour) {
  const int threads = cores();
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list", "0-1023\n");
  EXPECT_EQ(cores(), std::min(threads, 4));
}

TEST_F(System, KeepsToTheTightestQuotaAboveIt) {
  const int all = cores();
  write("proc/self/cgroup", "0::/slice/service\n");
  write("sys/fs/cgroup/slice/service/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(cores(), all);
  for (const auto& [quota, expected] :
       {std::pair{"10000", 1}, {"150000", 1}, {"175000", 2}, {"900000000", all}}) {
    write("sys/fs/cgroup/slice/cpu.max", std::string(quota) + " 100000\n");
    EXPECT_EQ(cores(), std::min(all, expected)) << quota;
  }
}

TEST_F(System, KeepsToAQuotaOfVersion1) {
  const int all = cores();
  write("proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/job\n0::/\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "50000\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cores(), all);
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cores(), 1);
}

TEST_F(System, HasTheMemoryThatItsCgroupHasLeft) {
  write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(memory(), 8000 * 1024);
  write("sys/fs/cgroup/job/memory.max", "5000000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 1000000\nfile 3000000\n");
  EXPECT_EQ(memory(), 4'000'000);
}

}  // namespace
}  // namespace treadle
