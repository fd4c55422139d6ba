#pragma once

// Least squares and pseudo-inverses. They jump where the rank changes, so their gradients are those at a constant rank.

#include <cstdint>
#include <optional>

#include "ndtape/ops/powers.hpp"
#include "ndtape/ops/spectral.hpp"

namespace ndtape {

namespace detail::ops {

/// The matrix that is left once a given rtol has dropped singular values, which need not be small.
class Truncation {
 public:
  Truncation(const NDArray& a, std::optional<double> rtol, bool scales_columns) : kept(a) {
    if (!rtol) return;
    const NDArray wide = in_double(a), lengths = norm2(wide, -2, {.keepdims = true});
    scaled_ = scales_columns;
    lengths_ = scaled_ ? where(lengths > 0, lengths, 1) : ones_like(lengths);
    unit_ = wide / lengths_;
    const NDArray values = linalg::svd(stop_gradient(unit_)).s;
    keeps_ = values > values(ellipsis, range(0, 1)) * *rtol;
    drops_ = per_matrix(any(~keeps_, -1));
    // Where nothing is dropped, a matrix of distinct values stands in, so that svd refuses no higher derivative.
    const std::int64_t n = a.shape()[-1];
    factors_ =
        linalg::svd(where(drops_, unit_, eye(a.shape()[-2], {.columns = n, .dtype = wide.dtype()}) * arange(1, n + 1)));
    dropped_ = matmul(factors_.u * as_row(where(keeps_, 0, factors_.s)), factors_.vh);
    kept = in_dtype(wide - where(drops_, dropped_ * lengths_, 0), a.dtype());
  }

  /// The matrix's gradient, from that of `kept`.
  NDArray pull_back(const NDArray& g) const {
    if (!drops_.defined()) return g;
    const auto& [u, s, vh] = factors_;
    const NDArray scaled = g * lengths_, kept_u = where(as_row(keeps_), u, 0),
                  kept_vh = where(as_column(keeps_), vh, 0);
    const NDArray beside = scaled - matmul(kept_u, matmul(adjoint(kept_u), scaled));
    const NDArray outside = beside - matmul(matmul(beside, adjoint(kept_vh)), kept_vh);
    // Kept and dropped vectors turn into each other, the more so the nearer their values are.
    const NDArray pairs = as_column(keeps_) & as_row(~keeps_);
    const NDArray one_way = where(pairs, as_row(s) / as_column(where(keeps_, s, 1)), 0),
                  ratio = one_way + adjoint(one_way);
    const NDArray core = matmul(matmul(adjoint(u), scaled), adjoint(vh));
    NDArray change = matmul(matmul(u, ratio * (ratio * core + adjoint(core)) / (1 - square(ratio))), vh) - outside;
    if (scaled_)
      change = change - unit_ * real(sum(conj(change) * unit_ + conj(scaled) * dropped_, -2, {.keepdims = true}));
    return g + where(drops_, change / lengths_, 0);
  }

  NDArray kept;

 private:
  bool scaled_ = false;
  NDArray lengths_, unit_, keeps_, drops_, dropped_;
  linalg::SvdResult factors_;
};

/// Drops the terms of a gradient that are 0 at full rank, whose rounding errors a bad condition would magnify.
class NumericalRank {
 public:
  NumericalRank(const NDArray& a, const NDArray& inverse)
      : rank_(per_matrix(round(real(sum(a * swapaxes(inverse, -2, -1), {-2, -1}))))) {}
  NDArray unless_it_is(std::int64_t full, const NDArray& term) const { return where(rank_ == full, 0, term); }

