#pragma once

// Factorisations that give NaN for the matrices of a batch that they would refuse. Those get no gradient, and the
// others get their own. They are defined in src/backends/table_matrices.cpp.

#include <cstdint>

#include "ndtape/ops/spectral.hpp"

namespace ndtape::linalg {

enum class Failure : std::uint8_t { error, nan };

struct FailureOptions {
  Failure on_failure = Failure::error;
};

/// These fail for a matrix that is not positive definite, or is singular. With `Failure::nan` they take twice as long.
NDArray cholesky(const NDArray& a, const FailureOptions& options);
NDArray solve(const NDArray& a, const NDArray& b, const FailureOptions& options);
NDArray inv(const NDArray& a, const FailureOptions& options);

/// These fail for a matrix that holds NaN or an infinity.
LuResult lu(const NDArray& a, const FailureOptions& options);
QrResult qr(const NDArray& a, const FactorOptions& factors, const FailureOptions& options);
SvdResult svd(const NDArray& a, const FactorOptions& factors, const FailureOptions& options);
EighResult eigh(const NDArray& a, const FailureOptions& options);

}  // namespace ndtape::linalg
