#pragma once

// The Levenberg-Marquardt method in Moré's form, with bounds and a correction for curved valleys. Its own arithmetic is
// in float64, whatever the function's dtype.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndtape/nn/line_search.hpp"
#include "ndtape/solvers/implicit.hpp"
#include "ndtape/solvers/least_squares.hpp"

namespace ndtape::detail::solving {

/// Minimises |a · step + b|² + damping · |step|², passing over the directions in which `a` is only rounding.
class DampedSystem {
 public:
  DampedSystem(const NDArray& a, double epsilon) : factors_(linalg::svd(a)) {
    const double noise = 8 * epsilon + static_cast<double>(32 + a.shape()[1]) * ops::double_epsilon;
    rank = sum(factors_.s > factors_.s(0) * noise).item<std::int64_t>();
    const Range kept = range(0, rank);
    factors_ = {factors_.u(all(), kept), factors_.s(kept), factors_.vh(kept)};
  }

  /// The part of `b` that a step can cancel.
  NDArray projected(const NDArray& b) const { return matmul(b, factors_.u); }
  NDArray step(const NDArray& b) const { return -matmul(along_axes(b), factors_.vh); }

  /// Damps as little as keeps the step within the radius. The reciprocal of its length is nearly linear in the damping,
  /// so Newton's method finds that in a few turns.
  void keep_within(double radius, const NDArray& b) {
    for (int turn = 0; turn < 50; ++turn) {
      const NDArray parts = along_axes(b);
      const double length = number(norm2(parts));
      if (!(length > 1.05 * radius)) return;
      damping_ += (length / radius - 1) / number(sum(square(parts / length) / (square(factors_.s) + damping_)));
    }
  }

  std::int64_t rank;

 private:
  NDArray along_axes(const NDArray& b) const { return projected(b) * (factors_.s / (square(factors_.s) + damping_)); }

  linalg::SvdResult factors_;
  double damping_ = 0;
};

/// The residuals near a point, as residuals + q · r · (lengths * step).
struct LinearModel {
  NDArray x, residuals, jacobian;
  /// Of the residuals, and of the Jacobian's columns.
  double length;
  NDArray lengths = {};
  NDArray q = {}, r = {};
  /// The parameters that no bound holds back.
  NDArray free = {};
  /// The Gauss-Newton step, and the length of the change that it promises in the residuals.
  NDArray newton = {};
  double gain = 0;
  bool full_rank = false;
};

class TrustRegion {
 public:
  using Stop = solvers::LeastSquaresResult::Stop;

  /// `f` maps real vectors to real vectors. The bounds are vectors like `start`, or undefined.
  TrustRegion(std::string_view caller, Function f, const NDArray& start, const NDArray& lower, const NDArray& upper)
      : f_(f),
        dtype_(start.dtype()),
        lower_(lower.defined() ? wide(lower) : scalar(-HUGE_VAL)),
        upper_(upper.defined() ? wide(upper) : scalar(HUGE_VAL)),
        sizes_(where(start != 0, abs(wide(start)), 1)) {
    std::optional<LinearModel> first = model_at(wide(start));
    if (!first) fail(caller, "the function or its Jacobian is not finite at the start");
    here = std::move(*first);
  }

  NDArray solution() const { return here.x.astype(dtype_); }

  /// Steps until the next step is below the tolerance or none helps. False if it reaches `max_iterations` first.
  bool descend(double tolerance, std::int64_t max_iterations) {
    tolerance = std::max(tolerance, 4 * epsilon_);
    rescale(here.lengths);
    for (int stalls = 0; here.length > 0;) {
      // A parameter on its way to 0 has only its start for a measure.
      if (all(abs(here.newton) <= maximum(abs(here.x) * tolerance, near_zero() * epsilon_))) break;
      if (iterations >= max_iterations) return false;
      if (advance()) {
        ++iterations;
        stalls = 0;
        scales_ = maximum(scales_, here.lengths);
      } else if (is_stationary() || ++stalls > 2) {
        break;
      } else {
        // The region's shape may be to blame: the columns were once longer, or one is too short to hold its parameter.
        rescale(stalls == 1 ? here.lengths : maximum(here.lengths, here.length / maximum(abs(here.x), sizes_)));
      }
    }
    return true;
  }

  /// Whether the point at which `descend` ended is a minimum.
  Stop verdict() {
    if (here.length == 0 || (is_stationary() && here.full_rank && iterations > 0)) return Stop::converged;
    // The linear model cannot tell a minimum from a saddle, and misses one at which the Jacobian is singular.
    Stop stop = any(here.free & (here.lengths == 0)) ? Stop::no_effect
                : is_stationary()                    ? Stop::converged
                                                     : Stop::no_descent;
    runs_through([&] { stop = verdict_of_hessian(); });
    return stop;
  }

