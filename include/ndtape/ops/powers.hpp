#pragma once

#include <numbers>
#include <utility>

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/comparisons.hpp"
#include "ndtape/ops/piecewise.hpp"

namespace ndtape {

inline NDArray exp(Operand x);
inline NDArray log(Operand x);
inline NDArray pow(Operand a, Operand b);
inline NDArray hypot(Operand a, Operand b);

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
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g * std::numbers::log10e, x); }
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
  static NDArray gradient(const NDArray& g, Output y) { return -times(times(g, y), y); }
};

/// log(a) as the slope of aᵇ needs it: at a base of 0 the plain formula gives 0 times infinity, where the slope is 0.
inline NDArray log_of_base(const NDArray& a) { return log(where(a == 0, 1, a)); }

/// c · b · aᵇ⁻¹, though the power may be out of range. It is 0 where c or b is.
struct PowStep : FloatFunction<3> {
  static constexpr std::string_view name = "pow_step";
  static NDArray gradient(const NDArray& g, Input<0> c, Input<1> a, Input<2> b) {
    return guarded_times(g, apply<PowStep>(1, a, b), c);
  }
  static NDArray gradient1(const NDArray& g, Input<0> c, Input<1> a, Input<2> b) {
    return guarded_times(g, apply<PowStep>(apply<ChainMultiply>(c, b), a, b - 1), c);
  }
  static NDArray gradient2(const NDArray& g, Input<0> c, Input<1> a, Input<2> b) {
    return guarded_times(g, apply<ChainMultiply>(c, pow(a, b - 1) * (b * log_of_base(a) + 1)), c);
  }
};

struct Pow : Elementwise<2, numbers> {
  static constexpr std::string_view name = "pow";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) {
    return apply<PowStep>(g, conjugated(a), conjugated(b));
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, Output y) {
    return times(g, apply<ChainMultiply>(y, log_of_base(a)));
  }
};

/// a / hypot(a, b), though the divisor may be out of range. At the origin it is 0, and so are its derivatives.
struct HypotSlope : FloatFunction<2, floats> {
  static constexpr std::string_view name = "hypot_slope";
  /// g · factor · b / hypot(a, b)².
  static NDArray across(const NDArray& g, const NDArray& factor, const NDArray& a, const NDArray& b) {
    const NDArray radius = hypot(a, b);
    return times_ratio(unless_zero(radius, g), factor * apply<HypotSlope>(b, a), radius);
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return across(g, apply<HypotSlope>(b, a), a, b); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b, Output y) { return across(g, -y, a, b); }
};

struct Hypot : FloatFunction<2, floats> {
  static constexpr std::string_view name = "hypot";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b, Output y) {
    return times(unless_zero(y, g), apply<HypotSlope>(a, b));
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b, Output y) {
    return times(unless_zero(y, g), apply<HypotSlope>(b, a));
  }
};

struct Erf : FloatFunction<1, floats> {
  static constexpr std::string_view name = "erf";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return times(g, exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
  }
};

using PowerOps =
    OpList<Exp, Expm1, Log, Log1p, Log2, Log10, Sqrt, Square, Reciprocal, PowStep, Pow, HypotSlope, Hypot, Erf>;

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
