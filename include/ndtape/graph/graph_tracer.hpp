#pragma once

// The tracer's target for a recorder. The first array that it meets in a storage is a root, and every view of it
// remembers the op that made it. A write through a view gives the root a new value, from which the other views are made
// again when they are next used.

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ndtape/graph/graph.hpp"
#include "ndtape/graph/tracer.hpp"

namespace ndtape::detail {

class GraphTracer : public Tracer {
 public:
  GraphTracer() : Tracer(true) {
    for_each_interceptor([](Interceptor& other) {
      if (dynamic_cast<GraphTracer*>(&other) != nullptr && !other.abandoned())
        fail("Recorder", "this thread is already recording");
    });
    // A plan would keep the constants of this one recording.
    if (is_compiling()) interceptors.guards->changed_setting();
    marked_shapes().clear();
    data().shares_parameters = false;
    attach();
  }
  ~GraphTracer() override { interceptors.records_free_sizes = false; }

  /// Makes `x` stand for the variable that `make` gives.
  virtual void declare(const NDArray& x, FunctionRef<Variable()> make) {
    require_data(unnamed, x);
    const Extent extent = extent_of(raw(x));
    for (const View* root : roots_of(x)) {
      const Extent other = extent_of(root->layout);
      if (extent.begin < other.end && other.begin < extent.end)
        refuse("the array shares memory with one that is already recorded; copy() it first");
    }
    const Variable variable = make();
    interceptors.records_free_sizes |= !is_concrete(variable.shape());
    add_root(x, variable);
    claim(storage(x));
  }

  virtual void add_output(std::string_view name, const NDArray& y) {
    require_data(unnamed, y);
    if (has_strayed(storage(y))) lost_to_another_thread();
    const HandlingFreeSizes handling;
    const Unobserved unobserved;
    outputs_.push_back(graph_symbol(graph.name(name, present(y)))->value);
  }

  /// Drops what no output needs.
  virtual Graph finish() {
    detach();
    const std::lock_guard lock(data().mutex);
    const std::vector<NodeId> needed = needed_nodes(data(), outputs_, {});
    for (NodeId node = 0; node < std::ssize(data().nodes); ++node) {
      const bool declared = data().nodes[node].kind < NodeKind::constant;
      if (!declared && !std::binary_search(needed.begin(), needed.end(), node)) data().discard(node);
    }
    data().shares_parameters = true;
    return graph;
  }

  Graph graph;

 private:
  struct View {
    Layout layout;
    /// Undefined for what a custom op saved, which its node does not give.
    NDArray value;
    /// Null where no size is free.
    const Shape* marked = nullptr;
    View* root = nullptr;
    View* parent = nullptr;
    /// The call that first made it from its parent, and which of its outputs it is.
    const OpDef* op = nullptr;
    OwnedParams params = {};
    std::vector<NodeInput> inputs = {};
    int output = 0;
    /// For a root, how often it has been written to; for a view, that count when `value` was made.
    std::int64_t writes = 0;
    /// For a root that has been written to in part: its value as one axis, and each element's position on that.
    NDArray flat = {}, positions = {};
  };

  /// `shape()` gives references to these, which have to outlast the recording.
  static std::deque<Shape>& marked_shapes() {
    static thread_local std::deque<Shape> shapes;
    return shapes;
  }

  GraphData& data() const { return data_of(graph); }
  std::span<View* const> roots_of(const NDArray& x) const {
    const std::vector<View*>* roots = roots_.find(x);
    return roots != nullptr ? std::span(*roots) : std::span<View* const>();
  }
  bool in_composite() const {
    return std::ranges::any_of(scopes(), [](const Scope& scope) {
      return scope.phase == Phase::forward && scope.op->form == OpDef::Form::composite;
    });
  }

  bool follows(const NDArray& x) const override { return roots_.contains(x); }
  bool varies(const NDArray& x) override { return follows(x); }
  void entered(const OpDef& op, Phase phase) override {
    Tracer::entered(op, phase);
    interceptors.in_recorded_composite = in_composite();
  }
  void left() noexcept override {
    Tracer::left();
    interceptors.in_recorded_composite = in_composite();
  }
  const Shape* marked_shape(const NDArray& x) override {
    const View* view = abandoned() ? nullptr : known_view(x);
    return view != nullptr ? view->marked : nullptr;
  }

  // A composite op is one node, which reads its values afresh at each run.
  void read(const NDArray& x, Reader) override {
    const HandlingFreeSizes handling;
    const Unobserved unobserved;
    if ((in_composite() && !interceptors.transforming) || symbol_of(present(x)) == nullptr) return;
    fail("Recorder",
         "the program reads an array of shape {} that depends on an input, so the graph would freeze what it does "
         "with that value; use where(), or cond() on a Graph's variables",
         x.shape());
  }

