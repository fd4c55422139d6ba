// The runs of integers and booleans.

#include <array>

#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/reference/arithmetic.hpp"
#include "ndtape/ops/piecewise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/integer_runs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/plain_run-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

/// Ops that treat signed and unsigned integers of one size alike, so that both share their loops.
template <class U> struct OnBits {
  /// Narrower types would be promoted to `int`, which does not wrap.
  using Wrapping = std::common_type_t<U, unsigned>;

  static HWY_INLINE U add(U a, U b) { return static_cast<U>(Wrapping{a} + b); }
  static HWY_INLINE U subtract(U a, U b) { return static_cast<U>(Wrapping{a} - b); }
  static HWY_INLINE U multiply(U a, U b) { return static_cast<U>(Wrapping{a} * b); }
  static HWY_INLINE U square(U x) { return multiply(x, x); }
  static HWY_INLINE U negative(U x) { return subtract(0, x); }
  static HWY_INLINE U both(U a, U b) { return a & b; }
  static HWY_INLINE U either(U a, U b) { return a | b; }
  static HWY_INLINE U differing(U a, U b) { return a ^ b; }
  static HWY_INLINE U invert(U x) { return static_cast<U>(~x); }
  static HWY_INLINE U shift_left(U a, U count) {
    return count < 8 * sizeof(U) ? static_cast<U>(Wrapping{a} << (count & (8 * sizeof(U) - 1))) : U{};
  }
  static HWY_INLINE Byte equal(U a, U b) { return a == b; }
  static HWY_INLINE Byte not_equal(U a, U b) { return a != b; }
  static HWY_INLINE Byte is_zero(U x) { return x == 0; }
  static HWY_INLINE U where(Byte condition, U a, U b) { return condition != 0 ? a : b; }
};

template <class T> struct InOrder {
  static HWY_INLINE T larger(T a, T b) { return a > b ? a : b; }
  static HWY_INLINE T smaller(T a, T b) { return a < b ? a : b; }
  static HWY_INLINE T clip(T x, T low, T high) { return smaller(larger(x, low), high); }
  static HWY_INLINE T abs(T x) {
    return reference::is_negative(x) ? static_cast<T>(OnBits<std::make_unsigned_t<T>>::negative(x)) : x;
  }
  static HWY_INLINE T shift_right(T a, T count) {
    constexpr int last = 8 * sizeof(T) - 1;
    const bool within = static_cast<std::make_unsigned_t<T>>(count) <= last;
    return static_cast<T>(within ? a >> (count & last) : a >> last >> 1);
  }
  static HWY_INLINE Byte less(T a, T b) { return a < b; }
  static HWY_INLINE Byte less_equal(T a, T b) { return a <= b; }
};

/// A run of two inputs, with them in the other order.
template <RunFunction Run>
void swapped(void* out, const void* a, const void* b, const void* c, unsigned repeated, int64_t count) {
  Run(out, b, a, c, (repeated & 1) << 1 | (repeated >> 1 & 1), count);
}

template <class T> constexpr SimdRun valued(std::string_view op, RunFunction function) {
  return {op, dtype_of<T>, dtype_of<T>, Effort::light, op == "where", function};
}

template <class T> constexpr SimdRun predicate(std::string_view op, RunFunction function) {
  return {op, dtype_of<T>, DType::boolean, Effort::light, false, function};
}

/// For T, held as the integer S.
template <class T, class S> constexpr auto shared_with_booleans() {
  using B = OnBits<std::make_unsigned_t<S>>;
  using O = InOrder<S>;
  return std::array{
      valued<T>("bitwise_and", plain_run<B::both>),
      valued<T>("bitwise_or", plain_run<B::either>),
      valued<T>("bitwise_xor", plain_run<B::differing>),
      valued<T>("where", plain_run<B::where>),
      valued<T>("maximum", plain_run<O::larger>),
      valued<T>("minimum", plain_run<O::smaller>),
      predicate<T>("equal", plain_run<B::equal>),
      predicate<T>("not_equal", plain_run<B::not_equal>),
      predicate<T>("less", plain_run<O::less>),
      predicate<T>("less_equal", plain_run<O::less_equal>),
      predicate<T>("greater", swapped<plain_run<O::less>>),
      predicate<T>("greater_equal", swapped<plain_run<O::less_equal>>),
  };
}

template <class T> constexpr auto runs_for() {
  using B = OnBits<std::make_unsigned_t<T>>;
  using O = InOrder<T>;
  using Bounds = ops::Clip::Params;
  return joined_runs(
      shared_with_booleans<T, T>(),
      std::array{
          valued<T>("add", plain_run<B::add>),
          valued<T>("subtract", plain_run<B::subtract>),
          valued<T>("multiply", plain_run<B::multiply>),
          valued<T>("square", plain_run<B::square>),
          valued<T>("negative", plain_run<B::negative>),
          valued<T>("abs", plain_run<O::abs>),
          valued<T>("bitwise_invert", plain_run<B::invert>),
          valued<T>("bitwise_left_shift", plain_run<B::shift_left>),
          valued<T>("bitwise_right_shift", plain_run<O::shift_right>),
          with_attributes<Bounds, reference::clip_bounds<T, Bounds>>(valued<T>("clip", plain_run<O::clip>)),
      });
}

template <class... T> constexpr auto runs_for_each(Types<T...>) { return joined_runs(runs_for<T>()...); }

constexpr auto all_runs = joined_runs(runs_for_each(integer_types), shared_with_booleans<bool, Byte>(),
                                      std::array{
                                          valued<bool>("logical_and", plain_run<OnBits<Byte>::both>),
                                          valued<bool>("logical_or", plain_run<OnBits<Byte>::either>),
                                          valued<bool>("logical_xor", plain_run<OnBits<Byte>::differing>),
                                          valued<bool>("logical_not", plain_run<OnBits<Byte>::is_zero>),
                                          valued<bool>("bitwise_invert", plain_run<OnBits<Byte>::is_zero>),
                                          valued<Float16>("where", plain_run<OnBits<std::uint16_t>::where>),
                                          valued<BFloat16>("where", plain_run<OnBits<std::uint16_t>::where>),
                                      });

std::span<const SimdRun> runs() { return all_runs; }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(runs);

std::span<const SimdRun> integer_runs() { return HWY_DYNAMIC_DISPATCH(runs)(); }

}  // namespace ndtape::detail::cpu
#endif
