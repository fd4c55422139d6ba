#pragma once

// Eigenvalues and singular values. Where their vectors are arbitrary, asking for a gradient through them is an error.

#include <cmath>
#include <cstdint>
#include <vector>

#include "ndtape/ops/decompositions.hpp"

namespace ndtape {

namespace linalg {

struct SvdResult {
  NDArray u, s, vh;
};

/// Eigenvalues in rising order, and their vectors as columns.
struct EighResult {
  NDArray values, vectors;
};

}  // namespace linalg

namespace detail::ops {

/// The gradient of complex vectors whose phases the kernel has fixed, as one that no phase matters to. `turn` is the
/// slope with respect to each phase.
inline NDArray with_free_phases(const NDArray& g, const NDArray& vectors, const NDArray& turn) {
  const NDArray size = abs(vectors), large = size >= max(size, -2, {.keepdims = true}) * leading_share;
  const NDArray leading = large & (cumsum(large, -2) == 1);
  return g - where(leading, complex(0, as_row(turn) / where(leading, real(vectors), 1)), 0);
}

inline NDArray phase_slopes(const NDArray& vectors, const NDArray& g) { return imag(sum(conj(vectors) * g, -2)); }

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
  static NDArray earlier(const NDArray& x) { return column_range(x, 0, -1); }
  static NDArray later(const NDArray& x) { return column_range(x, 1); }

  NDArray values_, by_values_;
};

inline NDArray has_zero_entry(const NDArray& vectors) { return any(abs(vectors) <= 8 * double_epsilon, -2); }

/// The rounding error of skew_part(product), where product is vectorsᴴ · g.
inline NDArray rounding_of_turns(const NDArray& product, const NDArray& g) {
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
    const std::int64_t k = s.shape()[-1];
    const NDArray u = column_range(backward.output(0), 0, k), vh = row_range(backward.output(2), 0, k), v = adjoint(vh);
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
        skew_part(in_u + in_v), rounding_of_turns(in_u, by_u) + rounding_of_turns(in_v, by_v), noise, used, sparse);
    const NDArray against =
        skew_part(in_u - in_v) / where(as_row(vanishes) & as_column(vanishes), 1, as_row(s) + as_column(s));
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
      const NDArray turned = matmul(v, spectrum.over_gaps(skew_part(product), rounding_of_turns(product, g),
                                                          spectrum.noise(v), used, has_zero_entry(v)) *
                                           0.5);
      left = left.defined() ? left + turned : turned;
    }
    backward.add(0, hermitian_part(matmul(left, adjoint(v))));
  }
};

using SpectralOps = OpList<Svd, Eigh>;

inline linalg::EighResult eigh_or_throw(const NDArray& a) {
  const std::vector<NDArray> y = apply_all<Eigh>({}, a);
  return {y[0], y[1]};
}
linalg::EighResult eigh_or_nan(const NDArray& a);

}  // namespace detail::ops

namespace linalg {

/// u · diag(s) · vh = a, with s in falling order. It fails for a matrix that is not finite.
inline SvdResult svd(const NDArray& a, const FactorOptions& options = {}) {
  const std::vector<NDArray> y = detail::ops::apply_all<detail::ops::Svd>({options}, a);
  return {y[0], y[1], y[2]};
}
SvdResult svd(const NDArray& a, const FactorOptions& factors, const FailureOptions& options);

/// `eigh(a, FailureOptions = {})`: the EighResult of (a + aᴴ) / 2. It fails for a matrix that is not finite.
inline constexpr detail::ops::Fallible eigh{detail::ops::eigh_or_throw, detail::ops::eigh_or_nan};

/// The values of `svd` and `eigh`, at the cost of the whole decomposition.
inline NDArray svdvals(const NDArray& a) { return svd(a).s; }
inline NDArray eigvalsh(const NDArray& a) { return eigh(a).values; }

}  // namespace linalg
}  // namespace ndtape
