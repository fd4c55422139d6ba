#pragma once

#include <complex>
#include <cstdint>
#include <limits>
#include <string>

#include "ndtape/core/dtype.hpp"

namespace ndtape {
namespace detail {

/// One element in another type. Integers wrap, floats saturate with NaN as 0, and complex numbers give their real part.
template <class To, class From> To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (HalfNumber<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (ComplexNumber<From> && ComplexNumber<To>) {  // NOLINT(bugprone-branch-clone)
    return static_cast<To>(value);
  } else if constexpr (ComplexNumber<From>) {
    return convert<To>(value.real());
  } else if constexpr (ComplexNumber<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (HalfNumber<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value != value ? To{} : static_cast<To>(value);  // NOLINT(misc-redundant-expression)
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

}  // namespace detail

/// A C++ number of any type, held exactly, together with the dtype of that type.
class Scalar {
 public:
  Scalar() noexcept = default;

  template <detail::Number T> Scalar(T value) noexcept : dtype_(dtype_of<T>) {
    if constexpr (detail::ComplexNumber<T>) {
      real_ = value.real();
      imaginary_ = value.imag();
    } else if constexpr (std::is_floating_point_v<T>) {
      real_ = value;
    } else {
      whole_ = static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
    }
  }

  template <detail::HalfNumber T> Scalar(T value) noexcept : real_(value), dtype_(dtype_of<T>) {}

  DType dtype() const noexcept { return dtype_; }

  /// The value as T, converted as `astype` would.
  template <detail::Element T> T to() const noexcept {
    if (is_floating(dtype_)) return detail::convert<T>(real_);
    if (is_complex(dtype_)) return detail::convert<T>(std::complex<double>(real_, imaginary_));
    if (dtype_ == DType::uint64) return detail::convert<T>(static_cast<std::uint64_t>(whole_));
    return detail::convert<T>(whole_);
  }

 private:
  union {
    std::int64_t whole_;
    double real_ = 0;
  };
  double imaginary_ = 0;
  DType dtype_ = DType::float64;
};

namespace detail {

/// Whether an integer dtype can hold this integer.
bool fits(const Scalar& integer, DType dtype);

}  // namespace detail

/// The shortest text that reads back as the same value.
std::string to_string(const Scalar& value);

}  // namespace ndtape

template <> struct fmt::formatter<ndtape::Scalar> : ndtape::detail::ToStringFormatter {};
