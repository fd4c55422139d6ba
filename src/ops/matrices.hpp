#pragma once

// What the ops on batches of matrices share.

#include "backends/linalg.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ops/composing.hpp"

namespace ndtape::detail {
void add_least_squares_ops(OpTable& table);
}

namespace ndtape::detail::ops {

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
  int64_t least() const { return std::min(rows, columns); }
  Shape with(const Shape& last) const { return joined(batch, last); }

  Shape batch;
  int64_t rows, columns;
};

struct OnSquareMatrices : OnInexact {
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

inline NDArray in_double(const NDArray& x) { return in_dtype(x, promote_types(x.dtype(), DType::float64)); }

inline NDArray as_row(const NDArray& x) { return expand_dims(x, -2); }
inline NDArray as_column(const NDArray& x) { return expand_dims(x, -1); }
/// One number for each matrix, in a shape that broadcasts against them.
inline NDArray per_matrix(const NDArray& x) { return expand_dims(x, {-2, -1}); }

}  // namespace ndtape::detail::ops
