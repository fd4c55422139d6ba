#pragma once

#include <complex>
#include <utility>

#include "ndtape/ops/powers.hpp"

namespace ndtape {

inline NDArray sin(Operand x);
inline NDArray cos(Operand x);
inline NDArray sinh(Operand x);
inline NDArray cosh(Operand x);
inline NDArray tanh(Operand x);

namespace detail::ops {

// Slopes such as 1 / (1 + x²) are taken factor by factor, since the square overflows long before the gradient does.

inline NDArray times_i(const NDArray& x) { return x * std::complex<float>(0, 1); }

/// sqrt(1 - x²).
inline NDArray cathetus(const NDArray& x) {
  return is_complex(x.dtype()) ? sqrt(1 - x) * sqrt(1 + x) : sqrt((1 - x) * (1 + x));
}

inline NDArray over_square(const NDArray& g, const NDArray& root) { return over(over(g, root), root); }

/// The step for a slope of 1 / (1 - x²).
inline NDArray over_one_minus_square(const NDArray& g, const NDArray& x) { return over(over(g, 1 - x), 1 + x); }

struct Sin : FloatFunction<1> {
  static constexpr std::string_view name = "sin";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, cos(x)); }
};

struct Cos : FloatFunction<1> {
  static constexpr std::string_view name = "cos";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, -sin(x)); }
};

struct Tan : FloatFunction<1> {
  static constexpr std::string_view name = "tan";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over_square(g, cos(x)); }
};

struct Asin : FloatFunction<1> {
  static constexpr std::string_view name = "asin";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, cathetus(x)); }
};

struct Acos : FloatFunction<1> {
  static constexpr std::string_view name = "acos";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, -cathetus(x)); }
};

struct Atan : FloatFunction<1> {
  static constexpr std::string_view name = "atan";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return is_complex(x->dtype()) ? over_one_minus_square(g, times_i(x)) : over_square(g, hypot(x, 1));
  }
};

struct Atan2 : FloatFunction<2, floats> {
  static constexpr std::string_view name = "atan2";
  /// g · side / (side² + other²), and 0 at the origin.
  static NDArray turn(const NDArray& g, const NDArray& side, const NDArray& other) {
    const NDArray radius = hypot(side, other);
    return times_ratio(unless_zero(radius, g), apply<HypotSlope>(side, other), radius);
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return turn(g, b, a); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b) { return -turn(g, a, b); }
};

struct Sinh : FloatFunction<1> {
  static constexpr std::string_view name = "sinh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, cosh(x)); }
};

struct Cosh : FloatFunction<1> {
  static constexpr std::string_view name = "cosh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, sinh(x)); }
};

/// The step of tanh from its output y, which saved graphs may hold.
struct TanhGradient : FusedStep<TanhGradient> {
  static constexpr std::string_view name = "tanh_gradient";
  static NDArray curvature(const NDArray& y) { return y * -2; }
};

/// The step of tanh from its input, since the output rounds to 1 long before the slope underflows.
struct TanhStep : FusedStep<TanhStep> {
  static constexpr std::string_view name = "tanh_step";
  static NDArray curvature(const NDArray& x) { return apply<TanhStep>(tanh(x) * -2, x); }
};

struct Tanh : FloatFunction<1> {
  static constexpr std::string_view name = "tanh";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return is_complex(x->dtype()) ? over_square(g, cosh(x)) : apply<TanhStep>(g, x);
  }
};

struct Asinh : FloatFunction<1> {
  static constexpr std::string_view name = "asinh";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return over(g, is_complex(x->dtype()) ? cathetus(times_i(x)) : hypot(x, 1));
  }
};

struct Acosh : FloatFunction<1> {
  static constexpr std::string_view name = "acosh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, sqrt(x - 1) * sqrt(x + 1)); }
};

struct Atanh : FloatFunction<1> {
  static constexpr std::string_view name = "atanh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over_one_minus_square(g, x); }
};

using TrigonometryOps =
    OpList<Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, TanhGradient, TanhStep, Tanh, Asinh, Acosh, Atanh>;

}  // namespace detail::ops

/// The sine of each element, in radians.
inline NDArray sin(Operand x) { return detail::apply<detail::ops::Sin>(std::move(x)); }

/// The cosine of each element, in radians.
inline NDArray cos(Operand x) { return detail::apply<detail::ops::Cos>(std::move(x)); }

/// The tangent of each element, in radians.
inline NDArray tan(Operand x) { return detail::apply<detail::ops::Tan>(std::move(x)); }

/// The inverse sine of each element.
inline NDArray asin(Operand x) { return detail::apply<detail::ops::Asin>(std::move(x)); }

/// The inverse cosine of each element.
inline NDArray acos(Operand x) { return detail::apply<detail::ops::Acos>(std::move(x)); }

/// The inverse tangent of each element.
inline NDArray atan(Operand x) { return detail::apply<detail::ops::Atan>(std::move(x)); }

/// The angle of the point (x, y), from -π to π.
inline NDArray atan2(Operand y, Operand x) { return detail::apply<detail::ops::Atan2>(std::move(y), std::move(x)); }

/// The hyperbolic sine of each element.
inline NDArray sinh(Operand x) { return detail::apply<detail::ops::Sinh>(std::move(x)); }

/// The hyperbolic cosine of each element.
inline NDArray cosh(Operand x) { return detail::apply<detail::ops::Cosh>(std::move(x)); }

/// The hyperbolic tangent of each element.
inline NDArray tanh(Operand x) { return detail::apply<detail::ops::Tanh>(std::move(x)); }

/// The inverse hyperbolic sine of each element.
inline NDArray asinh(Operand x) { return detail::apply<detail::ops::Asinh>(std::move(x)); }

/// The inverse hyperbolic cosine of each element.
inline NDArray acosh(Operand x) { return detail::apply<detail::ops::Acosh>(std::move(x)); }

/// The inverse hyperbolic tangent of each element.
inline NDArray atanh(Operand x) { return detail::apply<detail::ops::Atanh>(std::move(x)); }

}  // namespace ndtape
