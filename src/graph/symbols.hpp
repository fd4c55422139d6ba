#pragma once

// Between a graph's values and the arrays that stand for them.

#include "graph/graph_data.hpp"
#include "ndtape/dispatch/symbol.hpp"

namespace ndtape::detail {

class GraphSymbol final : public Symbol {
 public:
  GraphSymbol(std::shared_ptr<GraphData> owner, ValueId id) noexcept : graph(std::move(owner)), value(id) {}

  std::vector<NDArray> apply(const OpDef& op, Operands operands, const void* params) const override;
  std::string name() const override;
  NDArray random_state() const override;
  NDArray assigned_before(const NDArray& new_value, const NDArray& result) const override;

  const std::shared_ptr<GraphData> graph;
  const ValueId value;
};

/// Null for an array that belongs to no graph.
inline const GraphSymbol* graph_symbol(const NDArray& x) noexcept {
  return dynamic_cast<const GraphSymbol*>(symbol_of(x));
}

/// The graph of the first of these that has one, or null.
GraphData* graph_among(std::span<const NDArray> arrays) noexcept;

Variable variable_of(GraphData& graph, ValueId value);
/// The arrays for all outputs of a node, given its first.
std::vector<NDArray> outputs_of(GraphData& graph, ValueId first);

/// The value that a variable stands for, or a constant for an ordinary array. Refuses a variable of another graph.
ValueId value_of(GraphData& graph, const NDArray& x);
ValueIds values_of(GraphData& graph, std::span<const NDArray> arrays);

}  // namespace ndtape::detail
