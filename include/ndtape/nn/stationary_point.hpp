#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "ndtape/nn/lbfgs_result.hpp"
#include "ndtape/nn/line_search.hpp"

namespace ndtape::detail::minimizing {

using Stop = optim::LBFGSResult::Stop;

/// A point to move to, a reason to stop, or both.
struct Decision {
  std::optional<Point> next;
  std::optional<Stop> stop;
};

/// Decides by second derivatives whether a point is a minimum, and otherwise takes a step of Newton's method.
class Examination {
 public:
  Examination(Objective& objective, const Point& point, const optim::LBFGSOptions& options)
      : objective_(objective),
        point_(point),
        model_(model_at(point)),
        rounding_(change_from_rounding(point.x) + objective.least_loss),
        small_gradient_(
            std::max(options.gradient_tolerance * options.gradient_tolerance * std::abs(point.loss), rounding_)),
        tolerance_(
            std::max(small_gradient_, std::max(options.loss_tolerance, 4 * objective.epsilon) * std::abs(point.loss))),
        // As in a sum of squares, where rounding changes each residual.
        noise_(std::sqrt(rounding_) * std::sqrt(std::abs(point.loss))) {}

  Decision decide() {
    if (model_.gain <= tolerance_) {
      if (Decision found = near_stationary_point(); found.next || found.stop) return found;
    } else if (has_shrunk_to_nothing()) {
      if (auto lower = probe_beyond_step()) return {std::move(lower), none};
      return {none, Stop::small_change};
    }
    const std::optional<Point> next = search_line(objective_, point_, model_.step, 1);
    if (next && next->loss < point_.loss - (model_.gain <= tolerance_ ? tolerance_ : 0)) return {next, none};
    if (model_.gain <= tolerance_) {
      // The loss is too coarse to show the step, but the gradient can still lead the way. Steps that do not shrink
      // lead to a limit at infinity.
      const Point blind = objective_.at(point_.x + model_.step);
      if (blind.loss <= point_.loss && any(blind.x != point_.x) &&
          length_of(model_at(blind).step) < 0.95 * length_of(model_.step))
        return {blind, none};
    } else if (model_.gain <= noise_) {
      if (Decision found = near_stationary_point(); found.next || found.stop) return found;
    }
    return {none, failure_};
  }

 private:
  QuadraticModel model_at(const Point& point) const {
    return objective_.with_hessian(point, [&](HessianProduct hessian) {
      return QuadraticModel(hessian, point.gradient, objective_.sizes(), objective_.epsilon);
    });
  }
  double length_of(const NDArray& v) const { return norm2(where(model_.flat, 0, v / model_.scales)).item<double>(); }
  /// What an error in the last place of such parameters adds to the loss.
  double change_from_rounding(const NDArray& sizes) const {
    return sum(square(where(model_.flat, 0, sizes * (2 * objective_.epsilon) / model_.scales))).item<double>();
  }
  /// Each parameter is settled to half of its digits, or is on its way to 0 and far below what it has been.
  bool step_is_negligible() const {
    const double share = std::sqrt(objective_.epsilon);
    const NDArray size = abs(point_.x), move = abs(model_.step), past = objective_.sizes();
    const NDArray vanishing = (abs(point_.x + model_.step) < size) & (size <= past * share);
    return all((move <= size * share) | vanishing | (maximum(move, size) <= past * (share * share * share)))
        .item<bool>();
  }
  bool curvature_holds_at(const Point& other) {
    return std::isfinite(other.loss) &&
           objective_.with_hessian(other, [&](HessianProduct hessian) { return model_.agrees_with(hessian); });
  }

  /// A loss below this is lower by more than rounding.
  double bound() const { return point_.loss - std::max(tolerance_, noise_ / 8); }
  std::optional<Point> probe_both_ways(const NDArray& direction) {
    std::optional<Point> lower = probe_line(objective_, point_.x, direction, bound());
    return lower ? lower : probe_line(objective_, point_.x, -direction, bound());
  }
  /// Newton's steps also shrink towards an inflection, like that of x³.
  std::optional<Point> probe_beyond_step() {
    return probe_line(objective_, point_.x, model_.step / normmax(model_.step / objective_.sizes()), bound());
  }

