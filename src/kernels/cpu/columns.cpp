#include "kernels/cpu/columns.hpp"

#include "kernels/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/columns.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> HWY_INLINE void copy_cells(const T* from, int64_t step, T* to, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t lanes = lane_count<hn::ScalableTag<T>>;
  int64_t i = 0;
  if (step == 1) {
    for (; i + lanes < count; i += lanes) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
    return store_partial(load_partial(d, from + i, count - i), d, to + i, count - i);
  }
#if HWY_TARGET != HWY_SCALAR
  for (; step == 2 && i < count; i += lanes) {
    const int64_t width = std::min(lanes, count - i), span = 2 * width - 1;
    const auto low = load_partial(d, from + 2 * i, std::min(lanes, span));
    const auto high = span > lanes ? load_partial(d, from + 2 * i + lanes, span - lanes) : hn::Zero(d);
    store_partial(hn::ConcatEven(d, high, low), d, to + i, width);
  }
#endif
  for (; i < count; ++i) to[i] = from[i * step];
}

template <class T> HWY_INLINE void add_to_cells(T* to, int64_t step, const T* from, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t lanes = lane_count<hn::ScalableTag<T>>;
  int64_t i = 0;
  if (step == 1) {
    for (; i + lanes < count; i += lanes) hn::StoreU(hn::LoadU(d, to + i) + hn::LoadU(d, from + i), d, to + i);
    return store_partial(load_partial(d, to + i, count - i) + load_partial(d, from + i, count - i), d, to + i,
                         count - i);
  }
  for (; i < count; ++i) to[i * step] += from[i];
}

// Channels are innermost, so that a segment's lengths and masks serve many copies. That also keeps a load away from
// the masked store just before it, for which it would have to wait.
template <class Move>
HWY_INLINE void for_each_segment(const WindowTile& tile, int64_t channels, int64_t row_stride, const Move& move) {
  constexpr int64_t together = 8;
  const int64_t cells = tile.cells, channel_stride = tile.taps * row_stride;
  for (int64_t first = 0; first < channels; first += together) {
    const int64_t end = std::min(channels, first + together);
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      for (const Segment segment : tile.segments(tap)) {
        for (int64_t channel = first; channel < end; ++channel) {
          move(channel * cells + segment.cell, channel * channel_stride + tap * row_stride + segment.window,
               segment.count);
        }
      }
    }
  }
}

template <class T>
void gather(const WindowTile& tile, int64_t channels, const T* planes, T* matrix, int64_t row_stride) {
  for_each_segment(tile, channels, row_stride,
                   [=, step = tile.step](int64_t cell, int64_t entry, int64_t count)
                       HWY_ATTR { copy_cells(planes + cell, step, matrix + entry, count); });
}

template <class T>
void scatter(const WindowTile& tile, int64_t channels, T* planes, const T* matrix, int64_t row_stride) {
  for_each_segment(tile, channels, row_stride,
                   [=, step = tile.step](int64_t cell, int64_t entry, int64_t count)
                       HWY_ATTR { add_to_cells(planes + cell, step, matrix + entry, count); });
}

template <class T> constexpr ColumnLoops<T> loops{gather<T>, scatter<T>};

const ColumnLoops<float>* float_column_loops() { return &loops<float>; }
const ColumnLoops<double>* double_column_loops() { return &loops<double>; }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(float_column_loops);
HWY_EXPORT(double_column_loops);

template <> const ColumnLoops<float>& column_loops() { return *HWY_DYNAMIC_DISPATCH(float_column_loops)(); }
template <> const ColumnLoops<double>& column_loops() { return *HWY_DYNAMIC_DISPATCH(double_column_loops)(); }

}  // namespace ndtape::detail::cpu
#endif
