#include "base/os/system.h"

#include <chrono>
#include <cstring>

#include "base/os/linux_limits.h"
#include "base/os/os.h"
#include "base/region.h"
#include "base/side_job.h"
#include "base/thread_pool.h"
#include "support/unit.h"

namespace sluice {
namespace {

TEST(FastCores, CountsSiblingsOnceAndLeavesOutLittleCores) {
  const ScratchFolder root;
  const auto add = [&](int cpu, const char* siblings, const char* file, int speed) {
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), siblings);
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/{}", cpu, file), std::to_string(speed));
  };
  add(0, "0-1", "cpufreq/cpuinfo_max_freq", 5100000);
  add(1, "0-1", "cpufreq/cpuinfo_max_freq", 5100000);
  add(2, "2", "cpufreq/cpuinfo_max_freq", 3800000);
  add(3, "3", "cpufreq/cpuinfo_max_freq", 2500000);
  add(4, "4", "cpu_capacity", 1024);
  add(5, "5", "cpu_capacity", 400);
  EXPECT_EQ(fast_cores(std::vector{0, 1, 2, 3}, root.path()), 2);
  EXPECT_EQ(fast_cores(std::vector{3}, root.path()), 1);
  EXPECT_EQ(fast_cores(std::vector{4, 5}, root.path()), 1);
  EXPECT_EQ(fast_cores(std::vector{6, 7, 8}, root.path()), 3);
}

TEST(HostRegion, KeepsItsStartAndGivesTheRestBack) {
  HostRegion region(kGiB);
  region.resize(128 * kMiB);
  std::memset(region.data(), 7, 128 * kMiB);
  const size_t before = native_os().resident_bytes();
  region.resize(kMiB);
  EXPECT_LT(native_os().resident_bytes(), before - 100 * kMiB);
  EXPECT_EQ(region.data()[kMiB - 1], std::byte{7});
}

TEST(ThreadPool, PassesOnWhatATaskThrowsAndGoesOn) {
  ThreadPool pool(4);
  for (int step = 0; step < 100; ++step) {
    EXPECT_THROW(pool.run(50, [](int) { throw std::bad_alloc(); }), std::bad_alloc);
    std::atomic<int> runs = 0;
    pool.run(50, [&](int) { ++runs; });
    EXPECT_EQ(runs, 50);
  }
}

TEST(ThreadPool, CallsASideJobWhileItsWorkersDoTheTasks) {
  ThreadPool pool(3);
  std::atomic<int> runs = 0;
  int calls = 0, inner_runs = 0;
  {
    const SideJob job([&, own = std::this_thread::get_id()] {
      EXPECT_EQ(std::this_thread::get_id(), own);
      while (runs < 20) std::this_thread::yield();
      pool.run(5, [&](int) { ++inner_runs; });
      if (++calls == 2) throw std::bad_alloc();
    });
    pool.run(20, [&](int) { ++runs; });
    EXPECT_THROW(pool.run(20, [&](int) { ++runs; }), std::bad_alloc);
    EXPECT_EQ(runs, 40);
  }
  const int earlier_calls = calls;
  pool.run(20, [&](int) { ++runs; });
  EXPECT_EQ(calls, earlier_calls);
  EXPECT_EQ(inner_runs, 5 * calls);
}

TEST(ThreadPool, RunsEachTaskOnceAlsoAfterItsWorkersSlept) {
  ThreadPool pool(4);
  for (int step = 0; step < 3000; ++step) {
    if (step % 1000 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(30));
    std::vector<int> runs(step % 37);
    pool.run(static_cast<int>(runs.size()), [&](int task) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

}  // namespace
}  // namespace sluice
