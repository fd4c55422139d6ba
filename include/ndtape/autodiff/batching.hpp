#pragma once

// Under vmap a function runs once, on arrays of one example's shape. Those that differ between examples are stand-ins
// whose storage has the elements of every example for a companion. Later interceptors, such as a tape within the
// function, hear of the calls on the stand-ins, and older ones of the calls on the whole batch.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ndtape/autodiff/forward_mode.hpp"
#include "ndtape/autodiff/scanning.hpp"
#include "ndtape/ops/batch.hpp"
#include "ndtape/ops/extrema.hpp"

namespace ndtape::detail {

/// The rule of an op whose inputs' first axis already lists examples.
inline Arrays batch_as_more_rows(const Batch& b, const void* params) {
  Arrays inputs;
  std::int64_t rows = 0;
  for (int i = 0; i < b.size(); ++i) {
    if (!b.op.example_rows.contains(i)) {
      if (b.batched[i]) return {};
      inputs.push_back(b.inputs[i]);
      continue;
    }
    const NDArray x = b.all(i);
    rows = x.shape()[1];
    inputs.push_back(reshape(x, joined({b.count * rows}, sub_shape(x.shape(), 2, x.rank()))));
  }
  Arrays outputs = b.run(inputs, params);
  for (NDArray& y : outputs) y = reshape(y, joined({b.count, rows}, sub_shape(y.shape(), 1, y.rank())));
  return outputs;
}

/// Nothing where the op has no rule for this call.
inline Arrays batch_by_rule(const Batch& b, const void* params) {
  if (b.op.batch != nullptr) return b.op.batch(b, params);
  if (b.op.elementwise) return b.run_aligned(params);
  if (b.op.example_rows.bits != 0) return batch_as_more_rows(b, params);
  bool has_one_rank = true;
  for (int i = 1; i < b.size(); ++i) has_one_rank &= b.rank(i) == b.rank(0);
  return b.op.batches_leading_axes && has_one_rank ? b.run_on_all(params) : Arrays();
}

/// With `keeps_saved`, a custom op's forward really runs, so that there is what it saves.
inline Outputs batch_by_loop(const Batch& b, const void* params, bool keeps_saved) {
  Arrays scanned;
  for (int i = 0; i < b.size(); ++i) {
    if (b.batched[i]) scanned.push_back(b.inputs[i]);
  }
  std::size_t outputs = 0;
  const auto one = [&](const Arrays& given) {
    Arrays inputs;
    auto next = given.begin();
    for (int i = 0; i < b.size(); ++i) inputs.push_back(b.batched[i] ? *next++ : b.inputs[i]);
    Outputs made = dispatch_whole(b.op, inputs, params);
    outputs = made.outputs;
    return std::move(made.arrays);
  };
  try {
    const Arrays no_state;
    const Scanned loop{one, no_state, scanned, b.count};
    Arrays arrays = keeps_saved && b.count > 0 ? scan_step_by_step(loop) : run_scan(loop);
    return {std::move(arrays), outputs};
  } catch (const Error& error) {
    if (error.op() != "scan" || error.cause().find("step") == std::string_view::npos) throw;
    refuse("vmap needs results of one shape, which its examples do not give: {}", error.cause());
  }
}

/// What one call of a vmapped function has in common, wherever on the stack of interceptors it is.
struct Examples {
  /// Thrown where the batches would take more than `most_bytes`. It is no Error, so that nothing on the way renames it.
  struct TooMany {};
  /// Control flow that only some examples take. The others compute on the arrays of one that does, so they cannot fail.
  struct Branch {
    NewStorages made;
    NDArray sources;
  };

  std::int64_t count;
  /// The examples are directions of one derivative, and get the same random draws.
  bool share_draws = false;
  /// 0 for no limit.
  std::size_t most_bytes = 0;
  Companions batches = {};
  ValueTable<bool> arguments = ValueTable<bool>();
  std::vector<Branch> branches = {};
};

/// Its address tells the attachments that say whose stand-in a storage is.
extern const char mark_of_example;

class Batching final : public Interceptor {
 public:
  explicit Batching(Examples& given) : Interceptor({.wants_scopes = true, .transforms = true}), examples(given) {
    refuse_free_sizes("vmap");
    attach();
  }

