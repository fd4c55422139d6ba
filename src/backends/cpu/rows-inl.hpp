// Loops over one contiguous row. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_ROWS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_ROWS_INL_HPP
#undef NDTAPE_KERNELS_CPU_ROWS_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_ROWS_INL_HPP
#endif

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

/// Sets `count` elements of `out` to `f` of vectors of the rows. It may be one of them.
template <class T, class F, class... Rows>
HWY_INLINE void map_row(std::int64_t count, T* out, const F& f, Rows... rows) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t lanes = lane_count<hn::ScalableTag<T>>;
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) hn::StoreU(f(hn::LoadU(d, rows + i)...), d, out + i);
  if (lanes > 1 && i < count) store_partial(f(load_partial(d, rows + i, count - i)...), d, out + i, count - i);
}

/// The sum of `f` of vectors of the rows, in blocks that are short enough to be accurate.
template <class T, class F, class... Rows> HWY_INLINE double sum_row(std::int64_t count, const F& f, Rows... rows) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t lanes = lane_count<hn::ScalableTag<T>>;
  double total = 0;
  for (std::int64_t i = 0; i < count;) {
    const std::int64_t end = std::min(count, i + 128 * lanes);
    auto even = hn::Zero(d), odd = even;
    for (; i + 2 * lanes <= end; i += 2 * lanes) {
      even += f(hn::LoadU(d, rows + i)...);
      odd += f(hn::LoadU(d, rows + (i + lanes))...);
    }
    for (; i < end; i += lanes) {
      const std::int64_t width = std::min(lanes, end - i);
      even +=
          hn::IfThenElseZero(hn::FirstN(d, static_cast<std::size_t>(width)), f(load_partial(d, rows + i, width)...));
    }
    total += hn::GetLane(hn::SumOfLanes(d, even + odd));
  }
  return total;
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
