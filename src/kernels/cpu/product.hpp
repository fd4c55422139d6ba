#pragma once

#include <cstdint>

#include "kernels/cpu/gemm.hpp"

namespace ndtape::detail::cpu {

template <class T> Matrix<T> transposed(const Matrix<T>& x) { return {x.data, x.column_stride, x.row_stride}; }

/// The part of `x` that starts at one of its elements.
template <class T> Matrix<T> starting_at(const Matrix<T>& x, std::int64_t row, std::int64_t column) {
  return {x.data + (row * x.row_stride + column * x.column_stride), x.row_stride, x.column_stride};
}

/// The arguments of `gemm`, as the code behind it passes them on. No size is zero.
template <class T> struct Product {
  std::int64_t m, n, k;
  Matrix<T> a, b;
  T* c;
  std::int64_t c_row_stride;
  bool accumulate;

  /// The product that gives one block of c.
  Product block(std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns) const {
    T* const corner = c + (row * c_row_stride + column);
    return {rows, columns, k, starting_at(a, row, 0), starting_at(b, 0, column), corner, c_row_stride, accumulate};
  }

  /// The product of `count` terms of each sum, to be run after that of the terms before `first`.
  Product terms(std::int64_t first, std::int64_t count) const {
    return {m, n, count, starting_at(a, 0, first), starting_at(b, first, 0), c, c_row_stride, accumulate || first > 0};
  }
};

}  // namespace ndtape::detail::cpu
