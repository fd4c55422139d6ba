#include "check/audit.hpp"

#include <algorithm>

#include "check/examination.hpp"
#include "check/mistakes.hpp"
#include "check/noise.hpp"
#include "check/sandbox.hpp"
#include "ndtape/autodiff/transforms.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail::checking {
namespace {

/// The most calls of one op to check. More are sampled evenly.
constexpr std::int64_t most_custom_calls = 8192, most_built_in_calls = 64;
/// About how many elements' worth of work all the entries that are checked one by one may cost.
constexpr double work_budget = 2e8;

/// Whether the op was given a forward rule of its own, which `jvp` uses in place of its backward.
bool has_forward_rule(const OpDef& op) { return op.custom != nullptr && op.custom->has_forward_rule(); }

/// For some calls by place, how each of their inputs moves when the function's inputs do.
using Tangents = std::map<std::int64_t, std::vector<Reals>>;

Tangents tangents_of(const Subject& subject, const Trace& trace, random::Generator& generator) {
  Reals direction(subject.point.size());
  for (const Subject::Variable& variable : subject.variables) {
    const std::vector<std::int64_t> entries = subject.picked(variable);
    const Reals sizes = subject.typical_sizes(entries), draws = draw_signed(std::ssize(entries), generator);
    for (std::size_t i = 0; i < entries.size(); ++i) direction[entries[i]] = sizes[i] * draws[i];
  }
  Tangents tangents;
  for (const double sign : {1, -1}) {
    Reals at = subject.point;
    for (std::size_t i = 0; i < at.size(); ++i) at[i] += sign * std::cbrt(subject.epsilon) * direction[i];
    replay(subject, at, {}, [&](const Call& call, std::int64_t place) {
      const auto traced = trace.custom_calls.find(place);
      if (traced == trace.custom_calls.end() || !is_same_call(call, traced->second)) return;
      std::vector<Reals>& moves = tangents[place];
      moves.resize(traced->second.inputs.size());
      for (int i = 0; i < call.inputs.size(); ++i) {
        const Reals now = reals_of(call.inputs[i]);
        moves[i].resize(now.size());
        for (std::size_t j = 0; j < now.size(); ++j) moves[i][j] += sign * (now[j] - traced->second.inputs[i][j]);
      }
    });
  }
  return tangents;
}

/// One call of an op as a function of those of its inputs that depend on the checked ones. It is checked while the call
/// is under way, since what a custom op captures may change or die later.
class Alone {
 public:
  Alone(const Call& call, std::vector<int> varied, const CheckOptions& options, random::Generator& generator)
      : call_(call), varied_(std::move(varied)), options_(options), generator_(generator) {
    problem_.noise = options.noise;
    for (const int i : varied_) {
      problem_.inputs.push_back(call.inputs[i].copy());
      problem_.names.push_back(fmt::format("input {}", i));
      problem_.masks.emplace_back();
    }
    problem_.function = [this](const Arrays& given) {
      Arrays inputs;
      for (int i = 0; i < call_.inputs.size(); ++i) {
        const auto position = std::ranges::find(varied_, i);
        inputs.push_back(position != varied_.end() ? given[position - varied_.begin()] : call_.inputs[i].copy());
      }
      return sandbox_.run(true, [&] { return dispatch_all(call_.op, operands_of(inputs), call_.params); });
    };
  }

