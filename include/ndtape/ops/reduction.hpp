#pragma once

// What every op that reduces over axes shares.

#include <cstdint>

#include "ndtape/ops/batch.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {

struct ReduceOptions {
  /// Whether the reduced axes stay, with size 1.
  bool keepdims = false;
};

namespace detail::ops {

struct ReduceParams {
  Axes axes = all();
  bool keepdims = false;
  void fields(Fields& field) {
    field("axes", axes);
    field("keepdims", keepdims);
  }
};

/// How many elements go into each result.
inline std::int64_t reduced_count(const Shape& shape, const Axes& axes) {
  const AxisSet reduced(axes, shape.rank());
  Shape sizes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (reduced.contains(axis)) sizes.push_back(shape[axis]);
  }
  return element_count(sizes);
}

/// A result, or its gradient, in a shape that broadcasts against the input.
inline NDArray with_kept_axes(const NDArray& y, const ReduceParams& p) {
  return p.keepdims || p.axes.is_all() ? y : expand_dims(y, p.axes);
}

/// Sums and products of integers and booleans have 64 bits.
constexpr DType total_type(DType dtype) {
  if (is_inexact(dtype)) return dtype;
  return is_unsigned(dtype) ? DType::uint64 : DType::int64;
}

struct Reduction : AlongAxes {
  using Params = ReduceParams;
  static Shape shape(Inputs in, const Params& p) {
    const Shape& from = in[0].shape();
    const AxisSet reduced(p.axes, from.rank());
    Shape shape;
    for (int axis = 0; axis < from.rank(); ++axis) {
      if (!reduced.contains(axis) || p.keepdims) shape.push_back(reduced.contains(axis) ? 1 : from[axis]);
    }
    return shape;
  }
};

/// A reduction that picks one of the elements, so there must be one.
struct Choice : Reduction {
  static constexpr Kinds accepts = ordered_kinds;
  static Shape shape(Inputs in, const Params& p) {
    if (in[0].size() == 0 && reduced_count(in[0].shape(), p.axes) == 0) {
      refuse("there is nothing to choose from: {} is empty along the reduced axes", in[0].shape());
    }
    return Reduction::shape(in, p);
  }
};

template <class Def> NDArray reduce(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  return apply_with<Def>({axes, options.keepdims}, x);
}

}  // namespace detail::ops
}  // namespace ndtape
