#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/core/file_name.hpp"
#include "ndtape/core/name_pattern.hpp"
#include "ndtape/graph/describe.hpp"
#include "ndtape/graph/load_state.hpp"
#include "ndtape/graph/variable.hpp"

namespace ndtape {

class GraphFunction;

struct VariableOptions {
  /// Integer and boolean variables are never trainable.
  bool trainable = true;
};

struct GradientOptions {
  /// Any floating or complex variables, results included. By default the trainable ones, and the floating
  /// placeholders that have a value.
  std::vector<std::string> with_respect_to = {};
};

/// A handle to a graph of named variables. Copies of the handle, and its variables, share the graph and keep it alive.
/// Any number of threads may run a graph, and one may extend it meanwhile.
class Graph {
 public:
  /// While one lives, new names start with its name and a slash.
  class [[nodiscard]] Scope {
   public:
    ~Scope() {
      const std::lock_guard lock(data_->mutex);
      data_->scope = std::move(outer_);
    }

    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend Graph;
    Scope(std::shared_ptr<detail::GraphData> data, std::string_view name) : data_(std::move(data)) {
      if (name.empty()) detail::fail("Graph::scope", "the name is empty");
      const std::lock_guard lock(data_->mutex);
      outer_ = std::exchange(data_->scope, fmt::format("{}{}/", data_->scope, name));
    }

    std::shared_ptr<detail::GraphData> data_;
    std::string outer_;
  };

  Graph() : data_(std::make_shared<detail::GraphData>()) {}

  explicit Graph(std::shared_ptr<detail::GraphData> data) noexcept : data_(std::move(data)) {}
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  /// An input. A size of -1 is free, and `Shape::unknown()` leaves even the rank free. An empty name is generated.
  Variable placeholder(std::string_view name, const Shape& shape, DType dtype = DType::float32) {
    return detail::locked("Graph::placeholder", data(), [&] {
      return detail::variable_of(
          data(), detail::add_source(data(), detail::NodeKind::placeholder, full_name(name), {shape, dtype}, {}));
    });
  }

  /// A variable that starts as a copy of `value`.
  Variable variable(std::string_view name, const NDArray& value, const VariableOptions& options = {}) {
    return add_stored("Graph::variable", detail::NodeKind::variable, name, value, options.trainable);
  }

  /// A variable that starts as `initializer(shape, dtype)`, such as `init::xavier_uniform()` gives.
  template <class Initializer>
    requires std::is_invocable_r_v<NDArray, Initializer&, const Shape&, DType>
  Variable variable(std::string_view name, const Shape& shape, Initializer initializer, DType dtype = DType::float32,
                    const VariableOptions& options = {}) {
    return initialized_variable(name, shape, dtype, initializer(shape, dtype), options);
  }
  /// A copy of `value`. An ordinary array that an op combines with a variable becomes a constant too.
  Variable constant(std::string_view name, const NDArray& value) {
    return add_stored("Graph::constant", detail::NodeKind::constant, name, value, false);
  }

  /// Names a result. One that already has a name of your choosing keeps it, and gets this one as well.
  Variable name(std::string_view name, const NDArray& value) {
    return detail::locked("Graph::name", data(), [&] {
      const std::string wanted = full_name(name);
      detail::ValueId named = detail::value_of(data(), value);
      data().require_visible(named);
      if (data().values[named].name != wanted || data().values[named].generated) {
        data().require_free(wanted);
        if (!data().values[named].generated) named = detail::add_identity(data(), named, {});
        data().rename(named, wanted);
      }
      return detail::variable_of(data(), named);
    });
  }

  Scope scope(std::string_view name) { return {data_, name}; }

  /// A node that gives `value` and writes it to a variable. The write comes at the end of a run that needed the node.
  Variable assign(const Variable& variable, const NDArray& value) {
    return detail::locked("Graph::assign", data(), [&] {
      const detail::ValueId target = detail::value_of(data(), variable);
      return detail::variable_of(data(), detail::add_assign(data(), target, detail::value_of(data(), value)));
    });
  }

  /// `value`, as a result that also needs these others to be computed.
  Variable after(const std::vector<NDArray>& others, const NDArray& value) {
    return detail::locked("Graph::after", data(), [&] {
      detail::ValueIds needed = detail::values_of(data(), others);
      return detail::variable_of(data(),
                                 detail::add_identity(data(), detail::value_of(data(), value), std::move(needed)));
    });
  }

  /// The variable of this full name.
  Variable operator[](std::string_view name) const {
    return detail::locked("Graph", data(), [&] { return detail::variable_of(data(), data().find(name)); });
  }

  bool contains(std::string_view name) const {
    const std::lock_guard lock(data().mutex);
    return data().contains(name);
  }

