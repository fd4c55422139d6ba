#pragma once

#include <cstdint>

namespace ndtape::detail::cpu {

/// A matrix of int8 or uint8 whose columns are adjacent.
struct ByteMatrix {
  const std::uint8_t* data;
  std::int64_t row_stride;
  bool is_signed;
  /// One for each row of a left operand, or each column of a right one. A stride of 0 repeats the first.
  const std::uint8_t* zero_points;
  std::int64_t zero_stride;
};

/// No size is zero.
struct ByteProduct {
  std::int64_t m, n, k;
  ByteMatrix a, b;
  std::int32_t* c;
  std::int64_t c_row_stride;

  /// The product that gives one block of c.
  ByteProduct block(std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns) const {
    ByteProduct part{rows, columns, k, a, b, c + (row * c_row_stride + column), c_row_stride};
    part.a.data += row * a.row_stride;
    part.a.zero_points += row * a.zero_stride;
    part.b.data += column;
    part.b.zero_points += column * b.zero_stride;
    return part;
  }
};

/// Blocks of c whose sizes are multiples of these waste no part of a register tile.
inline constexpr std::int64_t byte_tile_rows = 6, byte_tile_columns = 64;

/// Sets c to the product of a and b, each less its zero points, on the calling thread. The sums wrap.
void byte_gemm(const ByteProduct& product);

}  // namespace ndtape::detail::cpu