  /// Whether moving the unknowns by their rounding error accounts for every residual.
  bool is_at_root() const {
    if (here.full_rank && step_is_negligible()) return true;
    const NDArray rounding = maximum(abs(here.x) * (16 * epsilon_), near_zero());
    return all(abs(here.residuals) <= matmul(abs(here.jacobian), rounding)).item<bool>();
  }

  /// Divides each residual by the size of its terms, so that the units of equations do not matter.
  void balance_equations() {
    const NDArray terms = maximum(matmul(abs(here.jacobian), maximum(abs(here.x), sizes_)), abs(here.residuals));
    const NDArray divisors = where((terms > 0) & isfinite(terms), terms, 1);
    divisors_ = divisors_ * divisors;
    here = completed(here.x, here.residuals / divisors, here.jacobian / ops::as_column(divisors));
  }

  LinearModel here;
  std::int64_t iterations = 0, evaluations = 0;

 private:
  static NDArray wide(const NDArray& x) { return stop_gradient(x).astype(DType::float64); }
  static NDArray positive_or_one(const NDArray& x) { return where(x > 0, x, 1); }

  /// What counts as 0 in a parameter.
  NDArray near_zero() const { return minimum(sizes_, 1) * (16 * epsilon_); }
  bool step_is_negligible() const {
    return all(abs(here.newton) <= maximum(abs(here.x) * std::sqrt(epsilon_), near_zero())).item<bool>();
  }
  /// Half the digits of each parameter are settled, or the residuals are orthogonal to all that a step can change.
  bool is_stationary() const { return step_is_negligible() || here.gain <= std::pow(epsilon_, 0.25) * here.length; }

  void rescale(const NDArray& scales) {
    scales_ = scales;
    radius_ = std::max(number(norm2(scales * here.x)), here.length / 100);
  }

  LinearModel completed(const NDArray& x, const NDArray& residuals, const NDArray& jacobian) const {
    LinearModel m{x, residuals, jacobian, number(norm2(residuals)), norm2(jacobian, 0)};
    const auto [q, r] = linalg::qr(jacobian / positive_or_one(m.lengths));
    const NDArray b = matmul(residuals, q), slopes = matmul(b, r);
    m.q = q;
    m.r = r;
    m.free = ~(((x <= lower_) & (slopes > 0)) | ((x >= upper_) & (slopes < 0)) | (lower_ == upper_));
    const DampedSystem system(where(m.free, r, 0), epsilon_);
    m.newton = where(m.free & (m.lengths > 0), system.step(b) / m.lengths, 0);
    m.gain = number(norm2(system.projected(b)));
    m.full_rank = system.rank == sum(m.free).item<std::int64_t>();
    return m;
  }

  std::optional<LinearModel> model_at(const NDArray& x) {
    ++evaluations;
    const auto [value, slopes] = value_and_jacobian(f_)(x.astype(dtype_));
    epsilon_ = std::max({epsilon_, epsilon(dtype_), epsilon(value.dtype())});
    const NDArray residuals = wide(value) / divisors_, jacobian = wide(slopes) / reshape(divisors_, {-1, 1});
    if (!all_finite(norm2(residuals)) || !all_finite(norm2(jacobian))) return none;
    // A function that only tends to 0 must not be followed to where it underflows.
    const double steepest = number(normmax(slopes));
    if (evaluations > 1 && steepest > 0 && steepest < finfo(slopes.dtype()).smallest_normal) return none;
    return completed(x, residuals, jacobian);
  }

  /// A function that fails at the present point too is broken, and its exception is passed on.
  template <class Work> void at_trial_point(const Work& work) {
    if (!runs_through(work)) f_(solution());
  }

  struct Trial {
    NDArray x, residuals = {};
    /// The share of the cost that it saves.
    double fall = -HUGE_VAL;
  };

  NDArray nearest_allowed(const NDArray& x) const { return wide(minimum(maximum(x, lower_), upper_).astype(dtype_)); }

  Trial attempt(const NDArray& x) {
    Trial trial{x};
    if (!all_finite(x)) return trial;
    ++evaluations;
    at_trial_point([&] {
      trial.residuals = wide(f_(x.astype(dtype_))) / divisors_;
      const double share = number(norm2(trial.residuals)) / here.length;
      if (std::isfinite(share)) trial.fall = 1 - share * share;
    });
    return trial;
  }

