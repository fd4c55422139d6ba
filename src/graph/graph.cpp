// Building a graph, and looking at it.

#include "ndtape/graph/graph.hpp"

#include "graph/build.hpp"
#include "graph/run.hpp"
#include "graph/symbols.hpp"

namespace ndtape {
namespace {

using namespace detail;

std::string full_name(const GraphData& graph, std::string_view name) {
  return name.empty() ? "" : graph.scope + std::string(name);
}

Variable add_stored(std::string_view caller, GraphData& graph, NodeKind kind, std::string_view name,
                    const NDArray& value, bool trainable) {
  return locked(caller, graph, [&] {
    NDArray copy = kept_copy(value, value.dtype());
    return variable_of(graph, add_source(graph, kind, full_name(graph, name), value, std::move(copy), trainable));
  });
}

/// The values outside every block for which `keep(value, node)` holds.
template <class Keep> std::vector<Variable> listed(GraphData& graph, const Keep& keep) {
  const std::lock_guard lock(graph.mutex);
  std::vector<Variable> found;
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    const Node& node = graph.node_of(value);
    if (!node.discarded && node.block == top_block && keep(value, node)) found.push_back(variable_of(graph, value));
  }
  return found;
}

void set_trainable(std::string_view caller, GraphData& graph, const std::vector<std::string>& names, bool trainable) {
  locked(caller, graph, [&] {
    std::vector<Node*> chosen;
    for (const std::string& name : names) {
      if (!name.ends_with('/')) {
        const Node& node = *chosen.emplace_back(&graph.node_of(graph.find(name)));
        if (node.kind != NodeKind::variable) refuse("\"{}\" was not made by Graph::variable", name);
        continue;
      }
      const std::size_t before = chosen.size();
      for (Node& node : graph.nodes) {
        if (node.kind == NodeKind::variable && graph.values[node.first_output].name.starts_with(name))
          chosen.push_back(&node);
      }
      if (chosen.size() == before) refuse("there is no variable in the scope \"{}\"", name);
    }
    for (Node* node : chosen) node->trainable = trainable && is_inexact(node->array.dtype());
  });
}

const GraphSymbol& symbol_behind(const NDArray& array) {
  const GraphSymbol* symbol = graph_symbol(array);
  if (symbol == nullptr) fail("Variable", "the array belongs to no graph");
  return *symbol;
}

}  // namespace

Variable::Variable(const NDArray& array) : NDArray(array) { symbol_behind(array); }

std::string Variable::name() const { return symbol_behind(*this).name(); }

Role Variable::role() const {
  const GraphSymbol& symbol = symbol_behind(*this);
  const std::lock_guard lock(symbol.graph->mutex);
  const Node& node = symbol.graph->node_of(symbol.value);
  if (node.kind == NodeKind::variable) return node.trainable ? Role::trainable : Role::frozen;
  return node.kind == NodeKind::placeholder ? Role::placeholder
         : node.kind == NodeKind::constant  ? Role::constant
                                            : Role::result;
}

std::string Variable::op() const {
  const GraphSymbol& symbol = symbol_behind(*this);
  const std::lock_guard lock(symbol.graph->mutex);
  return std::string(symbol.graph->node_of(symbol.value).label());
}

std::vector<Variable> Variable::inputs() const {
  const GraphSymbol& symbol = symbol_behind(*this);
  const std::lock_guard lock(symbol.graph->mutex);
  std::vector<Variable> found;
  for (const NodeInput& input : symbol.graph->node_of(symbol.value).inputs) {
    if (input.value != no_id) found.push_back(variable_of(*symbol.graph, input.value));
  }
  return found;
}

NDArray Variable::eval(const NamedArrays& feeds) const {
  const GraphSymbol& symbol = symbol_behind(*this);
  GraphData& graph = *symbol.graph;
  locked("eval", graph, [&] {
    graph.require_visible(symbol.value);
    graph.find_at_top(graph.values[symbol.value].name);
  });
  return std::move(run_graph("eval", graph, {symbol.value}, fitted_feeds("eval", graph, feeds))[0]);
}

Graph::Scope::Scope(std::shared_ptr<GraphData> data, std::string_view name) : data_(std::move(data)) {
  if (name.empty()) fail("Graph::scope", "the name is empty");
  const std::lock_guard lock(data_->mutex);
  outer_ = std::exchange(data_->scope, fmt::format("{}{}/", data_->scope, name));
}

Graph::Scope::~Scope() {
  const std::lock_guard lock(data_->mutex);
  data_->scope = std::move(outer_);
}

Graph::Graph() : data_(std::make_shared<GraphData>()) {}

Graph::Scope Graph::scope(std::string_view name) { return {data_, name}; }

Variable Graph::placeholder(std::string_view name, const Shape& shape, DType dtype) {
  return locked("Graph::placeholder", *data_, [&] {
    return variable_of(*data_, add_source(*data_, NodeKind::placeholder, full_name(*data_, name), {shape, dtype}, {}));
  });
}

