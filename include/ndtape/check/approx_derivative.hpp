#pragma once

#include <cstdint>
#include <utility>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/core/from_values.hpp"

namespace ndtape {

/// How `approx_derivative` takes differences.
enum class Differences : std::uint8_t {
  /// One call of the function for each entry.
  two_point,
  /// Two calls for each entry: central, or one-sided beside a bound.
  three_point,
  /// Shrinking steps, extrapolated to zero until they settle. It needs no step to suit the function.
  extrapolated,
};

/// An option that is one number for every entry, or an array that broadcasts to them.
struct PerEntry {
  PerEntry() = default;
  PerEntry(double number) : values(scalar(number)) {}
  PerEntry(NDArray array) : values(std::move(array)) {}

  NDArray values;
};

struct DerivativeOptions {
  Differences method = Differences::three_point;
  /// The function is never called outside these bounds.
  PerEntry lower = {};
  PerEntry upper = {};
  /// The step, or for `extrapolated` the first one. By default it suits the method, the dtype and max(|x|, 1).
  PerEntry step = {};
  /// f(x), where it is known, to save a call.
  NDArray value = {};
};

namespace detail {
NDArray numerical_jacobian(ArraysFunction f, const NDArray& x, const DerivativeOptions& options);
}

/// The Jacobian of `f` at a real `x` by finite differences, in the output's shape followed by `x`'s. `f` can be any
/// code, since no tape is used.
template <class F> NDArray approx_derivative(F&& f, const NDArray& x, const DerivativeOptions& options = {}) {
  return detail::numerical_jacobian(detail::on_lists(f), x, options);
}

}  // namespace ndtape
