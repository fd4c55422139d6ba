#pragma once

// New cells along one axis as weighted sums of a few old ones. Resizing, adaptive pooling and the importers use this.

#include "ndtape/core/function_ref.hpp"
#include "ndtape/ops/resizing.hpp"

namespace ndtape::detail::ops {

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
  NDArray mix(const NDArray& x, int axis) const;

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

/// `x` with `size` cells along an axis.
NDArray resample(const NDArray& x, int axis, std::int64_t size, const Resampling& how);

}  // namespace ndtape::detail::ops