  /// `traced` is null for a built-in op. `moves` may be null. With `closely`, the real upstream gradient is tried too.
  std::optional<Fault> check(int order, const CustomCall* traced, const std::vector<Reals>* moves, bool closely) {
    Subject subject(problem_, generator_, {.given = traced != nullptr ? weights_of(*traced, true) : Reals()});
    hides_float32 = subject.rounded_to && subject.rounded_by.empty();
    if (subject.backward_error) return Fault{.text = fmt::format(": {}", subject.backward_error->cause()), .size = 1};
    if (!subject.repeats()) return std::nullopt;
    if (auto fault = examine(subject, 1, moves)) return fault;
    if (traced != nullptr) {
      const Reals real_upstream = weights_of(*traced, false);
      if (auto fault = compare_with_context(subject, *traced, real_upstream)) return fault;
      if (closely) {
        Subject in_context(problem_, generator_, {.given = real_upstream});
        if (auto fault = examine(in_context, 1, moves)) {
          fault->text += fmt::format(", for the upstream gradient of size {:.2g} that it got, but not for a random one",
                                     largest_finite(real_upstream));
          return fault;
        }
      }
    }
    if (has_forward_rule(call_.op)) {
      if (auto fault = check_forward_rule(subject, moves)) return fault;
    }
    for (int level = 2; level <= order; ++level) {
      subject = Subject(gradient_problem(subject.problem, subject.upstream), generator_);
      if (subject.backward_error) break;
      if (auto fault = examine(subject, level, moves)) return fault;
    }
    return std::nullopt;
  }

  bool hides_float32 = false;
  /// Whether entries that the function cannot move are none of the check's business.
  bool masked = false;

 private:
  std::optional<Fault> examine(Subject& subject, int order, const std::vector<Reals>* moves) {
    const Examination examination(subject, options_, generator_, Aim::faults);
    const Survey* failure = examination.failure();
    if (failure == nullptr || (moves != nullptr && is_right_as_used(examination, *moves))) return std::nullopt;
    const std::string what = subject.forward_slope ? "forward rule"
                             : order == 1          ? "gradient"
                                                   : fmt::format("derivative of order {}", order);
    std::string text = fmt::format(", {}: its {} {}", subject.problem.names[failure->variable.input], what,
                                   describe_mistake(examination, generator_));
    if (order > 1) {
      const Trace inside(subject);
      if (!inside.stops.empty()) text += "; its backward has a stop_gradient";
      if (!inside.reads.empty()) text += "; its backward has an untracked copy";
    }
    return Fault{.text = text, .size = examination.relative_error()};
  }

  /// A rule may rely on a structure that its inputs keep, such as symmetry. Its errors then cancel along their moves.
  bool is_right_as_used(const Examination& examination, const std::vector<Reals>& moves) const {
    const Subject& subject = examination.subject();
    std::vector<std::int64_t> entries;
    Reals direction;
    for (const int i : varied_) {
      for (const double move : moves[i]) {
        entries.push_back(std::ssize(entries));
        direction.push_back(std::isfinite(move) ? move : 0);
      }
    }
    const Reals sizes = subject.typical_sizes(entries);
    double rate = 0, errors = 0;
    for (std::size_t i = 0; i < sizes.size(); ++i)
      rate = std::max(rate, sizes[i] > 0 ? std::abs(direction[i]) / sizes[i] : 0);
    if (rate == 0 || examination.tie || examination.failed_nearby) return masked;
    for (double& move : direction) move /= rate;
    for (const Survey& found : examination.surveys) {
      for (const Entry& entry : found.entries) {
        if (entry.verdict == Verdict::wrong && entry.position < std::ssize(direction))
          errors += entry.error() * std::abs(direction[entry.position]);
      }
    }
    Reals point = subject.point;
    Line line(subject, point, entries, direction);
    const Judgement along = judge_with_noise(line, Standard(subject, errors, options_));
    const double apart = std::abs(line.tape_slope() - along.numerical) + along.tolerance;
    return along.verdict != Verdict::wrong && (masked || (errors < infinity && apart < 1e-3 * errors));
  }

  /// The real upstream gradient, or a random one. An output that got none, such as a statistic, may have no rule.
  Reals weights_of(const CustomCall& traced, bool at_random) const {
    Reals weights;
    for (std::size_t i = 0; i < traced.outputs.size(); ++i) {
      if (!is_inexact(call_.outputs[i].dtype())) continue;
      const std::size_t end = weights.size() + traced.outputs[i].size();
      const Reals own = at_random ? draw_signed(std::ssize(traced.upstream[i]), generator_) : traced.upstream[i];
      weights.insert(weights.end(), own.begin(), own.end());
      weights.resize(end);
    }
    return weights;
  }

