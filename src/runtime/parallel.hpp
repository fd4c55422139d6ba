#pragma once

#include <algorithm>
#include <cstdint>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/threads.hpp"

namespace ndtape::detail {

/// Runs `task(0)` to `task(count - 1)` and rethrows the first exception. They run in turn on the caller where the
/// pool is in use or the caller is inside an OpenMP region, so a task must never wait for another.
void run_tasks(int count, FunctionRef<void(int)> task);

/// How many tasks `work` is worth, when a task should have at least `grain` of it.
inline int task_count(std::int64_t work, std::int64_t grain) {
  return work < 2 * grain ? 1 : static_cast<int>(std::min<std::int64_t>(num_threads(), work / grain));
}

/// Where part `index` starts when [0, size) is cut into `parts` even parts.
inline std::int64_t part_begin(std::int64_t size, int parts, int index) {
  return size / parts * index + std::min<std::int64_t>(index, size % parts);
}

/// Calls `body(begin, end)` on parts of [0, size) of at least `grain` each. The parts depend on `num_threads()` alone.
template <class Body> void parallel_for(std::int64_t size, std::int64_t grain, const Body& body) {
  const int tasks = task_count(size, std::max<std::int64_t>(grain, 1));
  if (tasks == 1) return body(std::int64_t{0}, size);
  run_tasks(tasks, [&](int task) { body(part_begin(size, tasks, task), part_begin(size, tasks, task + 1)); });
}

}  // namespace ndtape::detail
