#include "check/noise.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace ndtape::detail::checking {
namespace {

/// A sixth difference, scaled so that a jump in the middle of its points shows at its own size.
constexpr std::array<double, 7> stencil{0.1, -0.6, 1.5, -2, 1.5, -0.6, 0.1};
constexpr std::size_t width = stencil.size() - 1;
/// How far to look for a solver's jumps, times max(|x|, 1).
constexpr double far = 0.4;

/// A discontinuity among the points start + k · spacing.
struct Jump {
  double size = 0;
  double start = 0, spacing = 0;
};

/// The size of the sixth difference from each value on; 0 where it is not finite.
Reals sixth_differences(const Reals& values) {
  Reals sizes;
  for (auto from = values.begin(); from + width < values.end(); ++from) {
    const double size = std::abs(std::inner_product(stencil.begin(), stencil.end(), from, 0.0));
    sizes.push_back(std::isfinite(size) ? size : 0);
  }
  return sizes;
}

/// Round-off inside a function, and a solver that stops at a tolerance, both make it jump. When the spacing is halved,
/// a smooth part's differences shrink by 64 and a kink's by 2, and only a jump's stay.
class JumpFinder {
 public:
  JumpFinder(Line& line, const Standard& standard, double step)
      : line_(line), epsilon_(standard.precision.epsilon), round_off_(2 * line.probe(step).noise) {}

  /// The first jump up to `ceiling` that is found between two steps, starting from the roughest `tries` places.
  Jump between(double from, double to, std::size_t intervals, int tries, double ceiling = infinity) {
    const double spacing = (to - from) / static_cast<double>(intervals);
    Reals values;
    for (std::size_t k = 0; k <= intervals; ++k)
      values.push_back(line_.change(from + static_cast<double>(k) * spacing));
    Reals sizes = sixth_differences(values);
    for (; tries > 0; --tries) {
      const auto k = std::ranges::max_element(sizes) - sizes.begin();
      const Jump jump = close_in({sizes[k], from + static_cast<double>(k) * spacing, spacing},
                                 {values.begin() + k, values.begin() + k + width + 1});
      if (jump.size > 0 && jump.size <= ceiling) return jump;
      constexpr auto reach = static_cast<std::ptrdiff_t>(width) / 2;
      std::fill(sizes.begin() + std::max(k - reach, std::ptrdiff_t{0}),
                sizes.begin() + std::min(k + reach + 1, std::ssize(sizes)), 0);
    }
    return {};
  }

 private:
  Jump close_in(Jump jump, Reals values) {
    constexpr std::size_t most_halvings = 40, lasting = 6;
    const double finest = std::max(16 * epsilon_, 1e-11) * (std::abs(line_.position()) + std::abs(jump.start));
    Reals history{jump.size};
    while (jump.size > round_off_ && std::abs(jump.spacing) > finest && history.size() <= most_halvings) {
      jump.spacing /= 2;
      Reals finer;
      for (std::size_t k = 0; k <= 2 * width; ++k)
        finer.push_back(k % 2 == 0 ? values[k / 2] : line_.change(jump.start + static_cast<double>(k) * jump.spacing));
      const Reals sizes = sixth_differences(finer);
      const auto k = std::ranges::max_element(sizes) - sizes.begin();
      jump = {sizes[k], jump.start + static_cast<double>(k) * jump.spacing, jump.spacing};
      values.assign(finer.begin() + k, finer.begin() + k + width + 1);
      history.push_back(jump.size);
    }
    const double earlier = history[history.size() - std::min(history.size(), lasting + 1)];
    return jump.size > round_off_ && jump.size > earlier / 5 && jump.size < earlier * 5 ? jump : Jump{};
  }

