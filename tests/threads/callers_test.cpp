#include <atomic>
#include <chrono>
#include <latch>
#include <thread>

#include "ndtape/ndtape.hpp"
#include "runtime/parallel.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::latch ready(count);
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      ready.arrive_and_wait();
      work(i);
    });
  }
}

TEST(UserThreads, ShareOneSetOfWorkers) {
  constexpr int callers = 4;
  std::atomic<int> running = 0, too_many = 0, tasks = 0;
  on_threads(callers, [&](int) {
    detail::run_tasks(16, [&](int) {
      too_many += ++running > callers + num_threads() - 1 ? 1 : 0;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --running;
      ++tasks;
    });
  });
  EXPECT_EQ(tasks, 16 * callers);
  EXPECT_EQ(too_many, 0);
}

TEST(UserThreads, DifferentiateOneModelAtOnceAndGetTheSameBits) {
  const nn::Sequential net{nn::Conv2d(3, 8, 3), relu,
                           [](const NDArray& x) {
                             return reshape(x, {8, -1});
                           },
                           nn::Linear(8 * 18 * 18, 64), nn::LayerNorm({64})};
  const NDArray x = random::normal({8, 3, 20, 20});
  const auto gradient = [&] {
    Tape tape;
    tape.watch(net.parameters());
    return values(tape.gradient(sin(net(x)), net.parameters()[0]));
  };
  const std::vector<double> expected = gradient();
  on_threads(4, [&](int) { EXPECT_EQ(gradient(), expected); });
}

}  // namespace
}  // namespace ndtape::test
