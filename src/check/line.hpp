#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "check/subject.hpp"

namespace ndtape::detail {

/// The subject's change a step to each side of the point. A side outside the function's domain has a NaN slope.
struct Probe {
  /// The steps as they were represented.
  double left_step, right_step;
  double left, right, central;
  /// The sum over the outputs of how far their own two slopes differ.
  double spread;
  /// The round-off in a difference of two values of the subject.
  double noise;
  /// The most that outputs which have never moved could still contribute to the slope.
  double unseen;
  /// The weighted magnitude of the outputs that have moved; 0 where none has.
  double size;
};

/// The subject along a line through the point: along one entry of a variable, or a direction among several.
class Line {
 public:
  /// `point` holds the variable's values, and is changed only during a probe. No `direction` means the one entry.
  Line(const Subject& subject, const Subject::Variable& variable, std::vector<double>& point,
       std::span<const std::int64_t> entries, std::span<const double> direction = {});

  Probe probe(double step);

  /// The slope that the tape claims.
  double tape_slope() const { return tape_slope_; }
  /// The coordinate of the point on the line, which sets the sizes of steps.
  double position() const { return direction_.empty() ? variable_.values[entries_[0]] : 1; }

 private:
  /// The outputs a signed step away, or nothing outside the domain. Sets `step` to the one that was taken.
  std::vector<double> move(double& step);

  const Subject& subject_;
  const Subject::Variable& variable_;
  std::vector<double>& point_;
  std::span<const std::int64_t> entries_;
  std::span<const double> direction_;
  double tape_slope_ = 0;
  /// What rounding the moved entries, and the function's first use of them, can change, over epsilon.
  double input_noise_ = 0;
  double widest_step_ = 0;
  std::vector<bool> moved_;
};

}  // namespace ndtape::detail
