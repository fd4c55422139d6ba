// Solvers and functions of matrices.

#include <cmath>

#include "kernels/reference/kernels.hpp"
#include "ndtape/ops/accumulations.hpp"
#include "ops/matrices.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using namespace linalg;

/// The shape of x in a · x = b.
Shape solution_shape(const MatrixShape& a, const NDArray& b) {
  if (b.rank() == 0 || !sizes_agree(b.shape()[b.rank() == 1 ? 0 : -2], a.rows))
    refuse("a right-hand side of {} does not fit matrices of {} rows", b.shape(), a.rows);
  if (b.rank() == 1) return a.with({a.columns});
  return joined(broadcast_shapes(a.batch, MatrixShape(b).batch), {a.columns, b.shape()[-1]});
}

struct Solver : OnInexact {
  static constexpr Arity arity{2};
  template <class P> static Shape shape(Inputs in, const P&) {
    return solution_shape(MatrixShape::square(in[0]), in[1]);
  }
  static constexpr Saves saves{.inputs = InputSet::only(0), .outputs = true};

  /// From a solver for the adjoint system, and the part of a matrix that the op reads.
  template <class Solve, class Part>
  static void add_gradients(Backward& backward, const Solve& solve, const Part& part) {
    const bool vector = backward.layout(1).shape.rank() == 1;
    const auto matrices = [&](const NDArray& x) { return vector ? as_column(x) : x; };
    const NDArray g = solve(adjoint(backward.input(0)), matrices(backward.upstream(0)));
    if (backward.needs(0)) backward.add(0, part(-matmul(g, adjoint(matrices(backward.output(0))))));
    backward.add(1, vector ? squeeze(g, -1) : g);
  }
};

struct Solve : Solver {
  static constexpr std::string_view name = "solve";
  static void gradients(Backward& backward, const Params&) {
    add_gradients(backward, solve, [](const NDArray& g) { return g; });
  }
};

struct SolveTriangular : Solver {
  static constexpr std::string_view name = "solve_triangular";
  using Params = TriangularParams;
  static void gradients(Backward& backward, const Params& p) {
    const int skipped = p.unit_diagonal ? 1 : 0;
    add_gradients(
        backward,
        [&](const NDArray& a, const NDArray& b) {
          return solve_triangular(a, b, {!p.upper, p.unit_diagonal});
        },
        [&](const NDArray& g) { return p.upper ? triu(g, skipped) : tril(g, -skipped); });
  }
};

struct Inv : OnSquareMatrices {
  static constexpr std::string_view name = "inv";
  static NDArray compose(Inputs in, const Params&) { return solve(in[0], eye(in[0].shape()[-1], in[0].dtype())); }
};

/// det(a) · inv(a), which a singular matrix has too. It is the derivative of det.
struct Adjugate : OnSquareMatrices {
  static constexpr std::string_view name = "adjugate";
  static Arrays if_invertible(const Arrays& a) { return {per_matrix(det(a[0])) * inv(a[0])}; }
  static Arrays compute(Inputs in) {
    try {
      if (!any(det(in[0]) == 0)) return if_invertible({in[0]});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // What is nearly singular goes the other way too.
    }
    const auto [u, s, vh] = svd(in[0]);
    const NDArray others = cumprod(s, -1, {.exclusive = true}) * cumprod(s, -1, {.exclusive = true, .reverse = true});
    return {per_matrix(det(u) * det(vh)) * matmul(adjoint(vh) * as_row(others), adjoint(u))};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params&) { gradients_of_equivalent(backward, &if_invertible); }
};

struct Det : OnInexact {
  static constexpr std::string_view name = "det";
  static Shape shape(Inputs in, const Params&) { return MatrixShape::square(in[0]).batch; }
  static NDArray gradient(const NDArray& g, Input<0> a) { return per_matrix(g) * adjoint(apply<Adjugate>(a)); }
};

