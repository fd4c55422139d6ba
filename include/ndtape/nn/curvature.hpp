#pragma once

// What second derivatives say about a point: whether it is a minimum, and where to go if it is not. Each parameter is
// measured by its own curvature, so the units of the parameters and of the loss change nothing.

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/ndarray.hpp"
#include "ndtape/ops/linalg.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::minimizing {

/// The Hessian times a vector. All vectors here are float64.
using HessianProduct = FunctionRef<NDArray(const NDArray&)>;

/// Up to so many parameters the whole Hessian is formed. Beyond, conjugate gradients solve with its products.
inline constexpr std::int64_t most_for_whole_hessian = 128;

inline double dot(const NDArray& a, const NDArray& b) { return matmul(a, b).item<double>(); }

/// Entries from 1/2 to 1 in size. The seed is fixed so that a run repeats.
inline NDArray random_probe(std::int64_t size, int seed) {
  const NDArray draws = random::Generator(static_cast<std::uint64_t>(seed)).normal({size}, DType::float64);
  return where(draws < 0, -0.5, 0.5) + tanh(draws) * 0.5;
}

struct QuadraticModel {
  /// `sizes` are lengths for the parameters in which the loss is linear, and `epsilon` is that of the products.
  QuadraticModel(HessianProduct hessian, const NDArray& gradient, const NDArray& sizes, double epsilon) {
    if (gradient.size() <= most_for_whole_hessian) {
      solve_whole(hessian, gradient, sizes, epsilon);
    } else {
      solve_iteratively(hessian, gradient, sizes, epsilon);
    }
    // Without curvature, a slope goes down without end.
    if (const NDArray linear = flat & (gradient != 0); any(linear)) {
      step = where(linear, -sign(gradient) * sizes, step);
      flat = flat & ~linear;
      gain = INFINITY;
    }
    if (std::isnan(gain)) gain = INFINITY;
  }

  /// Whether another point has nearly this Hessian.
  bool agrees_with(HessianProduct other) const {
    return normmax(where(flat, 0, (other(probe_) - response_) * scales)).item<double>() <= 0.03;
  }

  /// Newton's step from a point with this gradient, across the valley only. There must be a valley.
  NDArray step_to_floor(const NDArray& gradient) const {
    return where(flat, 0, -scales * matmul(inverse_across_, gradient * scales));
  }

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
  /// Whether even the sign of that curvature is lost.
  bool is_singular = false;

 private:
  void solve_whole(HessianProduct hessian, const NDArray& gradient, const NDArray& sizes, double epsilon) {
    const std::int64_t n = gradient.size();
    std::vector<NDArray> rows;
    for (std::int64_t i = 0; i < n; ++i) rows.push_back(hessian(where(arange(n) == i, sizes, 0)) / sizes(i));
    const NDArray whole = stack(rows), own = abs(diagonal(whole));
    flat = ~any(whole, 1);
    scales = where(own > 0, 1 / sqrt(own), sizes);
    const auto scaled = [&] { return whole * scales * expand_dims(scales, 1); };
    // Away from a minimum, entries off the diagonal can be the larger ones.
    for (int sweep = 0; sweep < 8; ++sweep) scales = scales / sqrt(where(flat, 1, normmax(scaled(), 1)));
    probe_ = scales * random_probe(n, 0);
    response_ = matmul(whole, probe_);
    if (!all(isfinite(scaled()))) {
      step = zeros_like(gradient);
      gain = INFINITY;
      return;
    }
    const auto [curvatures, directions] = linalg::eigh(scaled() + diag(where(flat, 1.0, 0.0)));
    const double noise = 4 * epsilon * normmax(curvatures).item<double>();
    const NDArray slopes = matmul(where(flat, 0, gradient * scales), directions);
    const NDArray moves = slopes / maximum(abs(curvatures), std::max(noise, epsilon));
    step = where(flat, 0, -scales * matmul(directions, moves));
    gain = dot(slopes, moves) / 2;
    least_curvature = curvatures.at<double>(0);
    if (least_curvature < -noise) downward = scales * directions(all(), 0);

    const NDArray unresolved = abs(curvatures) <= 16 * noise;
    if (!any(unresolved)) return;
    is_singular = any(abs(curvatures) <= noise).item<bool>();
    const NDArray weights = where(unresolved, any(unresolved & (slopes != 0)) ? -slopes : ones_like(slopes), 0);
    valley = scales * matmul(directions, weights / norm2(weights));
    inverse_across_ = matmul(directions * where(unresolved, 0, 1 / abs(curvatures)), transpose(directions));
  }

  void solve_iteratively(HessianProduct hessian, const NDArray& gradient, const NDArray& sizes, double epsilon) {
    constexpr int sweeps = 8, probes = 2, most_products = 500;
    const std::int64_t n = gradient.size();
    // Each sweep halves the logarithm of the imbalance between rows.
    scales = sizes;
    for (int sweep = 0; sweep < sweeps; ++sweep) {
      NDArray row_sizes = zeros_like(gradient);
      for (int i = 0; i < probes; ++i) {
        probe_ = scales * random_probe(n, sweep * probes + i);
        response_ = hessian(probe_);
        row_sizes = maximum(row_sizes, abs(response_ * scales));
      }
      flat = row_sizes == 0;
      scales = scales / sqrt(where(flat, 1, row_sizes));
    }

    // A point without slope can still be a saddle, which a solve for any other vector finds out.
    const NDArray slopes = where(flat, 0, gradient * scales);
    const auto length = norm2(slopes).item<double>();
    NDArray residual = length > 0 ? -slopes / length : where(flat, 0, random_probe(n, 0));
    NDArray direction = residual, solution = zeros_like(gradient);
    double squares = dot(residual, residual), reached = 0;
    const double enough = squares * std::max(1e-10, 16 * epsilon);
    for (int product = 0; product < most_products && squares > enough; ++product) {
      const NDArray response = hessian(direction * scales) * scales;
      const double direction_squares = dot(direction, direction),
                   curvature = dot(direction, response) / direction_squares;
      least_curvature = std::min(least_curvature, curvature);
      const double distance = squares / direction_squares / std::max(std::abs(curvature), 4 * epsilon);
      solution = solution + direction * distance;
      reached += distance * squares;
      if (!(curvature > 4 * epsilon)) {
        if (curvature < -4 * epsilon) downward = direction * scales / std::sqrt(direction_squares);
        break;
      }
      residual = residual - response * distance;
      const double before = std::exchange(squares, dot(residual, residual));
      direction = residual + direction * (squares / before);
    }
    step = solution * scales * length;
    // What is left unsolved is taken to lie along the least curvature that products can resolve.
    gain = (reached + (squares > enough ? squares / epsilon : 0)) * length * length / 2;
  }

  /// A vector, and the Hessian's product with it.
  NDArray probe_, response_;
  /// The inverse of the scaled Hessian across the valley.
  NDArray inverse_across_;
};

}  // namespace ndtape::detail::minimizing
