// Running a plan.

#include <algorithm>
#include <cstring>

#include "backends/dense.hpp"
#include "compiler/scan_plan.hpp"
#include "ndtape/graph/branching.hpp"
#include "runtime/random_state.hpp"
#include "runtime/running.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;
using Pointers = PoolVector<char*>;

int64_t bytes_of(const RawArray& x) { return x.size * item_size(x.dtype); }

void run_loop(const Step& step, std::span<char* const> inputs, std::span<char* const> state, RunState& run) {
  const ControlFlow& loop = *step.control;
  Plan::Execution condition(*loop.first.plan, run), body(*loop.second.plan, run);
  // The body reads the state in one half of these, and writes the next in the other.
  Pointers both(state.begin(), state.end());
  PoolVector<StorageRef> spare;
  for (std::size_t i = 0; i < state.size(); ++i)
    both.push_back(static_cast<char*>(spare.emplace_back(allocate_storage(bytes_of(step.outputs[i].view)))->data));
  char holds = 0;
  Pointers asked(state.size() + 1, &holds);
  for (const int64_t limit = loop_limit();; std::ranges::rotate(both, both.begin() + std::ssize(state))) {
    std::copy_n(both.begin(), state.size(), asked.begin());
    condition.bind(asked, loop.first.captures, inputs);
    condition.run();
    if (holds == 0) break;
    if (loop.limited && ++run.iterations > limit) {
      try {
        refuse_endless_loop();
      } catch (const Error& error) {
        rethrow_from(step, error);
      }
    }
    body.bind(both, loop.second.captures, inputs);
    body.run();
  }
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (both[i] != state[i]) std::memcpy(state[i], both[i], bytes_of(step.outputs[i].view));
  }
}

}  // namespace

void run_control_flow(const Step& step, std::span<char* const> inputs, std::span<char* const> outputs,
                      RunState& state) {
  const ControlFlow& control = *step.control;
  if (control.is_loop) return run_loop(step, inputs, outputs.first(control.results), state);
  const Body& branch = *inputs[0] != 0 ? control.first : control.second;
  Plan::Execution execution(*branch.plan, state);
  execution.bind(outputs, branch.captures, inputs);
  execution.run();
}

void rethrow_from(const Step& step, const Error& error) {
  try {
    as_op(step.called != nullptr ? *step.called : *step.op, [&] { rethrow_as(*step.op, error); });
  } catch (const Error& named) {
    if (step.node == nullptr) throw;
    fail(named.op(), "{} (at node \"{}\")", named.cause(), *step.node);
  }
  throw error;
}

Plan::Execution::Execution(const Plan& plan, RunState& state) : plan_(plan), state_(state), block_(plan.new_block()) {
  if (const std::lock_guard lock(plan.mutex_); !plan.idle_frames_.empty()) {
    frame_ = std::move(plan.idle_frames_.back());
    plan.idle_frames_.pop_back();
  }
  if (frame_ == nullptr) {
    frame_ = std::make_unique<Frame>();
    NDArray handle;
    Internals::storage(handle) = StorageRef(allocate_storage(0));
    for (const Task& task : plan.tasks_) {
      for (int side = 0; task.loop == nullptr && side < 2; ++side) {
        for (const Place& place : side == 0 ? task.steps[0].inputs : task.steps[0].outputs)
          Internals::raw(frame_->handles.emplace_back(handle)) = place.view;
      }
    }
    for (const NDArray& x : frame_->handles) frame_->pointers.push_back(&x);
    for (const Buffer& buffer : plan.trace_.buffers)
      frame_->buffers.push_back(static_cast<char*>(raw(buffer.array).base));
    // The destructor cannot make room.
    const std::lock_guard lock(plan.mutex_);
    plan.idle_frames_.reserve(plan.idle_frames_.capacity() + 1);
  }
  for (const auto& [buffer, offset] : plan.offsets_)
    frame_->buffers[buffer] = static_cast<char*>(block_->data) + offset;
}

Plan::Execution::~Execution() {
  const std::lock_guard lock(plan_.mutex_);
  plan_.idle_frames_.push_back(std::move(frame_));
}

bool Plan::Execution::holds(const Step& step, std::string seen) {
  const Assumptions& assumed = plan_.trace_.assumptions;
  if (step.assumption < 0 || seen == assumed[step.assumption]) return true;
  found_->assign(assumed.begin(), assumed.begin() + step.assumption);
  found_->push_back(std::move(seen));
  return false;
}