struct Slogdet : OnInexact {
  static constexpr std::string_view name = "slogdet";
  static constexpr bool any_rank = true;
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? dtype : real_dtype(dtype); }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    return {2, in[0].rank() < 0 ? Shape::unknown() : Det::shape(in, p)};
  }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  static void gradients(Backward& backward, const Params&) {
    const NDArray& sign = backward.output(0);
    NDArray g = upstream_or_zeros(backward, 1);
    if (is_complex(sign.dtype())) g = complex(g, imag(conj(sign) * upstream_or_zeros(backward, 0)));
    backward.add(0, per_matrix(g) * adjoint(inv(backward.input(0))));
  }
};

NDArray truncated_inverse(const NDArray& a, double rtol) {
  const auto [u, s, vh] = svd(a);
  const NDArray kept = s > s(ellipsis, range(0, 1)) * rtol;
  return matmul(adjoint(vh) * as_row(where(kept, 1 / where(kept, s, 1), 0)), adjoint(u));
}

/// With the default cut, which drops only what is 0 but for rounding. Its gradient is that among matrices of one rank.
struct PseudoInverse : OnInexact {
  static constexpr std::string_view name = "pseudo_inverse";
  static Shape shape(Inputs in, const Params&) {
    const MatrixShape a(in[0]);
    return a.with({a.columns, a.rows});
  }
  static Arrays compute(Inputs in) {
    const auto size = static_cast<double>(std::max(in[0].shape()[-2], in[0].shape()[-1]));
    return {
        truncated_inverse(in[0].astype(promote_types(in[0].dtype(), DType::float64)), size * epsilon(in[0].dtype()))};
  }
  /// For a tall matrix, no product here is larger than it.
  static NDArray of_tall(const NDArray& g, const NDArray& a, const NDArray& x) {
    const NDArray xh = adjoint(x), gh = adjoint(g), inner = matmul(x, gh);
    return matmul(gh - matmul(a, inner), matmul(x, xh)) +
           matmul(xh, inner - matmul(inner, matmul(x, a)) - matmul(g, xh));
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Output x) {
    return a->shape()[-2] >= a->shape()[-1] ? of_tall(g, a, x) : adjoint(of_tall(adjoint(g), adjoint(a), adjoint(x)));
  }
};

struct RankParams : RankOptions {
  void fields(Fields& field) { field("rtol", rtol); }
  void check() const {
    if (rtol && !(*rtol >= 0)) refuse("rtol is {}, and must be 0 or more", *rtol);
  }
};

