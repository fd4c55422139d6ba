#pragma once

#include <cstdint>

#include "ndtape/solvers/arguments.hpp"

namespace ndtape {
namespace solvers {

struct RootOptions {
  std::int64_t max_iterations = 200;
};

struct RootResult {
  /// The root, in the start's shape.
  NDArray x;
  std::int64_t iterations, evaluations;
};

}  // namespace solvers

namespace detail::solving {
solvers::RootResult find_root(Function f, const NDArray& start, const solvers::RootOptions& options);
}

namespace solvers {

/// An x near `start` at which `f(x)`, of as many elements, is 0 to rounding; an error if it finds none. It is
/// differentiated, at any order, by whatever `f` captures.
template <class F> RootResult root(F&& f, const NDArray& start, const RootOptions& options = {}) {
  return detail::solving::find_root([&](const NDArray& x) -> NDArray { return f(x); }, start, options);
}

}  // namespace solvers
}  // namespace ndtape
