#pragma once

#include <cstdint>

#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/piecewise.hpp"
#include "ndtape/ops/rounding.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape {

/// For the cells 1 2 3, two more at the start are: constant c c, reflect 3 2, symmetric 2 1, edge 1 1, wrap 2 3.
enum class PadMode : std::uint8_t { constant, reflect, symmetric, edge, wrap };

struct PadOptions {
  PadMode mode = PadMode::constant;
  Scalar value = 0;
};

namespace detail::ops {

struct PadParams : PadOptions {
  void fields(Fields& field) {
    static constexpr std::string_view modes[] = {"constant", "reflect", "symmetric", "edge", "wrap"};
    field.choice("mode", mode, modes);
    field("value", value);
  }
};

struct Pad : Definition {
  static constexpr std::string_view name = "pad";
  struct Params : PadParams {
    Ints before, after;
    void fields(Fields& field) {
      field.required("before", before);
      field.required("after", after);
      PadParams::fields(field);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    Shape shape = in[0].shape();
    if (p.before.rank() != shape.rank() || p.after.rank() != shape.rank() || !is_concrete(p.before) ||
        !is_concrete(p.after)) {
      refuse("before {} and after {} need a width of 0 or more for each axis of {}", p.before, p.after, shape);
    }
    require_storable(p.value, in[0].dtype());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const std::int64_t added = checked_sum(p.before[axis], p.after[axis]);
      if (shape[axis] == 0 && added > 0 && p.mode != PadMode::constant) refuse("axis {} has no cells to repeat", axis);
      if (shape[axis] != unknown_size) shape[axis] = checked_sum(shape[axis], added);
    }
    return shape;
  }
  /// The cells that positions outside an axis repeat.
  static NDArray sources(const NDArray& positions, std::int64_t size, PadMode mode) {
    if (mode == PadMode::edge || size == 1) return clip(positions, 0, size - 1);
    if (mode == PadMode::wrap) return positions % size;
    const std::int64_t period = mode == PadMode::reflect ? 2 * size - 2 : 2 * size;
    const NDArray phase = positions % period;
    return where(phase < size, phase, (mode == PadMode::reflect ? period : period - 1) - phase);
  }
  static NDArray compose(Inputs in, const Params& p) {
    NDArray y = in[0];
    if (p.mode == PadMode::constant || y.size() == 0) {
      y = full(shape(in, p), p.value, y.dtype());
      slice(y, p.before, in[0].shape()).assign(in[0]);
      return y;
    }
    for (int axis = y.rank() - 1; axis >= 0; --axis) {
      const std::int64_t size = y.shape()[axis];
      if (p.before[axis] + p.after[axis] > 0)
        y = take(y, sources(arange(-p.before[axis], size + p.after[axis]), size, p.mode), axis);
    }
    return shares_storage(y, in[0]) ? y.copy() : y;
  }
};

struct PadBy : Definition {
  static constexpr std::string_view name = "pad_by";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  using Params = PadParams;
  static Shape shape(Inputs in, const Params&) {
    if (!is_integer(in[1].dtype()) || !shapes_agree(in[1].shape(), {in[0].rank(), 2})) {
      refuse("the widths for {} must be integers [{}, 2], not {} {}", in[0].shape(), in[0].rank(), in[1].dtype(),
             in[1].shape());
    }
    return Shape::filled(in[0].rank(), unknown_size);
  }
  static NDArray compose(Inputs in, const Params& p) {
    return apply_with<Pad>({p, in[1](all(), 0).to_vector<std::int64_t>(), in[1](all(), 1).to_vector<std::int64_t>()},
                           in[0]);
  }
};

using PaddingOps = OpList<Pad, PadBy>;

inline NDArray pad_by(const NDArray& x, const NDArray& widths, const PadOptions& options) {
  return apply_with<PadBy>({options}, x, widths);
}

}  // namespace detail::ops

/// `x` with so many cells before and after each axis.
inline NDArray pad(const NDArray& x, const Ints& before, const Ints& after, const PadOptions& options = {}) {
  return detail::apply_with<detail::ops::Pad>({{options}, before, after}, x);
}

/// The same with the widths in an integer array [rank, 2].
template <detail::ops::AnArray Widths>
NDArray pad(const NDArray& x, const Widths& widths, const PadOptions& options = {}) {
  return detail::ops::pad_by(x, widths, options);
}

}  // namespace ndtape
