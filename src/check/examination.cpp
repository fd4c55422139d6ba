#include "check/examination.hpp"

#include <algorithm>
#include <set>

#include "check/noise.hpp"

namespace ndtape::detail::checking {

Examination::Examination(Subject& subject, const CheckOptions& options, random::Generator& generator, Aim aim)
    : surveys(survey(subject, options, generator, aim)), subject_(&subject) {
  if (failure() == nullptr) check_ties(options);
  const auto hidden_by_kinks = [](const Survey& found) { return found.met_kinks && found.covered() < found.picked; };
  if (failure() == nullptr && std::ranges::any_of(surveys, hidden_by_kinks)) step_off_the_kinks(options, generator);
}

// Each of two tied arguments of a maximum may get any share of the gradient, but both cannot get all of it.
void Examination::check_ties(const CheckOptions& options) {
  constexpr std::size_t most_ties = 8;
  const Subject& subject = *subject_;
  std::set<double> values;
  for (const Survey& found : surveys) {
    for (const Entry& entry : found.entries) {
      if (entry.verdict == Verdict::kink && values.size() < most_ties) values.insert(subject.point[entry.position]);
    }
  }
  for (const double value : values) {
    std::vector<std::int64_t> tied;
    double scale = 0;
    for (const Subject::Variable& variable : subject.variables) {
      std::ranges::copy_if(subject.picked(variable), std::back_inserter(tied),
                           [&](std::int64_t entry) { return subject.point[entry] == value; });
      scale = std::max(scale, variable.scale);
    }
    if (tied.size() < 2) continue;
    const double rate = std::max(std::abs(value), 1.0);
    const Reals direction(tied.size(), rate);
    Reals point = subject.point;
    Line line(subject, point, tied, direction);
    Judgement joint = judge_with_noise(line, Standard(subject, scale * rate, options));
    const double apart = std::abs(line.tape_slope() - joint.numerical);
    if (joint.verdict != Verdict::wrong || !joint.smooth || !(apart > 1e-2 * scale * rate)) continue;

    joint = {Verdict::wrong, joint.numerical / rate, joint.tolerance / rate, joint.step * rate};
    tie = Lead{tied, line.tape_slope() / rate, joint};
    for (Survey& found : surveys) {
      for (Entry& entry : found.entries) {
        if (entry.verdict == Verdict::kink && subject.point[entry.position] == value) entry.verdict = Verdict::wrong;
      }
    }
    return;
  }
}

// One entry on a kink spoils a whole direction. A rule that is wrong for other entries is wrong a little way off too.
void Examination::step_off_the_kinks(const CheckOptions& options, random::Generator& generator) {
  const Subject& subject = *subject_;
  const double distance = std::min(10 * Precision(subject.epsilon).resolution, 0.3);
  Reals point = subject.point;
  for (const Subject::Variable& variable : subject.variables) {
    const std::vector<std::int64_t> entries = subject.picked(variable);
    const Reals sizes = subject.typical_sizes(entries, 1), draws = draw_signed(std::ssize(entries), generator);
    // Away from zero, and from zero upwards, since that is where most domains end.
    for (std::size_t i = 0; i < entries.size(); ++i)
      point[entries[i]] += (point[entries[i]] < 0 ? -distance : distance) * sizes[i] * std::abs(draws[i]);
  }
  Problem moved = subject.problem;
  moved.inputs = with_reals(moved.inputs, point);
  const auto make = [&] { nearby_ = std::make_unique<Subject>(moved, generator, OutputWeights{.plain_scalar = true}); };
  if (subject.forward_slope || !stays_in_domain(make) || nearby_->backward_error ||
      nearby_->non_finite_outputs > subject.non_finite_outputs)
    return;

  CheckOptions quiet = options;
  quiet.progress = {};
  std::vector<Survey> others = survey(*nearby_, quiet, generator, Aim::directions);
  if (first_failure(others) != nullptr) {
    failed_nearby = true;
    surveys = std::move(others);
    return;
  }
  for (std::size_t i = 0; i < surveys.size(); ++i) {
    Survey& found = surveys[i];
    const std::int64_t before = found.covered();
    std::ranges::transform(found.judged, others[i].judged, found.judged.begin(), std::ranges::max);
    covered_nearby += found.covered() - before;
    found.directions += others[i].directions;
    found.sensitivity = std::max(found.sensitivity, others[i].sensitivity);
  }
}

double Examination::relative_error() const {
  if (tie)
    return std::abs(tie->tape - tie->judgement.numerical) /
           std::max(std::abs(tie->tape), std::abs(tie->judgement.numerical));
  double largest = 0;
  for (const Survey& found : surveys) {
    if (found.count(Verdict::wrong) == 0) continue;
    const Entry& worst = found.worst();
    if (worst.error() == infinity) return infinity;
    const double scale = subject().jacobian.empty() ? found.variable.scale : std::abs(worst.tape);
    largest = std::max(largest, worst.error() / std::max(scale, std::abs(worst.numerical)));
  }
  return largest;
}

std::vector<Lead> Examination::leads() const {
  constexpr std::size_t most_leads = 4;
  if (tie) return {*tie};
  std::vector<const Entry*> wrong;
  for (const Survey& found : surveys) {
    for (const Entry& entry : found.entries) {
      if (entry.verdict == Verdict::wrong) wrong.push_back(&entry);
    }
  }
  std::ranges::stable_sort(wrong, std::greater(), &Entry::error);
  std::vector<Lead> result;
  const std::size_t count = std::min(wrong.size(), most_leads);
  for (std::size_t i = 0; i < count; ++i) {
    const Entry& entry = *wrong[i * wrong.size() / count];
    result.push_back({{entry.position}, entry.tape, {Verdict::wrong, entry.numerical, entry.tolerance, entry.step}});
  }
  return result;
}

}  // namespace ndtape::detail::checking
