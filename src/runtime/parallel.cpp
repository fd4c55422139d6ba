#include "runtime/parallel.hpp"

#include <atomic>
#include <exception>

#include <omp.h>
#include <pthread.h>

#include "ndtape/core/error.hpp"

namespace ndtape {
namespace {

constexpr int max_threads = 1024;

std::atomic<int> thread_count{0};

// OpenMP gives every calling thread a team of its own, so only one caller at a time gets to use one.
std::atomic<bool> pool_taken{false};

bool take_pool() {
  // A forked child has lost the team's threads and would wait for them for ever.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { pool_taken = true; });
  return omp_in_parallel() == 0 && !pool_taken.exchange(true, std::memory_order_acquire);
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > max_threads) detail::fail("set_num_threads", "{} is not from 1 to {}", count, max_threads);
  thread_count.store(count, std::memory_order_relaxed);
}

int num_threads() {
  if (const int count = thread_count.load(std::memory_order_relaxed); count > 0) return count;
  static const int initial = std::min(omp_get_max_threads(), max_threads);
  return initial;
}

void detail::run_tasks(int count, FunctionRef<void(int)> task) {
  const int threads = std::min(count, num_threads());
  if (threads < 2 || !take_pool()) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  std::exception_ptr failure;
  int first_failed = count;
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int i = 0; i < count; ++i) {
    try {
      task(i);
    } catch (...) {
#pragma omp critical(ndtape_failure)
      if (i < first_failed) {
        first_failed = i;
        failure = std::current_exception();
      }
    }
  }
  pool_taken.store(false, std::memory_order_release);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ndtape
