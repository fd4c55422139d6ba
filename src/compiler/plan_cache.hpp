#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "ndtape/graph/compile.hpp"

namespace ndtape::detail {

namespace compiling {
class Executable;
}

/// One function's plans, by the layouts of its arguments. It keeps those that were used last.
class PlanCache {
 public:
  /// A graph's run is traced only once its shapes repeat, and runs as it is if the trace or the plan fails.
  enum class Use : std::uint8_t { function, graph };

  explicit PlanCache(Use use) : use_(use) {}
  PoolVector<NDArray> run(ArraysFunction f, std::span<const NDArray> arguments);

 private:
  using Key = PoolVector<std::int64_t>;
  struct Entry {
    Key key;
    /// Null where the function is to run as it is.
    std::shared_ptr<const compiling::Executable> plan;
    /// The next call is to be traced.
    bool provisional;
  };

  Arrays trace(ArraysFunction f, std::span<const NDArray> arguments, Key key, bool is_first);
  void remember(Entry entry);

  Use use_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace ndtape::detail
