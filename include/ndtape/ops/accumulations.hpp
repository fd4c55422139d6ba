#pragma once

// Running products, and the linear recurrence that differentiates them.

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/shape_rules.hpp"

namespace ndtape {

namespace detail::ops {

/// Along the last axis, `x` one place later and `first` before it.
inline NDArray delayed(const NDArray& x, int first) {
  return concat({full_like(x(ellipsis, range(0, 1)), first), x(ellipsis, range(0, -1))}, -1);
}

/// Along the last axis, y[0] = b[0] and y[i] = a[i] y[i - 1] + b[i]. Its gradient is the same recurrence backwards, so
/// products are differentiated without a division.
struct LinearScan : Definition {
  static constexpr std::string_view name = "linear_scan";
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
  static constexpr bool batches_leading_axes = true;
  static Shape shape(Inputs in, const Params&) {
    normalize_axis(-1, in[0].rank());
    return agreed_shape("factors", in[0].shape(), "terms", in[1].shape());
  }
  static constexpr Saves saves{.inputs = InputSet::only(0), .outputs = true};
  static void gradients(Backward& backward, const Params&) {
    const NDArray factors = delayed(flip(conjugated(backward.input(0)), -1), 0);
    const NDArray g = flip(apply<LinearScan>(factors, flip(backward.upstream(0), -1)), -1);
    if (backward.needs(0)) {
      const NDArray earlier = delayed(backward.output(0), 0);
      backward.add(0, guarded_times(g, earlier, earlier));
    }
    backward.add(1, g);
  }
};

/// From the upstream gradient and x. Its kernel keeps the partial products in range.
struct CumProdGradient : OnInexact {
  static constexpr std::string_view name = CumProdGradientName::name;
  static constexpr Arity arity{2};
  static constexpr bool batches_leading_axes = true;
  static Shape shape(Inputs in, const Params&) {
    normalize_axis(-1, in[1].rank());
    return agreed_shape("a gradient", in[0].shape(), "factors", in[1].shape());
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params&) {
    backward.add_gradients_of([](const Arrays& in) -> Arrays {
      // Factors from which on the upstream gradient is 0 do not count, whatever they hold.
      const NDArray x = where(isfinite(in[1]) | (cumsum(in[0] != 0, -1, {.reverse = true}) > 0), in[1], 0);
      const NDArray factors = delayed(x, 1), one_first = where(arange(x.shape()[-1]) == 0, factors, 0);
      const NDArray after = flip(apply<LinearScan>(delayed(flip(x, -1), 0), flip(in[0], -1)), -1);
      return {apply<ChainMultiply>(after, apply<LinearScan>(factors, one_first))};
    });
  }
};

struct CumProd : AlongOneAxis {
  static constexpr std::string_view name = "cumprod";
  using Params = CumSum::Params;
  static DType result_type(DType dtype) { return total_type(dtype); }
  static Shape shape(Inputs in, const Params& p) { return CumSum::shape(in, p); }
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    if (x->size() == 0) return {};
    const auto turned = [&](const NDArray& a) { return p.reverse ? flip(a, -1) : a; };
    NDArray upstream = turned(moveaxis(g, p.axis, -1));
    if (p.exclusive) upstream = flip(delayed(flip(upstream, -1), 0), -1);
    return moveaxis(turned(cumprod_gradient(upstream, turned(moveaxis(x, p.axis, -1)))), -1, p.axis);
  }
};

using AccumulationOps = OpList<LinearScan, CumProdGradient, CumProd>;

}  // namespace detail::ops

/// The running product along an axis. Integers and booleans give 64-bit integers.
inline NDArray cumprod(const NDArray& x, int axis, const ScanOptions& options = {}) {
  return detail::apply_with<detail::ops::CumProd>({options, axis}, x);
}

}  // namespace ndtape
