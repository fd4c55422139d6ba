#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "ndtape/autodiff/gradient_store.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/ops/arithmetic.hpp"

namespace ndtape::detail {

/// It needs a tape of its own, so tape.hpp defines it.
inline void add_gradients_of(Backward& backward, ArraysFunction equivalent);

/// One walk over a tape, from its last entry to its first.
class BackwardPass final : private Backward {
 public:
  /// Every source is tracked. With `consume`, saved arrays are freed as the walk passes them.
  BackwardPass(TapeState& tape, std::span<const NDArray> sources, std::span<const NDArray> targets, bool consume)
      : tape_(tape),
        consume_(consume),
        requests_(requests_for(tape, sources)),
        targets_(uses_of(tape, targets)),
        store_(tape),
        needed_(tape.uses.size(), 0) {
    mark_needed();
  }

  /// `upstream` has an array of each target's shape and dtype.
  void run(std::span<const NDArray> upstream, std::span<NDArray> gradients) {
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      if (targets_[i].slot == no_index || raw(upstream[i]).size == 0) continue;
      on_behalf_of("Tape::gradient", [&] { require_own_thread(targets_[i]); });
      store_.add(targets_[i], NDArray(upstream[i]));
    }
    // A source's gradient is complete when the walk comes to the entry that gave it its value.
    for (auto index = static_cast<std::int32_t>(tape_.entries.size()) - 1;; --index) {
      for (; !requests_.empty() && requests_.back().made_by == index; requests_.pop_back()) {
        const Request& request = requests_.back();
        if (store_.has(request.use.slot)) gradients[request.position] = store_.read(request.use);
      }
      if (requests_.empty()) return;
      step(tape_.entries[index]);
    }
  }

 private:
  struct Request {
    Use use;
    std::int32_t made_by;
    std::size_t position;
  };

  static PoolVector<Request> requests_for(TapeState& tape, std::span<const NDArray> sources) {
    PoolVector<Request> requests;
    requests.reserve(sources.size());
    for (const NDArray& x : sources) {
      const Use use = tape.reach(x);
      requests.push_back({use, tape.origin_of(x, use.slot), requests.size()});
    }
    std::sort(requests.begin(), requests.end(),
              [](const Request& a, const Request& b) { return a.made_by < b.made_by; });
    return requests;
  }

  static PoolVector<Use> uses_of(TapeState& tape, std::span<const NDArray> targets) {
    PoolVector<Use> uses;
    for (const NDArray& y : targets) uses.push_back(tape.reach(y));
    return uses;
  }

