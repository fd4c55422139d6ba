#pragma once

// The steps that gradient rules are made of. A step is linear in its first input, the upstream gradient, and is 0
// wherever that is 0, even if the slope is infinite or NaN. So a branch that `where` discards adds nothing.
//
// Differentiating a step would send its slope back along the path that the zero came by, where any other rule could
// multiply the two. So the rules of steps use `guarded_times`, which stops such a slope at its source, and the rules of
// other ops need no care of their own at any order.

#include <utility>

#include "ndtape/ops/comparisons.hpp"

namespace ndtape {

inline NDArray conj(Operand x);
inline NDArray negative(Operand x);
inline NDArray divide(Operand a, Operand b);

namespace detail::ops {

/// g · slope. Complex slopes are conjugated.
inline NDArray times(Operand g, Operand slope);
/// The same for a slope of 1 / `divisor`.
inline NDArray over(Operand g, Operand divisor);
/// The same for a slope of `numerator` / `divisor`, which may itself be out of range.
inline NDArray times_ratio(const NDArray& g, const NDArray& numerator, const NDArray& divisor);
/// `times` for the rule of a step whose own upstream gradient was `first`. Where that is 0, a factor that is not finite
/// gives 0.
inline NDArray guarded_times(const NDArray& g, Operand slope, const NDArray& first);

/// `x` itself unless it is complex.
inline NDArray conjugated(const NDArray& x) { return is_complex(x.dtype()) ? conj(x) : x; }

struct GuardedMultiply : FloatFunction<3> {
  static constexpr std::string_view name = "guarded_multiply";
  /// The gradient of one factor, for which `other` is the slope.
  static NDArray towards(const NDArray& g, const NDArray& other, const NDArray& a, const NDArray& b,
                         const NDArray& first) {
    const NDArray idle = first == 0, finite = where(isfinite(a), isfinite(b), false);
    return guarded_times(where(idle, where(finite, g, 0), g), other, where(idle, 0, a));
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b, Input<2> first) {
    return towards(g, b, a, b, first);
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b, Input<2> first) {
    return towards(g, a, a, b, first);
  }
  static NDArray gradient2(const NDArray&) { return {}; }
};

// Where all is finite, these differentiate as plain products and quotients. A `where` on the upstream gradient in their
// place would zero second derivatives.
struct ChainMultiply : FloatFunction<2> {
  static constexpr std::string_view name = "chain_multiply";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return guarded_times(g, b, a); }
  static NDArray gradient1(const NDArray& g, Input<0> a) { return guarded_times(g, a, a); }
};

struct ChainDivide : FloatFunction<2> {
  static constexpr std::string_view name = "chain_divide";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return guarded_times(g, divide(1, b), a); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b, Output y) {
    return guarded_times(g, negative(apply<ChainDivide>(y, b)), a);
  }
};

/// a · b / c, in an order that stays in range if the result does.
struct ChainRatio : FloatFunction<3> {
  static constexpr std::string_view name = "chain_ratio";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b, Input<2> c) {
    return guarded_times(times_ratio(g, b, c), 1, a);
  }
  /// `guarded_times` for a slope of `numerator` / `c`, which may itself be out of range. The numerator is 0 where `a`
  /// is.
  static NDArray guarded_ratio(const NDArray& g, const NDArray& numerator, const NDArray& c, const NDArray& a) {
    const NDArray defined = where(a == 0, where(isnan(c), false, c != 0), true);
    return guarded_times(times_ratio(guarded_times(g, defined, a), numerator, where(defined, c, 1)), 1, a);
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<2> c) { return guarded_ratio(g, a, c, a); }
  static NDArray gradient2(const NDArray& g, Input<0> a, Input<2> c, Output y) {
    return negative(guarded_ratio(g, y, c, a));
  }
};

/// times(a, slope(x)) in one pass. `Self::curvature(x)` is the derivative of the slope.
template <class Self> struct FusedStep : FloatFunction<2, floats> {
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> x) { return guarded_times(g, apply<Self>(1, x), a); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> x) {
    return guarded_times(g, times(a, Self::curvature(x)), a);
  }
};

inline NDArray times(Operand g, Operand slope) {
  if (is_complex(operand_dtype(slope))) return apply<ChainMultiply>(std::move(g), conj(std::move(slope)));
  return apply<ChainMultiply>(std::move(g), std::move(slope));
}

inline NDArray over(Operand g, Operand divisor) {
  if (is_complex(operand_dtype(divisor))) return apply<ChainDivide>(std::move(g), conj(std::move(divisor)));
  return apply<ChainDivide>(std::move(g), std::move(divisor));
}

inline NDArray times_ratio(const NDArray& g, const NDArray& numerator, const NDArray& divisor) {
  if (is_complex(g.dtype())) return apply<ChainRatio>(g, conjugated(numerator), conjugated(divisor));
  return apply<ChainRatio>(g, numerator, divisor);
}

inline NDArray guarded_times(const NDArray& g, Operand slope, const NDArray& first) {
  if (is_complex(operand_dtype(slope))) return apply<GuardedMultiply>(g, conj(std::move(slope)), first);
  return apply<GuardedMultiply>(g, std::move(slope), first);
}

/// `g`, but 0 where `x` is 0: the gradient that this library gives the tip of a cone.
inline NDArray unless_zero(const NDArray& x, const NDArray& g) { return where(x == 0, 0, g); }

}  // namespace detail::ops
}  // namespace ndtape
