#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/core/file_name.hpp"
#include "ndtape/graph/variable.hpp"

namespace ndtape {
namespace detail {
class GraphData;
}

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
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend Graph;
    Scope(std::shared_ptr<detail::GraphData> data, std::string_view name);
    std::shared_ptr<detail::GraphData> data_;
    std::string outer_;
  };

  Graph();
  explicit Graph(std::shared_ptr<detail::GraphData> data) noexcept : data_(std::move(data)) {}
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  /// An input. A size of -1 is free, and `Shape::unknown()` leaves even the rank free. An empty name is generated.
  Variable placeholder(std::string_view name, const Shape& shape, DType dtype = DType::float32);
  /// A variable that starts as a copy of `value`.
  Variable variable(std::string_view name, const NDArray& value, const VariableOptions& options = {});
  /// A variable that starts as `initializer(shape, dtype)`, such as `init::xavier_uniform()` gives.
  template <class Initializer>
    requires std::is_invocable_r_v<NDArray, Initializer&, const Shape&, DType>
  Variable variable(std::string_view name, const Shape& shape, Initializer initializer, DType dtype = DType::float32,
                    const VariableOptions& options = {}) {
    return initialized_variable(name, shape, dtype, initializer(shape, dtype), options);
  }
  /// A copy of `value`. An ordinary array that an op combines with a variable becomes a constant too.
  Variable constant(std::string_view name, const NDArray& value);

  /// Names a result. One that already has a name of your choosing keeps it, and gets this one as well.
  Variable name(std::string_view name, const NDArray& value);
  Scope scope(std::string_view name);

  /// A node that gives `value` and writes it to a variable. The write comes at the end of a run that needed the node.
  Variable assign(const Variable& variable, const NDArray& value);
  /// `value`, as a result that also needs these others to be computed.
  Variable after(const std::vector<NDArray>& others, const NDArray& value);

  /// The variable of this full name.
  Variable operator[](std::string_view name) const;
  bool contains(std::string_view name) const;
  /// In the order of their making: every variable outside the bodies of control flow, and the placeholders.
  std::vector<Variable> variables() const;
  std::vector<Variable> inputs() const;
  /// Adds a variable to the outputs, as an importer does with those that a model declares.
  void mark_output(std::string_view name);
  /// The marked outputs in that order or, if there are none, the results that nothing uses.
  std::vector<Variable> outputs() const;

  /// The array of a variable, constant or placeholder. It is the graph's own, so writing to it changes the graph.
  NDArray get(std::string_view name) const;
  /// Writes over a variable or a constant, or gives a placeholder the value that it has when it is not fed.
  void set(std::string_view name, const NDArray& value);
  /// The arrays of the trainable variables, for an optimiser.
  std::vector<NDArray> parameters() const;
  /// Makes variables frozen, or trainable again. A name that ends in a slash stands for all in that scope.
  void freeze(const std::vector<std::string>& names);
  void unfreeze(const std::vector<std::string>& names);

  /// Computes these variables, and only what they need. A feed may stand in for any variable, not only a placeholder.
  /// A tape records the run, so it can differentiate by the feeds and by `parameters()`.
  NamedArrays run(const std::vector<std::string>& names, const NamedArrays& feeds = {}) const;
  /// A part of the graph as a function of arrays.
  GraphFunction function(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const;

  /// Adds a variable to those whose sum is the loss.
  void mark_loss(std::string_view name);
  std::vector<Variable> losses() const;
  /// The sum of all elements of the loss variables, as `minimize` wants it.
  NDArray loss(const NamedArrays& feeds = {}) const;

  /// The gradients of the sum of a variable, by name.
  NamedArrays gradients(std::string_view of, const NamedArrays& feeds = {}, const GradientOptions& options = {}) const;
  /// The gradients of `loss`.
  NamedArrays loss_gradients(const NamedArrays& feeds = {}, const GradientOptions& options = {}) const;

  /// The same graph with arrays of its own.
  Graph clone() const;

  /// Writes a .ndtape file. If the save fails, a file that was there stays as it was.
  void save(const detail::FileName& path) const;
  /// Reads a .ndtape file. Its custom ops must have been given to `register_op`.
  static Graph load(const detail::FileName& path);

  friend detail::GraphData& data_of(const Graph& graph) noexcept { return *graph.data_; }

 private:
  Variable initialized_variable(std::string_view name, const Shape& shape, DType dtype, const NDArray& value,
                                const VariableOptions& options);

  std::shared_ptr<detail::GraphData> data_;
};

/// What `Graph::function` gives. Call one with a single output like a function; `run` gives any number of outputs.
class GraphFunction {
 public:
  template <class... Inputs>
    requires(std::is_base_of_v<NDArray, Inputs> && ...)
  NDArray operator()(const Inputs&... inputs) const {
    return run_one({inputs...});
  }
  std::vector<NDArray> run(const std::vector<NDArray>& inputs) const;

 private:
  friend Graph;
  GraphFunction(const Graph& graph, std::vector<int> inputs, std::vector<int> outputs)
      : graph_(graph), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  NDArray run_one(const std::vector<NDArray>& inputs) const;

  Graph graph_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
};

/// A table of the variables, with each one's op, inputs, shape, dtype and number of parameters.
std::string to_string(const Graph& graph);
std::ostream& operator<<(std::ostream& stream, const Graph& graph);

/// The graph in Graphviz's DOT language.
std::string to_dot(const Graph& graph);

}  // namespace ndtape

template <> struct fmt::formatter<ndtape::Graph> : ndtape::detail::ToStringFormatter {};
