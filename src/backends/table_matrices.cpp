// ops/general_matrices.hpp, and the factorisations that give NaN for a matrix that fails.

#include <algorithm>
#include <cmath>

#include "backends/linalg.hpp"
#include "backends/table_numerical.hpp"
#include "ndtape/ops/general_matrices.hpp"
#include "ndtape/ops/spectral.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

struct SolveSylvester : OnInexact {
  static constexpr std::string_view name = "solve_sylvester";
  static constexpr Arity arity{3};
  static Shape shape(Inputs in, const Params&) {
    const MatrixShape a = MatrixShape::square(in[0]), b = MatrixShape::square(in[1]), c(in[2]);
    if (!sizes_agree(a.rows, c.rows) || !sizes_agree(b.rows, c.columns))
      refuse("a right-hand side of {} does not fit matrices of {} and {}", in[2].shape(), in[0].shape(), in[1].shape());
    return joined(broadcast_shapes(broadcast_shapes(a.batch, b.batch), c.batch), {c.rows, c.columns});
  }
  static constexpr Saves saves{.inputs = InputSet::only(0) | InputSet::only(1), .outputs = true};
  static void gradients(Backward& backward, const Params&) {
    const NDArray g =
        apply<SolveSylvester>(adjoint(backward.input(0)), adjoint(backward.input(1)), backward.upstream(0));
    if (backward.needs(0)) backward.add(0, -matmul(g, adjoint(backward.output(0))));
    if (backward.needs(1)) backward.add(1, -matmul(adjoint(backward.output(0)), g));
    backward.add(2, g);
  }
};

/// Whether `cholesky`, or else `solve`, accepts each matrix.
struct Factorable : OnInexact {
  static constexpr std::string_view name = "factorable";
  using Params = FactorableParams;
  static DType result_type(DType) { return DType::boolean; }
  static Shape shape(Inputs in, const Params&) { return MatrixShape::square(in[0]).batch; }
};

/// The x for which root · x + x · root = g. It needs no eigenvectors, so repeated eigenvalues are no special case.
NDArray between_roots(const NDArray& root, const NDArray& g, const NDArray& regular) {
  const NDArray checked = provided(regular, "a singular matrix has no gradient", root);
  return apply<SolveSylvester>(checked, checked, g);
}

struct Sqrtm : OnSquareMatrices {
  static constexpr std::string_view name = "sqrtm";
  static NDArray gradient(const NDArray& g, Input<0> a, Output root) {
    return between_roots(adjoint(root), g, apply_with<Factorable>({}, a));
  }
};

struct Logm : OnSquareMatrices {
  static constexpr std::string_view name = "logm";
  /// Its adjoint is the corner of the logarithm of [[a, gᴴ], [0, a]], in which g is scaled to the size of `a`.
  static NDArray gradient(const NDArray& g, Input<0> given) {
    if (g.size() == 0) return {};
    const std::int64_t n = g.shape()[-1];
    const NDArray a = in_double(given), gh = in_double(adjoint(g));
    const auto size_of = [](const NDArray& x) { return per_matrix(normmax(stop_gradient(x), {-2, -1})); };
    const NDArray share = size_of(gh) / size_of(a), scale = where(share > 0, share, 1);
    const NDArray blocks = concat({concat({a, gh / scale}, -1), concat({zeros_like(a), a}, -1)}, -2);
    return adjoint(apply<Logm>(blocks)(ellipsis, range(0, n), range(n, none))) * scale;
  }
};

struct PolarFactor : OnInexact {
  static constexpr std::string_view name = "polar_factor";
  static Shape shape(Inputs in, const Params&) {
    const MatrixShape a(in[0]);
    return a.with({a.rows, a.columns});
  }
  static NDArray of_tall(const NDArray& g, const NDArray& a, const NDArray& u) {
    const NDArray p = hermitian_part(matmul(adjoint(u), a)), inner = matmul(adjoint(u), g);
    const NDArray turn = matmul(u, skew_part(between_roots(p, inner, apply_with<Factorable>({}, p))));
    if (a.shape()[-2] == a.shape()[-1]) return turn;
    return turn + adjoint(linalg::solve(p, adjoint(g - matmul(u, inner))));
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Output u) {
    return g.shape()[-2] >= g.shape()[-1] ? of_tall(g, a, u) : adjoint(of_tall(adjoint(g), adjoint(a), adjoint(u)));
  }
};

