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

  /// Half of x - mean, which cannot overflow. The second pass takes out what rounding the mean left in, which matters
  /// if it is large.
  static NDArray half_deviations(const NDArray& x, const Params& p) {
    const NDArray half = x * 0.5, rough = half - mean(half, p.axes, {.keepdims = true});
    return rough - mean(rough, p.axes, {.keepdims = true});
  }
  /// g · factor / divisor, in a shape that broadcasts against x.
  static NDArray per_element(const NDArray& g, double factor, const NDArray& x, const Params& p) {
    return over(with_kept_axes(g, p), p.divisor(reduced_count(x.shape(), p.axes)) / factor);
  }
};

struct Var : Spread {
  static constexpr std::string_view name = "var";
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return apply<ChainMultiply>(per_element(g, 4, x, p), half_deviations(x, p));
  }
};

struct StdDev : Spread {
  static constexpr std::string_view name = "stddev";
  static NDArray gradient(const NDArray& g, Input<0> x, Output y, const Params& p) {
    const NDArray spread = with_kept_axes(y, p);
    return apply<ChainRatio>(unless_zero(spread, per_element(g, 2, x, p)), half_deviations(x, p), spread);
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

/// a · x / length, where the length is the norm2 of x over the axes. One that is out of range is measured again.
struct Norm2Gradient : ChainRatio {
  static constexpr std::string_view name = "norm2_gradient";
  static constexpr bool elementwise = false;
  struct Params {
    Axes axes = all();
    void fields(Fields& field) { field("axes", axes); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape& shape = in[1].shape();
    [[maybe_unused]] const AxisSet in_range(p.axes, shape.rank());
    if (!broadcasts_to(in[0].shape(), shape) || !broadcasts_to(in[2].shape(), shape)) {
      refuse("factors of {} and lengths of {} do not broadcast to {}", in[0].shape(), in[2].shape(), shape);
    }
    return shape;
  }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  static void gradients(Backward& backward, const Params& p);
  static Arrays batch(const Batch& b, const Params& p) {
    const Params shifted{Batch::shifted(p.axes, b.rank(1))};
    return b.run({b.aligned(0, b.rank(1)), b.all(1), b.aligned(2, b.rank(1))}, &shifted);
  }
};

struct Norm2 : Reduction {
  static constexpr std::string_view name = "norm2";
  static constexpr bool needs_float = true;
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static NDArray gradient(const NDArray& g, Input<0> x, Output y, const Params& p) {
    const NDArray length = with_kept_axes(y, p);
    return apply_with<Norm2Gradient>({p.axes}, unless_zero(length, with_kept_axes(g, p)), x, length);
  }
};

inline void Norm2Gradient::gradients(Backward& backward, const Params& p) {
  const NDArray &g = backward.upstream(0), &a = backward.input(0), &given = backward.input(2);
  const NDArray overflowed = isinf(real(given));
  const DType dtype = promote_types(real_dtype(given.dtype()), DType::float32);
  const NDArray scale = where(overflowed, 0x1p-32, ones({}, dtype)), x = backward.input(1) * scale;
  const NDArray length = where(overflowed, apply_with<Norm2>({p.axes, true}, x), given);
  if (backward.needs(0)) backward.add(0, guarded_times(g, x / length, a));
  if (backward.needs(1)) backward.add(1, guarded_ratio(g, a, length, a) * scale);
  if (backward.needs(2)) backward.add(2, guarded_ratio(g, backward.output(0), length, a) * -scale);
}

struct NormMax : Choice {
  static constexpr std::string_view name = "normmax";
  static constexpr Kinds accepts = all_kinds;
  static DType result_type(DType dtype) { return total_type(real_dtype(dtype)); }
  static NDArray compose(Inputs in, const Params& p) {
    return apply_with<Max>(p, abs(in_dtype(in[0], total_type(in[0].dtype()))));
  }
};

using StatisticOps = OpList<Var, StdDev, Norm1, Norm2Gradient, Norm2, NormMax>;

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
