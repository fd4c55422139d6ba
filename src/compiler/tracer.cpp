// An array that is made during the trace from nothing that can change is a constant. The ops that make it are not
// noted, and its value is copied when a step first reads it. That is all there is to constant folding.

#include "compiler/tracer.hpp"

#include <algorithm>
#include <unordered_map>

#include "backends/dense.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "runtime/running.hpp"
#include "runtime/storage_ids.hpp"

namespace ndtape::detail::compiling {
namespace {

using Kind = Buffer::Kind;

/// No Error, so that it passes through the door as it is.
struct ArgumentIsCaptured {};

/// Keeps something alive for as long as a storage lives.
template <class T> struct Holder final : Lender {
  explicit Holder(T value) : held(std::move(value)) {}
  T held;
};

NDArray unseen_copy(const NDArray& x) {
  const OutsideWorkspaces outside;
  NDArray copy = allocate(x.shape(), x.dtype());
  copy_elements(raw(copy), raw(x));
  return copy;
}

DType kernel_dtype(const Call& call) {
  for (int i = 0; i < call.inputs.size(); ++i) {
    if (call.op.promoted.contains(i)) return call.inputs[i].dtype();
  }
  return call.outputs[0].dtype();
}

class Tracer final : public Interceptor {
 public:
  explicit Tracer(std::span<const NDArray> arguments) : originals_(arguments) {
    for (const NDArray& x : arguments) aliases.push_back(x.defined() ? alias_of(x) : x);
    first_id_ = first_of_fresh_storage_ids();
    attach();
  }

  void ran(const Call& call) override {
    const OpDef& op = call.op;
    if (op.form == OpDef::Form::custom) gave_up_ = true;
    const std::vector<std::pair<NDArray, NDArray>> overwritten = std::exchange(overwritten_, {});
    if (op.form != OpDef::Form::kernel || gave_up_) return;
    const bool fills = op.name == "full" || op.name == "full_like";
    bool varying = call.in_place && std::ranges::any_of(call.outputs, [&](const NDArray& y) { return varies(y); });
    for (int i = 0; i < call.inputs.size() && !fills && op.name != "shape_of"; ++i) varying |= varies(call.inputs[i]);
    if (!varying) {
      const NDArray& y = call.outputs[0];
      if (fills && !call.in_place && y.size() > 0) fills_[storage(y).id] = unseen_copy(restrided(y, {}));
      if (call.in_place) fills_.erase(storage(y).id);
      return;
    }
    if (!op.elementwise && !std::ranges::all_of(output_shapes(op, call.inputs, call.params), is_concrete))
      refuse("compile cannot trace it, because the size of its result depends on the values; use where() on a mask");
    for (const auto& [target, before] : overwritten) make_temporary(target, before);
    add_step(call);
  }

  void copied(const NDArray& original, const NDArray& copy) override {
    const NDArray* inputs[] = {&original};
    NDArray output = copy;
    if (!gave_up_ && varies(original)) add_step({builtin_op("copy"), {inputs, 1}, {&output, 1}, &OwnedParams::nothing});
  }

  void before_read(const NDArray& x) override {
    if (gave_up_ || !varies(x)) return;
    fail("compile",
         "the function reads the elements of an array of shape {} that can change between calls, and compile would "
         "freeze what it does with them; use where(), or read the array outside",
         x.shape());
  }

  void before_write(const NDArray& x, bool through_pointer) override {
    if (gave_up_ || !listening() || varies(x)) return;
    const std::uint64_t id = storage(x).id;
    constants_.erase(id);
    if (through_pointer) {
      fills_.erase(id);
    } else {
      overwritten_.emplace_back(x, fills_.contains(id) ? NDArray() : unseen_copy(x));
    }
  }

  Trace finish(Arrays results) {
    for (const NDArray& y : results) {
      if (y.defined()) require_data("compile", y, "a result");
      program.results.push_back(y.defined() ? place_of(y) : Place{-1, {}});
    }
    detach();
    overwritten_.clear();
    for (NDArray& y : results) {
      const auto alias = std::ranges::find_if(aliases, [&](const NDArray& x) { return shares_storage(x, y); });
      if (alias != aliases.end()) {
        y = restrided(originals_[alias - aliases.begin()], raw(y));
      } else if (y.defined() && dynamic_cast<Watcher*>(storage(y).lender) != nullptr) {
        delete std::exchange(storage(y).lender, nullptr);
      }
    }
    return {std::move(results), gave_up_ ? std::nullopt : std::optional(std::move(program)), watched_.use_count() > 1};
  }

  Arrays aliases;
  Program program;

 private:
  using Watcher = Holder<std::shared_ptr<int>>;

