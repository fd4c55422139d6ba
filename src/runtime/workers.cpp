// The pool is oneTBB's. There the caller takes back a task that no worker has started, so a busy machine costs no more
// than the lost core, where an OpenMP barrier waits milliseconds for a thread that is not running.

#include "runtime/workers.hpp"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

namespace ndtape::detail {

int available_cores() { return tbb::info::default_concurrency(); }

void run_on_workers(int threads, FunctionRef<void(int)> share) {
  // An arena of its own keeps a waiting caller from picking up the host program's tasks. It is never destroyed.
  static tbb::task_arena& arena = *new tbb::task_arena;
  arena.execute([&] { tbb::parallel_for(0, threads, share, tbb::static_partitioner()); });
}

}  // namespace ndtape::detail