Variable Graph::variable(std::string_view name, const NDArray& value, const VariableOptions& options) {
  return add_stored("Graph::variable", *data_, NodeKind::variable, name, value, options.trainable);
}

Variable Graph::initialized_variable(std::string_view name, const Shape& shape, DType dtype, const NDArray& value,
                                     const VariableOptions& options) {
  if (value.shape() != shape || value.dtype() != dtype) {
    fail("Graph::variable", "the initializer of \"{}\" gave {} {}, not {} {}", name, value.dtype(), value.shape(),
         dtype, shape);
  }
  return variable(name, value, options);
}

Variable Graph::constant(std::string_view name, const NDArray& value) {
  return add_stored("Graph::constant", *data_, NodeKind::constant, name, value, false);
}

Variable Graph::name(std::string_view name, const NDArray& value) {
  return locked("Graph::name", *data_, [&] {
    const std::string wanted = full_name(*data_, name);
    ValueId named = value_of(*data_, value);
    data_->require_visible(named);
    if (data_->values[named].name != wanted || data_->values[named].generated) {
      data_->require_free(wanted);
      if (!data_->values[named].generated) named = add_identity(*data_, named, {});
      data_->rename(named, wanted);
    }
    return variable_of(*data_, named);
  });
}

Variable Graph::assign(const Variable& variable, const NDArray& value) {
  return locked("Graph::assign", *data_, [&] {
    const ValueId target = value_of(*data_, variable);
    return variable_of(*data_, add_assign(*data_, target, value_of(*data_, value)));
  });
}

Variable Graph::after(const std::vector<NDArray>& others, const NDArray& value) {
  return locked("Graph::after", *data_, [&] {
    ValueIds needed = values_of(*data_, others);
    return variable_of(*data_, add_identity(*data_, value_of(*data_, value), std::move(needed)));
  });
}

Variable Graph::operator[](std::string_view name) const {
  return locked("Graph", *data_, [&] { return variable_of(*data_, data_->find(name)); });
}

bool Graph::contains(std::string_view name) const {
  const std::lock_guard lock(data_->mutex);
  return data_->contains(name);
}

std::vector<Variable> Graph::variables() const {
  return listed(*data_, [](ValueId, const Node&) { return true; });
}

std::vector<Variable> Graph::inputs() const {
  return listed(*data_, [](ValueId, const Node& node) { return node.kind == NodeKind::placeholder; });
}

void Graph::mark_output(std::string_view name) {
  locked("Graph::mark_output", *data_, [&] { add_output(*data_, data_->find_at_top(name)); });
}

std::vector<Variable> Graph::outputs() const {
  const std::lock_guard lock(data_->mutex);
  std::vector<Variable> marked;
  for (const ValueId value : data_->marked_outputs) marked.push_back(variable_of(*data_, value));
  if (!marked.empty()) return marked;
  std::vector<bool> used(data_->values.size());
  for (const Node& node : data_->nodes) {
    if (!node.discarded) for_each_use(*data_, node, [&](ValueId value) { used[value] = true; });
  }
  return listed(*data_, [&](ValueId value, const Node& node) { return !node.is_source() && !used[value]; });
}

NDArray Graph::get(std::string_view name) const {
  return locked("Graph::get", *data_, [&] {
    const Node& node = data_->node_of(data_->find(name));
    if (!node.is_source() || !node.array.defined())
      refuse("\"{}\" has no stored array; eval() computes a result", name);
    return node.array;
  });
}

void Graph::set(std::string_view name, const NDArray& value) {
  locked("Graph::set", *data_, [&] {
    const GraphValue& target = data_->values[data_->find(name)];
    Node& node = data_->nodes[target.node];
    if (!node.is_source()) refuse("\"{}\" is a result of {}; a feed can stand in for it", name, node.label());
    if (node.kind == NodeKind::placeholder) {
      node.array = kept_copy(fitted(target, value), target.spec.dtype);
    } else {
      without_recording([&] { node.array.assign(fitted(target, value)); });
    }
  });
}

std::vector<NDArray> Graph::parameters() const {
  const std::lock_guard lock(data_->mutex);
  std::vector<NDArray> arrays;
  for (const Node& node : data_->nodes) {
    if (node.trainable) arrays.push_back(node.array);
  }
  return arrays;
}

void Graph::freeze(const std::vector<std::string>& names) { set_trainable("Graph::freeze", *data_, names, false); }

void Graph::unfreeze(const std::vector<std::string>& names) { set_trainable("Graph::unfreeze", *data_, names, true); }

Graph Graph::clone() const {
  return locked("Graph::clone", *data_, [&] { return Graph(std::make_shared<GraphData>(*data_)); });
}

}  // namespace ndtape