  void lost_to_another_thread() override {
    fail("Recorder", "an array was computed from an input on another thread, where the recorder could not see");
  }

  void ran_on_constants(const Call& call) override {
    if (interceptors.records_free_sizes && free_shape_among(call.op, call.params)) add(call);
  }

  void add(const Call& call) override {
    const OpDef& op = call.op;
    const HandlingFreeSizes handling;
    const Unobserved unobserved;
    const std::lock_guard lock(data().mutex);
    if (op.traits.advances_state) {
      const NDArray& y = call.outputs[0];
      Arrays states;
      for (std::int64_t i = 0; i < y.size(); i += 2) states.push_back(variable_of(data(), add_random_state(data())));
      if (!states.empty()) add_root(y, y.rank() == 1 ? states[0] : reshape(stack(states), y.shape()));
      return;
    }
    if (call.in_place) return write(call.outputs[0], present(call.inputs[0]));
    std::vector<NodeInput> inputs;
    for (int i = 0; i < call.inputs.size(); ++i)
      inputs.push_back(input_for(present(call.inputs[i]), op.form == OpDef::Form::view));
    const int outputs = static_cast<int>(call.outputs.size()) - call.intermediates;
    std::vector<ArraySpec> known;
    for (int i = 0; i < outputs; ++i) known.emplace_back(Shape::unknown(), nth(call.outputs, i).dtype());
    const ValueId first = add_call(data(), op, inputs, call.params, known);

    // Sizes that are unknown only for want of a custom op's shape rule do not vary unless something else does.
    const auto is_sized = [&](const NodeInput& x) {
      return x.value == no_id || is_concrete(data().spec(x.value).shape);
    };
    if (op.custom == nullptr && std::ranges::all_of(inputs, is_sized)) {
      for (int i = 0; i < outputs; ++i) interceptors.records_free_sizes |= !is_sized(first + i);
    }

    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      NDArray& y = nth(call.outputs, i);
      const NDArray value = i < outputs ? variable_of(data(), first + i) : NDArray();
      const bool is_view = call.inputs.size() > 0 && shares_storage(y, call.inputs[0]);
      if (View* parent = is_view ? known_view(call.inputs[0]) : nullptr) {
        add_view(y, {raw(y),
                     value,
                     nullptr,
                     parent->root,
                     parent,
                     &op,
                     {*op.params, call.params},
                     inputs,
                     i,
                     parent->root->writes});
      } else if (!is_view) {
        roots_[y].clear();
        add_root(y, value);
      } else if (!follows(y) || !is_concrete(value.shape())) {
        // A constant has been given a free shape.
        add_view(y, {raw(y), value});
      }
    }
  }

  /// The variable for the present value of `x`, or `x` itself for a constant.
  NDArray present(const NDArray& x) {
    if (!follows(x)) return x;
    if (View* view = view_of(x)) return value_of(*view);
    const auto [root, positions] = locate(x);
    return root == nullptr ? x : take(flatten(root->value), positions, 0);
  }

  View& remember(const NDArray& x, View given) {
    View& view = views_.emplace_back(std::move(given));
    if (view.root == nullptr) view.root = &view;
    if (!interceptors.records_free_sizes || !view.value.defined() || raw(x).shape.empty()) return view;
    if (const FreeSizes free = free_sizes_of(data(), graph_symbol(view.value)->value)) {
      marked_shapes().emplace_back(raw(x).shape).set_free_sizes(free);
      view.marked = &marked_shapes().back();
      storage(x).has_free_sizes.store(true, std::memory_order_relaxed);
    }
    return view;
  }

  void add_root(const NDArray& x, const NDArray& value) {
    View& root = remember(x, {raw(x), value});
    roots_[x].push_back(&root);
  }

  // With a batch of one, x and x(range(0, 1)) have the same layout and differ at other sizes. The handle says which it
  // is.
  void add_view(NDArray& x, View view) {
    static thread_local std::uint32_t last_tag = 0;
    roots_[x];
    tagged_[Internals::raw(x).tag = ++last_tag] = {storage(x).id, &remember(x, std::move(view))};
  }

  View* known_view(const NDArray& x) const {
    const std::span<View* const> roots = roots_of(x);
    if (const auto found = tagged_.find(raw(x).tag); found != tagged_.end()) {
      const auto& [id, view] = found->second;
      if (id == storage(x).id && view->layout == raw(x) &&
          (view->parent == nullptr || std::ranges::count(roots, view->root) > 0))
        return view;
    }
    const auto root = std::ranges::find_if(roots, [&](const View* view) { return view->layout == raw(x); });
    if (root != roots.end()) return *root;
    View* const* reshaped = reshaped_.find(x);
    return reshaped != nullptr && std::ranges::count(roots, (*reshaped)->root) > 0 ? *reshaped : nullptr;
  }

