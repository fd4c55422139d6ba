// Elementary functions on vectors of float and double. Compiled once per target: include it after
// hwy/foreach_target.h. NaN, infinities, signed zeros, denormals and overflow come out as from libm, though errno and
// the exception flags do not.
//
// Largest errors measured, in ulp, over every float and 20 million doubles, with and without fused multiply-add:
// exp 1.1, expm1 1.3, log and log1p 1.6, tanh 1.4, sigmoid 2.5, erf 1.7, sin and cos 1.7 (libm's at huge arguments).
#if defined(NDTAPE_KERNELS_CPU_MATH_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_MATH_INL_HPP
#undef NDTAPE_KERNELS_CPU_MATH_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_MATH_INL_HPP
#endif

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include <hwy/highway.h>

#include "backends/cpu/lanes-inl.hpp"
#include "backends/cpu/math_constants.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace math {

template <class D> using Constants = MathConstants<hn::TFromD<D>>;
template <class D> using Limits = std::numeric_limits<hn::TFromD<D>>;
template <class D> using Bits = hwy::MakeUnsigned<hn::TFromD<D>>;
template <class D> inline constexpr int fraction_bits = Limits<D>::digits - 1;
template <class D> inline constexpr int exponent_bias = Limits<D>::max_exponent - 1;

/// The power of two from which consecutive floats are consecutive integers.
template <class D> inline constexpr auto integer_scale = static_cast<hn::TFromD<D>>(Bits<D>{1} << fraction_bits<D>);

template <class D, class T> HWY_INLINE hn::Vec<D> splat(D d, T value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

template <class D, class V> HWY_INLINE auto bits_of(D, V x) { return hn::BitCast(hn::RebindToUnsigned<D>(), x); }

/// The sum of c[First + i * Step] * x^i.
template <std::size_t First, std::size_t Step, class D, class V, class T, std::size_t Size>
HWY_INLINE V horner(D d, [[maybe_unused]] V x, const std::array<T, Size>& c) {
  if constexpr (First + Step >= Size) {
    return hn::Set(d, c[First]);
  } else {
    return hn::MulAdd(horner<First + Step, Step>(d, x, c), x, hn::Set(d, c[First]));
  }
}

/// The sum of c[i] * x^i. Two chains halve the latency; the constant term, which decides the rounding, comes last.
template <class D, class V, class T, std::size_t Size> HWY_INLINE V polynomial(D d, V x, const std::array<T, Size>& c) {
  if constexpr (Size <= 4) {
    return horner<0, 1>(d, x, c);
  } else {
    const V square = x * x;
    return hn::MulAdd(hn::MulAdd(horner<2, 2>(d, square, c), x, horner<1, 2>(d, square, c)), x, hn::Set(d, c[0]));
  }
}

/// Caps `x` and keeps NaN, which x86 does when it is the second operand.
template <class V> HWY_INLINE V at_most(V x, V limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(limit, x);
#else
  return hn::IfThenElse(x > limit, limit, x);
#endif
}

/// The same from below.
template <class V> HWY_INLINE V at_least(V x, V limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(limit, x);
#else
  return hn::IfThenElse(x < limit, limit, x);
#endif
}

/// Adding this to a small number rounds it to an integer, which then also stands in the low bits of the sum.
template <class D> HWY_INLINE hn::Vec<D> rounder(D d) { return splat(d, 1.5 * integer_scale<D>); }

/// 2^(n + offset), a normal number, from n + rounder.
template <class D, class V> HWY_INLINE V power_of_two(D d, V shifted, int offset = 0) {
  const auto bias = splat(hn::RebindToUnsigned<D>(), exponent_bias<D> + offset);
  return hn::BitCast(d, hn::ShiftLeft<fraction_bits<D>>(bits_of(d, shifted) + bias));
}

/// exp(x) for x within the limits of the constants. Without `WholeRange`, it and its inverse must be normal numbers.
template <bool WholeRange, class D, class V> HWY_INLINE V bounded_exp(D d, V x) {
  using C = Constants<D>;
  const V shifted = hn::MulAdd(x, splat(d, std::numbers::log2e), rounder(d));
  const V n = shifted - rounder(d);
  const V r = hn::NegMulAdd(n, hn::Set(d, C::ln2[1]), hn::NegMulAdd(n, hn::Set(d, C::ln2[0]), x));
  const V y = hn::MulAdd(r * r, polynomial(d, r, C::exp), r) + splat(d, 1);
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<V, hn::Vec512<float>>) return V{_mm512_maskz_scalef_ps(0xffff, y.raw, n.raw)};
  if constexpr (std::is_same_v<V, hn::Vec512<double>>) return V{_mm512_maskz_scalef_pd(0xff, y.raw, n.raw)};
#endif
  if constexpr (WholeRange) {
    // 2^n itself may be out of range. Of two factors, only the second rounds.
    const V first = hn::MulAdd(n, splat(d, 0.5), rounder(d));
    return y * power_of_two(d, first) * power_of_two(d, shifted - (first - rounder(d)));
  } else {
    return y * power_of_two(d, shifted);
  }
}

