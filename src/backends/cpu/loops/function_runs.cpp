// The runs of the less common functions of floats.

#include <array>

#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/reference/arithmetic.hpp"
#include "ndtape/ops/network_activations.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/function_runs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/long_tail-inl.hpp"
#include "backends/cpu/loops/powers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T, auto Function> constexpr SimdRun heavy(std::string_view op) {
  return RunOf<T, Function>::template named<Effort::heavy>(op);
}

template <class T> constexpr SimdRun heavy(std::string_view op, RunFunction function) {
  return {op, dtype_of<T>, dtype_of<T>, Effort::heavy, false, function};
}

template <class T, auto... Member, class Params> auto members(const Params& p) {
  return std::array{static_cast<T>(p.*Member)...};
}

/// The run of an activation that takes these of its attributes as its last inputs.
template <class T, class Def, auto Function, Effort Cost, auto... Member> constexpr SimdRun activation() {
  using Params = typename Def::Params;
  constexpr std::array<T, sizeof...(Member)> (*read)(const Params&) = members<T, Member...>;
  return with_attributes<Params, read>(RunOf<T, Function>::template named<Cost>(Def::name));
}

template <class T> constexpr auto runs_for() {
  using F = LongTail<T>;
  using ops::Elu, ops::HardSigmoid, ops::LeakyRelu, ops::Softplus;
  return std::array{
      heavy<T, Functions<T>::template of<tan>>("tan"),
      heavy<T, F::asin>("asin"),
      heavy<T, F::acos>("acos"),
      heavy<T, F::atan>("atan"),
      heavy<T, F::atan2>("atan2"),
      heavy<T, F::sinh>("sinh"),
      heavy<T, F::cosh>("cosh"),
      heavy<T, F::asinh>("asinh"),
      heavy<T, F::acosh>("acosh"),
      heavy<T, F::atanh>("atanh"),
      heavy<T, F::template logarithm<2>>("log2"),
      heavy<T, F::template logarithm<10>>("log10"),
      heavy<T, F::hypot>("hypot"),
      heavy<T, F::remainder>("remainder"),
      heavy<T, F::floor_divide>("floor_divide"),
      heavy<T, F::logaddexp>("logaddexp"),
      heavy<T, F::logit_loss>("logit_loss"),
      heavy<T, F::mish>("mish"),
      heavy<T>("pow", Powers<T>::pow),
      heavy<T>("pow_step", Powers<T>::pow_step),
      RunOf<T, F::hard_swish>::named("hard_swish"),
      activation<T, Softplus, F::softplus, Effort::heavy, &Softplus::Params::beta>(),
      activation<T, Elu, F::elu, Effort::heavy, &Elu::Params::alpha>(),
      activation<T, LeakyRelu, F::leaky_relu, Effort::light, &LeakyRelu::Params::slope>(),
      activation<T, HardSigmoid, F::hard_sigmoid, Effort::light, &HardSigmoid::Params::slope,
                 &HardSigmoid::Params::offset>(),
  };
}

constexpr auto all_runs = joined_runs(runs_for<float>(), runs_for<double>(),
                                      std::array{heavy<float>("erfc", widened_run<ForFloats::erfc, 1>),
                                                 heavy<float>("lgamma", widened_run<ForFloats::lgamma, 1>)});

std::span<const SimdRun> runs() { return all_runs; }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(runs);

std::span<const SimdRun> function_runs() { return HWY_DYNAMIC_DISPATCH(runs)(); }

}  // namespace ndtape::detail::cpu
#endif