  /// In the order of their making: every variable outside the bodies of control flow, and the placeholders.
  std::vector<Variable> variables() const {
    return listed([](detail::ValueId, const detail::Node&) { return true; });
  }

  std::vector<Variable> inputs() const {
    return listed([](detail::ValueId, const detail::Node& node) { return node.kind == detail::NodeKind::placeholder; });
  }

  /// Adds a variable to the outputs, as an importer does with those that a model declares.
  void mark_output(std::string_view name) {
    detail::locked("Graph::mark_output", data(), [&] { detail::add_output(data(), data().find_at_top(name)); });
  }

  /// The marked outputs in that order or, if there are none, the results that nothing uses.
  std::vector<Variable> outputs() const {
    const std::lock_guard lock(data().mutex);
    std::vector<Variable> marked;
    for (const detail::ValueId value : data().marked_outputs) marked.push_back(detail::variable_of(data(), value));
    if (!marked.empty()) return marked;
    std::vector<bool> used(data().values.size());
    for (const detail::Node& node : data().nodes) {
      if (!node.discarded)
        detail::for_each_use(data(), node, [&](detail::ValueId value) { detail::nth(used, value) = true; });
    }
    return listed([&](detail::ValueId value, const detail::Node& node) {
      return !node.is_source() && !detail::nth(used, value);
    });
  }

  /// The array of a variable, constant or placeholder. It is the graph's own, so writing to it changes the graph.
  NDArray get(std::string_view name) const {
    return detail::locked("Graph::get", data(), [&] {
      const detail::Node& node = data().node_of(data().find(name));
      if (!node.is_source() || !node.array.defined())
        detail::refuse("\"{}\" has no stored array; eval() computes a result", name);
      return node.array;
    });
  }

  /// Writes over a variable or a constant, or gives a placeholder the value that it has when it is not fed.
  void set(std::string_view name, const NDArray& value) {
    detail::locked("Graph::set", data(), [&] {
      const detail::GraphValue& target = data().values[data().find(name)];
      detail::Node& node = data().nodes[target.node];
      if (!node.is_source()) detail::refuse("\"{}\" is a result of {}; a feed can stand in for it", name, node.label());
      if (node.kind == detail::NodeKind::placeholder) {
        node.array = detail::kept_copy(detail::fitted(target, value), target.spec.dtype);
      } else {
        detail::without_recording([&] { node.array.assign(detail::fitted(target, value)); });
      }
    });
  }

  /// The arrays of the trainable variables, for an optimiser.
  std::vector<NDArray> parameters() const {
    const std::lock_guard lock(data().mutex);
    data().trainable_set.read();
    std::vector<NDArray> arrays;
    for (const detail::Node& node : data().nodes) {
      if (node.trainable && !detail::is_frozen(node.array)) arrays.push_back(node.array);
    }
    return arrays;
  }

  /// The trainable and the frozen variables by name. They are the graph's own arrays.
  NamedArrays state() const {
    const std::lock_guard lock(data().mutex);
    NamedArrays arrays;
    for (const detail::Node& node : data().nodes) {
      if (node.kind == detail::NodeKind::variable && !node.discarded)
        arrays.emplace(data().values[node.first_output].name, node.array);
    }
    return arrays;
  }
  /// Writes these values over those arrays, converting their precision. If any does not fit, nothing changes.
  LoadReport load_state(const NamedArrays& values, const LoadOptions& options = {}) {
    return detail::locked("Graph::load_state", data(),
                          [&] { return detail::restore(state(), values, {.strict = options.strict}); });
  }

  /// Makes variables frozen, also for an optimiser that has them already, or trainable again.
  /// In a name, `*` stands for any text, and a slash at the end for all in that scope.
  void freeze(const std::vector<std::string>& names) { set_trainable("Graph::freeze", names, false); }

  void unfreeze(const std::vector<std::string>& names) { set_trainable("Graph::unfreeze", names, true); }

  /// Computes these variables, and only what they need. A feed may stand in for any variable, not only a placeholder.
  /// A tape records the run, so it can differentiate by the feeds and by `parameters()`.
  NamedArrays run(const std::vector<std::string>& names, const NamedArrays& feeds = {}) const {
    constexpr std::string_view caller = "Graph::run";
    detail::Arrays arrays =
        detail::run_graph(caller, data(), find_all(caller, names), detail::fitted_feeds(caller, data(), feeds));
    NamedArrays results;
    for (std::size_t i = 0; i < names.size(); ++i) results.emplace(names[i], std::move(arrays[i]));
    return results;
  }

