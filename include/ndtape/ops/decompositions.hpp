#pragma once

// Triangular factors of matrices. Where a factor is not a function of the matrix, asking for its gradient is an error.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "ndtape/ops/linear_systems.hpp"
#include "ndtape/ops/require.hpp"
#include "ndtape/ops/sorting.hpp"
#include "ndtape/ops/statistics.hpp"

namespace ndtape {

namespace linalg {

/// Row i of lower · upper is row `rows[i]` of the matrix, and `lower` has ones on its diagonal.
struct LuResult {
  NDArray rows, lower, upper;
};

struct QrResult {
  NDArray q, r;
};

}  // namespace linalg

namespace detail::ops {

/// b · upper⁻ᴴ.
inline NDArray over_adjoint(const NDArray& b, const NDArray& upper) {
  return adjoint(linalg::solve_triangular(upper, adjoint(b), {.upper = true}));
}

struct Cholesky : OnSquareMatrices {
  static constexpr std::string_view name = "cholesky";
  static NDArray gradient(const NDArray& g, Output lower) {
    const NDArray regular = real(diagonal_of(lower)) > norm2(lower, -1) * std::sqrt(4 * double_epsilon);
    const NDArray upper =
        adjoint(provided(regular, "a matrix that is singular but for rounding has no gradient", lower));
    return hermitian_part(
        over_adjoint(linalg::solve_triangular(upper, lower_half(matmul(upper, g)), {.upper = true}), upper));
  }
};

template <class Self, std::size_t Count> struct Factors : OnInexact {
  static constexpr bool any_rank = true;
  static constexpr Saves saves{.outputs = true};
  static constexpr bool batches_leading_axes = true;
  template <class P> static std::vector<Shape> shapes_of(Inputs in, const P& p) {
    return in[0].rank() < 0 ? std::vector(Count, Shape::unknown()) : Self::factor_shapes(in[0], p);
  }
};

struct Lu : Factors<Lu, 3> {
  static constexpr std::string_view name = "lu";
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? DType::int64 : dtype; }
  static std::vector<Shape> factor_shapes(const NDArray& x, const Params&) {
    const MatrixShape a(x);
    return {a.with({a.rows}), a.with({a.rows, a.least()}), a.with({a.least(), a.columns})};
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) { return shapes_of(in, p); }
  /// A square block decides both factors. What lies below or beside it follows from one of them.
  static void gradients(Backward& backward, const Params&) {
    const NDArray &lower = backward.output(1), &upper = backward.output(2);
    const NDArray by_lower = upstream_or_zeros(backward, 1), by_upper = upstream_or_zeros(backward, 2);
    const std::int64_t k = lower.shape()[-1];
    const NDArray lh = adjoint(row_range(lower, 0, k)), square = column_range(upper, 0, k);
    // No multiplier comes from a pivot in the last row.
    const NDArray regular = abs(diagonal_of(square)) > sum(abs(lh * square), -2) * (8 * epsilon(upper.dtype()));
    const NDArray u = provided(regular | (arange(k) == lower.shape()[-2] - 1),
                               "the factors have no gradient where a pivot is 0 but for rounding", square);
    const auto under_lh = [&](const NDArray& b) {
      return linalg::solve_triangular(lh, b, {.upper = true, .unit_diagonal = true});
    };
    const NDArray beside = under_lh(column_range(by_upper, k)), below = over_adjoint(row_range(by_lower, k), u);
    const NDArray by_l = row_range(by_lower, 0, k) - matmul(beside, adjoint(column_range(upper, k)));
    const NDArray by_u = column_range(by_upper, 0, k) - matmul(adjoint(row_range(lower, k)), below);
    const NDArray block = over_adjoint(under_lh(tril(matmul(lh, by_l), -1) + triu(matmul(by_u, adjoint(u)))), u);
    const NDArray g = lower.shape()[-2] > k ? concat({block, below}, -2) : concat({block, beside}, -1);
    backward.add(0, take_along_axis(g, as_column(argsort(backward.output(0))), -2));
  }
};

/// The gradient of the first `k` columns of a factor, provided that the others have none.
inline NDArray of_leading_columns(const NDArray& g, std::int64_t k) {
  if (g.shape()[-1] == k) return g;
  return provided(column_range(g, k) == 0, "the extra vectors of a full factor are arbitrary, and have no gradient",
                  column_range(g, 0, k));
}

/// The triangular factor, provided that the columns which it comes from are independent, whatever their units.
inline NDArray of_independent_columns(const NDArray& r, std::int64_t height) {
  if (r.size() == 0) return r;
  constexpr std::string_view dependent =
      "the factors of a matrix without full rank are arbitrary, and have no gradient";
  const double noise = 4 * (epsilon(r.dtype()) + std::sqrt(static_cast<double>(height)) * double_epsilon);
  const NDArray fixed = stop_gradient(r), lengths = norm2(fixed, -2);
  const NDArray scaled = provided(abs(diagonal_of(fixed)) > lengths * noise, dependent, fixed / as_row(lengths));
  return provided(abs(linalg::solve_triangular(scaled, eye(r.shape()[-1], r.dtype()), {.upper = true})) < 1 / noise,
                  dependent, r);
}

struct Qr : Factors<Qr, 2> {
  static constexpr std::string_view name = "qr";
  using Params = FactorParams;
  static std::vector<Shape> factor_shapes(const NDArray& x, const Params& p) {
    const MatrixShape a(x);
    const std::int64_t k = p.full ? a.rows : a.least();
    return {a.with({a.rows, k}), a.with({k, a.columns})};
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) { return shapes_of(in, p); }
  static void gradients(Backward& backward, const Params&) {
    const Shape shape = backward.layout(0).shape;
    const std::int64_t k = std::min(shape[-2], shape[-1]);
    const NDArray q = column_range(backward.output(0), 0, k), whole_r = row_range(backward.output(1), 0, k),
                  r = of_independent_columns(column_range(whole_r, 0, k), shape[-2]);
    const NDArray by_r = row_range(upstream_or_zeros(backward, 1), 0, k);
    const NDArray by_q = of_leading_columns(upstream_or_zeros(backward, 0), k) +
                         matmul(q, matmul(column_range(whole_r, k), adjoint(column_range(by_r, k))));
    const NDArray m = lower_half(matmul(r, adjoint(column_range(by_r, 0, k))) - matmul(adjoint(by_q), q));
    backward.add(0, concat({over_adjoint(by_q + matmul(q, m + adjoint(m)), r), matmul(q, column_range(by_r, k))}, -1));
  }
};

using DecompositionOps = OpList<Cholesky, Lu, Qr>;

inline NDArray cholesky_or_throw(const NDArray& a) { return apply<Cholesky>(a); }
NDArray cholesky_or_nan(const NDArray& a);
inline linalg::LuResult lu_or_throw(const NDArray& a) {
  const std::vector<NDArray> y = apply_all<Lu>({}, a);
  return {y[0], y[1], y[2]};
}
linalg::LuResult lu_or_nan(const NDArray& a);

}  // namespace detail::ops

namespace linalg {

/// `cholesky(a, FailureOptions = {})`: the lower triangular L for which L · Lᴴ = (a + aᴴ) / 2. It fails unless that is
/// positive definite.
inline constexpr detail::ops::Fallible cholesky{detail::ops::cholesky_or_throw, detail::ops::cholesky_or_nan};

/// The x for which lower · lowerᴴ · x = b, where `lower` comes from `cholesky`.
NDArray cho_solve(const NDArray& lower, const NDArray& b);

/// `lu(a, FailureOptions = {})`: an LuResult, with partial pivoting. It fails for a matrix that is not finite.
inline constexpr detail::ops::Fallible lu{detail::ops::lu_or_throw, detail::ops::lu_or_nan};

/// The diagonal of r is real and not negative. It fails for a matrix that is not finite.
inline QrResult qr(const NDArray& a, const FactorOptions& options = {}) {
  const std::vector<NDArray> y = detail::ops::apply_all<detail::ops::Qr>({options}, a);
  return {y[0], y[1]};
}
QrResult qr(const NDArray& a, const FactorOptions& factors, const FailureOptions& options);

}  // namespace linalg
}  // namespace ndtape
