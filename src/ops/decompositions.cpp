// Factors of matrices. Where a factor is not a function of the matrix, asking for its gradient is an error.

#include "ndtape/ops/scatter.hpp"
#include "ndtape/ops/sorting.hpp"
#include "ops/matrices.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using namespace linalg;

NDArray columns(const NDArray& x, int64_t begin, std::optional<int64_t> end = none) {
  return x(ellipsis, range(begin, end));
}
NDArray rows(const NDArray& x, int64_t begin, std::optional<int64_t> end = none) {
  return x(ellipsis, range(begin, end), all());
}
NDArray skew(const NDArray& x) { return x - adjoint(x); }
/// The lower triangle with half of the diagonal.
NDArray lower_half(const NDArray& x) { return (tril(x) + tril(x, -1)) * 0.5; }
NDArray hermitian_part(const NDArray& x) { return (x + adjoint(x)) * 0.5; }
/// b · upper⁻ᴴ.
NDArray over_adjoint(const NDArray& b, const NDArray& upper) {
  return adjoint(solve_triangular(upper, adjoint(b), {.upper = true}));
}

struct Cholesky : OnSquareMatrices {
  static constexpr std::string_view name = "cholesky";
  static NDArray gradient(const NDArray& g, Output lower) {
    const NDArray upper = adjoint(lower);
    return hermitian_part(over_adjoint(solve_triangular(upper, lower_half(matmul(upper, g)), {.upper = true}), upper));
  }
};

template <class Self, std::size_t Count> struct Factors : OnInexact {
  static constexpr bool any_rank = true;
  static constexpr Saves saves{.outputs = true};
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
    const int64_t k = lower.shape()[-1];
    const NDArray lh = adjoint(rows(lower, 0, k)), u = columns(upper, 0, k);
    const auto under_lh = [&](const NDArray& b) {
      return solve_triangular(lh, b, {.upper = true, .unit_diagonal = true});
    };
    const NDArray beside = under_lh(columns(by_upper, k)), below = over_adjoint(rows(by_lower, k), u);
    const NDArray by_l = rows(by_lower, 0, k) - matmul(beside, adjoint(columns(upper, k)));
    const NDArray by_u = columns(by_upper, 0, k) - matmul(adjoint(rows(lower, k)), below);
    const NDArray block = over_adjoint(under_lh(tril(matmul(lh, by_l), -1) + triu(matmul(by_u, adjoint(u)))), u);
    const NDArray g = lower.shape()[-2] > k ? concat({block, below}, -2) : concat({block, beside}, -1);
    backward.add(0, take_along_axis(g, as_column(argsort(backward.output(0))), -2));
  }
};

/// The gradient of the first `k` columns of a factor, provided that the others have none.
NDArray of_leading_columns(const NDArray& g, int64_t k) {
  if (g.shape()[-1] == k) return g;
  return provided(columns(g, k) == 0, "the extra vectors of a full factor are arbitrary, and have no gradient",
                  columns(g, 0, k));
}

struct Qr : Factors<Qr, 2> {
  static constexpr std::string_view name = "qr";
  using Params = FactorParams;
  static std::vector<Shape> factor_shapes(const NDArray& x, const Params& p) {
    const MatrixShape a(x);
    const int64_t k = p.full ? a.rows : a.least();
    return {a.with({a.rows, k}), a.with({k, a.columns})};
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) { return shapes_of(in, p); }
  static void gradients(Backward& backward, const Params&) {
    const Shape shape = backward.layout(0).shape;
    const int64_t k = std::min(shape[-2], shape[-1]);
    const NDArray q = columns(backward.output(0), 0, k), whole_r = rows(backward.output(1), 0, k),
                  r = columns(whole_r, 0, k);
    const NDArray by_r = rows(upstream_or_zeros(backward, 1), 0, k);
    const NDArray by_q = of_leading_columns(upstream_or_zeros(backward, 0), k) +
                         matmul(q, matmul(columns(whole_r, k), adjoint(columns(by_r, k))));
    const NDArray m = lower_half(matmul(r, adjoint(columns(by_r, 0, k))) - matmul(adjoint(by_q), q));
    backward.add(0, concat({over_adjoint(by_q + matmul(q, m + adjoint(m)), r), matmul(q, columns(by_r, k))}, -1));
  }
};

/// The gradient of complex vectors whose phases the kernel has fixed, as one that no phase matters to. `turn` is the
/// slope with respect to each phase.
NDArray with_free_phases(const NDArray& g, const NDArray& vectors, const NDArray& turn) {
  const NDArray size = abs(vectors), large = size >= max(size, -2, {.keepdims = true}) * leading_share;
  const NDArray leading = large & (cumsum(large, -2) == 1);
  return g - where(leading, complex(0, as_row(turn) / where(leading, real(vectors), 1)), 0);
}

NDArray phase_slopes(const NDArray& vectors, const NDArray& g) { return imag(sum(conj(vectors) * g, -2)); }

