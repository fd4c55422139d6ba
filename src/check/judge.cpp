#include "check/judge.hpp"

#include <algorithm>
#include <vector>

namespace ndtape::detail::checking {
namespace {

struct Sides {
  /// `noise` is the least round-off to assume in a difference of two values.
  void add(const Probe& probe, bool jumped, double noise) {
    for (Slopes* slopes : {&left, &right, &central, &spread}) {
      if (jumped) slopes->restart();
    }
    noise = std::max(noise, probe.noise);
    const double step = (probe.left_step + probe.right_step) / 2;
    left.add(probe.left_step, probe.left, noise / probe.left_step + probe.unseen);
    right.add(probe.right_step, probe.right, noise / probe.right_step + probe.unseen);
    // Unequal steps leave a term of the first order in the central quotient.
    const double skew = std::abs((probe.right - probe.left) * (probe.right_step - probe.left_step)) / (4 * step);
    central.add(step, probe.central, noise / (2 * step) + skew + probe.unseen);
    spread.add(step, probe.spread, 2 * noise / step);
    had_slope |= left.latest().is_precise() && right.latest().is_precise() && left.latest().agrees_with(right.latest());
  }

  /// Whether a clear slope gave way to no change at all, as when steps sink below a rounding inside the function.
  bool has_lost_its_slope() const { return had_slope && central.best().is_flat(); }

