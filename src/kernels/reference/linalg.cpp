// Like NumPy, these compute in double precision whatever the dtype.

#include "kernels/linalg.hpp"

#include <climits>
#include <cmath>
#include <numeric>

#include "kernels/dense.hpp"
#include "kernels/lapack.hpp"
#include "kernels/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

using std::int64_t;
using Complex = std::complex<double>;

double conjugate(double x) { return x; }
Complex conjugate(Complex x) { return std::conj(x); }

template <class W> struct Matrix {
  W& operator()(int64_t row, int64_t column) const { return data[column * rows + row]; }
  W* end() const { return data + int64_t{rows} * columns; }
  bool empty() const { return rows == 0 || columns == 0; }
  bool finite() const {
    return std::all_of(data, end(), [](W x) { return std::isfinite(std::real(x)) && std::isfinite(std::imag(x)); });
  }
  void set_identity() const {
    std::fill(data, end(), W{0});
    for (int i = 0; i < std::min(rows, columns); ++i) (*this)(i, i) = 1;
  }
  void scale_row(int row, W factor) const {
    for (int column = 0; column < columns; ++column) (*this)(row, column) *= factor;
  }
  void scale_column(int column, W factor) const {
    for (int row = 0; row < rows; ++row) (*this)(row, column) *= factor;
  }
  /// Replaces the lower triangle with that of (a + aᴴ) / 2, and the upper one with zeros.
  void fold_down() const {
    for (int j = 0; j < columns; ++j) {
      for (int i = rows - 1; i >= j; --i) {
        const W above = conjugate((*this)(j, i)), below = (*this)(i, j);
        (*this)(j, i) = 0;
        (*this)(i, j) = above == below ? below : above / 2.0 + below / 2.0;
      }
    }
  }

  W* data;
  int rows, columns;
};

/// Column-major matrices of a batch.
template <class W> class Matrices {
 public:
  explicit Matrices(const Shape& shape)
      : memory_(shape),
        view_{{shape, contiguous_strides(shape)}, memory_.begin(), element_count(shape), dtype_of<W>, false} {
    if (std::max(shape[-2], shape[-1]) > INT_MAX) refuse("{} is too large for LAPACK's 32-bit sizes", shape);
    view_.strides[-2] = 1;
    view_.strides[-1] = shape[-2];
  }
  /// `x`, broadcast.
  Matrices(const Shape& shape, const RawArray& x) : Matrices(shape) { copy_elements(view_, x); }
  explicit Matrices(const RawArray& x) : Matrices(x.shape, x) {}

  Matrix<W> operator[](int64_t index) const {
    const int64_t rows = view_.shape[-2], columns = view_.shape[-1];
    return {memory_.begin() + index * rows * columns, static_cast<int>(rows), static_cast<int>(columns)};
  }
  void store(const RawArray& to) const { copy_elements(to, view_); }

  /// Calls `f(index)` for each matrix. An error says which one it is about.
  void for_each(FunctionRef<void(int64_t)> f) const {
    const Shape batch = sub_shape(view_.shape, 0, view_.shape.rank() - 2);
    for (int64_t index = 0; index < element_count(batch); ++index) {
      try {
        f(index);
      } catch (const Error& error) {
        refuse("{} {}", batch.empty() ? "the matrix" : fmt::format("matrix {}", unravel(index, batch)), error.cause());
      }
    }
  }

 private:
  Buffer<W> memory_;
  RawArray view_;
};

/// With a last axis of size 1.
RawArray as_columns(RawArray x) {
  x.shape.push_back(1);
  x.strides.push_back(0);
  return x;
}

