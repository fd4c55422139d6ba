#pragma once

// Sampled functions and polynomials. They are composed of other ops, in src/backends/table_signals.cpp.

#include <cstdint>
#include <optional>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

struct TrapezoidOptions {
  /// The spacing, where no positions are given.
  double dx = 1;
  int axis = -1;
};

struct InterpOptions {
  /// The values beyond the ends, by default the first and the last.
  std::optional<double> left = {}, right = {};
};

/// `full` gives every overlap, `same` the middle of that in the longer vector's length, and `valid` the whole overlaps.
enum class ConvolveMode : std::uint8_t { full, same, valid };

/// The differences of neighbours along an axis, taken `n` times.
NDArray diff(Operand x, std::int64_t n = 1, int axis = -1);

/// The integral along an axis by the trapezoidal rule.
NDArray trapezoid(const NDArray& y, const TrapezoidOptions& options = {});
/// The same at the positions `x`, which is a vector or has the rank of `y`.
NDArray trapezoid(const NDArray& y, Operand x, const TrapezoidOptions& options = {});

/// The straight lines through the points (xp, fp), at `x`. `xp` must not fall.
NDArray interp(Operand x, const NDArray& xp, const NDArray& fp, const InterpOptions& options = {});

/// The convolution of two vectors, summed directly. `fft` is faster where both are long.
NDArray convolve(const NDArray& a, const NDArray& b, ConvolveMode mode = ConvolveMode::full);

/// The polynomial with these coefficients, the highest power first, at `x`.
NDArray polyval(const NDArray& coefficients, Operand x);

}  // namespace ndtape
