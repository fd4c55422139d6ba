#include <csignal>
#include <stdexcept>

#include <sys/resource.h>

#include "io/little_space.hpp"
#include "ndtape/ndtape.hpp"
#include "runtime/parallel.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

/// Each way to save an array of this size to a file.
std::vector<std::function<void()>> saves(const std::filesystem::path& path, std::int64_t size) {
  const NamedArrays arrays{{"x", random::normal({size})}};
  Graph graph;
  graph.variable("x", arrays.at("x"));
  return {[=] { save_npy(path, arrays.at("x")); },
          [=] { save_npz(path, arrays); },
          [=] { save_npz(path, arrays, {.compress = true}); },
          [=] { save_safetensors(path, arrays); },
          [=] { save_checkpoint(path, arrays); },
          [=] { graph.save(path); }};
}

TEST(FullDisk, LeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  for (const auto& save : saves(folder / "file", 100'000)) {
    folder.write("file", "old");
    EXPECT_THAT(error_with_little_space(save), testing::HasSubstr("File too large"));
    EXPECT_EQ(folder.read("file"), "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
    save();
    EXPECT_GT(folder.read("file").size(), 300'000);
  }
  for (const auto& save : saves("/dev/full", 10)) EXPECT_THAT(error_of(save), testing::HasSubstr("No space left"));
}

TEST(KillDeathTest, InTheMiddleOfASaveLeavesTheOldFile) {
  const TemporaryFolder folder;
  for (const auto& save : saves(folder / "file", 100'000)) {
    folder.write("file", "old");
    const auto die_halfway = [&] {
      std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
      const rlimit halfway{200'000, 200'000};
      setrlimit(RLIMIT_FSIZE, &halfway);
      save();
    };
    EXPECT_EXIT(die_halfway(), testing::KilledBySignal(SIGKILL), "");
    EXPECT_EQ(folder.read("file"), "old");
    save();
    EXPECT_GT(folder.read("file").size(), 300'000);
  }
}

TEST(Exception, InACustomOpLeavesEveryWayOfRunningItUsable) {
  int failing = 0;
  const auto unless = [&](int phase, const NDArray& y) {
    return failing == phase ? throw std::logic_error("mine") : y;
  };
  const CustomOp twice = custom_op(
      "twice", [&](const NDArray& x) { return unless(1, x * 2); },
      [&](const NDArray& g, const NDArray&, const NDArray&) { return unless(2, g * 2); });
  const auto f = [&](const NDArray& x) { return sum(square(twice(x))); };
  const NDArray x = array({1.0, 2.0});
  Graph graph;
  graph.name("y", f(graph.placeholder("x", {2}, DType::float64)));
  const auto compiled = compile(grad(f));
  const std::function<NDArray()> ways[] = {[&] { return grad(f)(x); },
                                           [&] { return grad(checkpoint(f))(x); },
                                           [&] { return compiled(x); },
                                           [&] { return matmul(hessian(f)(x), x); },
                                           [&] {
                                             return graph.gradients("y", {{"x", x}}).at("x");
                                           },
                                           [&] { return check_gradients(f, {x}).ok() ? 8 * x : x; }};
  for (const auto& gradient : ways) {
    for (failing = 2; failing > 0; --failing)
      EXPECT_THAT(gradient, testing::ThrowsMessage<std::exception>(testing::HasSubstr("mine")));
    EXPECT_FALSE(detail::is_recorded(x));
    EXPECT_THAT(gradient(), Are({8, 16}));
  }
}

TEST(Exception, CaughtUnderATapeLeavesItRecording) {
  const NDArray x = array({1.0, 2.0});
  Tape tape;
  tape.watch(x);
  const NDArray y = x * x;
  EXPECT_THROW(y += ones({3}), Error);
  EXPECT_THROW(grad([&](const NDArray& v) { return matmul(v * y, ones({3})); })(x), Error);
  EXPECT_THAT(tape.gradient(y * x, x), Are({3, 12}));
}

TEST(Exception, InAWorkerReachesTheCallerOfTheOp) {
  const Kernel original = register_kernel("exp", Backend::cpu, DType::float64, [](const KernelCall&) {
    detail::run_tasks(2, [](int task) {
      if (task == 1) detail::refuse("a worker gave up");
    });
  });
  const NDArray x = zeros({1 << 20}, DType::float64);
  EXPECT_THAT(error_of([&] { grad([](const NDArray& v) { return exp(v); })(x); }), Says("exp", "a worker gave up"));
  register_kernel("exp", Backend::cpu, DType::float64, original);
  EXPECT_THAT(sum(grad([](const NDArray& v) { return exp(v); })(x)), Are({1 << 20}));
}

}  // namespace
}  // namespace ndtape::test