/// exp(x) for x up to `exp_highest`. Lanes that underflow to zero, such as a softmax's masked ones, skip the slow
/// arithmetic that some processors spend on that.
template <class D, class V> HWY_INLINE V capped_exp(D d, V x) {
  const auto vanishes = x < hn::Set(d, Constants<D>::exp_lowest);
  return hn::IfThenZeroElse(vanishes, bounded_exp<true>(d, hn::IfThenZeroElse(vanishes, x)));
}

/// 2^x for floats, within 2 ulp. It must be a normal number.
template <class D, class V> HWY_INLINE V normal_exp2(D d, V x) {
  const V shifted = x + rounder(d);
  return horner<0, 1>(d, x - (shifted - rounder(d)), Constants<D>::exp2) * power_of_two(d, shifted);
}

/// exp(x) for x up to 0, as a weight beside others of up to 1. For floats its error grows with -x, as that of x itself
/// does, and what would be denormal is 0.
template <class D, class V> HWY_INLINE V weight_exp(D d, V x) {
  if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
    // At -127 the exponent's bits are those of 0.
    return normal_exp2(d, at_least(x * splat(d, std::numbers::log2e), splat(d, -127)));
  } else {
    return capped_exp(d, x);
  }
}

/// log(x / 2^scaling) + correction, for positive normal x and a tiny correction.
template <class D, class V> HWY_INLINE V normal_log(D d, V x, V scaling, V correction) {
  using C = Constants<D>;
  using T = hn::TFromD<D>;
  const hn::RebindToUnsigned<D> du;
  // x = 2^n (1 + f), with 1 + f from sqrt(1/2) to sqrt(2).
  constexpr auto lowest = std::bit_cast<Bits<D>>(std::numbers::sqrt2_v<T> / 2);
  const auto bits = bits_of(d, x) + hn::Set(du, std::bit_cast<Bits<D>>(T{1}) - lowest);
  const auto fraction = bits & hn::Set(du, (Bits<D>{1} << fraction_bits<D>)-1);
  const V f = hn::BitCast(d, fraction + hn::Set(du, lowest)) - splat(d, 1);
  const V biased = hn::BitCast(d, hn::ShiftRight<fraction_bits<D>>(bits)) | hn::Set(d, integer_scale<D>);
  const V n = biased - (scaling + splat(d, integer_scale<D> + exponent_bias<D>));
  // log(1 + f) = 2 atanh(s), and 2s = f - sf, which keeps the rounding of s out of the leading term.
  const V s = f / (f + splat(d, 2));
  const V z = s * s;
  const V low = hn::MulAdd(n, hn::Set(d, C::ln2[1]), correction);
  const V tail = hn::NegMulAdd(s, hn::NegMulAdd(z, polynomial(d, z, C::log), f), low);
  return hn::MulAdd(n, hn::Set(d, C::ln2[0]), f) + tail;
}

/// `y` where x is positive and finite, and log(x) elsewhere.
template <class D, class V> HWY_INLINE V with_log_edges(D d, V x, V y) {
  const V infinity = hn::Set(d, Limits<D>::infinity());
  y = hn::IfThenElse(x < infinity, y, x);
  y = hn::IfThenElse(x == hn::Zero(d), hn::Neg(infinity), y);
  return hn::IfThenElse(x < hn::Zero(d), hn::Set(d, Limits<D>::quiet_NaN()), y);
}

