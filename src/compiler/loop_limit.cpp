#include <atomic>

#include "ndtape/graph/branching.hpp"

namespace ndtape {
namespace {
std::atomic<std::int64_t> most_iterations{10'000'000};
}

void set_loop_limit(std::int64_t iterations) {
  if (iterations < 1) detail::fail("set_loop_limit", "{} is not a positive count", iterations);
  most_iterations.store(iterations, std::memory_order_relaxed);
}

std::int64_t loop_limit() { return most_iterations.load(std::memory_order_relaxed); }

}  // namespace ndtape