/// Copies outputs that were made elsewhere to their places, if they are of the sizes that were planned.
bool Plan::Execution::take_outputs(const Step& step, const Call& call, std::span<const NDArray> outputs) {
  if (step.assumption >= 0 && !holds(step, specs_as_text(outputs))) return false;
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    if (outputs[i].size() > 0) copy_elements(raw(call.outputs[i]), raw(outputs[i]));
  }
  return true;
}

bool Plan::Execution::run_step(const Step& step, const Call& call) {
  const OpDef& op = *step.op;
  current_backend = step.backend;
  if (step.kind == Step::Kind::kernel) [[likely]] {
    if (step.kernel != nullptr) {
      step.kernel(KernelCall(call));
    } else {
      step.scan != nullptr ? step.scan->run(call) : op.kernel(step.backend, step.dtype)(KernelCall(call));
    }
    for (RunState::Draws& draws : op.traits.advances_state ? std::span(state_.draws) : std::span<RunState::Draws>())
      draws.count += draws.state == raw(call.inputs[0]).bytes() ? raw(call.outputs[0]).size / 2 : 0;
    return true;
  }
  if (step.kind == Step::Kind::check) return holds(step, elements_as_text(raw(call.inputs[0])));
  Arrays arrays;
  if (step.kind == Step::Kind::sizing_kernel) {
    for (const Shape& shape : output_shapes(op, call.inputs, call.params))
      arrays.push_back(is_concrete(shape) ? allocate(shape, call.outputs[arrays.size()].dtype()) : NDArray());
    op.kernel(step.backend, step.dtype)(KernelCall({op, call.inputs, arrays, call.params}));
    return take_outputs(step, call, arrays);
  }
  // A custom op may keep what it is given, and the plan's memory does not last.
  PoolVector<const NDArray*> inputs;
  for (int i = 0; i < call.inputs.size(); ++i) arrays.push_back(unseen_copy(raw(call.inputs[i])));
  for (const NDArray& x : arrays) inputs.push_back(&x);
  return take_outputs(
      step, call, op.custom->run({inputs.data(), call.inputs.size()}, *static_cast<const Attrs*>(call.params)).arrays);
}

/// The kernels keep a sum in range wherever its result is.
void Plan::Execution::run_unfused(const Task& task) {
  std::vector<char*> buffers = frame_->buffers;
  std::vector<StorageRef> memory;
  for (const int i : task.unstored) {
    memory.emplace_back(allocate_storage(static_cast<std::size_t>(plan_.trace_.buffers[i].bytes)));
    buffers[i] = static_cast<char*>(memory.back()->data);
  }
  NDArray handle;
  Internals::storage(handle) = StorageRef(allocate_storage(0));
  for (const Step& step : task.steps) {
    Arrays arrays;
    for (const auto* places : {&step.inputs, &step.outputs}) {
      for (const Place& x : *places) (Internals::raw(arrays.emplace_back(handle)) = x.view).base = buffers[x.buffer];
    }
    std::vector<const NDArray*> inputs;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) inputs.push_back(&arrays[i]);
    run_step(step, {*step.op,
                    {inputs.data(), static_cast<int>(inputs.size())},
                    {&arrays.back(), 1},
                    step.params.get(),
                    step.in_place});
  }
}

[[gnu::always_inline]] inline void Plan::Execution::run_loop(const Task& task) {
  const OpScope scope(*task.fused, Phase::forward);
  if (!task.loop->run(frame_->buffers.data())) [[unlikely]] {
    const BackendScope backend(current_backend);
    run_unfused(task);
  }
  if (interceptors.scoped) [[unlikely]]
    notify_listeners({*task.fused, {nullptr, 0}, {}, &OwnedParams::nothing});
}