template <class T, class Exact, class... Inputs>
HWY_NOINLINE void patch_lanes(const Exact& exact, int count, const T* chosen, T* y, Inputs... x) {
  for (int i = 0; i < count; ++i) {
    if (chosen[i] != 0) y[i] = static_cast<T>(exact(x[i]...));
  }
}

/// `y` where a formula `holds`, and in the other lanes, which should be rare, `exact` of the inputs' elements.
template <class D, class V, class Exact, class... Inputs>
HWY_INLINE V patched(D d, V y, hn::Mask<D> holds, const Exact& exact, Inputs... x) {
  if (HWY_LIKELY(hn::AllTrue(d, holds))) return y;
  using T = hn::TFromD<D>;
  T lanes[2 + sizeof...(x)][lane_count<D>];
  int next = 0;
  for (const V& v : {hn::IfThenZeroElse(holds, splat(d, 1)), y, x...}) hn::StoreU(v, d, lanes[next++]);
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    patch_lanes(exact, lane_count<D>, lanes[0], lanes[1], lanes[2 + I]...);
  }(std::index_sequence_for<Inputs...>());
  return hn::LoadU(d, lanes[1]);
}

enum class Circular : std::uint8_t { sin, cos, tan };

template <Circular Which, class D, class V> HWY_INLINE V circular(D d, V x) {
  using C = Constants<D>;
  const hn::RebindToUnsigned<D> du;
  const V size = hn::Abs(x);
  const V shifted = hn::MulAdd(size, splat(d, 2 * std::numbers::inv_pi), rounder(d));
  const V n = shifted - rounder(d);
  // |x| = n pi/2 + r + low. Nothing is rounded before r.
#if HWY_NATIVE_FMA
  constexpr auto limit = C::sine_limit;
  const V r = hn::NegMulAdd(n, hn::Set(d, C::half_pi[1]), hn::NegMulAdd(n, hn::Set(d, C::half_pi[0]), size));
  const V low = n * hn::Set(d, -C::half_pi[2]);
#else
  constexpr auto limit = C::sine_limit_short;
  const auto part = [&](int i) HWY_ATTR { return n * hn::Set(d, C::half_pi_short[i]); };
  const V exact = size - part(0) - part(1);
  const V r = exact - part(2);
  const V low = exact - r - part(2) - part(3);
#endif
  const V z = r * r;
  const V sin_r = hn::MulAdd(r * z, polynomial(d, z, C::sin), low) + r;
  const V cos_r = hn::NegMulAdd(r, low, z * polynomial(d, z, C::cos)) + splat(d, 1);

  const auto quadrant = bits_of(d, shifted) + splat(du, Which == Circular::cos ? 1 : 0);
  const auto odd = hn::RebindMask(d, hn::TestBit(quadrant, splat(du, 1)));
  V y = hn::IfThenElse(odd, cos_r, sin_r);
  if constexpr (Which == Circular::tan) y = y / hn::IfThenElse(odd, sin_r, cos_r);
  V sign = hn::BitCast(d, hn::ShiftLeft<8 * sizeof(Bits<D>) - (Which == Circular::tan ? 1 : 2)>(quadrant));
  if constexpr (Which != Circular::cos) sign = sign ^ x;
  const auto from_libm = [](auto angle) {
    return Which == Circular::sin ? std::sin(angle) : Which == Circular::cos ? std::cos(angle) : std::tan(angle);
  };
  return patched(d, y ^ (sign & hn::SignBit(d)), hn::Not(size > hn::Set(d, limit)), from_libm, x);
}

}  // namespace math

template <class D, class V> HWY_INLINE V exp(D d, V x) {
  return math::capped_exp(d, math::at_most(x, hn::Set(d, math::Constants<D>::exp_highest)));
}

