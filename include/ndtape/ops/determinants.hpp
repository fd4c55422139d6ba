#pragma once

#include <vector>

#include "ndtape/ops/matrix_functions.hpp"

namespace ndtape {

namespace linalg {

struct SlogdetResult {
  NDArray sign, log_abs;
};

}  // namespace linalg

namespace detail::ops {

inline NDArray adjugate(const NDArray& a);

/// The derivative of a's adjugate in a direction e.
struct AdjugateDerivative : OnInexact {
  static constexpr std::string_view name = "adjugate_derivative";
  static constexpr Arity arity{2};
  static constexpr bool batches_leading_axes = true;
  static Shape shape(Inputs in, const Params& p) {
    return agreed_shape("matrices", OnSquareMatrices::shape(in, p), "directions", in[1].shape());
  }
  /// This formula loses the square of the condition number.
  static NDArray gradient(const NDArray& g, Input<0> given, Input<1> e) {
    if (g.shape()[-1] < 3) return {};
    const NDArray a = in_double(given), s = linalg::svd(stop_gradient(a)).s;
    const NDArray regular =
        provided(min(s, -1) > max(s, -1) * 1e-5, "det has no accurate third derivative so near a singular matrix", a);
    const NDArray x = linalg::inv(regular), xe = matmul(x, e), xg = matmul(x, adjoint(g)), both = matmul(xe, xg);
    const NDArray of_e = per_matrix(linalg::trace(xe)), of_g = per_matrix(linalg::trace(xg));
    const NDArray core = (of_e * of_g - per_matrix(linalg::trace(both))) * eye(x.shape()[-1], x.dtype()) - of_e * xg -
                         of_g * xe + both + matmul(xg, xe);
    return adjoint(matmul(core, adjugate(regular)));
  }
  static NDArray gradient1(const NDArray& g, Input<0> a) { return adjoint(apply<AdjugateDerivative>(*a, adjoint(g))); }
};

/// det(a) · inv(a), which a singular matrix has too. It is the derivative of det.
struct Adjugate : OnSquareMatrices {
  static constexpr std::string_view name = "adjugate";
  static NDArray gradient(const NDArray& g, Input<0> a) { return AdjugateDerivative::gradient1(g, a); }
};

inline NDArray adjugate(const NDArray& a) { return apply<Adjugate>(a); }

struct Det : OnInexact {
  static constexpr std::string_view name = "det";
  static constexpr bool batches_leading_axes = true;
  static Shape shape(Inputs in, const Params&) { return MatrixShape::square(in[0]).batch; }
  static NDArray gradient(const NDArray& g, Input<0> a) { return per_matrix(g) * adjoint(adjugate(a)); }
};

struct Slogdet : OnInexact {
  static constexpr std::string_view name = "slogdet";
  static constexpr bool any_rank = true;
  static constexpr bool batches_leading_axes = true;
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? dtype : real_dtype(dtype); }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    return {2, in[0].rank() < 0 ? Shape::unknown() : Det::shape(in, p)};
  }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  static void gradients(Backward& backward, const Params&) {
    const NDArray& sign = backward.output(0);
    NDArray g = upstream_or_zeros(backward, 1);
    if (is_complex(sign.dtype())) g = complex(g, imag(conj(sign) * upstream_or_zeros(backward, 0)));
    backward.add(0, per_matrix(g) * adjoint(linalg::inv(in_double(backward.input(0)))));
  }
};

using DeterminantOps = OpList<Adjugate, AdjugateDerivative, Det, Slogdet>;

}  // namespace detail::ops

namespace linalg {

inline NDArray det(const NDArray& a) { return detail::apply<detail::ops::Det>(a); }
inline SlogdetResult slogdet(const NDArray& a) {
  const std::vector<NDArray> y = detail::ops::apply_all<detail::ops::Slogdet>({}, a);
  return {y[0], y[1]};
}

}  // namespace linalg
}  // namespace ndtape
