#include "ndtape/nn/lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ostream>

#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "nn/line_search.hpp"
#include "nn/parameters.hpp"

namespace ndtape::optim {
namespace {

using detail::QuadraticModel;
using namespace detail::minimizing;
using std::int64_t;
using Stop = LBFGSResult::Stop;

/// So many steps, and two more for each parameter, are enough for a problem in sensible units.
constexpr int64_t slow_progress = 70;

/// A point to move to, a reason to stop, or both.
struct Verdict {
  std::optional<Point> next;
  std::optional<Stop> stop;
};

/// Decides by second derivatives whether a point is a minimum, and otherwise takes a step of Newton's method.
class Examination {
 public:
  Examination(Objective& objective, const Point& point, const LBFGSOptions& options)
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

  Verdict verdict() {
    if (model_.gain <= tolerance_) {
      if (Verdict found = near_stationary_point(); found.next || found.stop) return found;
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
      if (Verdict found = near_stationary_point(); found.next || found.stop) return found;
    }
    return {none, Stop::no_descent};
  }

 private:
  QuadraticModel model_at(const Point& point) const {
    return objective_.with_hessian(point, [&](detail::HessianProduct hessian) {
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
           objective_.with_hessian(other, [&](detail::HessianProduct hessian) { return model_.agrees_with(hessian); });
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

  /// Derivatives cannot tell a level valley from one that falls too gently for them, so this looks some way along it.
  std::optional<Point> follow_valley() {
    if (!model_.valley.defined()) return none;
    const double length = length_of(point_.x);
    for (const double share : {0.7, -0.7, 0.1, -0.1, 0.01, -0.01, 0.001, -0.001}) {
      Point next = objective_.at(point_.x + model_.valley * (share * length));
      for (int correction = 0; correction < 8 && std::isfinite(next.loss); ++correction) {
        const Point lower = objective_.at(next.x + model_.step_to_floor(next.gradient));
        if (!(lower.loss < next.loss)) break;
        next = lower;
      }
      if (next.loss < bound()) return next;
    }
    return none;
  }

  /// The model promises no gain, which it also does on a saddle and on a plateau.
  Verdict near_stationary_point() {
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
};

}  // namespace

LBFGS::LBFGS(const std::vector<NDArray>& parameters, const LBFGSOptions& options) : options_(options) {
  if (options.history < 1) detail::fail("LBFGS", "history is {}, and must be 1 or more", options.history);
  if (options.max_iterations < 0 || !(options.gradient_tolerance >= 0) || !(options.loss_tolerance >= 0))
    detail::fail("LBFGS", "max_iterations, gradient_tolerance and loss_tolerance must be 0 or more");
  int64_t size = 0;
  for (const std::size_t i : detail::distinct_parameters("LBFGS", parameters)) {
    if (is_complex(parameters[i].dtype())) detail::fail("LBFGS", "parameter {} is complex; give it the two parts", i);
    size += parameters_.emplace_back(parameters[i]).size();
  }
  if (size == 0) detail::fail("LBFGS", "there is no parameter to change");
  const OutsideWorkspaces outside;
  steps_ = zeros({options.history, size}, DType::float64);
  changes_ = zeros_like(steps_);
  count_ = zeros({}, DType::int64);
}

NDArray LBFGS::direction(const NDArray& gradient) const {
  const auto count = std::max<int64_t>(count_.item<int64_t>(), 0), kept = std::min<int64_t>(count, options_.history);
  const auto pair = [&](int64_t age) {
    const int64_t row = (count - 1 - age) % options_.history;
    return std::pair<NDArray, NDArray>(steps_(row), changes_(row));
  };
  NDArray d = -gradient;
  std::vector<double> shares(kept), curvatures(kept);
  for (int64_t age = 0; age < kept; ++age) {
    const auto [s, y] = pair(age);
    curvatures[age] = dot(s, y);
    d -= y * (shares[age] = dot(s, d) / curvatures[age]);
  }
  if (kept > 0) {
    const auto change = norm2(pair(0).second).item<double>();
    d *= curvatures[0] / change / change;
  }
  for (int64_t age = kept - 1; age >= 0; --age) {
    const auto [s, y] = pair(age);
    d += s * (shares[age] - dot(y, d) / curvatures[age]);
  }
  return d;
}

LBFGSResult LBFGS::run(detail::FunctionRef<NDArray()> loss) {
  for (const NDArray& parameter : parameters_) {
    if (detail::is_followed(parameter)) detail::fail("LBFGS", "its search reads values, so it cannot be recorded");
  }
  Objective objective(parameters_, loss);
  Point point = objective.at(objective.start);
  if (std::isinf(point.loss)) detail::fail("LBFGS", "the loss or its gradient is not finite at the start");
  const bool few = point.x.size() <= detail::most_for_whole_hessian;
  const double stall = std::max(options_.loss_tolerance, options_.gradient_tolerance * options_.gradient_tolerance);
  int64_t iterations = 0;
  const auto stopped = [&](Stop stop) {
    objective.move_to(point.x);
    return LBFGSResult{stop, point.loss, iterations, objective.evaluations};
  };
  try {
    for (bool stalled = false; iterations < options_.max_iterations || stalled;) {
      const auto count = count_.item<int64_t>();
      const bool examine = stalled || count < 0 || !any(point.gradient);
      Verdict verdict;
      if (examine) {
        verdict = Examination(objective, point, options_).verdict();
        if (iterations == options_.max_iterations) return stopped(verdict.stop.value_or(Stop::max_iterations));
      } else {
        verdict.next =
            count > 0 ? search_line(objective, point, direction(point.gradient), 1) : search_downhill(objective, point);
      }
      stalled = !verdict.next;
      if (verdict.next) {
        ++iterations;
        const NDArray s = verdict.next->x - point.x, y = verdict.next->gradient - point.gradient;
        if (count >= 0 && dot(s, y) > 1e-12 * (norm2(s) * norm2(y)).item<double>()) {
          steps_(count % options_.history) = s;
          changes_(count % options_.history) = y;
          count_.assign(count + 1);
        }
        const double before = std::exchange(point, *verdict.next).loss;
        objective.accept(point);
        stalled = before - point.loss <= stall * std::abs(before) ||
                  all(abs(s) <= objective.sizes() * std::sqrt(objective.epsilon));
      }
      if (verdict.stop) {
        // The next call may have another loss, and should not begin with Newton's method.
        if (count_.item<int64_t>() < 0) count_.assign(0);
        return stopped(*verdict.stop);
      }
      // Where the quasi-Newton steps stall or crawl, the problem is badly scaled, and Newton's method finishes it.
      if (few && (examine || count >= slow_progress + 2 * point.x.size())) count_.assign(-1);
    }
  } catch (...) {
    objective.move_to(point.x);
    throw;
  }
  return stopped(Stop::max_iterations);
}

std::string to_string(const LBFGSResult& result) {
  const char* const cause = result.stop == Stop::small_gradient   ? "the gradient is small"
                            : result.stop == Stop::small_change   ? "the loss has stopped changing"
                            : result.stop == Stop::max_iterations ? "it reached max_iterations"
                                                                  : "no step lowers the loss";
  return fmt::format("{}: {} (loss {:.6g}, iterations {}, evaluations {})",
                     result.converged() ? "converged" : "not converged", cause, result.loss, result.iterations,
                     result.evaluations);
}

std::ostream& operator<<(std::ostream& stream, const LBFGSResult& result) { return stream << to_string(result); }

}  // namespace ndtape::optim
