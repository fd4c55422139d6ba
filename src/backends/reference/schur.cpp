// Eigenvalues of general matrices, and the functions that go through the complex Schur form.

#include <numeric>

#include "backends/linalg_matrices.hpp"
#include "ndtape/ops/shape_rules.hpp"

namespace ndtape::detail::reference {
namespace {

using namespace matrices;
using Square = OwnedMatrix<Complex>;

template <class W> Square as_complex(const Matrix<W>& a) {
  Square z(a.rows, a.columns);
  std::ranges::copy(a, z.data);
  return z;
}

template <class W> void store(const Matrix<Complex>& z, const Matrix<W>& to) {
  std::ranges::transform(z, to.data, [](Complex x) { return convert<W>(x); });
}

template <class W> double largest_of(const Matrix<W>& a) {
  double largest = 0;
  for (const W x : a) largest = std::max(largest, std::abs(x));
  return largest;
}

/// a = vectors · triangle · vectorsᴴ.
struct Schur {
  template <class W> explicit Schur(const Matrix<W>& a) : triangle(a.rows, a.rows), vectors(a.rows, a.rows) {
    is_diagonal = std::ranges::equal(a.require_finite(), adjoint_of(a));
    bool found = false;
    if (is_diagonal) {
      const OwnedMatrix<W> work = copy_of(a);
      std::vector<double> values(a.rows);
      found = lapack::Routines<W>::eigh(a.rows, work.data, values.data());
      vectors = as_complex(work);
      for (int i = 0; i < a.rows; ++i) triangle(i, i) = values[i];
    } else {
      triangle = as_complex(a);
      found = lapack::schur(a.rows, triangle.data, vectors.data);
    }
    if (!found) refuse("has no decomposition that LAPACK could find");
  }

  /// Takes rounding out of the eigenvalues on the negative axis, which belong to its upper side.
  void settle_on_cut(double noise, bool real, std::string_view function) const {
    for (int i = 0; i < triangle.rows; ++i) {
      Complex& value = triangle(i, i);
      if (value.real() > 0) continue;
      // Rounding splits a double eigenvalue by the square root of epsilon.
      const double width = real ? 1e-7 * std::abs(value) : 0;
      if (std::abs(value) <= noise) {
        value = 0;
      } else if (std::abs(value.imag()) <= std::max(width, 16 * ops::double_epsilon * std::abs(value))) {
        if (real) refuse("has a negative eigenvalue, so its {} is not real; cast it to a complex dtype", function);
        value = value.real();
      }
    }
  }

  Square restored() const { return vectors * triangle * adjoint_of(vectors); }

  Square triangle, vectors;
  bool is_diagonal;
};

/// Björck and Hammarling's recurrence, in place.
void take_root(const Matrix<Complex>& t, double noise) {
  for (int j = 0; j < t.columns; ++j) {
    t(j, j) = std::sqrt(t(j, j));
    for (int i = j - 1; i >= 0; --i) {
      const Complex divisor = t(i, i) + t(j, j);
      if (divisor == 0.0 && std::abs(t(i, j)) > noise) refuse("has no square root: its eigenvalue 0 lacks a vector");
      t(i, j) = divisor == 0.0 ? 0 : t(i, j) / divisor;
      if (t(i, j) == 0.0) continue;
      for (int k = 0; k < i; ++k) t(k, j) -= t(k, i) * t(i, j);
    }
  }
}

/// Takes roots until the matrix is near the identity, and there integrates x · (1 + s x)⁻¹ over s from 0 to 1 by
/// Gauss's rule, which is a Padé approximant of log(1 + x).
void take_logarithm(const Matrix<Complex>& t) {
  const int n = t.rows;
  const Square x = copy_of(t), logarithm(n, n);
  const auto distance = [&] {
    double norm = 0;
    for (int j = 0; j < n; ++j) {
      double total = 0;
      for (int i = 0; i <= j; ++i) total += std::abs(x(i, j) - (i == j ? 1.0 : 0.0));
      norm = std::max(norm, total);
    }
    return norm;
  };
  int roots = 0;
  for (; distance() > 0.25; ++roots) take_root(x.require_finite(), 0);
  for (int i = 0; i < n; ++i) x(i, i) -= 1;
  constexpr double nodes[] = {0.1834346424956498, 0.5255324099163290, 0.7966664774136267, 0.9602898564975363};
  constexpr double weights[] = {0.3626837833783620, 0.3137066458778873, 0.2223810344533745, 0.1012285362903763};
  for (int k = 0; k < 8; ++k) {
    const Square shifted_x = copy_of(x), term = copy_of(x);
    for (Complex& entry : shifted_x) entry *= (1 + (k < 4 ? 1 : -1) * nodes[k % 4]) / 2;
    for (int i = 0; i < n; ++i) shifted_x(i, i) += 1;
    lapack::Routines<Complex>::solve_triangular(n, n, shifted_x.data, true, false, term.data);
    std::ranges::transform(logarithm, term, logarithm.data,
                           [&](Complex total, Complex more) { return total + more * (weights[k % 4] / 2); });
  }
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < j; ++i) t(i, j) = shifted(logarithm(i, j), roots);
  }
}