/// The differences values[j] - values[i], with 1 on the diagonal and wherever two are equal but for rounding. No vector
/// of such a pair may be `used`.
NDArray gaps_between(const NDArray& values, const NDArray& used) {
  const int64_t n = values.shape()[-1];
  const NDArray gaps = as_row(values) - as_column(values);
  const NDArray close =
      abs(gaps) <= per_matrix(normmax(values, -1)) * (static_cast<double>(4 * n) * epsilon(values.dtype()));
  return provided(~(close & as_row(used)) | eye(n, DType::boolean),
                  "the vectors of a repeated value are arbitrary, and have no gradient", where(close, 1, gaps));
}

struct Svd : Factors<Svd, 3> {
  static constexpr std::string_view name = "svd";
  using Params = FactorParams;
  static DType result_type(DType dtype, const Params&, int output) { return output == 1 ? real_dtype(dtype) : dtype; }
  static std::vector<Shape> factor_shapes(const NDArray& x, const Params& p) {
    const MatrixShape a(x);
    return {a.with({a.rows, p.full ? a.rows : a.least()}), a.with({a.least()}),
            a.with({p.full ? a.columns : a.least(), a.columns})};
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) { return shapes_of(in, p); }
  static void gradients(Backward& backward, const Params&) {
    const NDArray& s = backward.output(1);
    const int64_t k = s.shape()[-1];
    const NDArray u = columns(backward.output(0), 0, k), vh = rows(backward.output(2), 0, k), v = adjoint(vh);
    if (backward.upstream(1).defined()) backward.add(0, matmul(u * as_row(backward.upstream(1)), vh));
    if (s.size() == 0 || (!backward.upstream(0).defined() && !backward.upstream(2).defined())) return;

    NDArray by_u = of_leading_columns(upstream_or_zeros(backward, 0), k);
    const NDArray by_v = of_leading_columns(adjoint(upstream_or_zeros(backward, 2)), k);
    const NDArray used = any(by_u, -2) | any(by_v, -2);
    const NDArray vanishes = s <= columns(s, 0, 1) * (static_cast<double>(k) * epsilon(s.dtype()));
    const NDArray divisor =
        provided(!(vanishes & used), "the vectors of a singular value of 0 have no gradient", where(vanishes, 1, s));
    if (is_complex(u.dtype())) by_u = with_free_phases(by_u, u, phase_slopes(u, by_u) + phase_slopes(v, by_v));
    const NDArray in_u = matmul(adjoint(u), by_u), in_v = matmul(adjoint(v), by_v);
    const NDArray sums = as_row(s) + as_column(s), gaps = gaps_between(s, used) * where(sums == 0, 1, sums);
    // On the diagonal, only the phases of complex vectors are left.
    const NDArray core = (skew(in_u) * as_row(s) + where(eye(k, DType::boolean), 0, as_column(s) * skew(in_v))) /
                         where(eye(k, DType::boolean), as_row(2 * square(divisor)), gaps);
    const NDArray outside_u = (by_u - matmul(u, in_u)) / as_row(divisor),
                  outside_v = (by_v - matmul(v, in_v)) / as_row(divisor);
    backward.add(0, matmul(matmul(u, core) + outside_u, vh) + matmul(u, adjoint(outside_v)));
  }
};

struct Eigh : Factors<Eigh, 2> {
  static constexpr std::string_view name = "eigh";
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? real_dtype(dtype) : dtype; }
  static std::vector<Shape> factor_shapes(const NDArray& x, const Params&) {
    const MatrixShape a = MatrixShape::square(x);
    return {a.with({a.rows}), a.with({a.rows, a.rows})};
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) { return shapes_of(in, p); }
  static void gradients(Backward& backward, const Params&) {
    const NDArray& v = backward.output(1);
    NDArray core = diag_embed(upstream_or_zeros(backward, 0));
    if (NDArray g = backward.upstream(1); g.defined()) {
      const NDArray gaps = gaps_between(backward.output(0), any(g, -2));
      if (is_complex(v.dtype())) g = with_free_phases(g, v, phase_slopes(v, g));
      core = core + skew(matmul(adjoint(v), g)) / (gaps * 2);
    }
    backward.add(0, hermitian_part(matmul(matmul(v, core), adjoint(v))));
  }
};

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_decomposition_ops(OpTable& table) { add_family(table, OpList<Cholesky, Lu, Qr, Svd, Eigh>{}); }

namespace linalg {

NDArray cholesky(const NDArray& a) { return detail::apply<Cholesky>(a); }

LuResult lu(const NDArray& a) {
  const Arrays y = apply_all<Lu>({}, a);
  return {y[0], y[1], y[2]};
}

QrResult qr(const NDArray& a, const FactorOptions& options) {
  const Arrays y = apply_all<Qr>({options}, a);
  return {y[0], y[1]};
}

SvdResult svd(const NDArray& a, const FactorOptions& options) {
  const Arrays y = apply_all<Svd>({options}, a);
  return {y[0], y[1], y[2]};
}

EighResult eigh(const NDArray& a) {
  const Arrays y = apply_all<Eigh>({}, a);
  return {y[0], y[1]};
}

}  // namespace linalg
}  // namespace ndtape
