// The less common functions of vectors, built on those of math-inl.hpp. Compiled once per target: include it after
// hwy/foreach_target.h, without contraction into fused multiply-adds. Each is within 4 ulp of the true value.
#if defined(NDTAPE_KERNELS_CPU_LONG_TAIL_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_LONG_TAIL_INL_HPP
#undef NDTAPE_KERNELS_CPU_LONG_TAIL_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_LONG_TAIL_INL_HPP
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/loops/functions-inl.hpp"
#include "backends/reference/arithmetic.hpp"
#include "ndtape/ops/network_activations.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

template <class T> struct LongTail {
  using F = Functions<T>;
  using V = typename F::V;
  using M = typename F::M;
  using C = MathConstants<T>;
  using Limits = std::numeric_limits<T>;
  static constexpr typename F::D d{};
  /// Squares of numbers up to this, and of their inverses, are far from the ends of the range.
  static constexpr double squarable = sizeof(T) == 4 ? 0x1p50 : 0x1p480;

  static HWY_INLINE V number(double x) { return F::number(x); }
  /// `quarters` times pi / 4, plus y.
  static HWY_INLINE V turned(V quarters, V y) {
    return hn::MulAdd(quarters, number(C::half_pi[0] / 2), hn::MulAdd(quarters, number(C::half_pi[1] / 2), y));
  }

  static HWY_INLINE V atan2(V y, V x) {
    const V across = hn::Abs(x), up = hn::Abs(y);
    const M steep = up > across, left = x < F::zero();
    const V small = hn::IfThenElse(steep, across, up), large = hn::IfThenElse(steep, up, across);
    const M far = small > large * number(std::numbers::sqrt2 - 1);
    const V u = hn::IfThenElse(far, small - large, small) / hn::IfThenElse(far, small + large, large), z = u * u;
    V rest = hn::MulAdd(u * z, math::polynomial(d, z, C::atan), u), quarters = hn::IfThenElseZero(far, F::one());
    quarters = hn::IfThenElse(steep, number(2) - quarters, quarters);
    quarters = hn::IfThenElse(left, number(4) - quarters, quarters);
    rest = hn::IfThenElse(hn::Xor(steep, left), hn::Neg(rest), rest);
    const M holds = hn::And(large >= number(Limits::min()), small + large <= number(Limits::max()));
    return math::patched(
        d, hn::CopySign(turned(quarters, rest), y), holds, [](T a, T b) { return std::atan2(a, b); }, y, x);
  }
  static HWY_INLINE V atan(V x) { return atan2(x, F::one()); }

  /// asin(|x|) or, where |x| is `large`, half of acos(|x|).
  static HWY_INLINE V small_arcsine(V size, M large) {
    const V z = hn::IfThenElse(large, (F::one() - size) * number(0.5), size * size);
    const V u = hn::IfThenElse(large, hn::Sqrt(z), size);
    return hn::MulAdd(u * z, math::polynomial(d, z, C::asin), u);
  }
  static HWY_INLINE V asin(V x) {
    const M large = hn::Abs(x) > number(0.5);
    const V y = small_arcsine(hn::Abs(x), large);
    return hn::CopySign(hn::IfThenElse(large, turned(number(2), y * number(-2)), y), x);
  }
  static HWY_INLINE V acos(V x) {
    const M large = hn::Abs(x) > number(0.5);
    const V y = hn::CopySign(small_arcsine(hn::Abs(x), large), x);
    return turned(hn::IfThenElse(large, hn::IfThenElseZero(x < F::zero(), number(4)), number(2)),
                  hn::IfThenElse(large, y + y, hn::Neg(y)));
  }

  static HWY_INLINE M within(V x, double limit) { return hn::Not(hn::Abs(x) > number(limit)); }
  static HWY_INLINE V sinh(V x) {
    const V t = expm1(d, hn::Abs(x)), y = (t + t / (t + F::one())) * number(0.5);
    return math::patched(
        d, hn::CopySign(y, x), within(x, C::exp_highest - 1), [](T a) { return std::sinh(a); }, x);
  }
  static HWY_INLINE V cosh(V x) {
    const V e = exp(d, hn::Abs(x));
    return math::patched(
        d, (e + F::one() / e) * number(0.5), within(x, C::exp_highest - 1), [](T a) { return std::cosh(a); }, x);
  }
  static HWY_INLINE V asinh(V x) {
    const V square = x * x, y = log1p(d, hn::Abs(x) + square / (F::one() + hn::Sqrt(F::one() + square)));
    return math::patched(
        d, hn::CopySign(y, x), within(x, squarable), [](T a) { return std::asinh(a); }, x);
  }
  static HWY_INLINE V acosh(V x) {
    const V t = hn::IfThenElse(x < F::one(), number(Limits::quiet_NaN()), x - F::one());
    return math::patched(
        d, log1p(d, t + hn::Sqrt(hn::MulAdd(t, t, t + t))), within(x, squarable), [](T a) { return std::acosh(a); }, x);
  }
  static HWY_INLINE V atanh(V x) {
    const V size = hn::Abs(x);
    return hn::CopySign(log1p(d, (size + size) / (F::one() - size)) * number(0.5), x);
  }

  /// A result that is nearly whole comes from libm, so that a power of the base gives its exponent exactly.
  template <int Base> static HWY_INLINE V logarithm(V x) {
    const V y = log(d, x) * number(Base == 2 ? std::numbers::log2e : std::numbers::log10e), whole = F::round(y);
    const M doubtful = hn::Abs(y - whole) < hn::Abs(whole) * number(4 * Limits::epsilon());
    const M power_of_two = (x & number(Limits::infinity())) == x,
            known = hn::And(power_of_two, hn::FirstN(d, Base == 2 ? lane_count<typename F::D> : 0));
    return math::patched(
        d, hn::IfThenElse(known, whole, y), hn::Or(known, hn::Not(doubtful)),
        [](T a) { return Base == 2 ? std::log2(a) : std::log10(a); }, x);
  }

  static HWY_INLINE V hypot(V a, V b) {
    const V y = hn::Sqrt(hn::MulAdd(a, a, b * b));
    const M in_range = hn::And(y > number(1 / squarable), y < number(squarable));
    return math::patched(
        d, y, hn::Or(in_range, (a | b) == F::zero()), [](T p, T q) { return std::hypot(p, q); }, a, b);
  }

  /// Where `rest` is fmod(a, b), which a fused multiply-add gives exactly once the quotient is known.
  static HWY_INLINE M truncated_rest(V a, V b, V& rest) {
    const V top = hn::Abs(a), bottom = hn::Abs(b), quotient = F::trunc(top / bottom);
    rest = hn::NegMulAdd(quotient, bottom, top);
    rest = hn::CopySign(hn::IfThenElse(rest < F::zero(), rest + bottom, rest), a);
    return hn::And(quotient < number(HWY_NATIVE_FMA ? 1 / Limits::epsilon() : 0), F::is_finite(b));
  }
  static HWY_INLINE M crosses(V rest, V b) {
    return hn::AndNot(rest == F::zero(), hn::Xor(rest < F::zero(), b < F::zero()));
  }
  static HWY_INLINE V remainder(V a, V b) {
    V rest;
    const M holds = truncated_rest(a, b, rest);
    const V y = hn::CopySign(rest + hn::IfThenElseZero(crosses(rest, b), b), b);
    return math::patched(
        d, y, holds, [](T p, T q) { return reference::floored_division(p, q).remainder; }, a, b);
  }
  static HWY_INLINE V floor_divide(V a, V b) {
    V rest;
    const M holds = truncated_rest(a, b, rest);
    const V rough = (a - rest) / b - hn::IfThenElseZero(crosses(rest, b), F::one()), below = F::floor(rough);
    const V y = hn::CopySign(below + hn::IfThenElseZero(rough - below > number(0.5), F::one()), a ^ b);
    return math::patched(
        d, y, holds, [](T p, T q) { return reference::floored_division(p, q).quotient; }, a, b);
  }

  /// log(1 + exp(-|x|)).
  static HWY_INLINE V soft_rest(V x) { return log1p(d, math::capped_exp(d, x | hn::SignBit(d))); }
  static HWY_INLINE V logaddexp(V a, V b) {
    // Equal infinities have no difference.
    return hn::IfThenElse(a > b, a, b) + soft_rest(hn::IfThenZeroElse(a == b, a - b));
  }
  static HWY_INLINE V softplus(V x, V beta) {
    const V scaled = x * beta;
    return hn::IfThenElse(scaled > number(ops::softplus_linear_from), x, (F::relu(scaled) + soft_rest(scaled)) / beta);
  }
  static HWY_INLINE V logit_loss(V x, V y) {
    return soft_rest(x) + F::chain_multiply(y, F::relu(hn::Neg(x))) + F::chain_multiply(F::one() - y, F::relu(x));
  }
  static HWY_INLINE V mish(V x) {
    const V e = math::capped_exp(d, math::at_most(x, number(20))), n = e * (e + number(2));
    return F::chain_multiply(n / (n + number(2)), x);
  }
  static HWY_INLINE V elu(V x, V alpha) { return hn::IfThenElse(x > F::zero(), x, expm1(d, x) * alpha); }
  static HWY_INLINE V leaky_relu(V x, V slope) { return hn::IfThenElse(x > F::zero(), x, x * slope); }
  static HWY_INLINE V hard_sigmoid(V x, V slope, V offset) {
    return math::at_most(math::at_least(x * slope + offset, F::zero()), F::one());
  }
  static HWY_INLINE V hard_swish(V x) {
    constexpr ops::HardSigmoid::Params gate;
    return F::chain_multiply(hard_sigmoid(x, number(gate.slope), number(gate.offset)), x);
  }
};

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
