#pragma once

// Column-major matrices for the kernels of linear algebra. Like NumPy, those compute in double precision whatever the
// dtype, so W is double or std::complex<double>.

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <complex>
#include <vector>

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/dense.hpp"
#include "backends/lapack.hpp"
#include "backends/linalg.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/core/pool.hpp"

namespace ndtape::detail::reference::matrices {

using std::int64_t;
using Complex = std::complex<double>;

inline double conjugate(double x) { return x; }
inline Complex conjugate(Complex x) { return std::conj(x); }

/// x · 2^exponent.
inline double shifted(double x, int64_t exponent) {
  return std::ldexp(x, static_cast<int>(std::clamp<int64_t>(exponent, INT_MIN, INT_MAX)));
}
inline Complex shifted(Complex x, int64_t exponent) {
  return {shifted(x.real(), exponent), shifted(x.imag(), exponent)};
}

/// The power of two that brings a size near 1.
inline double balancing(double size) { return size == 0 ? 1 : std::ldexp(1.0, -std::max(std::ilogb(size), -1022)); }

/// A view of packed elements.
template <class W> struct Matrix {
  W& operator()(int64_t row, int64_t column) const { return data[column * rows + row]; }
  W* begin() const { return data; }
  W* end() const { return data + int64_t{rows} * columns; }
  bool empty() const { return rows == 0 || columns == 0; }
  bool finite() const {
    // Only an exponent of all ones carries into the sign. Without a branch, the compiler uses vectors.
    std::uint64_t carries = 0;
    const auto carry = [](double x) { return std::bit_cast<std::uint64_t>(std::abs(x)) + (std::uint64_t{1} << 52); };
    for (const W x : *this) carries |= carry(std::real(x)) | carry(std::imag(x));
    return carries >> 63 == 0;
  }
  const Matrix& require_finite() const {
    if (!finite()) refuse("holds NaN or an infinity");
    return *this;
  }
  void set_identity() const {
    std::fill(data, end(), W{0});
    for (int i = 0; i < std::min(rows, columns); ++i) (*this)(i, i) = 1;
  }
  void scale_row(int row, W factor) const {
    for (int column = 0; column < columns; ++column) (*this)(row, column) *= factor;
  }
  void scale_rows(const std::vector<double>& factors) const {
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < rows; ++row) (*this)(row, column) *= factors[row];
    }
  }
  void scale_column(int column, W factor) const {
    for (int row = 0; row < rows; ++row) (*this)(row, column) *= factor;
  }
  /// Writes `block` with its corner at this row and column.
  void put(int row, int column, const Matrix& block) const {
    for (int j = 0; j < block.columns && block.rows > 0; ++j)
      std::copy_n(&block(0, j), block.rows, &(*this)(row, column + j));
  }

  W* data;
  int rows, columns;
};

/// A matrix with memory of its own, which starts as zeros.
template <class W> class OwnedMatrix : public Matrix<W> {
 public:
  OwnedMatrix(int height, int width) : Matrix<W>{nullptr, height, width}, memory_(int64_t{height} * width) {
    this->data = memory_.data();
  }
  OwnedMatrix(OwnedMatrix&&) noexcept = default;
  OwnedMatrix& operator=(OwnedMatrix&&) noexcept = default;

 private:
  PoolVector<W> memory_;
};

/// A copy of part of `a`.
template <class W> OwnedMatrix<W> block_of(const Matrix<W>& a, int row, int rows, int column, int columns) {
  OwnedMatrix<W> block(rows, columns);
  for (int j = 0; j < columns && rows > 0; ++j) std::copy_n(&a(row, column + j), rows, &block(0, j));
  return block;
}

template <class W> OwnedMatrix<W> copy_of(const Matrix<W>& a) { return block_of(a, 0, a.rows, 0, a.columns); }

template <class W> OwnedMatrix<W> adjoint_of(const Matrix<W>& a) {
  OwnedMatrix<W> adjoint(a.columns, a.rows);
  for (int j = 0; j < a.columns; ++j) {
    for (int i = 0; i < a.rows; ++i) adjoint(j, i) = conjugate(a(i, j));
  }
  return adjoint;
}

template <class W> OwnedMatrix<W> operator*(const Matrix<W>& a, const Matrix<W>& b) {
  OwnedMatrix<W> c(a.rows, b.columns);
  // gemm writes by rows, so it is given the transposed product.
  cpu::gemm<W>(b.columns, a.rows, a.columns, {b.data, b.rows, 1}, {a.data, a.rows, 1}, c.data, a.rows, false);
  return c;
}

template <class W> void copy_upper(const Matrix<W>& from, const Matrix<W>& to) {
  for (int j = 0; j < to.columns; ++j) {
    for (int i = 0; i < to.rows; ++i) to(i, j) = i <= j ? from(i, j) : 0;
  }
}

