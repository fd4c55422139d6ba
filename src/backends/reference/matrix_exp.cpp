// The exponential of a balanced matrix by scaling and squaring, after Al-Mohy and Higham (2009).

#include <array>
#include <numeric>

#include "backends/linalg_matrices.hpp"

namespace ndtape::detail::reference {
namespace {

using namespace matrices;

/// A degree of Padé's approximant, and the norm up to which it is exact to rounding.
struct Degree {
  int order;
  double reach;
};
constexpr Degree low_degrees[] = {{3, 1.495e-2}, {5, 2.539e-1}, {7, 9.504e-1}, {9, 2.097}}, highest_degree{13, 4.25};

/// The halvings that bring a ratio down to 1.
int halvings_for(double ratio) { return ratio > 1 ? static_cast<int>(std::ceil(std::log2(ratio))) : 0; }

template <class W> double one_norm(const Matrix<W>& a) {
  double norm = 0;
  for (int j = 0; j < a.columns; ++j) {
    double total = 0;
    for (int i = 0; i < a.rows; ++i) total += std::abs(a(i, j));
    norm = std::max(norm, total);
  }
  return norm;
}

template <class W> void halve(const Matrix<W>& a, int times) {
  if (times == 0) return;
  for (W& x : a) x = shifted(x, -times);
}

/// An order of rows and columns in which a matrix is upper triangular but for one block, from `begin` to `end`.
struct TriangularOrder {
  template <class W> explicit TriangularOrder(const Matrix<W>& a) : indices(a.rows), end(a.rows) {
    std::iota(indices.begin(), indices.end(), 0);
    // Entries off the diagonal and within the block.
    std::vector<int> in_row(a.rows), in_column(a.rows);
    const auto count = [&](int i, int j, int change) {
      if (i == j || a(i, j) == W{0}) return;
      in_row[i] += change;
      in_column[j] += change;
    };
    for (int j = 0; j < a.rows; ++j) {
      for (int i = 0; i < a.rows; ++i) count(i, j, 1);
    }
    for (int place = begin; place < end;) {
      const int i = indices[place];
      if (in_row[i] > 0 && in_column[i] > 0) {
        ++place;
        continue;
      }
      std::swap(indices[place], indices[in_column[i] == 0 ? begin++ : --end]);
      for (int other = begin; other < end; ++other) {
        count(i, indices[other], -1);
        count(indices[other], i, -1);
      }
      place = begin;
    }
  }
  bool isolated(int place) const { return place < begin || place >= end; }

