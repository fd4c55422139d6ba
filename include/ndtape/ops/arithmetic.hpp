#pragma once

#include <utility>

#include "ndtape/ops/chain_rule.hpp"

namespace ndtape {

inline NDArray real(Operand x);
inline NDArray imag(Operand x);
inline NDArray multiply(Operand a, Operand b);
inline NDArray complex(Operand real_part, Operand imaginary_part);

namespace detail::ops {

struct Add : Elementwise<2, all_kinds> {
  static constexpr std::string_view name = "add";
  static NDArray gradient(const NDArray& g) { return g; }
  static NDArray gradient1(const NDArray& g) { return g; }
};

struct Subtract : Elementwise<2, numbers> {
  static constexpr std::string_view name = "subtract";
  static NDArray gradient(const NDArray& g) { return g; }
  static NDArray gradient1(const NDArray& g) { return negative(g); }
};

struct Multiply : Elementwise<2, all_kinds> {
  static constexpr std::string_view name = "multiply";
  static NDArray gradient(const NDArray& g, Input<1> b) { return times(g, b); }
  static NDArray gradient1(const NDArray& g, Input<0> a) { return times(g, a); }
};

struct Divide : FloatFunction<2> {
  static constexpr std::string_view name = "divide";
  static NDArray gradient(const NDArray& g, Input<1> b) { return over(g, b); }
  static NDArray gradient1(const NDArray& g, Input<1> b, Output y) { return negative(times_ratio(g, y, b)); }
};

struct Negative : Elementwise<1, numbers> {
  static constexpr std::string_view name = "negative";
  static NDArray gradient(const NDArray& g) { return negative(g); }
};

struct Positive : Elementwise<1, numbers> {
  static constexpr std::string_view name = "positive";
  static NDArray gradient(const NDArray& g) { return g; }
};

struct Conj : Elementwise<1, numbers> {
  static constexpr std::string_view name = "conj";
  static NDArray gradient(const NDArray& g) { return conjugated(g); }
};

struct Real : Elementwise<1, numbers> {
  static constexpr std::string_view name = "real";
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static NDArray gradient(const NDArray& g) { return g; }
};

struct Imag : Elementwise<1, numbers> {
  static constexpr std::string_view name = "imag";
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static NDArray gradient(const NDArray& g) { return complex(0, g); }
};

struct Complex : FloatFunction<2, floats> {
  static constexpr std::string_view name = "complex";
  static DType result_type(DType dtype) { return promote_types(dtype, DType::complex64); }
  static NDArray gradient(const NDArray& g) { return real(g); }
  static NDArray gradient1(const NDArray& g) { return imag(g); }
};

using ArithmeticOps = OpList<GuardedMultiply, ChainMultiply, ChainDivide, ChainRatio, Add, Subtract, Multiply, Divide,
                             Negative, Positive, Conj, Real, Imag, Complex>;

}  // namespace detail::ops

/// The sum of each pair of elements.
inline NDArray add(Operand a, Operand b) { return detail::apply<detail::ops::Add>(std::move(a), std::move(b)); }
inline NDArray operator+(Operand a, Operand b) { return add(std::move(a), std::move(b)); }

/// The difference of each pair of elements.
inline NDArray subtract(Operand a, Operand b) {
  return detail::apply<detail::ops::Subtract>(std::move(a), std::move(b));
}
inline NDArray operator-(Operand a, Operand b) { return subtract(std::move(a), std::move(b)); }

/// The product of each pair of elements. `matmul` is the matrix product.
inline NDArray multiply(Operand a, Operand b) {
  return detail::apply<detail::ops::Multiply>(std::move(a), std::move(b));
}
inline NDArray operator*(Operand a, Operand b) { return multiply(std::move(a), std::move(b)); }

/// The quotient of each pair of elements. Integers give float64.
inline NDArray divide(Operand a, Operand b) { return detail::apply<detail::ops::Divide>(std::move(a), std::move(b)); }
inline NDArray operator/(Operand a, Operand b) { return divide(std::move(a), std::move(b)); }

/// Each element negated.
inline NDArray negative(Operand x) { return detail::apply<detail::ops::Negative>(std::move(x)); }
inline NDArray operator-(Operand x) { return negative(std::move(x)); }

/// Each element as it is, in a new array.
inline NDArray positive(Operand x) { return detail::apply<detail::ops::Positive>(std::move(x)); }
inline NDArray operator+(Operand x) { return positive(std::move(x)); }

/// The complex conjugate of each element.
inline NDArray conj(Operand x) { return detail::apply<detail::ops::Conj>(std::move(x)); }

/// The real part of each element, as a copy.
inline NDArray real(Operand x) { return detail::apply<detail::ops::Real>(std::move(x)); }

/// The imaginary part of each element, as a copy; zeros for a real array.
inline NDArray imag(Operand x) { return detail::apply<detail::ops::Imag>(std::move(x)); }

/// Complex numbers from their two parts.
inline NDArray complex(Operand real_part, Operand imaginary_part) {
  return detail::apply<detail::ops::Complex>(std::move(real_part), std::move(imaginary_part));
}

}  // namespace ndtape
