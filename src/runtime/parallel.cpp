#include "runtime/parallel.hpp"

#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>

#include <pthread.h>

#include "ndtape/core/error.hpp"
#include "ndtape/core/thread_limit.hpp"
#include "runtime/openmp.hpp"
#include "runtime/workers.hpp"

namespace ndtape {
namespace {

constexpr int max_threads = 1024;

std::atomic<int> thread_count{0};
constinit thread_local int thread_limit = max_threads;

// A program that calls from several threads already uses the cores, so only one caller at a time gets the workers.
std::atomic<bool> pool_taken{false};

bool take_pool() {
  // A forked child has lost the workers, and perhaps a lock that one of them held.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { pool_taken = true; });
  return (omp_in_parallel == nullptr || omp_in_parallel() == 0) &&
         !pool_taken.exchange(true, std::memory_order_acquire);
}

int default_threads() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long wanted = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return static_cast<int>(std::min<long>(wanted > 0 ? wanted : detail::available_cores(), max_threads));
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > max_threads) detail::fail("set_num_threads", "{} is not from 1 to {}", count, max_threads);
  thread_count.store(count, std::memory_order_relaxed);
}

int num_threads() {
  if (const int count = thread_count.load(std::memory_order_relaxed); count > 0) return std::min(count, thread_limit);
  static const int initial = default_threads();
  return std::min(initial, thread_limit);
}

detail::ThreadLimit::ThreadLimit(int most) noexcept : outer_(thread_limit) {
  if (most > 0) thread_limit = std::min(most, outer_);
}

detail::ThreadLimit::~ThreadLimit() { thread_limit = outer_; }

void detail::run_tasks(int count, FunctionRef<void(int)> task) {
  const int threads = std::min(count, num_threads());
  if (threads < 2 || !take_pool()) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  struct Release {
    ~Release() { pool_taken.store(false, std::memory_order_release); }
  } const release;

  std::mutex failure_mutex;
  std::exception_ptr failure;
  int first_failed = count;
  // oneTBB orders the tasks with the caller too, but out of ThreadSanitizer's sight.
  static std::atomic<unsigned> started, finished;
  const auto share = [&, callers_limit = thread_limit](int thread) {
    started.load(std::memory_order_acquire);
    const ThreadLimit limit(callers_limit);
    for (auto i = static_cast<int>(part_begin(count, threads, thread)); i < part_begin(count, threads, thread + 1);
         ++i) {
      try {
        task(i);
      } catch (...) {
        const std::lock_guard lock(failure_mutex);
        if (i < first_failed) failure = std::current_exception();
        first_failed = std::min(first_failed, i);
      }
    }
    finished.fetch_add(1, std::memory_order_release);
  };
  started.store(0, std::memory_order_release);
  run_on_workers(threads, share);
  finished.load(std::memory_order_acquire);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ndtape
