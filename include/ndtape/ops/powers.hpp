#pragma once

#include <numbers>
#include <utility>

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/comparisons.hpp"
#include "ndtape/ops/piecewise.hpp"

namespace ndtape {

inline NDArray exp(Operand x);
inline NDArray log(Operand x);

namespace detail::ops {

struct Exp : FloatFunction<1> {
  static constexpr std::string_view name = "exp";
  static NDArray gradient(const NDArray& g, Output y) { return times(g, y); }
};

struct Expm1 : FloatFunction<1> {
  static constexpr std::string_view name = "expm1";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, exp(x)); }
};

struct Log : FloatFunction<1> {
  static constexpr std::string_view name = "log";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, x); }
};

struct Log1p : FloatFunction<1> {
  static constexpr std::string_view name = "log1p";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, x + 1); }
};

struct Log2 : FloatFunction<1> {
  static constexpr std::string_view name = "log2";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, x) * std::numbers::log2e; }
};

struct Log10 : FloatFunction<1> {
  static constexpr std::string_view name = "log10";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, x) * std::numbers::log10e; }
};

struct Sqrt : FloatFunction<1> {
  static constexpr std::string_view name = "sqrt";
  static NDArray gradient(const NDArray& g, Output y) { return over(g, y * 2); }
};

struct Square : Elementwise<1, numbers> {
  static constexpr std::string_view name = "square";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, x * 2); }
};

struct Reciprocal : FloatFunction<1> {
  static constexpr std::string_view name = "reciprocal";
  static NDArray gradient(const NDArray& g, Output y) { return times(g, -(y * y)); }
};

struct Pow : Elementwise<2, numbers> {
  static constexpr std::string_view name = "pow";
  // At a base of 0 the plain formulas give 0 times infinity where the true slope is 0.
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) {
    return times(g, apply<ChainMultiply>(b, apply<Pow>(a, b - 1)));
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, Output y) { return times(g, y * log(where(a == 0, 1, a))); }
};

struct Hypot : FloatFunction<2, floats> {
  static constexpr std::string_view name = "hypot";
  static NDArray gradient(const NDArray& g, Input<0> a, Output y) {
    return times(unless_zero(y, g), a / where(y == 0, 1, y));
  }
  static NDArray gradient1(const NDArray& g, Input<1> b, Output y) {
    return times(unless_zero(y, g), b / where(y == 0, 1, y));
  }
};

struct Erf : FloatFunction<1, floats> {
  static constexpr std::string_view name = "erf";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return times(g, exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
  }
};

using PowerOps = OpList<Exp, Expm1, Log, Log1p, Log2, Log10, Sqrt, Square, Reciprocal, Pow, Hypot, Erf>;

}  // namespace detail::ops

/// e to the power of each element.
inline NDArray exp(Operand x) { return detail::apply<detail::ops::Exp>(std::move(x)); }

/// exp(x) - 1, accurate near 0.
inline NDArray expm1(Operand x) { return detail::apply<detail::ops::Expm1>(std::move(x)); }

/// The natural logarithm of each element.
inline NDArray log(Operand x) { return detail::apply<detail::ops::Log>(std::move(x)); }

/// log(1 + x), accurate near 0.
inline NDArray log1p(Operand x) { return detail::apply<detail::ops::Log1p>(std::move(x)); }

/// The base-2 logarithm of each element.
inline NDArray log2(Operand x) { return detail::apply<detail::ops::Log2>(std::move(x)); }

/// The base-10 logarithm of each element.
inline NDArray log10(Operand x) { return detail::apply<detail::ops::Log10>(std::move(x)); }

/// The square root of each element.
inline NDArray sqrt(Operand x) { return detail::apply<detail::ops::Sqrt>(std::move(x)); }

/// Each element times itself.
inline NDArray square(Operand x) { return detail::apply<detail::ops::Square>(std::move(x)); }

/// 1 / x for each element.
inline NDArray reciprocal(Operand x) { return detail::apply<detail::ops::Reciprocal>(std::move(x)); }

/// `a` to the power `b`. Integers to a negative power are rounded towards zero.
inline NDArray pow(Operand a, Operand b) { return detail::apply<detail::ops::Pow>(std::move(a), std::move(b)); }

/// sqrt(a² + b²), without overflow on the way.
inline NDArray hypot(Operand a, Operand b) { return detail::apply<detail::ops::Hypot>(std::move(a), std::move(b)); }

/// The error function of each element.
inline NDArray erf(Operand x) { return detail::apply<detail::ops::Erf>(std::move(x)); }

}  // namespace ndtape
