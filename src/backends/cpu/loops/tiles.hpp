#pragma once

// Cutting a strided loop into tiles, and moving tiles between layouts.

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/strided_loop.hpp"

namespace ndtape::detail::cpu {

/// Where the elements of a tile lie. Strides count bytes, and may be zero or negative.
struct Tile {
  char* data;
  std::int64_t row_stride, column_stride;
};

/// Copies `rows` by `columns` elements of `item` bytes each between tiles that do not overlap.
void copy_tile(const Tile& to, const Tile& from, std::int64_t rows, std::int64_t columns, std::int64_t item);

/// One axis of a loop, taken `step` elements at a time. An axis that the loop lacks has one element.
template <int N> struct Cut {
  Cut(const StridedLoop<N>& loop, int index)
      : axis(index), size(index < loop.rank() ? loop.axis(index).size : 1), step(size) {
    if (index < loop.rank()) strides = loop.axis(index).strides;
  }

  /// Makes the step the whole axis, or at most `limit`: if it can be, a whole number of any target's vectors.
  void limit_step(std::int64_t limit) { step = size <= limit ? size : limit < 16 ? limit : limit / 16 * 16; }
  /// The elements in the piece that begins at `start`.
  std::int64_t count_from(std::int64_t start) const { return std::min(step, size - start); }

  int axis;
  std::int64_t size, step;
  typename StridedLoop<N>::Bytes strides{};
};

/// A loop over the first elements of tiles. After the arrays' offsets come the tile's starts along the cut axes.
template <int N, class... Cuts>
StridedLoop<N + sizeof...(Cuts)> tiles_of(const StridedLoop<N>& loop, const Cuts&... cuts) {
  StridedLoop<N + sizeof...(Cuts)> tiles;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    typename decltype(tiles)::Bytes strides{};
    std::int64_t step = 1;
    int start = N;
    for (const Cut<N>* cut : {&cuts...}) {
      if (cut->axis == axis) step = strides[start] = cut->step;
      ++start;
    }
    if (step >= loop.axis(axis).size) continue;
    for (int i = 0; i < N; ++i) strides[i] = loop.axis(axis).strides[i] * step;
    tiles.add_axis((loop.axis(axis).size - 1) / step + 1, strides);
  }
  tiles.simplify(Visit::in_order);
  return tiles;
}

/// A buffer that remembers what it holds, so that a tile that is asked for again is not copied again.
class GatheredTile {
 public:
  /// Makes `buffer` hold `from`. Apart from the address of `from`, only the sizes may differ between calls.
  void gather(const Tile& buffer, const Tile& from, std::int64_t rows, std::int64_t columns, std::int64_t item) {
    if (from.data == source_ && rows <= rows_ && columns == columns_) return;
    copy_tile(buffer, from, rows, columns, item);
    source_ = from.data;
    rows_ = rows;
    columns_ = columns;
  }

 private:
  const char* source_ = nullptr;
  std::int64_t rows_ = 0, columns_ = 0;
};

}  // namespace ndtape::detail::cpu