  /// A backward that gives another result straight after its forward than in the whole pass depends on some state.
  std::optional<Fault> compare_with_context(const Subject& subject, const CustomCall& traced,
                                            const Reals& real_upstream) const {
    Reals outputs;
    for (std::size_t i = 0; i < traced.outputs.size(); ++i) {
      if (is_inexact(call_.outputs[i].dtype()))
        outputs.insert(outputs.end(), traced.outputs[i].begin(), traced.outputs[i].end());
    }
    // An op that draws, or starts from its last solution, cannot be repeated.
    if (outputs != subject.outputs) return std::nullopt;
    const Reals fresh = subject.gradient_at(subject.point, real_upstream);
    for (const Subject::Variable& variable : subject.variables) {
      const Reals& given = traced.gradients[varied_[variable.input]];
      const std::span own(fresh.begin() + variable.begin, fresh.begin() + variable.end);
      const double scale = std::max(largest_finite(given), largest_finite(own));
      double apart = 0;
      for (std::size_t j = 0; j < given.size(); ++j) apart = std::max(apart, std::abs(given[j] - own[j]));
      if (!(apart > Precision(subject.epsilon).resolution * scale)) continue;
      return Fault{.text = fmt::format(", {}: its gradient is right straight after its forward, and not after later "
                                       "calls; a cache or buffer may be overwritten, so keep it with OpContext::save",
                                       problem_.names[variable.input]),
                   .size = apart / scale};
    }
    return std::nullopt;
  }

  std::optional<Fault> check_forward_rule(const Subject& backward, const std::vector<Reals>* moves) {
    Subject subject = backward;
    subject.forward_slope = [&](const Reals& direction) {
      const Arrays tangents = with_reals(problem_.inputs, direction);
      double slope = 0;
      auto weight = backward.weights.begin();
      for (std::size_t i = 0; i < backward.upstream.size(); ++i) {
        const auto one_output = [&](const Arrays& x) { return inexact_only(problem_.function(x))[i]; };
        for (const double rate : reals_of(jvp(one_output, problem_.inputs, tangents).derivative)) {
          if (const double w = *weight++; w != 0) slope += w * rate;
        }
      }
      return slope;
    };
    try {
      return examine(subject, 1, moves);
    } catch (const Error& error) {
      return Fault{.text = fmt::format(": its forward rule threw \"{}\"", error.cause()), .size = 1};
    }
  }

  const Call& call_;
  std::vector<int> varied_;
  const CheckOptions& options_;
  random::Generator& generator_;
  /// It also hides the check from the tape of the whole function.
  Sandbox sandbox_;
  Problem problem_;
};

class Auditor {
 public:
  Auditor(const Subject& subject, const Trace& trace, int order, const CheckOptions& options,
          random::Generator& generator)
      : subject_(subject), trace_(trace), order_(order), options_(options), generator_(generator) {}

  Audit of_custom_ops(const std::map<std::string, std::int64_t>& suspects, const Tangents& tangents) {
    std::map<std::string, std::int64_t> totals;
    for (const auto& [place, call] : trace_.custom_calls) ++totals[call.name];
    audit_.calls = std::ssize(trace_.custom_calls);
    return run([&](const Call& call, std::int64_t place) {
      const auto traced = trace_.custom_calls.find(place);
      if (traced == trace_.custom_calls.end() || !is_same_call(call, traced->second)) return;
      const auto suspect = suspects.find(call.op.name);
      const bool closely = suspect != suspects.end();
      if (closely ? suspect->second != place : !is_due(call.op.name, totals[call.op.name], most_custom_calls)) return;
      const auto moves = tangents.find(place);
      check(call, place, &traced->second, closely || moves == tangents.end() ? nullptr : &moves->second, closely);
    });
  }

