#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {

/// A running product of T's with an exponent of its own, so that it neither overflows nor underflows however long it
/// is. Integers wrap.
template <class T> class Extended {
 public:
  explicit Extended(T x) : value_(static_cast<Wide<T>>(x)) {}  // NOLINT(bugprone-signed-char-misuse)

  bool is_zero() const { return value_ == Wide<T>{}; }
  Wide<T> wide() const { return scaled(value_, exponent_); }

  friend Extended operator*(Extended a, const Extended& b) {
    a.value_ *= b.value_;
    a.exponent_ += b.exponent_;
    a.normalize();
    return a;
  }
  friend Extended operator+(Extended a, const Extended& b) {
    if (a.is_zero() || b.is_zero()) return a.is_zero() ? b : a;
    const std::int64_t exponent = std::max(a.exponent_, b.exponent_);
    a.value_ = scaled(a.value_, a.exponent_ - exponent) + scaled(b.value_, b.exponent_ - exponent);
    a.exponent_ = exponent;
    return a;
  }

 private:
  static Wide<T> scaled(Wide<T> x, [[maybe_unused]] std::int64_t exponent) {
    if constexpr (!std::is_integral_v<T>) {
      if (exponent == 0) return x;
      const auto shift = static_cast<int>(std::clamp<std::int64_t>(exponent, -(1 << 16), 1 << 16));
      if constexpr (ComplexNumber<T>) {
        return {std::ldexp(x.real(), shift), std::ldexp(x.imag(), shift)};
      } else {
        return std::ldexp(x, shift);
      }
    } else {
      return x;
    }
  }

  /// Keeps the value where the wide type holds its square.
  void normalize() {
    if constexpr (!std::is_integral_v<T>) {
      const auto size = std::max(std::abs(std::real(value_)), std::abs(std::imag(value_)));
      if ((size > 0x1p-256 && size < 0x1p256) || size == 0 || !std::isfinite(size)) return;
      const int shift = std::ilogb(size);
      value_ = scaled(value_, -shift);
      exponent_ += shift;
    }
  }

  Wide<T> value_;
  std::int64_t exponent_ = 0;
};

}  // namespace ndtape::detail::reference