template <class W> struct Kernels {
  static constexpr bool real = std::is_same_v<W, double>;

  static void sqrtm(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    a.for_each([&](int64_t i) {
      const Schur schur(a[i]);
      const double noise = 4 * a[i].rows * epsilon(call.output().dtype) * largest_of(a[i]);
      schur.settle_on_cut(noise, real, "square root");
      take_root(schur.triangle, noise);
      store(schur.restored(), a[i]);
    });
    a.store(call.output());
  }

  static void logm(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    a.for_each([&](int64_t index) {
      const Schur schur(a[index]);
      const Square& t = schur.triangle;
      schur.settle_on_cut(0, real, "logarithm");
      bool singular = !BalancedLu<W>(a[index], call.output().dtype).regular;
      for (int i = 0; i < t.rows; ++i) singular |= t(i, i) == 0.0;
      if (singular) refuse("is singular to the precision of {}, and has no logarithm", call.output().dtype);
      if (!schur.is_diagonal) take_logarithm(t);
      for (int i = 0; i < t.rows; ++i) t(i, i) = std::log(t(i, i));
      store(schur.restored(), a[index]);
    });
    a.store(call.output());
  }

  /// Bartels and Stewart's method.
  static void solve_sylvester(const KernelCall& call) {
    const Shape& shape = call.output().shape;
    const Matrices<W> a(ops::with_size(shape, -1, shape[-2]), call.input(0)),
        b(ops::with_size(shape, -2, shape[-1]), call.input(1)), c(shape, call.input(2));
    c.for_each([&](int64_t i) {
      const Schur left(a[i]), right(b[i]);
      const Square x = adjoint_of(left.vectors) * as_complex(c[i]) * right.vectors;
      if (!lapack::triangular_sylvester(x.rows, x.columns, left.triangle.data, right.triangle.data, x.data))
        refuse("equation is singular: an eigenvalue of one side cancels one of the other");
      store(left.vectors * x * adjoint_of(right.vectors), c[i]);
    });
    c.store(call.output());
  }

  static void polar_factor(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    a.for_each([&](int64_t i) {
      const SingularFactors<W> factors(a[i].require_finite());
      a[i].put(0, 0, factors.u * factors.vh);
    });
    a.store(call.output());
  }

  static void eig(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    const Matrices<Complex> values(as_columns(call.output(0)).shape), vectors(call.output(1).shape);
    a.for_each([&](int64_t index) {
      const int n = a[index].require_finite().rows;
      const Square found(n, 1), directions(n, n);
      if (!lapack::Routines<W>::eig(n, a[index].data, found.data, directions.data))
        refuse("has no decomposition that LAPACK could find");
      std::vector<int> order(n);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](int j) { return std::pair(found(j, 0).real(), found(j, 0).imag()); });
      for (int j = 0; j < n; ++j) {
        values[index](j, 0) = found(order[j], 0);
        std::copy_n(&directions(0, order[j]), n, &vectors[index](0, j));
        fix_phase(vectors[index], j);
      }
    });
    values.store(as_columns(call.output(0)));
    vectors.store(call.output(1));
  }
};

}  // namespace

void add_schur_functions(const OpTable& table) {
  using R = Kernels<double>;
  using C = Kernels<Complex>;
  add_pair(table, "sqrtm", R::sqrtm, C::sqrtm);
  add_pair(table, "logm", R::logm, C::logm);
  add_pair(table, "solve_sylvester", R::solve_sylvester, C::solve_sylvester);
  add_pair(table, "polar_factor", R::polar_factor, C::polar_factor);
  add_pair(table, "eig", R::eig, C::eig);
}

}  // namespace ndtape::detail::reference