  std::vector<int> indices;
  int begin = 0, end;
};

/// Replaces a with D⁻¹ · a · D, to bring large entries off the diagonal down towards 1, and returns D's powers of two.
/// Unlike LAPACK's gebal, it also scales a row whose column is empty, as the couplings of a triangular matrix need.
template <class W> std::vector<int> balance(const Matrix<W>& a) {
  std::vector<int> powers(a.rows);
  for (int sweep = 0, changes = 1; changes > 0 && sweep < 100; ++sweep) {
    changes = 0;
    for (int k = 0; k < a.rows; ++k) {
      double row = 0, column = 0;
      for (int i = 0; i < a.rows; ++i) {
        row = std::max(row, i == k ? 0 : std::abs(a(k, i)));
        column = std::max(column, i == k ? 0 : std::abs(a(i, k)));
      }
      const double floor = std::max(1.0, std::abs(a(k, k)));
      const int power = (std::ilogb(std::max(row, floor)) - std::ilogb(std::max(column, floor))) / 2;
      if (std::abs(power) < 2) continue;
      for (int i = 0; i < a.rows; ++i) {
        if (i == k) continue;
        a(k, i) = shifted(a(k, i), -power);
        a(i, k) = shifted(a(i, k), power);
      }
      powers[k] += power;
      ++changes;
    }
  }
  return powers;
}

/// The further halvings that a matrix far from normal needs, by the leading term of the approximant's error in |a|.
template <class W> int halvings_for_rounding(const Matrix<W>& a, Degree degree) {
  const double norm = one_norm(a);
  if (norm <= degree.reach) return 0;
  std::vector<double> sums(a.rows, 1), next(a.rows);
  const OwnedMatrix<double> sizes(a.rows, a.rows);
  std::transform(a.begin(), a.end(), sizes.begin(), [](W x) { return std::abs(x); });
  double log_error = 53 - std::log2(norm);
  for (int k = 1; k <= 2 * degree.order + 1; ++k) {
    cpu::gemm_serial<double>(a.rows, 1, a.rows, {sizes.data, a.rows, 1}, {sums.data(), 1, 1}, next.data(), 1, false);
    const double growth = std::ranges::max(next);
    if (growth == 0) return 0;
    for (int j = 0; j < a.rows; ++j) sums[j] = next[j] / growth;
    // The term's coefficient is m!² / ((2m)! · (2m + 1)!).
    log_error += std::log2(growth) - std::log2(k) * (k <= degree.order ? 0 : k <= 2 * degree.order ? 2 : 1);
  }
  return std::max(static_cast<int>(std::ceil(log_error / (2 * degree.order))), 0);
}

/// Padé's approximant to the exponential of a / 2^halvings.
template <class W> class Approximant {
 public:
  /// Chooses the degree and the halvings by the norms of powers, which can be far below the powers of the norm.
  Approximant(const Matrix<W>& a, int least_halvings) : a_(copy_of(a)) {
    double largest = 0;
    for (const W x : a) largest = std::max(largest, std::abs(x));
    // The tenth power must not overflow.
    halve_all(std::max(least_halvings, halvings_for(largest / 0x1p64)));
    const double norm = one_norm<W>(a_);
    for (const Degree degree : low_degrees) {
      if (least_halvings == 0 && (norm <= degree.reach || (degree.order > 5 && size_from(6) <= degree.reach &&
                                                           halvings_for_rounding<W>(a_, degree) == 0))) {
        order_ = degree.order;
        return;
      }
    }
    if (norm <= highest_degree.reach) return;
    halve_all(halvings_for(std::min(size_from(6), size_from(8)) / highest_degree.reach));
    halve_all(halvings_for_rounding<W>(a_, highest_degree));
  }

  int halvings() const { return halvings_; }

  OwnedMatrix<W> value() {
    std::array<double, 14> c{1};
    for (int k = 0; k < order_; ++k) c[k + 1] = c[k] * (order_ - k) / ((2.0 * order_ - k) * (k + 1));
    OwnedMatrix<W> even = polynomial(c.data()), odd = a_ * polynomial(c.data() + 1);
    for (W *x = even.begin(), *y = odd.begin(); x != even.end(); ++x, ++y)
      std::tie(*x, *y) = std::pair(*x - *y, *x + *y);
    const std::vector<int> pivots = lapack::Routines<W>::factor_lu(a_.rows, a_.rows, even.data);
    lapack::Routines<W>::solve_lu(a_.rows, a_.rows, even.data, pivots.data(), odd.data);
    return odd;
  }

 private:
  /// An even power, from 2 on. The reference lasts until a higher one is asked for.
  const Matrix<W>& power(int exponent) {
    if (powers_.empty()) powers_.push_back(a_ * a_);
    while (std::ssize(powers_) < exponent / 2) powers_.push_back(powers_.back() * powers_.front());
    return powers_[exponent / 2 - 1];
  }
  /// A bound on the k-th root of the norm of every high power k, from this even power and the next.
  double size_from(int exponent) {
    const double first = std::pow(one_norm(power(exponent)), 1.0 / exponent);
    return std::max(first, std::pow(one_norm(power(exponent + 2)), 1.0 / (exponent + 2)));
  }
  void halve_all(int times) {
    halve<W>(a_, times);
    for (int i = 0; i < std::ssize(powers_); ++i) halve<W>(powers_[i], 2 * (i + 1) * times);
    halvings_ += times;
  }
  /// The sum of c[k] · a^k over even k.
  OwnedMatrix<W> polynomial(const double* c) {
    OwnedMatrix<W> sum(a_.rows, a_.rows);
    const auto add = [&](int exponent, double factor) {
      const Matrix<W>& term = power(exponent);
      std::transform(term.begin(), term.end(), sum.begin(), sum.begin(), [&](W x, W y) { return x * factor + y; });
    };
    const bool split = order_ == highest_degree.order;
    for (int k = 2; split && k <= 6; k += 2) add(k, c[k + 6]);
    if (split) sum = sum * power(6);
    for (int k = split ? 6 : order_ - 1; k >= 2; k -= 2) add(k, c[k]);
    for (int i = 0; i < sum.rows; ++i) sum(i, i) += c[0];
    return sum;
  }

  OwnedMatrix<W> a_;
  std::vector<OwnedMatrix<W>> powers_;
  int order_ = highest_degree.order, halvings_ = 0;
};

/// (exp(a) - exp(b)) / (a - b), without cancellation.
template <class W> W exp_slope(W a, W b) {
  const W half = a / 2.0 - b / 2.0;
  if (std::abs(half) > 0.5) return (std::exp(a) - std::exp(b)) / 2.0 / half;
  return std::exp(b + half) * (half == W{0} ? W{1} : std::sinh(half) / half);
}

/// Writes the entries of exp(a / 2^halvings) that have a closed form, so that squaring does not magnify their errors.
template <class W>
void set_known_entries(const Matrix<W>& a, const TriangularOrder& order, int halvings, const Matrix<W>& y) {
  const auto at = [&](int i, int j) { return shifted(a(i, j), -halvings); };
  for (int i = 0; i < a.rows; ++i) {
    if (!order.isolated(i)) continue;
    y(i, i) = std::exp(at(i, i));
    if (i + 1 < a.rows && order.isolated(i + 1))
      y(i, i + 1) = a(i, i + 1) == W{0} ? W{0} : at(i, i + 1) * exp_slope(at(i, i), at(i + 1, i + 1));
  }
}

/// Where one block has overflowed, its zeros still keep it apart from the others.
template <class W> OwnedMatrix<W> square_of(const Matrix<W>& y) {
  if (y.finite()) return y * y;
  OwnedMatrix<W> square(y.rows, y.rows);
  for (int j = 0; j < y.rows; ++j) {
    for (int k = 0; k < y.rows; ++k) {
      for (int i = 0; i < y.rows && y(k, j) != W{0}; ++i) square(i, j) += y(i, k) == W{0} ? W{0} : y(i, k) * y(k, j);
    }
  }
  return square;
}

template <class W> void exponentiate(const Matrix<W>& x) {
  const int n = x.rows;
  const TriangularOrder order(x);
  const OwnedMatrix<W> a(n, n);
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < n; ++i) a(i, j) = x(order.indices[i], order.indices[j]);
  }
  const std::vector<int> powers = balance<W>(a);
  // Undoing the balancing can make the longest chain of entries the largest term, so the approximant must get the
  // series right up to the power n.
  const bool balanced = std::ranges::any_of(powers, [](int power) { return power != 0; });
  Approximant<W> approximant(a, balanced ? std::max(halvings_for(n / 4.0), 1) : 0);
  OwnedMatrix<W> y = approximant.value();
  for (int left = approximant.halvings(); left >= 0; --left) {
    set_known_entries<W>(a, order, left, y);
    if (left > 0) y = square_of<W>(y);
  }
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < n; ++i)
      x(order.indices[i], order.indices[j]) = balanced ? shifted(y(i, j), powers[i] - powers[j]) : y(i, j);
  }
}

template <class W> void matrix_exp(const KernelCall& call) {
  const Matrices<W> a(call.input(0));
  a.for_each([&](int64_t i) { exponentiate(a[i].require_finite()); });
  a.store(call.output());
}

}  // namespace

void add_matrix_exp(const OpTable& table) { add_pair(table, "matrix_exp", matrix_exp<double>, matrix_exp<Complex>); }

}  // namespace ndtape::detail::reference
