#include "ndtape/check/approx_derivative.hpp"

#include "check/slopes.hpp"
#include "check/subject.hpp"
#include "ndtape/autodiff/arguments.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {
namespace {

constexpr std::string_view caller = "approx_derivative";

Reals per_entry(std::string_view name, const PerEntry& option, const NDArray& x, double fallback) {
  const NDArray& values = option.values;
  if (!values.defined()) return Reals(static_cast<std::size_t>(x.size()), fallback);
  if (is_complex(values.dtype()) || !broadcasts_to(values.shape(), x.shape())) {
    fail(caller, "{} is {} {}, and must be real and broadcast to {}", name, values.dtype(), values.shape(), x.shape());
  }
  return reals_of(broadcast_to(values, x.shape()));
}

class Differencer {
 public:
  Differencer(ArraysFunction f, const NDArray& x, const DerivativeOptions& options)
      : f_(f),
        method_(options.method),
        shape_(x.shape()),
        dtype_(is_inexact(x.dtype()) ? x.dtype() : DType::float64),
        point_(reals_of(x)),
        lower_(per_entry("lower", options.lower, x, -infinity)),
        upper_(per_entry("upper", options.upper, x, infinity)),
        steps_(per_entry("step", options.step, x, 0)) {
    for (std::size_t i = 0; i < point_.size(); ++i) {
      if (!std::isfinite(point_[i])) fail(caller, "entry {} of x is {}", i, point_[i]);
      // An x on a bound stays on it when both are rounded to its dtype.
      lower_[i] = representable(lower_[i], dtype_) == point_[i] ? point_[i] : lower_[i];
      upper_[i] = representable(upper_[i], dtype_) == point_[i] ? point_[i] : upper_[i];
      if (!(lower_[i] <= point_[i] && point_[i] <= upper_[i]))
        fail(caller, "entry {} of x is {}, outside its bounds [{}, {}]", i, point_[i], lower_[i], upper_[i]);
      if (options.step.values.defined() && !(std::isfinite(steps_[i]) && steps_[i] != 0))
        fail(caller, "the step of entry {} is {}", i, steps_[i]);
    }
    value_ = options.value.defined() ? options.value : call_for_one(caller, f_, {from_reals(point_, shape_, dtype_)});
    base_ = reals_of(value_);
    epsilon_ = std::max(epsilon(dtype_), is_inexact(value_.dtype()) ? epsilon(value_.dtype()) : 0);
  }

  NDArray jacobian() {
    const std::size_t parts = is_complex(value_.dtype()) ? 2 : 1, columns = point_.size();
    Reals reals(base_.size() * columns);
    for (std::size_t i = 0; i < columns; ++i) {
      const Reals column = method_ == Differences::extrapolated ? extrapolated(i)
                           : method_ == Differences::two_point  ? two_point(i)
                                                                : three_point(i);
      for (std::size_t j = 0; j < column.size(); ++j) reals[(j / parts * columns + i) * parts + j % parts] = column[j];
    }
    return from_reals(reals, joined(value_.shape(), shape_), promote_types(dtype_, value_.dtype()));
  }

 private:
  /// The change in the outputs over the step that was really taken.
  struct Move {
    double step;
    Reals change;
  };

  Move move(std::size_t i, double step) {
    const double x = point_[i];
    double target = representable(std::clamp(x + step, lower_[i], upper_[i]), dtype_);
    // Rounding to a narrow dtype can cross a bound that the dtype cannot hold.
    if (target < lower_[i] || target > upper_[i])
      target = representable(target - std::copysign(epsilon(dtype_) * std::abs(target), step), dtype_);
    if (target == x || target < lower_[i] || target > upper_[i]) {
      fail(caller, "entry {} of x is {}, and cannot move by {} in {} within [{}, {}]", i, x, step, dtype_, lower_[i],
           upper_[i]);
    }
    point_[i] = target;
    const NDArray moved = from_reals(point_, shape_, dtype_);
    point_[i] = x;
    const NDArray y = call_for_one(caller, f_, {moved});
    if (y.shape() != value_.shape() || is_complex(y.dtype()) != is_complex(value_.dtype())) {
      fail(caller, "the function gave {} {} at a nearby point, and {} {} at x", y.dtype(), y.shape(), value_.dtype(),
           value_.shape());
    }
    Move result{target - x, reals_of(y)};
    for (std::size_t j = 0; j < base_.size(); ++j) result.change[j] -= base_[j];
    return result;
  }

