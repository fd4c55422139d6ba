#include "autodiff/backward_pass.hpp"

#include <algorithm>

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/copies.hpp"
#include "runtime/arena.hpp"

namespace ndtape::detail {

PoolVector<BackwardPass::Request> BackwardPass::requests_for(Recording& recording, std::span<const NDArray> sources) {
  PoolVector<Request> requests;
  requests.reserve(sources.size());
  for (const NDArray& x : sources) {
    const Use use = recording.reach(x);
    requests.push_back({use, recording.origin_of(x, use.slot), requests.size()});
  }
  std::sort(requests.begin(), requests.end(), [](const Request& a, const Request& b) { return a.made_by < b.made_by; });
  return requests;
}

PoolVector<Use> BackwardPass::uses_of(Recording& recording, std::span<const NDArray> targets) {
  PoolVector<Use> uses;
  for (const NDArray& y : targets) uses.push_back(recording.reach(y));
  return uses;
}

BackwardPass::BackwardPass(Recording& recording, std::span<const NDArray> sources, std::span<const NDArray> targets,
                           bool consume)
    : recording_(recording),
      consume_(consume),
      requests_(requests_for(recording, sources)),
      targets_(uses_of(recording, targets)),
      store_(recording),
      needed_(recording.uses.size(), 0) {
  mark_needed();
}

void BackwardPass::mark_needed() {
  PoolVector<char> reached(recording_.slots.size(), 0);
  for (const Request& request : requests_) reached[request.use.slot] = 1;
  for (const Entry& entry : recording_.entries) {
    const Use* uses = &recording_.uses[entry.first_use];
    bool any = false;
    for (int i = 0; i < entry.inputs; ++i) {
      if (uses[i].slot == no_index || reached[uses[i].slot] == 0) continue;
      needed_[entry.first_use + i] = 1;
      any = true;
    }
    for (int i = entry.inputs; any && i < entry.inputs + entry.outputs; ++i) {
      if (uses[i].slot != no_index) reached[uses[i].slot] = 1;
    }
  }
}

void BackwardPass::run(std::span<const NDArray> upstream, std::span<NDArray> gradients) {
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    if (targets_[i].slot != no_index && upstream[i].size() > 0) store_.add(targets_[i], NDArray(upstream[i]));
  }
  // A source's gradient is complete when the walk comes to the entry that gave it its value.
  for (auto index = static_cast<std::int32_t>(recording_.entries.size()) - 1;; --index) {
    for (; !requests_.empty() && requests_.back().made_by == index; requests_.pop_back()) {
      const Request& request = requests_.back();
      if (store_.has(request.use.slot)) gradients[request.position] = store_.read(request.use);
    }
    if (requests_.empty()) return;
    step(recording_.entries[index]);
  }
}

void BackwardPass::step(Entry& entry) {
  entry_ = &entry;
  entry_uses_ = &recording_.uses[entry.first_use];
  const Use* outputs = entry_uses_ + entry.inputs;
  if (entry.outputs == 1) [[likely]] {
    if (store_.has(outputs->slot)) {
      const NDArray upstream = entry.is_write ? store_.cut(*outputs) : store_.take(*outputs);
      upstream_ = &upstream;
      run_rule(entry);
    }
  } else if (std::any_of(outputs, outputs + entry.outputs, [&](const Use& use) { return store_.has(use.slot); })) {
    PoolVector<NDArray> upstream(static_cast<std::size_t>(entry.outputs));
    for (int i = 0; i < entry.outputs; ++i) {
      if (store_.has(outputs[i].slot)) upstream[i] = store_.take(outputs[i]);
    }
    upstream_ = upstream.data();
    run_rule(entry);
  }
  for (int i = 0; consume_ && i < entry.inputs + entry.outputs; ++i) {
    if (entry_uses_[i].saved != no_index) Internals::storage(recording_.saved[entry_uses_[i].saved].array) = {};
  }
}

void BackwardPass::run_rule(const Entry& entry) {
  const char* needed = needed_.data() + entry.first_use;
  if (std::none_of(needed, needed + entry.inputs, [](char flag) { return flag != 0; })) return;
  const OpDef& op = *entry.op;
  const OpScope scope(op, Phase::backward);
  try {
    if (entry.tampered) {
      refuse(
          "its result was changed through a pointer, which a tape cannot follow; write with a(...) = b or a custom_op");
    }
    if (op.gradients == nullptr) refuse("it has no gradient rule");
    op.gradients(op, *this, entry.params.get());
  } catch (const Error& error) {
    if (error.op() == unnamed) throw Error(op.name, error.cause());
    fail(op.name, "its gradient failed: {}", error.what());
  }
}

const NDArray& BackwardPass::saved_value(const Use& use, std::string_view what, int index) const {
  if (use.saved == no_index) refuse("its gradient rule reads {} {}, which it did not ask to save", what, index);
  const Saved& saved = recording_.saved[use.saved];
  if (is_stale(storage(saved.array))) {
    refuse("its gradient needs {} {}, which {}; take the gradient before then", what, index,
           why_stale(storage(saved.array)));
  }
  if (saved.version != storage(saved.array).version.load(std::memory_order_relaxed)) {
    refuse(
        "its gradient needs {} {}, which has since been changed where the tape could not see, such as on another "
        "thread",
        what, index);
  }
  return saved.array;
}

void BackwardPass::add(int input, NDArray gradient) {
  if (!needs(input) || !gradient.defined()) return;
  const Use& use = entry_uses_[input];
  if (!recording_.layouts.has_shape(use.layout, gradient.shape())) [[unlikely]] {
    const Shape shape = layout(input).shape;
    if (!broadcasts_to(shape, gradient.shape())) {
      refuse("its gradient for input {} has shape {}, and that input has {}", input, gradient.shape(), shape);
    }
    gradient = sum_to_shape(gradient, shape);
  }
  if (const DType dtype = recording_.slots[use.slot].dtype; gradient.dtype() != dtype) [[unlikely]] {
    gradient = ops::in_dtype(is_complex(gradient.dtype()) && !is_complex(dtype) ? real(gradient) : gradient, dtype);
  }
  if (gradient.size() == 0) return;
  if (!interceptors.scoped) [[likely]]
    return store_.add(use, std::move(gradient));
  for_each_listener([&](Interceptor& interceptor) { interceptor.gave_gradient(*this, input, gradient); });
  store_.add(use, std::move(gradient));
  for_each_listener([](Interceptor& interceptor) { interceptor.added_gradient(); });
}

}  // namespace ndtape::detail
