#pragma once

// What the solvers are given. Their bodies are compiled once, in src/instances/solvers.cpp.

#include <type_traits>
#include <utility>

#include "ndtape/core/from_values.hpp"
#include "ndtape/core/function_ref.hpp"

namespace ndtape {
namespace solvers {

/// An option that is one number for all the unknowns, or an array that broadcasts to their shape.
struct NumberOrArray {
  NumberOrArray() = default;
  NumberOrArray(NDArray given) : values(std::move(given)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  NumberOrArray(T number) : values(scalar(static_cast<double>(number))) {}

  /// Undefined where the option is left out.
  NDArray values;
};

}  // namespace solvers

namespace detail::solving {

using Function = FunctionRef<NDArray(const NDArray& x)>;
using Slope = FunctionRef<NDArray(const NDArray& t, const NDArray& y)>;

}  // namespace detail::solving
}  // namespace ndtape