struct Eig : Factors<Eig, 2> {
  static constexpr std::string_view name = "eig";
  static DType result_type(DType dtype) { return promote_types(dtype, DType::complex64); }
  static std::vector<Shape> factor_shapes(const NDArray& x, const Params& p) { return Eigh::factor_shapes(x, p); }
  static std::vector<Shape> shapes(Inputs in, const Params& p) { return shapes_of(in, p); }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  static void gradients(Backward& backward, const Params&) {
    const NDArray &a = backward.input(0), &values = backward.output(0), &v = backward.output(1);
    if (v.size() == 0) return;
    constexpr std::string_view defective = "a matrix without a full set of eigenvectors has no gradient";
    const NDArray inverse = linalg::inv(provided(apply_with<Factorable>({}, v), defective, v));
    // How far rounding moves each value.
    const NDArray noise = diagonal_of(matmul(abs(inverse), matmul(abs(a), abs(v)))) * (32 * double_epsilon) +
                          abs(values) * (8 * epsilon(values.dtype()));
    const NDArray gaps = as_row(values) - as_column(values), diagonal = eye(v.shape()[-1], DType::boolean);
    const NDArray repeated = (abs(gaps) <= as_row(noise) + as_column(noise)) & ~diagonal;

    const NDArray g = upstream_or_zeros(backward, 0);
    const NDArray alike = abs(as_row(g) - as_column(g)) <= per_matrix(normmax(g, -1)) * std::sqrt(epsilon(g.dtype()));
    NDArray core = diag_embed(provided(
        ~repeated | alike, "one of several repeated values has no derivative; only what treats them alike has", g));
    core = provided(~repeated | as_row(norm2(inverse, -1) < std::pow(epsilon(g.dtype()), -0.25)), defective, core);
    if (backward.upstream(1).defined()) {
      const NDArray by_v = with_free_phases(backward.upstream(1), v, phase_slopes(v, backward.upstream(1)));
      // Only the part that keeps each vector's length counts.
      const NDArray turns = matmul(adjoint(v), by_v - v * as_row(real(sum(conj(v) * by_v, -2))));
      core = core + provided(~repeated,
                             "the vectors of a repeated value are arbitrary, and no derivative can pass through them",
                             where(diagonal, 0, turns / conj(where(diagonal, 1, gaps))));
    }
    const NDArray whole = matmul(adjoint(inverse), matmul(core, adjoint(v)));
    backward.add(0, is_complex(a.dtype()) ? whole : real(whole));
  }
};

struct MatrixPower : Definition {
  static constexpr std::string_view name = "matrix_power";
  static constexpr Kinds accepts = numbers;
  struct Params {
    std::int64_t n = 1;
    void fields(Fields& field) { field.required("n", n); }
  };
  static DType compute_type(DType dtype, const Params& p) {
    return p.n < 0 && !is_inexact(dtype) ? DType::float64 : dtype;
  }
  static Shape shape(Inputs in, const Params&) { return OnSquareMatrices::shape(in, {}); }
  static NDArray compose(Inputs in, const Params& p) {
    if (p.n == 0) return zeros_like(in[0]) + eye(in[0].shape()[-1], in[0].dtype());
    NDArray square = p.n < 0 ? linalg::inv(in[0]) : in[0].copy(), product;
    for (std::int64_t rest = p.n; rest != 0; rest /= 2) {
      if (rest % 2 != 0) product = product.defined() ? matmul(product, square) : square;
      if (rest / 2 != 0) square = matmul(square, square);
    }
    return product;
  }
};

struct MatrixRank : OnInexact {
  static constexpr std::string_view name = "matrix_rank";
  using Params = RankParams;
  static DType result_type(DType) { return DType::int64; }
  static Shape shape(Inputs in, const Params& p) {
    p.check();
    return MatrixShape(in[0]).batch;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const MatrixShape a(in[0]);
    const NDArray s = linalg::svdvals(stop_gradient(in[0]));
    const double rtol = p.rtol.value_or(static_cast<double>(std::max(a.rows, a.columns)) * epsilon(s.dtype()));
    return sum(s > column_range(s, 0, 1) * rtol, -1);
  }
};

/// Puts a matrix that every factorisation takes in the place of each one that would fail.
struct Screening {
  enum class Need : std::uint8_t { finite, invertible, positive_definite };

  Screening(const NDArray& a, Need need)
      : passes(need == Need::finite ? all(isfinite(a), {-2, -1})
                                    : apply_with<Factorable>({need == Need::positive_definite}, a)),
        usable(where(per_matrix(passes), a, tril(triu(cumsum(ones_like(a), -1))).astype(a.dtype()))) {}

  NDArray matrices(const NDArray& result) const { return where(per_matrix(passes), result, NAN); }
  NDArray vectors(const NDArray& result) const { return where(as_column(passes), result, NAN); }

  NDArray passes, usable;
};

}  // namespace

