#pragma once

// Triangles and diagonals of matrices.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/shape_rules.hpp"

namespace ndtape {

namespace detail::ops {

struct OnDiagonal : Definition {
  struct Params {
    std::int64_t offset = 0;
    void fields(Fields& field) { field("offset", offset); }
  };
};

template <bool Upper> struct Triangle : OnDiagonal {
  static constexpr std::string_view name = Upper ? "triu" : "tril";
  static Shape shape(Inputs in, const Params&) {
    if (in[0].rank() < 2) refuse("an array of {} holds no matrix", in[0].shape());
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    if (in[0].size() == 0) return in[0].copy();
    const std::int64_t rows = in[0].shape()[-2], offset = std::clamp(p.offset, -rows, in[0].shape()[-1]);
    const NDArray columns = arange(in[0].shape()[-1]), edges = expand_dims(arange(offset, offset + rows), 1);
    return where(Upper ? columns >= edges : columns <= edges, in[0], false);
  }
};

struct DiagEmbed : OnDiagonal {
  static constexpr std::string_view name = "diag_embed";
  static Shape shape(Inputs in, const Params& p) {
    if (in[0].rank() < 1) refuse("an array of rank 0 holds no vector");
    const std::int64_t n = in[0].shape()[-1];
    const std::int64_t side = n == unknown_size ? n : checked_sum(n, std::abs(std::max(p.offset, -INT64_MAX)));
    return joined(with_size(in[0].shape(), -1, side), {side});
  }
  static NDArray compose(Inputs in, const Params& p) {
    NDArray y = zeros(shape(in, p), in[0].dtype());
    diagonal(y, {p.offset, -2, -1}).assign(in[0]);
    return y;
  }
};

struct Diag : OnDiagonal {
  static constexpr std::string_view name = "diag";
  static Shape shape(Inputs in, const Params& p) {
    if (in[0].rank() == 1) return DiagEmbed::shape(in, p);
    if (in[0].rank() != 2) refuse("an array of {} is neither a vector nor a matrix", in[0].shape());
    Layout layout = raw(in[0]);
    Diagonal::view(layout, {{p.offset}});
    return layout.shape;
  }
  static NDArray compose(Inputs in, const Params& p) {
    return in[0].rank() == 1 ? DiagEmbed::compose(in, p) : diagonal(in[0], {p.offset}).copy();
  }
};

using DiagonalOps = OpList<Triangle<false>, Triangle<true>, DiagEmbed, Diag>;

}  // namespace detail::ops

/// Each matrix with zeros above, or below, a diagonal. A positive offset lies above the main one.
inline NDArray tril(const NDArray& x, std::int64_t offset = 0) {
  return detail::apply_with<detail::ops::Triangle<false>>({offset}, x);
}
inline NDArray triu(const NDArray& x, std::int64_t offset = 0) {
  return detail::apply_with<detail::ops::Triangle<true>>({offset}, x);
}

/// A matrix with a vector on its diagonal, or a copy of a matrix's diagonal.
inline NDArray diag(const NDArray& x, std::int64_t offset = 0) {
  return detail::apply_with<detail::ops::Diag>({offset}, x);
}

/// For each vector along the last axis, a square matrix with it on a diagonal.
inline NDArray diag_embed(const NDArray& x, std::int64_t offset = 0) {
  return detail::apply_with<detail::ops::DiagEmbed>({offset}, x);
}

}  // namespace ndtape
