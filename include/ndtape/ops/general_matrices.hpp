#pragma once

// Eigenvalues, roots and logarithms of matrices that need not be symmetric. They are defined in
// src/backends/table_matrices.cpp.

#include <cstdint>

#include "ndtape/ops/matrices.hpp"

namespace ndtape::linalg {

/// Complex eigenvalues, in the order of their real and then their imaginary parts, and their vectors as columns.
struct EigResult {
  NDArray values, vectors;
};

/// u · p is the matrix. The columns of u, or its rows if those are fewer, are orthonormal, and p is Hermitian and has
/// no negative eigenvalue.
struct PolarResult {
  NDArray u, p;
};

EigResult eig(const NDArray& a);
PolarResult polar(const NDArray& a);

/// The principal square root and logarithm. A real matrix with a negative eigenvalue must be cast to a complex dtype.
NDArray sqrtm(const NDArray& a);
NDArray logm(const NDArray& a);

/// The product of `n` copies of the matrix, or of its inverse for a negative `n`.
NDArray matrix_power(const NDArray& a, std::int64_t n);

/// How many singular values exceed `rtol` times the largest. As in NumPy, that is by default max(rows, columns)
/// epsilons, and the columns are not scaled.
NDArray matrix_rank(const NDArray& a, const RankOptions& options = {});

/// The x for which a · x + x · b = c.
NDArray solve_sylvester(const NDArray& a, const NDArray& b, const NDArray& c);

}  // namespace ndtape::linalg
