// The runs of the everyday element-wise ops on floats.

#include <array>

#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/reference/arithmetic.hpp"
#include "ndtape/ops/piecewise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/arithmetic_runs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/functions-inl.hpp"
#include "backends/cpu/loops/run_of-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T> constexpr auto runs_for() {
  using F = Functions<T>;
  return std::array{
      RunOf<T, F::add>::also_on_halves("add"),
      RunOf<T, F::subtract>::also_on_halves("subtract"),
      RunOf<T, F::multiply>::also_on_halves("multiply"),
      RunOf<T, F::divide>::also_on_halves("divide"),
      RunOf<T, F::negative>::named("negative"),
      RunOf<T, F::abs>::named("abs"),
      RunOf<T, F::sign>::named("sign"),
      RunOf<T, F::square>::named("square"),
      RunOf<T, F::sqrt>::template named<Effort::heavy>("sqrt"),
      RunOf<T, F::reciprocal>::named("reciprocal"),
      RunOf<T, F::larger>::named("maximum"),
      RunOf<T, F::smaller>::named("minimum"),
      with_attributes<ops::Clip::Params, reference::clip_bounds<T, ops::Clip::Params>>(
          RunOf<T, F::clip>::named("clip")),
      RunOf<T, F::relu>::also_on_halves("relu"),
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
      RunOf<T, F::chain_ratio>::template named<Effort::heavy>("chain_ratio"),
      RunOf<T, F::guarded_multiply>::named("guarded_multiply"),
      RunOf<T, F::tanh_step>::template named<Effort::heavy>("tanh_step"),
      RunOf<T, F::sigmoid_step>::template named<Effort::heavy>("sigmoid_step"),
      RunOf<T, F::softsign>::named("softsign"),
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
      RunOf<T, F::isinf>::named("isinf"),
      RunOf<T, F::is_finite>::named("isfinite"),
      RunOf<T, F::copysign>::named("copysign"),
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

std::span<const SimdRun> arithmetic_runs() { return HWY_DYNAMIC_DISPATCH(runs)(); }

}  // namespace ndtape::detail::cpu
#endif
