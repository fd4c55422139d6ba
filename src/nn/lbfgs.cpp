#include "ndtape/nn/lbfgs.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <optional>
#include <ostream>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/ops/ops.hpp"
#include "nn/curvature.hpp"
#include "nn/parameters.hpp"
#include "runtime/observer.hpp"

namespace ndtape::optim {
namespace {

using detail::QuadraticModel;
using std::int64_t;
using Stop = LBFGSResult::Stop;

/// So many steps, and two more for each parameter, are enough for a problem in sensible units.
constexpr int64_t slow_progress = 70;

double dot(const NDArray& a, const NDArray& b) { return matmul(a, b).item<double>(); }

NDArray as_vector(std::vector<NDArray> arrays) {
  for (NDArray& x : arrays) x = flatten(x).astype(DType::float64);
  return concat(arrays);
}

/// All the parameters as one vector, with the loss and its gradient there.
struct Point {
  NDArray x, gradient;
  double loss;
  /// Within a line search: how far along the line it lies, and the slope there.
  double distance = 0, slope = 0;
};

class Objective {
 public:
  Objective(const std::vector<NDArray>& parameters, detail::FunctionRef<NDArray()> loss)
      : start(as_vector(parameters)), reach_(abs(start)), parameters_(parameters), loss_(loss) {}

  void move_to(const NDArray& x) const {
    const std::vector<NDArray> parts = split_up(x);
    for (std::size_t i = 0; i < parts.size(); ++i) parameters_[i].assign(parts[i]);
  }

  /// A loss that is not finite, or whose gradient is not, counts as infinite.
  Point at(const NDArray& x) {
    move_to(x);
    const auto [value, gradients] = evaluate();
    const NDArray gradient = as_vector(gradients);
    return {as_vector(parameters_), gradient, std::isfinite(value) && all(isfinite(gradient)) ? value : INFINITY};
  }

  /// Gives `use` the Hessian at a point: by the tape, or by differences where the loss has no second derivative there.
  template <class Use> auto with_hessian(const Point& point, const Use& use) {
    move_to(point.x);
    if (std::optional<decltype(use(std::declval<detail::HessianProduct>()))> result; by_tape(use, result))
      return std::move(*result);
    return use([&](const NDArray& v) {
      const double distance = std::cbrt(epsilon) / normmax(v / sizes()).item<double>();
      if (!std::isfinite(distance)) return zeros_like(v);
      const NDArray ahead = at(point.x + v * distance).gradient;
      return (ahead - at(point.x - v * distance).gradient) / (2 * distance);
    });
  }

  void accept(const Point& point) { reach_ = maximum(reach_, abs(point.x)); }
  /// The largest size that each parameter has had, or else 1.
  NDArray sizes() const { return where(reach_ > 0, reach_, 1); }

  NDArray start;
  int64_t evaluations = 0;
  /// Of the narrowest dtype among the parameters and the loss.
  double epsilon = 0;
  /// A smaller loss underflows.
  double least_loss = 0;

 private:
  std::vector<NDArray> split_up(const NDArray& x) const {
    std::vector<NDArray> parts;
    int64_t begin = 0;
    for (const NDArray& parameter : parameters_) {
      parts.push_back(reshape(detail::ops::narrow(x, 0, begin, parameter.size()), parameter.shape()));
      begin += parameter.size();
    }
    return parts;
  }

  std::pair<double, std::vector<NDArray>> evaluate() {
    ++evaluations;
    Tape tape;
    tape.watch(parameters_);
    const NDArray loss = loss_();
    std::vector<NDArray> gradients = tape.gradient(loss, parameters_);
    for (const NDArray& parameter : parameters_)
      epsilon = std::max({epsilon, detail::epsilon(parameter.dtype()), detail::epsilon(loss.dtype())});
    least_loss = loss.dtype() == DType::float64   ? DBL_TRUE_MIN
                 : loss.dtype() == DType::float16 ? 0x1p-24
                                                  : FLT_TRUE_MIN;
    return {sum(stop_gradient(loss)).item<double>(), std::move(gradients)};
  }

  /// An error of the loss itself comes again from the differences, so none is lost here.
  template <class Use, class Result> bool by_tape(const Use& use, std::optional<Result>& result) {
    try {
      Tape tape({.reusable = true});
      tape.watch(parameters_);
      const std::vector<NDArray> gradients = evaluate().second;
      const Tape::Pause done = tape.pause();
      bool finite = true;
      result = use([&](const NDArray& v) {
        // Narrow parameters have less range than v.
        const auto size = normmax(v / sizes()).item<double>();
        if (size == 0) return zeros_like(v);
        const NDArray product = as_vector(tape.gradients(gradients, parameters_, split_up(v / size))) * size;
        finite = finite && all(isfinite(product));
        return product;
      });
      return finite;
    } catch (const Error&) {
      return false;
    }
  }

