// Runs that copy or convert. They are plain loops, which the compiler vectorises for each target.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/cpu/simd.hpp"
#include "ndtape/core/scalar.hpp"
#include "runtime/visit_dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/conversion_runs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/run_of-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <std::size_t Size> HWY_NOINLINE void fill(void* out, const void* element, int64_t count) {
  using Word = hwy::UnsignedFromSize<std::min<std::size_t>(Size, 8)>;
  Word value[Size / sizeof(Word)];
  std::memcpy(value, element, Size);
  for (int64_t i = 0; i < count; ++i) std::memcpy(static_cast<char*>(out) + i * Size, value, Size);
}

template <std::size_t Size>
void copy(void* out, const void* in, const void*, const void*, unsigned repeated, int64_t count) {
  if ((repeated & 1) != 0) return fill<Size>(out, in, count);
  std::memmove(out, in, count * Size);
}

/// Loops over `bool` are not vectorised.
template <class T> using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

/// As `convert`, but without the branches that would keep a loop from being vectorised.
template <class To, class From> HWY_INLINE To converted(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    using Bits = hwy::MakeUnsigned<From>;
    const bool high = x >= static_cast<From>(Limits::max()), low = x <= static_cast<From>(Limits::min());
    const bool below = x<static_cast<From>(Limits::max()), above = x> static_cast<From>(Limits::min());
    const bool within = below & above;
    const auto safe = std::bit_cast<From>(std::bit_cast<Bits>(x) & (within ? ~Bits{0} : 0));
    return static_cast<To>(static_cast<To>(safe) | (high ? Limits::max() : 0) | (low ? Limits::min() : 0));
  } else {
    return convert<To>(x);
  }
}

template <class To, class From>
void convert_run(void* out, const void* in, const void*, const void*, unsigned repeated, int64_t count) {
  // Arrays of different dtypes never overlap.
  const auto* HWY_RESTRICT from = static_cast<const Stored<From>*>(in);
  auto* HWY_RESTRICT to = static_cast<Stored<To>*>(out);
  const int64_t distinct = (repeated & 1) != 0 ? 1 : count;
  for (int64_t i = 0; i < distinct; ++i) to[i] = converted<To>(from[i]);
  if (distinct < count) fill<sizeof(To)>(out, out, count);
}

/// Quantisation ends in this cast. Compilers do not find the instructions that narrow a vector.
template <class To>
void saturating_run(void* out, const void* in, const void*, const void*, unsigned repeated, int64_t count) {
  const hn::ScalableTag<float> floats;
  const hn::RebindToSigned<decltype(floats)> words;
  const hn::Rebind<To, decltype(floats)> narrow;
  constexpr int64_t width = lane_count<decltype(floats)>;
  if ((repeated & 1) != 0 || count < width) return convert_run<To, float>(out, in, nullptr, nullptr, repeated, count);
  const auto low = hn::Set(floats, std::numeric_limits<To>::min()),
             high = hn::Set(floats, std::numeric_limits<To>::max());
  const auto convert_at = [&](int64_t i) HWY_ATTR {
    const auto x = hn::LoadU(floats, static_cast<const float*>(in) + i);
    const auto inside = hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), x), low), high);
    hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(words, inside)), narrow, static_cast<To*>(out) + i);
  };
  for (int64_t i = 0; i + width < count; i += width) convert_at(i);
  convert_at(count - width);
}

HWY_INLINE hn::Vec<hn::ScalableTag<float>> itself(hn::Vec<hn::ScalableTag<float>> x) { return x; }

template <class Half> constexpr RunFunction widen_run = RunOf<float, itself>::run_as<float, Half>;
template <class Half> constexpr RunFunction narrow_run = RunOf<float, itself>::run_as<Half, float>;

/// Rounding to the nearest float could land on a tie between two halves. Rounding to the odd neighbour never does.
void round_to_odd(void* out, const void* in, const void*, const void*, unsigned, int64_t count) {
  const auto* HWY_RESTRICT from = static_cast<const double*>(in);
  auto* HWY_RESTRICT to = static_cast<std::uint32_t*>(out);
  for (int64_t i = 0; i < count; ++i) {
    const auto nearest = static_cast<float>(from[i]);
    const double size = std::abs(from[i]), rounded = std::abs(nearest);
    to[i] = (std::bit_cast<std::uint32_t>(nearest) - (rounded > size ? 1 : 0)) | (rounded != size ? 1 : 0);
  }
}

