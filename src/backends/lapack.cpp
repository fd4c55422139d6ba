#include "backends/lapack.hpp"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <type_traits>

// LAPACKE's header of the Fortran prototypes. OpenBLAS has their symbols even where it is built without LAPACKE.
#define lapack_complex_float std::complex<float>
#define lapack_complex_double std::complex<double>
#include <cblas.h>
#include <lapack.h>

#include "backends/cpu/gemm/blas.hpp"
#include "backends/dense.hpp"
#include "ndtape/core/error.hpp"

static_assert(std::is_same_v<lapack_int, int>, "ndtape needs a LAPACK with 32-bit integers");

// The header's names are macros that append the lengths of text arguments, so a template cannot choose between them.
#define NDTAPE_CALL_FOR(W, real, complex, ...) \
  if constexpr (is_real<W>) {                  \
    real(__VA_ARGS__);                         \
  } else {                                     \
    complex(__VA_ARGS__);                      \
  }

namespace ndtape::detail::lapack {
namespace {

template <class W> constexpr bool is_real = std::is_same_v<W, double>;

/// Gives the status that `call(status)` leaves.
template <class Call> int run(const Call& call) {
  int status = 0;
  cpu::with_blas([&] { call(&status); });
  return status;
}

int work_size(double wanted) {
  if (wanted > INT_MAX) refuse("the matrix is too large for LAPACK's 32-bit sizes");
  return std::max(static_cast<int>(wanted), 1);
}

/// Asks `call(work, size, status)` how much room it wants, and then runs it with that.
template <class W, class Call> int run_with_work(const Call& call) {
  W wanted = 0;
  int size = -1;
  run([&](int* status) { call(&wanted, &size, status); });
  size = work_size(std::real(wanted));
  std::vector<W> work(size);
  return run([&](int* status) { call(work.data(), &size, status); });
}

constexpr int smallest_block = 16;

/// Solves with one triangle of LU factors, in halves, so that nearly all the work is products. It is for processors
/// on which ndtape's products are quicker than OpenBLAS's. Columns are `stride` apart in both matrices.
void substitute(int n, int columns, const double* a, int stride, bool upper, double* b) {
  if (n <= smallest_block) {
    return cpu::with_blas([&] {
      cblas_dtrsm(CblasColMajor, CblasLeft, upper ? CblasUpper : CblasLower, CblasNoTrans,
                  upper ? CblasNonUnit : CblasUnit, n, columns, 1, a, stride, b, stride);
    });
  }
  const int half = (n / 2 + smallest_block - 1) / smallest_block * smallest_block;
  const std::int64_t known = upper ? half : 0, open = half - known;
  const int known_size = upper ? n - half : half, open_size = n - known_size;
  substitute(known_size, columns, a + known * stride + known, stride, upper, b + known);
  const Buffer<double> negated({known_size, open_size});
  for (std::int64_t j = 0; j < known_size; ++j) {
    for (int i = 0; i < open_size; ++i) negated[j * open_size + i] = -a[(known + j) * stride + open + i];
  }
  cpu::gemm_serial<double>(columns, open_size, known_size, {b + known, stride, 1}, {negated.begin(), open_size, 1},
                           b + open, stride, true);
  substitute(open_size, columns, a + open * stride + open, stride, upper, b + open);
}

}  // namespace

template <class W> std::vector<int> Routines<W>::factor_lu(int m, int n, W* a) {
  std::vector<int> pivots(std::min(m, n));
  run([&](int* status) { NDTAPE_CALL_FOR(W, LAPACK_dgetrf, LAPACK_zgetrf, &m, &n, a, &m, pivots.data(), status) });
  return pivots;
}

template <class W> double Routines<W>::reciprocal_condition(int n, const W* factors, double norm) {
  std::vector<W> work(std::size_t{4} * n);
  std::vector<std::conditional_t<is_real<W>, int, double>> more(std::size_t{2} * n);
  double found = 0;
  run([&](int* status) {
    NDTAPE_CALL_FOR(W, LAPACK_dgecon, LAPACK_zgecon, "1", &n, factors, &n, &norm, &found, work.data(), more.data(),
                    status)
  });
  return found;
}

template <class W> void Routines<W>::solve_lu(int n, int columns, const W* factors, const int* pivots, W* b) {
  share_work(columns, std::int64_t{n} * n / 16, [&](std::int64_t begin, std::int64_t end) {
    const auto count = static_cast<int>(end - begin);
    W* const part = b + begin * n;
    if constexpr (is_real<W>) {
      if (std::min(n, count) >= 2 * smallest_block && !cpu::blas_is_preferred()) {
        for (W* column = part; column != b + end * n; column += n) {
          for (int i = 0; i < n; ++i) std::swap(column[i], column[pivots[i] - 1]);
        }
        substitute(n, count, factors, n, false, part);
        return substitute(n, count, factors, n, true, part);
      }
    }
    run([&](int* status) {
      NDTAPE_CALL_FOR(W, LAPACK_dgetrs, LAPACK_zgetrs, "N", &n, &count, factors, &n, pivots, part, &n, status)
    });
  });
}

template <class W>
bool Routines<W>::solve_triangular(int n, int columns, const W* a, bool upper, bool unit_diagonal, W* b) {
  for (std::ptrdiff_t i = 0; i < n && !unit_diagonal; ++i) {
    if (a[i * n + i] == W{0}) return false;
  }
  return 0 == run([&](int* status) {
           NDTAPE_CALL_FOR(W, LAPACK_dtrtrs, LAPACK_ztrtrs, upper ? "U" : "L", "N", unit_diagonal ? "U" : "N", &n,
                           &columns, a, &n, b, &n, status)
         });
}

template <class W> int Routines<W>::cholesky(int n, W* a) {
  return run([&](int* status) { NDTAPE_CALL_FOR(W, LAPACK_dpotrf, LAPACK_zpotrf, "L", &n, a, &n, status) });
}

template <class W> void Routines<W>::qr(int m, int n, W* a, int columns, W* q) {
  const int k = std::min(m, n);
  std::vector<W> scales(k);
  run_with_work<W>([&](W* work, const int* size, int* status) {
    NDTAPE_CALL_FOR(W, LAPACK_dgeqrf, LAPACK_zgeqrf, &m, &n, a, &m, scales.data(), work, size, status)
  });
  std::fill(std::copy_n(a, std::ptrdiff_t{m} * k, q), q + std::ptrdiff_t{m} * columns, W{0});
  run_with_work<W>([&](W* work, const int* size, int* status) {
    NDTAPE_CALL_FOR(W, LAPACK_dorgqr, LAPACK_zungqr, &m, &columns, &k, q, &m, scales.data(), work, size, status)
  });
}

template <class W> bool Routines<W>::svd(int m, int n, W* a, bool full, W* u, double* s, W* vh) {
  const double k = std::min(m, n), reals_wanted = k * std::max(5 * k + 7, 2.0 * std::max(m, n) + 2 * k + 1);
  work_size(4 * k * k + 7 * k + std::max(m, n));
  std::vector<int> integers(work_size(8 * k));
  std::vector<double> reals(is_real<W> ? 0 : work_size(reals_wanted));
  const int rows = full ? n : std::min(m, n);
  const char* const job = full ? "A" : "S";
  return 0 == run_with_work<W>([&](W* work, const int* size, int* status) {
           if constexpr (is_real<W>) {
             LAPACK_dgesdd(job, &m, &n, a, &m, s, u, &m, vh, &rows, work, size, integers.data(), status);
           } else {
             LAPACK_zgesdd(job, &m, &n, a, &m, s, u, &m, vh, &rows, work, size, reals.data(), integers.data(), status);
           }
         });
}

template <class W> bool Routines<W>::eigh(int n, W* a, double* values) {
  const int integer_count = work_size(5.0 * n + 3), real_count = work_size((2.0 * n + 6) * n + 1);
  std::vector<int> integers(integer_count);
  std::vector<double> reals(is_real<W> ? 0 : real_count);
  return 0 == run_with_work<W>([&](W* work, const int* size, int* status) {
           if constexpr (is_real<W>) {
             LAPACK_dsyevd("V", "L", &n, a, &n, values, work, size, integers.data(), &integer_count, status);
           } else {
             LAPACK_zheevd("V", "L", &n, a, &n, values, work, size, reals.data(), &real_count, integers.data(),
                           &integer_count, status);
           }
         });
}

template <class W> bool Routines<W>::eig(int n, W* a, std::complex<double>* values, std::complex<double>* vectors) {
  const auto count = static_cast<std::size_t>(n);
  std::vector<double> parts(2 * count), packed(is_real<W> ? count * count : 0);
  const int one = 1;
  const int failed = run_with_work<W>([&](W* work, const int* size, int* status) {
    if constexpr (is_real<W>) {
      LAPACK_dgeev("N", "V", &n, a, &n, parts.data(), &parts[count], nullptr, &one, packed.data(), &n, work, size,
                   status);
    } else {
      LAPACK_zgeev("N", "V", &n, a, &n, values, nullptr, &one, vectors, &n, work, size, parts.data(), status);
    }
  });
  // A conjugate pair has the real and the imaginary parts of its first vector in its two columns.
  for (std::size_t j = 0; is_real<W> && failed == 0 && j < count; ++j) {
    const double imaginary = parts[count + j], *const first = &packed[(imaginary < 0 ? j - 1 : j) * count];
    values[j] = {parts[j], imaginary};
    for (std::size_t i = 0; i < count; ++i)
      vectors[j * count + i] = {first[i], imaginary == 0 ? 0 : imaginary > 0 ? first[count + i] : -first[count + i]};
  }
  return failed == 0;
}

bool schur(int n, std::complex<double>* a, std::complex<double>* vectors) {
  std::vector<std::complex<double>> values(n);
  std::vector<double> reals(n);
  int selected = 0;
  return 0 == run_with_work<std::complex<double>>([&](std::complex<double>* work, const int* size, int* status) {
           LAPACK_zgees("V", "N", nullptr, &n, a, &n, &selected, values.data(), vectors, &n, work, size, reals.data(),
                        nullptr, status);
         });
}

bool triangular_sylvester(int m, int n, const std::complex<double>* a, const std::complex<double>* b,
                          std::complex<double>* c) {
  const int sign = 1;
  double scale = 1;
  const int failed =
      run([&](int* status) { LAPACK_ztrsyl("N", "N", &sign, &m, &n, a, &m, b, &n, c, &m, &scale, status); });
  std::for_each(c, c + std::ptrdiff_t{m} * n, [&](std::complex<double>& x) { x /= scale; });
  return failed == 0;
}

template struct Routines<double>;
template struct Routines<std::complex<double>>;

}  // namespace ndtape::detail::lapack
