#pragma once

// New cells along one axis as weighted sums of a few old ones. Resizing, adaptive pooling and the importers use this.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/sizes.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape {

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

namespace detail::ops {

struct Taps {
  Taps(std::int64_t outputs, std::int64_t taps_each)
      : width(taps_each),
        cells(allocate({outputs, width}, DType::int64)),
        weights(allocate({outputs, width}, DType::float64)) {}

  void set(std::int64_t output, std::int64_t tap, std::int64_t cell, double weight) const {
    raw(cells).data<std::int64_t>()[output * width + tap] = cell;
    raw(weights).data<double>()[output * width + tap] = weight;
  }
  /// A tap of weight 0 adds nothing, whatever its cell holds.
  NDArray mix(const NDArray& x, int axis) const {
    const std::int64_t outputs = cells.shape()[0];
    const NDArray factors = weights.astype(real_dtype(x.dtype()));
    const Shape trailing = Shape::filled(x.rank() - axis - 1, 1);
    // With the taps before the outputs, the sum adds whole rows.
    return sum(times(reshape(transpose(factors), joined({width, outputs}, trailing)), take(x, transpose(cells), axis)),
               axis);
  }

  std::int64_t width;
  NDArray cells, weights;
};

struct Resampling {
  Interpolation mode = Interpolation::nearest;
  /// Where an output lies among the old cells, whose centres are whole numbers. For `nearest` it is rounded down.
  FunctionRef<double(std::int64_t)> position;
  /// The parameter of Keys's cubic.
  double cubic_slope = -0.75;
  /// Whether taps past the ends are dropped and the others scaled up. Otherwise they read the nearest cell.
  bool drops_outside = false;
  /// Widens the filter by this factor, against aliasing.
  double width = 1;
};

inline double resampling_filter(double distance, const Resampling& how) {
  const double t = std::abs(distance), a = how.cubic_slope;
  if (how.mode == Interpolation::linear) return std::max(0.0, 1 - t);
  if (t <= 1) return ((a + 2) * t - (a + 3)) * t * t + 1;
  return t < 2 ? a * (t - 1) * (t - 2) * (t - 2) : 0;
}

/// `x` with `size` cells along an axis.
inline NDArray resample(const NDArray& x, int axis, std::int64_t size, const Resampling& how) {
  const std::int64_t cells = x.shape()[axis];
  if (cells == 0 && size > 0) refuse("axis {} of {} has no cells to make {} of", axis, x.shape(), size);
  const double radius = (how.mode == Interpolation::cubic ? 2 : 1) * how.width;
  const Taps taps(size, how.mode == Interpolation::nearest ? 1 : convert<std::int64_t>(2 * std::ceil(radius)));
  const std::int64_t taps_before = (taps.width - 1) / 2;
  for (std::int64_t i = 0; i < size; ++i) {
    const double position = how.position(i), first = std::floor(position) - static_cast<double>(taps_before);
    const auto cell = [&](std::int64_t tap) { return first + static_cast<double>(tap); };
    const auto weight = [&](std::int64_t tap) {
      const bool dropped = how.drops_outside && (cell(tap) < 0 || cell(tap) >= static_cast<double>(cells));
      return dropped ? 0 : resampling_filter((cell(tap) - position) / how.width, how);
    };
    double total = 0;
    for (std::int64_t tap = 0; tap < taps.width; ++tap) total += weight(tap);
    for (std::int64_t tap = 0; tap < taps.width; ++tap)
      taps.set(i, tap, std::clamp<std::int64_t>(convert<std::int64_t>(cell(tap)), 0, cells - 1), weight(tap) / total);
  }
  return how.mode == Interpolation::nearest ? take(x, flatten(taps.cells), axis) : taps.mix(x, axis);
}

}  // namespace detail::ops
}  // namespace ndtape