/// Converts in two steps, a block at a time.
HWY_NOINLINE void convert_twice(RunFunction first_step, RunFunction second_step, void* out, int64_t to_item,
                                const void* in, int64_t from_item, int64_t distinct) {
  constexpr int64_t block = 256;
  HWY_ALIGN char between[block * sizeof(double)];
  for (int64_t first = 0; first < distinct; first += block) {
    const int64_t size = std::min(block, distinct - first);
    first_step(between, static_cast<const char*>(in) + first * from_item, nullptr, nullptr, 0, size);
    second_step(static_cast<char*>(out) + first * to_item, between, nullptr, nullptr, 0, size);
  }
}

template <class To, class From, RunFunction First, RunFunction Second>
void two_steps(void* out, const void* in, const void*, const void*, unsigned repeated, int64_t count) {
  const int64_t distinct = (repeated & 1) != 0 ? 1 : count;
  convert_twice(First, Second, out, sizeof(To), in, sizeof(From), distinct);
  if (distinct < count) fill<sizeof(To)>(out, out, count);
}

template <class T> constexpr bool is_whole = std::is_integral_v<T> && !std::is_same_v<T, bool>;

/// Pairs that move the same bits share a loop, and the rare ones go through float32 or float64.
template <class To, class From> constexpr RunFunction conversion() {
  if constexpr (std::is_same_v<To, From> || (is_whole<To> && std::is_integral_v<From> && sizeof(To) == sizeof(From))) {
    return copy<sizeof(To)>;
  } else if constexpr (std::is_same_v<From, bool>) {
    return conversion<To, std::uint8_t>();
  } else if constexpr (HalfNumber<From>) {
    return std::is_same_v<To, float> ? widen_run<From> : two_steps<To, From, widen_run<From>, conversion<To, float>()>;
  } else if constexpr (HalfNumber<To>) {
    if constexpr (std::is_same_v<From, float>) return narrow_run<To>;
    constexpr RunFunction from_doubles = two_steps<To, double, round_to_odd, narrow_run<To>>;
    if constexpr (std::is_same_v<From, double>) return from_doubles;
    using Between = std::conditional_t<sizeof(From) <= 2, float, double>;
    return two_steps < To, From, conversion<Between, From>(), sizeof(From) <= 2 ? narrow_run<To> : from_doubles > ;
  } else if constexpr (is_whole<From> && std::is_integral_v<To>) {
    using Source = std::conditional_t<(sizeof(To) > sizeof(From)), From, std::make_unsigned_t<From>>;
    return convert_run<std::conditional_t<is_whole<To>, hwy::UnsignedFromSize<sizeof(To)>, bool>, Source>;
  } else if constexpr (std::is_same_v<From, float> && is_whole<To> && sizeof(To) <= 2) {
    return saturating_run<To>;
  } else {
    return convert_run<To, From>;
  }
}

using Conversions = std::array<std::array<SimdRun, dtype_count>, dtype_count>;

template <class From, class... To> constexpr void add_conversions(Conversions& runs) {
  ((runs[static_cast<int>(dtype_of<From>)][static_cast<int>(dtype_of<To>)] = {"astype", dtype_of<From>, dtype_of<To>,
                                                                              std::is_same_v<To, From> ? Effort::copy
                                                                                                       : Effort::light,
                                                                              false, conversion<To, From>()}),
   ...);
}

template <class... Real> constexpr Conversions conversions_of(Types<Real...>) {
  Conversions runs{};
  (add_conversions<Real, Real...>(runs), ...);
  add_conversions<float, std::complex<float>>(runs);
  add_conversions<double, std::complex<double>>(runs);
  add_conversions<std::complex<float>, std::complex<float>, std::complex<double>>(runs);
  add_conversions<std::complex<double>, std::complex<float>, std::complex<double>>(runs);
  return runs;
}

constexpr Conversions conversions = conversions_of(ordered_types + half_types);

const SimdRun* find_conversion(DType from, DType to) {
  const SimdRun& run = conversions[static_cast<int>(from)][static_cast<int>(to)];
  return run.function != nullptr ? &run : nullptr;
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(find_conversion);

const SimdRun* conversion_run(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_conversion)(from, to); }

}  // namespace ndtape::detail::cpu
#endif
