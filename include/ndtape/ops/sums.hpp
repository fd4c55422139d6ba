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
  static constexpr Linearity linearity = Linearity::in_all_together;
  static DType result_type(DType dtype) { return total_type(dtype); }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, const Params& p) {
    return broadcast_to(with_kept_axes(g, p), x.shape);
  }
};

struct Mean : Reduction {
  static constexpr std::string_view name = "mean";
  static constexpr Linearity linearity = Linearity::in_all_together;
  static DType result_type(DType dtype) { return is_inexact(dtype) ? dtype : DType::float64; }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, const Params& p) {
    if (x.shape.free_sizes()) [[unlikely]] {
      const NDArray count = apply_with<Sum>(p, broadcast_to(ones({}, DType::int64), x.shape));
      return Sum::gradient(g / count, x, p);
    }
    return Sum::gradient(g / reduced_count(x.shape, p.axes), x, p);
  }
};

/// Stands for the op of accumulations.hpp, which builds on this file.
struct CumProdGradientName {
  static constexpr std::string_view name = "cumprod_gradient";
};

/// The gradient of the running product along the last axis of `x`. It never divides, so zeros are safe at every order.
inline NDArray cumprod_gradient(const NDArray& g, const NDArray& x) {
  return apply<CumProdGradientName>(g, conjugated(x));
}

struct Prod : Reduction {
  static constexpr std::string_view name = "prod";
  static DType result_type(DType dtype) { return total_type(dtype); }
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
    // The product of a row is the last of its running products.
    const std::int64_t count = reduced_count(x->shape(), p.axes);
    const NDArray moved = permute(x, order), upstream = where(arange(count) == count - 1, reshape(g, {-1, 1}), 0);
    return permute(reshape(cumprod_gradient(upstream, reshape(moved, {-1, count})), moved.shape()), inverse);
  }
};

struct CumSum : AlongOneAxis {
  static constexpr std::string_view name = "cumsum";
  static constexpr Linearity linearity = Linearity::in_all_together;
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
