#include <gtest/gtest.h>

#ifdef _OPENMP

#include <atomic>
#include <chrono>
#include <thread>

#include "ndtape/minimal.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::test {
namespace {

TEST(OpenMP, ARegionsThreadsRunTheirOwnTasks) {
  std::atomic<int> tasks = 0, strays = 0, right = 0;
  const NDArray x = ones({300, 300});
#pragma omp parallel num_threads(3)
  {
    detail::run_tasks(4, [&, caller = std::this_thread::get_id()](int) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      ++tasks;
      strays += std::this_thread::get_id() != caller ? 1 : 0;
    });
    right += all(grad([&](const NDArray& w) { return matmul(x, w); })(x) == 300).item<bool>() ? 1 : 0;
  }
  EXPECT_EQ(tasks, 12);
  EXPECT_EQ(strays, 0);
  EXPECT_EQ(right, 3);
}

}  // namespace
}  // namespace ndtape::test

#else

TEST(OpenMP, ARegionsThreadsRunTheirOwnTasks) { GTEST_SKIP() << "built without OpenMP"; }

#endif
