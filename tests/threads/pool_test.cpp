#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "ndtape/ops/ops.hpp"
#include "runtime/parallel.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

class Threads : public testing::Test {
  void SetUp() override { set_num_threads(3); }
  void TearDown() override { set_num_threads(before_); }
  int before_ = num_threads();
};

TEST_F(Threads, AnAbsurdCountIsRefused) {
  for (const int count : {0, -1, 1 << 20})
    EXPECT_THAT(error_of([&] { set_num_threads(count); }), Says("set_num_threads"));
  EXPECT_EQ(num_threads(), 3);
}

TEST_F(Threads, EachTaskRunsOnceEvenInsideAnother) {
  std::vector<int> runs(35);
  detail::run_tasks(7, [&](int outer) { detail::run_tasks(5, [&](int inner) { ++runs.at(outer * 5 + inner); }); });
  EXPECT_THAT(runs, testing::Each(1));
}

TEST_F(Threads, TheFirstExceptionReachesTheCallerAndThePoolLivesOn) {
  const auto fail_from_two = [](int task) {
    if (task >= 2) throw std::runtime_error(std::to_string(task));
  };
  EXPECT_THAT([&] { detail::run_tasks(6, fail_from_two); }, testing::ThrowsMessage<std::runtime_error>("2"));
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "one core has no workers";
  // The caller would take back a task that no worker has started, so each waits for the other.
  std::atomic<int> started = 0;
  std::vector<std::thread::id> threads(2);
  detail::run_tasks(2, [&](int task) {
    threads.at(task) = std::this_thread::get_id();
    ++started;
    for (int wait = 0; started < 2 && wait < 10'000; ++wait) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  EXPECT_NE(threads[0], threads[1]);
}

TEST_F(Threads, ManyMayReadTheSameArrays) {
  constexpr std::int64_t count = std::int64_t{301} * 499;
  const NDArray x = transpose(counting({301, 499}));
  std::vector<double> totals(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (double& total : totals) threads.emplace_back([&] { total = sum(flip(x) + x * 2).item<double>(); });
  }
  EXPECT_THAT(totals, testing::Each(1.5 * count * (count - 1)));
}

TEST_F(Threads, DoNotChangeRandomNumbers) {
  const auto draw = [] {
    random::Generator generator(5);
    const Shape shape{100'003};
    return std::vector{generator.uniform(shape), generator.normal(shape), generator.normal(shape, DType::float64),
                       generator.integers(0, 9, shape), generator.bernoulli(0.3, shape)};
  };
  const std::vector<NDArray> shared = draw();
  set_num_threads(1);
  const std::vector<NDArray> alone = draw();
  for (std::size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(array_equal(shared[i], alone[i])) << i;
}

}  // namespace
}  // namespace ndtape::test
