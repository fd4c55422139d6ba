#pragma once

// Single steps of two methods of order 5, on real vectors. The times are float64 arrays, so that a step is
// differentiated by its ends too.

#include <cmath>
#include <optional>

#include "ndtape/solvers/implicit.hpp"

namespace ndtape::detail::solving {

struct State {
  NDArray t, y, slope;
};

struct Step {
  State end;
  /// An estimate of what the step adds to the error.
  NDArray error;
};

/// The explicit pair of Dormand and Prince, whose last stage is the next step's first.
inline Step dormand_prince_step(Slope f, const State& from, const NDArray& t) {
  static constexpr double nodes[] = {1. / 5, 3. / 10, 4. / 5, 8. / 9, 1, 1};
  // The last row is the difference between the solutions of orders 5 and 4.
  static constexpr double weights[7][7] = {
      {1. / 5},
      {3. / 40, 9. / 40},
      {44. / 45, -56. / 15, 32. / 9},
      {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
      {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
      {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84},
      {71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40}};
  const NDArray span = t - from.t, h = ops::in_dtype(span, from.y.dtype());
  Arrays slopes{from.slope};
  const auto change = [&](const double* row) {
    NDArray total = slopes[0] * row[0];
    for (std::size_t i = 1; i < slopes.size(); ++i) total = std::move(total) + slopes[i] * row[i];
    return std::move(total) * h;
  };
  NDArray y;
  for (int stage = 0; stage < 6; ++stage) {
    y = from.y + change(weights[stage]);
    slopes.push_back(f(nodes[stage] == 1 ? t : from.t + span * nodes[stage], y));
  }
  return {{t, y, slopes.back()}, unrecorded([&] { return change(weights[6]); })};
}

/// The implicit method Radau IIA with three stages, and Hairer and Wanner's estimate of its error. There is no step
/// where Newton's method fails. `measure(error, y)` gives the share of the tolerance that an error in y uses.
inline std::optional<Step> radau_step(Slope f, const State& from, const NDArray& t,
                                      FunctionRef<double(const NDArray&, const NDArray&)> measure) {
  const double r = std::sqrt(6.0), nodes[] = {(4 - r) / 10, (4 + r) / 10, 1};
  const DType dtype = from.y.dtype();
  const std::int64_t n = from.y.size();
  const NDArray span = t - from.t, h = ops::in_dtype(span, dtype);
  const NDArray weights = array({{(88 - 7 * r) / 360, (296 - 169 * r) / 1800, (-2 + 3 * r) / 225},
                                 {(296 + 169 * r) / 1800, (88 + 7 * r) / 360, (-2 - 3 * r) / 225},
                                 {(16 - r) / 36, (16 + r) / 36, 1. / 9}},
                                dtype) *
                          h;
  const auto stage = [&](const NDArray& changes, int i) { return from.y + changes(range(i * n, (i + 1) * n)); };
  const auto equation = [&](const NDArray& changes) {
    Arrays slopes;
    for (int i = 0; i < 3; ++i) slopes.push_back(f(i == 2 ? t : from.t + span * nodes[i], stage(changes, i)));
    return changes - flatten(matmul(weights, stack(slopes)));
  };

  NDArray changes = zeros({3 * n}, dtype), error;
  without_recording([&] {
    const NDArray exact = jacobian([&](const NDArray& y) { return f(from.t, y); })(from.y);
    const NDArray slopes = where(isfinite(exact), exact, 0).astype(DType::float64);
    const NDArray blocks = weights(all(), newaxis, all(), newaxis) * slopes(all(), newaxis);
    const NDArray inverse = linalg::inv(eye(3 * n, DType::float64) - reshape(blocks, {3 * n, 3 * n}));
    double last = HUGE_VAL;
    for (int turn = 0;; ++turn) {
      const NDArray correction = matmul(inverse, equation(changes)).astype(dtype);
      changes = changes - correction;
      const double size = measure(reshape(correction, {3, n}), stage(changes, 2));
      // Corrections that are within the tolerance and no longer shrink are rounding.
      if (size <= 1e-3 || (size <= 1 && size > last / 2)) break;
      if (!(size <= 1 || size < last || turn < 2) || turn == 15) return;
      last = size;
    }
    const double eigenvalue = 3 + std::cbrt(9.0) - std::cbrt(3.0);
    const NDArray filter = linalg::inv(eye(n, DType::float64) * eigenvalue - slopes * h);
    const NDArray rest = matmul(array({-13 - 7 * r, -13 + 7 * r, -1.0}) / 3, reshape(changes, {3, n}));
    error = matmul(filter, from.slope * h + rest).astype(dtype);
    // A very stiff element's estimate does not shrink with its error until it is filtered again.
    if (measure(error, stage(changes, 2)) > 1)
      error = matmul(filter, f(from.t, from.y + error) * h + rest).astype(dtype);
  });
  if (!error.defined()) return none;
  const NDArray y = stage(with_implicit_derivatives("odeint", equation, stop_gradient(changes)), 2);
  return Step{{t, y, unrecorded([&] { return f(t, y); })}, error};
}

}  // namespace ndtape::detail::solving
