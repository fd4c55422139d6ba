#include "compiler/plan_tracer.hpp"

#include <algorithm>
#include <cstring>

#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "runtime/running.hpp"

namespace ndtape::detail::compiling {
namespace {

using Kind = Buffer::Kind;

constexpr const char* changes_state = "it binds a handle anew, or changes a setting, which a plan could not do again";

const char counting = 0;

struct Counted final : Attachment {
  Counted() noexcept : Attachment(&counting) {}
  std::shared_ptr<int> count;
};

Counted* counted_of(const Storage& memory) { return static_cast<Counted*>(attachment_of(memory, &counting)); }

struct Check : Definition {
  static constexpr std::string_view name = "check";
  static Shape shape(Inputs, const Params&) { return {}; }
};

DType kernel_dtype(const Call& call) {
  if (call.op.custom != nullptr && call.inputs.size() > 0) return call.inputs[0].dtype();
  for (int i = 0; i < call.inputs.size(); ++i) {
    if (call.op.promoted.contains(i)) return call.inputs[i].dtype();
  }
  return call.outputs.empty() ? DType::float32 : call.outputs[0].dtype();
}

Step::Kind kind_of_step(const Call& call, DType dtype) {
  const OpDef& op = call.op;
  if (op.custom != nullptr)
    return op.kernel(current_backend, dtype) != nullptr ? Step::Kind::kernel : Step::Kind::custom_op;
  const bool is_sized =
      op.elementwise || call.in_place || std::ranges::all_of(output_shapes(op, call.inputs, call.params), is_concrete);
  return is_sized ? Step::Kind::kernel : Step::Kind::sizing_kernel;
}

bool is_uniform(const NDArray& whole) {
  const auto item = static_cast<std::size_t>(item_size(whole.dtype()));
  return whole.size() > 0 &&
         std::memcmp(raw(whole).bytes(), raw(whole).bytes() + item, storage(whole).bytes - item) == 0;
}

}  // namespace

PlanTracer::PlanTracer(std::span<const NDArray> arguments, bool may_read, PlanTracer* outer, Subject subject)
    : Tracer(false),
      outer_(outer),
      outer_guards_(interceptors.guards),
      may_read_(may_read),
      subject_(subject),
      arguments_(arguments.begin(), arguments.end()) {
  for (const NDArray& x : arguments_) {
    if (x.defined() && !known_.contains(x))
      add_buffer(x, {.kind = Kind::argument, .argument = static_cast<int>(&x - arguments_.data())});
  }
  trace_.guards.outdated = outdated;
  // Only a graph may read elements, and its runs give the same bits whether or not they have a plan.
  trace_.exact = may_read;
  interceptors.guards = this;
  attach();
  begin();
  for (const NDArray& x : arguments_) {
    if (x.defined()) claim(storage(x));
  }
}

void PlanTracer::stop() noexcept {
  if (interceptors.guards == this) interceptors.guards = outer_guards_;
  end();
}

void PlanTracer::give_up(std::string reason) {
  if (reason_.empty()) {
    reason_ = std::move(reason);
    mute();
    stop();
  }
  if (is_dry()) throw CannotTraceDry();
}

Traced PlanTracer::trace(ArraysFunction f, std::span<const NDArray> arguments, bool may_read) {
  const OutsideWorkspaces outside;
  PlanTracer tracer(arguments, may_read, nullptr, Subject::function);
  std::vector<std::int32_t> references;
  for (const NDArray& x : tracer.arguments_) references.push_back(x.defined() ? storage(x).references.load() : 0);
  Arrays results = f(tracer.arguments_);
  for (const NDArray& y : results) {
    if (y.defined()) require_data("compile", y, "a result");
    if (y.defined() && has_strayed(storage(y))) tracer.lost_to_another_thread();
    if (!y.defined() || (!tracer.varies(y) && !tracer.reason_.empty())) {
      tracer.trace_.results.push_back({-1, {}});
    } else if (tracer.reason_.empty()) {
      // Results that are views of one constant stay so.
      const int buffer = tracer.varies(y) ? -1 : tracer.place_of(whole_storage(y)).buffer;
      tracer.trace_.results.push_back(buffer < 0 ? tracer.place_of(y) : Place{buffer, raw(y)});
    }
  }
  tracer.stop();
  std::string reason = tracer.fault_after(results, references);
  return {std::move(results), reason.empty() ? std::optional(std::move(tracer.trace_)) : std::nullopt,
          std::move(reason)};
}

void PlanTracer::forget_results(const Arrays& results) {
  for (const NDArray& y : results) {
    if (!y.defined() || !made_.contains(storage(y)) || counted_of(storage(y)) == nullptr) continue;
    if (storage(y).references ==
        std::ranges::count_if(results, [&](const NDArray& other) { return shares_storage(y, other); }))
      counted_of(storage(y))->count.reset();
  }
}

std::string PlanTracer::fault_after(const Arrays& results, std::span<const std::int32_t> references) {
  forget_results(results);
  if (!reason_.empty()) return reason_;
  if (claim_was_disturbed()) return "it hands arrays to another thread";
  if (captures_argument_) return "it also captures one of its arguments";
  if (kernel_failed_) return "it goes on after an op has failed";
  if (changed_state_ || outdated->load()) return changes_state;
  bool keeps = constants_alive_.use_count() > 1 || temporaries_alive_.use_count() > 1;
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const NDArray& x = arguments_[i];
    const auto returned = std::ranges::count_if(results, [&](const NDArray& y) { return shares_storage(x, y); });
    keeps |= x.defined() && storage(x).references > references[i] + returned;
  }
  return keeps ? "it keeps an array that it made or was given, which a plan could not do again" : "";
}