bool Plan::Execution::run_task(const Task& task) {
  const Step& step = task.steps[0];
  const OpDef& op = *step.op;
  const OpScope scope(op, Phase::forward);
  // Every step has a backend of its own.
  const struct Restore {
    ~Restore() { current_backend = outer; }
    Backend outer;
  } restore{current_backend};
  NDArray* const first = frame_->handles.data() + task.first_handle;
  NDArray* handle = first;
  for (const Place& place : step.inputs) Internals::raw(*handle++).base = frame_->buffers[place.buffer];
  for (const Place& place : step.outputs) Internals::raw(*handle++).base = frame_->buffers[place.buffer];
  const Inputs inputs(frame_->pointers.data() + task.first_handle, static_cast<int>(step.inputs.size()));
  const Call call{op, inputs, {first + inputs.size(), step.outputs.size()}, step.params.get(), step.in_place};
  if (step.kind == Step::Kind::control_flow) {
    Pointers at;
    for (const NDArray& x : std::span(first, handle)) at.push_back(raw(x).bytes());
    run_control_flow(step, std::span(at).first(step.inputs.size()), std::span(at).subspan(step.inputs.size()), state_);
  } else {
    try {
      if (!run_step(step, call)) return false;
    } catch (const Error& error) {
      rethrow_from(step, error);
    }
  }
  if (interceptors.scoped) [[unlikely]]
    notify_listeners(call);
  return true;
}

bool Plan::Execution::run() {
  for (const Task& task : plan_.tasks_) {
    if (task.loop != nullptr) {
      run_loop(task);
    } else if (!run_task(task)) {
      return false;
    }
  }
  return true;
}

PoolVector<NDArray> Plan::make_results(std::span<const NDArray> arguments, Frame& frame) const {
  PoolVector<NDArray> results(trace_.results.size());
  const auto give = [&](int buffer, const NDArray& holder, int64_t offset) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (trace_.results[i].buffer != buffer) continue;
      RawArray& view = Internals::raw(results[i] = holder);
      void* const base = view.base;
      view = trace_.results[i].view;
      view.base = base;
      view.offset += offset;
    }
  };
  for (const int i : returned_) {
    const Buffer& buffer = trace_.buffers[i];
    const NDArray memory = buffer.kind == Buffer::Kind::constant
                               ? from_elements(raw(buffer.array).base, {buffer.bytes}, DType::uint8)
                               : allocate({buffer.bytes}, DType::uint8);
    if (buffer.kind == Buffer::Kind::temporary) frame.buffers[i] = raw(memory).bytes();
    give(i, memory, 0);
  }
  for (const Place& result : trace_.results) {
    if (result.buffer < 0 || !trace_.buffers[result.buffer].is_external()) continue;
    const NDArray& holder = external(result.buffer, arguments);
    give(result.buffer, holder, trace_.buffers[result.buffer].argument >= 0 ? raw(holder).offset : 0);
  }
  return results;
}

std::optional<PoolVector<NDArray>> Plan::run(std::span<const NDArray> arguments, Assumptions& found) const {
  RunState state;
  Execution execution(*this, state);
  execution.found_ = &found;
  std::vector<char*>& buffers = execution.frame_->buffers;
  for (const int i : externals_) {
    const Buffer& buffer = trace_.buffers[i];
    const NDArray& x = external(i, arguments);
    if (storage(x).kind != Storage::Kind::plain) require_data("compile", x, "an array that the function captures");
    if (buffer.written_in_place) announce_write(x, false);
    if (buffer.argument >= 0) buffers[i] = raw(x).bytes();
    if (buffer.drawn_from && !trace_.assumptions.empty()) state.draws.push_back({buffers[i], draws_so_far(buffers[i])});
  }
  PoolVector<NDArray> results = make_results(arguments, *execution.frame_), before;
  for (const auto& [buffer, begin, end] : undone_)
    before.push_back(from_elements(buffers[buffer] + begin, {end - begin}, DType::uint8));

  if (!execution.run()) {
    for (const auto& [at, first, count] : state.draws) take_back_draws(at, first, count);
    for (std::size_t i = 0; i < undone_.size(); ++i)
      std::memcpy(buffers[undone_[i].buffer] + undone_[i].begin, raw(before[i]).bytes(), before[i].size());
    return std::nullopt;
  }
  if (passes_lineage_on()) {
    Storage all;
    for (const int i : externals_) pass_lineage_on(storage(external(i, arguments)), all, false);
    for (const int i : externals_) {
      if (trace_.buffers[i].written_in_place && !trace_.buffers[i].drawn_from)
        pass_lineage_on(all, storage(external(i, arguments)), true);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined() && !trace_.buffers[trace_.results[i].buffer].is_external())
        pass_lineage_on(all, storage(results[i]), false);
    }
  }
  return results;
}

}  // namespace ndtape::detail::compiling
