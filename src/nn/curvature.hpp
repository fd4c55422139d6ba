#pragma once

// What second derivatives say about a point: whether it is a minimum, and where to go if it is not. Each parameter is
// measured by its own curvature, so the units of the parameters and of the loss change nothing.

#include <cstdint>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// The Hessian times a vector. All vectors here are float64.
using HessianProduct = FunctionRef<NDArray(const NDArray&)>;

/// Up to so many parameters the whole Hessian is formed. Beyond, conjugate gradients solve with its products.
inline constexpr std::int64_t most_for_whole_hessian = 128;

struct QuadraticModel {
  /// `sizes` are lengths for the parameters in which the loss is linear, and `epsilon` is that of the products.
  QuadraticModel(HessianProduct hessian, const NDArray& gradient, const NDArray& sizes, double epsilon);

  /// Whether another point has nearly this Hessian.
  bool agrees_with(HessianProduct other) const;

  /// Newton's step from a point with this gradient, across the valley only. There must be a valley.
  NDArray step_to_floor(const NDArray& gradient) const;

  /// For each parameter, a length over which the curvature is about 1.
  NDArray scales;
  /// The parameters without slope or curvature.
  NDArray flat;
  /// Newton's step, with negative curvature taken as positive.
  NDArray step;
  /// How much the loss can still fall by this model. It is infinite where that is not known.
  double gain = 0;
  /// The least curvature that was met, in `scales`, and if it is negative a direction of length 1 that has it.
  double least_curvature = 0;
  NDArray downward;
  /// A direction of length 1 whose curvature is lost in rounding, if the whole Hessian shows one.
  NDArray valley;

 private:
  void solve_whole(HessianProduct hessian, const NDArray& gradient, const NDArray& sizes, double epsilon);
  void solve_iteratively(HessianProduct hessian, const NDArray& gradient, const NDArray& sizes, double epsilon);

  /// A vector, and the Hessian's product with it.
  NDArray probe_, response_;
  /// The inverse of the scaled Hessian across the valley.
  NDArray inverse_across_;
};

}  // namespace ndtape::detail