  /// What such a run does once its shapes repeat. Nothing is written or drawn.
  PlanReport explain(const std::vector<std::string>& names, const NamedArrays& feeds = {}) const {
    constexpr std::string_view caller = "Graph::explain";
    return detail::explain_graph(caller, data(), find_all(caller, names), detail::fitted_feeds(caller, data(), feeds));
  }
  /// A part of the graph as a function of arrays.
  GraphFunction function(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const;

  /// Adds a variable to those whose sum is the loss.
  void mark_loss(std::string_view name) {
    detail::locked("Graph::mark_loss", data(), [&] { detail::add_loss(data(), data().find_at_top(name)); });
  }

  std::vector<Variable> losses() const {
    const std::lock_guard lock(data().mutex);
    std::vector<Variable> found;
    for (const detail::ValueId value : data().losses) found.push_back(detail::variable_of(data(), value));
    return found;
  }

  /// The sum of all elements of the loss variables, as `minimize` wants it.
  NDArray loss(const NamedArrays& feeds = {}) const {
    constexpr std::string_view caller = "Graph::loss";
    NDArray total;
    for (const NDArray& term :
         detail::run_graph(caller, data(), marked_losses(caller), detail::fitted_feeds(caller, data(), feeds))) {
      total = total.defined() ? total + sum(term) : sum(term);
    }
    return total;
  }

  /// The gradients of the sum of a variable, by name.
  NamedArrays gradients(std::string_view of, const NamedArrays& feeds = {}, const GradientOptions& options = {}) const {
    constexpr std::string_view caller = "Graph::gradients";
    return detail::differentiate_graph(caller, data(), find_all(caller, {std::string(of)}),
                                       detail::fitted_feeds(caller, data(), feeds), options.with_respect_to);
  }

  /// The gradients of `loss`.
  NamedArrays loss_gradients(const NamedArrays& feeds = {}, const GradientOptions& options = {}) const {
    constexpr std::string_view caller = "Graph::loss_gradients";
    return detail::differentiate_graph(caller, data(), marked_losses(caller),
                                       detail::fitted_feeds(caller, data(), feeds), options.with_respect_to);
  }

  /// The same graph with arrays of its own.
  Graph clone() const& { return cloned(false); }
  /// The last handle to a graph gives its arrays up, so that they are never in memory twice, and is left empty.
  Graph clone() && {
    if (data_.use_count() > 1) return cloned(false);
    const Graph copy = cloned(true);
    *this = Graph();
    return copy;
  }

  /// Writes a .ndtape file. If the save fails, a file that was there stays as it was.
  void save(const detail::FileName& path) const;
  /// Reads a .ndtape file. Its custom ops must have been given to `register_op`.
  static Graph load(const detail::FileName& path);

  friend detail::GraphData& data_of(const Graph& graph) noexcept { return graph.data(); }

 private:
  Graph cloned(bool expiring) const {
    return detail::locked("Graph::clone", data(),
                          [&] { return Graph(std::make_shared<detail::GraphData>(data(), expiring)); });
  }

  Variable initialized_variable(std::string_view name, const Shape& shape, DType dtype, const NDArray& value,
                                const VariableOptions& options) {
    if (value.shape() != shape || value.dtype() != dtype) {
      detail::fail("Graph::variable", "the initializer of \"{}\" gave {} {}, not {} {}", name, value.dtype(),
                   value.shape(), dtype, shape);
    }
    return variable(name, value, options);
  }

  detail::GraphData& data() const noexcept {
    handle_.read();
    return *data_;
  }

  std::string full_name(std::string_view name) const {
    detail::GraphData& graph = data();
    return name.empty() ? "" : graph.scope + std::string(name);
  }

  Variable add_stored(std::string_view caller, detail::NodeKind kind, std::string_view name, const NDArray& value,
                      bool trainable) const {
    detail::GraphData& graph = data();
    return detail::locked(caller, graph, [&] {
      NDArray copy = detail::kept_copy(value, value.dtype());
      return detail::variable_of(graph,
                                 detail::add_source(graph, kind, full_name(name), value, std::move(copy), trainable));
    });
  }

  /// The values outside every block for which `keep(value, node)` holds.
  template <class Keep> std::vector<Variable> listed(const Keep& keep) const {
    detail::GraphData& graph = data();
    const std::lock_guard lock(graph.mutex);
    std::vector<Variable> found;
    for (detail::ValueId value = 0; value < std::ssize(graph.values); ++value) {
      const detail::Node& node = graph.node_of(value);
      if (!node.discarded && node.block == detail::top_block && keep(value, node))
        found.push_back(detail::variable_of(graph, value));
    }
    return found;
  }

  void set_trainable(std::string_view caller, const std::vector<std::string>& names, bool trainable) const {
    detail::GraphData& graph = data();
    detail::locked(caller, graph, [&] {
      std::vector<detail::Node*> chosen;
      for (const std::string& name : names) {
        const bool is_scope = name.ends_with('/');
        if (!is_scope && (name.find('*') == std::string::npos || graph.contains(name))) {
          const detail::Node& node = *chosen.emplace_back(&graph.node_of(graph.find(name)));
          if (node.kind != detail::NodeKind::variable) detail::refuse("\"{}\" was not made by Graph::variable", name);
          continue;
        }
        const std::size_t before = chosen.size();
        const std::string pattern = is_scope ? name + '*' : name;
        for (detail::Node& node : graph.nodes) {
          if (node.kind == detail::NodeKind::variable && !node.discarded &&
              detail::matches_pattern(graph.values[node.first_output].name, pattern))
            chosen.push_back(&node);
        }
        if (chosen.size() == before)
          detail::refuse("there is no variable {} \"{}\"", is_scope ? "in the scope" : "that matches", name);
      }
      // An optimiser learns of it from the array's storage.
      for (const detail::Node* node : trainable ? std::vector<detail::Node*>() : chosen) {
        const detail::ValueIds* sharing = graph.shared.find(node->array);
        for (const detail::ValueId other : sharing != nullptr ? *sharing : detail::ValueIds()) {
          if (graph.node_of(other).trainable && std::ranges::count(chosen, &graph.node_of(other)) == 0) {
            detail::refuse("\"{}\" and \"{}\" are parts of one array; freeze both",
                           graph.values[node->first_output].name, graph.values[other].name);
          }
        }
      }
      if (detail::is_compiling()) detail::interceptors.guards->changed_setting();
      for (detail::Node* node : chosen) {
        node->trainable = trainable && detail::is_inexact(node->array.dtype());
        node->froze_array = detail::storage(node->array).frozen = !trainable;
      }
      graph.trainable_set.change();
    });
  }

  detail::ValueIds find_all(std::string_view caller, const std::vector<std::string>& names) const {
    detail::GraphData& graph = data();
    return detail::locked(caller, graph, [&] {
      detail::ValueIds values;
      for (const std::string& name : names) values.push_back(graph.find_at_top(name));
      return values;
    });
  }

  detail::ValueIds marked_losses(std::string_view caller) const {
    detail::GraphData& graph = data();
    const std::lock_guard lock(graph.mutex);
    if (graph.losses.empty()) detail::fail(caller, "the graph has no loss; name one with mark_loss()");
    return graph.losses;
  }

  std::shared_ptr<detail::GraphData> data_;
  detail::Dependency handle_;
};

/// What `Graph::function` gives. Call one with a single output like a function; `run` gives any number of outputs.
class GraphFunction {
 public:
  template <class... Inputs>
    requires(std::is_base_of_v<NDArray, Inputs> && ...)
  NDArray operator()(const Inputs&... inputs) const {
    return run_one({inputs...});
  }
  std::vector<NDArray> run(const std::vector<NDArray>& inputs) const {
    constexpr std::string_view caller = "GraphFunction";
    if (inputs.size() != inputs_.size())
      detail::fail(caller, "it takes {} arrays, not {}", inputs_.size(), inputs.size());
    detail::GraphData& graph = data_of(graph_);
    detail::Feeds feeds;
    detail::locked(caller, graph, [&] {
      for (std::size_t i = 0; i < inputs.size(); ++i)
        feeds.emplace(inputs_[i], detail::fitted(graph.values[inputs_[i]], inputs[i]));
    });
    return detail::run_graph(caller, graph, outputs_, feeds);
  }

