#include "ndtape/check/check_gradients.hpp"

#include <algorithm>
#include <cmath>

#include "check/diagnosis.hpp"
#include "check/report.hpp"
#include "check/sandbox.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/ops/copies.hpp"

namespace ndtape::detail {
namespace {

constexpr std::string_view caller = "check_gradients";
constexpr int highest_order = 8;
// The stream of a small seed is likely to be the one that made the inputs.
constexpr std::uint64_t seed_scramble = 0x9E3779B97F4A7C15;

void check_options(const Arrays& arrays, const std::vector<std::string>& names, const CheckOptions& options) {
  if (options.order < 1 || options.order > highest_order)
    fail(caller, "order is {}, and must be from 1 to {}", options.order, highest_order);
  if (options.step && !(*options.step > 0 && std::isfinite(*options.step)))
    fail(caller, "step is {}, and must be above 0", *options.step);
  if (!(options.rtol.value_or(0) >= 0 && options.atol.value_or(0) >= 0))
    fail(caller, "rtol and atol must be 0 or more");
  if (options.max_entries.value_or(0) < 0)
    fail(caller, "max_entries is {}, and must be 0 or more", *options.max_entries);
  if (options.masks.size() > arrays.size())
    fail(caller, "there are {} masks for {} inputs and parameters", options.masks.size(), arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    require_data(caller, arrays[i], names[i]);
    if (i >= options.masks.size() || !options.masks[i].defined()) continue;
    const NDArray& mask = options.masks[i];
    if (mask.dtype() != DType::boolean || !broadcasts_to(mask.shape(), arrays[i].shape())) {
      fail(caller, "the mask of {} is {} {}, and must be boolean and broadcast to {}", names[i], mask.dtype(),
           mask.shape(), arrays[i].shape());
    }
  }
}

DType widest(DType dtype) { return is_inexact(dtype) ? promote_types(dtype, DType::float64) : dtype; }

class Check {
 public:
  Check(ArraysFunction f, const Arrays& inputs, const CheckOptions& options, const std::vector<std::string>& names)
      : f_(f), options_(options), generator_(options.seed ^ seed_scramble), input_count_(std::ssize(inputs)) {
    given_.inputs = inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      given_.names.push_back(names.empty() ? fmt::format("input {}", i) : names[i]);
    for (std::size_t i = 0; i < options.parameters.size(); ++i) {
      given_.inputs.push_back(options.parameters[i]);
      given_.names.push_back(fmt::format("parameter {}", i));
    }
    check_options(given_.inputs, given_.names, options);
    for (NDArray& x : given_.inputs) x = x.copy();
    given_.masks = options.masks;
    given_.masks.resize(given_.inputs.size());
    given_.function = [this](const Arrays& arguments) { return call(arguments); };
  }

  Findings run() {
    std::optional<Subject> subject(first_subject());
    for (int order = 1;; ++order) {
      orders_.push_back(subject->problem);
      if (!check_order(*subject, order)) break;
      if (order == options_.order) {
        findings_.ok = true;
        if (findings_.sensitivity > 0)
          notes_.insert(0,
                        report_line("limit", fmt::format("an error of {:.0e} of the largest gradient would have shown",
                                                         findings_.sensitivity)));
        break;
      }
      subject.emplace(gradient_problem(subject->problem, subject->upstream), generator_);
    }
    findings_.text =
        fmt::format("gradient check {}: {}{}{}", findings_.ok ? "passed" : "failed", headline_, details_, notes_);
    return std::move(findings_);
  }

 private:
  /// Calls the user's function, with the captured parameters replaced by the arguments that follow its own.
  Arrays call(const Arrays& arguments) {
    std::optional<Substitution> stand_ins;
    if (!options_.parameters.empty())
      substitute(stand_ins, std::span(arguments).subspan(static_cast<std::size_t>(input_count_)));
    struct InCall {
      ~InCall() { sandbox.end_call(); }
      Sandbox& sandbox;
    } const in_call{sandbox_};
    sandbox_.begin_call(options_.replay);
    Arrays outputs = f_({arguments.begin(), arguments.begin() + input_count_});
    for (NDArray& output : outputs) output = substituted(output);
    return outputs;
  }