void PlanTracer::read_older(const NDArray& handle) {
  if (Internals::storage(handle).get() == nullptr || reached_.contains(handle)) return;
  reached_.add(handle);
  const Known* known = known_.find(handle);
  captures_argument_ |= known != nullptr && known->buffer >= 0 && trace_.buffers[known->buffer].argument >= 0;
}

// What a custom op's forward changes, it changes again in a plan.
void PlanTracer::changed_older() noexcept { changed_state_ |= listening(); }

void PlanTracer::read_setting(std::shared_ptr<const bool> setting) {
  PlanTracer& all = root();
  const bool value = *setting;
  if (all.settings_.insert(setting.get()).second) all.trace_.guards.settings.push_back({std::move(setting), value});
}

void PlanTracer::expect_constant(const NDArray& x) {
  // One that has changed this often is cheaper to read afresh than to trace again.
  constexpr std::uint64_t most_changes = 8;
  // Folding would keep a half weight widened too, where a product reads it as it is.
  constexpr std::int64_t most_halves = 1 << 12;
  if (is_half(x.dtype()) && x.size() > most_halves) return;
  PlanTracer& all = root();
  if (all.known_.contains(x) || all.made_.contains(storage(x)) || storage(x).exposed || version_of(x) > most_changes)
    return;
  all.known_.add(x, {.folded = true});
  all.trace_.guards.folded.push_back({x, version_of(x)});
}

void PlanTracer::require_computed(const NDArray& x) {
  if (listening() && varies(x)) trace_.buffers[place_of(x).buffer].required = true;
}

void PlanTracer::at_node(std::string name) {
  node_ = name.empty() ? nullptr : std::make_shared<std::string>(std::move(name));
}

void PlanTracer::lost_to_another_thread() {
  // A handle that the function has assigned to looks as new as one from another thread.
  give_up(changed_state_ ? changes_state : "it uses an array that another thread made during the call");
}

void PlanTracer::count_while_alive(const NDArray& x, bool varying) {
  Storage& memory = storage(x);
  if (memory.kind != Storage::Kind::plain) return;
  if (lender_of(memory) != nullptr)
    return give_up("it borrows memory, which may be gone or different by the next call");
  if (counted_of(memory) == nullptr) attach_to(memory, new Counted);
  counted_of(memory)->count = varying ? temporaries_alive_ : constants_alive_;
}

bool PlanTracer::varies(const NDArray& x) {
  if (!reason_.empty()) return false;
  Internals::binding(x).read(&x);
  if (const Known* known = known_.find(x)) return known->varies;
  const bool is_own = made_.contains(storage(x));
  const bool varying = !is_own && (subject_ != Subject::body || outer_->varies(x));
  known_.add(x, {varying});
  if (is_own) count_while_alive(x, false);
  if (!is_own && !is_dry() && !reached_.contains(x)) lost_to_another_thread();
  return varying && reason_.empty();
}

int PlanTracer::add_buffer(const NDArray& x, Buffer buffer) {
  buffer.bytes = static_cast<std::int64_t>(storage(x).bytes);
  if (buffer.kind == Kind::temporary) count_while_alive(x, true);
  trace_.buffers.push_back(std::move(buffer));
  const int index = static_cast<int>(trace_.buffers.size()) - 1;
  known_[x] = {true, index};
  return index;
}

Place PlanTracer::place_of_constant(const NDArray& x) {
  if (const Known* known = root().known_.find(x); known != nullptr && known->folded)
    return {trace_.add_constant(x), raw(x)};
  // The copy keeps the layout, and so a kernel's order of summing, unless most of it would be gaps.
  const Extent extent = extent_of(raw(x));
  const NDArray distinct = restrided(x, without_repeats(raw(x)));
  const bool is_sparse = extent.end - extent.begin > 4 * distinct.size() + 1024;
  const NDArray copy =
      unseen_copy(raw(is_sparse ? distinct : restrided(x, {{extent.end - extent.begin}, {1}, extent.begin})));
  Layout layout{raw(x).shape, is_sparse ? copy.strides() : x.strides(), is_sparse ? 0 : raw(x).offset - extent.begin};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides()[axis] == 0) layout.strides[axis] = 0;
  }
  return {trace_.add_constant(copy), raw(restrided(copy, layout))};
}

