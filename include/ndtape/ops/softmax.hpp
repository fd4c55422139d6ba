#pragma once

#include "ndtape/ops/powers.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape {
namespace detail::ops {

struct Normalisation : AlongAxes {
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  struct Params {
    Axes axes = -1;
    void fields(Fields& field) { field("axes", axes); }
  };
  static Shape shape(Inputs in, const Params& p) {
    [[maybe_unused]] const AxisSet in_range(p.axes, in[0].rank());
    return in[0].shape();
  }
};

struct Softmax : Normalisation {
  static constexpr std::string_view name = "softmax";
  static NDArray gradient(const NDArray& g, Output y, const Params& p) {
    return times(g - sum(times(g, y), p.axes, {.keepdims = true}), y);
  }
};

struct LogSoftmax : Normalisation {
  static constexpr std::string_view name = "log_softmax";
  static NDArray gradient(const NDArray& g, Output y, const Params& p) {
    return g - times(sum(g, p.axes, {.keepdims = true}), exp(y));
  }
};

struct LogSumExp : Reduction {
  static constexpr std::string_view name = "logsumexp";
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return times(with_kept_axes(g, p), apply_with<Softmax>({p.axes}, x));
  }
};

using SoftmaxOps = OpList<Softmax, LogSoftmax, LogSumExp>;

}  // namespace detail::ops

/// exp(x), scaled to sum to 1 over these axes. A slice of nothing but minus infinity gives zeros.
inline NDArray softmax(const NDArray& x, const Axes& axes = -1) {
  return detail::apply_with<detail::ops::Softmax>({axes}, x);
}

/// log(softmax(x)), without overflow or underflow on the way.
inline NDArray log_softmax(const NDArray& x, const Axes& axes = -1) {
  return detail::apply_with<detail::ops::LogSoftmax>({axes}, x);
}

/// log(sum(exp(x))) over these axes, without overflow on the way.
inline NDArray logsumexp(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::LogSumExp>(x, axes, options);
}

}  // namespace ndtape