  /// The stand-in for one entry of the first axis.
  NDArray example_of(const NDArray& all) {
    const Beneath beneath(*this);
    const OutsideWorkspaces outside;
    NDArray x = allocate(sub_shape(all.shape(), 1, all.rank()), all.dtype());
    stand_for(x, all.contiguous());
    return x;
  }

  /// `x` in every example, as a view.
  NDArray stacked(const NDArray& x) const {
    const Beneath beneath(*this);
    return conceals(storage(x)) ? batch_of(x) : broadcast_to(x, joined({examples.count}, x.shape()));
  }

  bool conceals(const Storage& memory) const override {
    if (memory.kind != Storage::Kind::example) return false;
    const Companion* batch = examples.batches.find(memory);
    // A later vmap takes over a stand-in that it writes to.
    return batch != nullptr && static_cast<const Mark*>(attachment_of(memory, &mark_of_example))->batch == batch;
  }
  bool follows(const NDArray& x) const override { return conceals(storage(x)); }

  Examples& examples;

 private:
  struct Mark final : Attachment {
    explicit Mark(const Companion* given) : Attachment(&mark_of_example), batch(given) {}
    const Companion* batch;
  };

  void stand_for(const NDArray& x, NDArray all) {
    Storage& memory = storage(x);
    Companion& batch = examples.batches.add(memory);
    batch.array = std::move(all);
    attach_to(memory, new Mark(&batch));
    // Nothing reads a stand-in's elements but a guard within the function, which is to find no fault in them.
    std::fill_n(static_cast<char*>(memory.data), memory.bytes, 0);
    memory.kind = Storage::Kind::example;
  }

  NDArray concealed_by(const NDArray& x) const override {
    const NDArray& all = examples.batches.find(storage(x))->array;
    const auto each = static_cast<std::int64_t>(storage(x).bytes) / item_size(x.dtype());
    if (x.is_contiguous() && raw(x).size == each && raw(all).shape == joined({examples.count}, raw(x).shape))
      return all;
    return restrided(
        all, {joined({examples.count}, raw(x).shape), joined({each}, x.strides()), raw(all).offset + raw(x).offset});
  }

  NDArray batch_of(const NDArray& x) const {
    NDArray all = concealed_by(x);
    for (const auto& [made, sources] : examples.branches) {
      if (!made.contains(storage(x))) all = take(all, sources, 0);
    }
    return all;
  }

  void check_branch_may_write(const NDArray& target) const {
    if (examples.branches.empty() || examples.branches.back().made.contains(storage(target))) return;
    fail("vmap",
         "a branch or a loop that only some examples take writes to an array from outside it; return the value");
  }

  /// The elements that a write to `target` is to change, in memory that nothing else shares.
  NDArray writable_batch(const NDArray& target) {
    Storage& memory = storage(target);
    if (!examples.batches.is_own(memory) || examples.arguments.contains(target))
      refuse("under vmap, an example's value can be written only to an array that the function has made");
    if (memory.exposed || memory.kind == Storage::Kind::in_workspace)
      refuse(
          "under vmap, an example's value cannot be written to a workspace or past a pointer; copy() the array first");
    if (!conceals(memory)) {
      const NDArray before =
          target.is_contiguous() && whole_storage(target).size() == target.size() ? target : whole_storage(target);
      stand_for(target, broadcast_to(before, joined({examples.count}, before.shape())).copy());
    }
    NDArray& all = examples.batches.find(memory)->array;
    if (!owns_alone(all)) all = all.copy();
    return concealed_by(target);
  }

