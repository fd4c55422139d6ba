// Element-wise ops as functions of vectors. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP
#undef NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_FUNCTIONS_INL_HPP
#endif

#include <cmath>

#include <hwy/highway.h>

#include "kernels/cpu/math-inl.hpp"
#include "kernels/gates.hpp"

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
  static HWY_INLINE V tanh_gradient(V g, V y) { return chain_multiply(g, (one() - y) * (one() + y)); }
  static HWY_INLINE V sigmoid_gradient(V g, V y) { return chain_multiply(g, y * (one() - y)); }

  static HWY_INLINE V number(double x) { return hn::Set(d, static_cast<T>(x)); }
  static HWY_INLINE V normal_gate(V x) {
    return hn::MulAdd(erf(d, x * number(gates::root_half)), number(0.5), number(0.5));
  }
  static HWY_INLINE V cubic(V x) { return x * hn::MulAdd(x * x, number(gates::cubic), number(gates::linear)); }
  /// sigmoid(u) + sigmoid'(u) · factor. The slope is not taken from 1 - sigmoid(u), which cancels for a large u.
  static HWY_INLINE V gated_slope(V u, V factor) {
    const V e = math::capped_exp(d, u | hn::SignBit(d)), larger_side = one() / (one() + e);
    const V smaller_side = e * larger_side;
    return hn::IfThenElse(u < zero(), smaller_side, larger_side) + chain_multiply(smaller_side * larger_side, factor);
  }
  static HWY_INLINE V gelu(V x) { return chain_multiply(normal_gate(x), x); }
  static HWY_INLINE V gelu_tanh(V x) { return chain_multiply(sigmoid(d, cubic(x)), x); }
  static HWY_INLINE V silu(V x) { return chain_multiply(sigmoid(d, x), x); }
  static HWY_INLINE V gelu_gradient(V g, V x) {
    const V density = math::capped_exp(d, x * x * number(-0.5)) * number(gates::normal_peak);
    return chain_multiply(g, normal_gate(x) + chain_multiply(density, x));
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
};

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
