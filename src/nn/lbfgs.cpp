#include "ndtape/nn/lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ostream>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/ops/products.hpp"
#include "ndtape/ops/statistics.hpp"
#include "nn/parameters.hpp"
#include "runtime/observer.hpp"

namespace ndtape::optim {
namespace {

using std::int64_t;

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
      : parameters_(parameters), loss_(loss) {}

  void move_to(const NDArray& x) const {
    int64_t begin = 0;
    for (const NDArray& parameter : parameters_) {
      parameter.assign(reshape(detail::ops::narrow(x, 0, begin, parameter.size()), parameter.shape()));
      begin += parameter.size();
    }
  }

  /// A loss that is not finite, or whose gradient is not, counts as infinite.
  Point here() {
    ++evaluations;
    Tape tape;
    tape.watch(parameters_);
    const NDArray loss = loss_(), gradient = as_vector(tape.gradient(loss, parameters_));
    const auto value = sum(loss).item<double>();
    return {as_vector(parameters_), gradient, std::isfinite(value) && all(isfinite(gradient)) ? value : INFINITY};
  }

  int64_t evaluations = 0;

 private:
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
    objective.move_to(start.x + direction * distance);
    Point next = objective.here();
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
  if (kept > 0) d *= curvatures[0] / dot(pair(0).second, pair(0).second);
  for (int64_t age = kept - 1; age >= 0; --age) {
    const auto [s, y] = pair(age);
    d += s * (shares[age] - dot(y, d) / curvatures[age]);
  }
  return d;
}

LBFGSResult LBFGS::run(detail::FunctionRef<NDArray()> loss) {
  using Stop = LBFGSResult::Stop;
  for (const NDArray& parameter : parameters_) {
    if (detail::is_followed(parameter)) detail::fail("LBFGS", "its search reads values, so it cannot be recorded");
  }
  Objective objective(parameters_, loss);
  Point point = objective.here();
  if (std::isinf(point.loss)) detail::fail("LBFGS", "the loss or its gradient is not finite at the start");
  int64_t iterations = 0;
  const auto stopped = [&](Stop stop) {
    objective.move_to(point.x);
    return LBFGSResult{stop, point.loss, iterations, objective.evaluations};
  };
  try {
    while (normmax(point.gradient).item<double>() > options_.gradient_tolerance) {
      if (iterations == options_.max_iterations) return stopped(Stop::max_iterations);
      const auto count = std::max<int64_t>(count_.item<int64_t>(), 0);
      const double first_try = count > 0 ? 1 : std::min(1.0, 1 / norm2(point.gradient).item<double>());
      const std::optional<Point> next = search_line(objective, point, direction(point.gradient), first_try);
      if (!next && count == 0) return stopped(Stop::no_descent);
      if (!next) {
        count_.assign(0);
        continue;
      }
      ++iterations;
      const NDArray s = next->x - point.x, y = next->gradient - point.gradient;
      if (dot(s, y) > 1e-12 * (norm2(s) * norm2(y)).item<double>()) {
        steps_(count % options_.history) = s;
        changes_(count % options_.history) = y;
        count_.assign(count + 1);
      }
      const double before = std::exchange(point, *next).loss;
      if (before - point.loss <= options_.loss_tolerance * std::abs(before)) return stopped(Stop::small_change);
    }
  } catch (...) {
    objective.move_to(point.x);
    throw;
  }
  return stopped(Stop::small_gradient);
}

std::string to_string(const LBFGSResult& result) {
  using Stop = LBFGSResult::Stop;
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
