#include "backends/cpu/loops/tiles.hpp"

#include <cstdlib>
#include <cstring>

#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

Tile flipped(const Tile& x) { return {x.data, x.column_stride, x.row_stride}; }

template <class T = char> HWY_INLINE T* at(const Tile& x, int64_t row, int64_t column) {
  return reinterpret_cast<T*>(x.data + (row * x.row_stride + column * x.column_stride));
}

template <int64_t Size> HWY_NOINLINE void copy_one_by_one(Tile to, Tile from, int64_t rows, int64_t columns) {
  // The inner loop is a long one, and otherwise the one that reads nearby elements.
  if (std::min(rows, columns) < 16 ? rows > columns : std::abs(from.row_stride) < std::abs(from.column_stride)) {
    to = flipped(to);
    from = flipped(from);
    std::swap(rows, columns);
  }
  for (int64_t i = 0; i < rows; ++i) {
    if (to.column_stride == Size && from.column_stride == Size) {
      std::memcpy(at(to, i, 0), at(from, i, 0), columns * Size);
      continue;
    }
    HWY_UNROLL(4)
    for (int64_t j = 0; j < columns; ++j) std::memcpy(at(to, i, j), at(from, i, j), Size);
  }
}

/// For adjacent columns in `to`, and in `from` columns that are `Step` elements apart: 1, 0 or -1.
template <int Step, class D> HWY_NOINLINE void copy_rows(D d, Tile to, Tile from, int64_t rows, int64_t columns) {
  using T = hn::TFromD<D>;
  constexpr int64_t lanes = lane_count<D>;
  const int64_t rest = columns % lanes, whole = columns - rest;
  for (int64_t i = 0; i < rows; ++i) {
    const T* in = at<T>(from, i, 0);
    T* out = at<T>(to, i, 0);
    if constexpr (Step == 1) {
      // The C library aligns its stores, and can write whole cache lines without reading them.
      if (columns >= 512) {
        std::memmove(out, in, static_cast<std::size_t>(columns) * sizeof(T));
        continue;
      }
      for (int64_t j = 0; j < whole; j += lanes) hn::StoreU(hn::LoadU(d, in + j), d, out + j);
      if (rest > 0) store_partial(load_partial(d, in + whole, rest), d, out + whole, rest);
    } else if constexpr (Step == 0) {
      T value;
      std::memcpy(&value, in, sizeof(T));
      for (int64_t j = 0; j < whole; j += lanes) hn::StoreU(hn::Set(d, value), d, out + j);
      if (rest > 0) store_partial(hn::Set(d, value), d, out + whole, rest);
    } else {
      for (int64_t j = 0; j < columns; j += lanes) {
        // Reads go up through memory, and the last overlaps the one before.
        const int64_t first = std::max<int64_t>(columns - lanes - j, 0);
        hn::StoreU(hn::Reverse(d, hn::LoadU(d, in - (first + lanes - 1))), d, out + first);
      }
    }
  }
}

/// For two to four columns that are each adjacent in `from`, and a dense `to`. There is at least a vector of rows.
template <class D> HWY_NOINLINE void interleave(D d, Tile to, Tile from, int64_t rows, int64_t columns) {
  using T = hn::TFromD<D>;
  for (int64_t next = 0; next < rows; next += lane_count<D>) {
    // The last vector overlaps the one before.
    const int64_t i = std::min<int64_t>(next, rows - lane_count<D>);
    const auto column = [&](int64_t j) HWY_ATTR { return hn::LoadU(d, at<T>(from, i, j)); };
    if (columns == 2) hn::StoreInterleaved2(column(0), column(1), d, at<T>(to, i, 0));
    if (columns == 3) hn::StoreInterleaved3(column(0), column(1), column(2), d, at<T>(to, i, 0));
    if (columns == 4) hn::StoreInterleaved4(column(0), column(1), column(2), column(3), d, at<T>(to, i, 0));
  }
}

template <class T> void copy_words(Tile to, Tile from, int64_t rows, int64_t columns) {
  using D = hn::ScalableTag<T>;
  constexpr int64_t item = sizeof(T);
  if (to.column_stride != item && to.row_stride == item) {
    to = flipped(to);
    from = flipped(from);
    std::swap(rows, columns);
  }
  if constexpr (lane_count<D> > 1) {
    if (to.column_stride == item && columns > 1) {
      if (from.column_stride == item) return copy_rows<1>(D(), to, from, rows, columns);
      if (from.column_stride == 0) return copy_rows<0>(D(), to, from, rows, columns);
      if (from.column_stride == -item && columns >= lane_count<D>) return copy_rows<-1>(D(), to, from, rows, columns);
      if (from.row_stride == item && columns <= 4 && to.row_stride == columns * item && rows >= lane_count<D>)
        return interleave(D(), to, from, rows, columns);
      // A square that is mostly empty costs more than its elements do one by one.
      if (from.row_stride == item && std::min(rows, columns) > std::max(lane_count<D> / 4, 2)) {
        return copy_transposing<false>(D(), rows, columns, at<T>(from, 0, 0), from.column_stride / item,
                                       at<T>(to, 0, 0), to.row_stride / item);
      }
    }
  }
  copy_one_by_one<item>(to, from, rows, columns);
}

void copy_elements(const Tile& to, const Tile& from, int64_t rows, int64_t columns, int64_t item) {
  if (item == 4) return copy_words<std::uint32_t>(to, from, rows, columns);
  if (item == 8) return copy_words<std::uint64_t>(to, from, rows, columns);
  (item == 1 ? copy_one_by_one<1> : item == 2 ? copy_one_by_one<2> : copy_one_by_one<16>)(to, from, rows, columns);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(copy_elements);

void copy_tile(const Tile& to, const Tile& from, std::int64_t rows, std::int64_t columns, std::int64_t item) {
  HWY_DYNAMIC_DISPATCH(copy_elements)(to, from, rows, columns, item);
}

}  // namespace ndtape::detail::cpu
#endif
