#pragma once

// The choice of an ODE's steps. Their lengths are constants to every derivative, so differentiating the steps applies
// the same method to the equation of that derivative.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/nn/line_search.hpp"
#include "ndtape/solvers/odeint.hpp"
#include "ndtape/solvers/runge_kutta.hpp"

namespace ndtape::detail::solving {

struct Stepping {
  bool stiff;
  double rtol;
  /// Undefined for the default.
  NDArray atol;
  double max_step;
  std::int64_t max_steps;
};

/// Numbers from 0.1 to 1 in no pattern that an equation is likely to share. They use no generator's state.
inline NDArray irregular_like(const NDArray& x, double seed) {
  return ((arange(x.size()) * 0.6180339887 + seed) % 1 * 0.9 + 0.1).astype(real_dtype(x.dtype()));
}

/// One solution, and the error that each of its elements is allowed.
class Trajectory {
 public:
  Trajectory(Slope f, const Stepping& stepping, const NDArray& t, const NDArray& y)
      : now{t, y, f(t, y)},
        f_(f),
        stepping_(stepping),
        peaks_(abs(stop_gradient(y))),
        noise_(where(peaks_ == 0, HUGE_VAL, zeros_like(peaks_))) {}

  /// Tries a step to `t`, and gives the share of the tolerance that it uses: infinity where it fails.
  double attempt(const NDArray& t) {
    const auto measure = [&](const NDArray& error, const NDArray& y) { return share_of_tolerance(error, y, t); };
    next_.reset();
    failure.clear();
    const auto step = [&] {
      if (!any(peaks_)) measure_push(t);
      next_ = stepping_.stiff ? radau_step(f_, now, t, measure) : dormand_prince_step(f_, now, t);
    };
    // A function that fails at the present state too is broken, and its exception is passed on.
    if (!runs_through(step, &failure)) unrecorded([&] { return f_(now.t, now.y); });
    return unrecorded([&] {
      if (next_ && !(all_finite(next_->end.y) && all_finite(next_->end.slope))) {
        failure = "the slope is not finite";
        return HUGE_VAL;
      }
      const double share = next_ ? measure(next_->error, next_->end.y) : HUGE_VAL;
      if (share > 1) measure_noise();
      return share;
    });
  }

  void accept() {
    now = std::move(next_->end);
    push_ = 0;
    peaks_ = maximum(peaks_, abs(stop_gradient(now.y)));
  }

  State now;
  /// Why the last attempt failed, if the function was the cause.
  std::string failure;

 private:
  /// A state of zeros that grows like a high power has a large relative error in a step of any length. So the first
  /// step is held to the rounding of what the longest one that was tried would add.
  void measure_push(const NDArray& t) {
    const double push = unrecorded([&] { return number(normmax(f_(t, now.y) * (t - now.t))); });
    if (std::isfinite(push)) push_ = std::max(push_, push);
  }

  /// How much of each slope is rounding, as where its terms cancel.
  void measure_noise() {
    runs_through([&] {
      const NDArray shaken = now.y * (1 + (irregular_like(now.y, 0) - 0.55) * (64 * epsilon(now.y.dtype())));
      const NDArray change = abs(f_(now.t, shaken) - now.slope);
      noise_ = where(change > noise_, change, noise_);
    });
  }

  double share_of_tolerance(const NDArray& error, const NDArray& y, const NDArray& t) const {
    const double h = std::max(std::abs(number(t) - number(now.t)), DBL_MIN), rounding = 8 * epsilon(y.dtype());
    const NDArray size = maximum(abs(now.y), abs(y));
    NDArray floor = stepping_.atol;
    if (!floor.defined()) {
      // An element that starts at 0, or is all noise, has no scale of its own, and is held to the rounding of the
      // largest.
      const NDArray largest = max(maximum(peaks_, size)) * rounding;
      floor = where(isinf(noise_), largest, minimum(peaks_ * rounding + noise_ * h, largest));
    }
    // No step can place the moment at which an element leaves 0 better than the times are rounded.
    const NDArray onset = where(peaks_ == 0, size * (8 * rounding * std::abs(number(t)) / h) + push_ * rounding, 0);
    const double share = number(max(where(error == 0, 0, abs(error) / (size * stepping_.rtol + floor + onset))));
    return std::isnan(share) ? HUGE_VAL : share;
  }

