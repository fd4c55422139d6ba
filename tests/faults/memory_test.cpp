// A program of its own, because it replaces operator new with one that fails on request.

#include <cstdlib>
#include <new>

#include "faults/memory_cap.hpp"
#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace {
/// This thread's allocation that is to fail, counted from now; 0 for none.
thread_local std::int64_t countdown = 0;
}  // namespace

void* operator new(std::size_t bytes) {
  void* memory = countdown == 1 ? nullptr : std::malloc(bytes);
  if (countdown > 0) --countdown;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace ndtape::test {
namespace {

/// Runs `work` with its first allocation failing, then its second, and so on, with `check` after each failure.
void fail_each_allocation(const std::function<void()>& work, const std::function<void()>& check) {
  for (std::int64_t which = 1;; ++which) {
    bool threw = false;
    countdown = which;
    try {
      work();
    } catch (const std::exception&) {
      threw = true;
    }
    if (std::exchange(countdown, 0) > 0) {
      EXPECT_FALSE(threw);
      EXPECT_GT(which, 1);
      return;
    }
    SCOPED_TRACE(fmt::format("allocation {}", which));
    if (threw) check();
    if (testing::Test::HasFailure()) return;
  }
}

void expect_a_working_library() {
  const NDArray x = array({1.0, 2.0});
  EXPECT_THAT(grad([](const NDArray& v) { return v * v; })(x), Are({2, 4}));
  EXPECT_FALSE(detail::is_recorded(x));
  EXPECT_EQ((x + 1).workspace_name(), "");
}

TEST(FailedAllocation, LeavesNoTapeScopeOrTraceBehind) {
  const NDArray x = array({0.5, 1.5});
  const auto f = [](const NDArray& v) { return sum(tanh(einsum("i,j->ij", {v, v}))); };
  fail_each_allocation(
      [&] {
        Workspace workspace("w");
        const auto scope = workspace.open();
        const Profiler profiler;
        hessian(checkpoint(f))(x);
      },
      expect_a_working_library);
  fail_each_allocation([&] { compile(grad(f))(x); }, expect_a_working_library);
}

TEST(FailedAllocation, LeavesAGraphThatRunsAndGrows) {
  Graph graph;
  const Variable x = graph.placeholder("x", {}, DType::float64);
  graph.name("y", x * 3);
  const TemporaryFolder folder;
  const NamedArrays feeds{{"x", scalar(2.0)}};
  int checks = 0;
  const auto check = [&] {
    EXPECT_THAT(graph.gradients("y", feeds).at("x"), Are({3}));
    graph.save(folder / "g.ndtape");
    const std::string name = fmt::format("later{}", ++checks);
    graph.name(name, x + 1);
    EXPECT_THAT(graph.clone()[name].eval(feeds), Are({3}));
    EXPECT_THAT(Graph::load(folder / "g.ndtape")["y"].eval(feeds), Are({6}));
  };
  fail_each_allocation(
      [&] {
        cond(
            x > 0, [&] { return x * x; }, [&] { return -x; });
      },
      check);
  fail_each_allocation([&] { graph.gradients("y", feeds); }, check);
}

TEST(FailedAllocation, LeavesTheOldFile) {
  const TemporaryFolder folder;
  const NamedArrays arrays{{"x", counting({3})}};
  const std::filesystem::path path = folder / "file";
  const std::function<void()> saves[] = {[&] { save_npy(path, arrays.at("x")); },
                                         [&] { save_npz(path, arrays, {.compress = true}); },
                                         [&] { save_safetensors(path, arrays); }};
  for (const auto& save : saves) {
    folder.write("file", "old");
    fail_each_allocation(save, [&] {
      EXPECT_EQ(folder.read("file"), "old");
      EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
    });
  }
}

TEST(OutOfMemory, IsAnErrorThatNamesTheOpAndChangesNothing) {
  const NDArray w = ones({1000});
  optim::SGD sgd({w}, {.learning_rate = 0.5});
  {
    const MemoryCap cap;
    if (!cap.holds()) GTEST_SKIP() << "a sanitizer needs the whole address space";
    const auto hoard = [&] {
      NDArray y = broadcast_to(w, {20'000, 1000});
      for (int layer = 0; layer < 100; ++layer) y = sin(y);
      return sum(y);
    };
    EXPECT_THAT(error_of([&] { sgd.minimize(hoard); }), Says("sin", "out of memory"));
    sgd.minimize([&] { return sum(w); });
  }
  EXPECT_THAT(values(w), testing::Each(0.5));
}

}  // namespace
}  // namespace ndtape::test
