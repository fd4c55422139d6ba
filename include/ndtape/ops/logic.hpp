#pragma once

#include <utility>

#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape {
namespace detail::ops {

struct LogicalAnd : Predicate<2> {
  static constexpr std::string_view name = "logical_and";
};

struct LogicalOr : Predicate<2> {
  static constexpr std::string_view name = "logical_or";
};

struct LogicalXor : Predicate<2> {
  static constexpr std::string_view name = "logical_xor";
};

struct LogicalNot : Predicate<1> {
  static constexpr std::string_view name = "logical_not";
};

struct BitwiseAnd : StepFunction<2, bit_kinds> {
  static constexpr std::string_view name = "bitwise_and";
};

struct BitwiseOr : StepFunction<2, bit_kinds> {
  static constexpr std::string_view name = "bitwise_or";
};

struct BitwiseXor : StepFunction<2, bit_kinds> {
  static constexpr std::string_view name = "bitwise_xor";
};

struct BitwiseInvert : StepFunction<1, bit_kinds> {
  static constexpr std::string_view name = "bitwise_invert";
};

struct BitwiseLeftShift : StepFunction<2, integers> {
  static constexpr std::string_view name = "bitwise_left_shift";
};

struct BitwiseRightShift : StepFunction<2, integers> {
  static constexpr std::string_view name = "bitwise_right_shift";
};

using LogicOps = OpList<LogicalAnd, LogicalOr, LogicalXor, LogicalNot, BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseInvert,
                        BitwiseLeftShift, BitwiseRightShift>;

}  // namespace detail::ops

/// Whether both elements are non-zero.
inline NDArray logical_and(Operand a, Operand b) {
  return detail::apply<detail::ops::LogicalAnd>(std::move(a), std::move(b));
}

/// Whether either element is non-zero.
inline NDArray logical_or(Operand a, Operand b) {
  return detail::apply<detail::ops::LogicalOr>(std::move(a), std::move(b));
}

/// Whether exactly one of the two elements is non-zero.
inline NDArray logical_xor(Operand a, Operand b) {
  return detail::apply<detail::ops::LogicalXor>(std::move(a), std::move(b));
}

/// Whether each element is zero.
inline NDArray logical_not(Operand x) { return detail::apply<detail::ops::LogicalNot>(std::move(x)); }
// Not an Operand, which would be no better a match than the built-in `!` on the array's truth.
inline NDArray operator!(const NDArray& x) { return logical_not(x); }

/// The bits set in both. On masks, "and".
inline NDArray bitwise_and(Operand a, Operand b) {
  return detail::apply<detail::ops::BitwiseAnd>(std::move(a), std::move(b));
}
inline NDArray operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }

/// The bits set in either. On masks, "or".
inline NDArray bitwise_or(Operand a, Operand b) {
  return detail::apply<detail::ops::BitwiseOr>(std::move(a), std::move(b));
}
inline NDArray operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }

/// The bits set in exactly one.
inline NDArray bitwise_xor(Operand a, Operand b) {
  return detail::apply<detail::ops::BitwiseXor>(std::move(a), std::move(b));
}
inline NDArray operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }

/// Every bit flipped. On masks, "not".
inline NDArray bitwise_invert(Operand x) { return detail::apply<detail::ops::BitwiseInvert>(std::move(x)); }
inline NDArray operator~(Operand x) { return bitwise_invert(std::move(x)); }

/// `a` shifted left by `b` bits. A count that is negative or past the width gives 0.
inline NDArray bitwise_left_shift(Operand a, Operand b) {
  return detail::apply<detail::ops::BitwiseLeftShift>(std::move(a), std::move(b));
}
inline NDArray operator<<(Operand a, Operand b) { return bitwise_left_shift(std::move(a), std::move(b)); }

/// `a` shifted right by `b` bits, keeping its sign. A count that is negative or past the width shifts all out.
inline NDArray bitwise_right_shift(Operand a, Operand b) {
  return detail::apply<detail::ops::BitwiseRightShift>(std::move(a), std::move(b));
}
inline NDArray operator>>(Operand a, Operand b) { return bitwise_right_shift(std::move(a), std::move(b)); }

}  // namespace ndtape