  /// At a minimum like that of x⁴, the loss, the parameter and the curvature all go to 0, and only the past is a
  /// measure.
  bool has_shrunk_to_nothing() {
    return !model_.downward.defined() && std::abs(point_.loss) <= 4 * model_.gain &&
           model_.gain <= change_from_rounding(objective_.sizes()) && step_is_negligible() &&
           !curvature_holds_at(objective_.at(point_.x + model_.step));
  }

  /// The floor of the valley, this share of the parameters' length away.
  Point along_valley(double share) {
    Point next = objective_.at(point_.x + model_.valley * (share * length_of(point_.x)));
    for (int correction = 0; correction < 8 && std::isfinite(next.loss); ++correction) {
      const Point lower = objective_.at(next.x + model_.step_to_floor(next.gradient));
      if (!(lower.loss < next.loss)) break;
      next = lower;
    }
    return next;
  }

  /// Derivatives cannot tell a level valley from one that falls too gently for them, so this looks some way along it.
  std::optional<Point> follow_valley() {
    if (!model_.valley.defined()) return none;
    for (const double share : {0.7, -0.7, 0.1, -0.1, 0.01, -0.01, 0.001, -0.001}) {
      if (Point next = along_valley(share); next.loss < bound()) return next;
    }
    return none;
  }

  /// Where a curvature is all round-off, a loss that rises along the valley may only show that the valley bends. A
  /// minimum is then certain only if the valley is level, as with a redundant parameter, or no loss is left.
  bool round_off_hides_minimum() {
    if (!model_.is_singular || std::abs(point_.loss) <= rounding_) return false;
    const auto is_level = [&](double share) { return along_valley(share).loss <= 2 * point_.loss - bound(); };
    return !is_level(0.1) && !is_level(-0.1);
  }

  /// The model promises no gain, which it also does on a saddle and on a plateau.
  Decision near_stationary_point() {
    if (model_.downward.defined()) {
      const double depth = point_.loss != 0 ? std::abs(point_.loss) : 1;
      const NDArray direction = model_.downward * std::sqrt(depth / -model_.least_curvature);
      if (auto lower = probe_both_ways(direction)) return {std::move(lower), none};
      if (model_.least_curvature < -std::cbrt(objective_.epsilon)) return {};
    }
    // A parameter that has moved and now has no effect may have been thrown to where its terms underflow.
    if (const NDArray moved = where(model_.flat, point_.x - objective_.start, 0); any(moved)) {
      const NDArray back = where(model_.flat, objective_.start, point_.x);
      if (auto lower = probe_line(objective_, back, moved, bound())) return {std::move(lower), none};
    }
    // One that has no effect to the second order may still have one, as each has in a product of three zeros.
    if (any(model_.flat)) {
      if (auto lower = probe_both_ways(where(model_.flat, objective_.sizes(), 0))) return {std::move(lower), none};
    }
    if (auto lower = follow_valley()) return {std::move(lower), none};
    if (round_off_hides_minimum()) {
      failure_ = Stop::round_off;
      return {};
    }
    const Stop stop = model_.gain <= small_gradient_ ? Stop::small_gradient : Stop::small_change;
    if (model_.gain == 0) return {none, stop};
    // On the way to a limit at infinity, the curvature changes over each of Newton's steps.
    const Point last = objective_.at(point_.x + model_.step);
    if (!curvature_holds_at(last)) {
      if (!step_is_negligible()) return {};
      if (auto lower = probe_beyond_step()) return {std::move(lower), none};
    }
    return {last.loss <= point_.loss + std::min(tolerance_, noise_) ? std::optional(last) : none, stop};
  }

  Objective& objective_;
  const Point& point_;
  QuadraticModel model_;
  /// Amounts of loss.
  double rounding_, small_gradient_, tolerance_, noise_;
  /// The reason to give if no step helps.
  Stop failure_ = Stop::no_descent;
};

}  // namespace ndtape::detail::minimizing
