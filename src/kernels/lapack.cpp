#include "kernels/lapack.hpp"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <type_traits>

#include "kernels/cpu/blas.hpp"
#include "ndtape/core/error.hpp"

namespace ndtape::detail::lapack {
namespace {

using Complex = std::complex<double>;
/// Fortran takes every argument by address, and then the length of each text.
using Int = const int&;
using Text = const char*;
using Length = std::size_t;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void dgetrf_(Int, Int, double*, Int, int*, int&);
void zgetrf_(Int, Int, Complex*, Int, int*, int&);
void dgecon_(Text, Int, const double*, Int, const double&, double&, double*, int*, int&, Length);
void zgecon_(Text, Int, const Complex*, Int, const double&, double&, Complex*, double*, int&, Length);
void dgetrs_(Text, Int, Int, const double*, Int, const int*, double*, Int, int&, Length);
void zgetrs_(Text, Int, Int, const Complex*, Int, const int*, Complex*, Int, int&, Length);
void dtrtrs_(Text, Text, Text, Int, Int, const double*, Int, double*, Int, int&, Length, Length, Length);
void ztrtrs_(Text, Text, Text, Int, Int, const Complex*, Int, Complex*, Int, int&, Length, Length, Length);
void dpotrf_(Text, Int, double*, Int, int&, Length);
void zpotrf_(Text, Int, Complex*, Int, int&, Length);
void dgeqrf_(Int, Int, double*, Int, double*, double*, Int, int&);
void zgeqrf_(Int, Int, Complex*, Int, Complex*, Complex*, Int, int&);
void dorgqr_(Int, Int, Int, double*, Int, const double*, double*, Int, int&);
void zungqr_(Int, Int, Int, Complex*, Int, const Complex*, Complex*, Int, int&);
void dgesdd_(Text, Int, Int, double*, Int, double*, double*, Int, double*, Int, double*, Int, int*, int&, Length);
void zgesdd_(Text, Int, Int, Complex*, Int, double*, Complex*, Int, Complex*, Int, Complex*, Int, double*, int*, int&,
             Length);
void dsyevd_(Text, Text, Int, double*, Int, double*, double*, Int, int*, Int, int&, Length, Length);
void zheevd_(Text, Text, Int, Complex*, Int, double*, Complex*, Int, double*, Int, int*, Int, int&, Length, Length);
}
// NOLINTEND(readability-identifier-naming)

namespace {

template <class W> constexpr bool is_real = std::is_same_v<W, double>;

template <class W, class Real, class Other> auto routine(Real* real, Other* complex) {
  if constexpr (is_real<W>) {
    return real;
  } else {
    return complex;
  }
}

/// Gives the status that `call(status)` leaves.
template <class Call> int run(const Call& call) {
  int status = 0;
  cpu::with_blas([&] { call(status); });
  return status;
}

int work_size(double wanted) {
  if (wanted > INT_MAX) refuse("the matrix is too large for LAPACK's 32-bit sizes");
  return std::max(static_cast<int>(wanted), 1);
}

/// Asks `call(work, size, status)` how much room it wants, and then runs it with that.
template <class W, class Call> int run_with_work(const Call& call) {
  W wanted = 0;
  run([&](int& status) { call(&wanted, -1, status); });
  std::vector<W> work(work_size(std::real(wanted)));
  return run([&](int& status) { call(work.data(), static_cast<int>(work.size()), status); });
}

}  // namespace

template <class W> std::vector<int> Routines<W>::factor_lu(int m, int n, W* a) {
  std::vector<int> pivots(std::min(m, n));
  run([&](int& status) { routine<W>(dgetrf_, zgetrf_)(m, n, a, m, pivots.data(), status); });
  return pivots;
}

template <class W> double Routines<W>::reciprocal_condition(int n, const W* factors, double norm) {
  std::vector<W> work(std::size_t{4} * n);
  std::vector<std::conditional_t<is_real<W>, int, double>> more(std::size_t{2} * n);
  double found = 0;
  run([&](int& status) {
    routine<W>(dgecon_, zgecon_)("1", n, factors, n, norm, found, work.data(), more.data(), status, 1);
  });
  return found;
}

template <class W> void Routines<W>::solve_lu(int n, int columns, const W* factors, const int* pivots, W* b) {
  run([&](int& status) { routine<W>(dgetrs_, zgetrs_)("N", n, columns, factors, n, pivots, b, n, status, 1); });
}

template <class W>
bool Routines<W>::solve_triangular(int n, int columns, const W* a, bool upper, bool unit_diagonal, W* b) {
  for (std::ptrdiff_t i = 0; i < n && !unit_diagonal; ++i) {
    if (a[i * n + i] == W{0}) return false;
  }
  return 0 == run([&](int& status) {
           routine<W>(dtrtrs_, ztrtrs_)(upper ? "U" : "L", "N", unit_diagonal ? "U" : "N", n, columns, a, n, b, n,
                                        status, 1, 1, 1);
         });
}

template <class W> int Routines<W>::cholesky(int n, W* a) {
  return run([&](int& status) { routine<W>(dpotrf_, zpotrf_)("L", n, a, n, status, 1); });
}

template <class W> void Routines<W>::qr(int m, int n, W* a, int columns, W* q) {
  const int k = std::min(m, n);
  std::vector<W> scales(k);
  run_with_work<W>([&](W* work, int size, int& status) {
    routine<W>(dgeqrf_, zgeqrf_)(m, n, a, m, scales.data(), work, size, status);
  });
  std::fill(std::copy_n(a, std::ptrdiff_t{m} * k, q), q + std::ptrdiff_t{m} * columns, W{0});
  run_with_work<W>([&](W* work, int size, int& status) {
    routine<W>(dorgqr_, zungqr_)(m, columns, k, q, m, scales.data(), work, size, status);
  });
}

template <class W> bool Routines<W>::svd(int m, int n, W* a, bool full, W* u, double* s, W* vh) {
  const double k = std::min(m, n), reals_wanted = k * std::max(5 * k + 7, 2.0 * std::max(m, n) + 2 * k + 1);
  work_size(4 * k * k + 7 * k + std::max(m, n));
  std::vector<int> integers(work_size(8 * k));
  std::vector<double> reals(is_real<W> ? 0 : work_size(reals_wanted));
  const int rows = full ? n : std::min(m, n);
  return 0 == run_with_work<W>([&](W* work, int size, int& status) {
           if constexpr (is_real<W>) {
             dgesdd_(full ? "A" : "S", m, n, a, m, s, u, m, vh, rows, work, size, integers.data(), status, 1);
           } else {
             zgesdd_(full ? "A" : "S", m, n, a, m, s, u, m, vh, rows, work, size, reals.data(), integers.data(), status,
                     1);
           }
         });
}

template <class W> bool Routines<W>::eigh(int n, W* a, double* values) {
  const int integer_count = work_size(5.0 * n + 3), real_count = work_size((2.0 * n + 6) * n + 1);
  std::vector<int> integers(integer_count);
  std::vector<double> reals(is_real<W> ? 0 : real_count);
  return 0 == run_with_work<W>([&](W* work, int size, int& status) {
           if constexpr (is_real<W>) {
             dsyevd_("V", "L", n, a, n, values, work, size, integers.data(), integer_count, status, 1, 1);
           } else {
             zheevd_("V", "L", n, a, n, values, work, size, reals.data(), real_count, integers.data(), integer_count,
                     status, 1, 1);
           }
         });
}

template struct Routines<double>;
template struct Routines<Complex>;

}  // namespace ndtape::detail::lapack
