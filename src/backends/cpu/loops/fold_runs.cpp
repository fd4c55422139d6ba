// Reductions of a fused loop's block.

#include <limits>

#include "backends/cpu/loops/instructions.hpp"
#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/fold_runs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

template <Fold How, class D, class V> HWY_INLINE V combined(D d, V a, V b) {
  return How == Fold::sum ? a + b : How == Fold::max ? maximum(d, a, b) : minimum(d, a, b);
}

template <Fold How, class T> void fold_as(double& total, const T* x, std::int64_t count) {
  using D = hn::ScalableTag<T>;
  constexpr T infinity = std::numeric_limits<T>::infinity();
  const D d;
  const auto neutral = hn::Set(d, How == Fold::sum ? 0 : How == Fold::max ? -infinity : infinity);
  auto lanes = neutral;
  std::int64_t i = 0;
  for (; i + lane_count<D> <= count; i += lane_count<D>) lanes = combined<How>(d, lanes, hn::LoadU(d, x + i));
  if (lane_count<D> > 1 && i < count) {
    const auto rest = hn::FirstN(d, static_cast<std::size_t>(count - i));
    lanes = combined<How>(d, lanes, hn::IfThenElse(rest, load_partial(d, x + i, count - i), neutral));
  }
  if constexpr (How == Fold::sum) {
    total += hn::GetLane(hn::SumOfLanes(d, lanes));
  } else if (!hn::AllFalse(d, hn::IsNaN(lanes))) {
    total = std::numeric_limits<double>::quiet_NaN();
  } else {
    const double best = hn::GetLane(How == Fold::max ? hn::MaxOfLanes(d, lanes) : hn::MinOfLanes(d, lanes));
    if (How == Fold::max ? best > total : best < total) total = best;
  }
}

template <class T> void fold_of(Fold fold, double& total, const void* elements, std::int64_t count) {
  const auto* x = static_cast<const T*>(elements);
  if (fold == Fold::sum) return fold_as<Fold::sum>(total, x, count);
  fold == Fold::max ? fold_as<Fold::max>(total, x, count) : fold_as<Fold::min>(total, x, count);
}

void fold_lanes(Fold fold, DType dtype, double& total, const void* elements, std::int64_t count) {
  dtype == DType::float32 ? fold_of<float>(fold, total, elements, count)
                          : fold_of<double>(fold, total, elements, count);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(fold_lanes);

void fold_run(Fold fold, DType dtype, double& total, const void* elements, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(fold_lanes)(fold, dtype, total, elements, count);
}

}  // namespace ndtape::detail::cpu
#endif
