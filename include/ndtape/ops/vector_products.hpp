#pragma once

// Products and lengths of vectors. They are composed of other ops, in src/backends/table_vectors.cpp.

#include "ndtape/ops/reduction.hpp"

namespace ndtape {

/// NumPy's `dot`: the sum of products over the last axis of `a` and the last but one, or the only one, of `b`.
NDArray dot(Operand a, Operand b);

/// The sum of conj(a) · b along an axis. The others broadcast.
NDArray vecdot(const NDArray& a, const NDArray& b, int axis = -1);

/// The Kronecker product: a copy of `b` times each element of `a`.
NDArray kron(const NDArray& a, const NDArray& b);

/// A view with the last two axes swapped.
inline NDArray matrix_transpose(const NDArray& x) {
  return detail::on_behalf_of("matrix_transpose", [&] { return swapaxes(x, -2, -1); });
}

namespace linalg {

using ndtape::matrix_transpose;
using ndtape::vecdot;

struct VectorNormOptions {
  /// The p of (Σ |x|ᵖ)^(1/p). Infinity gives the largest size, -infinity the smallest, and 0 counts what is not 0.
  double ord = 2;
  bool keepdims = false;
};

NDArray vector_norm(const NDArray& x, const Axes& axes = all(), const VectorNormOptions& options = {});

}  // namespace linalg
}  // namespace ndtape
