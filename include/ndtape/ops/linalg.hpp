#pragma once

// The last two axes hold the matrices, and the others are a batch. A right-hand side of rank 1 is a vector.

#include <cstdint>
#include <optional>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::linalg {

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

enum class MatrixNorm : std::uint8_t { frobenius, nuclear, spectral, one, infinity };

struct SlogdetResult {
  NDArray sign, log_abs;
};

/// Row i of lower · upper is row `rows[i]` of the matrix, and `lower` has ones on its diagonal.
struct LuResult {
  NDArray rows, lower, upper;
};

struct QrResult {
  NDArray q, r;
};

struct SvdResult {
  NDArray u, s, vh;
};

/// Eigenvalues in rising order, and their vectors as columns.
struct EighResult {
  NDArray values, vectors;
};

/// The x for which a · x = b. A matrix that is singular to the precision of its dtype is an error.
NDArray solve(const NDArray& a, const NDArray& b);
/// The same, reading only one triangle of `a`.
NDArray solve_triangular(const NDArray& a, const NDArray& b, const TriangularOptions& options = {});
NDArray inv(const NDArray& a);

NDArray det(const NDArray& a);
SlogdetResult slogdet(const NDArray& a);

/// The lower triangular L for which L · Lᴴ = (a + aᴴ) / 2, which must be positive definite.
NDArray cholesky(const NDArray& a);
/// With partial pivoting.
LuResult lu(const NDArray& a);
/// The diagonal of r is real and not negative.
QrResult qr(const NDArray& a, const FactorOptions& options = {});
/// u · diag(s) · vh = a, with s in falling order.
SvdResult svd(const NDArray& a, const FactorOptions& options = {});
/// Of (a + aᴴ) / 2.
EighResult eigh(const NDArray& a);

/// The Moore-Penrose inverse.
NDArray pinv(const NDArray& a, const RankOptions& options = {});
/// Of the x that minimise |a · x - b|, the one of least norm.
NDArray lstsq(const NDArray& a, const NDArray& b, const RankOptions& options = {});

NDArray matrix_exp(const NDArray& a);
NDArray matrix_norm(const NDArray& a, MatrixNorm norm = MatrixNorm::frobenius);
/// The sum of each matrix's diagonal.
NDArray trace(const NDArray& a);

}  // namespace ndtape::linalg