  void substitute(std::optional<Substitution>& stand_ins, std::span<const NDArray> values) const {
    std::unordered_map<const Storage*, NDArray> wholes;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const NDArray& parameter = options_.parameters[i];
      NDArray& whole = wholes[&storage(parameter)];
      if (!whole.defined() && parameter.is_contiguous() && whole_storage(parameter).size() == parameter.size()) {
        whole = values[i];
        continue;
      }
      if (!whole.defined()) whole = whole_storage(parameter).astype(values[i].dtype());
      on_behalf_of(caller, [&] { restrided(whole, raw(parameter)).assign(values[i]); });
    }
    stand_ins.emplace();
    for (const NDArray& parameter : options_.parameters)
      stand_ins->add(whole_storage(parameter), wholes[&storage(parameter)]);
  }

  /// In float64 where the function allows it, and otherwise in the inputs' own dtypes.
  Subject first_subject() {
    Problem wide = given_;
    const NDArray* narrow = nullptr;
    for (std::size_t i = 0; i < wide.inputs.size(); ++i) {
      wide.inputs[i] = ops::in_dtype(given_.inputs[i], widest(given_.inputs[i].dtype()));
      if (wide.inputs[i].dtype() != given_.inputs[i].dtype()) narrow = &given_.inputs[i];
    }
    if (narrow == nullptr) return {std::move(wide), generator_};
    std::string refusal;
    try {
      Subject subject(std::move(wide), generator_);
      if (!subject.backward_error) return subject;
      refusal = subject.backward_error->what();
    } catch (const std::exception& error) {
      refusal = error.what();
    }
    Subject subject(given_, generator_);
    if (!subject.backward_error)
      notes_ +=
          report_line("note", fmt::format("checked in {}, because float64 gave \"{}\"", narrow->dtype(), refusal));
    return subject;
  }

  /// Round-off may differ from call to call, as when threads sum in another order.
  bool check_repeatable(const Subject& subject) {
    const std::vector<double> again = subject.evaluate();
    const auto same = [&](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= 16 * subject.epsilon * std::abs(a);
    };
    if (std::equal(subject.outputs.begin(), subject.outputs.end(), again.begin(), again.end(), same)) return true;
    findings_.repeatable = false;
    headline_ = "the function is not repeatable: two calls with the same inputs gave different outputs";
    if (!options_.replay && (!subject.random_op.empty() || sandbox_.has_written())) {
      details_ = report_line("cause",
                             fmt::format("it {}; {{.replay = true}} starts every call from the same state",
                                         subject.random_op.empty() ? "writes to an array that it captures"
                                                                   : "draws random numbers with " + subject.random_op));
    }
    return false;
  }

  /// Returns whether the check goes on.
  bool check_order(const Subject& subject, int order) {
    const std::string when = order == 1 ? "" : fmt::format("at order {}, ", order);
    if (subject.backward_error) {
      findings_.culprit = subject.backward_error->op();
      headline_ = when + "the backward pass threw an error";
      details_ = report_line("culprit", subject.backward_error->what());
      return false;
    }
    if (!check_repeatable(subject)) return false;
    const std::vector<Survey> surveys = survey(subject, options_, generator_);
    // A function may drift slowly, or differ only now and then.
    if (!check_repeatable(subject)) return false;

    std::int64_t covered = 0;
    for (const Survey& found : surveys) {
      covered += found.covered;
      findings_.sensitivity = std::max(findings_.sensitivity, found.sensitivity);
      for (const EntryCheck& entry : found.entries) findings_.entries.emplace_back(entry).order = order;
    }
    if (order == 1) {
      findings_.covered = covered;
      notes_ += describe_coverage(subject, surveys);
    }
    if (const Survey* failure = first_failure(surveys)) {
      const Diagnosis diagnosis = diagnose(orders_, generator_);
      findings_.culprit = diagnosis.culprit;
      headline_ = when + describe_failure(subject, surveys);
      details_ = report_line("culprit", diagnosis.text);
      details_ += report_line("worst", describe_entry(failure->worst()));
      return false;
    }
    if (covered == 0) {
      headline_ = when + describe_silence(subject, surveys);
      return false;
    }
    headline_ += (order == 1 ? "" : "; ") + when + describe_verdicts(surveys);
    return true;
  }

  ArraysFunction f_;
  const CheckOptions& options_;
  Sandbox sandbox_;
  random::Generator generator_;
  std::ptrdiff_t input_count_;
  Problem given_;
  std::vector<Problem> orders_;
  Findings findings_;
  std::string headline_, details_, notes_;
};

}  // namespace

GradCheck run_check(ArraysFunction f, const Arrays& inputs, const CheckOptions& options,
                    const std::vector<std::string>& names) {
  return GradCheck(Check(f, inputs, options, names).run());
}

}  // namespace ndtape::detail
