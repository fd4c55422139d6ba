#pragma once

// What control flow on ordinary arrays and in the run of a graph have in common.

#include <cstdint>
#include <optional>

#include "ndtape/graph/build.hpp"

namespace ndtape {

/// Sets, for the whole process, how many iterations the loops of a graph may take together in one run. It stops a
/// model that would never end. The default is ten million.
void set_loop_limit(std::int64_t iterations);
std::int64_t loop_limit();

namespace detail {

[[noreturn]] inline void refuse_endless_loop() {
  refuse("the run's loops go on past {} iterations; set_loop_limit() allows more", loop_limit());
}

/// The one boolean in `given`, which decides what runs next.
inline bool decide(const NDArray& given) {
  const NDArray predicate = substituted(given);
  require_data(unnamed, predicate, "the condition");
  check_predicate({raw(predicate).shape, predicate.dtype()});
  if (passes_lineage_on()) note_raw_read(storage(predicate));
  for_each_listener([&](Interceptor& one) { one.before_branch(predicate); });
  return *raw(predicate).data<std::uint8_t>() != 0;
}

/// The answer of the latest listener that takes over this call of `cond` or `while_loop`.
template <class ControlFlow>
std::optional<Arrays> intercepted(std::optional<Arrays> (Interceptor::*answer)(const ControlFlow&),
                                  const ControlFlow& call) {
  for (Interceptor* one = interceptors.top; one != nullptr; one = one->next()) {
    if (std::optional<Arrays> results = one->listening() ? (one->*answer)(call) : std::nullopt) return results;
  }
  return std::nullopt;
}

/// Control flow whose predicate differs between the examples of a vmap.
Arrays cond_per_example(const Branches& branches);
Arrays loop_per_example(const Loop& loop, const NDArray& predicate);

/// Gives each array memory that nothing else has.
inline Arrays unshared(Arrays arrays) {
  for (NDArray& x : arrays) {
    if (has_data(x) && !owns_alone(x)) x = x.copy();
  }
  return arrays;
}

}  // namespace detail
}  // namespace ndtape
