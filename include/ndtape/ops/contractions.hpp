#pragma once

// Products that sum over chosen axes, or over none.

#include <cstdint>

#include "ndtape/ops/einsum.hpp"
#include "ndtape/ops/extrema.hpp"

namespace ndtape {

namespace detail {

struct CrossParams {
  int axis = -1;
  void fields(Fields& field) { field("axis", axis); }
};

}  // namespace detail

namespace detail::ops {

struct Tensordot : Contraction {
  static constexpr std::string_view name = "tensordot";
  struct Params {
    Ints axes_of_a, axes_of_b;
    void fields(Fields& field) {
      field.required("axes_of_a", axes_of_a);
      field.required("axes_of_b", axes_of_b);
    }
  };
  static Ints other_axes(const NDArray& x, const Ints& axes) {
    const AxisSet summed(axes, x.rank());
    Ints others;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!summed.contains(axis)) others.push_back(axis);
    }
    return others;
  }
  static Shape sizes(const NDArray& x, Ints axes) {
    for (std::int64_t& axis : axes) axis = x.shape()[normalize_axis(axis, x.rank())];
    return axes;
  }
  static Shape shape(Inputs in, const Params& p) {
    agreed_shape("summed axes", sizes(in[0], p.axes_of_a), "summed axes", sizes(in[1], p.axes_of_b));
    return joined(sizes(in[0], other_axes(in[0], p.axes_of_a)), sizes(in[1], other_axes(in[1], p.axes_of_b)));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const auto matrix = [](const NDArray& x, const Ints& rows, const Ints& columns) {
      return reshape(permute(x, joined(rows, columns)),
                     {element_count(sizes(x, rows)), element_count(sizes(x, columns))});
    };
    return reshape(matmul(matrix(in[0], other_axes(in[0], p.axes_of_a), p.axes_of_a),
                          matrix(in[1], p.axes_of_b, other_axes(in[1], p.axes_of_b))),
                   shape(in, p));
  }
};

struct Outer : Contraction {
  static constexpr std::string_view name = "outer";
  static Shape shape(Inputs in, const Params&) { return {in[0].size(), in[1].size()}; }
  static NDArray compose(Inputs in, const Params&) { return expand_dims(flatten(in[0]), 1) * flatten(in[1]); }
};

struct Cross : Contraction {
  static constexpr std::string_view name = "cross";
  static constexpr Linearity linearity = Linearity::in_each_of_two;
  using Params = CrossParams;
  static int from_end(Inputs in, const Params& p) {
    if (p.axis >= 0 && in[0].rank() != in[1].rank()) refuse("the ranks differ, so count the axis from the end");
    return normalize_axis(p.axis, in[0].rank()) - in[0].rank();
  }
  static Shape shape(Inputs in, const Params& p) {
    const int axis = from_end(in, p);
    if (!sizes_agree(in[0].shape()[axis], 3) || !sizes_agree(in[1].shape()[axis], 3))
      refuse("{} and {} must have size 3 along axis {}", in[0].shape(), in[1].shape(), p.axis);
    return broadcast_shapes(in[0].shape(), in[1].shape());
  }
  /// An operand as a slope. What is not finite does not count in a vector whose upstream gradient is 0.
  static NDArray slope(const NDArray& x, const NDArray& g, const Params& p) {
    return where(isfinite(x) | any(g, p.axis, {.keepdims = true}), conjugated(x), 0);
  }
  static NDArray gradient(const NDArray& g, Input<1> b, const Params& p) {
    return apply_with<Cross>(p, slope(b, g, p), g);
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, const Params& p) {
    return apply_with<Cross>(p, g, slope(a, g, p));
  }
  static Arrays batch(const Batch& b, Params p) {
    if (p.axis >= 0) p.axis -= b.rank(0);
    return b.run_aligned(&p);
  }
};

using ContractionOps = OpList<Tensordot, Outer, Cross>;

}  // namespace detail::ops

/// The sum of products over these axes of `a` and those of `b`. The others remain, those of `a` first.
inline NDArray tensordot(const NDArray& a, const NDArray& b, const Ints& axes_of_a, const Ints& axes_of_b) {
  return detail::apply_with<detail::ops::Tensordot>({axes_of_a, axes_of_b}, a, b);
}

/// The product of each element of `a` with each of `b`, as a matrix.
inline NDArray outer(const NDArray& a, const NDArray& b) { return detail::apply<detail::ops::Outer>(a, b); }

/// The cross product of vectors of three along an axis, which is counted from the end. The others broadcast.
inline NDArray cross(const NDArray& a, const NDArray& b, int axis = -1) {
  return detail::apply_with<detail::ops::Cross>({axis}, a, b);
}

}  // namespace ndtape