  Audit of_built_in_ops() {
    for (const auto& [name, count] : trace_.built_in_calls) audit_.calls += count;
    return run([&](const Call& call, std::int64_t place) {
      const auto total = trace_.built_in_calls.find(call.op.name);
      if (call.op.form != OpDef::Form::custom && total != trace_.built_in_calls.end() &&
          is_due(call.op.name, total->second, most_built_in_calls))
        check(call, place, nullptr, nullptr, false);
    });
  }

 private:
  Audit run(CallVisitor visit) {
    replay(subject_, subject_.point, {}, visit);
    for (auto& [name, fault] : faults_) audit_.faults.push_back(std::move(fault));
    std::ranges::stable_sort(audit_.faults, std::greater(), &Fault::size);
    return std::move(audit_);
  }

  /// The last call is always among the sample, as late ones have strayed furthest.
  bool is_due(const std::string& op, std::int64_t total, std::int64_t most) {
    const auto known = faults_.find(op);
    return (total - ++seen_[op]) % ((total + most - 1) / most) == 0 &&
           (known == faults_.end() || !known->second.matters());
  }

  void check(const Call& call, std::int64_t place, const CustomCall* traced, const std::vector<Reals>* moves,
             bool closely) {
    std::vector<int> varied;
    double work = 1000;
    for (int i = 0; i < call.inputs.size(); ++i) {
      if (is_inexact(call.inputs[i].dtype()) && is_followed(call.inputs[i])) varied.push_back(i);
      work += 4 * static_cast<double>(call.inputs[i].size());
    }
    for (const NDArray& output : call.outputs) work += 4 * static_cast<double>(output.size());
    const double affordable = work_budget / (8 * work * static_cast<double>(closely ? 1 : audit_.calls));
    const CheckOptions options{.step = options_.step,
                               .rtol = options_.rtol,
                               .atol = options_.atol,
                               .noise = options_.noise,
                               .max_entries = static_cast<std::int64_t>(std::clamp(affordable, 4.0, 256.0))};
    std::optional<Fault> fault;
    const bool checked = stays_in_domain([&] {
      Alone alone(call, varied, options, generator_);
      alone.masked = std::ranges::any_of(subject_.problem.masks, &NDArray::defined);
      fault = alone.check(order_, traced, moves, closely);
      if (alone.hides_float32 && traced != nullptr) audit_.hides_float32 = call.op.name;
    });
    audit_.checked += checked ? 1 : 0;
    if (!fault || (faults_.contains(call.op.name) && faults_[call.op.name].size >= fault->size)) return;
    faults_[call.op.name] = {call.op.name, place, fault->text, fault->size};
  }

  const Subject& subject_;
  const Trace& trace_;
  int order_;
  const CheckOptions& options_;
  random::Generator& generator_;
  std::map<std::string, std::int64_t> seen_;
  std::map<std::string, Fault> faults_;
  Audit audit_;
};

}  // namespace

Audit audit_custom_ops(const Subject& subject, const Trace& trace, int order, const CheckOptions& options,
                       random::Generator& generator, const std::map<std::string, std::int64_t>& suspects) {
  if (trace.custom_calls.empty()) return {};
  Audit audit = Auditor(subject, trace, order, options, generator).of_custom_ops(suspects, {});
  if (std::ranges::all_of(audit.faults, [&](const Fault& fault) { return suspects.contains(fault.op); })) return audit;
  return Auditor(subject, trace, order, options, generator)
      .of_custom_ops(suspects, tangents_of(subject, trace, generator));
}

Audit audit_built_in_ops(const Subject& subject, const Trace& trace, int order, const CheckOptions& options,
                         random::Generator& generator) {
  return Auditor(subject, trace, order, options, generator).of_built_in_ops();
}

}  // namespace ndtape::detail::checking