  /// The same memory under a new identity, which tells an argument from the same array captured.
  NDArray alias_of(const NDArray& x) {
    for (std::size_t i = 0; i < aliases.size(); ++i) {
      if (shares_storage(originals_[i], x)) return restrided(aliases[i], raw(x));
    }
    NDArray alias = x;
    Storage& memory = *(Internals::storage(alias) = StorageRef(allocate_storage(0))).get();
    memory.data = storage(x).data;
    memory.bytes = storage(x).bytes;
    memory.read_only = storage(x).read_only;
    memory.self_overlapping = storage(x).self_overlapping;
    memory.lender = new Holder(keep_alive(x));
    add_buffer(alias, {.kind = Kind::argument, .argument = static_cast<int>(aliases.size())});
    return alias;
  }

  int add_buffer(const NDArray& x, Buffer buffer) {
    buffer.bytes = static_cast<std::int64_t>(storage(x).bytes);
    // A count of the temporaries that are alive shows whether the function has kept one.
    if (buffer.kind == Kind::temporary && storage(x).kind == Storage::Kind::plain && storage(x).lender == nullptr)
      storage(x).lender = new Watcher(watched_);
    program.buffers.push_back(std::move(buffer));
    return buffers_[storage(x).id] = static_cast<int>(program.buffers.size()) - 1;
  }

  /// Borrowed memory belongs to someone who can change it, whenever the array was made.
  bool varies(const NDArray& x) const {
    const Storage& memory = storage(x);
    return buffers_.contains(memory.id) || memory.id < first_id_ ||
           (memory.lender != nullptr && memory.kind == Storage::Kind::plain);
  }

  int buffer_of(const NDArray& x) {
    const Storage& memory = storage(x);
    if (const auto known = buffers_.find(memory.id); known != buffers_.end()) return known->second;
    if (!varies(x)) {
      if (memory.exposed || !constants_.contains(memory.id))
        constants_[memory.id] = program.add_constant(unseen_copy(whole_storage(x)));
      return constants_[memory.id];
    }
    if (std::ranges::any_of(originals_, [&](const NDArray& argument) { return shares_storage(argument, x); })) {
      if (!wrote_outside_) throw ArgumentIsCaptured();
      gave_up_ = true;
    }
    return add_buffer(x, {.kind = Kind::captured, .array = x});
  }

  Place place_of(const NDArray& x) {
    Place place{buffer_of(x), raw(x)};
    if (const int argument = program.buffers[place.buffer].argument; argument >= 0)
      place.view.offset -= raw(originals_[argument]).offset;
    return place;
  }

  /// A constant has just been written to, in `target`, which held `before`. Each run must start it afresh.
  void make_temporary(const NDArray& target, const NDArray& before) {
    if (varies(target)) return;
    const auto fill = fills_.find(storage(target).id);
    const NDArray whole = whole_storage(target), first = fill != fills_.end() ? fill->second : unseen_copy(whole);
    if (fill == fills_.end()) copy_elements(raw(restrided(first, raw(target))), raw(before));
    const Place from{program.add_constant(first), raw(first)}, to{add_buffer(whole, {Kind::temporary}), raw(whole)};
    program.steps.push_back({&builtin_op("copy"), {}, Backend::cpu, whole.dtype(), {from}, {to}, false});
  }

  void add_step(const Call& call) {
    Step step{&call.op, {*call.op.params, call.params}, current_backend, kernel_dtype(call), {}, {}, call.in_place};
    for (const NDArray& y : call.outputs) {
      if (!call.in_place) add_buffer(y, {Kind::temporary});
      wrote_outside_ |= call.in_place && varies(y) &&
                        (!buffers_.contains(storage(y).id) || program.buffers[buffer_of(y)].is_external());
      Buffer& buffer = program.buffers[step.outputs.emplace_back(place_of(y)).buffer];
      buffer.written_in_place |= call.in_place;
      if (buffer.argument >= 0) ++storage(originals_[buffer.argument]).version;
    }
    for (int i = 0; i < call.inputs.size(); ++i) step.inputs.push_back(place_of(call.inputs[i]));
    program.steps.push_back(std::move(step));
  }

  std::span<const NDArray> originals_;
  std::uint64_t first_id_ = 0;
  /// By storage id: the buffers that vary, the latest copies of constants, and the value of one that is all the same.
  std::unordered_map<std::uint64_t, int> buffers_, constants_;
  std::unordered_map<std::uint64_t, NDArray> fills_;
  /// The parts of constants that the running op writes to, and what they held.
  std::vector<std::pair<NDArray, NDArray>> overwritten_;
  std::shared_ptr<int> watched_ = std::make_shared<int>();
  bool gave_up_ = false, wrote_outside_ = false;
};

}  // namespace

Trace trace(ArraysFunction f, std::span<const NDArray> arguments) {
  try {
    Tracer tracer(arguments);
    return tracer.finish(f(tracer.aliases));
  } catch (const ArgumentIsCaptured&) {
    return {f({arguments.begin(), arguments.end()}), std::nullopt};
  }
}

void note_setting(const std::shared_ptr<const bool>& setting) {
  for_each_interceptor([&](Interceptor& interceptor) {
    if (auto* tracer = dynamic_cast<Tracer*>(&interceptor)) tracer->program.guards.push_back({setting, *setting});
  });
}

}  // namespace ndtape::detail::compiling
