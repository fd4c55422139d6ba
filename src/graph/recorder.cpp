// Like a tape, a recorder knows arrays by their storage. The first array that it meets in a storage is a root, and
// every view of it remembers the op that made it. A write through a view gives the root a new value, from which the
// other views are made again when they are next used.

#include "ndtape/graph/recorder.hpp"

#include <algorithm>

#include "graph/build.hpp"
#include "graph/plan.hpp"
#include "graph/symbols.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/sizes.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape {
namespace detail {

class Transcript final : public Interceptor {
 public:
  Transcript() : Interceptor(true) {
    for_each_interceptor([](Interceptor& other) {
      if (dynamic_cast<Transcript*>(&other) != nullptr) fail("Recorder", "this thread is already recording");
    });
    attach();
  }

  void declare(const NDArray& x, const Variable& variable) { add_root(x, variable); }

  void check_new(const NDArray& x) const {
    require_data(unnamed, x);
    const auto [first, last] = roots_.equal_range(storage(x).id);
    const Extent extent = extent_of(raw(x));
    for (auto root = first; root != last; ++root) {
      const Extent other = extent_of(root->second->layout);
      if (extent.begin < other.end && other.begin < extent.end)
        refuse("the array shares memory with one that is already recorded; copy() it first");
    }
  }

  /// The variable for the present value of `x`, or `x` itself for a constant.
  NDArray present(const NDArray& x) {
    const Unobserved unobserved;
    if (!follows(x)) return x;
    if (View* view = known_view(x)) return value_of(*view);
    const auto [root, positions] = locate(x);
    return root == nullptr ? x : take(flatten(root->value), positions, 0);
  }

  bool follows(const NDArray& x) const override { return roots_.contains(storage(x).id); }
  void entered(const OpDef& op, Phase phase) override {
    in_composite_.push_back(in_composite() || (phase == Phase::forward && op.form == OpDef::Form::composite));
  }
  void left() noexcept override { in_composite_.pop_back(); }

  // A composite op is one node, which reads its values afresh at each run.
  void before_read(const NDArray& x) override {
    if (!in_composite() && follows(x) && symbol_of(present(x)) != nullptr) {
      fail("Recorder",
           "the program reads an array of shape {} that depends on an input, so the graph would freeze what it does "
           "with that value; use where(), or cond() on a Graph's variables",
           x.shape());
    }
  }

  void copied(const NDArray& original, const NDArray& copy) override {
    if (follows(original)) add_root(copy, present(original));
  }

  void ran(const Call& call) override {
    if (abandoned()) return mute();
    const OpDef& op = call.op;
    const bool draws = op.custom == nullptr && op.name.starts_with("random_") && !follows(call.inputs[0]);
    bool followed = draws || (call.in_place && follows(call.outputs[0]));
    for (int i = 0; i < call.inputs.size(); ++i) followed = followed || follows(call.inputs[i]);
    if (!followed) return;

    const Unobserved unobserved;
    const std::lock_guard lock(data().mutex);
    if (call.in_place && !draws) return write(call.outputs[0], present(call.inputs[0]));
    std::vector<NodeInput> inputs;
    for (int i = 0; i < call.inputs.size(); ++i)
      inputs.push_back(draws && i == 0 ? add_random_state(data()) : input_for(present(call.inputs[i])));
    const std::span outputs = call.outputs.first(call.outputs.size() - call.intermediates);
    std::vector<ArraySpec> known;
    for (const NDArray& y : outputs) known.emplace_back(Shape::unknown(), y.dtype());
    const ValueId first = add_op(data(), op, inputs, call.params, known);
    if (call.in_place) return write(outputs[0], variable_of(data(), first));

    View* parent = op.form == OpDef::Form::custom || draws ? nullptr : known_view(call.inputs[0]);
    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      NDArray& y = call.outputs[i];
      const NDArray value = i < std::ssize(outputs) ? variable_of(data(), first + i) : NDArray();
      if (!shares_storage(y, call.inputs[0])) {
        roots_.erase(storage(y).id);
        add_root(y, value);
      } else if (parent != nullptr) {
        tag(y, views_.emplace_back(
                   View{storage(y).id, raw(y), value, parent->root, parent, first + i, parent->root->writes}));
      }
    }
  }

  /// Drops what no output needs.
  Graph finish() {
    detach();
    const std::lock_guard lock(data().mutex);
    const std::vector<NodeId> needed = needed_nodes(data(), outputs, {});
    for (NodeId node = 0; node < std::ssize(data().nodes); ++node) {
      const bool declared = data().nodes[node].kind < NodeKind::constant;
      if (!declared && !std::binary_search(needed.begin(), needed.end(), node)) data().discard(node);
    }
    return graph;
  }

  Graph graph;
  ValueIds outputs;

 private:
  struct View {
    std::uint64_t storage_id;
    Layout layout;
    /// Undefined for what a custom op saved, which its node does not give.
    NDArray value;
    View* root = nullptr;
    View* parent = nullptr;
    /// The output that first made it from its parent.
    ValueId made_by = no_id;
    /// For a root, how often it has been written to; for a view, that count when `value` was made.
    std::int64_t writes = 0;
  };

  GraphData& data() const { return data_of(graph); }
  bool in_composite() const { return !in_composite_.empty() && in_composite_.back(); }

  View& add_root(const NDArray& x, const NDArray& value) {
    View& root = views_.emplace_back(View{storage(x).id, raw(x), value});
    roots_.emplace(root.storage_id, root.root = &root);
    return root;
  }