 private:
  friend Graph;
  GraphFunction(const Graph& graph, std::vector<int> inputs, std::vector<int> outputs)
      : graph_(graph), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  NDArray run_one(const std::vector<NDArray>& inputs) const {
    if (outputs_.size() != 1)
      detail::fail("GraphFunction", "it has {} outputs; call run() to get them", outputs_.size());
    return std::move(run(inputs)[0]);
  }

  Graph graph_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
};

inline GraphFunction Graph::function(const std::vector<std::string>& inputs,
                                     const std::vector<std::string>& outputs) const {
  constexpr std::string_view caller = "Graph::function";
  std::vector<std::string> sorted = inputs;
  std::sort(sorted.begin(), sorted.end());
  if (const auto twice = std::adjacent_find(sorted.begin(), sorted.end()); twice != sorted.end())
    detail::fail(caller, "the input \"{}\" is listed twice", *twice);
  return {*this, find_all(caller, inputs), find_all(caller, outputs)};
}

/// A table of the variables, with each one's op, inputs, shape, dtype and number of parameters.
inline std::string to_string(const Graph& graph) { return detail::graph_as_table(data_of(graph)); }
inline std::ostream& operator<<(std::ostream& stream, const Graph& graph) { return stream << to_string(graph); }

/// The graph in Graphviz's DOT language.
inline std::string to_dot(const Graph& graph) { return detail::graph_as_dot(data_of(graph)); }

}  // namespace ndtape

template <> struct fmt::formatter<ndtape::Graph> : ndtape::detail::ToStringFormatter {};
