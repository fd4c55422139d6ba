#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/named_arrays.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/nn/lbfgs_result.hpp"
#include "ndtape/nn/parameters.hpp"
#include "ndtape/nn/stationary_point.hpp"

namespace ndtape::optim {

/// The limited-memory quasi-Newton method, for smooth losses that are the same at every call. Its line search keeps to
/// the strong Wolfe conditions, and backs away from a loss that throws or is not finite. Where progress ends, second
/// derivatives decide whether that is a minimum, in a way that no choice of units affects, and otherwise give a step of
/// Newton's method.
class LBFGS {
 public:
  /// The parameters are real, and are written to in place.
  explicit LBFGS(const std::vector<NDArray>& parameters, const LBFGSOptions& options = {}) : options_(options) {
    if (options.history < 1) detail::fail("LBFGS", "history is {}, and must be 1 or more", options.history);
    if (options.max_iterations < 0 || !(options.gradient_tolerance >= 0) || !(options.loss_tolerance >= 0))
      detail::fail("LBFGS", "max_iterations, gradient_tolerance and loss_tolerance must be 0 or more");
    std::int64_t size = 0;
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

  LBFGS(LBFGS&&) = default;
  LBFGS& operator=(LBFGS&&) = default;

  /// Iterates until one of the options stops it. Another call goes on from there. If `loss` throws at the last step
  /// that was accepted too, the parameters are left there and the exception is passed on.
  template <class Loss> LBFGSResult minimize(Loss&& loss) {
    return run([&]() -> NDArray { return loss(); });
  }

  /// The optimiser's own arrays, for a checkpoint.
  NamedArrays state() const { return {{"steps", steps_}, {"changes", changes_}, {"count", count_}}; }

 private:
  /// So many steps, and two more for each parameter, are enough for a problem in sensible units.
  static constexpr std::int64_t slow_progress = 70;

  LBFGSResult run(detail::FunctionRef<NDArray()> loss) {
    using namespace detail::minimizing;
    for (const NDArray& parameter : parameters_) {
      if (detail::is_followed(parameter)) detail::fail("LBFGS", "its search reads values, so it cannot be recorded");
    }
    // The history is of all the parameters, so a search of some of them starts afresh.
    if (std::vector<NDArray> others = parameters_; std::erase_if(others, detail::is_frozen) > 0) {
      if (others.empty()) detail::fail("LBFGS", "all of its parameters are frozen");
      return LBFGS(others, options_).run(loss);
    }
    Objective objective(parameters_, loss);
    Point point = objective.at(objective.start);
    if (std::isinf(point.loss)) detail::fail("LBFGS", "the loss or its gradient is not finite at the start");
    const bool few = point.x.size() <= most_for_whole_hessian;
    const double stall = std::max(options_.loss_tolerance, options_.gradient_tolerance * options_.gradient_tolerance);
    std::int64_t iterations = 0;
    const auto stopped = [&](Stop stop) {
      objective.move_to(point.x);
      return LBFGSResult{stop, point.loss, iterations, objective.evaluations};
    };
    try {
      for (bool stalled = false; iterations < options_.max_iterations || stalled;) {
        const auto count = count_.item<std::int64_t>();
        const bool examine = stalled || count < 0 || !any(point.gradient);
        Decision decision;
        if (examine) {
          decision = Examination(objective, point, options_).decide();
          if (iterations == options_.max_iterations) return stopped(decision.stop.value_or(Stop::max_iterations));
        } else {
          decision.next = count > 0 ? search_line(objective, point, direction(point.gradient), 1)
                                    : search_downhill(objective, point);
        }
        stalled = !decision.next;
        if (decision.next) {
          ++iterations;
          const NDArray s = decision.next->x - point.x, y = decision.next->gradient - point.gradient;
          if (count >= 0 && dot(s, y) > 1e-12 * (norm2(s) * norm2(y)).item<double>()) {
            steps_(count % options_.history) = s;
            changes_(count % options_.history) = y;
            count_.assign(count + 1);
          }
          const double before = std::exchange(point, *decision.next).loss;
          objective.accept(point);
          stalled = before - point.loss <= stall * std::abs(before) ||
                    all(abs(s) <= objective.sizes() * std::sqrt(objective.epsilon));
        }
        if (decision.stop) {
          // The next call may have another loss, and should not begin with Newton's method.
          if (count_.item<std::int64_t>() < 0) count_.assign(0);
          return stopped(*decision.stop);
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

  NDArray direction(const NDArray& gradient) const {
    using detail::minimizing::dot;
    const auto count = std::max<std::int64_t>(count_.item<std::int64_t>(), 0),
               kept = std::min<std::int64_t>(count, options_.history);
    const auto pair = [&](std::int64_t age) {
      const std::int64_t row = (count - 1 - age) % options_.history;
      return std::pair<NDArray, NDArray>(steps_(row), changes_(row));
    };
    NDArray d = -gradient;
    std::vector<double> shares(static_cast<std::size_t>(kept)), curvatures(shares.size());
    for (std::int64_t age = 0; age < kept; ++age) {
      const auto [s, y] = pair(age);
      detail::nth(curvatures, age) = dot(s, y);
      d -= y * (detail::nth(shares, age) = dot(s, d) / detail::nth(curvatures, age));
    }
    if (kept > 0) {
      const auto change = norm2(pair(0).second).item<double>();
      d *= curvatures[0] / change / change;
    }
    for (std::int64_t age = kept - 1; age >= 0; --age) {
      const auto [s, y] = pair(age);
      d += s * (detail::nth(shares, age) - dot(y, d) / detail::nth(curvatures, age));
    }
    return d;
  }

  std::vector<NDArray> parameters_;
  LBFGSOptions options_;
  /// The latest steps and the changes of the gradient over them, in a ring of rows, and how many there have been.
  /// The count is -1 once Newton's method has taken over.
  NDArray steps_, changes_, count_;
};

}  // namespace ndtape::optim