  // With a batch of one, x and x(range(0, 1)) have the same layout and differ at other sizes. The handle says which it
  // is.
  void tag(NDArray& x, View& view) {
    static thread_local std::uint32_t last_tag = 0;
    tagged_[Internals::raw(x).tag = ++last_tag] = &view;
  }

  View* known_view(const NDArray& x) const {
    const auto is_x = [&](const View* view) { return view->storage_id == storage(x).id && view->layout == raw(x); };
    const auto [first, last] = roots_.equal_range(storage(x).id);
    if (const auto found = tagged_.find(raw(x).tag);
        found != tagged_.end() && is_x(found->second) &&
        std::any_of(first, last, [&](const auto& root) { return root.second == found->second->root; })) {
      return found->second;
    }
    const auto root = std::find_if(first, last, [&](const auto& entry) { return is_x(entry.second); });
    return root != last ? root->second : nullptr;
  }

  /// The op that made a view, on another array in its parent's place.
  NDArray replay(const View& view, const NDArray& parent) const {
    const Node& node = data().node_of(view.made_by);
    std::vector<NodeInput> inputs = node.inputs;
    inputs[0] = detail::value_of(data(), parent);
    return variable_of(data(), add_op(data(), *node.op, inputs, node.params->get()) + view.made_by - node.first_output);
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
    const auto [first, last] = roots_.equal_range(storage(x).id);
    for (auto entry = first; entry != last; ++entry) {
      View& root = *entry->second;
      const NDArray map = full({whole_storage(x).size()}, -1, DType::int64);
      if (!is_broadcast(root.layout))
        restrided(map, root.layout).assign(reshape(arange(element_count(root.layout.shape)), root.layout.shape));
      const NDArray positions = restrided(map, raw(x)).copy();
      if (!is_broadcast(root.layout) && all(positions < 0)) continue;
      if (any(positions < 0) || !is_concrete(value_of(root).shape())) {
        refuse("a view of shape {} was not made from a recorded array while recording, so it cannot be traced to one",
               x.shape());
      }
      return {&root, positions};
    }
    return {};
  }

  void write(const NDArray& target, const NDArray& source) {
    View* view = known_view(target);
    NDArray positions;
    if (view == nullptr) std::tie(view, positions) = locate(target);
    if (view == nullptr) {
      // An array that was a constant until now. What it holds outside the target stays so.
      if (follows(target))
        refuse("the array that is written to shares its memory with a recorded one that does not hold it");
      const NDArray whole = whole_storage(target).size() == target.size() ? target : whole_storage(target);
      add_root(whole, variable_of(data(), detail::value_of(data(), whole)));
      return write(target, source);
    }
    View& root = *view->root;
    if (view == &root && !positions.defined() && symbol_of(source) != nullptr && source.shape() == root.value.shape()) {
      root.value = source;
    } else {
      if (!positions.defined()) positions = apply<ops::Positions>(value_of(root));
      for (const View* step : lineage(*view, [](const View&) { return false; })) positions = replay(*step, positions);
      root.value = apply<ops::Overwrite>(root.value, source, positions);
    }
    ++root.writes;
  }

  /// The door has made arrays of C++ numbers. They go back to being numbers, so that the graph stays small.
  NodeInput input_for(const NDArray& x) const {
    if (symbol_of(x) != nullptr || x.rank() > 0) return detail::value_of(data(), x);
    Scalar number;
    visit_dtype(x.dtype(), [&]<class T>(T) { number = x.item<T>(); });
    return NodeInput(number);
  }

  std::deque<View> views_;
  std::unordered_multimap<std::uint64_t, View*> roots_;
  std::unordered_map<std::uint32_t, View*> tagged_;
  std::vector<bool> in_composite_;
};

}  // namespace detail

Recorder::Recorder() : transcript_(std::make_unique<detail::Transcript>()) {}

Recorder::~Recorder() {
  if (transcript_ != nullptr) transcript_.release()->dispose();
}

detail::Transcript& Recorder::transcript(std::string_view caller) const {
  if (transcript_ == nullptr) detail::fail(caller, "finish() has ended this recording");
  if (!transcript_->at_home()) detail::fail(caller, "a recorder belongs to the thread that made it");
  return *transcript_;
}

void Recorder::input(std::string_view name, const NDArray& x) { input(name, x, x.shape()); }

void Recorder::input(std::string_view name, const NDArray& x, const Shape& shape) {
  detail::Transcript& record = transcript("Recorder::input");
  detail::on_behalf_of("Recorder::input", [&] {
    record.check_new(x);
    if (!detail::shapes_agree(shape, x.shape())) detail::refuse("\"{}\" has shape {}, not {}", name, x.shape(), shape);
    record.declare(x, record.graph.placeholder(name, shape, x.dtype()));
  });
}

void Recorder::variable(std::string_view name, const NDArray& x, const VariableOptions& options) {
  detail::Transcript& record = transcript("Recorder::variable");
  detail::on_behalf_of("Recorder::variable", [&] {
    record.check_new(x);
    record.declare(x, record.graph.variable(name, x, options));
  });
}

void Recorder::output(std::string_view name, const NDArray& y) {
  detail::Transcript& record = transcript("Recorder::output");
  detail::on_behalf_of("Recorder::output", [&] {
    detail::require_data(detail::unnamed, y);
    record.outputs.push_back(detail::graph_symbol(record.graph.name(name, record.present(y)))->value);
  });
}

Graph Recorder::finish() {
  Graph graph = transcript("Recorder::finish").finish();
  transcript_.reset();
  return graph;
}

}  // namespace ndtape
