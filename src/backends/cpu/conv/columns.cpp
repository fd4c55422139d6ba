#include "backends/cpu/conv/columns.hpp"

#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/columns.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// The same run of `count` elements in each of several channels.
template <class T> struct Runs {
  const T* from;
  T* to;
  int64_t count, channels, from_stride, to_stride;

  template <class Move> HWY_INLINE void for_each(const Move& move) const {
    for (int64_t channel = 0; channel < channels; ++channel)
      move(from + channel * from_stride, to + channel * to_stride);
  }
};

// Masked stores are slow on some processors, so a last vector overlaps the one before, and short runs take narrow ones.

template <class D, class T> HWY_INLINE void copy_cells(D d, const Runs<T>& runs, int64_t step) {
  constexpr int64_t lanes = lane_count<D>;
  const int64_t count = runs.count, last = count - lanes;
  if constexpr (lanes > 1) {
    if (last < step - 1) return copy_cells(hn::Half<D>(), runs, step);
#if HWY_TARGET != HWY_SCALAR
    if (step == 2) {
      return runs.for_each([=](const T* from, T* to) HWY_ATTR {
        for (int64_t i = 0; i < last; i += lanes)
          hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, from + 2 * i + lanes), hn::LoadU(d, from + 2 * i)), d, to + i);
        const T* const end = from + 2 * last - 1;
        hn::StoreU(hn::ConcatOdd(d, hn::LoadU(d, end + lanes), hn::LoadU(d, end)), d, to + last);
      });
    }
#endif
    if (step == 1) {
      return runs.for_each([=](const T* from, T* to) HWY_ATTR {
        for (int64_t i = 0; i < last; i += lanes) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
        hn::StoreU(hn::LoadU(d, from + last), d, to + last);
      });
    }
  }
  runs.for_each([=](const T* from, T* to) HWY_ATTR {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
  });
}

template <class D, class T> HWY_INLINE void add_to_cells(D d, const Runs<T>& runs, int64_t step) {
  constexpr int64_t lanes = lane_count<D>;
  const int64_t count = runs.count, last = count - lanes;
  if constexpr (lanes > 1) {
    if (step == 1 && last < 0) return add_to_cells(hn::Half<D>(), runs, step);
    if (step == 1) {
      return runs.for_each([=](const T* from, T* to) HWY_ATTR {
        const auto end = hn::LoadU(d, to + last) + hn::LoadU(d, from + last);
        for (int64_t i = 0; i < last; i += lanes) hn::StoreU(hn::LoadU(d, to + i) + hn::LoadU(d, from + i), d, to + i);
        hn::StoreU(end, d, to + last);
      });
    }
  }
  runs.for_each([=](const T* from, T* to) HWY_ATTR {
    for (int64_t i = 0; i < count; ++i) to[i * step] += from[i];
  });
}

// Channels are innermost, so that a segment's branches serve many copies.
template <class Move>
HWY_INLINE void for_each_segment(const WindowTile& tile, int64_t channels, int64_t row_stride, const Move& move) {
  constexpr int64_t together = 8;
  for (int64_t first = 0; first < channels; first += together) {
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      for (const Segment segment : tile.segments(tap)) {
        move(first * tile.cells + segment.cell, (first * tile.taps + tap) * row_stride + segment.window, segment.count,
             std::min(together, channels - first));
      }
    }
  }
}

template <class T>
void gather(const WindowTile& tile, int64_t channels, const T* planes, T* matrix, int64_t row_stride) {
  const int64_t step = tile.step, cells = tile.cells, entries = tile.taps * row_stride;
  for_each_segment(tile, channels, row_stride, [=](int64_t cell, int64_t entry, int64_t count, int64_t some) HWY_ATTR {
    copy_cells(hn::ScalableTag<T>(), Runs<T>{planes + cell, matrix + entry, count, some, cells, entries}, step);
  });
}

template <class T>
void scatter(const WindowTile& tile, int64_t channels, T* planes, const T* matrix, int64_t row_stride) {
  const int64_t step = tile.step, cells = tile.cells, entries = tile.taps * row_stride;
  for_each_segment(tile, channels, row_stride, [=](int64_t cell, int64_t entry, int64_t count, int64_t some) HWY_ATTR {
    add_to_cells(hn::ScalableTag<T>(), Runs<T>{matrix + entry, planes + cell, count, some, entries, cells}, step);
  });
}

template <class T>
void largest_rows(int64_t rows, int64_t columns, const T* matrix, int64_t row_stride, T* largest, T* which) {
  const hn::ScalableTag<T> d;
  for (int64_t j = 0; j < columns; j += lane_count<decltype(d)>) {
    auto row = hn::Set(d, static_cast<T>(rows - 1)), best = hn::LoadU(d, matrix + (rows - 1) * row_stride + j),
         best_row = row;
    // Going backwards, the first of equal elements comes last.
    for (int64_t i = rows - 2; i >= 0; --i) {
      row -= hn::Set(d, T{1});
      const auto x = hn::LoadU(d, matrix + i * row_stride + j);
      const auto wins = hn::Or(x >= best, hn::IsNaN(x));
      best = hn::IfThenElse(wins, x, best);
      best_row = hn::IfThenElse(wins, row, best_row);
    }
    hn::StoreU(best, d, largest + j);
    hn::StoreU(best_row, d, which + j);
  }
}

template <class T> constexpr ColumnLoops<T> loops{gather<T>, scatter<T>, largest_rows<T>};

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
