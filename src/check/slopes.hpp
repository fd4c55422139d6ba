#pragma once

// Difference quotients at shrinking steps, extrapolated to a step of zero.

#include <algorithm>
#include <cmath>
#include <limits>

namespace ndtape::detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// The steps and thresholds that suit a function whose values are rounded to `epsilon`.
struct Precision {
  explicit Precision(double rounding) : epsilon(rounding) {
    // With fewer digits, only large steps rise above the round-off, so they start larger and lie closer.
    if (epsilon > 1e-10) *this = Precision(epsilon, 0.3, 2.9, 16, 1e-4, 1e-2);
    if (epsilon > 1e-5) *this = Precision(epsilon, 1, 1.9, 4, 0.02, 2 * std::cbrt(epsilon));
  }

  double epsilon;
  /// Times max(|x|, 1).
  double first_step = 0.1;
  /// Far from any small fraction, so that the steps do not keep time with a periodic function.
  double ratio = 4.3;
  /// Times epsilon · |x|.
  double last_step = 64;
  /// An entry that matches to this fraction of itself is right.
  double match = 1e-6;
  /// An error above this fraction of the gradient's scale leaves an entry unresolved.
  double resolution = 1e-3;

 private:
  Precision(double rounding, double first, double shrink, double last, double close, double coarse)
      : epsilon(rounding), first_step(first), ratio(shrink), last_step(last), match(close), resolution(coarse) {}
};

/// The steps to try around a point, from the largest.
class Steps {
 public:
  Steps(const Precision& precision, double x, double first) : precision_(precision), size_(std::abs(x)), step_(first) {}

  bool done() const {
    return step_ < precision_.last_step * precision_.epsilon * (size_ > 0 ? size_ : 1) || step_ < 1e-300;
  }
  double step() const { return step_; }
  /// Whether steps were skipped before this one, so that it must not be extrapolated with them.
  bool jumped() const { return jumped_; }

  void advance() {
    step_ /= precision_.ratio;
    // Between the scale of 1 and that of a tiny x there is nothing more to learn.
    jumped_ = step_ < precision_.epsilon && step_ > size_ && size_ > 0;
    if (jumped_) step_ = precision_.first_step * size_;
  }

 private:
  const Precision& precision_;
  double size_;
  double step_;
  bool jumped_ = false;
};

struct Estimate {
  bool known() const { return error < infinity; }
  /// Whether it is known to three digits.
  bool is_precise() const { return error < 1e-3 * std::abs(value); }
  /// Whether its steps changed nothing at all.
  bool is_flat() const { return value == 0 && change == 0; }
  bool agrees_with(const Estimate& other) const { return std::abs(value - other.value) <= error + other.error; }

  double value = std::numeric_limits<double>::quiet_NaN();
  double error = infinity;
  /// How much the last step moved the estimate.
  double change = infinity;
  /// The smallest of the steps behind it.
  double step = 0;
};

/// Extrapolates the last three quotients, and remembers the estimate that deserves most trust.
class Slopes {
 public:
  /// The quotients' error is a series in step^power: 2 for central differences and 1 for one-sided ones.
  explicit Slopes(int power) : power_(power) {}

  /// `noise` bounds the round-off in the quotient. One that is not finite starts the series afresh.
  void add(double step, double quotient, double noise) {
    if (!std::isfinite(quotient) || !std::isfinite(noise)) return restart();
    const auto towards_zero = [](double coarse, double fine, double ratio) {
      return fine + (fine - coarse) / (ratio - 1);
    };
    const double pair = count_ > 0 ? towards_zero(quotient_, quotient, shrinkage(last_, step)) : quotient;
    if (count_ > 1) {
      const double value = towards_zero(pair_, pair, shrinkage(before_last_, step));
      // Either difference alone can be small by chance.
      const double change = std::max(std::abs(value - pair), std::abs(value - pair_) / shrinkage(before_last_, last_));
      latest_ = {value, 4 * change + 2 * noise, change, step};
      // Where smaller steps contradict an estimate, it described the function at the wrong scale.
      if (!best_.known() || latest_.error < best_.error || !latest_.agrees_with(best_)) best_ = latest_;
    }
    ++count_;
    before_last_ = last_;
    last_ = step;
    quotient_ = quotient;
    pair_ = pair;
  }

  void restart() {
    count_ = 0;
    latest_ = {};
  }

  const Estimate& latest() const { return latest_; }
  const Estimate& best() const { return best_; }

 private:
  double shrinkage(double coarse, double fine) const {
    return power_ == 2 ? coarse / fine * (coarse / fine) : coarse / fine;
  }

  int power_;
  int count_ = 0;
  double before_last_ = 0, last_ = 0, quotient_ = 0, pair_ = 0;
  Estimate latest_, best_;
};

}  // namespace ndtape::detail
