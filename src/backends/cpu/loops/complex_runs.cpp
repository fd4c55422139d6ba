// The runs of complex numbers. This file is compiled without contraction into fused multiply-adds, so that a number
// times its conjugate is real.

#include <array>

#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/reference/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/complex_runs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/plain_run-inl.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

/// The compiler vectorises loops over these, and not those over std::complex.
template <class T> struct Pair {
  T real, imaginary;
};

/// The plain formulas. Each gives NaN where it cannot be trusted.
template <class T> struct Formulas {
  using Z = Pair<T>;
  static constexpr T nan = std::numeric_limits<T>::quiet_NaN();
  static constexpr T least = static_cast<T>(sizeof(T) == 4 ? 0x1p-100 : 0x1p-960), most = 1 / least;

  static HWY_INLINE Z add(Z a, Z b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
  static HWY_INLINE Z subtract(Z a, Z b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
  static HWY_INLINE Z negative(Z z) { return {-z.real, -z.imaginary}; }
  static HWY_INLINE Z conj(Z z) { return {z.real, -z.imaginary}; }
  /// Written in vectors, because GCC fuses the multiplications of a plain loop whatever it is told.
  template <bool Divides>
  static void multiply(void* out, const void* a, const void* b, const void*, unsigned repeated, int64_t count) {
    const void* const inputs[] = {a, b, nullptr};
    if (repeated % 4 != 0)
      return run_on_copies(multiply<Divides>, out, inputs, {sizeof(Z), sizeof(Z), sizeof(Z)}, repeated, count);
#if HWY_TARGET == HWY_SCALAR
    std::fill_n(static_cast<T*>(out), 2 * count, nan);
#else
    using V = hn::Vec<hn::ScalableTag<T>>;
    const auto product = [](V x, V y) HWY_ATTR {
      const hn::ScalableTag<T> d;
      if constexpr (Divides) {
        const auto square = [d](V z) HWY_ATTR { return z * z + hn::Reverse2(d, z * z); };
        const auto in_range = [&](V z) HWY_ATTR {
          return hn::And(square(z) > hn::Set(d, least), square(z) < hn::Set(d, most));
        };
        const V across = hn::DupOdd(y) * hn::Reverse2(d, x),
                numerator = hn::DupEven(y) * x + hn::OddEven(hn::Neg(across), across);
        return hn::IfThenElse(hn::And(in_range(x), in_range(y)), numerator / square(y), hn::Set(d, nan));
      } else {
        const V across = hn::DupOdd(x) * hn::Reverse2(d, y);
        return hn::DupEven(x) * y + hn::OddEven(across, hn::Neg(across));
      }
    };
    map_row(2 * count, static_cast<T*>(out), product, static_cast<const T*>(a), static_cast<const T*>(b));
#endif
  }
  static HWY_INLINE T abs(Z z) {
    const T square = z.real * z.real + z.imaginary * z.imaginary;
    const bool holds = ((square > least) & (square < most)) | ((z.real == 0) & (z.imaginary == 0));
    return std::sqrt(square) + (holds ? T{0} : nan);
  }
};

/// Runs `Fast` a block at a time, and `Exact` on the elements for which that gave NaN.
template <class T, RunFunction Fast, auto Exact> struct Checked;

template <class T, RunFunction Fast, class Out, class... In, Out (*Exact)(In...)> struct Checked<T, Fast, Exact> {
  static void run(void* out, const void* a, const void* b, const void*, unsigned repeated, int64_t count) {
    constexpr int64_t block = 256, parts = ComplexNumber<Out> ? 2 : 1;
    HWY_ALIGN T apart[block * parts];
    const bool in_place = out == a || out == b;
    const int64_t a_step = (repeated & 1) != 0 ? 0 : 1, b_step = sizeof...(In) < 2 || (repeated & 2) != 0 ? 0 : 1;
    for (int64_t first = 0; first < count; first += block) {
      const int64_t size = std::min(block, count - first);
      const auto *left = static_cast<const std::complex<T>*>(a) + first * a_step,
                 *right = static_cast<const std::complex<T>*>(b) + first * b_step;
      T* const y = in_place ? apart : static_cast<T*>(out) + first * parts;
      Fast(y, left, right, nullptr, repeated, size);
      int doubtful = 0;
      for (int64_t i = 0; i < size * parts; ++i) doubtful += std::isnan(y[i]) ? 1 : 0;
      for (int64_t i = 0; doubtful > 0 && i < size; ++i) {
        if (!std::isnan(y[i * parts])) continue;
        if constexpr (sizeof...(In) == 1) {
          y[i] = Exact(left[i * a_step]);
        } else {
          reinterpret_cast<Out*>(y)[i] = Exact(left[i * a_step], right[i * b_step]);
        }
      }
      if (in_place) std::copy_n(y, size * parts, static_cast<T*>(out) + first * parts);
    }
  }
};

template <class Z> Z product(Z a, Z b) { return a * b; }
template <class Z> Z quotient(Z a, Z b) { return a / b; }

template <class T> constexpr auto runs_for() {
  using F = Formulas<T>;
  using Z = std::complex<T>;
  const auto named = [](std::string_view op, RunFunction function, DType result = dtype_of<Z>) {
    return SimdRun{op, dtype_of<Z>, result, Effort::light, false, function};
  };
  return std::array{
      named("add", plain_run<F::add>),
      named("subtract", plain_run<F::subtract>),
      named("negative", plain_run<F::negative>),
      named("conj", plain_run<F::conj>),
      named("multiply", Checked<T, F::template multiply<false>, product<Z>>::run),
      named("divide", Checked<T, F::template multiply<true>, quotient<Z>>::run),
      named("abs", Checked<T, plain_run<F::abs>, reference::magnitude<Z>>::run, dtype_of<T>),
  };
}

constexpr auto all_runs = joined_runs(runs_for<float>(), runs_for<double>());

std::span<const SimdRun> runs() { return all_runs; }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(runs);

std::span<const SimdRun> complex_runs() { return HWY_DYNAMIC_DISPATCH(runs)(); }

}  // namespace ndtape::detail::cpu
#endif
