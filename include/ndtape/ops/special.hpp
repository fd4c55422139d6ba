#pragma once

// Special functions beyond `erf`.

#include <numbers>
#include <utility>

#include "ndtape/ops/powers.hpp"
#include "ndtape/ops/special_integrals.hpp"

namespace ndtape {

namespace detail {

/// Of a function that comes with all of its derivatives.
struct OrderParams {
  int order = 0;
  void fields(Fields& field) { field("order", order); }
};

}  // namespace detail

namespace detail::ops {

struct Erfc : FloatFunction<1, floats> {
  static constexpr std::string_view name = "erfc";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return times(g, exp(-(x * x)) * (-2 * std::numbers::inv_sqrtpi));
  }
};

template <class Self> struct WithOrders : FloatFunction<1, floats> {
  using Params = OrderParams;
  static void validate(Inputs, const Params& p) {
    if (p.order < 0 || p.order > 32) refuse("order is {}, and must be from 0 to 32", p.order);
  }
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    // Near a pole the slope leaves float32 before the gradient does. The kernel computes in float64 either way.
    return times(g, apply_with<Self>({p.order + 1}, in_dtype(x, DType::float64)));
  }
};

struct Polygamma : WithOrders<Polygamma> {
  static constexpr std::string_view name = "polygamma";
};

struct Lgamma : FloatFunction<1, floats> {
  static constexpr std::string_view name = "lgamma";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, apply_with<Polygamma>({0}, x)); }
};

struct Sinc : WithOrders<Sinc> {
  static constexpr std::string_view name = "sinc";
};

using SpecialOps = OpList<Erfc, Lgamma, Polygamma, Sinc>;

}  // namespace detail::ops

/// 1 - erf(x), accurate where that is small.
inline NDArray erfc(Operand x) { return detail::apply<detail::ops::Erfc>(std::move(x)); }

/// The logarithm of the gamma function's magnitude.
inline NDArray lgamma(Operand x) { return detail::apply<detail::ops::Lgamma>(std::move(x)); }

/// The (order + 1)th derivative of `lgamma`.
inline NDArray polygamma(int order, Operand x) {
  return detail::apply_with<detail::ops::Polygamma>({order}, std::move(x));
}

/// The derivative of `lgamma`.
inline NDArray digamma(Operand x) { return polygamma(0, std::move(x)); }

/// sin(πx) / (πx), with its true value and derivatives at 0.
inline NDArray sinc(Operand x) { return detail::apply_with<detail::ops::Sinc>({}, std::move(x)); }

}  // namespace ndtape