Place PlanTracer::place_of(const NDArray& x) {
  if (!varies(x)) {
    if (storage(x).exposed) return place_of_constant(x);
    if (!constants_.contains(x)) constants_.add(x, place_of_constant(x));
    return *constants_.find(x);
  }
  int buffer = known_[x].buffer;
  if (buffer < 0) buffer = add_buffer(x, {.kind = Kind::captured, .array = x});
  Place place{buffer, raw(x)};
  if (const int argument = trace_.buffers[buffer].argument; argument >= 0)
    place.view.offset -= raw(arguments_[argument]).offset;
  return place;
}

/// What varies is about to be written to a constant, so each run must start it afresh.
void PlanTracer::make_temporary(const NDArray& constant) {
  const NDArray whole = whole_storage(constant);
  const NDArray first = unseen_copy(raw(is_uniform(whole) ? restrided(whole, {}) : whole));
  const Place from{trace_.add_constant(first), raw(first)}, to{add_buffer(whole, {Kind::temporary}), raw(whole)};
  add_step(copy_step(from, to, false));
  claim(storage(whole));
}

void PlanTracer::before_write(const NDArray& x, bool through_pointer) {
  if (!listening()) return;
  if (varies(x)) {
    if (through_pointer) give_up("it writes through a pointer to an array that can change");
  } else if (reason_.empty() && !made_.contains(storage(x))) {
    if (is_dry()) throw WritesOuterConstant{x};
    give_up("it writes to a graph's constant");
  }
}

bool PlanTracer::lets_run(const Call& call) {
  if (!is_traced(call) || !reason_.empty()) return true;
  for (const NDArray& y : call.in_place ? call.outputs : std::span<NDArray>()) {
    if (!varies(y) && reason_.empty()) make_temporary(y);
  }
  if (!is_dry()) return in_kernel_ = true;
  const bool is_sized = call.op.custom != nullptr ? call.op.custom->has_shape_rule()
                                                  : std::ranges::all_of(call.outputs, &NDArray::defined);
  if (!is_sized) give_up("a size depends on data");
  return false;
}

void PlanTracer::left() noexcept {
  Tracer::left();
  kernel_failed_ |= std::exchange(in_kernel_, false);
}

Step& PlanTracer::add_step(Step step) {
  step.node = node_;
  trace_.has_unseen_writes |= step.op->custom != nullptr || step.op->traits.reads_anything;
  if (!scopes().empty()) step.called = scopes().front().op;
  for (const OpDef* op : {step.op, step.called}) {
    if (op != nullptr && op->form != OpDef::Form::kernel &&
        (trace_.own_ops.empty() || trace_.own_ops.back().get() != op))
      trace_.own_ops.push_back(op->shared_from_this());
  }
  return trace_.steps.emplace_back(std::move(step));
}

void PlanTracer::assume(Step& step, std::string seen) {
  constexpr std::size_t most_assumptions = 4096;
  step.assumption = static_cast<int>(trace_.assumptions.size());
  trace_.assumptions.push_back(std::move(seen));
  if (trace_.assumptions.size() > most_assumptions) give_up("too many of its steps depend on data");
}

void PlanTracer::add(const Call& call) {
  const OpDef& op = call.op;
  in_kernel_ = false;
  if (op.custom != nullptr && !op.custom->captures_nothing && !root().predates(op.custom->made))
    give_up(fmt::format("it makes the custom op \"{}\", whose captures may not outlive the call", op.name));
  if (!reason_.empty()) return;
  const DType dtype = kernel_dtype(call);
  Step step{kind_of_step(call, dtype), &op, {*op.params, call.params}, current_backend, dtype};
  step.in_place = call.in_place;
  for (int i = 0; i < call.inputs.size(); ++i) step.inputs.push_back(place_of(call.inputs[i]));
  for (const NDArray& y : call.outputs) {
    if (!call.in_place) add_buffer(y, {Kind::temporary});
    trace_.buffers[step.outputs.emplace_back(place_of(y)).buffer].written_in_place |= call.in_place;
  }
  if (op.traits.advances_state) {
    Buffer& state = trace_.buffers[step.inputs[0].buffer];
    state.drawn_from = state.written_in_place = true;
  }
  Step& added = add_step(std::move(step));
  if (added.kind != Step::Kind::kernel && !is_dry()) assume(added, specs_as_text(call.outputs));
}

void PlanTracer::read(const NDArray& x, Reader reader) {
  // Enough for sizes, axes and the scales of a resize.
  const std::int64_t most_elements = is_inexact(x.dtype()) ? 8 : 256;
  if (is_dry()) give_up("it reads elements");
  if (reader == Reader::program && !may_read_) {
    fail("compile",
         "the function reads the elements of an array of shape {} that can change between calls, and compile would "
         "freeze what it does with them; use where() or cond(), or read the array outside",
         x.shape());
  }
  if (x.size() > most_elements)
    return give_up(fmt::format("{} reads the elements of an array of shape {}",
                               scopes().empty() ? "it" : scopes().front().op->name, x.shape()));
  if (std::exchange(checked_[x], true)) return;
  assume(add_step({.kind = Step::Kind::check, .op = &private_op<Check>(), .inputs = {place_of(x)}}),
         elements_as_text(raw(x)));
}

}  // namespace ndtape::detail::compiling