template <class D, class V> HWY_INLINE V expm1(D d, V x) {
  using math::splat;
  using C = math::Constants<D>;
  const V lowest = splat(d, -math::Limits<D>::digits);
  const V bounded = math::at_least(math::at_most(x, hn::Set(d, C::exp_highest)), lowest);
  const V shifted = hn::MulAdd(bounded, splat(d, std::numbers::log2e), math::rounder(d));
  const V n = shifted - math::rounder(d);
  const V high = hn::NegMulAdd(n, hn::Set(d, C::ln2[0]), bounded);
  const V low = n * hn::Set(d, -C::ln2[1]);
  const V r = high + low;
  const V tail = hn::MulAdd(r * r, math::polynomial(d, r, C::expm1), low);
  // (2^n - 1) + 2^n high + 2^n tail, where the terms that cancel are exact. It is halved as 2^n may overflow.
  const V scale = math::power_of_two(d, shifted, -1);
  const V half = hn::MulAdd(scale, tail, hn::MulAdd(scale, high, scale - splat(d, 0.5)));
  return hn::IfThenElse(hn::Abs(x) < splat(d, math::Limits<D>::epsilon() / 4), x, half + half);
}

template <class D, class V> HWY_INLINE V log(D d, V x) {
  const auto denormal = x < hn::Set(d, math::Limits<D>::min());
  const V normal = hn::IfThenElse(denormal, x * hn::Set(d, math::integer_scale<D>), x);
  const V scaling = hn::IfThenElseZero(denormal, math::splat(d, math::fraction_bits<D>));
  return math::with_log_edges(d, x, math::normal_log(d, normal, scaling, hn::Zero(d)));
}

template <class D, class V> HWY_INLINE V log1p(D d, V x) {
  const V one = math::splat(d, 1);
  const V sum = x + one;
  const V rounded_off = x - (sum - one);
  const V y = math::with_log_edges(d, sum, math::normal_log(d, sum, hn::Zero(d), rounded_off / sum));
  return hn::IfThenElse(x == hn::Zero(d), x, y);
}

template <class D, class V> HWY_INLINE V tanh(D d, V x) {
  using math::splat;
  using C = math::Constants<D>;
  const V size = math::at_most(hn::Abs(x), splat(d, 20));
  const V z = size * size;
  const V small = hn::MulAdd(size * z, math::polynomial(d, z, C::tanh), size);
  const V large = splat(d, 1) - splat(d, 2) / (math::bounded_exp<false>(d, size + size) + splat(d, 1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(d, 0.625), small, large), x);
}

/// 1 / (1 + exp(-x)).
template <class D, class V> HWY_INLINE V sigmoid(D d, V x) {
  const V one = math::splat(d, 1);
  const V e = math::capped_exp(d, x | hn::SignBit(d));
  return hn::IfThenElse(x < hn::Zero(d), e, one) / (one + e);
}

template <class D, class V> HWY_INLINE V erf(D d, V x) {
  using C = math::Constants<D>;
  const V one = math::splat(d, 1);
  const V size = math::at_most(hn::Abs(x), hn::Set(d, C::erf_highest));
  const V small = hn::MulAdd(size, math::polynomial(d, size * size, C::erf), size);
  const V large = one - math::bounded_exp<false>(d, math::polynomial(d, size - one, C::log_erfc));
  return hn::CopySignToAbs(hn::IfThenElse(size < one, small, large), x);
}

template <class D, class V> HWY_INLINE V sin(D d, V x) { return math::circular<math::Circular::sin>(d, x); }

template <class D, class V> HWY_INLINE V cos(D d, V x) { return math::circular<math::Circular::cos>(d, x); }

template <class D, class V> HWY_INLINE V tan(D d, V x) { return math::circular<math::Circular::tan>(d, x); }

/// The larger of each pair, of any lane type: NaN if either is, and `b` if they compare equal.
template <class D, class V> HWY_INLINE V maximum(D, V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::IfThenElse(hn::IsNaN(a), a, math::at_least(b, a));
  } else {
    return hn::Max(a, b);
  }
}

/// The smaller of each pair, of any lane type: NaN if either is, and `b` if they compare equal.
template <class D, class V> HWY_INLINE V minimum(D, V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::IfThenElse(hn::IsNaN(a), a, math::at_most(b, a));
  } else {
    return hn::Min(a, b);
  }
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