  Line& line_;
  double epsilon_, round_off_;
};

/// Takes each output's share of a jump for its noise.
void learn(Subject& subject, Line& line, const Jump& jump) {
  Reals sizes(subject.outputs.size());
  for (std::size_t k = 0; k <= width; ++k) {
    double step = jump.start + static_cast<double>(k) * jump.spacing;
    const Reals outputs = line.move(step);
    for (std::size_t i = 0; i < outputs.size(); ++i) sizes[i] += stencil[k] * (outputs[i] - subject.outputs[i]);
  }
  subject.found_noise.resize(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (std::isfinite(sizes[i])) subject.found_noise[i] = std::max(subject.found_noise[i], std::abs(sizes[i]));
  }
}

/// The checked slope at nine even steps around one. The middle value is taken from neighbours `close` spacings away, so
/// that a fault at the very point cannot excuse itself.
struct Profile {
  Profile(Line& line, double middle, double spacing, double close = 0.03) {
    const auto at = [&](double k) { return line.tape_slope_at(middle + k * spacing); };
    std::array<double, 9> s{at(-4), at(-3), at(-2), at(-1), (at(-close) + at(close)) / 2, at(1), at(2), at(3), at(4)};
    // Boole's rule.
    bend = (7 * (s[0] + s[8]) + 32 * (s[1] + s[3] + s[5] + s[7]) + 12 * (s[2] + s[6]) + 14 * s[4]) / 180 - s[4];
    for (std::size_t k = 0; k + 4 < s.size(); ++k) {
      const double size = std::abs(s[k] - 4 * s[k + 1] + 6 * s[k + 2] - 4 * s[k + 3] + s[k + 4]) / 3;
      if (std::isfinite(size)) roughness = std::max(roughness, size);
    }
  }

  /// The mean over the interval less the value in its middle.
  double bend;
  /// How far it strays from a smooth curve.
  double roughness = 0;
};

/// The round-off in the checked slope, as where its formula cancels at a small angle. It shows on both sides, at a
/// spacing far below the steps at which the function was found smooth.
double slope_round_off(Line& line, const Standard& standard, const Judgement& judgement) {
  const double x = std::abs(line.position());
  const double spacing = std::min(x > 0 ? x / 100 : infinity, judgement.step / 64);
  const double right = Profile(line, 5 * spacing, spacing).roughness,
               left = Profile(line, -5 * spacing, spacing).roughness;
  const double roughness = std::min(left + right, 8 * std::min(left, right));
  // More than the function's own size or noise accounts for is garbage.
  const Probe probe = line.probe(judgement.step);
  const double most =
      std::max(standard.precision.resolution * probe.size / std::max(x, 1.0), x > 0 ? 8 * probe.noise / x : 0);
  return std::min(2 * roughness, most);
}

/// Steps that must stay above the noise may cross kinks, and then measure a mean of the slopes around the point. So the
/// checked slope's own mean is held against them. Returns 0 where that confirms the gap, and otherwise the doubt left.
double doubt_from_kinks(Line& line, const Judgement& judgement) {
  const double gap = line.tape_slope() - judgement.numerical;
  double doubt = infinity;
  for (const double factor : {1.0, 8.0, 1.0 / 8, 1.0 / 64}) {
    const double step = judgement.step * factor;
    const Probe probe = line.probe(step);
    // The neighbours stay as close at every step, so that no two kinks fit between them.
    const Profile profile(line, 0, step / 4, 1e-3 / factor);
    const double apart = line.tape_slope() + profile.bend - probe.central;
    const double tolerance = 3 * profile.roughness + probe.noise / step;
    if (!std::isfinite(apart + tolerance)) continue;
    if (std::abs(apart) > tolerance && apart / gap > 0.5) return 0;
    doubt = std::min(doubt, tolerance);
  }
  // At the edge of the domain there is no interval to take a mean over.
  return doubt < infinity ? std::max(doubt, std::abs(gap)) : 0;
}

}  // namespace

