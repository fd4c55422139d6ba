#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ndtape/graph/run.hpp"
#include "ndtape/graph/symbols.hpp"

namespace ndtape {

/// Where a graph's variable gets its value.
enum class Role : std::uint8_t {
  /// From a feed, or an array given to `Graph::set`.
  placeholder,
  /// From an array in the graph that training changes.
  trainable,
  /// From an array in the graph that training leaves alone.
  frozen,
  constant,
  /// From an op or from control flow.
  result,
};

/// A named value of a graph: an array with a dtype, a shape in which -1 is a free dimension, and no elements.
/// Any op on one adds a node to its graph, and gives an NDArray that converts back to a Variable.
class Variable : public NDArray {
 public:
  Variable() noexcept = default;
  /// Throws unless the array belongs to a graph.
  Variable(const NDArray& array) : NDArray(array) { symbol_behind(); }

  std::string name() const { return symbol_behind().name(); }

  Role role() const {
    const detail::GraphSymbol& symbol = symbol_behind();
    const std::lock_guard lock(symbol.graph->mutex);
    const detail::Node& node = symbol.graph->node_of(symbol.value);
    if (node.kind == detail::NodeKind::variable) return node.trainable ? Role::trainable : Role::frozen;
    return node.kind == detail::NodeKind::placeholder ? Role::placeholder
           : node.kind == detail::NodeKind::constant  ? Role::constant
                                                      : Role::result;
  }

  /// The name of the op that gives it, or else a word such as "placeholder" or "while_loop".
  std::string op() const {
    const detail::GraphSymbol& symbol = symbol_behind();
    const std::lock_guard lock(symbol.graph->mutex);
    return std::string(symbol.graph->node_of(symbol.value).label());
  }

  /// The variables that its node takes.
  std::vector<Variable> inputs() const {
    const detail::GraphSymbol& symbol = symbol_behind();
    const std::lock_guard lock(symbol.graph->mutex);
    std::vector<Variable> found;
    for (const detail::NodeInput& input : symbol.graph->node_of(symbol.value).inputs) {
      if (input.value != detail::no_id) found.push_back(detail::variable_of(*symbol.graph, input.value));
    }
    return found;
  }

  /// Runs as much of the graph as this value needs.
  NDArray eval(const NamedArrays& feeds = {}) const {
    const detail::GraphSymbol& symbol = symbol_behind();
    detail::GraphData& graph = *symbol.graph;
    detail::locked("eval", graph, [&] {
      graph.require_visible(symbol.value);
      graph.find_at_top(graph.values[symbol.value].name);
    });
    return std::move(detail::run_graph("eval", graph, {symbol.value}, detail::fitted_feeds("eval", graph, feeds))[0]);
  }

 private:
  const detail::GraphSymbol& symbol_behind() const {
    detail::Internals::binding(*this).read();
    const detail::GraphSymbol* symbol = detail::graph_symbol(*this);
    if (symbol == nullptr) detail::fail("Variable", "the array belongs to no graph");
    return *symbol;
  }
};

}  // namespace ndtape
