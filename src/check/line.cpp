#include "check/line.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace ndtape::detail {

Line::Line(const Subject& subject, const Subject::Variable& variable, std::vector<double>& point,
           std::span<const std::int64_t> entries, std::span<const double> direction)
    : subject_(subject),
      variable_(variable),
      point_(point),
      entries_(entries),
      direction_(direction),
      moved_(subject.outputs.size()) {
  long double slope = 0, squares = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const double gradient = variable.gradient[entries[i]];
    slope += direction.empty() ? gradient : gradient * direction[i];
    const long double effect = static_cast<long double>(gradient) * variable.values[entries[i]];
    if (std::isfinite(effect)) squares += effect * effect;
  }
  tape_slope_ = static_cast<double>(slope);
  input_noise_ = static_cast<double>(std::sqrt(squares));
}

std::vector<double> Line::move(double& step) {
  const DType dtype = subject_.problem.inputs[variable_.input].dtype();
  const bool exact = real_dtype(dtype) == DType::float64;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const double value = variable_.values[entries_[i]] + (direction_.empty() ? step : step * direction_[i]);
    point_[entries_[i]] = exact ? value : representable(value, dtype);
  }
  if (direction_.empty()) step = point_[entries_[0]] - position();
  std::vector<double> outputs;
  // A function may mark the edge of its domain by throwing, as well as by a NaN.
  try {
    if (std::isfinite(step)) outputs = subject_.evaluate(variable_, point_);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  } catch (const std::logic_error&) {    // NOLINT(bugprone-empty-catch)
  }
  for (const std::int64_t entry : entries_) point_[entry] = variable_.values[entry];
  return outputs;
}

Probe Line::probe(double step) {
  double left_step = -step, right_step = step;
  const std::vector<double> left = move(left_step), right = move(right_step);
  left_step = -left_step;
  const std::vector<double>&base = subject_.outputs, &weights = subject_.weights;
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();

  // Outputs are subtracted before they are weighted and summed, so those that did not move add no round-off.
  long double fall = 0, rise = 0, squares = 0;
  double spread = 0, size = 0, still = 0;
  for (std::size_t i = 0; i < base.size(); ++i) {
    if (weights[i] == 0) continue;
    const double before = left.size() == base.size() ? weights[i] * (base[i] - left[i]) : nan;
    const double after = right.size() == base.size() ? weights[i] * (right[i] - base[i]) : nan;
    const double magnitude = std::abs(weights[i] * base[i]);
    if (before == 0 && after == 0 && !moved_[i]) {
      still = std::max(still, magnitude);
      continue;
    }
    moved_[i] = true;
    fall += before;
    rise += after;
    spread += std::abs(after / right_step - before / left_step);
    const double reach =
        magnitude + (std::isfinite(before) ? std::abs(before) : 0) + (std::isfinite(after) ? std::abs(after) : 0);
    size += reach;
    squares += static_cast<long double>(reach) * reach;
  }
  widest_step_ = std::max(widest_step_, step);

  Probe probe{left_step,
              right_step,
              static_cast<double>(fall / left_step),
              static_cast<double>(rise / right_step),
              static_cast<double>((fall + rise) / (left_step + right_step)),
              spread,
              0,
              0,
              size};
  const double slope = std::isfinite(probe.central) ? probe.central
                       : std::isfinite(probe.left)  ? probe.left
                                                    : probe.right;
  const double rounding = 4 * subject_.epsilon;
  // Along a direction many roundings of random sign meet, and add up as the root of their squares.
  probe.noise = direction_.empty() ? rounding * size + std::abs(rounding * slope * position())
                                   : rounding * (static_cast<double>(std::sqrt(squares)) + input_noise_);
  probe.unseen = rounding * still / widest_step_;
  return probe;
}

}  // namespace ndtape::detail
