#pragma once

#include "ndtape/ops/comparisons.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape {
namespace detail::ops {

struct Extreme : Choice {
  /// Ties share the gradient evenly. A NaN result came from the NaN elements.
  static NDArray gradient(const NDArray& g, Input<0> x, Output y, const Params& p) {
    const NDArray chosen = (x == with_kept_axes(y, p)) | isnan(x);
    return where(chosen, with_kept_axes(g, p) / sum(chosen, p.axes, {.keepdims = true}), 0);
  }
};

struct PositionOfExtreme : Choice {
  static DType result_type(DType) { return DType::int64; }
};

struct Truth : Reduction {
  static DType result_type(DType) { return DType::boolean; }
};

struct Max : Extreme {
  static constexpr std::string_view name = "max";
};

struct Min : Extreme {
  static constexpr std::string_view name = "min";
};

struct ArgMax : PositionOfExtreme {
  static constexpr std::string_view name = "argmax";
};

struct ArgMin : PositionOfExtreme {
  static constexpr std::string_view name = "argmin";
};

struct AnyOf : Truth {
  static constexpr std::string_view name = "any";
};

struct AllOf : Truth {
  static constexpr std::string_view name = "all";
};

using ExtremumOps = OpList<Max, Min, ArgMax, ArgMin, AnyOf, AllOf>;

}  // namespace detail::ops

/// The largest element over these axes, or NaN if there is one.
inline NDArray max(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Max>(x, axes, options);
}

/// The smallest element over these axes, or NaN if there is one.
inline NDArray min(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Min>(x, axes, options);
}

/// The position of the first largest element, or of the first NaN, counted in C order over these axes.
inline NDArray argmax(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::ArgMax>(x, axes, options);
}

/// The position of the first smallest element, or of the first NaN, counted in C order over these axes.
inline NDArray argmin(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::ArgMin>(x, axes, options);
}

/// Whether any element over these axes is non-zero.
inline NDArray any(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::AnyOf>(x, axes, options);
}

/// Whether every element over these axes is non-zero.
inline NDArray all(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::AllOf>(x, axes, options);
}

}  // namespace ndtape
