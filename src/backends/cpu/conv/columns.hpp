#pragma once

// The loops between planes and a matrix with one row for each tap of each channel and one column for each window.

#include "backends/windows.hpp"

namespace ndtape::detail::cpu {

template <class T> struct ColumnLoops {
  /// Leaves the entries of taps outside the plane as they are.
  void (*gather)(const WindowTile& tile, std::int64_t channels, const T* planes, T* matrix, std::int64_t row_stride);
  /// Adds each entry to its cell.
  void (*scatter)(const WindowTile& tile, std::int64_t channels, T* planes, const T* matrix, std::int64_t row_stride);
  /// Each column's first largest element, or its first NaN, and the row of that. It reads and writes whole vectors.
  void (*largest_rows)(std::int64_t rows, std::int64_t columns, const T* matrix, std::int64_t row_stride, T* largest,
                       T* which);
};

/// At least `count` elements: whole vectors, and an odd number of cache lines, which spreads a column over the cache.
template <class T> constexpr std::int64_t row_stride_for(std::int64_t count) {
  constexpr std::int64_t line = 64 / sizeof(T);
  return ((count + line - 1) / line | 1) * line;
}

/// The loops of the current SIMD target, for float or double.
template <class T> const ColumnLoops<T>& column_loops();
template <> const ColumnLoops<float>& column_loops();
template <> const ColumnLoops<double>& column_loops();

}  // namespace ndtape::detail::cpu
