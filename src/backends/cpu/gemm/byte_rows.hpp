#pragma once

// The loops of a quantised convolution besides its matrix product.

#include <cstdint>
#include <cstring>
#include <span>

#include "backends/windows.hpp"

namespace ndtape::detail::cpu {

/// Short copies of a fixed size are single moves. The last one overlaps the one before.
template <std::int64_t Size = 32> void copy_bytes(const std::uint8_t* from, std::int64_t count, std::uint8_t* to) {
  if constexpr (Size > 1) {
    if (count < Size) return copy_bytes<Size / 2>(from, count, to);
  }
  for (std::int64_t i = 0; i + Size < count; i += Size) std::memcpy(to + i, from + i, Size);
  if (count > 0) std::memcpy(to + (count - Size), from + (count - Size), Size);
}

/// im2col: a row for each tap of each channel, with a column for each window of the tile.
void gather_byte_windows(const WindowTile& tile, const std::uint8_t* planes, std::int64_t channels,
                         std::uint8_t padding, std::uint8_t* rows);

struct ByteTap {
  std::int64_t offset;
  /// Less its zero point.
  std::int32_t weight;
};

/// How many elements past their ends `sum_byte_taps` may read and write its arrays.
inline constexpr std::int64_t byte_taps_overrun = 64;

/// Sets each `sums[i]` to the sum over the taps of `weight * (x[i + offset] - zero_point)`.
void sum_byte_taps(std::span<const ByteTap> taps, const std::uint8_t* x, std::uint8_t zero_point, bool is_signed,
                   std::int64_t count, std::int32_t* sums);

/// From sums to int8 or uint8. The bias and the scale are those of the first row, and all scales are finite.
struct Requantization {
  const std::int32_t* bias;
  const float* scale;
  std::uint8_t zero_point;
  bool is_signed;
};

/// The rows of `sums` are adjacent.
void requantize(const Requantization& how, const std::int32_t* sums, std::int64_t rows, std::int64_t columns,
                std::uint8_t* to, std::int64_t to_stride);

}  // namespace ndtape::detail::cpu
