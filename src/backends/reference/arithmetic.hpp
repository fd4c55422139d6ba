#pragma once

// Arithmetic on single elements. The cpu backend falls back on it for the lanes that its own formulas do not cover.

#include <cmath>
#include <limits>

#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {

/// An integer as one whose arithmetic wraps; any other number as it is.
template <class T> auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return convert<std::uint64_t>(x);
  } else {
    return x;
  }
}

template <class T> T negated(T x) { return static_cast<T>(-wrapping(x)); }

template <class T> bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T> struct Division {
  T quotient;
  T remainder;
};

/// Python's divmod.
template <class T> Division<T> floored_division(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return {0, 0};
    if (is_negative(b) && b == static_cast<T>(-1)) return {negated(a), 0};
    const auto quotient = static_cast<T>(a / b), remainder = static_cast<T>(a % b);
    if (remainder == 0 || is_negative(remainder) == is_negative(b)) return {quotient, remainder};
    return {static_cast<T>(quotient - 1), static_cast<T>(remainder + b)};
  } else {
    // fmod is exact, so the quotient that follows from it is an integer but for rounding.
    const T remainder = std::fmod(a, b);
    if (b == 0) return {a / b, remainder};
    const bool crosses = remainder != 0 && (remainder < 0) != (b < 0);
    const T rough = (a - remainder) / b - (crosses ? 1 : 0);
    const T quotient = std::floor(rough) + (rough - std::floor(rough) > T(0.5) ? 1 : 0);
    return {rough == 0 ? std::copysign(T{}, a / b) : quotient,
            remainder == 0 ? std::copysign(T{}, b) : remainder + (crosses ? b : 0)};
  }
}

/// For an exponent of 1 or more.
template <class T> T whole_power(T base, int exponent) {
  if (exponent == 1) return base;
  const T root = whole_power(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

template <class T> T complex_power(T base, T exponent) {
  // Through a logarithm, the square of i would not be exactly -1.
  if (const auto n = exponent.real(); exponent.imag() == 0 && std::abs(n) < 100 && n == std::trunc(n)) {
    return n == 0 ? T{1} : whole_power(n > 0 ? base : T{1} / base, static_cast<int>(std::abs(n)));
  }
  return base == T{} && exponent.real() > 0 ? T{} : std::pow(base, exponent);
}

template <class T> T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
    std::uint64_t result = 1, factor = wrapping(base);
    for (std::uint64_t bits = wrapping(exponent); bits != 0; bits >>= 1, factor *= factor) {
      if ((bits & 1) != 0) result *= factor;
    }
    return static_cast<T>(result);
  } else if constexpr (ComplexNumber<T>) {
    return complex_power(base, exponent);
  } else {
    return std::pow(base, exponent);
  }
}

template <class T> T power_step(T g, T base, T exponent) {
  if (g == T{} || exponent == T{}) return {};
  const Wide<T> lower = Wide<T>(exponent) - Wide<T>(1);
  if constexpr (ComplexNumber<T>) {
    return static_cast<T>(Wide<T>(g) * Wide<T>(exponent) * complex_power(Wide<T>(base), lower));
  } else {
    // For a very large or a small exponent, 1 less than it is no T.
    if (exponent - 1 == lower) {
      const T lowered = std::pow(base, exponent - 1), slope = exponent * lowered;
      if ((std::isnormal(lowered) && std::isnormal(slope)) || base == 0) return g * slope;
    }
    return static_cast<T>(Wide<T>(g) * exponent * std::pow(Wide<T>(base), lower));
  }
}

template <class T> Real<T> magnitude(T x) {
  if constexpr (std::is_integral_v<T>) {
    return is_negative(x) ? negated(x) : x;
  } else {
    return std::abs(x);
  }
}

template <class T> std::complex<T> direction(std::complex<T> z) {
  const auto unit = [](T part) { return std::isinf(part) ? std::copysign(T{1}, part) : T{}; };
  if (std::isinf(z.real()) != std::isinf(z.imag())) return {unit(z.real()), unit(z.imag())};
  if (z == T{} || std::isnormal(std::abs(z))) return z == T{} ? z : z / std::abs(z);
  const Wide<std::complex<T>> wide = z;
  return static_cast<std::complex<T>>(wide / std::abs(wide));
}

/// A bound in the array's type. One that an integer type cannot hold is as good as that type's limit.
template <class T> T bound_as(const Scalar& bound) {
  if constexpr (std::is_integral_v<T>) {
    if (!fits(bound, dtype_of<T>)) return convert<T>(bound.to<double>());
  }
  return bound.to<T>();
}

template <class T> T larger(T a, T b) { return a > b || is_nan(a) ? a : b; }
template <class T> T smaller(T a, T b) { return a < b || is_nan(a) ? a : b; }

/// Unlike std::lgamma, it writes to no global sign.
double log_gamma(double x);

/// The bounds of `clip` in the array's type.
template <class T, class Params> std::array<T, 2> clip_bounds(const Params& p) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return {p.min ? bound_as<T>(*p.min) : convert<T>(-infinity), p.max ? bound_as<T>(*p.max) : convert<T>(infinity)};
}

/// Whether a shift by `count` leaves any bit of a T.
template <class T> bool within_width(T count) { return convert<std::uint64_t>(count) < 8 * sizeof(T); }

template <class T> T shifted_left(T a, T count) {
  return within_width(count) ? static_cast<T>(convert<std::uint64_t>(a) << count) : T{};
}

template <class T> T shifted_right(T a, T count) {
  return static_cast<T>(within_width(count) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1);
}

}  // namespace ndtape::detail::reference
