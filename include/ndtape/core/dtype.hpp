#pragma once

#include <complex>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#include "ndtape/core/error.hpp"
#include "ndtape/core/half.hpp"

namespace ndtape {

/// The type of an array's elements.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

namespace detail {

inline constexpr int dtype_count = 15;
inline constexpr std::uint8_t item_sizes[dtype_count] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};

/// The kinds of dtype, from lowest to highest, as bits so that an op can accept a set of them.
enum Kinds : std::uint8_t {
  booleans = 1,
  integers = 2,
  floats = 4,
  complexes = 8,
  bit_kinds = booleans | integers,
  ordered_kinds = booleans | integers | floats,
  real_numbers = integers | floats,
  inexact_kinds = floats | complexes,
  numbers = integers | floats | complexes,
  all_kinds = booleans | numbers,
};

constexpr Kinds kind_of(DType dtype) {
  if (dtype >= DType::float16) return dtype >= DType::complex64 ? complexes : floats;
  return dtype == DType::boolean ? booleans : integers;
}

/// Whether arrays of this dtype can carry a gradient.
constexpr bool is_inexact(DType dtype) { return dtype >= DType::float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::uint64; }

/// The dtype of a complex number's parts; any other dtype is returned as it is.
constexpr DType real_dtype(DType dtype) {
  if (dtype == DType::complex64) return DType::float32;
  return dtype == DType::complex128 ? DType::float64 : dtype;
}

/// The gap between 1 and the next number of a floating or complex dtype.
constexpr double epsilon(DType dtype) {
  if (is_half(dtype)) return dtype == DType::float16 ? 0x1p-10 : 0x1p-7;
  return real_dtype(dtype) == DType::float32 ? 0x1p-23 : 0x1p-52;
}

template <class T>
concept ComplexNumber = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
template <class T>
concept HalfNumber = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
concept Number = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || ComplexNumber<T>;
template <class T>
concept Element = Number<std::remove_const_t<T>> || HalfNumber<std::remove_const_t<T>>;

template <class T> constexpr DType find_dtype() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_integral_v<T>) {
    const int first = static_cast<int>(std::is_signed_v<T> ? DType::int8 : DType::uint8);
    return static_cast<DType>(first + (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
  } else if constexpr (HalfNumber<T>) {
    return std::is_same_v<T, Float16> ? DType::float16 : DType::bfloat16;
  } else if constexpr (ComplexNumber<T>) {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  } else {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  }
}

}  // namespace detail

/// The dtype of the C++ type T.
template <detail::Element T> inline constexpr DType dtype_of = detail::find_dtype<std::remove_const_t<T>>();

/// Whether the dtype is a signed or unsigned integer; boolean is neither.
constexpr bool is_integer(DType dtype) { return detail::kind_of(dtype) == detail::integers; }
/// Whether the dtype is a real floating-point type.
constexpr bool is_floating(DType dtype) { return detail::kind_of(dtype) == detail::floats; }
/// Whether the dtype is complex64 or complex128.
constexpr bool is_complex(DType dtype) { return detail::kind_of(dtype) == detail::complexes; }

/// The bytes in one element.
constexpr std::int64_t item_size(DType dtype) { return detail::item_sizes[static_cast<int>(dtype)]; }

/// The dtype in which arrays of these two dtypes are combined.
DType promote_types(DType a, DType b);

/// The dtype's name as it is spelled in `DType`.
std::string_view to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// Whether the dtype is of a kind that the Python array API names: "bool", "signed integer", "unsigned integer",
/// "integral", "real floating", "complex floating" or "numeric".
constexpr bool isdtype(DType dtype, std::string_view kind) {
  if (kind == "bool" || kind == "numeric") return (dtype == DType::boolean) == (kind == "bool");
  if (kind == "integral") return is_integer(dtype);
  if (kind == "signed integer") return is_integer(dtype) && !detail::is_unsigned(dtype);
  if (kind == "unsigned integer") return detail::is_unsigned(dtype);
  if (kind == "real floating") return is_floating(dtype);
  if (kind != "complex floating") detail::fail("isdtype", "there is no kind \"{}\"", kind);
  return is_complex(dtype);
}

struct FloatInfo {
  int bits;
  double eps, max, min, smallest_normal;
  /// That of a complex number's parts.
  DType dtype;
};

/// The limits of a floating dtype, or of a complex one's parts.
constexpr FloatInfo finfo(DType dtype) {
  if (!detail::is_inexact(dtype)) detail::fail("finfo", "{} is not floating; use iinfo()", to_string(dtype));
  dtype = detail::real_dtype(dtype);
  const double top = dtype == DType::float16 ? 0x1p15 : dtype == DType::float64 ? 0x1p1023 : 0x1p127;
  const double eps = detail::epsilon(dtype), largest = top * (2 - eps);
  return {static_cast<int>(8 * item_size(dtype)), eps, largest, -largest, 2 / top, dtype};
}

struct IntegerInfo {
  int bits;
  std::uint64_t max;
  std::int64_t min;
  DType dtype;
};

/// The limits of an integer dtype.
constexpr IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) detail::fail("iinfo", "{} is not an integer dtype", to_string(dtype));
  const int bits = static_cast<int>(8 * item_size(dtype)), sign = detail::is_unsigned(dtype) ? 0 : 1;
  const std::uint64_t largest = ~std::uint64_t{0} >> (64 - bits + sign);
  return {bits, largest, sign == 0 ? 0 : -static_cast<std::int64_t>(largest) - 1, dtype};
}

/// Whether NumPy calls the cast safe: it keeps every value, or it takes integers to 64-bit floats.
inline bool can_cast(DType from, DType to) {
  if (is_integer(from) && detail::is_inexact(to)) return iinfo(from).bits < finfo(to).bits || finfo(to).bits == 64;
  return promote_types(from, to) == to && (is_integer(to) || !is_integer(from));
}

}  // namespace ndtape

template <> struct fmt::formatter<ndtape::DType> : ndtape::detail::ToStringFormatter {};
