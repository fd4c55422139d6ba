// The determinant and its first two derivatives, which singular matrices have too.

#include <numbers>

#include "backends/linalg_matrices.hpp"

namespace ndtape::detail::reference {
namespace {

using namespace matrices;

/// A product as a mantissa and a power of two, which neither overflow nor underflow on the way.
template <class W> struct LongProduct {
  void multiply(W factor) {
    mantissa *= factor;
    const double size = std::abs(mantissa);
    if (size > 0x1p-60 && size <= 1) return;
    const int power = size > 0 && std::isfinite(size) ? std::ilogb(size) + 1 : 0;
    mantissa = shifted(mantissa, -power);
    exponent += power;
  }
  void undo(const Equilibration& scales) {
    for (std::size_t i = 0; i < scales.rows.size(); ++i)
      exponent -= std::ilogb(scales.rows[i]) + std::ilogb(scales.columns[i]);
  }
  /// The product times x · 2^more.
  W times(W x, int more = 0) const { return shifted(mantissa * x, exponent + more); }

  W mantissa = 1;
  int64_t exponent = 0;
};

template <class W> struct Determinants {
  using Lapack = lapack::Routines<W>;

  static LongProduct<W> of_factors(const Matrix<W>& lu, const std::vector<int>& pivots) {
    LongProduct<W> product;
    for (int i = 0; i < lu.rows; ++i) {
      if (lu(i, i) == W{0}) return {0, 0};
      product.multiply(pivots[i] == i + 1 ? lu(i, i) : -lu(i, i));
    }
    return product;
  }
  static LongProduct<W> of_matrix(const Matrix<W>& a) {
    return of_factors(a, Lapack::factor_lu(a.rows, a.rows, a.data));
  }

  /// Pivoting goes wrong where rows differ widely in size, and elimination where entries are near the ends of the
  /// range.
  static bool needs_equilibration(const Matrix<W>& a) {
    double least = INFINITY, most = 0;
    for (int i = 0; i < a.rows; ++i) {
      double size = 0;
      for (int j = 0; j < a.rows; ++j) size += std::abs(std::real(a(i, j))) + std::abs(std::imag(a(i, j)));
      least = std::min(least, size);
      most = std::max(most, size);
    }
    return least < 1e-3 * most || least < 1e-100 || most > 1e100;
  }

  static LongProduct<W> determinant(const Matrix<W>& a) {
    if (a.empty()) return {};
    if (!a.finite()) return {NAN, 0};
    if (!needs_equilibration(a)) return of_matrix(a);
    const Equilibration scales(a);
    LongProduct<W> product = of_matrix(a);
    product.undo(scales);
    return product;
  }

  /// For det, and with two outputs for slogdet.
  static void det(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    const RawArray first = as_columns(as_columns(call.output()));
    const Matrices<W> values(first.shape);
    const Matrices<double> logarithms(first.shape);
    a.for_each([&](int64_t i) {
      const LongProduct<W> product = determinant(a[i]);
      if (call.num_outputs() == 1) return void(values[i](0, 0) = product.times(1));
      const double size = std::abs(product.mantissa), whole = std::abs(product.times(1));
      values[i](0, 0) = product.mantissa / (size == 0 ? 1 : size);
      logarithms[i](0, 0) = std::isnormal(whole)
                                ? std::log(whole)
                                : std::log(size) + static_cast<double>(product.exponent) * std::numbers::ln2;
    });
    values.store(first);
    if (call.num_outputs() == 2) logarithms.store(as_columns(as_columns(call.output(1))));
  }

  /// det(u) · det(vh) times all but the last `omitted` singular values.
  static LongProduct<W> leading_product(const SingularFactors<W>& f, int omitted) {
    LongProduct<W> product;
    const W phase = of_matrix(copy_of<W>(f.u)).times(of_matrix(copy_of<W>(f.vh)).times(1));
    product.multiply(phase / std::abs(phase));
    for (int i = 0; i < f.u.rows - omitted; ++i) product.multiply(f.s[i]);
    return product;
  }
  static double ratio(double small, double large) { return large == 0 ? 0 : small / large; }

  /// The adjugate as a number and a matrix. Without a tiny pivot, that is det(a) and inv(a) from the same factors.
  static std::pair<LongProduct<W>, OwnedMatrix<W>> adjugate_in_parts(const Matrix<W>& a) {
    const int n = a.rows;
    OwnedMatrix<W> lu = copy_of(a), inverse(n, n);
    const std::vector<int> pivots = Lapack::factor_lu(n, n, lu.data);
    bool regular = true;
    for (int i = 0; i < n; ++i) regular &= std::abs(lu(i, i)) > 1e-8;
    if (regular) {
      inverse.set_identity();
      Lapack::solve_lu(n, n, lu.data, pivots.data(), inverse.data);
      if (inverse.finite()) return {of_factors(lu, pivots), std::move(inverse)};
    }
    const SingularFactors<W> f(a);
    const LongProduct<W> product = leading_product(f, 1);
    for (int i = 0; i < n - 1; ++i) f.u.scale_column(i, ratio(f.s[n - 1], f.s[i]));
    return {product, adjoint_of<W>(f.u * f.vh)};
  }

  static void adjugate(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    a.for_each([&](int64_t index) {
      const Matrix<W> x = a[index].require_finite();
      const Equilibration scales(x);
      auto [product, matrix] = adjugate_in_parts(x);
      product.undo(scales);
      for (int j = 0; j < x.rows; ++j) {
        for (int i = 0; i < x.rows; ++i)
          x(i, j) = product.times(matrix(i, j), std::ilogb(scales.columns[i]) + std::ilogb(scales.rows[j]));
      }
    });
    a.store(call.output());
  }

  /// Between the singular vectors the matrix is diagonal. There, each term of the derivative in a direction e is an
  /// entry of e times the product of all singular values but two, so nothing is divided by a small one.
  static void differentiate_adjugate(const Matrix<W>& a, const Matrix<W>& e) {
    const int n = a.rows;
    const SingularFactors<W> f(a);
    const OwnedMatrix<W> uh = adjoint_of<W>(f.u), v = adjoint_of<W>(f.vh), turned = uh * e * v, core(n, n);
    for (int j = 1; j < n; ++j) {
      for (int i = 0; i < j; ++i) {
        // The product without values i and j, as a share of that without the last two.
        const double share = j == n - 1   ? (i == n - 2 ? 1 : ratio(f.s[n - 2], f.s[i]))
                             : j == n - 2 ? ratio(f.s[n - 1], f.s[i])
                                          : ratio(f.s[n - 2], f.s[i]) * ratio(f.s[n - 1], f.s[j]);
        core(i, j) = -turned(i, j) * share;
        core(j, i) = -turned(j, i) * share;
        core(i, i) += turned(j, j) * share;
        core(j, j) += turned(i, i) * share;
      }
    }
    const LongProduct<W> product = leading_product(f, 2);
    std::ranges::transform(v * core * uh, e.data, [&](W x) { return product.times(x); });
  }

  static void adjugate_derivative(const KernelCall& call) {
    const Matrices<W> a(call.input(0)), e(call.input(1));
    a.for_each([&](int64_t i) { differentiate_adjugate(a[i].require_finite(), e[i]); });
    e.store(call.output());
  }
};

}  // namespace

void add_determinants(const OpTable& table) {
  using OfReal = Determinants<double>;
  using OfComplex = Determinants<Complex>;
  add_pair(table, "det", OfReal::det, OfComplex::det);
  add_pair(table, "slogdet", OfReal::det, OfComplex::det);
  add_pair(table, "adjugate", OfReal::adjugate, OfComplex::adjugate);
  add_pair(table, "adjugate_derivative", OfReal::adjugate_derivative, OfComplex::adjugate_derivative);
}

}  // namespace ndtape::detail::reference
