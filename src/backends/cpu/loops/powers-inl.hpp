// Powers, and the other functions that need more digits on the way than their result has. Floats get them from lanes of
// doubles. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_POWERS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_POWERS_INL_HPP
#undef NDTAPE_KERNELS_CPU_POWERS_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_POWERS_INL_HPP
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/loops/functions-inl.hpp"
#include "backends/cpu/loops/run_of-inl.hpp"
#include "backends/reference/arithmetic.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

/// Functions of floats that have been widened.
struct ForFloats {
  using F = Functions<double>;
  using V = F::V;
  using M = F::M;
  static constexpr F::D d{};

  static HWY_INLINE V number(double x) { return F::number(x); }
  /// No widened float is a denormal double.
  static HWY_INLINE V positive_log(V x) { return math::normal_log(d, x, F::zero(), F::zero()); }

  /// b log |a|.
  static HWY_INLINE V log_of_power(V a, V b) {
    // For a base of 0, any logarithm serves that is too far below 0 for the least exponent to bring it back.
    return hn::IfThenElse(a == F::zero(), number(-1e100), positive_log(hn::Abs(a))) * b;
  }
  static HWY_INLINE V power_from(V a, V b, V logarithm) {
    const V halved = b * number(0.5);
    const M whole = F::round(b) == b, odd = hn::AndNot(F::round(halved) == halved, whole);
    const V size = math::bounded_exp<false>(d, math::at_least(math::at_most(logarithm, number(700)), number(-700)));
    const V y = hn::IfThenZeroElse(size < number(1e-300), size) | hn::IfThenElseZero(odd, a & hn::SignBit(d));
    const M holds = hn::And(hn::Or(whole, a >= F::zero()), hn::And(F::is_finite(a), F::is_finite(b)));
    return math::patched(
        d, y, holds, [](double p, double q) { return std::pow(p, q); }, a, b);
  }
  static HWY_INLINE V pow_step(V g, V a, V b) {
    const V lowered = power_from(a, b - F::one(), log_of_power(a, b - F::one()));
    // A power that was capped must still overflow beside a tiny factor.
    const V slope = b * hn::IfThenElse(hn::Abs(lowered) > number(1e300), lowered * number(1e300), lowered);
    return hn::IfThenZeroElse(hn::Or(g == F::zero(), b == F::zero()), g * slope);
  }

  static HWY_INLINE V erfc(V x) {
    const V y = x * number(-std::numbers::sqrt2);
    return F::normal_gate(y, F::bell(y)) * number(2);
  }

  /// Stirling's series, after raising a small x by 8.
  static HWY_INLINE V lgamma(V x) {
    constexpr std::array series{1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188};
    constexpr double log_root_two_pi = 0.91893853320467274;
    const M small = x < number(8);
    const V z = hn::IfThenElse(small, x + number(8), x), inverse = F::one() / z, p = x * (x + number(7));
    const V rising = hn::IfThenElse(small, p * (p + number(6)) * ((p + number(10)) * (p + number(12))), F::one());
    const V tail = hn::MulAdd(inverse, math::polynomial(d, inverse * inverse, series), number(log_root_two_pi) - z);
    const V y = hn::MulAdd(z - number(0.5), positive_log(z), tail) - positive_log(rising);
    // Near its zeros the terms cancel.
    const M holds = hn::And(hn::And(x > F::zero(), F::is_finite(x)), hn::Abs(y) > number(1e-4));
    return math::patched(d, y, holds, reference::log_gamma, x);
  }
};

/// Runs a function of doubles on floats, a block at a time. `First`, if there is one, gives it one more input: the
/// processor overlaps two short chains of arithmetic better than one long one.
template <auto Function, int Inputs, auto First = nullptr>
void widened_run(void* out, const void* a, const void* b, const void* c, unsigned repeated, int64_t count) {
  constexpr int64_t block = 256;
  constexpr RunFunction run = RunOf<double, Function>::template named<Effort::heavy>("").function;
  const RunFunction widen = conversion_run(DType::float32, DType::float64)->function,
                    narrow = conversion_run(DType::float64, DType::float32)->function;
  const void* const inputs[] = {a, b, c};
  HWY_ALIGN double wide[1 + max_run_inputs][block];
  for (int64_t first = 0; first < count; first += block) {
    const int64_t size = std::min(block, count - first);
    for (int i = 0; i < Inputs; ++i) {
      const bool single = (repeated >> i & 1) != 0;
      widen(wide[i + 1], static_cast<const float*>(inputs[i]) + (single ? 0 : first), nullptr, nullptr, 0,
            single ? 1 : size);
    }
    if constexpr (!std::is_null_pointer_v<decltype(First)>) {
      constexpr RunFunction prepare = RunOf<double, First>::template named<Effort::heavy>("").function;
      prepare(wide[Inputs + 1], wide[1], wide[2], nullptr, repeated, size);
    }
    run(wide[0], wide[1], wide[2], wide[3], repeated % (1U << Inputs), size);
    narrow(static_cast<float*>(out) + first, wide[0], nullptr, nullptr, 0, size);
  }
}