  bool had_slope = false;
  Slopes left{1}, right{1}, central{2}, spread{1};
};

struct Step {
  Probe probe;
  bool jumped;
};

Judgement compare(double tape, const Estimate& slope, const Standard& standard) {
  // The tape rounds too, and where its terms cancel, by more than its result shows.
  const double error = slope.error + 4 * standard.precision.epsilon * std::abs(tape);
  const double allowance = standard.allowance(tape, slope.value);
  Judgement result{Verdict::noisy, slope.value, std::max(error, allowance), slope.step};
  if (!slope.known()) return result;
  const double scale = std::max(standard.scale, std::abs(slope.value));
  const bool resolved = (slope.is_flat() && tape == 0) ||
                        error <= std::max(allowance, standard.precision.resolution * scale) ||
                        (std::abs(tape) <= error && error <= standard.precision.match * standard.overall_scale);
  if (!std::isfinite(tape)) {
    result.tolerance = slope.error;
    if (slope.error <= standard.precision.resolution * scale) result.verdict = Verdict::wrong;
  } else if (std::abs(tape - slope.value) > result.tolerance) {
    result.verdict = Verdict::wrong;
  } else if (resolved) {
    result.verdict = Verdict::right;
  }
  return result;
}

/// The verdict from the most trusted estimates.
Judgement conclude(double tape, const Sides& sides, const Standard& standard) {
  const Estimate &left = sides.left.best(), &right = sides.right.best(), &central = sides.central.best();
  if (!left.known() || !right.known()) return compare(tape, left.known() ? left : right, standard);

  const Judgement by_left = compare(tape, left, standard), by_right = compare(tape, right, standard);
  const double gap = std::abs(left.value - right.value);
  if (gap <= 2 * (left.error + right.error) + standard.precision.match * std::abs(left.value)) {
    const Estimate& side = left.error < right.error ? left : right;
    Judgement smooth =
        compare(tape, central.error < side.error && central.agrees_with(side) ? central : side, standard);
    // A side that never settles, as at a jump, could hide any slope.
    const bool both_object = by_left.verdict == Verdict::wrong && by_right.verdict == Verdict::wrong;
    const bool lopsided = std::max(left.error, right.error) >
                              standard.precision.resolution * std::max(standard.scale, std::abs(side.value)) &&
                          std::max(left.error, right.error) > 1e4 * side.error;
    smooth.smooth = !lopsided;
    // One side may be exact at steps that on the other side cross a kink.
    if (!lopsided) smooth.step = std::min({smooth.step, left.step, right.step});
    if (!lopsided || both_object) return smooth;
    return {smooth.verdict == Verdict::right ? Verdict::kink : Verdict::noisy, smooth.numerical, smooth.tolerance,
            smooth.step};
  }

  // Each output's own slope may lie anywhere between its two sides, so with several the range is wider than the gap.
  const Estimate& spread = sides.spread.best();
  const double width = spread.known() ? std::max(gap, spread.value + spread.error) : gap;
  const double middle = (left.value + right.value) / 2;
  const double tolerance = width / 2 + left.error + right.error + standard.allowance(left.value, right.value);
  return {std::abs(tape - middle) <= tolerance ? Verdict::kink : Verdict::wrong, middle, tolerance,
          std::max(left.step, right.step)};
}

/// The verdict, where the latest steps have settled on the tape's value.
std::optional<Judgement> accept(double tape, const Probe& probe, const Sides& sides, const Standard& standard) {
  const Estimate &left = sides.left.latest(), &right = sides.right.latest(), &central = sides.central.best();
  if (!sides.central.latest().known()) return std::nullopt;
  // The entry may reach only outputs that are not finite.
  if (probe.size == 0 && !standard.outputs_finite) return Judgement{};
  const Judgement result = compare(tape, central, standard);
  if (result.verdict != Verdict::right || !sides.left.best().agrees_with(sides.right.best()) ||
      sides.has_lost_its_slope())
    return std::nullopt;
  const double round_off = probe.noise / probe.right_step;
  const double sides_change = std::max(left.change, right.change);
  const bool sides_settled =
      sides_change <= std::max(round_off, standard.precision.resolution * std::max(std::abs(tape), standard.atol));
  // Once round-off outweighs the change, smaller steps can only do worse.
  const bool settled =
      central.error <= standard.allowance(tape, central.value) || sides.central.latest().change <= round_off / 2;
  return settled && sides_settled ? std::optional(result) : std::nullopt;
}

/// The round-off that one side's quotients show. Cancellation inside the function can put it far above the nominal one.
double measured_noise(const std::vector<Step>& steps, double Probe::*slope, double Probe::*step, double position,
                      const Standard& standard) {
  double reach = 0;
  for (const Step& s : steps) reach = std::isfinite(s.probe.*slope) ? std::max(reach, s.probe.size) : reach;
  // Anything larger is taken for a feature of the function, unless it persists at steps too small for one.
  const double ceiling = 1e-5 * reach + standard.hidden_noise;
  const double tiny = 1e5 * standard.precision.epsilon * (position == 0 ? 1 : std::abs(position));
  const double ratio = standard.precision.ratio;

  Slopes slopes(1);
  double noise = 0, last = infinity, before_last = 0;
  bool any = false;
  for (const Step& s : steps) {
    if (s.jumped) slopes.restart();
    slopes.add(s.probe.*step, s.probe.*slope, 0);
    const double residual = slopes.latest().change * s.probe.*step * ratio * ratio;
    // A truncation error would have shrunk by the cube of the ratio.
    const bool stuck = residual > last / (ratio * 2) && residual > before_last / (ratio * ratio * 4);
    if (slopes.latest().known() && stuck &&
        (residual <= ceiling || (s.probe.*step < tiny && standard.precision.epsilon < 1e-10))) {
      noise = std::max(noise, residual);
    }
    any |= slopes.latest().known();
    before_last = last < infinity ? last : 0;
    last = slopes.latest().known() ? residual : infinity;
  }
  return any ? noise : infinity;
}

/// Whether a difference is negligible beside the gradient's scale, and moves the outputs by so few units in the last
/// place that a rounding inside the function explains it. In a saturating tail such roundings are too few to measure.
bool is_lost_in_a_tail(double tape, const Judgement& result, const std::vector<Step>& steps, const Standard& standard) {
  const double apart = std::abs(tape - result.numerical);
  return apart <= standard.precision.match * standard.scale && std::ranges::any_of(steps, [&](const Step& s) {
           return std::min(s.probe.left_step, s.probe.right_step) >= result.step / 2 &&
                  apart * s.probe.right_step <= 64 * s.probe.noise;
         });
}

Judgement judge_at_fixed_step(Line& line, const Standard& standard) {
  const Probe probe = line.probe(*standard.fixed_step);
  const double tape = line.tape_slope();
  Judgement result{Verdict::noisy, probe.central, standard.allowance(tape, probe.central), *standard.fixed_step};
  if (std::isfinite(probe.central)) {
    result.verdict =
        std::isfinite(tape) && std::abs(tape - probe.central) <= result.tolerance ? Verdict::right : Verdict::wrong;
  }
  return result;
}

}  // namespace

Standard::Standard(const Subject& subject, double largest_gradient, const CheckOptions& options)
    : precision(subject.epsilon),
      scale(largest_gradient),
      rtol(options.rtol.value_or(options.step ? 1e-5 : precision.match)),
      atol(options.atol.value_or(options.step ? 1e-8 : 0)),
      fixed_step(options.step),
      hidden_noise(100 * subject.epsilon * subject.magnitude),
      stated_noise(subject.problem.noise),
      outputs_finite(subject.non_finite_outputs == 0) {
  for (const Subject::Variable& other : subject.variables) overall_scale = std::max(overall_scale, other.scale);
  if (stated_noise > 0) *this = for_noise();
}

Standard Standard::for_noise() const {
  Standard rough = *this;
  const Precision single(epsilon(DType::float32));
  rough.precision.first_step = std::max(precision.first_step, single.first_step);
  rough.precision.ratio = std::min(precision.ratio, single.ratio);
  rough.precision.resolution =
      std::max(precision.resolution, std::clamp(3 * std::sqrt(stated_noise), single.resolution, 0.1));
  return rough;
}

Judgement judge(Line& line, const Standard& standard) {
  const double tape = line.tape_slope(), position = line.position();
  // An output that is not finite spoils the gradients that it touches.
  if (!std::isfinite(position) || (!std::isfinite(tape) && !standard.outputs_finite)) return {};
  if (standard.fixed_step) return judge_at_fixed_step(line, standard);

  std::vector<Step> taken;
  Sides sides;
  for (Steps steps(standard.precision, position, standard.precision.first_step * std::max(std::abs(position), 1.0));
       !steps.done(); steps.advance()) {
    taken.push_back({line.probe(steps.step()), steps.jumped()});
    sides.add(taken.back().probe, steps.jumped(), 0);
    if (const auto accepted = accept(tape, taken.back().probe, sides, standard)) return *accepted;
  }
  Judgement result = conclude(tape, sides, standard);
  if (result.verdict != Verdict::right || sides.has_lost_its_slope()) {
    // A kink nearby disturbs one side, and round-off both.
    const double noise = std::min(measured_noise(taken, &Probe::left, &Probe::left_step, position, standard),
                                  measured_noise(taken, &Probe::right, &Probe::right_step, position, standard));
    Sides wary;
    for (const Step& step : taken) wary.add(step.probe, step.jumped, noise);
    const bool was_right = result.verdict == Verdict::right;
    result = conclude(tape, wary, standard);
    // A fine staircase is flat if it is meant, and has a slope if it is round-off.
    if (result.verdict == Verdict::wrong && (was_right || is_lost_in_a_tail(tape, result, taken, standard)))
      result.verdict = Verdict::noisy;
  }
  if (std::isnan(tape)) result.verdict = Verdict::wrong;
  return result;
}

double suspicion(Line& line, const Standard& standard, double step) {
  if (!std::isfinite(line.tape_slope())) return infinity;
  Sides sides;
  const double ratio = standard.precision.ratio;
  for (const double factor : {ratio * ratio, ratio, 1.0}) sides.add(line.probe(step * factor), false, 0);
  const Judgement result = conclude(line.tape_slope(), sides, standard);
  const double distance = std::abs(line.tape_slope() - result.numerical);
  return distance > 0 ? distance / result.tolerance : 0;
}

}  // namespace ndtape::detail::checking