Judgement judge_with_noise(Line& line, const Standard& standard) {
  const Judgement first = judge(line, standard);
  const Standard rough = standard.for_noise();
  const bool settled = first.verdict == Verdict::right || first.verdict == Verdict::kink;
  if (settled || !line.is_noisy() || rough.precision.ratio == standard.precision.ratio) return first;
  const Judgement second = judge(line, rough);
  return second.verdict == Verdict::noisy && first.tolerance < second.tolerance ? first : second;
}

Judgement second_look(Subject& subject, std::int64_t entry, Line& line, const Standard& standard, Judgement first,
                      random::Generator& generator) {
  const double tape = line.tape_slope(), x = std::abs(line.position()), unit = std::max(x, 1.0);
  if (standard.fixed_step || !std::isfinite(tape) || !std::isfinite(first.numerical)) return first;
  const bool unblinded = first.verdict == Verdict::noisy && line.rule_out_still_outputs();
  Judgement result = unblinded ? judge_with_noise(line, standard) : first;
  const auto is_open = [&] { return result.verdict == Verdict::wrong || result.verdict == Verdict::noisy; };
  const auto allow_for = [&](Line& along, const Jump& jump) {
    if (jump.size == 0) return;
    learn(subject, along, jump);
    result = judge_with_noise(line, standard);
  };

  if (!is_open()) return result;

  // Round-off is all around the point. A jump on one side only is a feature of the function.
  JumpFinder finder(line, standard, std::min(first.step, 1e-3 * unit));
  for (const double reach : {x > 0 && x < 1e-3 ? x / 4 : 0, 1e-3 * unit}) {
    if (reach == 0 || !is_open()) continue;
    const Jump right = finder.between(reach / 13, reach, 2 * width, 1);
    if (right.size == 0) continue;
    const Jump left = finder.between(-reach / 13, -reach, 2 * width, 1);
    allow_for(line, left.size < right.size ? left : right);
  }
  // A solver jumps only where it takes one more iteration, which may be far off, and it leaves only a small gap.
  const double scale = std::max(standard.scale, std::abs(result.numerical));
  const auto is_small_gap = [&] { return is_open() && std::abs(tape - result.numerical) <= 3e-3 * scale; };
  const double ceiling = is_small_gap() ? 1e-4 * std::min(scale * unit, line.probe(far * unit).size) : 0;
  if (is_small_gap()) allow_for(line, finder.between(-far * unit, far * unit, 64, 3, ceiling));
  if (is_small_gap() && result.verdict == Verdict::wrong) {
    // One entry may have too little say in the number of iterations.
    const std::vector<std::int64_t> entries = subject.picked(subject.variable_of(entry));
    Reals point = subject.point;
    for (int tries = 0; tries < 2 && entries.size() > 1 && is_small_gap(); ++tries) {
      Reals direction = draw_signed(std::ssize(entries), generator);
      for (std::size_t i = 0; i < entries.size(); ++i) direction[i] *= std::max(std::abs(point[entries[i]]), 1.0) / 1.5;
      Line across(subject, point, entries, direction);
      allow_for(across, JumpFinder(across, standard, 1e-3).between(-far, far, 64, 2, ceiling));
    }
  }

  if (result.verdict != Verdict::wrong) return result;
  result.tolerance += slope_round_off(line, standard, result);
  if (line.is_noisy() || standard.precision.epsilon > 1e-10) result.tolerance += doubt_from_kinks(line, result);
  // A solver's error is spread evenly, so by default an entry with four right digits is held only to the largest one.
  if (standard.rtol == standard.precision.match)
    result.tolerance = std::max(result.tolerance, std::min(standard.rtol * scale, 1e-4 * std::abs(result.numerical)));
  if (std::abs(tape - result.numerical) <= result.tolerance) {
    const double resolution = (line.is_noisy() ? standard.for_noise() : standard).precision.resolution;
    result.verdict = result.tolerance <= resolution * scale ? Verdict::right : Verdict::noisy;
  }
  return result;
}

}  // namespace ndtape::detail::checking
