// Runs that copy or convert. They are plain loops, which the compiler vectorises for each target.

#include <algorithm>
#include <array>
#include <bit>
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
#include <hwy/highway.h>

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

using Conversions = std::array<std::array<SimdRun, dtype_count>, dtype_count>;

template <class To, class From> constexpr void add_conversion(Conversions& runs) {
  SimdRun& run = runs[static_cast<int>(dtype_of<From>)][static_cast<int>(dtype_of<To>)];
  if constexpr (std::is_same_v<To, From>) {
    run = {"copy", dtype_of<From>, dtype_of<To>, Effort::copy, copy<sizeof(To)>};
  } else {
    run = {"astype", dtype_of<From>, dtype_of<To>, Effort::light, convert_run<To, From>};
  }
}

template <class From, class... To> constexpr void add_conversions(Conversions& runs) {
  (add_conversion<To, From>(runs), ...);
}

template <class... Any, class... Common> constexpr Conversions conversions_of(Types<Any...>, Types<Common...>) {
  Conversions runs{};
  (add_conversion<Any, Any>(runs), ...);
  (add_conversions<Common, Common...>(runs), ...);
  return runs;
}

constexpr Conversions conversions =
    conversions_of(all_types, Types<bool, std::uint8_t, std::int32_t, int64_t, float, double>());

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
