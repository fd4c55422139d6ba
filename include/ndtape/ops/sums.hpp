#pragma once

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/joining.hpp"
#include "ndtape/ops/reduction.hpp"

namespace ndtape {

struct ScanOptions {
  /// Whether each result leaves out the element at its own position.
  bool exclusive = false;
  /// Whether to run from the end of the axis.
  bool reverse = false;
};

namespace detail::ops {

struct Sum : Reduction {
  static constexpr std::string_view name = "sum";
  static DType result_type(DType dtype) { return total_type(dtype); }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, const Params& p) {
    return broadcast_to(with_kept_axes(g, p), x.shape);
  }
};

struct Mean : Reduction {
  static constexpr std::string_view name = "mean";
  static DType result_type(DType dtype) { return is_inexact(dtype) ? dtype : DType::float64; }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, const Params& p) {
    return Sum::gradient(g / reduced_count(x.shape, p.axes), x, p);
  }
};

struct Prod : Reduction {
  static constexpr std::string_view name = "prod";
  static DType result_type(DType dtype) { return total_type(dtype); }

  /// For each element of a matrix, the product of the others in its row. It halves the rows pair by pair and never
  /// divides, so zeros are safe at every order of derivative.
  static NDArray others(const NDArray& x) {
    const std::int64_t rows = x.shape()[0], count = x.shape()[1];
    if (count < 2) return ones_like(x);
    const NDArray even = count % 2 == 0 ? x : concat({x, ones({rows, 1}, x.dtype())}, 1);
    const NDArray pairs = reshape(even, {rows, -1, 2});
    const NDArray outside = others(pairs(ellipsis, 0) * pairs(ellipsis, 1));
    return narrow(reshape(expand_dims(outside, 2) * flip(pairs, 2), {rows, -1}), 1, 0, count);
  }
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    if (x->size() == 0) return {};
    const AxisSet reduced(p.axes, x->rank());
    Ints order, inverse = Ints::filled(x->rank(), 0);
    for (const bool last : {false, true}) {
      for (int axis = 0; axis < x->rank(); ++axis) {
        if (reduced.contains(axis) != last) continue;
        inverse[axis] = order.rank();
        order.push_back(axis);
      }
    }
    const NDArray moved = permute(x, order);
    const NDArray slope = others(reshape(moved, {-1, reduced_count(x->shape(), p.axes)}));
    return times(with_kept_axes(g, p), permute(reshape(slope, moved.shape()), inverse));
  }
};

struct CumSum : Definition {
  static constexpr std::string_view name = "cumsum";
  struct Params : ScanOptions {
    int axis = 0;
    void fields(Fields& field) {
      field("axis", axis);
      field("exclusive", exclusive);
      field("reverse", reverse);
    }
  };
  static DType result_type(DType dtype) { return total_type(dtype); }
  static Shape shape(Inputs in, const Params& p) {
    normalize_axis(p.axis, in[0].rank());
    return in[0].shape();
  }
  static NDArray gradient(const NDArray& g, const Params& p) {
    return apply_with<CumSum>({{p.exclusive, !p.reverse}, p.axis}, g);
  }
};

using SumOps = OpList<Sum, Mean, Prod, CumSum>;

}  // namespace detail::ops

/// The sum over these axes. Integers and booleans give 64-bit integers.
inline NDArray sum(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Sum>(x, axes, options);
}

/// The mean over these axes; NaN for no elements. Integers give float64.
inline NDArray mean(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Mean>(x, axes, options);
}

/// The product over these axes. Integers and booleans give 64-bit integers.
inline NDArray prod(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Prod>(x, axes, options);
}

/// The running sum along an axis.
inline NDArray cumsum(const NDArray& x, int axis, const ScanOptions& options = {}) {
  return detail::apply_with<detail::ops::CumSum>({options, axis}, x);
}

}  // namespace ndtape
