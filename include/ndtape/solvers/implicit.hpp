#pragma once

// The solvers search with every tape paused, among real vectors. Derivatives are then put on the solution alone.

#include <string>
#include <type_traits>

#include "ndtape/autodiff/transforms.hpp"
#include "ndtape/ops/linalg.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/solvers/arguments.hpp"

namespace ndtape::detail::solving {

template <class Work> auto unrecorded(const Work& work) {
  std::optional<std::invoke_result_t<const Work&>> result;
  without_recording([&] { result.emplace(work()); });
  return std::move(*result);
}

inline double number(const NDArray& x) { return x.item<double>(); }
inline bool all_finite(const NDArray& x) { return all(isfinite(x)).item<bool>(); }

/// The highest order at which `x` can be differentiated, since each tape or forward pass gives one. For an undefined
/// array it is that of any result.
inline int derivative_order(const NDArray& x = {}) {
  int order = 0;
  for_each_listener([&](const Interceptor& one) {
    if (one.traits.differentiates && (!x.defined() || one.follows(x))) ++order;
  });
  return order;
}

/// A complex element becomes two.
inline NDArray as_real_vector(const NDArray& x) {
  return flatten(is_complex(x.dtype()) ? stack({real(x), imag(x)}, -1) : x);
}

/// How the user's function takes the unknowns.
struct Unknowns {
  /// They are at least as precise as `value`, which the function gave.
  void widen_for(const NDArray& value) { dtype = promote_types(dtype, value.dtype()); }

  NDArray to_vector(const NDArray& x) const { return as_real_vector(ops::in_dtype(x, dtype)); }
  NDArray from_vector(const NDArray& v) const {
    if (!is_complex(dtype)) return reshape(v, shape);
    return reshape(complex(v(range(0, none, 2)), v(range(1, none, 2))), shape);
  }

  /// An option for each unknown, as a vector with an element for each part of a complex one.
  NDArray spread(std::string_view caller, std::string_view name, const NDArray& given) const {
    require_data(caller, given, name);
    if (is_complex(given.dtype()) || any(isnan(given))) fail(caller, "{} must be real, and not NaN", name);
    if (on_behalf_of(caller, [&] { return broadcast_shapes(given.shape(), shape); }) != shape)
      fail(caller, "{} has shape {}, which does not broadcast to {}", name, given.shape(), shape);
    const NDArray each = broadcast_to(given.astype(real_dtype(dtype)), shape);
    return flatten(is_complex(dtype) ? stack({each, each}, -1) : each);
  }

  Shape shape;
  DType dtype;
};

inline Unknowns unknowns_like(std::string_view caller, const NDArray& start) {
  require_data(caller, start, "the start");
  if (start.size() == 0) fail(caller, "the start has shape {}, so there is nothing to solve for", start.shape());
  if (!all_finite(start)) fail(caller, "the start holds NaN or an infinity");
  return {start.shape(), promote_types(is_inexact(start.dtype()) ? start.dtype() : DType::float64, DType::float32)};
}

/// `x`, a constant root of `equation`, with the derivatives that the implicit function theorem gives it. Each Newton
/// step with the fixed Jacobian makes one more order exact. The steps are of length 0, so the value stays as it is.
inline NDArray with_implicit_derivatives(std::string_view caller, Function equation, NDArray x) {
  if (derivative_order() == 0) return x;
  NDArray value = equation(x);
  const int order = derivative_order(value);
  if (order == 0) return x;
  const NDArray inverse = unrecorded([&] {
    const NDArray slopes = stop_gradient(jacobian(equation)(x));
    try {
      return linalg::inv(slopes);
    } catch (const Error&) {
      fail(caller, "the solution has no derivative: its equation's Jacobian is singular or not finite there");
    }
  });
  for (int step = 0; step < order; ++step) {
    if (step > 0) value = equation(x);
    x = x - ops::in_dtype(matmul(inverse, value - stop_gradient(value)), x.dtype());
  }
  return x;
}

}  // namespace ndtape::detail::solving
