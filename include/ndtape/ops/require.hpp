#pragma once

// Checks on the values of arrays, which stay in a graph or a compiled function.

#include <string>

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/batch.hpp"

namespace ndtape::detail::ops {

/// An op, not a read of the condition, so that a recorded or compiled program checks it at every run.
struct Require : Definition {
  static constexpr std::string_view name = "require";
  static constexpr Traits traits{.has_effects = true};
  static constexpr Kinds accepts = booleans;
  static constexpr bool any_rank = true;
  struct Params {
    std::string message = "a condition does not hold";
    void fields(Fields& field) { field("message", message); }
  };
  static Shape shape(Inputs, const Params&) { return {}; }
  static Arrays batch(const Batch& b, const Params& p) { return {broadcast_to(b.run(b.inputs, &p)[0], {b.count})}; }
};

using RequireOps = OpList<Require>;

/// `x` itself, once the boolean array `holds` is known to be true throughout. Otherwise the op that is running fails.
inline NDArray provided(const NDArray& holds, std::string_view otherwise, const NDArray& x) {
  return where(on_behalf_of(unnamed, [&] { return apply_with<Require>({std::string(otherwise)}, holds); }), x, x);
}

}  // namespace ndtape::detail::ops
