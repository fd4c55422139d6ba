// A program of its own, because it replaces the C library's allocator functions with ones that count.

#include <atomic>
#include <cerrno>
#include <cstdlib>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/sanitizers.hpp"

#if defined(__GLIBC__) && !defined(NDTAPE_SANITIZED)

namespace {
std::atomic<std::int64_t> allocations{0};

void* counted(void* memory) {
  ++allocations;
  return memory;
}
}  // namespace

// Every form of operator new comes here, and so does BLAS.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t bytes) noexcept { return counted(__libc_malloc(bytes)); }
void* calloc(std::size_t count, std::size_t bytes) noexcept { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* memory, std::size_t bytes) noexcept { return counted(__libc_realloc(memory, bytes)); }
void* memalign(std::size_t alignment, std::size_t bytes) noexcept { return counted(__libc_memalign(alignment, bytes)); }
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept { return memalign(alignment, bytes); }
int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  *memory = memalign(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace ndtape::test {
namespace {

template <class Work> std::int64_t allocations_in(int repeats, const Work& work) {
  const std::int64_t before = allocations;
  for (int i = 0; i < repeats; ++i) work();
  return allocations - before;
}

struct Mlp {
  Mlp(std::int64_t batch, const std::vector<std::int64_t>& widths)
      : x(random::normal({batch, widths[0]})), labels(arange(batch) % widths.back()) {
    for (std::size_t i = 1; i < widths.size(); ++i) {
      parameters.push_back(random::normal({widths[i], widths[i - 1]}) / static_cast<double>(widths[i - 1]));
      parameters.push_back(zeros({widths[i]}));
    }
  }
  NDArray operator()() const {
    NDArray h = linear(x, parameters[0], parameters[1]);
    for (std::size_t i = 2; i < parameters.size(); i += 2) h = linear(relu(h), parameters[i], parameters[i + 1]);
    return loss::cross_entropy(h, labels);
  }

  NDArray x, labels;
  std::vector<NDArray> parameters;
};

void expect_steady_training(const Mlp& mlp, optim::Optimizer&& optimizer) {
  Workspace workspace("step");
  double loss = 0;
  const auto step = [&] {
    const auto scope = workspace.open();
    loss = optimizer.minimize(mlp).item<double>();
  };
  EXPECT_GT(allocations_in(3, step), 0);
  const double early_loss = loss;
  // A worker thread allocates at its first task of a kind, and nothing says when it will get one.
  std::int64_t found = allocations_in(10, step);
  for (int retry = 0; retry < 5 && found > 0 && num_threads() > 1; ++retry) found = allocations_in(10, step);
  EXPECT_EQ(found, 0);
  EXPECT_LT(loss, early_loss);
}

TEST(Allocations, AreCountedFromNewAndFromTheLibrary) {
  EXPECT_EQ(allocations_in(1, [] { ::operator delete(::operator new(8)); }), 1);
  EXPECT_GE(allocations_in(1, [] { empty({1 << 26}); }), 1);
}

TEST(Workspace, MakesASteadyTrainingLoopAllocateNothing) {
  // The workspace has to do it, and not the cache of large buffers.
  set_memory_cache_limit(0);
  for (const int threads : {1, 2}) {
    set_num_threads(threads);
    for (const Mlp& mlp : {Mlp(16, {8, 32, 32, 4}), Mlp(128, {784, 256, 128, 10}), Mlp(4096, {16, 128, 10})}) {
      SCOPED_TRACE(fmt::format("{} on {} threads", mlp.x.shape(), threads));
      expect_steady_training(mlp, optim::Adam(mlp.parameters));
      expect_steady_training(mlp, optim::SGD(mlp.parameters, {.momentum = 0.9}));
    }
  }
}

}  // namespace
}  // namespace ndtape::test

#else

TEST(Allocations, AreCounted) { GTEST_SKIP() << "counting them needs glibc's allocator"; }

#endif