  /// Also for all of a root in another shape, as a constant is once a part of it has been written to.
  View* view_of(const NDArray& x) {
    if (View* view = known_view(x); view != nullptr || !x.is_contiguous()) return view;
    for (View* root : roots_of(x)) {
      const Layout& all = root->layout;
      if (root->marked != nullptr || !is_c_contiguous(all) || all.offset != raw(x).offset ||
          element_count(all.shape) != x.size())
        continue;
      const OpDef& op = op_of<ops::Reshape>();
      const ops::Reshape::Params params{x.shape()};
      return reshaped_[x] = &views_.emplace_back(
                 View{raw(x), {}, nullptr, root, root, &op, {*op.params, &params}, {no_id}, 0, -1});
    }
    return nullptr;
  }

  /// The op that made a view, on another array in its parent's place.
  NDArray replay(const View& view, const NDArray& parent) const {
    std::vector<NodeInput> inputs = view.inputs;
    inputs[0] = detail::value_of(data(), parent);
    return variable_of(data(), add_call(data(), *view.op, inputs, view.params.get()) + view.output);
  }

  /// The views between a root and `view`, the root's child first.
  template <class Stop> static std::vector<View*> lineage(View& view, const Stop& stop) {
    std::vector<View*> line;
    for (View* next = &view; next->parent != nullptr && !stop(*next); next = next->parent) line.push_back(next);
    std::reverse(line.begin(), line.end());
    return line;
  }

  NDArray value_of(View& view) const {
    if (!view.root->value.defined()) refuse("an array that a custom op saved for its backward cannot be recorded");
    for (View* stale : lineage(view, [](const View& v) { return v.writes == v.root->writes; })) {
      stale->value = replay(*stale, stale->parent->value);
      stale->writes = view.root->writes;
    }
    return view.value;
  }

  /// For a view that was not seen being made: the root that holds it, if any does, and its positions there.
  std::pair<View*, NDArray> locate(const NDArray& x) const {
    for (View* root : roots_of(x)) {
      const Overlap overlap = overlap_of(raw(x), root->layout);
      if (!overlap.any) continue;
      if (!overlap.all || !is_concrete(value_of(*root).shape())) {
        refuse("a view of shape {} was not made from a recorded array while recording, so it cannot be traced to one",
               x.shape());
      }
      return {root, overlap.positions};
    }
    return {};
  }

  void write(const NDArray& target, const NDArray& source) {
    if (raw(target).size == 0 && !interceptors.records_free_sizes) return;
    View* view = view_of(target);
    NDArray positions;
    if (view == nullptr) std::tie(view, positions) = locate(target);
    if (view == nullptr) {
      // An array that was a constant until now. What it holds outside the target stays so.
      if (follows(target))
        refuse("the array that is written to shares its memory with a recorded one that does not hold it");
      const NDArray whole = whole_storage(target).size() == target.size() ? target : whole_storage(target);
      add_root(whole, variable_of(data(), detail::value_of(data(), whole)));
      claim(storage(target));
      return write(target, source);
    }
    View& root = *view->root;
    const Shape shape = root.value.shape();
    ++root.writes;
    // Two free sizes may differ, and the source be broadcast.
    if (view == &root && !positions.defined() && symbol_of(source) != nullptr && is_concrete(shape) &&
        source.shape() == shape) {
      root.value = source;
      root.flat = NDArray();
      return;
    }
    if (!root.positions.defined()) root.positions = apply<ops::Positions>(root.value);
    if (!positions.defined()) positions = root.positions;
    for (const View* step : lineage(*view, [](const View&) { return false; })) positions = replay(*step, positions);
    if (shape.rank() < 0 || std::ranges::count(shape, unknown_size) > 1 || std::ranges::count(shape, 0) > 0) {
      root.value = apply<ops::Overwrite>(root.value, source, positions);
      return;
    }
    // A run makes a series of these in one array, each at the cost of its own elements.
    root.flat = ops::put_at(root.flat.defined() ? root.flat : flatten(root.value), source, {&positions, 1}, {});
    root.value = reshape(root.flat, shape);
  }

  /// Dispatch has made arrays of C++ numbers. They go back to being numbers, so that the graph stays small.
  NodeInput input_for(const NDArray& x, bool must_be_array) const {
    if (must_be_array || symbol_of(x) != nullptr || x.rank() > 0) return detail::value_of(data(), x);
    return NodeInput(Internals::only_element(x));
  }

  std::deque<View> views_;
  ValueTable<std::vector<View*>> roots_;
  std::unordered_map<std::uint32_t, std::pair<std::uint64_t, View*>> tagged_;
  ValueTable<View*, Identity::region> reshaped_;
  ValueIds outputs_;
};

/// All else that a recorder calls is virtual, and so is compiled with this.
template <class = CompiledOnce> GraphTracer* start_recording() { return new GraphTracer; }
extern template GraphTracer* start_recording<>();

}  // namespace ndtape::detail
