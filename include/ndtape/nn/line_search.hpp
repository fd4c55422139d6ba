#pragma once

// A loss as a function of one vector, and searches along lines of it.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/nn/curvature.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::detail {

/// False if `work` fails as a function does outside its domain. Other exceptions, such as std::bad_alloc, are passed
/// on.
inline bool runs_through(FunctionRef<void()> work, std::string* why = nullptr) {
  try {
    work();
    return true;
  } catch (const std::runtime_error& error) {
    if (why != nullptr) *why = error.what();
  } catch (const std::logic_error& error) {
    if (why != nullptr) *why = error.what();
  }
  return false;
}

}  // namespace ndtape::detail

namespace ndtape::detail::minimizing {

inline NDArray as_vector(std::vector<NDArray> arrays) {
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
  Objective(const std::vector<NDArray>& parameters, FunctionRef<NDArray()> loss)
      : start(as_vector(parameters)), reach_(abs(start)), parameters_(parameters), loss_(loss) {}

  void move_to(const NDArray& x) const {
    const std::vector<NDArray> parts = split_up(x);
    for (std::size_t i = 0; i < parts.size(); ++i) parameters_[i].assign(parts[i]);
  }

  /// A loss that throws or is not finite, or whose gradient is not, counts as infinite.
  Point at(const NDArray& x) {
    move_to(x);
    Point point{as_vector(parameters_), full_like(x, NAN), INFINITY};
    const auto measure = [&] {
      const auto [value, gradients] = evaluate();
      point.gradient = as_vector(gradients);
      if (std::isfinite(value) && all(isfinite(point.gradient))) point.loss = value;
    };
    if (!accepted_.defined()) {
      measure();
      accepted_ = point.x;
    } else if (!runs_through(measure)) {
      // A loss that also fails where it once did not is broken, and its exception is passed on.
      move_to(accepted_);
      evaluate();
    }
    return point;
  }

  /// Gives `use` the Hessian at a point: by the tape, or by differences where the loss has no second derivative there.
  template <class Use> auto with_hessian(const Point& point, const Use& use) {
    move_to(point.x);
    if (std::optional<decltype(use(std::declval<HessianProduct>()))> result; by_tape(use, result))
      return std::move(*result);
    return use([&](const NDArray& v) {
      const double distance = std::cbrt(epsilon) / normmax(v / sizes()).item<double>();
      if (!std::isfinite(distance)) return zeros_like(v);
      const NDArray ahead = at(point.x + v * distance).gradient;
      return (ahead - at(point.x - v * distance).gradient) / (2 * distance);
    });
  }

  void accept(const Point& point) {
    accepted_ = point.x;
    reach_ = maximum(reach_, abs(point.x));
  }
  /// The largest size that each parameter has had, or else 1.
  NDArray sizes() const { return where(reach_ > 0, reach_, 1); }

  NDArray start;
  std::int64_t evaluations = 0;
  /// Of the narrowest dtype among the parameters and the loss.
  double epsilon = 0;
  /// A smaller loss underflows.
  double least_loss = 0;

 private:
  std::vector<NDArray> split_up(const NDArray& x) const {
    std::vector<NDArray> parts;
    std::int64_t begin = 0;
    for (const NDArray& parameter : parameters_) {
      parts.push_back(reshape(ops::narrow(x, 0, begin, parameter.size()), parameter.shape()));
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

  NDArray reach_, accepted_;
  const std::vector<NDArray>& parameters_;
  FunctionRef<NDArray()> loss_;
};

/// The minimum of the cubic through two points, kept clear of both, or else the middle.
inline double between(const Point& a, const Point& b) {
  const double width = b.distance - a.distance, bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), width);
  const double share = 1 - (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return a.distance + width * (std::isfinite(share) ? std::clamp(share, 0.1, 0.9) : 0.5);
}

/// A point at which the loss has fallen enough and the slope has flattened, or failing that the best lower one.
inline std::optional<Point> search_line(Objective& objective, Point start, const NDArray& direction, double distance) {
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
inline std::optional<Point> probe_line(Objective& objective, const NDArray& from, const NDArray& direction,
                                       double bound) {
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

/// With nothing known of the curvature, a step that is no longer than the parameters, nor promises more than the loss.
inline std::optional<Point> search_downhill(Objective& objective, const Point& point) {
  const auto slope = norm2(point.gradient).item<double>(), length = norm2(point.x).item<double>();
  double distance = length > 0 ? length : 1;
  if (point.loss != 0) distance = std::min(distance, std::abs(point.loss) / slope);
  return search_line(objective, point, point.gradient / -slope, distance);
}

}  // namespace ndtape::detail::minimizing
