#pragma once

// LAPACK's routines, which OpenBLAS includes, on packed column-major matrices of double or std::complex<double>.
// No size may be 0.

#include <complex>
#include <vector>

namespace ndtape::detail::lapack {

template <class W> struct Routines {
  /// P L U in place. The pivots count from 1.
  static std::vector<int> factor_lu(int m, int n, W* a);
  /// From those factors and the matrix's 1-norm.
  static double reciprocal_condition(int n, const W* factors, double norm);
  static void solve_lu(int n, int columns, const W* factors, const int* pivots, W* b);
  /// False for a zero on the diagonal.
  static bool solve_triangular(int n, int columns, const W* a, bool upper, bool unit_diagonal, W* b);
  /// On the lower triangle. Gives 0, or the order of the first leading block that is not positive definite.
  static int cholesky(int n, W* a);
  /// Leaves R on and above the diagonal of `a`, and writes so many columns of Q.
  static void qr(int m, int n, W* a, int columns, W* q);
  /// These two destroy `a`, and give false if they do not converge. The eigenvectors replace it.
  static bool svd(int m, int n, W* a, bool full, W* u, double* s, W* vh);
  static bool eigh(int n, W* a, double* values);
  /// Destroys `a` too. The vectors have length 1.
  static bool eig(int n, W* a, std::complex<double>* values, std::complex<double>* vectors);
};

/// Replaces `a` with the triangle of its Schur form. False if it does not converge.
bool schur(int n, std::complex<double>* a, std::complex<double>* vectors);
/// Replaces c with the x for which a · x + x · b = c, for upper triangular a and b. False if that is singular.
bool triangular_sylvester(int m, int n, const std::complex<double>* a, const std::complex<double>* b,
                          std::complex<double>* c);

extern template struct Routines<double>;
extern template struct Routines<std::complex<double>>;

}  // namespace ndtape::detail::lapack