template <class W> struct Kernels {
  using Lapack = lapack::Routines<W>;

  static const Matrix<W>& finite(const Matrix<W>& a) {
    if (!a.finite()) refuse("holds NaN or an infinity");
    return a;
  }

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

  /// The power of two that brings a size near 1.
  static double balancing(double size) { return size == 0 ? 1 : std::ldexp(1.0, -std::max(std::ilogb(size), -1022)); }

  /// Rows and columns are balanced first, exactly, so that a matrix is not called singular for its units alone.
  static void solve(const KernelCall& call) {
    for_each_system(call, [&](const Matrix<W>& a, const Matrix<W>& b) {
      const int n = finite(a).rows;
      std::vector<double> rows(n), columns(n);
      for (int j = 0; j < n; ++j) {
        for (int i = 0; i < n; ++i) rows[i] = std::max(rows[i], std::abs(a(i, j)));
      }
      std::ranges::transform(rows, rows.begin(), balancing);
      double norm = 0;
      for (int j = 0; j < n; ++j) {
        double total = 0;
        for (int i = 0; i < n; ++i) total += std::abs(a(i, j) *= rows[i]);
        a.scale_column(j, columns[j] = balancing(total));
        norm = std::max(norm, total * columns[j]);
      }
      const std::vector<int> pivots = Lapack::factor_lu(n, n, a.data);
      bool singular = false;
      for (int i = 0; i < n; ++i) singular |= a(i, i) == W{0};
      if (singular || !(Lapack::reciprocal_condition(n, a.data, norm) >= epsilon(call.output().dtype) / 2))
        refuse("is singular to the precision of {}; lstsq() and pinv() accept that", call.output().dtype);
      for (int i = 0; i < n; ++i) b.scale_row(i, rows[i]);
      Lapack::solve_lu(n, b.columns, a.data, pivots.data(), b.data);
      for (int i = 0; i < n; ++i) b.scale_row(i, columns[i]);
    });
  }

  static void solve_triangular(const KernelCall& call) {
    const auto& p = params<TriangularParams>(call);
    for_each_system(call, [&](const Matrix<W>& a, const Matrix<W>& b) {
      if (!Lapack::solve_triangular(a.rows, b.columns, a.data, p.upper, p.unit_diagonal, b.data))
        refuse("is singular: it has a zero on its diagonal");
    });
  }

  /// The determinant as a mantissa and a power of two, which neither overflow nor underflow on the way.
  static std::pair<W, double> scaled_determinant(const Matrix<W>& a) {
    if (!a.finite()) return {NAN, 0};
    std::pair<W, double> product{1, 0};
    const std::vector<int> pivots = a.empty() ? std::vector<int>() : Lapack::factor_lu(a.rows, a.rows, a.data);
    for (int i = 0; i < a.rows; ++i) {
      if (a(i, i) == W{0}) return {0, 0};
      product.first *= pivots[i] == i + 1 ? a(i, i) : -a(i, i);
      const double factor = balancing(std::abs(product.first));
      product = {product.first * factor, product.second - std::ilogb(factor)};
    }
    return product;
  }

  /// For det, and with two outputs for slogdet.
  static void determinant(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    const RawArray first = as_columns(as_columns(call.output()));
    const Matrices<W> values(first.shape);
    const Matrices<double> logarithms(first.shape);
    a.for_each([&](int64_t i) {
      const auto [mantissa, exponent] = scaled_determinant(a[i]);
      const double size = std::abs(mantissa), half = std::clamp(std::floor(exponent / 2), -1000.0, 1000.0);
      logarithms[i](0, 0) = std::log(size) + exponent * std::numbers::ln2;
      values[i](0, 0) = call.num_outputs() == 1 ? mantissa * std::exp2(half) * std::exp2(exponent - half)
                                                : mantissa / (size == 0 ? 1 : size);
    });
    values.store(first);
    if (call.num_outputs() == 2) logarithms.store(as_columns(as_columns(call.output(1))));
  }

  static void cholesky(const KernelCall& call) {
    const Matrices<W> a(call.input(0));
    a.for_each([&](int64_t i) {
      finite(a[i]).fold_down();
      if (const int order = Lapack::cholesky(a[i].rows, a[i].data))
        refuse("is not positive definite, and neither is its leading {0} by {0} block", order);
    });
    a.store(call.output());
  }

  static void copy_upper(const Matrix<W>& from, const Matrix<W>& to) {
    for (int j = 0; j < to.columns; ++j) {
      for (int i = 0; i < to.rows; ++i) to(i, j) = i <= j ? from(i, j) : 0;
    }
  }

  static void lu(const KernelCall& call) {
    const Matrices<W> a(call.input(0)), lower(call.output(1).shape), upper(call.output(2).shape);
    a.for_each([&](int64_t index) {
      const Matrix<W> x = finite(a[index]);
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
      const Matrix<W> x = finite(a[i]);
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

  /// Scales a column as `leading_share` describes, and returns the phase that it had.
  static W fix_phase(const Matrix<W>& x, int column) {
    double largest = 0;
    for (int i = 0; i < x.rows; ++i) largest = std::max(largest, std::abs(x(i, column)));
    int leading = 0;
    while (std::abs(x(leading, column)) < leading_share * largest) ++leading;
    const W phase = x(leading, column) / std::abs(x(leading, column));
    x.scale_column(column, conjugate(phase));
    return phase;
  }

  static void svd(const KernelCall& call) {
    const Matrices<W> a(call.input(0)), u(call.output(0).shape), vh(call.output(2).shape);
    const Matrices<double> s(as_columns(call.output(1)).shape);
    a.for_each([&](int64_t i) {
      const Matrix<W> x = finite(a[i]);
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
      finite(a[i]).fold_down();
      if (!Lapack::eigh(a[i].rows, a[i].data, values[i].data)) refuse("has no decomposition that LAPACK could find");
      for (int j = 0; j < a[i].columns; ++j) fix_phase(a[i], j);
    });
    values.store(as_columns(call.output(0)));
    a.store(call.output(1));
  }

  template <class TypeSet> static void add(const OpTable& table, TypeSet types) {
    const std::pair<std::string_view, Kernel> kernels[] = {{"solve", solve},
                                                           {"solve_triangular", solve_triangular},
                                                           {"det", determinant},
                                                           {"slogdet", determinant},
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
}

}  // namespace ndtape::detail::reference
