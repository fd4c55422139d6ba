#pragma once

// New cells along one axis as weighted sums of a few old ones. Resizing, adaptive pooling and the importers use this.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape {

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

namespace detail::ops {

/// A sparse matrix times `x` along an axis. Row i of the matrix has weights[i, t] in column cells[i, t], for each tap
/// t. A tap of weight 0 adds nothing, whatever its cell holds.
struct MixCells : OnInexact {
  static constexpr std::string_view name = "mix_cells";
  static constexpr Arity arity{3};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Linearity linearity = Linearity::in_all_together;
  struct Params {
    int axis = -1;
    /// If set, the matrix is transposed, and has so many rows.
    std::optional<std::int64_t> spread_over = {};
    void fields(Fields& field) {
      field("axis", axis);
      field("spread_over", spread_over);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    require_indices(in[1]);
    const Shape taps = agreed_shape("cells", in[1].shape(), "weights", in[2].shape());
    if (taps.rank() != 2 || in[2].dtype() != DType::float64)
      refuse("the weights are {} {}, and must be a float64 matrix", in[2].dtype(), taps);
    if (!p.spread_over) return with_size(in[0].shape(), p.axis, taps[0]);
    if (!sizes_agree(in[0].shape()[p.axis], taps[0]))
      refuse("axis {} of {} does not fit taps of {}", p.axis, in[0].shape(), taps);
    return with_size(in[0].shape(), p.axis, checked_shape({*p.spread_over})[0]);
  }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, Input<1> cells, Input<2> weights, const Params& p) {
    return apply_with<MixCells>({p.axis, p.spread_over ? std::nullopt : std::optional(x.shape[p.axis])}, g, cells,
                                weights);
  }
  static NDArray gradient2(const NDArray& g, Input<0> x, Input<1> cells, const Params& p) {
    const NDArray upstream = moveaxis(g, p.axis, -1), input = moveaxis(x, p.axis, -1);
    return real(p.spread_over ? times(take(upstream, cells, -1), expand_dims(input, -1))
                              : times(expand_dims(upstream, -1), take(input, cells, -1)));
  }
  static Arrays batch(const Batch& b, Params p) {
    if (b.batched[1] || b.batched[2]) return {};
    if (p.axis >= 0) ++p.axis;
    return b.run(b.inputs, &p);
  }
};

using ResamplingOps = OpList<MixCells>;

struct Taps {
  Taps(std::int64_t outputs, std::int64_t taps_each)
      : width(taps_each),
        cells(allocate({outputs, width}, DType::int64)),
        weights(allocate({outputs, width}, DType::float64)) {}

  void set(std::int64_t output, std::int64_t tap, std::int64_t cell, double weight) const {
    raw(cells).data<std::int64_t>()[output * width + tap] = cell;
    raw(weights).data<double>()[output * width + tap] = weight;
  }
  NDArray mix(const NDArray& x, int axis) const { return apply_with<MixCells>({axis}, x, cells, weights); }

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
    for (std::int64_t tap = 0; tap < taps.width; ++tap) {
      taps.set(i, tap, std::clamp<std::int64_t>(convert<std::int64_t>(cell(tap)), 0, cells - 1),
               how.mode == Interpolation::nearest ? 1 : weight(tap) / total);
    }
  }
  const bool only_moves =
      how.mode == Interpolation::nearest && x.dtype() != DType::float32 && x.dtype() != DType::float64;
  return only_moves ? take(x, flatten(taps.cells), axis) : taps.mix(x, axis);
}

}  // namespace detail::ops
}  // namespace ndtape
