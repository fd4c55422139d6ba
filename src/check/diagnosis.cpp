#include "check/diagnosis.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "check/mistakes.hpp"
#include "ndtape/autodiff/arguments.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {
namespace {

/// One op call on arrays that depend on the function's inputs.
struct Traced {
  std::shared_ptr<const OpDef> op;
  std::shared_ptr<const OwnedParams> params;
  Arrays inputs;
  std::vector<bool> followed;
  std::int64_t place;
};

/// The ops of one call of a function, and the places where a gradient was cut off.
class Trace final : public Interceptor {
 public:
  explicit Trace(const Problem& problem) {
    Tape tape;
    const Arguments x("check_gradients", problem.inputs, tape);
    attach();
    problem.function(x.all());
    detach();
  }

  void ran(const Call& call) override {
    const OpDef& op = call.op;
    if (op.form == OpDef::Form::view || op.form == OpDef::Form::composite) return;
    Traced traced{op.shared_from_this(), nullptr, {}, {}, 0};
    for (int i = 0; i < call.inputs.size(); ++i) traced.followed.push_back(is_followed(call.inputs[i]));
    if (std::find(traced.followed.begin(), traced.followed.end(), true) == traced.followed.end()) return;
    traced.place = ++count;
    last_op_ = op.name;
    if (op.traits.stops_gradient) {
      if (!first_stop) first_stop = count;
      return;
    }
    // A long loop repeats the same few rules, and those of the library need fewer looks than a user's.
    if (++calls_[&op] > (op.form == OpDef::Form::custom ? 1000 : 50)) return;
    const Unobserved unobserved;
    for (int i = 0; i < call.inputs.size(); ++i) traced.inputs.push_back(call.inputs[i].copy());
    traced.params = std::make_shared<OwnedParams>(*op.params, call.params);
    ops.push_back(std::move(traced));
  }

  void before_read(const NDArray& x) override {
    if (first_read.empty() && is_followed(x)) {
      first_read =
          fmt::format("a {} array of shape {} was read with item, at, to_vector, data or accessor {}", x.dtype(),
                      x.shape(), count == 0 ? "before the first op" : fmt::format("after {} (op {})", last_op_, count));
    }
  }

  std::vector<Traced> ops;
  std::int64_t count = 0;
  std::optional<std::int64_t> first_stop;
  std::string first_read;

 private:
  std::map<const OpDef*, int> calls_;
  std::string last_op_;
};

/// The op as a function of those of its inputs that depend on the checked ones.
Problem alone(const Traced& traced) {
  Problem problem;
  for (std::size_t i = 0; i < traced.inputs.size(); ++i) {
    if (!traced.followed[i]) continue;
    problem.inputs.push_back(traced.inputs[i]);
    problem.names.push_back(fmt::format("input {}", i));
    problem.masks.emplace_back();
  }
  problem.function = [&traced](const Arrays& varied) {
    Arrays inputs;
    auto next = varied.begin();
    for (std::size_t i = 0; i < traced.inputs.size(); ++i)
      inputs.push_back(traced.followed[i] ? *next++ : traced.inputs[i].copy());
    return dispatch_all(*traced.op, operands_of(inputs), traced.params->get());
  };
  return problem;
}

/// Where a gradient leaves the tape without any op being wrong.
std::optional<Diagnosis> find_leak(const Trace& trace) {
  if (trace.first_stop) {
    return Diagnosis{"stop_gradient", fmt::format("stop_gradient (op {} of {}): the function changes with its "
                                                  "argument, and the tape takes that for a constant",
                                                  *trace.first_stop, trace.count)};
  }
  if (trace.first_read.empty()) return std::nullopt;
  return Diagnosis{"untracked copy",
                   fmt::format("an untracked copy: {}, and the tape cannot follow those values", trace.first_read)};
}

/// What is wrong with one op's derivative of this order, if anything.
std::optional<std::string> recheck(const Traced& traced, int order, random::Generator& generator) {
  std::optional<Subject> subject(std::in_place, alone(traced), generator);
  for (int i = 1; i < order && !subject->backward_error; ++i)
    subject.emplace(gradient_problem(subject->problem, subject->upstream), generator);
  if (subject->backward_error) return fmt::format(": {}", subject->backward_error->cause());
  const std::vector<Survey> surveys = survey(*subject, {.max_entries = subject->work < 1e5 ? 256 : 32}, generator);
  const Survey* failure = first_failure(surveys);
  if (failure == nullptr) return std::nullopt;
  std::string text = fmt::format(", {}: its {} {}", subject->problem.names[failure->variable->input],
                                 order == 1 ? "gradient" : fmt::format("derivative of order {}", order),
                                 describe_mistake(*subject, *failure));
  if (const auto leak = order > 1 ? find_leak(Trace(subject->problem)) : std::nullopt)
    text += fmt::format("; its backward has {} {}", leak->culprit == "stop_gradient" ? "a" : "an", leak->culprit);
  return text;
}

}  // namespace

Diagnosis diagnose(const std::vector<Problem>& orders, random::Generator& generator) {
  std::optional<Diagnosis> leak;
  // A wrong second derivative is a wrong gradient of an op in the backward pass, or else the fault of an op's whole
  // rule.
  for (auto level = std::ssize(orders) - 1; level >= 0; --level) {
    Trace trace(orders[level]);
    std::stable_partition(trace.ops.begin(), trace.ops.end(),
                          [](const Traced& t) { return t.op->form == OpDef::Form::custom; });
    for (const Traced& traced : trace.ops) {
      const std::optional<std::string> fault = recheck(traced, static_cast<int>(std::ssize(orders) - level), generator);
      if (!fault) continue;
      return {traced.op->name, fmt::format("{} (op {} of {}{}){}", traced.op->name, traced.place, trace.count,
                                           level > 0 ? " with the backward pass" : "", *fault)};
    }
    if (!leak) leak = find_leak(trace);
  }
  return leak.value_or(
      Diagnosis{"",
                "none: each op is right by itself. Look for kinks that cancel, as in relu(x) - relu(-x) at 0, for work "
                "on other threads, or for an array that was computed before the call"});
}

}  // namespace ndtape::detail
