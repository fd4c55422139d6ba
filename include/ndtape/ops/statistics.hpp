#pragma once

#include <cstdint>

#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/piecewise.hpp"

namespace ndtape {

struct VarianceOptions {
  /// The sum of squares is divided by n minus this: 0 for a population, 1 for a sample.
  double correction = 0;
  /// Whether the reduced axes stay, with size 1.
  bool keepdims = false;
};

namespace detail::ops {

struct Spread : Reduction {
  static constexpr bool needs_float = true;
  struct Params : ReduceParams {
    double correction = 0;
    void fields(Fields& field) {
      ReduceParams::fields(field);
      field("correction", correction);
    }
    double divisor(std::int64_t count) const {
      const double freedom = static_cast<double>(count) - correction;
      return freedom < 0 ? 0 : freedom;
    }
  };
  static DType result_type(DType dtype) { return real_dtype(dtype); }

  /// (x - mean) / divisor. The second pass takes out what rounding the mean left in, which matters if it is large.
  static NDArray scaled_deviations(const NDArray& x, const Params& p) {
    const NDArray rough = x - mean(x, p.axes, {.keepdims = true});
    return (rough - mean(rough, p.axes, {.keepdims = true})) / p.divisor(reduced_count(x.shape(), p.axes));
  }
};

/// g · direction / length, and 0 where the length is 0.
inline NDArray along(const NDArray& g, const NDArray& direction, const NDArray& length) {
  return apply<ChainMultiply>(unless_zero(length, g), direction / where(length == 0, 1, length));
}

struct Var : Spread {
  static constexpr std::string_view name = "var";
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return apply<ChainMultiply>(with_kept_axes(g, p) * 2, scaled_deviations(x, p));
  }
};

struct StdDev : Spread {
  static constexpr std::string_view name = "stddev";
  static NDArray gradient(const NDArray& g, Input<0> x, Output y, const Params& p) {
    return along(with_kept_axes(g, p), scaled_deviations(x, p), with_kept_axes(y, p));
  }
};

struct Norm1 : Reduction {
  static constexpr std::string_view name = "norm1";
  static DType result_type(DType dtype) { return total_type(real_dtype(dtype)); }
  // The magnitude of the lowest integer only fits in a wider type.
  static NDArray compose(Inputs in, const Params& p) {
    return apply_with<Sum>(p, abs(in_dtype(in[0], total_type(in[0].dtype()))));
  }
};

struct Norm2 : Reduction {
  static constexpr std::string_view name = "norm2";
  static constexpr bool needs_float = true;
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static NDArray gradient(const NDArray& g, Input<0> x, Output y, const Params& p) {
    return along(with_kept_axes(g, p), x, with_kept_axes(y, p));
  }
};

struct NormMax : Choice {
  static constexpr std::string_view name = "normmax";
  static constexpr Kinds accepts = all_kinds;
  static DType result_type(DType dtype) { return total_type(real_dtype(dtype)); }
  static NDArray compose(Inputs in, const Params& p) {
    return apply_with<Max>(p, abs(in_dtype(in[0], total_type(in[0].dtype()))));
  }
};

using StatisticOps = OpList<Var, StdDev, Norm1, Norm2, NormMax>;

}  // namespace detail::ops

/// The variance over these axes.
inline NDArray var(const NDArray& x, const Axes& axes = all(), const VarianceOptions& options = {}) {
  return detail::apply_with<detail::ops::Var>({{axes, options.keepdims}, options.correction}, x);
}

/// The standard deviation over these axes.
inline NDArray stddev(const NDArray& x, const Axes& axes = all(), const VarianceOptions& options = {}) {
  return detail::apply_with<detail::ops::StdDev>({{axes, options.keepdims}, options.correction}, x);
}

/// The sum of magnitudes over these axes.
inline NDArray norm1(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Norm1>(x, axes, options);
}

/// The square root of the sum of squared magnitudes over these axes, without overflow on the way.
inline NDArray norm2(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Norm2>(x, axes, options);
}

/// The largest magnitude over these axes.
inline NDArray normmax(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::NormMax>(x, axes, options);
}

}  // namespace ndtape
