#pragma once

#include <cstdint>
#include <string>

namespace ndtape::detail::cpu {

/// An operand of a product. Strides count elements, and may be zero or negative.
template <class T> struct Matrix {
  const T* data;
  std::int64_t row_stride, column_stride;
};

/// Sets c, of m rows and n columns, to a * b, or with `accumulate` adds that to it. T is float, double or a
/// std::complex of either. The columns of c are adjacent, and its rows overlap neither each other nor a or b.
/// The result's bits depend on `num_threads()`, but not on whether the pool was free.
template <class T>
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Matrix<T> a, Matrix<T> b, T* c, std::int64_t c_row_stride,
          bool accumulate);

/// The same on the calling thread alone, for callers that have split their work already.
template <class T>
void gemm_serial(std::int64_t m, std::int64_t n, std::int64_t k, Matrix<T> a, Matrix<T> b, T* c,
                 std::int64_t c_row_stride, bool accumulate);

/// The BLAS library, its version and selected core, and which products use it.
std::string blas_description();

}  // namespace ndtape::detail::cpu