  NDArray reach_;
  const std::vector<NDArray>& parameters_;
  detail::FunctionRef<NDArray()> loss_;
};

/// The minimum of the cubic through two points, kept clear of both, or else the middle.
double between(const Point& a, const Point& b) {
  const double width = b.distance - a.distance, bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), width);
  const double share = 1 - (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return a.distance + width * (std::isfinite(share) ? std::clamp(share, 0.1, 0.9) : 0.5);
}

/// A point at which the loss has fallen enough and the slope has flattened, or failing that the best lower one.
std::optional<Point> search_line(Objective& objective, Point start, const NDArray& direction, double distance) {
  start.distance = 0;
  start.slope = dot(start.gradient, direction);
  Point low = start;
  std::optional<Point> high;
  for (int trial = 0; trial < 50 && start.slope < 0; ++trial) {
    Point next = objective.at(start.x + direction * distance);
    next.distance = distance;
    next.slope = dot(next.gradient, direction);
    if (all(next.x == low.x)) {
      if (high) break;
    } else if (next.loss > start.loss + 1e-4 * distance * start.slope || next.loss > low.loss) {
      high = next;
    } else if (std::abs(next.slope) <= -0.9 * start.slope) {
      return next;
    } else {
      if (next.slope * (distance - low.distance) >= 0) high = low;
      low = next;
    }
    distance = high ? between(low, *high) : 4 * distance;
  }
  return low.loss < start.loss ? std::optional(low) : std::nullopt;
}

/// The lowest point below `bound` among from + direction / 2^k, for where the slope cannot guide a search.
std::optional<Point> probe_line(Objective& objective, const NDArray& from, const NDArray& direction, double bound) {
  std::optional<Point> best;
  for (int k = 0; k < 24; ++k) {
    const Point next = objective.at(from + direction * std::ldexp(1.0, -k));
    if (next.loss < (best ? best->loss : bound)) {
      best = next;
    } else if (best) {
      break;
    }
  }
  return best;
}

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
        model_(objective.with_hessian(point,
                                      [&](detail::HessianProduct hessian) {
                                        return QuadraticModel(hessian, point.gradient, objective.sizes(),
                                                              objective.epsilon);
                                      })),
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
      return {none, Stop::small_change};
    }
    const std::optional<Point> next = search_line(objective_, point_, model_.step, 1);
    if (next && (next->loss < point_.loss || model_.gain <= tolerance_)) return {next, none};
    if (model_.gain <= tolerance_) {
      // The loss is too coarse to show the step, but the gradient can still lead the way.
      const Point blind = objective_.at(point_.x + model_.step);
      if (blind.loss <= point_.loss && any(blind.x != point_.x)) return {blind, none};
    } else if (model_.gain <= noise_) {
      if (Verdict found = near_stationary_point(); found.next || found.stop) return found;
    }
    return {none, Stop::no_descent};
  }

 private:
  /// What an error in the last place of such parameters adds to the loss.
  double change_from_rounding(const NDArray& sizes) const {
    return sum(square(where(model_.flat, 0, sizes * (2 * objective_.epsilon) / model_.scales))).item<double>();
  }
  bool step_is_negligible() const {
    return all(abs(model_.step) <= objective_.sizes() * std::sqrt(objective_.epsilon)).item<bool>();
  }
  bool curvature_holds_at(const Point& other) {
    return std::isfinite(other.loss) &&
           objective_.with_hessian(other, [&](detail::HessianProduct hessian) { return model_.agrees_with(hessian); });
  }

  /// At a minimum like that of x⁴, the loss, the parameter and the curvature all go to 0, and only the past is a
  /// measure.
  bool has_shrunk_to_nothing() {
    return !model_.downward.defined() && model_.gain <= change_from_rounding(objective_.sizes()) &&
           step_is_negligible() && !curvature_holds_at(objective_.at(point_.x + model_.step));
  }

  /// The model promises no gain, which it also does on a saddle and on a plateau.
  Verdict near_stationary_point() {
    const double bound = point_.loss - std::max(tolerance_, noise_);
    if (model_.downward.defined()) {
      const double depth = point_.loss != 0 ? std::abs(point_.loss) : 1;
      const NDArray direction = model_.downward * std::sqrt(depth / -model_.least_curvature);
      for (const NDArray& way : {direction, -direction}) {
        if (auto lower = probe_line(objective_, point_.x, way, bound)) return {std::move(lower), none};
      }
      if (model_.least_curvature < -std::cbrt(objective_.epsilon)) return {};
    }
    // A parameter that has moved and now has no effect may have been thrown to where its terms underflow.
    if (const NDArray moved = where(model_.flat, point_.x - objective_.start, 0); any(moved)) {
      const NDArray back = where(model_.flat, objective_.start, point_.x);
      if (auto lower = probe_line(objective_, back, moved, bound)) return {std::move(lower), none};
    }
    const Stop stop = model_.gain <= small_gradient_ ? Stop::small_gradient : Stop::small_change;
    if (model_.gain == 0) return {none, stop};
    // On the way to a limit at infinity, the curvature changes over each of Newton's steps.
    const Point last = objective_.at(point_.x + model_.step);
    if (!step_is_negligible() && !curvature_holds_at(last)) return {};
    return {last.loss <= point_.loss + std::min(tolerance_, noise_) ? std::optional(last) : none, stop};
  }

  Objective& objective_;
  const Point& point_;
  QuadraticModel model_;
  /// Amounts of loss.
  double rounding_, small_gradient_, tolerance_, noise_;
};

/// With nothing known of the curvature, a step that is no longer than the parameters, nor promises more than the loss.
std::optional<Point> search_downhill(Objective& objective, const Point& point) {
  const auto slope = norm2(point.gradient).item<double>(), length = norm2(point.x).item<double>();
  double distance = length > 0 ? length : 1;
  if (point.loss != 0) distance = std::min(distance, std::abs(point.loss) / slope);
  return search_line(objective, point, point.gradient / -slope, distance);
}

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
