#pragma once

// Truncated Taylor series in two variables. A series or continued fraction that is summed in them gives its
// derivatives.

#include <algorithm>
#include <array>
#include <cmath>

namespace ndtape::detail::reference {

class Jet {
 public:
  Jet(long double constant) : terms_{constant} {}

  /// The first variable or the second, in a series up to these powers of each. Their sum is at most 4.
  static Jet variable(long double value, bool second, int first_order, int second_order) {
    Jet x(value);
    x.rows_ = first_order + 1;
    x.columns_ = second_order + 1;
    if ((second ? second_order : first_order) > 0) x.terms_[second ? 1 : x.columns_] = 1;
    return x;
  }

  /// The derivative of the orders that its variables were given.
  friend long double derivative_of(const Jet& x, int first_order, int second_order) {
    long double result = x.terms_[(first_order + 1) * (second_order + 1) - 1];
    if (std::isnan(x.terms_[0])) return x.terms_[0];
    for (int i = 2; i <= first_order; ++i) result *= i;
    for (int i = 2; i <= second_order; ++i) result *= i;
    return result;
  }

  friend long double value_of(const Jet& x) { return x.terms_[0]; }
  friend long double size_of(const Jet& x) {
    long double size = 0;
    for (const long double term : x.terms_) size += std::abs(term);
    return size;
  }

  friend Jet operator+(const Jet& a, const Jet& b) { return combined(a, b, 1); }
  friend Jet operator-(const Jet& a, const Jet& b) { return combined(a, b, -1); }
  friend Jet operator*(const Jet& a, const Jet& b) {
    Jet c = zero_like(a, b);
    for (int k = 0; k < c.rows_ * c.columns_; ++k) c.terms_[k] = c.product_term(a, b, k);
    return c;
  }
  /// Solves b · c = a, term by term.
  friend Jet operator/(const Jet& a, const Jet& b) {
    Jet c = zero_like(a, b);
    for (int k = 0; k < c.rows_ * c.columns_; ++k) c.terms_[k] = (a.terms_[k] - c.product_term(b, c, k)) / b.terms_[0];
    return c;
  }
  friend Jet exp(const Jet& x) {
    const Jet d = x - value_of(x);
    return (1 + d * (1 + d / 2 * (1 + d / 3 * (1 + d / 4)))) * std::exp(value_of(x));
  }
  friend Jet log(const Jet& x) {
    const Jet d = (x - value_of(x)) / value_of(x);
    return std::log(value_of(x)) + d * (1 - d * (0.5L - d * (1.0L / 3 - d / 4)));
  }

 private:
  /// A constant fits a series of any orders.
  static Jet zero_like(const Jet& a, const Jet& b) {
    Jet c(0);
    c.rows_ = std::max(a.rows_, b.rows_);
    c.columns_ = std::max(a.columns_, b.columns_);
    return c;
  }
  static Jet combined(const Jet& a, const Jet& b, long double sign) {
    Jet c = zero_like(a, b);
    for (int k = 0; k < c.rows_ * c.columns_; ++k) c.terms_[k] = a.terms_[k] + sign * b.terms_[k];
    return c;
  }
  long double product_term(const Jet& a, const Jet& b, int k) const {
    long double total = 0;
    for (int i = 0; i <= k / columns_; ++i) {
      for (int j = 0; j <= k % columns_; ++j) total += a.terms_[i * columns_ + j] * b.terms_[k - i * columns_ - j];
    }
    return total;
  }

  std::array<long double, 9> terms_;
  int rows_ = 1, columns_ = 1;
};

inline long double value_of(long double x) { return x; }
inline long double size_of(long double x) { return std::abs(x); }

}  // namespace ndtape::detail::reference
