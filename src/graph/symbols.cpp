#include "graph/symbols.hpp"

#include "graph/build.hpp"

namespace ndtape::detail {

std::vector<NDArray> GraphSymbol::apply(const OpDef& op, Operands operands, const void* params) const {
  const std::lock_guard lock(graph->mutex);
  // An op that is refused must leave no constants behind.
  if (op.custom == nullptr || op.custom->has_shape_rule()) infer(op, operands, params);
  std::vector<NodeInput> inputs;
  for (const Operand& operand : operands) {
    inputs.push_back(operand.array() != nullptr ? NodeInput(value_of(*graph, *operand.array()))
                                                : NodeInput(Internals::scalar(operand)));
  }
  return outputs_of(*graph, add_op(*graph, op, std::move(inputs), params));
}

std::string GraphSymbol::name() const {
  const std::lock_guard lock(graph->mutex);
  return graph->values[value].name;
}

NDArray GraphSymbol::random_state() const {
  const std::lock_guard lock(graph->mutex);
  return variable_of(*graph, add_random_state(*graph));
}

NDArray GraphSymbol::assigned_before(const NDArray& new_value, const NDArray& result) const {
  const std::lock_guard lock(graph->mutex);
  const ValueId write = add_assign(*graph, value, value_of(*graph, new_value));
  return variable_of(*graph, add_identity(*graph, value_of(*graph, result), {write}));
}

GraphData* graph_among(std::span<const NDArray> arrays) noexcept {
  for (const NDArray& x : arrays) {
    if (const GraphSymbol* symbol = graph_symbol(x)) return symbol->graph.get();
  }
  return nullptr;
}

Variable variable_of(GraphData& graph, ValueId value) {
  const NDArray array = without_data(graph.spec(value));
  storage(array).lender = new GraphSymbol(graph.shared_from_this(), value);
  storage(array).kind = Storage::Kind::symbolic;
  return array;
}

std::vector<NDArray> outputs_of(GraphData& graph, ValueId first) {
  std::vector<NDArray> outputs;
  for (int i = 0; i < graph.node_of(first).outputs; ++i) outputs.push_back(variable_of(graph, first + i));
  return outputs;
}

ValueId value_of(GraphData& graph, const NDArray& x) {
  if (const GraphSymbol* symbol = graph_symbol(x)) {
    if (symbol->graph.get() != &graph) refuse("the variable \"{}\" belongs to another graph", symbol->name());
    return symbol->value;
  }
  require_data(unnamed, x);
  const Storage& memory = storage(x);
  const std::pair key(memory.id, std::uint64_t{memory.version.load(std::memory_order_relaxed)});
  // The latest few are enough to look at, and keep a loop over an array's rows linear.
  auto [first, candidate] = graph.captured.equal_range(key);
  for (int looks = 0; looks < 4 && candidate != first; ++looks) {
    const auto& [layout, value] = (--candidate)->second;
    if (layout == raw(x) && !graph.node_of(value).discarded && storage(graph.node_of(value).array).version == 0)
      return value;
  }
  const ValueId value = add_source(graph, NodeKind::constant, "", x, kept_copy(x, x.dtype()));
  if (!memory.exposed) graph.captured.emplace(key, std::pair<Layout, ValueId>(raw(x), value));
  return value;
}

ValueIds values_of(GraphData& graph, std::span<const NDArray> arrays) {
  ValueIds values;
  for (const NDArray& x : arrays) values.push_back(value_of(graph, x));
  return values;
}

}  // namespace ndtape::detail
