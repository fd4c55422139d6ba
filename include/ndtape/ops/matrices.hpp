#pragma once

// What the ops on batches of matrices share.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/diagonals.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/products.hpp"

namespace ndtape {

namespace linalg {

struct TriangularOptions {
  bool upper = false;
  /// Whether the diagonal is taken to be ones, and is not read.
  bool unit_diagonal = false;
};

struct FactorOptions {
  /// Whether the orthogonal factors are square. Otherwise they have min(rows, columns) vectors.
  bool full = false;
};

struct RankOptions {
  /// Singular values up to this times the largest count as 0. By default it is a few epsilons, and applies once the
  /// columns are scaled to length 1. `lstsq` scales them for a given one too.
  std::optional<double> rtol = {};
};

}  // namespace linalg

namespace detail {

struct TriangularParams : linalg::TriangularOptions {
  void fields(Fields& field) {
    field("upper", upper);
    field("unit_diagonal", unit_diagonal);
  }
};

struct FactorParams : linalg::FactorOptions {
  void fields(Fields& field) { field("full", full); }
};

struct RankParams : linalg::RankOptions {
  void fields(Fields& field) { field("rtol", rtol); }
  void check() const {
    if (rtol && !(*rtol >= 0)) refuse("rtol is {}, and must be 0 or more", *rtol);
  }
};

/// An eigenvector or a left singular vector is scaled so that its first entry of at least this share of its largest is
/// real and positive. The largest itself would often be tied, and the sign would then jump.
inline constexpr double leading_share = 0.618;

}  // namespace detail

namespace detail::ops {

struct MatrixShape {
  /// Refuses an array without two axes.
  explicit MatrixShape(const NDArray& a) {
    if (a.rank() < 2) refuse("an array of {} holds no matrix", a.shape());
    batch = sub_shape(a.shape(), 0, a.rank() - 2);
    rows = a.shape()[-2];
    columns = a.shape()[-1];
  }
  static MatrixShape square(const NDArray& a) {
    MatrixShape shape(a);
    if (!sizes_agree(shape.rows, shape.columns)) refuse("the matrices of {} are not square", a.shape());
    shape.rows = shape.columns = std::max(shape.rows, shape.columns);
    return shape;
  }

  /// Unknown if either size is.
  std::int64_t least() const { return std::min(rows, columns); }
  Shape with(const Shape& last) const { return joined(batch, last); }

  Shape batch;
  std::int64_t rows, columns;
};

struct OnSquareMatrices : OnInexact {
  static constexpr bool batches_leading_axes = true;
  static Shape shape(Inputs in, const NoParams&) {
    const MatrixShape a = MatrixShape::square(in[0]);
    return a.with({a.rows, a.columns});
  }
};

/// The shape of x in a · x = b.
inline Shape solution_shape(const MatrixShape& a, const NDArray& b) {
  if (b.rank() == 0 || !sizes_agree(b.shape()[b.rank() == 1 ? 0 : -2], a.rows))
    refuse("a right-hand side of {} does not fit matrices of {} rows", b.shape(), a.rows);
  if (b.rank() == 1) return a.with({a.columns});
  return joined(broadcast_shapes(a.batch, MatrixShape(b).batch), {a.columns, b.shape()[-1]});
}

/// The batch rule of such an op.
inline Arrays solve_each(Batch b, const void* params) {
  if (b.rank(1) > 1) return b.run_aligned(params);
  if (!b.batched[0] && b.rank(0) == 2) return {transpose(b.run({b.inputs[0], transpose(b.inputs[1])}, params)[0])};
  b.inputs[1] = expand_dims(b.inputs[1], -1);
  return {squeeze(b.run_aligned(params)[0], -1)};
}

inline NDArray in_double(const NDArray& x) { return in_dtype(x, promote_types(x.dtype(), DType::float64)); }

inline NDArray as_row(const NDArray& x) { return expand_dims(x, -2); }
inline NDArray as_column(const NDArray& x) { return expand_dims(x, -1); }
/// One number for each matrix, in a shape that broadcasts against them.
inline NDArray per_matrix(const NDArray& x) { return expand_dims(x, {-2, -1}); }

/// LAPACK computes in double precision whatever the dtype.
inline constexpr double double_epsilon = epsilon(DType::float64);

inline NDArray column_range(const NDArray& x, std::int64_t begin, std::optional<std::int64_t> end = none) {
  return x(ellipsis, range(begin, end));
}

inline NDArray row_range(const NDArray& x, std::int64_t begin, std::optional<std::int64_t> end = none) {
  return x(ellipsis, range(begin, end), all());
}

inline NDArray diagonal_of(const NDArray& x) { return diagonal(x, {0, -2, -1}); }
inline NDArray skew_part(const NDArray& x) { return x - adjoint(x); }
/// The lower triangle with half of the diagonal.
inline NDArray lower_half(const NDArray& x) { return (tril(x) + tril(x, -1)) * 0.5; }
inline NDArray hermitian_part(const NDArray& x) { return (x + adjoint(x)) * 0.5; }

}  // namespace detail::ops
}  // namespace ndtape
