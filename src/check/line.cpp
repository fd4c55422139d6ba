#include "check/line.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ndtape::detail::checking {
namespace {
constexpr double nan = std::numeric_limits<double>::quiet_NaN();
}

Line::Line(const Subject& subject, Reals& point, std::span<const std::int64_t> entries,
           std::span<const double> direction)
    : subject_(subject),
      point_(point),
      entries_(entries),
      direction_(direction),
      last_(subject.outputs.size()),
      tape_slope_(slope_of(subject.gradient)),
      moved_(subject.outputs.size()) {
  long double squares = 0;
  for (const std::int64_t entry : entries) {
    const long double effect = static_cast<long double>(subject.gradient[entry]) * subject.point[entry];
    if (std::isfinite(effect)) squares += effect * effect;
  }
  input_noise_ = static_cast<double>(std::sqrt(squares));
  if (!subject.forward_slope) return;
  Reals tangent(point.size());
  for (std::size_t i = 0; i < entries.size(); ++i) tangent[entries[i]] = direction.empty() ? 1 : direction[i];
  tape_slope_ = subject.forward_slope(tangent);
}

double Line::slope_of(const Reals& gradient) const {
  if (direction_.empty()) return gradient[entries_[0]];
  long double slope = 0;
  for (std::size_t i = 0; i < entries_.size(); ++i) slope += gradient[entries_[i]] * direction_[i];
  return static_cast<double>(slope);
}

void Line::focus(std::int64_t row) {
  focused_ = true;
  first_ = static_cast<std::size_t>(row);
  last_ = first_ + 1;
  tape_slope_ = subject_.jacobian[row * std::ssize(point_) + entries_[0]];
  widest_step_ = 0;
  noisy_ = false;
}

double Line::displaced(double step, FunctionRef<void()> work) {
  const Subject::Variable* variable = nullptr;
  DType dtype = DType::float64;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (variable == nullptr || entries_[i] >= variable->end) {
      variable = &subject_.variable_of(entries_[i]);
      dtype = real_dtype(subject_.problem.inputs[variable->input].dtype());
    }
    const double value = subject_.point[entries_[i]] + (direction_.empty() ? step : step * direction_[i]);
    point_[entries_[i]] = dtype == DType::float64 ? value : representable(value, dtype);
  }
  if (direction_.empty()) step = point_[entries_[0]] - position();
  if (std::isfinite(step)) stays_in_domain(work);
  for (const std::int64_t entry : entries_) point_[entry] = subject_.point[entry];
  return step;
}

Reals Line::move(double& step) {
  Reals outputs;
  step = displaced(step, [&] { outputs = subject_.evaluate(point_); });
  if (outputs.size() != subject_.outputs.size()) outputs.clear();
  return outputs;
}

const Line::Move& Line::shared_move(double step) {
  const auto earlier = std::ranges::find(moves_, step, &Move::wanted);
  if (earlier != moves_.end()) return *earlier;
  Move& fresh = moves_.emplace_back(Move{step, step, {}});
  fresh.outputs = move(fresh.taken);
  return fresh;
}

double Line::change(double step) {
  const Reals outputs = move(step);
  if (outputs.empty()) return nan;
  long double sum = 0;
  for (std::size_t i = first_; i < last_; ++i)
    sum += weight(i) == 0 ? 0 : weight(i) * (outputs[i] - subject_.outputs[i]);
  return static_cast<double>(sum);
}

double Line::tape_slope_at(double step) {
  Reals weights(weights_.size());
  for (std::size_t i = first_; i < last_; ++i) weights[i] = weight(i);
  double slope = nan;
  displaced(step, [&] { slope = slope_of(subject_.gradient_at(point_, weights)); });
  return slope;
}

bool Line::rule_out_still_outputs() {
  if (focused_ || subject_.forward_slope || std::ranges::count(moved_, false) == 0) return false;
  Reals weights = weights_;
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = moved_[i] ? 0 : weights[i];
  still_ruled_out_ = slope_of(subject_.gradient_at(subject_.point, weights)) == 0;
  return still_ruled_out_;
}

Probe Line::probe(double step) {
  if (!focused_) moves_.clear();
  const Move &behind = shared_move(-step), &ahead = shared_move(step);
  const double left_step = -behind.taken, right_step = ahead.taken;
  const Reals &left = behind.outputs, &right = ahead.outputs, &base = subject_.outputs;
  const double rounding = 4 * subject_.epsilon;

  // Outputs are subtracted before they are weighted and summed, so those that did not move add no round-off.
  long double fall = 0, rise = 0, squares = 0, noise_squares = 0;
  double spread = 0, size = 0, still = 0, noise = 0;
  for (std::size_t i = first_; i < last_; ++i) {
    const double w = weight(i);
    if (w == 0) continue;
    const double before = left.empty() ? nan : w * (base[i] - left[i]);
    const double after = right.empty() ? nan : w * (right[i] - base[i]);
    const double magnitude = std::abs(w * base[i]);
    if (before == 0 && after == 0 && !moved_[i]) {
      still = std::max(still, rounding * magnitude + std::abs(w) * subject_.stated_noise_of(i));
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
    const double own_noise = std::abs(w) * subject_.noise_of(i);
    noise += own_noise;
    noise_squares += static_cast<long double>(own_noise) * own_noise;
  }
  widest_step_ = std::max(widest_step_, step);
  noisy_ |= noise > 0;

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
  // Along a direction many roundings of random sign meet, and add up as the root of their squares.
  probe.noise = direction_.empty() ? rounding * size + std::abs(rounding * slope * position())
                                   : rounding * (static_cast<double>(std::sqrt(squares)) + input_noise_);
  probe.noise += 2 * std::min(noise, 3 * static_cast<double>(std::sqrt(noise_squares)));
  probe.unseen = still_ruled_out_ ? 0 : still / widest_step_;
  return probe;
}

}  // namespace ndtape::detail::checking