struct Pinv : OnInexact {
  static constexpr std::string_view name = "pinv";
  using Params = RankParams;
  static Shape shape(Inputs in, const Params& p) {
    p.check();
    return PseudoInverse::shape(in, {});
  }
  static NDArray compose(Inputs in, const Params& p) {
    return p.rtol ? truncated_inverse(in[0], *p.rtol) : apply<PseudoInverse>(in[0]);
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
  static NDArray compose(Inputs in, const Params& p) { return matmul(Pinv::compose(in, p), in[1]); }
};

struct MatrixExp : OnSquareMatrices {
  static constexpr std::string_view name = "matrix_exp";
  /// Each matrix is halved until its norm is at most 4, where Padé's approximant of degree 13 is exact to rounding.
  static Arrays compute(Inputs in) {
    constexpr int degree = 13;
    const NDArray a = in[0].astype(promote_types(in[0].dtype(), DType::float64));
    const NDArray norm = per_matrix(matrix_norm(a, MatrixNorm::one));
    if (!all(isfinite(norm))) refuse("a matrix holds NaN or an infinity");
    const NDArray halvings = ceil(log2(maximum(norm / 4, 1))), x = a * pow(2, -halvings), x2 = matmul(x, x);
    NDArray power = eye(a.shape()[-1], a.dtype()), parts[] = {zeros_like(x), zeros_like(x)};
    double coefficient = 1;
    for (int k = 0; k <= degree; ++k) {
      if (k > 0 && k % 2 == 0) power = k == 2 ? x2 : matmul(power, x2);
      parts[k % 2] += power * coefficient;
      coefficient *= (degree - k) / ((2.0 * degree - k) * (k + 1));
    }
    const NDArray odd = matmul(x, parts[1]);
    NDArray y = solve(parts[0] - odd, parts[0] + odd);
    for (int done = 0, most = max(halvings).item<int>(); done < most; ++done)
      y = where(halvings > done, matmul(y, y), y);
    return {y};
  }
  /// It is the corner of the exponential of [[aᴴ, g], [0, aᴴ]], in which g is scaled so as not to cause halvings.
  static NDArray gradient(const NDArray& g, Input<0> a) {
    const int64_t n = g.shape()[-1];
    const NDArray size = per_matrix(matrix_norm(g, MatrixNorm::one));
    const NDArray scale = pow(2, round(log2(where(size > 0, size, 1)))), ah = adjoint(a);
    const NDArray blocks = concat({concat({ah, g / scale}, -1), concat({zeros_like(ah), ah}, -1)}, -2);
    return matrix_exp(blocks)(ellipsis, range(0, n), range(n, none)) * scale;
  }
};

struct NormOfMatrix : OnInexact {
  static constexpr std::string_view name = "matrix_norm";
  struct Params {
    MatrixNorm norm = MatrixNorm::frobenius;
    void fields(Fields& field) {
      static constexpr std::string_view names[] = {"frobenius", "nuclear", "spectral", "one", "infinity"};
      field.choice("norm", norm, names);
    }
  };
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static Shape shape(Inputs in, const Params&) { return MatrixShape(in[0]).batch; }
  static NDArray compose(Inputs in, const Params& p) {
    if (p.norm == MatrixNorm::frobenius || in[0].size() == 0) return norm2(in[0], {-2, -1});
    if (p.norm == MatrixNorm::nuclear) return sum(svd(in[0]).s, -1);
    return max(p.norm == MatrixNorm::spectral ? svd(in[0]).s : norm1(in[0], p.norm == MatrixNorm::one ? -2 : -1), -1);
  }
};

struct Trace : Definition {
  static constexpr std::string_view name = "trace";
  static DType result_type(DType dtype) { return total_type(dtype); }
  static Shape shape(Inputs in, const Params&) { return MatrixShape(in[0]).batch; }
  static NDArray compose(Inputs in, const Params&) { return sum(diagonal(in[0], {0, -2, -1}), -1); }
};

template <class Def> void add_computed_kernel(const OpTable& table) {
  reference::add_untyped_kernel(table, Def::name, inexact_types,
                                [](const KernelCall& call) { compute_with_ops(call, &Def::compute); });
}

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_linalg_ops(OpTable& table) {
  add_family(table, OpList<Solve, SolveTriangular, Inv, Adjugate, Det, Slogdet, PseudoInverse, Pinv, Lstsq, MatrixExp,
                           NormOfMatrix, Trace>{});
  add_decomposition_ops(table);
  reference::add_linalg(table);
  add_computed_kernel<Adjugate>(table);
  add_computed_kernel<PseudoInverse>(table);
  add_computed_kernel<MatrixExp>(table);
}

namespace linalg {

NDArray solve(const NDArray& a, const NDArray& b) { return detail::apply<Solve>(a, b); }

NDArray solve_triangular(const NDArray& a, const NDArray& b, const TriangularOptions& options) {
  return apply_with<SolveTriangular>({options}, a, b);
}

NDArray inv(const NDArray& a) { return detail::apply<Inv>(a); }
NDArray det(const NDArray& a) { return detail::apply<Det>(a); }

SlogdetResult slogdet(const NDArray& a) {
  const Arrays y = apply_all<Slogdet>({}, a);
  return {y[0], y[1]};
}

NDArray pinv(const NDArray& a, const RankOptions& options) { return apply_with<Pinv>({options}, a); }

NDArray lstsq(const NDArray& a, const NDArray& b, const RankOptions& options) {
  return apply_with<Lstsq>({options}, a, b);
}

NDArray matrix_exp(const NDArray& a) { return detail::apply<MatrixExp>(a); }
NDArray matrix_norm(const NDArray& a, MatrixNorm norm) { return apply_with<NormOfMatrix>({norm}, a); }
NDArray trace(const NDArray& a) { return detail::apply<Trace>(a); }

}  // namespace linalg
}  // namespace ndtape