NDArray cholesky_or_nan(const NDArray& a) {
  return on_behalf_of("cholesky", [&] {
    const Screening screening(a, Screening::Need::positive_definite);
    return screening.matrices(cholesky_or_throw(screening.usable));
  });
}

NDArray solve_or_nan(const NDArray& a, const NDArray& b) {
  return on_behalf_of("solve", [&] {
    if (b.rank() < 0) refuse("the rank of the right-hand side must be known");
    const Screening screening(in_dtype(a, promote_types(a.dtype(), b.dtype())), Screening::Need::invertible);
    const NDArray x = solve_or_throw(screening.usable, b);
    return b.rank() == 1 ? screening.vectors(x) : screening.matrices(x);
  });
}

NDArray inv_or_nan(const NDArray& a) {
  return on_behalf_of("inv", [&] {
    const Screening screening(a, Screening::Need::invertible);
    return screening.matrices(inv_or_throw(screening.usable));
  });
}

linalg::LuResult lu_or_nan(const NDArray& a) {
  return on_behalf_of("lu", [&]() -> linalg::LuResult {
    const Screening screening(a, Screening::Need::finite);
    const auto [rows, lower, upper] = lu_or_throw(screening.usable);
    return {rows, screening.matrices(lower), screening.matrices(upper)};
  });
}

linalg::EighResult eigh_or_nan(const NDArray& a) {
  return on_behalf_of("eigh", [&]() -> linalg::EighResult {
    const Screening screening(a, Screening::Need::finite);
    const auto [values, vectors] = eigh_or_throw(screening.usable);
    return {screening.vectors(values), screening.matrices(vectors)};
  });
}

}  // namespace detail::ops

void detail::add_matrix_ops(OpTable& table) {
  using namespace ops;
  add_family(table, OpList<SolveSylvester, Factorable, Sqrtm, Logm, PolarFactor, Eig, MatrixPower, MatrixRank>{});
}

namespace linalg {

using namespace detail;
using ops::Screening;
using Need = Screening::Need;

EigResult eig(const NDArray& a) {
  const Arrays y = ops::apply_all<ops::Eig>({}, a);
  return {y[0], y[1]};
}

PolarResult polar(const NDArray& a) {
  return on_behalf_of("polar", [&]() -> PolarResult {
    const NDArray wide = ops::at_least_float32(a), u = apply<ops::PolarFactor>(wide);
    const DType dtype = is_half(a.dtype()) ? a.dtype() : u.dtype();
    return {ops::in_dtype(u, dtype), ops::in_dtype(ops::hermitian_part(matmul(ops::adjoint(u), wide)), dtype)};
  });
}

NDArray sqrtm(const NDArray& a) { return apply<ops::Sqrtm>(a); }
NDArray logm(const NDArray& a) { return apply<ops::Logm>(a); }
NDArray matrix_power(const NDArray& a, std::int64_t n) { return apply_with<ops::MatrixPower>({n}, a); }
NDArray matrix_rank(const NDArray& a, const RankOptions& options) { return apply_with<ops::MatrixRank>({options}, a); }
NDArray solve_sylvester(const NDArray& a, const NDArray& b, const NDArray& c) {
  return apply<ops::SolveSylvester>(a, b, c);
}

NDArray cho_solve(const NDArray& lower, const NDArray& b) {
  return on_behalf_of("cho_solve", [&] {
    if (b.rank() < 0) refuse("the rank of the right-hand side must be known");
    const DType dtype = promote_types(lower.dtype(), b.dtype());
    const NDArray half = solve_triangular(lower, ops::at_least_float32(b.rank() == 1 ? ops::as_column(b) : b));
    const NDArray x = solve_triangular(ops::adjoint(lower), half, {.upper = true});
    return ops::in_dtype(b.rank() == 1 ? squeeze(x, -1) : x, is_half(dtype) ? dtype : x.dtype());
  });
}

QrResult qr(const NDArray& a, const FactorOptions& factors, const FailureOptions& options) {
  if (options.on_failure == Failure::error) return qr(a, factors);
  return on_behalf_of("qr", [&]() -> QrResult {
    const Screening screening(a, Need::finite);
    const auto [q, r] = qr(screening.usable, factors);
    return {screening.matrices(q), screening.matrices(r)};
  });
}

SvdResult svd(const NDArray& a, const FactorOptions& factors, const FailureOptions& options) {
  if (options.on_failure == Failure::error) return svd(a, factors);
  return on_behalf_of("svd", [&]() -> SvdResult {
    const Screening screening(a, Need::finite);
    const auto [u, s, vh] = svd(screening.usable, factors);
    return {screening.matrices(u), screening.vectors(s), screening.matrices(vh)};
  });
}

}  // namespace linalg
}  // namespace ndtape
