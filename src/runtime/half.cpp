#include "ndtape/core/half.hpp"

#include <bit>
#include <cmath>

#include <Eigen/Core>

namespace ndtape {
namespace {

// Rounding to the nearest float could land on a tie between two halves. Rounding to the odd neighbour never does.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  const std::uint32_t towards_zero =
      std::bit_cast<std::uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0);
  return std::bit_cast<float>(towards_zero | 1);
}

template <class Half> std::uint16_t encode(double value) {
  return Eigen::numext::bit_cast<std::uint16_t>(Half(round_to_odd(value)));
}

template <class Half> float decode(std::uint16_t bits) {
  return static_cast<float>(Eigen::numext::bit_cast<Half>(bits));
}

}  // namespace

Float16::Float16(double value) noexcept : bits_(encode<Eigen::half>(value)) {}
Float16::operator float() const noexcept { return decode<Eigen::half>(bits_); }

BFloat16::BFloat16(double value) noexcept : bits_(encode<Eigen::bfloat16>(value)) {}
BFloat16::operator float() const noexcept { return decode<Eigen::bfloat16>(bits_); }

}  // namespace ndtape