  bool takes(const Call& call) const {
    if (call.in_place) check_branch_may_write(call.outputs[0]);
    if (call.op.traits.shapes_only) return false;
    bool any = call.in_place && follows(call.outputs[0]);
    for (int i = 0; i < call.inputs.size(); ++i) any |= follows(call.inputs[i]);
    // A generator that the function makes gives each example the same. `checkpoint` replays a copy of an older one.
    return any || (call.op.traits.advances_state && !examples.share_draws &&
                   (!examples.batches.is_own(storage(call.inputs[0])) || interceptors.answering));
  }

  void check_room(const Call& call) const {
    if (examples.most_bytes == 0 || examples.count < 2) return;
    std::size_t bytes = examples.batches.bytes();
    for (const NDArray& y : call.outputs) bytes += y.defined() ? storage(y).bytes : 0;
    if (bytes > examples.most_bytes / static_cast<std::size_t>(examples.count)) throw Examples::TooMany();
  }

  std::optional<Outputs> run_instead(const Call& call) override {
    if (!takes(call)) return std::nullopt;
    check_room(call);
    bool keeps_saved = false;
    for (int i = 0; call.op.custom != nullptr && i < call.inputs.size(); ++i)
      keeps_saved |= is_recorded(call.inputs[i]);
    const Beneath beneath(*this);
    const OutsideWorkspaces outside;
    Batch batch{call.op, examples.count, {}, {}, call.in_place};
    const bool updates = call.in_place && call.op.updates_input;
    for (int i = 0; i < call.inputs.size(); ++i) {
      const NDArray& x = call.inputs[i];
      batch.inputs.push_back(updates && i == 0 ? writable_batch(x) : follows(x) ? batch_of(x) : x);
      batch.batched.push_back(follows(x));
    }
    if (call.in_place && !updates) {
      writable_batch(call.outputs[0]).assign(batch.aligned(0, call.outputs[0].rank()));
      return Outputs{{}, 0};
    }
    Outputs made{batch_by_rule(batch, call.params), call.outputs.size()};
    if (updates) return Outputs{{}, 0};
    if (made.arrays.empty()) made = batch_by_loop(batch, call.params, keeps_saved);
    for (NDArray& y : made.arrays) y = example_of(y);
    return made;
  }

  void ran(const Call& call) override {
    if (call.op.form != OpDef::Form::annotation || !follows(call.outputs[0])) return;
    const Beneath beneath(*this);
    Arrays inputs, outputs;
    for (int i = 0; i < call.inputs.size(); ++i)
      inputs.push_back(follows(call.inputs[i]) ? concealed_by(call.inputs[i]) : call.inputs[i]);
    for (const NDArray& y : call.outputs) outputs.push_back(concealed_by(y));
    annotate(call.op, inputs, outputs, call.params);
  }

  void before_read(const NDArray& x) override {
    if (!follows(x)) return;
    fail("vmap",
         "the elements of an array of shape {} are read, which differs between examples of a vmap; use where(), cond() "
         "or a custom_op",
         x.shape());
  }
  void before_write(const NDArray& x, bool through_pointer) override {
    if (through_pointer && listening()) check_branch_may_write(x);
  }
  void copied(const NDArray& original, const NDArray& copy) override {
    if (follows(original)) stand_for(copy, set_aside(concealed_by(original), *this));
  }
};

/// `f` of each example, stacked. An argument that is not `mapped` is the same for all, and the others have the examples
/// first. The results have memory of their own, and an undefined one stays so.
template <class = CompiledOnce>
Arrays map_examples(Examples& examples, ArraysFunction f, Arrays arguments, const std::vector<bool>& mapped) {
  Arrays results;
  {
    const OutsideWorkspaces outside;
    Batching batching(examples);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (mapped[i]) examples.arguments[arguments[i] = batching.example_of(arguments[i])] = true;
    }
    results = f(arguments);
    for (NDArray& y : results) {
      if (!y.defined()) continue;
      require_data("vmap", y, "a result");
      y = batching.stacked(y);
    }
  }
  for (NDArray& y : results) {
    if (y.defined() && !owns_alone(y)) y = y.copy();
  }
  return results;
}
extern template Arrays map_examples<>(Examples&, ArraysFunction, Arrays, const std::vector<bool>&);

}  // namespace ndtape::detail
