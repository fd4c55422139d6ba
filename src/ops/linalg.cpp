// Solvers and functions of matrices.

#include "ops/matrices.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using namespace linalg;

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

NDArray adjugate(const NDArray& a);

/// The derivative of a's adjugate in a direction e.
struct AdjugateDerivative : OnInexact {
  static constexpr std::string_view name = "adjugate_derivative";
  static constexpr Arity arity{2};
  static Shape shape(Inputs in, const Params& p) {
    return agreed_shape("matrices", OnSquareMatrices::shape(in, p), "directions", in[1].shape());
  }
  /// This formula loses the square of the condition number.
  static NDArray gradient(const NDArray& g, Input<0> given, Input<1> e) {
    if (g.shape()[-1] < 3) return {};
    const NDArray a = in_double(given), s = svd(stop_gradient(a)).s;
    const NDArray regular =
        provided(min(s, -1) > max(s, -1) * 1e-5, "det has no accurate third derivative so near a singular matrix", a);
    const NDArray x = inv(regular), xe = matmul(x, e), xg = matmul(x, adjoint(g)), both = matmul(xe, xg);
    const NDArray of_e = per_matrix(trace(xe)), of_g = per_matrix(trace(xg));
    const NDArray core = (of_e * of_g - per_matrix(trace(both))) * eye(x.shape()[-1], x.dtype()) - of_e * xg -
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

NDArray adjugate(const NDArray& a) { return apply<Adjugate>(a); }

struct Det : OnInexact {
  static constexpr std::string_view name = "det";
  static Shape shape(Inputs in, const Params&) { return MatrixShape::square(in[0]).batch; }
  static NDArray gradient(const NDArray& g, Input<0> a) { return per_matrix(g) * adjoint(adjugate(a)); }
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
    backward.add(0, per_matrix(g) * adjoint(inv(in_double(backward.input(0)))));
  }
};

struct MatrixExp : OnSquareMatrices {
  static constexpr std::string_view name = "matrix_exp";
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
    if (p.norm == MatrixNorm::one || p.norm == MatrixNorm::infinity)
      return max(norm1(in[0], p.norm == MatrixNorm::one ? -2 : -1), -1);
    // At a kink these follow `abs` and `max`: a value of 0 has no gradient, and tied ones share theirs.
    const NDArray s = svd(in[0]).s, largest = stop_gradient(max(s, -1, {.keepdims = true}));
    const NDArray noise = largest * (16 * static_cast<double>(s.shape()[-1]) * epsilon(DType::float64));
    if (p.norm == MatrixNorm::nuclear) return sum(where(s > noise, s, stop_gradient(s)), -1);
    const NDArray tied = (s >= largest - noise) & (s > 0);
    return squeeze(largest, -1) +
           sum(where(tied, s - stop_gradient(s), 0), -1) / maximum(sum(tied, -1), 1).astype(s.dtype());
  }
};

struct Trace : Definition {
  static constexpr std::string_view name = "trace";
  static DType result_type(DType dtype) { return total_type(dtype); }
  static Shape shape(Inputs in, const Params&) { return MatrixShape(in[0]).batch; }
  static NDArray compose(Inputs in, const Params&) { return sum(diagonal(in[0], {0, -2, -1}), -1); }
};

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_linalg_ops(OpTable& table) {
  add_family(table, OpList<Solve, SolveTriangular, Inv, Adjugate, AdjugateDerivative, Det, Slogdet, MatrixExp,
                           NormOfMatrix, Trace>{});
  add_decomposition_ops(table);
  add_least_squares_ops(table);
  reference::add_linalg(table);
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

NDArray matrix_exp(const NDArray& a) { return detail::apply<MatrixExp>(a); }
NDArray matrix_norm(const NDArray& a, MatrixNorm norm) { return apply_with<NormOfMatrix>({norm}, a); }
NDArray trace(const NDArray& a) { return detail::apply<Trace>(a); }

}  // namespace linalg
}  // namespace ndtape
