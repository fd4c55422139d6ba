// Factors of matrices. Where a factor is not a function of the matrix, asking for its gradient is an error.

#include <cmath>

#include "ndtape/ops/scatter.hpp"
#include "ndtape/ops/sorting.hpp"
#include "ops/matrices.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using namespace linalg;

/// LAPACK computes in double precision whatever the dtype.
constexpr double double_epsilon = epsilon(DType::float64);

NDArray columns(const NDArray& x, int64_t begin, std::optional<int64_t> end = none) {
  return x(ellipsis, range(begin, end));
}
NDArray rows(const NDArray& x, int64_t begin, std::optional<int64_t> end = none) {
  return x(ellipsis, range(begin, end), all());
}
NDArray diagonal_of(const NDArray& x) { return diagonal(x, {0, -2, -1}); }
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
    const NDArray regular = real(diagonal_of(lower)) > norm2(lower, -1) * std::sqrt(4 * double_epsilon);
    const NDArray upper =
        adjoint(provided(regular, "a matrix that is singular but for rounding has no gradient", lower));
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
    const NDArray lh = adjoint(rows(lower, 0, k)), square = columns(upper, 0, k);
    // No multiplier comes from a pivot in the last row.
    const NDArray regular = abs(diagonal_of(square)) > sum(abs(lh * square), -2) * (8 * epsilon(upper.dtype()));
    const NDArray u = provided(regular | (arange(k) == lower.shape()[-2] - 1),
                               "the factors have no gradient where a pivot is 0 but for rounding", square);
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