/// One exponent for a whole run picks its form once.
template <class T> struct Powers {
  using F = Functions<T>;
  using V = typename F::V;

  /// Where the square leaves the range, so does the cube.
  static HWY_INLINE V cube(V x) { return x * x * x; }
  static HWY_INLINE V fourth(V x) { return (x * x) * (x * x); }
  static HWY_INLINE V inverse_square(V x) { return F::one() / x / x; }
  static HWY_INLINE V root(V x) { return hn::IfThenElse(F::isinf(x), hn::Abs(x), hn::Sqrt(x + F::zero())); }
  static HWY_INLINE V inverse_root(V x) { return F::one() / root(x); }
  static HWY_INLINE V itself(V x) { return x; }

  template <auto Function>
  static constexpr RunFunction run = RunOf<T, Function>::template named<Effort::heavy>("").function;

  /// The run of one input that raises it to this power, or null.
  static RunFunction form_of(T exponent) {
    constexpr std::pair<T, RunFunction> forms[] = {
        {2, run<F::square>}, {3, run<cube>},           {0.5, run<root>},          {1, run<itself>},
        {4, run<fourth>},    {-1, run<F::reciprocal>}, {-2, run<inverse_square>}, {-0.5, run<inverse_root>}};
    for (const auto& [power, function] : forms) {
      if (power == exponent) return function;
    }
    return nullptr;
  }

  static T element(const void* data, unsigned repeated, int input, int64_t index) {
    return static_cast<const T*>(data)[(repeated >> input & 1) != 0 ? 0 : index];
  }

  static void pow(void* out, const void* a, const void* b, const void* c, unsigned repeated, int64_t count) {
    if (const RunFunction form = (repeated & 2) != 0 ? form_of(element(b, repeated, 1, 0)) : nullptr)
      return form(out, a, b, c, repeated, count);
    if constexpr (sizeof(T) == 4) {
      widened_run<ForFloats::power_from, 2, ForFloats::log_of_power>(out, a, b, c, repeated, count);
    } else {
      // libm rounds nearly always correctly, so that 10 to the power 2 is 100.
      for (int64_t i = 0; i < count; ++i)
        static_cast<T*>(out)[i] = std::pow(element(a, repeated, 0, i), element(b, repeated, 1, i));
    }
  }

  /// NaN where the power or the slope has left the range.
  static HWY_INLINE V step_from(V g, V lowered, V exponent) {
    const V slope = exponent * lowered;
    return F::chain_multiply(g, hn::IfThenElse(hn::And(F::is_normal(lowered), F::is_normal(slope)), slope,
                                               F::number(std::numeric_limits<T>::quiet_NaN())));
  }

  static void pow_step(void* out, const void* g, const void* a, const void* b, unsigned repeated, int64_t count) {
    const T exponent = element(b, repeated, 2, 0);
    // Only then is it certain that taking 1 from the exponent does not round.
    const bool in_halves = exponent != 0 && exponent * 2 == std::trunc(exponent * 2);
    const RunFunction form = (repeated & 4) != 0 && in_halves ? form_of(exponent - 1) : nullptr;
    if constexpr (sizeof(T) == 4) {
      if (form == nullptr) return widened_run<ForFloats::pow_step, 3>(out, g, a, b, repeated, count);
    }
    constexpr int64_t block = 256;
    HWY_ALIGN T y[block];
    for (int64_t first = 0; first < count; first += block) {
      const int64_t size = std::min(block, count - first);
      const auto from = [&](const void* data, int input) {
        return static_cast<const T*>(data) + ((repeated >> input & 1) != 0 ? 0 : first);
      };
      int doubtful = 1;
      if (form != nullptr) {
        form(y, from(a, 1), nullptr, nullptr, repeated >> 1, size);
        run<step_from>(y, from(g, 0), y, b, repeated & 5, size);
        doubtful = 0;
        for (int64_t i = 0; i < size; ++i) doubtful += std::isnan(y[i]) ? 1 : 0;
      }
      for (int64_t i = 0; doubtful > 0 && i < size; ++i) {
        if (form != nullptr && !std::isnan(y[i])) continue;
        y[i] = reference::power_step(element(g, repeated, 0, first + i), element(a, repeated, 1, first + i),
                                     element(b, repeated, 2, first + i));
      }
      std::copy_n(y, size, static_cast<T*>(out) + first);
    }
  }
};

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