  void mark_needed() {
    PoolVector<char> reached(static_cast<std::size_t>(tape_.slots.size()), 0);
    for (const Request& request : requests_) reached[request.use.slot] = 1;
    for (std::int32_t slot = 0; slot < tape_.slots.size(); ++slot) {
      if (tape_.slots.at(slot).strayed) reached[slot] = 1;
    }
    for (const Entry& entry : tape_.entries) {
      const Use* uses = &tape_.uses[entry.first_use];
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

  void step(Entry& entry) {
    entry_ = &entry;
    entry_uses_ = &tape_.uses[entry.first_use];
    const Use* outputs = entry_uses_ + entry.inputs;
    if (entry.outputs == 1) [[likely]] {
      if (store_.has(outputs->slot)) {
        NDArray upstream = !entry.is_write      ? store_.take(*outputs)
                           : updates_in_place() ? store_.writable(*outputs)
                                                : store_.cut(*outputs);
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
      if (entry_uses_[i].saved != no_index) Internals::storage(tape_.saved[entry_uses_[i].saved].array) = {};
    }
  }

  void run_rule(const Entry& entry) {
    const char* needed = needed_.data() + entry.first_use;
    if (std::none_of(needed, needed + entry.inputs, [](char flag) { return flag != 0; })) return;
    const OpDef& op = *entry.op;
    const OpScope scope(op, Phase::backward);
    try {
      if (entry.tampered) {
        refuse(
            "its result was changed through a pointer, which a tape cannot follow; write with a(...) = b or a "
            "custom_op");
      }
      if (entry.holds_for_one_size && interceptors.records_free_sizes) {
        refuse(
            "it is part of a composite op, whose gradient cannot be recorded while a size is free; record the function "
            "with shape_of() for its sizes, and call Graph::gradients");
      }
      if (op.gradients == nullptr) refuse("it has no gradient rule");
      op.gradients(op, *this, entry.params.get());
    } catch (const Error& error) {
      if (error.op() == unnamed) throw Error(op.name, error.cause());
      fail(op.name, "its gradient failed: {}", error.what());
    }
  }

  const NDArray& saved_value(const Use& use, std::string_view what, int index) const {
    if (use.saved == no_index) refuse("its gradient rule reads {} {}, which it did not ask to save", what, index);
    const Saved& saved = tape_.saved[use.saved];
    if (saved.array.is_stale()) {
      refuse("its gradient needs {} {}, which {}; take the gradient before then", what, index,
             why_stale(storage(saved.array)));
    }
    if (saved.version != version_of(saved.array)) {
      refuse(
          "its gradient needs {} {}, which has since been changed where the tape could not see, such as on another "
          "thread",
          what, index);
    }
    return saved.array;
  }

  int num_inputs() const override { return entry_->inputs; }
  int num_outputs() const override { return entry_->outputs; }
  int num_intermediates() const override { return entry_->intermediates; }
  bool needs(int input) const override { return needed_[entry_->first_use + input] != 0; }
  const NDArray& input(int index) const override { return saved_value(entry_uses_[index], "input", index); }
  const NDArray& output(int index) const override {
    return saved_value(entry_uses_[entry_->inputs + index], "output", index);
  }
  Layout layout(int input) const override {
    Layout found = tape_.layouts.get(entry_uses_[input].layout);
    found.shape.set_free_sizes(entry_uses_[input].free);
    return found;
  }
  const NDArray& upstream(int output) const override { return upstream_[output]; }
  NDArray take_upstream() override {
    return updates_in_place() || owns_alone(*upstream_) ? std::move(*upstream_) : upstream_->copy();
  }
  void add(int input, NDArray gradient) override {
    if (!needs(input) || !gradient.defined()) return;
    const Use& use = entry_uses_[input];
    require_own_thread(use);
    if (input == 0 && updates_in_place()) return;
    if (interceptors.records_free_sizes) [[unlikely]] {
      gradient = sum_to_free_shape(std::move(gradient), layout(input).shape);
    } else if (!tape_.layouts.has_shape(use.layout, raw(gradient).shape)) [[unlikely]] {
      const Shape shape = layout(input).shape;
      if (!broadcasts_to(shape, gradient.shape())) {
        refuse("its gradient for input {} has shape {}, and that input has {}", input, gradient.shape(), shape);
      }
      gradient = sum_to_shape(gradient, shape);
    }
    if (const DType dtype = tape_.slots.at(use.slot).dtype; gradient.dtype() != dtype) [[unlikely]] {
      gradient = ops::in_dtype(is_complex(gradient.dtype()) && !is_complex(dtype) ? real(gradient) : gradient, dtype);
    }
    if (raw(gradient).size == 0) return;
    if (!interceptors.scoped) [[likely]]
      return store_.add(use, std::move(gradient));
    for_each_listener([&](Interceptor& interceptor) { interceptor.gave_gradient(*this, input, gradient); });
    store_.add(use, std::move(gradient));
    for_each_listener([](Interceptor& interceptor) { interceptor.added_gradient(); });
  }

  void add_sparse(int input, FunctionRef<void(const NDArray&)> add_in_place) override {
    if (!needs(input)) return;
    const Use& use = entry_uses_[input];
    require_own_thread(use);
    // Whoever watches rules is to be shown this one's gradient apart from the others.
    if (!use.broadcast && (!interceptors.scoped || interceptors.transforming || is_compiling()))
      return add_in_place(store_.writable(use));
    const NDArray gradient = zeros(layout(input).shape, tape_.slots.at(use.slot).dtype);
    add_in_place(gradient);
    add(input, gradient);
  }

  void add_gradients_of(ArraysFunction equivalent) override { detail::add_gradients_of(*this, equivalent); }

  /// The rule of such an entry works on the stored gradient, so that its cost is that of the elements it updated.
  bool updates_in_place() const noexcept { return entry_->is_write && entry_->op->updates_input; }
  void require_own_thread(const Use& use) const {
    if (!tape_.slots.at(use.slot).strayed) [[likely]]
      return;
    refuse(
        "an array of shape {} was computed from a watched one on another thread, where the tape could not see; compute "
        "it "
        "on the tape's thread, or with stop_gradient() if it is meant as a constant",
        tape_.layouts.get(use.layout).shape);
  }

  TapeState& tape_;
  bool consume_;
  PoolVector<Request> requests_;
  PoolVector<Use> targets_;
  GradientStore store_;
  /// For each use, whether its array depends on a source.
  PoolVector<char> needed_;

  const Entry* entry_ = nullptr;
  const Use* entry_uses_ = nullptr;
  NDArray* upstream_ = nullptr;
};

}  // namespace ndtape::detail
