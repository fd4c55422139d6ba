// Element-wise ops as functions of vectors, and the table of their runs.

#include <array>
#include <cmath>

#include "kernels/cpu/simd.hpp"
#include "kernels/cpu/simd_runs.hpp"
#include "kernels/gates.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/arithmetic_runs.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"
#include "kernels/cpu/run_of-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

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

template <class T> constexpr std::array<SimdRun, arithmetic_run_count / 2> runs_for() {
  using F = Functions<T>;
  return std::array{
      RunOf<T, F::add>::named("add"),
      RunOf<T, F::subtract>::named("subtract"),
      RunOf<T, F::multiply>::named("multiply"),
      RunOf<T, F::divide>::named("divide"),
      RunOf<T, F::negative>::named("negative"),
      RunOf<T, F::abs>::named("abs"),
      RunOf<T, F::sign>::named("sign"),
      RunOf<T, F::square>::named("square"),
      RunOf<T, F::sqrt>::template named<Effort::heavy>("sqrt"),
      RunOf<T, F::reciprocal>::named("reciprocal"),
      RunOf<T, F::larger>::named("maximum"),
      RunOf<T, F::smaller>::named("minimum"),
      RunOf<T, F::clip>::named("clip"),
      RunOf<T, F::relu>::named("relu"),
      RunOf<T, F::where>::named("where"),
      RunOf<T, F::template of<exp>>::template named<Effort::heavy>("exp"),
      RunOf<T, F::template of<expm1>>::template named<Effort::heavy>("expm1"),
      RunOf<T, F::template of<log>>::template named<Effort::heavy>("log"),
      RunOf<T, F::template of<log1p>>::template named<Effort::heavy>("log1p"),
      RunOf<T, F::template of<tanh>>::template named<Effort::heavy>("tanh"),
      RunOf<T, F::template of<sigmoid>>::template named<Effort::heavy>("sigmoid"),
      RunOf<T, F::template of<erf>>::template named<Effort::heavy>("erf"),
      RunOf<T, F::template of<sin>>::template named<Effort::heavy>("sin"),
      RunOf<T, F::template of<cos>>::template named<Effort::heavy>("cos"),
      RunOf<T, F::relu_gradient>::named("relu_gradient"),
      RunOf<T, F::chain_multiply>::named("chain_multiply"),
      RunOf<T, F::chain_divide>::named("chain_divide"),
      RunOf<T, F::tanh_gradient>::named("tanh_gradient"),
      RunOf<T, F::sigmoid_gradient>::named("sigmoid_gradient"),
      RunOf<T, F::gelu>::template named<Effort::heavy>("gelu"),
      RunOf<T, F::gelu_tanh>::template named<Effort::heavy>("gelu_tanh"),
      RunOf<T, F::silu>::template named<Effort::heavy>("silu"),
      RunOf<T, F::gelu_gradient>::template named<Effort::heavy>("gelu_gradient"),
      RunOf<T, F::gelu_tanh_gradient>::template named<Effort::heavy>("gelu_tanh_gradient"),
      RunOf<T, F::silu_gradient>::template named<Effort::heavy>("silu_gradient"),
      RunOf<T, F::floor>::named("floor"),
      RunOf<T, F::ceil>::named("ceil"),
      RunOf<T, F::trunc>::named("trunc"),
      RunOf<T, F::round>::named("round"),
      RunOf<T, F::equal>::named("equal"),
      RunOf<T, F::not_equal>::named("not_equal"),
      RunOf<T, F::less>::named("less"),
      RunOf<T, F::less_equal>::named("less_equal"),
      RunOf<T, F::greater>::named("greater"),
      RunOf<T, F::greater_equal>::named("greater_equal"),
      RunOf<T, F::isnan>::named("isnan"),
  };
}

constexpr auto all_runs = [] {
  std::array<SimdRun, arithmetic_run_count> runs;
  std::size_t count = 0;
  for (const auto& of_one_type : {runs_for<float>(), runs_for<double>()}) {
    for (const SimdRun& run : of_one_type) runs[count++] = run;
  }
  return runs;
}();

const SimdRun* first_run() { return all_runs.data(); }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(first_run);

std::span<const SimdRun, arithmetic_run_count> arithmetic_runs() {
  return std::span<const SimdRun, arithmetic_run_count>(HWY_DYNAMIC_DISPATCH(first_run)(), arithmetic_run_count);
}

const SimdRun* find_run(std::string_view op, DType dtype, DType result) {
  if (op == "copy" || op == "astype" || op == "stop_gradient" || op == "positive") return conversion_run(dtype, result);
  for (const SimdRun& run : arithmetic_runs()) {
    if (run.op == op && run.dtype == dtype && run.result == result) return &run;
  }
  return nullptr;
}

}  // namespace ndtape::detail::cpu
#endif
