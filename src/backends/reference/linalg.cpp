// Solvers and factors of matrices.

#include <numeric>

#include "backends/linalg_matrices.hpp"
#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

using namespace matrices;

/// Replaces the lower triangle with that of (a + aᴴ) / 2, and the upper one with zeros.
template <class W> void fold_down(const Matrix<W>& a) {
  // A few columns go together, so that each cache line of the upper triangle is fetched once.
  constexpr int band = 8;
  for (int first = 0; first < a.columns; first += band) {
    for (int i = first; i < a.rows; ++i) {
      for (int j = first; j <= std::min(i, first + band - 1); ++j) {
        const W above = conjugate(a(j, i)), below = a(i, j);
        a(j, i) = 0;
        a(i, j) = above == below ? below : above / 2.0 + below / 2.0;
      }
    }
  }
}

template <class W> struct Kernels {
  using Lapack = lapack::Routines<W>;

  /// Calls `solve(a, b)` for each system, to leave the solution in b.
  static void for_each_system(const KernelCall& call, FunctionRef<void(const Matrix<W>&, const Matrix<W>&)> solve) {
    const bool vector = call.input(1).shape.rank() == 1;
    const RawArray x = vector ? as_columns(call.output()) : call.output();
    Shape square = x.shape;
    square[-1] = square[-2];
    const Matrices<W> a(square, call.input(0)), b(x.shape, vector ? as_columns(call.input(1)) : call.input(1));
    a.for_each([&](int64_t i) { solve(a[i], b[i]); });
    b.store(x);
  }

  static void solve(const KernelCall& call) {
    for_each_system(call, [&](const Matrix<W>& a, const Matrix<W>& b) {
      const BalancedLu<W> lu(a.require_finite(), call.output().dtype);
      if (!lu.regular)
        refuse("is singular to the precision of {}; lstsq() and pinv() accept that", call.output().dtype);
      b.scale_rows(lu.rows);
      Lapack::solve_lu(a.rows, b.columns, a.data, lu.pivots.data(), b.data);
      b.scale_rows(lu.columns);
    });
  }

  static void factorable(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    const auto passes = [&](const Matrix<W>& x) {
      if (!params<FactorableParams>(call).positive_definite) return BalancedLu<W>(x, call.input(0).dtype).regular;
      fold_down(x);
      return Lapack::cholesky(x.rows, x.data) == 0;
    };
    a.for_each([&](int64_t i) { call.output().data<bool>()[i] = a[i].empty() || (a[i].finite() && passes(a[i])); });
  }

  static void solve_triangular(const KernelCall& call) {
    const auto& p = params<TriangularParams>(call);
    for_each_system(call, [&](const Matrix<W>& a, const Matrix<W>& b) {
      if (!Lapack::solve_triangular(a.rows, b.columns, a.data, p.upper, p.unit_diagonal, b.data))
        refuse("is singular: it has a zero on its diagonal");
    });
  }

  static void cholesky(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    a.for_each([&](int64_t i) {
      fold_down(a[i].require_finite());
      if (const int order = Lapack::cholesky(a[i].rows, a[i].data))
        refuse("is not positive definite, and neither is its leading {0} by {0} block", order);
    });
    a.store(call.output());
  }

  static void lu(const KernelCall& call) {
    const Matrices<W> a(call.input(0)), lower(call.output(1).shape), upper(call.output(2).shape);
    a.for_each([&](int64_t index) {
      const Matrix<W> x = a[index].require_finite();
      int64_t* const rows = call.output(0).data<int64_t>() + index * x.rows;
      std::iota(rows, rows + x.rows, 0);
      if (x.empty()) return;
      const std::vector<int> pivots = Lapack::factor_lu(x.rows, x.columns, x.data);
      lower[index].set_identity();
      for (int j = 0; j < std::ssize(pivots); ++j) {
        std::swap(rows[j], rows[pivots[j] - 1]);
        for (int i = j + 1; i < x.rows; ++i) lower[index](i, j) = x(i, j);
      }
      copy_upper(x, upper[index]);
    });
    lower.store(call.output(1));
    upper.store(call.output(2));
  }

  static void qr(const KernelCall& call) {
    const Matrices<W> a(call.input(0)), q(call.output(0).shape), r(call.output(1).shape);
    a.for_each([&](int64_t i) {
      const Matrix<W> x = a[i].require_finite();
      if (x.empty()) return q[i].set_identity();
      Lapack::qr(x.rows, x.columns, x.data, q[i].columns, q[i].data);
      for (int j = 0; j < std::min(x.rows, x.columns); ++j) {
        if (std::real(x(j, j)) >= 0) continue;
        x.scale_row(j, -1);
        q[i].scale_column(j, -1);
      }
      copy_upper(x, r[i]);
    });
    q.store(call.output(0));
    r.store(call.output(1));
  }

  static void svd(const KernelCall& call) {
    const Matrices<W> a(call.input(0)), u(call.output(0).shape), vh(call.output(2).shape);
    const Matrices<double> s(as_columns(call.output(1)).shape);
    a.for_each([&](int64_t i) {
      const Matrix<W> x = a[i].require_finite();
      if (x.empty()) {
        u[i].set_identity();
        return vh[i].set_identity();
      }
      if (!Lapack::svd(x.rows, x.columns, x.data, params<FactorParams>(call).full, u[i].data, s[i].data, vh[i].data))
        refuse("has no decomposition that LAPACK could find");
      for (int j = 0; j < s[i].rows; ++j) vh[i].scale_row(j, fix_phase(u[i], j));
    });
    u.store(call.output(0));
    s.store(as_columns(call.output(1)));
    vh.store(call.output(2));
  }

  static void eigh(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    const Matrices<double> values(as_columns(call.output(0)).shape);
    a.for_each([&](int64_t i) {
      fold_down(a[i].require_finite());
      if (!Lapack::eigh(a[i].rows, a[i].data, values[i].data)) refuse("has no decomposition that LAPACK could find");
      for (int j = 0; j < a[i].columns; ++j) fix_phase(a[i], j);
    });
    values.store(as_columns(call.output(0)));
    a.store(call.output(1));
  }

  template <class TypeSet> static void add(const OpTable& table, TypeSet types) {
    const std::pair<std::string_view, Kernel> kernels[] = {{"solve", solve},
                                                           {"solve_triangular", solve_triangular},
                                                           {"factorable", factorable},
                                                           {"cholesky", cholesky},
                                                           {"lu", lu},
                                                           {"qr", qr},
                                                           {"svd", svd},
                                                           {"eigh", eigh}};
    for (const auto& [op, kernel] : kernels) add_untyped_kernel(table, op, types, kernel);
  }
};

}  // namespace

void add_linalg(const OpTable& table) {
  Kernels<double>::add(table, float_types);
  Kernels<Complex>::add(table, complex_types);
  add_determinants(table);
  add_least_squares(table);
  add_matrix_exp(table);
  add_schur_functions(table);
}

}  // namespace ndtape::detail::reference
