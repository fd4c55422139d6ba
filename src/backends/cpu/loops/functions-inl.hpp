// Element-wise ops as functions of vectors. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP
#undef NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP
#endif

#include <cmath>
#include <limits>
#include <type_traits>

#include <hwy/highway.h>

#include "backends/cpu/math-inl.hpp"
#include "ndtape/ops/gelu_constants.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

/// The functions, for one type. Each gives what the reference kernel of its name gives.
template <class T> struct Functions {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using M = hn::Mask<D>;
  static constexpr D d{};

  static HWY_INLINE V zero() { return hn::Zero(d); }
  static HWY_INLINE V one() { return hn::Set(d, T{1}); }

  static HWY_INLINE V add(V a, V b) { return a + b; }
  static HWY_INLINE V subtract(V a, V b) { return a - b; }
  static HWY_INLINE V multiply(V a, V b) { return a * b; }
  static HWY_INLINE V divide(V a, V b) { return a / b; }
  static HWY_INLINE V negative(V x) { return hn::Neg(x); }
  static HWY_INLINE V abs(V x) { return hn::Abs(x); }
  static HWY_INLINE V sign(V x) {
    return hn::IfThenZeroElse(x == zero(), hn::IfThenElse(hn::IsNaN(x), x, hn::CopySignToAbs(one(), x)));
  }
  static HWY_INLINE V square(V x) { return x * x; }
  static HWY_INLINE V sqrt(V x) { return hn::Sqrt(x); }
  static HWY_INLINE V reciprocal(V x) { return one() / x; }
  static HWY_INLINE V larger(V a, V b) { return maximum(d, a, b); }
  static HWY_INLINE V smaller(V a, V b) { return minimum(d, a, b); }
  static HWY_INLINE V clip(V x, V low, V high) { return smaller(larger(x, low), high); }
  static HWY_INLINE V relu(V x) { return hn::IfThenZeroElse(x <= zero(), x); }
  static HWY_INLINE V where(M condition, V a, V b) { return hn::IfThenElse(condition, a, b); }
  template <V (*Function)(D, V)> static HWY_INLINE V of(V x) { return Function(d, x); }

  static HWY_INLINE V relu_gradient(V g, V y) { return hn::IfThenZeroElse(y <= zero(), g); }
  static HWY_INLINE V chain_multiply(V g, V slope) { return hn::IfThenZeroElse(g == zero(), g * slope); }
  static HWY_INLINE V chain_divide(V g, V divisor) { return hn::IfThenZeroElse(g == zero(), g / divisor); }
  static HWY_INLINE M is_finite(V x) { return hn::Abs(x) <= number(std::numeric_limits<T>::max()); }
  static HWY_INLINE M is_normal(V x) {
    return hn::And(is_finite(x), hn::Abs(x) >= number(std::numeric_limits<T>::min()));
  }
  static HWY_INLINE V guarded_multiply(V g, V slope, V first) {
    const M stopped = hn::AndNot(hn::And(is_finite(g), is_finite(slope)), first == zero());
    return hn::IfThenZeroElse(stopped, chain_multiply(g, slope));
  }
  static HWY_INLINE V chain_ratio(V g, V numerator, V divisor) {
    const V ratio = numerator / divisor;
    const M plain = hn::Or(is_normal(ratio), numerator == zero());
    if (HWY_LIKELY(hn::AllTrue(d, plain))) return chain_multiply(g, ratio);
    const V product = g * numerator;
    const V careful = hn::IfThenElse(is_normal(product), product / divisor, g / divisor * numerator);
    return hn::IfThenZeroElse(g == zero(), hn::IfThenElse(plain, g * ratio, careful));
  }
  static HWY_INLINE V sigmoid_slope(V x) {
    const V small = math::capped_exp(d, x | hn::SignBit(d)), sum = one() + small;
    return small / (sum * sum);
  }
  static HWY_INLINE V sigmoid_step(V g, V x) { return chain_multiply(g, sigmoid_slope(x)); }
  static HWY_INLINE V tanh_step(V g, V x) { return chain_multiply(g, number(4) * sigmoid_slope(x + x)); }
  static HWY_INLINE V softsign(V x) {
    const V size = math::at_most(hn::Abs(x), number(0x1p64));
    return hn::CopySignToAbs(size / (size + one()), x);
  }
  static HWY_INLINE V tanh_gradient(V g, V y) { return chain_multiply(g, (one() - y) * (one() + y)); }
  static HWY_INLINE V sigmoid_gradient(V g, V y) { return chain_multiply(g, y * (one() - y)); }

  static HWY_INLINE V number(double x) { return hn::Set(d, static_cast<T>(x)); }
  static HWY_INLINE V bell(V x) { return math::capped_exp(d, x * x * number(-0.5)); }
  /// The normal distribution function, given bell(x). It is not taken from 1 + erf, which cancels for a negative x.
  static HWY_INLINE V normal_gate(V x, V bell_of_x) {
    const V size = math::at_most(hn::Abs(x), number(39)), inverse = one() / (size + number(4));
    const V tail = math::polynomial(d, size * inverse, MathConstants<T>::normal_tail) * inverse * bell_of_x;
    return hn::IfThenElse(x < zero(), tail, one() - tail);
  }
  static HWY_INLINE V cubic(V x) { return x * hn::MulAdd(x * x, number(gates::cubic), number(gates::linear)); }
  /// sigmoid(u) + sigmoid'(u) · factor. The slope is not taken from 1 - sigmoid(u), which cancels for a large u.
  static HWY_INLINE V gated_slope(V u, V factor) {
    const V e = math::capped_exp(d, u | hn::SignBit(d)), larger_side = one() / (one() + e);
    const V smaller_side = e * larger_side;
    return hn::IfThenElse(u < zero(), smaller_side, larger_side) + chain_multiply(smaller_side * larger_side, factor);
  }
  static HWY_INLINE V gelu(V x) {
    if constexpr (std::is_same_v<T, float>) {
      using C = MathConstants<T>;
      // max(x, 0) - |x| Q(|x|), for the normal distribution's tail Q. Above the limit that is x.
      const V size = math::at_most(hn::Abs(x), number(C::normal_tail_limit));
      const V tail = math::normal_exp2(d, math::polynomial(d, size, C::log2_normal_tail));
      const V y = hn::NegMulAdd(size, tail, math::at_least(x, zero()));
      const M far = x < number(-C::normal_tail_limit);
      return HWY_LIKELY(hn::AllFalse(d, far)) ? y : hn::IfThenElse(far, chain_multiply(normal_gate(x, bell(x)), x), y);
    } else {
      return chain_multiply(normal_gate(x, bell(x)), x);
    }
  }
  /// x · sigmoid(u). The plain formula serves unless exp(-u) is near overflowing.
  static HWY_INLINE V gated(V x, V u) {
    const V y = x / (one() + math::bounded_exp<false>(d, math::at_least(hn::Neg(u), number(-80))));
    const M far = u < number(-80);
    return HWY_LIKELY(hn::AllFalse(d, far)) ? y : hn::IfThenElse(far, chain_multiply(sigmoid(d, u), x), y);
  }
  static HWY_INLINE V gelu_tanh(V x) { return gated(x, cubic(x)); }
  static HWY_INLINE V silu(V x) { return gated(x, x); }
  static HWY_INLINE V gelu_gradient(V g, V x) {
    const V height = bell(x);
    return chain_multiply(g, normal_gate(x, height) + chain_multiply(height * number(gates::normal_peak), x));
  }
  static HWY_INLINE V gelu_tanh_gradient(V g, V x) {
    const V inner = hn::MulAdd(x * x, number(3 * gates::cubic), number(gates::linear));
    return chain_multiply(g, gated_slope(cubic(x), inner * x));
  }
  static HWY_INLINE V silu_gradient(V g, V x) { return chain_multiply(g, gated_slope(x, x)); }

#if HWY_TARGET == HWY_SCALAR
  // Highway's own are wrong for zeros and just below a half.
  static HWY_INLINE V floor(V x) { return V(std::floor(x.raw)); }
  static HWY_INLINE V ceil(V x) { return V(std::ceil(x.raw)); }
  static HWY_INLINE V trunc(V x) { return V(std::trunc(x.raw)); }
  static HWY_INLINE V round(V x) { return V(std::nearbyint(x.raw)); }
#else
  static HWY_INLINE V floor(V x) { return hn::Floor(x); }
  static HWY_INLINE V ceil(V x) { return hn::Ceil(x); }
  static HWY_INLINE V trunc(V x) { return hn::Trunc(x); }
  static HWY_INLINE V round(V x) { return hn::Round(x); }
#endif

  static HWY_INLINE M equal(V a, V b) { return a == b; }
  // Highway's != is false for NaN on some targets.
  static HWY_INLINE M not_equal(V a, V b) { return hn::Not(a == b); }
  static HWY_INLINE M less(V a, V b) { return a < b; }
  static HWY_INLINE M less_equal(V a, V b) { return a <= b; }
  static HWY_INLINE M greater(V a, V b) { return a > b; }
  static HWY_INLINE M greater_equal(V a, V b) { return a >= b; }
  static HWY_INLINE M isnan(V x) { return hn::IsNaN(x); }
  static HWY_INLINE M isinf(V x) { return hn::Abs(x) == number(std::numeric_limits<T>::infinity()); }
  static HWY_INLINE V copysign(V a, V b) { return hn::CopySign(a, b); }
};

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
