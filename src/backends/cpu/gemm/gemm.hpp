#pragma once

#include <cstdint>
#include <string>

namespace ndtape::detail::cpu {

/// An operand of a product. Strides count elements, and may be zero or negative.
template <class T> struct Matrix {
  const T* data;
  std::int64_t row_stride, column_stride;
};

template <class T> Matrix<T> transposed(const Matrix<T>& x) { return {x.data, x.column_stride, x.row_stride}; }

/// The part of `x` that starts at one of its elements.
template <class T> Matrix<T> starting_at(const Matrix<T>& x, std::int64_t row, std::int64_t column) {
  return {x.data + (row * x.row_stride + column * x.column_stride), x.row_stride, x.column_stride};
}

/// The arguments of `gemm`, as the code behind it passes them on. Past `run_product`, no size is zero.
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

struct Epilogue;

/// The bits of `run_product`, and then of the epilogue. No size may be zero.
void run_product(const Product<float>& product, bool threaded, const Epilogue& epilogue);

/// Behind `gemm` and `gemm_serial`, which are inline because copying their arguments would double a tiny product's
/// time.
template <class T> void run_product(const Product<T>& product, bool threaded);

/// Sets c, of m rows and n columns, to a * b, or with `accumulate` adds that to it. T is float, double or a
/// std::complex of either. The columns of c are adjacent, and its rows overlap neither each other nor a or b.
/// The result's bits depend on `num_threads()`, but not on whether the pool was free.
template <class T>
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Matrix<T> a, Matrix<T> b, T* c, std::int64_t c_row_stride,
          bool accumulate) {
  run_product<T>({m, n, k, a, b, c, c_row_stride, accumulate}, true);
}

/// The same on the calling thread alone, for callers that have split their work already.
template <class T>
void gemm_serial(std::int64_t m, std::int64_t n, std::int64_t k, Matrix<T> a, Matrix<T> b, T* c,
                 std::int64_t c_row_stride, bool accumulate) {
  run_product<T>({m, n, k, a, b, c, c_row_stride, accumulate}, false);
}

/// The BLAS library, its version and selected core, and which products use it.
std::string blas_description();

}  // namespace ndtape::detail::cpu
