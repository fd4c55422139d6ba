#include "check/check.hpp"

#include <algorithm>
#include <cmath>

#include "check/diagnosis.hpp"
#include "check/mistakes.hpp"
#include "check/report.hpp"
#include "ndtape/ops/copies.hpp"

namespace ndtape::detail::checking {
namespace {

constexpr int highest_order = 8;
// The stream of a small seed is likely to be the one that made the inputs.
constexpr std::uint64_t seed_scramble = 0x9E3779B97F4A7C15;
/// Of the progress. The rest is for checking custom ops, or for a diagnosis.
constexpr double share_of_surveys = 0.9;

void check_options(const Problem& problem, const CheckOptions& options) {
  const std::string_view caller = problem.caller();
  const Arrays& arrays = problem.inputs;
  if (options.order < 1 || options.order > highest_order)
    fail(caller, "order is {}, and must be from 1 to {}", options.order, highest_order);
  if (options.step && !(*options.step > 0 && std::isfinite(*options.step)))
    fail(caller, "step is {}, and must be above 0", *options.step);
  if (!(options.rtol.value_or(0) >= 0 && options.atol.value_or(0) >= 0))
    fail(caller, "rtol and atol must be 0 or more");
  if (!(options.noise >= 0 && options.noise < 1))
    fail(caller, "noise is {}, and must be from 0 to below 1", options.noise);
  if (options.max_entries.value_or(0) < 0)
    fail(caller, "max_entries is {}, and must be 0 or more", *options.max_entries);
  if (options.masks.size() > arrays.size())
    fail(caller, "there are {} masks for {} inputs and parameters", options.masks.size(), arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    require_data(caller, arrays[i], problem.names[i]);
    if (i >= options.masks.size() || !options.masks[i].defined()) continue;
    const NDArray& mask = options.masks[i];
    if (mask.dtype() != DType::boolean || !broadcasts_to(mask.shape(), arrays[i].shape())) {
      fail(caller, "the mask of {} is {} {}, and must be boolean and broadcast to {}", problem.names[i], mask.dtype(),
           mask.shape(), arrays[i].shape());
    }
  }
}

DType widest(DType dtype) { return is_inexact(dtype) ? promote_types(dtype, DType::float64) : dtype; }

class Check {
 public:
  Check(Problem problem, const CheckOptions& options, const Sandbox& sandbox)
      : given_(std::move(problem)), options_(options), sandbox_(sandbox), generator_(options.seed ^ seed_scramble) {
    check_options(given_, options);
    for (NDArray& x : given_.inputs) x = x.copy();
    given_.masks = options.masks;
    given_.masks.resize(given_.inputs.size());
    given_.noise = options.noise;
  }

  Findings run() {
    orders_.push_back(first_subject());
    bool passed = check_order();
    while (passed && std::ssize(orders_) < options_.order) {
      orders_.emplace_back(gradient_problem(orders_.back().problem, orders_.back().upstream), generator_);
      passed = check_order();
    }
    if ((passed || findings_.inconclusive) && !check_custom_ops()) passed = findings_.inconclusive = false;
    findings_.ok = passed;
    if (passed) details_ = describe_limit(orders_[0], findings_.sensitivity, all_right_);
    findings_.text = fmt::format("{} check {}: {}{}{}", given_.jacobian ? "derivative" : "gradient",
                                 passed                   ? "passed"
                                 : findings_.inconclusive ? "inconclusive"
                                                          : "failed",
                                 headline_, details_, notes_);
    if (options_.progress) options_.progress(1);
    return std::move(findings_);
  }

 private:
  /// In float64 where the function allows it, and otherwise in the inputs' own dtypes.
  Subject first_subject() {
    const OutputWeights weighting{.plain_scalar = true};
    Problem wide = given_;
    const NDArray* narrow = nullptr;
    for (std::size_t i = 0; i < wide.inputs.size() && !given_.jacobian; ++i) {
      wide.inputs[i] = ops::in_dtype(given_.inputs[i], widest(given_.inputs[i].dtype()));
      if (wide.inputs[i].dtype() != given_.inputs[i].dtype()) narrow = &given_.inputs[i];
    }
    if (narrow == nullptr) return {std::move(wide), generator_, weighting};
    std::string refusal;
    try {
      Subject subject(std::move(wide), generator_, weighting);
      if (!subject.backward_error) return subject;
      refusal = subject.backward_error->what();
    } catch (const std::exception& error) {
      refusal = error.what();
    }
    Subject subject(given_, generator_, weighting);
    if (!subject.backward_error)
      notes_ +=
          report_line("note", fmt::format("checked in {}, because float64 gave \"{}\"", narrow->dtype(), refusal));
    return subject;
  }

  bool check_repeatable(const Subject& subject) {
    if (subject.repeats()) return true;
    findings_.repeatable = false;
    headline_ = "the function is not repeatable: two calls with the same inputs gave different outputs";
    if (!options_.replay && (!subject.random_op.empty() || sandbox_.has_written())) {
      details_ = report_line("cause",
                             fmt::format("it {}; {{.replay = true}} starts every call from the same state",
                                         subject.random_op.empty() ? "writes to an array that it captures"
                                                                   : "draws random numbers with " + subject.random_op));
    } else if (given_.jacobian) {
      details_ = report_line("advice", "if it starts a solver from its last solution, give the tolerance as noise");
    }
    return false;
  }

