#pragma once

#include <utility>

#include "ndtape/ops/powers.hpp"

namespace ndtape {

inline NDArray sin(Operand x);
inline NDArray cos(Operand x);
inline NDArray sinh(Operand x);
inline NDArray cosh(Operand x);

namespace detail::ops {

/// sqrt(1 + x²), which for real numbers must not overflow on the way.
inline NDArray root_of_one_plus_square(const NDArray& x) {
  return is_complex(x.dtype()) ? sqrt(1 + x * x) : hypot(x, 1);
}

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
  static NDArray gradient(const NDArray& g, Output y) { return times(g, 1 + y * y); }
};

struct Asin : FloatFunction<1> {
  static constexpr std::string_view name = "asin";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, sqrt((1 - x) * (1 + x))); }
};

struct Acos : FloatFunction<1> {
  static constexpr std::string_view name = "acos";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, -sqrt((1 - x) * (1 + x))); }
};

struct Atan : FloatFunction<1> {
  static constexpr std::string_view name = "atan";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, 1 + x * x); }
};

struct Atan2 : FloatFunction<2, floats> {
  static constexpr std::string_view name = "atan2";
  static NDArray slope(const NDArray& side, const NDArray& radius) { return side / radius / radius; }
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return times(g, slope(b, hypot(a, b))); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b) { return times(g, -slope(a, hypot(a, b))); }
};

struct Sinh : FloatFunction<1> {
  static constexpr std::string_view name = "sinh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, cosh(x)); }
};

struct Cosh : FloatFunction<1> {
  static constexpr std::string_view name = "cosh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, sinh(x)); }
};

/// times(a, 1 - y²) in one pass.
struct TanhGradient : FloatFunction<2, floats> {
  static constexpr std::string_view name = "tanh_gradient";
  static NDArray gradient(const NDArray& g, Input<1> y) { return apply<TanhGradient>(g, y); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> y) { return times(g, times(a, y * -2)); }
};

struct Tanh : FloatFunction<1> {
  static constexpr std::string_view name = "tanh";
  static NDArray gradient(const NDArray& g, Output y) {
    return is_complex(y->dtype()) ? times(g, 1 - y * y) : apply<TanhGradient>(g, y);
  }
};

struct Asinh : FloatFunction<1> {
  static constexpr std::string_view name = "asinh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, root_of_one_plus_square(x)); }
};

struct Acosh : FloatFunction<1> {
  static constexpr std::string_view name = "acosh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, sqrt(x - 1) * sqrt(x + 1)); }
};

struct Atanh : FloatFunction<1> {
  static constexpr std::string_view name = "atanh";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over(g, (1 - x) * (1 + x)); }
};

using TrigonometryOps =
    OpList<Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, TanhGradient, Tanh, Asinh, Acosh, Atanh>;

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