/// The thin singular value decomposition of a matrix that is not empty, which it destroys.
template <class W> struct SingularFactors {
  explicit SingularFactors(const Matrix<W>& a)
      : s(std::min(a.rows, a.columns)), u(a.rows, std::min(a.rows, a.columns)), vh(u.columns, a.columns) {
    if (!lapack::Routines<W>::svd(a.rows, a.columns, a.data, false, u.data, s.data(), vh.data))
      refuse("has no decomposition that LAPACK could find");
  }

  std::vector<double> s;
  OwnedMatrix<W> u, vh;
};

/// Scales the rows and then the columns of a square matrix by powers of two, so that their units do not matter.
struct Equilibration {
  template <class W> explicit Equilibration(const Matrix<W>& a) : rows(a.rows), columns(a.columns) {
    for (int j = 0; j < a.columns; ++j) {
      for (int i = 0; i < a.rows; ++i) rows[i] = std::max(rows[i], std::abs(a(i, j)));
    }
    std::ranges::transform(rows, rows.begin(), balancing);
    for (int j = 0; j < a.columns; ++j) {
      double total = 0;
      for (int i = 0; i < a.rows; ++i) total += std::abs(a(i, j) *= rows[i]);
      a.scale_column(j, columns[j] = balancing(total));
      norm = std::max(norm, total * columns[j]);
    }
  }

  /// The factors that were applied, and the 1-norm of the result.
  std::vector<double> rows, columns;
  double norm = 0;
};

/// Replaces a square matrix with the LU factors of its equilibration, so that it is not called singular for its units.
template <class W> struct BalancedLu : Equilibration {
  BalancedLu(const Matrix<W>& a, DType dtype)
      : Equilibration(a), pivots(lapack::Routines<W>::factor_lu(a.rows, a.rows, a.data)) {
    for (int i = 0; i < a.rows; ++i) regular &= a(i, i) != W{0};
    regular = regular && lapack::Routines<W>::reciprocal_condition(a.rows, a.data, norm) >= epsilon(dtype) / 2;
  }

  std::vector<int> pivots;
  /// Whether it is not singular to the precision of the dtype.
  bool regular = true;
};

/// Scales a column as `leading_share` describes, and returns the phase that it had.
template <class W> W fix_phase(const Matrix<W>& x, int column) {
  double largest = 0;
  for (int i = 0; i < x.rows; ++i) largest = std::max(largest, std::abs(x(i, column)));
  int leading = 0;
  while (std::abs(x(leading, column)) < leading_share * largest) ++leading;
  const W phase = x(leading, column) / std::abs(x(leading, column));
  x.scale_column(column, conjugate(phase));
  return phase;
}

/// The matrices of a batch.
template <class W> class Matrices {
 public:
  explicit Matrices(const Shape& shape)
      : memory_(shape),
        view_{{shape, contiguous_strides(shape)}, memory_.begin(), element_count(shape), dtype_of<W>, false} {
    if (std::max(shape[-2], shape[-1]) > INT_MAX) refuse("{} is too large for LAPACK's 32-bit sizes", shape);
    view_.strides[-2] = 1;
    view_.strides[-1] = shape[-2];
  }
  /// `x`, broadcast.
  Matrices(const Shape& shape, const RawArray& x) : Matrices(shape) { copy_elements(view_, x); }
  explicit Matrices(const RawArray& x) : Matrices(x.shape, x) {}

  Matrix<W> operator[](int64_t index) const {
    const int64_t rows = view_.shape[-2], columns = view_.shape[-1];
    return {memory_.begin() + index * rows * columns, static_cast<int>(rows), static_cast<int>(columns)};
  }
  void store(const RawArray& to) const { copy_elements(to, view_); }

  /// Calls `f(index)` for each matrix, on threads. An error says which one it is about.
  void for_each(FunctionRef<void(int64_t)> f) const {
    const Shape batch = sub_shape(view_.shape, 0, view_.shape.rank() - 2);
    const int64_t rows = view_.shape[-2], columns = view_.shape[-1];
    share_work(element_count(batch), (rows + 8) * (columns + 8) * std::min<int64_t>({rows, columns, 1024}),
               [&](int64_t begin, int64_t end) {
                 for (int64_t index = begin; index < end; ++index) {
                   try {
                     f(index);
                   } catch (const Error& error) {
                     refuse("{} {}", batch.empty() ? "the matrix" : fmt::format("matrix {}", unravel(index, batch)),
                            error.cause());
                   }
                 }
               });
  }

 private:
  Buffer<W> memory_;
  RawArray view_;
};

/// With a last axis of size 1.
inline RawArray as_columns(RawArray x) {
  x.shape.push_back(1);
  x.strides.push_back(0);
  return x;
}

/// Registers an op's kernels for real and for complex dtypes.
inline void add_pair(const OpTable& table, std::string_view op, Kernel real, Kernel complex) {
  add_untyped_kernel(table, op, float_types, real);
  add_untyped_kernel(table, op, complex_types, complex);
}

}  // namespace ndtape::detail::reference::matrices
