#pragma once

// Floats of 8 bits, which files hold and arrays cannot. Every value of each is also a float32.

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// From the highest bit: a sign if one is left over, the exponent and the mantissa.
struct NarrowFloat {
  enum class Specials : std::uint8_t {
    /// The largest exponent gives infinity and NaN, as in IEEE 754.
    ieee,
    /// No infinity. An exponent and a mantissa of all ones are NaN.
    all_ones_is_nan,
    /// No infinity. The code of -0 is NaN.
    negative_zero_is_nan
  };

  int exponent_bits, mantissa_bits, bias;
  Specials specials;

  float value_of(std::uint8_t code) const {
    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    const int bits = exponent_bits + mantissa_bits, magnitude = code % (1 << bits), one = 1 << mantissa_bits;
    const int exponent = magnitude / one, mantissa = magnitude % one;
    const float sign = code == magnitude ? 1.0F : -1.0F;
    if (specials == Specials::all_ones_is_nan && magnitude == (1 << bits) - 1) return nan;
    if (specials == Specials::negative_zero_is_nan && magnitude == 0 && sign < 0) return nan;
    if (specials == Specials::ieee && exponent == (1 << exponent_bits) - 1)
      return mantissa == 0 ? sign * std::numeric_limits<float>::infinity() : nan;
    // A format without a mantissa has no zero either.
    const bool subnormal = exponent == 0 && mantissa_bits > 0;
    return std::ldexp(sign * static_cast<float>(subnormal ? 2 * mantissa : one + mantissa),
                      exponent - bias - mantissa_bits);
  }
};

inline constexpr NarrowFloat float8_e4m3fn{4, 3, 7, NarrowFloat::Specials::all_ones_is_nan};
inline constexpr NarrowFloat float8_e4m3fnuz{4, 3, 8, NarrowFloat::Specials::negative_zero_is_nan};
inline constexpr NarrowFloat float8_e5m2{5, 2, 15, NarrowFloat::Specials::ieee};
inline constexpr NarrowFloat float8_e5m2fnuz{5, 2, 16, NarrowFloat::Specials::negative_zero_is_nan};
inline constexpr NarrowFloat float8_e8m0{8, 0, 127, NarrowFloat::Specials::all_ones_is_nan};

/// The float32 values of a C-contiguous uint8 array of codes.
inline NDArray widened(const NDArray& codes, const NarrowFloat& format) {
  std::array<float, 256> table{};
  for (std::size_t code = 0; code < table.size(); ++code)
    table[code] = format.value_of(static_cast<std::uint8_t>(code));
  NDArray values = allocate(codes.shape(), DType::float32);
  const auto* const from = raw(codes).data<const std::uint8_t>();
  auto* const to = raw(values).data<float>();
  for (std::int64_t i = 0; i < codes.size(); ++i) to[i] = table[from[i]];
  return values;
}

}  // namespace ndtape::detail