  /// The upstream gradient 1 cannot show a rule that ignores or clips it. Where another does not simply scale the
  /// gradient, this gives the subject with that one.
  std::optional<Subject> with_another_upstream(const Subject& subject) {
    // A power of two changes no rounding.
    const Reals other{-2};
    if (given_.jacobian || subject.weights != Reals{1}) return std::nullopt;
    Subject scaled(subject.problem, generator_, {.given = other});
    const double slack = Precision(subject.epsilon).match * largest_finite(subject.gradient);
    const auto scales = [&](double a, double b) { return !(std::abs(a / other[0] - b) > slack); };
    if (scaled.backward_error || std::ranges::equal(scaled.gradient, subject.gradient, scales)) return std::nullopt;
    return scaled;
  }

  /// Checks the last of `orders_`, and returns whether it passed.
  bool check_order() {
    const int order = static_cast<int>(orders_.size());
    Subject& subject = orders_.back();
    const std::string when = order == 1 ? "" : fmt::format("at order {}, ", order);
    if (subject.backward_error) {
      findings_.culprits = {std::string(subject.backward_error->op())};
      headline_ = when + "the backward pass threw an error";
      details_ = report_line("culprit", subject.backward_error->what());
      return false;
    }
    if (!check_repeatable(subject)) return false;
    CheckOptions options = options_;
    if (options_.progress)
      options.progress = [&](double share) {
        options_.progress(share_of_surveys * (order - 1 + share) / options_.order);
      };
    Examination examination(subject, options, generator_);
    // A function may drift slowly, or differ only now and then.
    if (!check_repeatable(subject)) return false;
    std::optional<Subject> scaled = examination.failure() == nullptr ? with_another_upstream(subject) : std::nullopt;
    if (scaled) {
      options.progress = {};
      if (Examination second(*scaled, options, generator_); second.failure() != nullptr) {
        examination = std::move(second);
        notes_ += report_line("note", "these numbers are for an upstream gradient of -2; those for 1 are right");
      }
    }

    take_entries(examination, order);
    if (examination.failure() != nullptr) {
      headline_ = when + describe_failure(examination);
      explain(examination);
      return false;
    }
    if (const std::optional<std::string> thin = describe_thin_evidence(examination)) {
      findings_.inconclusive = true;
      headline_ = when + *thin;
      return false;
    }
    headline_ += (order == 1 ? "" : "; ") + when + describe_verdicts(examination);
    return true;
  }

  void take_entries(const Examination& examination, int order) {
    for (const Survey& found : examination.surveys) {
      if (order == 1) findings_.covered += found.covered();
      findings_.sensitivity = std::max(findings_.sensitivity, found.sensitivity);
      all_right_ &= found.covered() == found.picked && found.count(Verdict::kink) == 0;
      for (const EntryCheck& entry : found.entries) findings_.entries.emplace_back(entry).order = order;
    }
    if (order == 1) notes_ += describe_coverage(examination);
  }

  void explain(const Examination& failed) {
    if (given_.jacobian) {
      const std::string mistake = describe_jacobian_mistake(failed, derivative_name(failed.subject()));
      if (!mistake.empty()) details_ = report_line("mistake", mistake);
    } else {
      take(diagnose(failed, std::span(orders_).first(orders_.size() - 1), options_, generator_));
    }
    details_ += report_line("worst", describe_worst(failed));
    if (given_.jacobian) details_ += draw_jacobian(failed);
    notes_ += describe_small_gap(failed);
  }

  void take(Diagnosis diagnosis) {
    findings_.culprits = std::move(diagnosis.culprits);
    details_ = std::move(diagnosis.text);
  }

  /// A wrong op can hide behind a small factor or a saturated unit, until other weights bring it out. Returns whether
  /// none does.
  bool check_custom_ops() {
    const Subject& subject = orders_[0];
    if (!subject.calls_custom_ops) return true;
    const Trace trace(subject);
    const Audit audit = audit_custom_ops(subject, trace, static_cast<int>(orders_.size()), options_, generator_);
    if (!audit.hides_float32.empty() && !subject.rounded_to)
      notes_ += report_line("note", "values were rounded to float32 on the way, inside " + audit.hides_float32);
    if (Diagnosis diagnosis = blame(audit.faults, trace); !diagnosis.culprits.empty()) {
      headline_ = "a custom op is wrong by itself, though the whole function's gradient does not show it here";
      take(std::move(diagnosis));
      return false;
    }
    for (const Fault& fault : audit.faults) {
      notes_ += report_line("note", fmt::format("{} by itself is off by {:.0e}, as a solver's tolerance or a rounded "
                                                "constant would make it",
                                                fault.op, fault.size));
    }
    if (audit.checked < audit.calls) {
      notes_ += report_line("covered", fmt::format("{} of {} calls of custom ops were also checked by themselves",
                                                   audit.checked, audit.calls));
    }
    return true;
  }

  Problem given_;
  const CheckOptions& options_;
  const Sandbox& sandbox_;
  random::Generator generator_;
  /// The subject of each order so far.
  std::vector<Subject> orders_;
  Findings findings_;
  bool all_right_ = true;
  std::string headline_, details_, notes_;
};

}  // namespace

GradCheck check(Problem problem, const CheckOptions& options, const Sandbox& sandbox) {
  return GradCheck(Check(std::move(problem), options, sandbox).run());
}

}  // namespace ndtape::detail::checking