/// The triangular factor, provided that the columns which it comes from are independent, whatever their units.
NDArray of_independent_columns(const NDArray& r, int64_t height) {
  if (r.size() == 0) return r;
  constexpr std::string_view dependent =
      "the factors of a matrix without full rank are arbitrary, and have no gradient";
  const double noise = 4 * (epsilon(r.dtype()) + std::sqrt(static_cast<double>(height)) * double_epsilon);
  const NDArray fixed = stop_gradient(r), lengths = norm2(fixed, -2);
  const NDArray scaled = provided(abs(diagonal_of(fixed)) > lengths * noise, dependent, fixed / as_row(lengths));
  return provided(abs(solve_triangular(scaled, eye(r.shape()[-1], r.dtype()), {.upper = true})) < 1 / noise, dependent,
                  r);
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
                  r = of_independent_columns(columns(whole_r, 0, k), shape[-2]);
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

/// Eigenvalues or singular values with their upstream gradient, which may be undefined. A rule sees only numbers, in
/// which a vector that is not used looks like one that is multiplied by f(value) = 0, so these checks also go by which
/// outputs are used at all.
class Spectrum {
 public:
  Spectrum(const NDArray& values, const NDArray& by_values) : values_(values), by_values_(by_values) {}

  /// The upstream gradient, provided that it treats equal values alike: then the choice of their vectors is of no
  /// account.
  NDArray symmetric_upstream() const {
    const NDArray size = abs(by_values_);
    const NDArray slack = maximum(earlier(size), later(size)) * std::sqrt(epsilon(values_.dtype()));
    return provided(~((earlier(values_) == later(values_)) & (abs(earlier(by_values_) - later(by_values_)) > slack)),
                    "one of several repeated values has no derivative; only what treats them alike has", by_values_);
  }

  /// How far LAPACK's rounding can move each value: by the size of all those whose vectors overlap with its own.
  NDArray noise(const NDArray& vectors) const {
    const NDArray sizes = abs(stop_gradient(vectors)), share = abs(stop_gradient(values_)) * (8 * double_epsilon);
    return sum(sizes * sum(sizes * as_row(share), -1, {.keepdims = true}), -2);
  }

  /// Whether each value's upstream gradient is more than rounding.
  NDArray matters(const NDArray& g) const {
    return abs(g) > normmax(by_values_, -1, {.keepdims = true}) * std::sqrt(epsilon(values_.dtype()));
  }

  /// turns[i, j] / (values[j] - values[i]) off the diagonal, provided that the vectors of repeated values are not
  /// `used`. `turn_noise` is the rounding error of `turns`, and `sparse` tells the vectors that have an entry of 0.
  NDArray over_gaps(const NDArray& turns, const NDArray& turn_noise, const NDArray& noise, const NDArray& used,
                    const NDArray& sparse) const {
    const double rounding = 8 * epsilon(values_.dtype());
    const NDArray gaps = as_row(values_) - as_column(values_), resolution = noise + abs(values_) * rounding;
    const NDArray close = abs(gaps) <= maximum(as_row(resolution), as_column(resolution));
    const NDArray divisor = where(close, INFINITY, gaps), quotient = turns / divisor;

    // The values are sorted, so neighbours tell all.
    const NDArray repeated = abs(later(values_) - earlier(values_)) <= maximum(earlier(resolution), later(resolution));
    NDArray needed = earlier(used) | later(used);
    if (by_values_.defined()) {
      // With zeros in the vectors, even the values' gradient can vanish for a function that needs them.
      needed = needed | matters(earlier(by_values_) - later(by_values_)) | (earlier(sparse) & later(sparse));
    }
    // Values that differ by no more than the rounding of the matrix are distinct only if the quotient is not noise.
    NDArray size = per_matrix(normmax(quotient, {-2, -1}));
    if (by_values_.defined()) size = maximum(size, per_matrix(normmax(by_values_, -1)));
    const NDArray drowned =
        (abs(divisor) <= per_matrix(normmax(values_, -1)) * rounding) & (turn_noise / abs(divisor) > size * 0.1);
    return provided(~(any(repeated & needed) | any(drowned)),
                    "the vectors of a repeated value are arbitrary, and no derivative can pass through them", quotient);
  }

 private:
  static NDArray earlier(const NDArray& x) { return columns(x, 0, -1); }
  static NDArray later(const NDArray& x) { return columns(x, 1); }

  NDArray values_, by_values_;
};

NDArray has_zero_entry(const NDArray& vectors) { return any(abs(vectors) <= 8 * double_epsilon, -2); }

/// The rounding error of skew(product), where product is vectorsᴴ · g.
NDArray rounding_of_turns(const NDArray& product, const NDArray& g) {
  const NDArray one_way = abs(product) + as_row(norm2(g, -2)) / std::sqrt(static_cast<double>(g.shape()[-2]));
  return (one_way + adjoint(one_way)) * epsilon(g.dtype());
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
    if (s.size() == 0) return;
    const NDArray& by_s = backward.upstream(1);
    const Spectrum spectrum(s, by_s);
    const NDArray noise = (spectrum.noise(u) + spectrum.noise(v)) * 0.5, vanishes = s <= noise;
    if (by_s.defined()) {
      const NDArray g = provided(~(vanishes & spectrum.matters(by_s)), "a singular value of 0 has no derivative",
                                 spectrum.symmetric_upstream());
      backward.add(0, matmul(u * as_row(g), vh));
    }
    if (!backward.upstream(0).defined() && !backward.upstream(2).defined()) return;

    NDArray by_u = of_leading_columns(upstream_or_zeros(backward, 0), k);
    const NDArray by_v = of_leading_columns(adjoint(upstream_or_zeros(backward, 2)), k);
    const NDArray used = any(by_u, -2) | any(by_v, -2), sparse = has_zero_entry(u) | has_zero_entry(v);
    by_u = provided(~(vanishes & (by_s.defined() ? used | sparse : used)),
                    "the vectors of a singular value of 0 have no gradient", by_u);
    const NDArray divisor = where(vanishes, 1, s);
    if (is_complex(u.dtype())) by_u = with_free_phases(by_u, u, phase_slopes(u, by_u) + phase_slopes(v, by_v));
    const NDArray in_u = matmul(adjoint(u), by_u), in_v = matmul(adjoint(v), by_v);
    // The factors turn together over the difference of two values, and against each other over their sum.
    const NDArray together = spectrum.over_gaps(
        skew(in_u + in_v), rounding_of_turns(in_u, by_u) + rounding_of_turns(in_v, by_v), noise, used, sparse);
    const NDArray against =
        skew(in_u - in_v) / where(as_row(vanishes) & as_column(vanishes), 1, as_row(s) + as_column(s));
    NDArray left = matmul(u, (together + against) * 0.5);
    if (u.shape()[-2] > k) left = left + (by_u - matmul(u, in_u)) / as_row(divisor);
    if (v.shape()[-2] > k) backward.add(0, matmul(u, adjoint((by_v - matmul(v, in_v)) / as_row(divisor))));
    backward.add(0, matmul(left, vh));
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
    if (v.size() == 0) return;
    const Spectrum spectrum(backward.output(0), backward.upstream(0));
    NDArray left = backward.upstream(0).defined() ? v * as_row(spectrum.symmetric_upstream()) : NDArray();
    if (NDArray g = backward.upstream(1); g.defined()) {
      const NDArray used = any(g, -2);
      if (is_complex(v.dtype())) g = with_free_phases(g, v, phase_slopes(v, g));
      const NDArray product = matmul(adjoint(v), g);
      const NDArray turned = matmul(v, spectrum.over_gaps(skew(product), rounding_of_turns(product, g),
                                                          spectrum.noise(v), used, has_zero_entry(v)) *
                                           0.5);
      left = left.defined() ? left + turned : turned;
    }
    backward.add(0, hermitian_part(matmul(left, adjoint(v))));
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