  double step_of(std::size_t i, double relative) const {
    return steps_[i] != 0 ? steps_[i] : std::copysign(relative * std::max(std::abs(point_[i]), 1.0), point_[i]);
  }
  double room(std::size_t i, double direction) const {
    return direction > 0 ? upper_[i] - point_[i] : point_[i] - lower_[i];
  }
  bool fits_both_ways(std::size_t i, double step) const { return std::min(room(i, 1), room(i, -1)) >= std::abs(step); }

  /// The step itself, or turned round, or else all the room there is on the wider side.
  double fitted(std::size_t i, double step) const {
    if (room(i, step) >= std::abs(step)) return step;
    if (room(i, -step) >= std::abs(step)) return -step;
    return room(i, 1) >= room(i, -1) ? room(i, 1) : -room(i, -1);
  }

  Reals two_point(std::size_t i) {
    Move one = move(i, fitted(i, step_of(i, std::sqrt(epsilon_))));
    for (double& change : one.change) change /= one.step;
    return one.change;
  }

  /// The slope at x of the parabola through x and two more points.
  Reals three_point(std::size_t i) {
    const double step = step_of(i, std::cbrt(epsilon_));
    const bool central = fits_both_ways(i, step);
    const double far_step = central ? -step : fitted(i, 2 * step);
    Move near = move(i, central ? step : far_step / 2);
    const Move far = move(i, far_step);
    for (std::size_t j = 0; j < base_.size(); ++j) {
      near.change[j] =
          (near.change[j] / near.step * far.step - far.change[j] / far.step * near.step) / (far.step - near.step);
    }
    return near.change;
  }

  Reals extrapolated(std::size_t i) {
    const Precision precision(epsilon_);
    const double x = point_[i], wanted = step_of(i, precision.first_step);
    const bool central = fits_both_ways(i, wanted);
    const double first = central ? wanted : fitted(i, wanted);
    std::vector<Slopes> slopes(base_.size(), Slopes(central ? 2 : 1));
    // An output keeps the first estimate that settles, since later ones only gain round-off.
    Reals column(base_.size());
    std::vector<bool> settled(base_.size());
    std::vector<Estimate> clear(base_.size());
    std::size_t open = base_.size();
    int taken = 0;
    for (Steps steps(precision, x, std::abs(first)); open > 0 && !steps.done(); steps.advance(), ++taken) {
      const Move ahead = move(i, std::copysign(steps.step(), first));
      const Move behind = central ? move(i, -ahead.step) : Move{0, Reals(base_.size())};
      const double width = ahead.step - behind.step;
      for (std::size_t j = 0; j < base_.size(); ++j) {
        if (settled[j]) continue;
        if (steps.jumped()) slopes[j].restart();
        const double slope = (ahead.change[j] - behind.change[j]) / width;
        const double noise =
            4 * epsilon_ * (std::abs(base_[j]) + std::abs(ahead.change[j]) + std::abs(slope * x)) / std::abs(width);
        const Estimate before = slopes[j].latest();
        slopes[j].add(std::abs(ahead.step), slope, noise);
        const Estimate& now = slopes[j].latest();
        column[j] = slopes[j].best().value;
        // Past a narrow peak both sides fall alike, which looks settled until the steps are inside it.
        const bool inside = !central || ahead.change[j] * behind.change[j] <= 0 ||
                            std::abs(ahead.change[j]) <= 1e-3 * std::abs(base_[j]);
        const bool converged = now.change <= noise + 1e-4 * precision.match * std::abs(now.value);
        settled[j] = inside && before.known() && now.known() && now.agrees_with(before) && converged;
        // Steps that sink below a rounding inside the function change nothing. The slope from above it stands.
        const bool smooth = !central || std::abs(ahead.change[j] + behind.change[j]) < 0.1 * std::abs(ahead.change[j]);
        if (smooth && now.is_precise() && now.error < clear[j].error) clear[j] = now;
        if (now.is_flat() && clear[j].known()) column[j] = clear[j].value;
        open -= settled[j] ? 1 : 0;
      }
    }
    return taken < 3 && open > 0 ? three_point(i) : column;
  }

  ArraysFunction f_;
  Differences method_;
  Shape shape_;
  DType dtype_;
  Reals point_, lower_, upper_, steps_;
  NDArray value_;
  Reals base_;
  double epsilon_ = 0;
};

}  // namespace

NDArray numerical_jacobian(ArraysFunction f, const NDArray& x, const DerivativeOptions& options) {
  require_data(caller, x, "x");
  if (is_complex(x.dtype())) fail(caller, "x is {}; pass its real and imaginary parts as one real array", x.dtype());
  // Differences of differences would be no derivative, so outer tapes take the result for a constant.
  const Unobserved unobserved;
  return Differencer(f, x, options).jacobian();
}

}  // namespace ndtape::detail
