#pragma once

// The way to the compiler, which is compiled once.

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ndtape/core/pool.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape {

/// What `explain` gives. Printing it lists the steps, or the reason that there is no plan.
struct PlanReport {
  bool compiled = false;
  /// Fused loops, kernels, custom ops, checks and control flow. Views and folded work are none, and a loop's body
  /// counts once.
  std::int64_t steps = 0;
  /// The scratch memory that a call uses besides its arguments and results.
  std::int64_t bytes = 0;
  /// Why the function runs op by op, if it does.
  std::string reason = {};
  /// A line for each step.
  std::vector<std::string> lines = {};
};

std::string to_string(const PlanReport& report);
std::ostream& operator<<(std::ostream& stream, const PlanReport& report);

namespace detail {

/// One function's plans, by the layouts of its arguments and what else they assume. Threads may share it.
class PlanCache {
 public:
  /// A graph's run is traced only once its shapes repeat, and may read any elements.
  enum class Use : std::uint8_t { function, graph };

  explicit PlanCache(Use use);
  ~PlanCache();

  /// What `f(arguments)` gives, from a plan where there is one.
  PoolVector<NDArray> run(ArraysFunction f, std::span<const NDArray> arguments);
  /// Traces `f` if it has no plan yet, and undoes its writes and draws.
  PlanReport explain(ArraysFunction f, std::span<const NDArray> arguments);

 private:
  class Plans;
  std::unique_ptr<Plans> plans_;
};

}  // namespace detail
}  // namespace ndtape

template <> struct fmt::formatter<ndtape::PlanReport> : ndtape::detail::ToStringFormatter {};
