#pragma once

// The loops between planes and a matrix with one row for each tap of each channel and one column for each window.

#include "kernels/windows.hpp"

namespace ndtape::detail::cpu {

template <class T> struct ColumnLoops {
  /// Leaves the entries of taps outside the plane as they are.
  void (*gather)(const WindowTile& tile, std::int64_t channels, const T* planes, T* matrix, std::int64_t row_stride);
  /// Adds each entry to its cell.
  void (*scatter)(const WindowTile& tile, std::int64_t channels, T* planes, const T* matrix, std::int64_t row_stride);
};

/// The loops of the current SIMD target, for float or double.
template <class T> const ColumnLoops<T>& column_loops();
template <> const ColumnLoops<float>& column_loops();
template <> const ColumnLoops<double>& column_loops();

}  // namespace ndtape::detail::cpu
