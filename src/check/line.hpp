#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "check/subject.hpp"

namespace ndtape::detail::checking {

/// The subject's change a step to each side of the point. A side outside the function's domain has a NaN slope.
struct Probe {
  /// The steps as they were represented.
  double left_step, right_step;
  double left, right, central;
  /// The sum over the outputs of how far their own two slopes differ.
  double spread;
  /// The round-off and other noise in a difference of two values of the subject.
  double noise;
  /// The most that outputs which have never moved could still contribute to the slope.
  double unseen;
  /// The weighted magnitude of the outputs that have moved; 0 where none has.
  double size;
};

/// The subject along a line through the point: along one entry, or a direction among several.
class Line {
 public:
  /// `point` holds the subject's point, and is changed only during a call. No `direction` means the one entry.
  Line(const Subject& subject, Reals& point, std::span<const std::int64_t> entries,
       std::span<const double> direction = {});

  /// From now on it is the line of one output alone, along one entry. The rows share their calls of the function.
  void focus(std::int64_t row);

  Probe probe(double step);
  /// The outputs a signed step away, or nothing outside the domain. Sets `step` to the one that was taken.
  Reals move(double& step);
  /// The subject's change a signed step away; NaN outside the domain.
  double change(double step);

  /// Stops allowing for the outputs that have not moved, if the checked gradient agrees that they do not depend on the
  /// line. Returns whether it did.
  bool rule_out_still_outputs();

  /// The slope that is being checked: at the point, and a signed step away.
  double tape_slope() const { return tape_slope_; }
  double tape_slope_at(double step);
  /// The coordinate of the point on the line, which sets the sizes of steps.
  double position() const { return direction_.empty() ? subject_.point[entries_[0]] : 1; }
  /// Whether an output that has moved is known to have noise above its round-off.
  bool is_noisy() const { return noisy_; }

 private:
  struct Move {
    double wanted, taken;
    Reals outputs;
  };

  /// Runs `work` with `point_` a step away, and returns the step that was taken.
  double displaced(double step, FunctionRef<void()> work);
  const Move& shared_move(double step);
  double weight(std::size_t output) const { return focused_ && weights_[output] != 0 ? 1 : weights_[output]; }
  double slope_of(const Reals& gradient) const;

  const Subject& subject_;
  const Reals& weights_ = subject_.weights;
  Reals& point_;
  std::span<const std::int64_t> entries_;
  std::span<const double> direction_;
  /// The outputs that count.
  std::size_t first_ = 0, last_;
  bool focused_ = false;
  std::list<Move> moves_;
  double tape_slope_ = 0;
  /// What rounding the moved entries, and the function's first use of them, can change, over epsilon.
  double input_noise_ = 0;
  double widest_step_ = 0;
  std::vector<bool> moved_;
  bool noisy_ = false, still_ruled_out_ = false;
};

}  // namespace ndtape::detail::checking
