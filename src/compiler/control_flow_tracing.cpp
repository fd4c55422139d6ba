// A `cond` or a loop becomes one step with plans of its own where its bodies can be traced dry. Where they cannot, as
// under a tape or with a mask inside, it runs as it is, and the plan assumes the way that it took.

#include <algorithm>

#include "compiler/plan.hpp"
#include "compiler/plan_tracer.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/make_op.hpp"

namespace ndtape::detail::compiling {
namespace {

struct Cond : Definition {
  static constexpr std::string_view name = "cond";
  static Shape shape(Inputs, const Params&) { return {}; }
};

struct WhileLoop : Cond {
  static constexpr std::string_view name = "while_loop";
};

bool is_one_boolean(const ArraySpec& spec) { return spec.dtype == DType::boolean && element_count(spec.shape) == 1; }

/// The elements of a captured buffer that a trace writes to. A generator's state is written to, yet has none.
Extent written_part(const Trace& trace, int buffer) {
  Extent all;
  for (const Step& step : trace.steps) {
    for (const Place& y : step.outputs) {
      if (y.buffer != buffer || y.view.size == 0) continue;
      const Extent part = extent_of(y.view);
      all = all.begin == all.end ? part : Extent{std::min(all.begin, part.begin), std::max(all.end, part.end)};
    }
  }
  return all;
}

}  // namespace

bool PlanTracer::may_hold_control_flow() {
  // Recursion through cond has no end in a dry trace, and each failure costs a trace of the bodies.
  constexpr int most_nesting = 8, most_failures = 16;
  int depth = 0;
  for (const PlanTracer* tracer = outer_; tracer != nullptr; tracer = tracer->outer_) ++depth;
  bool alone = !interceptors.answering;
  for_each_listener([&](const Interceptor& other) { alone &= &other == this || other.traits.follows_plans; });
  return alone && depth < most_nesting && failed_bodies_ < most_failures && reason_.empty();
}

void PlanTracer::end_body(std::string_view caller) {
  stop();
  if (changed_state_ || temporaries_alive_.use_count() > 1) {
    fail("compile",
         "a function of {} assigns to something outside it, or keeps an array, and is traced once whether or not it is "
         "to run; return the array instead",
         caller);
  }
  if (outer_ != nullptr) outer_->changed_state_ |= constants_alive_.use_count() > 1;
}

std::optional<Trace> PlanTracer::record(ArraysFunction f, const Arrays& arguments) {
  const struct Recording {
    Recording() noexcept { ++interceptors.recording_bodies; }
    ~Recording() { --interceptors.recording_bodies; }
  } recording;
  const OutsideWorkspaces outside;
  const Unobserved unobserved;
  auto* const outer = static_cast<PlanTracer*>(interceptors.guards);
  PlanTracer inner(arguments, outer != nullptr && outer->may_read_, outer, Subject::recorded_body);
  bool complete = false;
  try {
    for (const NDArray& y : f(inner.arguments_)) {
      if (!has_data(y)) inner.give_up("a result has no elements");
      inner.trace_.results.push_back(inner.place_of(y));
    }
    complete = inner.reason_.empty();
  } catch (const WritesOuterConstant&) {
    complete = false;
  } catch (const CannotTraceDry&) {
    complete = false;
  } catch (const std::exception&) {
    // The plain loop meets it again, if it is no fault of running dry.
    complete = false;
  }
  inner.end_body("scan");
  return complete ? std::optional(std::move(inner.trace_)) : std::nullopt;
}

std::optional<PlanTracer::TracedBody> PlanTracer::trace_body_once(ArraysFunction f, const Arrays& arguments) {
  const Unobserved unobserved;
  PlanTracer inner(arguments, may_read_, this, Subject::body);
  std::optional<TracedBody> body;
  std::exception_ptr retry;
  try {
    const Arrays results = f(inner.arguments_);
    body.emplace();
    for (const NDArray& y : results) {
      if (!has_data(y)) inner.give_up("a result has no elements");
      const Place from = inner.place_of(y);
      const Buffer& source = inner.trace_.buffers[from.buffer];
      body->aliases_writes |= source.kind == Buffer::Kind::captured && source.written_in_place;
      copy_to_argument(inner.trace_, from, static_cast<int>(arguments.size() + body->results.size()));
      body->results.emplace_back(y);
    }
  } catch (const WritesOuterConstant&) {
    retry = std::current_exception();
  } catch (const CannotTraceDry&) {
    body.reset();
  } catch (const std::exception&) {
    // The function may never take this branch.
    body.reset();
  }
  inner.end_body("cond or while_loop");
  if (retry) std::rethrow_exception(retry);
  if (!body || !inner.reason_.empty() || !reason_.empty()) return std::nullopt;
  for (const Buffer& buffer : inner.trace_.buffers)
    body->aliases_writes |= buffer.written_in_place && buffer.argument >= 0 && buffer.argument < std::ssize(arguments);
  body->trace = std::move(inner.trace_);
  return body;
}

std::optional<PlanTracer::TracedBody> PlanTracer::trace_body(ArraysFunction f, const Arrays& arguments) {
  for (;;) {
    try {
      std::optional<TracedBody> body = trace_body_once(f, arguments);
      if (!body) ++failed_bodies_;
      return body;
    } catch (const WritesOuterConstant& write) {
      // Whether and how often that happens depends on data, so it is no constant after all.
      if (made_.contains(storage(write.array))) {
        make_temporary(write.array);
      } else if (is_dry()) {
        throw;
      } else {
        return std::nullopt;
      }
    }
  }
}

std::optional<Arrays> PlanTracer::add_control_flow(ControlFlow control, std::array<TracedBody, 2> bodies, Arrays inputs,
                                                   Arrays outputs) {
  control.results = outputs.size();
  Arrays drawn_from;
  for (TracedBody& traced : bodies) {
    Body& body = &traced == bodies.data() ? control.first : control.second;
    for (int i = 0; i < std::ssize(traced.trace.buffers); ++i) {
      Buffer& buffer = traced.trace.buffers[i];
      if (buffer.kind != Buffer::Kind::captured) continue;
      body.captures.push_back(static_cast<int>(inputs.size()));
      const NDArray whole = inputs.emplace_back(whole_storage(std::exchange(buffer.array, {})));
      if (buffer.drawn_from) drawn_from.push_back(whole);
      if (!buffer.written_in_place) continue;
      const Extent part = written_part(traced.trace, i);
      outputs.push_back(restrided(whole, {{part.end - part.begin}, {1}, part.begin}));
    }
    trace_.has_unseen_writes |= traced.trace.has_unseen_writes;
    body.plan = std::make_shared<Plan>(std::move(traced.trace));
  }
  if (std::ranges::any_of(inputs, has_foreign_booleans)) return std::nullopt;

  Step step{.kind = Step::Kind::control_flow, .op = control.is_loop ? &private_op<WhileLoop>() : &private_op<Cond>()};
  std::vector<char*> from, to;
  for (const NDArray& x : inputs) {
    step.inputs.push_back(place_of(x));
    from.push_back(raw(x).bytes());
  }
  for (const NDArray& y : outputs) {
    const bool is_new = !control.is_loop && to.size() < control.results;
    if (is_new) {
      add_buffer(y, {Buffer::Kind::temporary});
      std::fill_n(raw(y).bytes(), storage(y).bytes, 0);
      claim(storage(y));
    } else {
      announce_write(y, false);
    }
    trace_.buffers[step.outputs.emplace_back(place_of(y)).buffer].written_in_place |= !is_new;
    to.push_back(raw(y).bytes());
  }
  for (const NDArray& state : drawn_from) trace_.buffers[place_of(state).buffer].drawn_from = true;
  outputs.resize(control.results);
  step.control = std::make_shared<ControlFlow>(std::move(control));
  const Step& added = add_step(std::move(step));
  if (!is_dry()) {
    const Unobserved unobserved;
    RunState state;
    const bool had_failed = std::exchange(kernel_failed_, true);
    run_control_flow(added, from, to, state);
    kernel_failed_ = had_failed;
  }
  return outputs;
}

std::optional<Arrays> PlanTracer::answer_cond(const Branches& branches) {
  const NDArray& predicate = branches.predicate;
  if (!may_hold_control_flow() || !has_data(predicate) || !is_one_boolean(predicate) || !varies(predicate))
    return std::nullopt;
  std::optional<TracedBody> first = trace_body([&](const Arrays&) { return branches.if_true(); }, {});
  if (!first) return std::nullopt;
  std::optional<TracedBody> second = trace_body([&](const Arrays&) { return branches.if_false(); }, {});
  if (!second || first->results != second->results) return std::nullopt;
  Arrays outputs;
  for (const ArraySpec& spec : first->results) outputs.push_back(allocate(spec.shape, spec.dtype));
  return add_control_flow({}, {std::move(*first), std::move(*second)}, {predicate}, std::move(outputs));
}

std::optional<Arrays> PlanTracer::answer_loop(const Loop& loop) {
  const auto with_data = [](const NDArray& x) { return has_data(x); };
  if (!may_hold_control_flow() || loop.state.empty() || !std::ranges::all_of(loop.state, with_data))
    return std::nullopt;
  Arrays state;
  for (const NDArray& x : loop.state) state.push_back(x.copy());
  std::optional<TracedBody> condition = trace_body(loop.condition, state);
  if (!condition || condition->results.size() != 1 || !is_one_boolean(condition->results[0])) return std::nullopt;
  const std::size_t buffers = trace_.buffers.size();
  std::optional<TracedBody> body = trace_body(loop.body, state);
  // The condition may have folded a constant that the body turns out to write to, and the other way round is covered.
  if (body && trace_.buffers.size() != buffers) condition = trace_body(loop.condition, state);
  if (!body || !condition || body->results != std::vector<ArraySpec>(state.begin(), state.end())) return std::nullopt;
  // The step's state has memory of its own, which an eager loop's need not have.
  for (const TracedBody* traced : {&*condition, &*body}) {
    const auto writes_to_first_state = [&](const Buffer& buffer) {
      return buffer.written_in_place &&
             std::ranges::any_of(loop.state, [&](const NDArray& x) { return shares_storage(x, buffer.array); });
    };
    if (traced->aliases_writes || std::ranges::any_of(traced->trace.buffers, writes_to_first_state))
      return std::nullopt;
  }
  for (const NDArray& x : state) {
    if (!varies(x)) make_temporary(x);
  }
  return add_control_flow({.is_loop = true, .limited = loop.limited}, {std::move(*condition), std::move(*body)}, state,
                          state);
}

}  // namespace ndtape::detail::compiling