  /// The best point of the model within the region. A parameter that would cross a bound is put on it, and the others
  /// are solved for again.
  std::pair<NDArray, DampedSystem> propose(const NDArray& a, const NDArray& b, const NDArray& scales) const {
    NDArray free = here.free & (here.lengths > 0), target = here.x;
    for (;;) {
      const NDArray rest = b + matmul(a, where(free, 0, (target - here.x) * scales));
      DampedSystem system(where(free, a, 0), epsilon_);
      system.keep_within(radius_, rest);
      const NDArray wanted = where(free, here.x + system.step(rest) / scales, target);
      const NDArray crosses = (wanted < lower_) | (wanted > upper_);
      target = minimum(maximum(wanted, lower_), upper_);
      if (!any(crosses)) return {nearest_allowed(target), std::move(system)};
      free = free & ~crosses;
    }
  }

  /// Moves to a better point, shrinking the region until it finds one.
  bool advance() {
    const NDArray scales = positive_or_one(scales_), a = here.r * (here.lengths / scales);
    const NDArray b = matmul(here.residuals, here.q), direction = here.residuals / here.length;
    // The share by which rounding can change the cost.
    const double blur =
        8 * epsilon_ * (1 + number(matmul(abs(direction), matmul(abs(here.jacobian), abs(here.x)))) / here.length);
    for (int turn = 0, blind_turns = 0; turn < 100 && blind_turns < 3; ++turn) {
      const auto [x, system] = propose(a, b, scales);
      if (all(x == here.x)) return false;
      const NDArray step = (x - here.x) * scales, change = matmul(a, step);
      const double distance = std::min(number(norm2(step)), 2 * radius_);
      const double promised = -number(matmul(change / here.length, (2 * b + change) / here.length));
      Trial trial = promised > 0 ? attempt(x) : Trial{x};
      const bool blind = std::abs(promised) <= blur;
      if (!blind && std::isfinite(trial.fall) && trial.fall < 0.75 * promised) {
        // What the model missed shows how the valley bends.
        const NDArray bend = system.step(matmul(trial.residuals, here.q) - b - change);
        if (number(norm2(bend)) <= distance / 2) {
          if (Trial bent = attempt(nearest_allowed(x + bend / scales)); bent.fall > trial.fall) trial = std::move(bent);
        }
      }
      std::optional<LinearModel> next;
      if (trial.fall > (blind ? -blur : 1e-4 * std::abs(promised))) at_trial_point([&] { next = model_at(trial.x); });
      // Where the cost is too coarse to judge a step, the Jacobian still can.
      if (next && (!blind || next->gain < 0.95 * here.gain)) {
        if (!blind && trial.fall < 0.25 * promised) radius_ = distance / 2;
        if (blind || trial.fall > 0.75 * promised) radius_ = std::max(radius_, 2 * distance);
        if (std::abs(trial.fall - promised) < 1e-3 * promised) radius_ = std::max(radius_, 16 * distance);
        here = std::move(*next);
        return true;
      }
      blind_turns += blind ? 1 : 0;
      radius_ = std::min(radius_, distance) / 4;
    }
    return false;
  }

  Stop verdict_of_hessian() const {
    const auto cost = [&](const NDArray& x) { return square(f_(x).astype(DType::float64) / here.length) / 2; };
    const auto [slopes, whole] = value_and_jacobian(grad(cost))(solution());
    const NDArray sizes = maximum(sqrt(abs(diagonal(wide(whole)))), here.lengths / here.length);
    if (any(here.free & (sizes == 0))) return Stop::no_effect;
    const NDArray units = where(here.free, 1 / sizes, 0);
    const auto [curvatures, axes] = linalg::eigh(wide(whole) * units * ops::as_column(units));
    const double small = std::sqrt(epsilon_);
    if (number(curvatures(0)) < -small) return Stop::no_descent;
    const NDArray along = matmul(wide(slopes) * units, axes), step = along / maximum(curvatures, small);
    // On the way to a limit at infinity the gain vanishes too, but the step does not.
    const bool settled = number(matmul(along, step)) <= small &&
                         all(abs(matmul(axes, step) * units) <= maximum(abs(here.x), sizes_) * std::sqrt(small));
    return is_stationary() || settled ? Stop::converged : Stop::no_descent;
  }

  Function f_;
  DType dtype_;
  NDArray lower_, upper_;
  /// Of the start, or 1 where that is 0.
  NDArray sizes_;
  NDArray divisors_ = scalar(1.0);
  double epsilon_ = 0;
  /// The region is |scales * step| <= radius.
  NDArray scales_;
  double radius_ = 0;
};

}  // namespace ndtape::detail::solving
