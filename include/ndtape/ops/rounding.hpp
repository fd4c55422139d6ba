#pragma once

#include <utility>

#include "ndtape/ops/arithmetic.hpp"

namespace ndtape {
namespace detail::ops {

struct Floor : StepFunction<1, ordered_kinds> {
  static constexpr std::string_view name = "floor";
};

struct Ceil : StepFunction<1, ordered_kinds> {
  static constexpr std::string_view name = "ceil";
};

struct Trunc : StepFunction<1, ordered_kinds> {
  static constexpr std::string_view name = "trunc";
};

struct Round : StepFunction<1, all_kinds> {
  static constexpr std::string_view name = "round";
};

struct FloorDivide : StepFunction<2, real_numbers> {
  static constexpr std::string_view name = "floor_divide";
};

struct Remainder : Elementwise<2, real_numbers> {
  static constexpr std::string_view name = "remainder";
  static NDArray gradient(const NDArray& g) { return g; }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b) { return times(g, -apply<FloorDivide>(a, b)); }
};

struct NextAfter : FloatFunction<2, floats> {
  static constexpr std::string_view name = "nextafter";
  static NDArray gradient(const NDArray& g) { return g; }
  static NDArray gradient1(const NDArray&) { return {}; }
};

using RoundingOps = OpList<Floor, Ceil, Trunc, Round, FloorDivide, Remainder, NextAfter>;

}  // namespace detail::ops

/// Each element rounded down.
inline NDArray floor(Operand x) { return detail::apply<detail::ops::Floor>(std::move(x)); }

/// Each element rounded up.
inline NDArray ceil(Operand x) { return detail::apply<detail::ops::Ceil>(std::move(x)); }

/// Each element rounded towards zero.
inline NDArray trunc(Operand x) { return detail::apply<detail::ops::Trunc>(std::move(x)); }

/// Each element rounded to the nearest integer, halves to the even one.
inline NDArray round(Operand x) { return detail::apply<detail::ops::Round>(std::move(x)); }

/// The quotient rounded down, as Python's `//`. Integers divided by zero give 0.
inline NDArray floor_divide(Operand a, Operand b) {
  return detail::apply<detail::ops::FloorDivide>(std::move(a), std::move(b));
}

/// The remainder with the sign of `b`, as Python's `%`. Integers divided by zero give 0.
inline NDArray remainder(Operand a, Operand b) {
  return detail::apply<detail::ops::Remainder>(std::move(a), std::move(b));
}
inline NDArray operator%(Operand a, Operand b) { return remainder(std::move(a), std::move(b)); }

/// The next representable number after `a` in the direction of `b`.
inline NDArray nextafter(Operand a, Operand b) {
  return detail::apply<detail::ops::NextAfter>(std::move(a), std::move(b));
}

}  // namespace ndtape
