#pragma once

#include <cstdint>

#include "ndtape/ops/powers.hpp"
#include "ndtape/ops/spectral.hpp"

namespace ndtape {

namespace linalg {

enum class MatrixNorm : std::uint8_t { frobenius, nuclear, spectral, one, infinity };

}  // namespace linalg

namespace detail::ops {

struct NormOfMatrix : OnInexact {
  static constexpr std::string_view name = "matrix_norm";
  struct Params {
    linalg::MatrixNorm norm = linalg::MatrixNorm::frobenius;
    void fields(Fields& field) {
      static constexpr std::string_view names[] = {"frobenius", "nuclear", "spectral", "one", "infinity"};
      field.choice("norm", norm, names);
    }
  };
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static Shape shape(Inputs in, const Params&) { return MatrixShape(in[0]).batch; }
  static NDArray compose(Inputs in, const Params& p) {
    if (p.norm == linalg::MatrixNorm::frobenius || in[0].size() == 0) return norm2(in[0], {-2, -1});
    if (p.norm == linalg::MatrixNorm::one || p.norm == linalg::MatrixNorm::infinity)
      return max(norm1(in[0], p.norm == linalg::MatrixNorm::one ? -2 : -1), -1);
    // At a kink these follow `abs` and `max`: a value of 0 has no gradient, and tied ones share theirs.
    const NDArray s = linalg::svd(in[0]).s, largest = stop_gradient(max(s, -1, {.keepdims = true}));
    const NDArray noise = largest * (16 * static_cast<double>(s.shape()[-1]) * epsilon(DType::float64));
    if (p.norm == linalg::MatrixNorm::nuclear) return sum(where(s > noise, s, stop_gradient(s)), -1);
    const NDArray tied = (s >= largest - noise) & (s > 0);
    return squeeze(largest, -1) +
           sum(where(tied, s - stop_gradient(s), 0), -1) / maximum(sum(tied, -1), 1).astype(s.dtype());
  }
};

struct MatrixExp : OnSquareMatrices {
  static constexpr std::string_view name = "matrix_exp";
  /// It is the corner of the exponential of [[aᴴ, g], [0, aᴴ]], in which g is scaled so as not to cause halvings.
  static NDArray gradient(const NDArray& g, Input<0> a) {
    const std::int64_t n = g.shape()[-1];
    const NDArray size = per_matrix(apply_with<NormOfMatrix>({linalg::MatrixNorm::one}, g));
    const NDArray scale = pow(2, round(log2(where(size > 0, size, 1)))), ah = adjoint(a);
    const NDArray blocks = concat({concat({ah, g / scale}, -1), concat({zeros_like(ah), ah}, -1)}, -2);
    return apply<MatrixExp>(blocks)(ellipsis, range(0, n), range(n, none)) * scale;
  }
};

struct Trace : Definition {
  static constexpr std::string_view name = "trace";
  static DType result_type(DType dtype) { return total_type(dtype); }
  static Shape shape(Inputs in, const Params&) { return MatrixShape(in[0]).batch; }
  static NDArray compose(Inputs in, const Params&) { return sum(diagonal(in[0], {0, -2, -1}), -1); }
};

using MatrixFunctionOps = OpList<NormOfMatrix, MatrixExp, Trace>;

}  // namespace detail::ops

namespace linalg {

inline NDArray matrix_exp(const NDArray& a) { return detail::apply<detail::ops::MatrixExp>(a); }
inline NDArray matrix_norm(const NDArray& a, MatrixNorm norm = MatrixNorm::frobenius) {
  return detail::apply_with<detail::ops::NormOfMatrix>({norm}, a);
}

/// The sum of each matrix's diagonal.
inline NDArray trace(const NDArray& a) { return detail::apply<detail::ops::Trace>(a); }

}  // namespace linalg
}  // namespace ndtape