 private:
  NDArray rank_;
};

/// A constant to move between the factors of a product, which keeps the square of an inverse in range.
inline NDArray balancing_scale(const NDArray& x) {
  const NDArray size = per_matrix(normmax(stop_gradient(x), {-2, -1}));
  return where(size > 0, size, 1);
}

template <bool LikeLstsq> struct PseudoInverse : OnInexact {
  static constexpr std::string_view name = LikeLstsq ? "pseudo_inverse" : "pinv";
  static constexpr bool batches_leading_axes = true;
  using Params = RankParams;
  static Shape shape(Inputs in, const Params& p) {
    p.check();
    const MatrixShape a(in[0]);
    return a.with({a.columns, a.rows});
  }
  /// For a tall matrix, no product here is larger than it.
  static NDArray of_tall(const NDArray& g, const NDArray& a, const NDArray& x) {
    const NumericalRank rank(a, x);
    const NDArray xh = adjoint(x), gh = adjoint(g), inner = matmul(x, gh), size = balancing_scale(x);
    const NDArray by_residual = matmul((gh - matmul(a, inner)) * size, matmul(x / size, xh));
    const NDArray unseen = rank.unless_it_is(a.shape()[-1], inner - matmul(inner, matmul(x, a)));
    return rank.unless_it_is(a.shape()[-2], by_residual) + matmul(xh, unseen - matmul(g, xh));
  }
  static NDArray gradient(const NDArray& g, Input<0> given, Output x, const Params& p) {
    if (g.size() == 0) return {};
    const Truncation truncation(given, p.rtol, LikeLstsq);
    const NDArray& a = truncation.kept;
    return truncation.pull_back(a.shape()[-2] >= a.shape()[-1] ? of_tall(g, a, x)
                                                               : adjoint(of_tall(adjoint(g), adjoint(a), adjoint(x))));
  }
};

struct Lstsq : OnInexact {
  static constexpr std::string_view name = "lstsq";
  static constexpr Arity arity{2};
  using Params = RankParams;
  static Shape shape(Inputs in, const Params& p) {
    p.check();
    return solution_shape(MatrixShape(in[0]), in[1]);
  }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  static void gradients(Backward& backward, const Params& p) {
    if (backward.input(0).size() == 0 || backward.input(1).size() == 0) return;
    const bool vector = backward.input(1).rank() == 1;
    const auto matrices = [&](const NDArray& y) { return vector ? as_column(y) : y; };
    const NDArray inverse = apply_with<PseudoInverse<true>>(p, backward.input(0));
    const NDArray g = matrices(backward.upstream(0)), by_b = matmul(adjoint(inverse), g);
    if (backward.needs(0)) {
      const Truncation truncation(backward.input(0), p.rtol, true);
      const NDArray &a = truncation.kept, x = matrices(backward.output(0));
      const NumericalRank rank(a, inverse);
      const NDArray b = matrices(backward.input(1)), size = balancing_scale(b);
      const NDArray by_residual = matmul((b - matmul(a, x)) / size, adjoint(matmul(inverse, by_b * size)));
      const NDArray by_null_space = matmul(matmul(adjoint(inverse), x), adjoint(g) - matmul(adjoint(by_b), a));
      backward.add(0, truncation.pull_back(rank.unless_it_is(a.shape()[-2], by_residual) +
                                           rank.unless_it_is(a.shape()[-1], by_null_space) - matmul(by_b, adjoint(x))));
    }
    backward.add(1, vector ? squeeze(by_b, -1) : by_b);
  }
  static Arrays batch(const Batch& b, const Params& p) { return solve_each(b, &p); }
};

using LeastSquaresOps = OpList<PseudoInverse<true>, PseudoInverse<false>, Lstsq>;

}  // namespace detail::ops

namespace linalg {

/// The Moore-Penrose inverse.
inline NDArray pinv(const NDArray& a, const RankOptions& options = {}) {
  return detail::apply_with<detail::ops::PseudoInverse<false>>({options}, a);
}

/// Of the x that minimise |a · x - b|, the one of least norm.
inline NDArray lstsq(const NDArray& a, const NDArray& b, const RankOptions& options = {}) {
  return detail::apply_with<detail::ops::Lstsq>({options}, a, b);
}

}  // namespace linalg
}  // namespace ndtape
