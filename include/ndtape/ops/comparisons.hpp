#pragma once

#include <utility>

#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape {
namespace detail::ops {

struct Equal : Predicate<2> {
  static constexpr std::string_view name = "equal";
};

struct NotEqual : Predicate<2> {
  static constexpr std::string_view name = "not_equal";
};

struct Less : Predicate<2, ordered_kinds> {
  static constexpr std::string_view name = "less";
};

struct LessEqual : Predicate<2, ordered_kinds> {
  static constexpr std::string_view name = "less_equal";
};

struct Greater : Predicate<2, ordered_kinds> {
  static constexpr std::string_view name = "greater";
};

struct GreaterEqual : Predicate<2, ordered_kinds> {
  static constexpr std::string_view name = "greater_equal";
};

struct IsNan : Predicate<1> {
  static constexpr std::string_view name = "isnan";
};

struct IsInf : Predicate<1> {
  static constexpr std::string_view name = "isinf";
};

struct IsFinite : Predicate<1> {
  static constexpr std::string_view name = "isfinite";
};

struct SignBit : Predicate<1, ordered_kinds> {
  static constexpr std::string_view name = "signbit";
};

struct Where : Elementwise<3, all_kinds> {
  static constexpr std::string_view name = "where";
  static constexpr InputSet promoted = InputSet::only(1) | InputSet::only(2);
  static void validate(Inputs in, const Params&) {
    if (in[0].dtype() != DType::boolean) refuse("the condition is {}, not boolean; compare it with 0", in[0].dtype());
  }
  static NDArray gradient1(const NDArray& g, Input<0> chosen) { return apply<Where>(chosen, g, 0); }
  static NDArray gradient2(const NDArray& g, Input<0> chosen) { return apply<Where>(chosen, 0, g); }
};

using ComparisonOps =
    OpList<Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, IsNan, IsInf, IsFinite, SignBit, Where>;

}  // namespace detail::ops

/// Whether each pair of elements is equal. `array_equal` gives one bool.
inline NDArray equal(Operand a, Operand b) { return detail::apply<detail::ops::Equal>(std::move(a), std::move(b)); }
inline NDArray operator==(Operand a, Operand b) { return equal(std::move(a), std::move(b)); }

/// Whether each pair of elements differs.
inline NDArray not_equal(Operand a, Operand b) {
  return detail::apply<detail::ops::NotEqual>(std::move(a), std::move(b));
}
inline NDArray operator!=(Operand a, Operand b) { return not_equal(std::move(a), std::move(b)); }

/// Whether a < b, for each element.
inline NDArray less(Operand a, Operand b) { return detail::apply<detail::ops::Less>(std::move(a), std::move(b)); }
inline NDArray operator<(Operand a, Operand b) { return less(std::move(a), std::move(b)); }

/// Whether a <= b, for each element.
inline NDArray less_equal(Operand a, Operand b) {
  return detail::apply<detail::ops::LessEqual>(std::move(a), std::move(b));
}
inline NDArray operator<=(Operand a, Operand b) { return less_equal(std::move(a), std::move(b)); }

/// Whether a > b, for each element.
inline NDArray greater(Operand a, Operand b) { return detail::apply<detail::ops::Greater>(std::move(a), std::move(b)); }
inline NDArray operator>(Operand a, Operand b) { return greater(std::move(a), std::move(b)); }

/// Whether a >= b, for each element.
inline NDArray greater_equal(Operand a, Operand b) {
  return detail::apply<detail::ops::GreaterEqual>(std::move(a), std::move(b));
}
inline NDArray operator>=(Operand a, Operand b) { return greater_equal(std::move(a), std::move(b)); }

/// Whether each element is NaN.
inline NDArray isnan(Operand x) { return detail::apply<detail::ops::IsNan>(std::move(x)); }

/// Whether each element is infinite.
inline NDArray isinf(Operand x) { return detail::apply<detail::ops::IsInf>(std::move(x)); }

/// Whether each element is neither NaN nor infinite.
inline NDArray isfinite(Operand x) { return detail::apply<detail::ops::IsFinite>(std::move(x)); }

/// Whether each element has its sign bit set, as -0.0 has.
inline NDArray signbit(Operand x) { return detail::apply<detail::ops::SignBit>(std::move(x)); }

/// `a` where the boolean `condition` holds and `b` elsewhere. The discarded one gets a gradient of zero.
inline NDArray where(Operand condition, Operand a, Operand b) {
  return detail::apply<detail::ops::Where>(std::move(condition), std::move(a), std::move(b));
}

}  // namespace ndtape