  Slope f_;
  const Stepping& stepping_;
  /// The largest size that each element has had, and the rounding in its slope.
  NDArray peaks_, noise_;
  double push_ = 0;
  std::optional<Step> next_;
};

/// A solution from a slightly different start, with slightly different captured arrays. Steps that suit it suit the
/// derivatives, which the solution's own would not where it is at rest.
class Neighbour {
 public:
  /// `captured` are whole storages.
  Neighbour(Slope f, const Stepping& stepping, Arrays captured)
      : f_(f), stepping_(stepping), captured_(std::move(captured)) {}

  /// Starts beside this state. Each time it comes closer, and from the other side, to escape what made it fail.
  void start_beside(const State& state) {
    without_recording([&] {
      for (path_.reset(); !path_ && std::abs(distance_) > epsilon(state.y.dtype()); distance_ *= -0.1) {
        moved_.clear();
        for (const NDArray& x : captured_) moved_.push_back(moved(x, 1));
        const double size = number(normmax(state.y));
        const NDArray y = moved(state.y, size > 0 ? size * 1e-3 : 1);
        runs_through([&] { path_.emplace(*this, stepping_, state.t, y); });
        if (path_ && !all_finite(path_->now.slope)) path_.reset();
      }
    });
  }
  double attempt(const NDArray& t) {
    return path_ ? unrecorded([&] { return path_->attempt(t); }) : 0;
  }
  void accept() {
    if (path_) path_->accept();
  }

  /// Its slope.
  NDArray operator()(const NDArray& t, const NDArray& y) const {
    Substitution substitution;
    for (std::size_t i = 0; i < captured_.size(); ++i) substitution.add(captured_[i], moved_[i]);
    return f_(t, y);
  }

 private:
  NDArray moved(const NDArray& given, double size_of_zero) const {
    const NDArray x = stop_gradient(given);
    return x +
           where(x == 0, size_of_zero, x) * irregular_like(x, 0.4142 * static_cast<double>(moved_.size())) * distance_;
  }

  Slope f_;
  const Stepping& stepping_;
  Arrays captured_, moved_;
  double distance_ = 0.01;
  std::optional<Trajectory> path_;
};

/// The state at each of the times, on which steps end exactly. `neighbour` may be null.
inline NDArray follow(Slope f, const NDArray& y0, const NDArray& times, const Stepping& stepping,
                      Neighbour* neighbour) {
  Trajectory path(f, stepping, times(0), y0);
  if (!all_finite(path.now.slope)) fail("odeint", "the slope is not finite at the start");
  if (neighbour != nullptr) neighbour->start_beside(path.now);

  double t = number(times(0)), h = std::abs(number(times(-1)) - t) / 1000;
  const double time_to_change = unrecorded([&] { return number(normmax(y0) / normmax(path.now.slope)); });
  if (time_to_change > 0) h = std::min(h, time_to_change / 100);
  const double exponent = stepping.stiff ? -0.25 : -0.2;
  double most_growth = 5;
  Arrays states{y0};
  for (std::int64_t tried = 0; std::ssize(states) < times.size();) {
    const NDArray goal = times(std::ssize(states));
    const double left = number(goal) - t, shortest = std::max(4 * ops::double_epsilon * std::abs(t), DBL_MIN);
    h = std::max(std::min(h, stepping.max_step), shortest);
    const bool lands = std::abs(left) <= h * 1.01;
    const double length = lands ? std::abs(left) : std::min(h, std::abs(left) / 2);
    const NDArray end = lands ? goal : scalar(t + std::copysign(length, left));
    if (++tried - std::ssize(states) > stepping.max_steps) {
      fail("odeint", "{} steps reached only t = {:.6g}; {}", stepping.max_steps, t,
           stepping.stiff ? "raise max_steps, rtol or atol" : "if the system is stiff, pass {.stiff = true}");
    }

    const double beside = neighbour != nullptr ? neighbour->attempt(end) : 0;
    if (beside > 1 && length <= 16 * shortest) {
      neighbour->start_beside(path.now);
      continue;
    }
    const double share = beside > 1 ? beside : std::max(beside, path.attempt(end));
    if (share > 1 && length <= shortest) {
      fail("odeint", "no step is short enough at t = {:.6g}: {}", t,
           path.failure.empty() ? "the solution is singular there, or the tolerances are too tight" : path.failure);
    }
    const double proposed = length * std::clamp(0.9 * std::pow(share, exponent), 0.2, most_growth);
    // A step that was cut short to land says nothing against a longer one.
    h = share <= 0.5 && length < h ? std::max(h, proposed) : proposed;
    most_growth = share > 1 ? 1 : 5;
    if (share > 1) continue;
    path.accept();
    if (neighbour != nullptr) neighbour->accept();
    t = number(end);
    if (lands) states.push_back(path.now.y);
  }
  return stack(states);
}

}  // namespace ndtape::detail::solving
