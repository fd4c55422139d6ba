#pragma once

// Between a graph's values and the arrays that stand for them.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ndtape/core/compiled_once.hpp"
#include "ndtape/graph/build.hpp"
#include "ndtape/graph/regions.hpp"
#include "ndtape/ops/joining.hpp"

namespace ndtape::detail {

template <class = CompiledOnce> NDArray variable_of(GraphData& graph, ValueId value);
/// The value that a variable stands for. A layer's array gives the variable that shares it, and any other a constant.
/// Refuses a variable of another graph.
template <class = CompiledOnce> ValueId value_of(GraphData& graph, const NDArray& x);
/// `add_op` for attributes that may hold a shape with free sizes, which are then taken from its array at each run.
template <class = CompiledOnce>
ValueId add_call(GraphData& graph, const OpDef& op, std::vector<NodeInput> inputs, const void* params,
                 std::span<const ArraySpec> known = {});

extern template NDArray variable_of<>(GraphData&, ValueId);
extern template ValueId value_of<>(GraphData&, const NDArray&);
extern template ValueId add_call<>(GraphData&, const OpDef&, std::vector<NodeInput>, const void*,
                                   std::span<const ArraySpec>);

/// The arrays for all outputs of a node, given its first.
inline Arrays outputs_of(GraphData& graph, ValueId first) {
  Arrays outputs;
  for (int i = 0; i < graph.node_of(first).outputs; ++i) outputs.push_back(variable_of(graph, first + i));
  return outputs;
}

inline ValueIds values_of(GraphData& graph, std::span<const NDArray> arrays) {
  ValueIds values;
  for (const NDArray& x : arrays) values.push_back(value_of(graph, x));
  return values;
}

/// Which sizes of a value are free.
inline FreeSizes free_sizes_of(const GraphData& graph, ValueId value) {
  const Shape& shape = graph.spec(value).shape;
  std::uint32_t axes = shape.rank() < 0 ? 0xff : 0;
  for (int axis = 0; axis < shape.rank(); ++axis) axes |= shape[axis] == unknown_size ? FreeSizes::bit(axis) : 0;
  return FreeSizes::of(axes, value);
}

class GraphSymbol final : public Symbol {
 public:
  GraphSymbol(std::shared_ptr<GraphData> owner, ValueId id)
      : graph(std::move(owner)), value(id), shape_(graph->spec(id).shape) {
    shape_.set_free_sizes(free_sizes_of(*graph, id));
  }

  std::optional<Arrays> answer(const Request& request) override {
    const OpDef& op = request.op;
    const std::lock_guard lock(graph->mutex);
    const HandlingFreeSizes handling;
    // An op that is refused must leave no constants behind.
    const auto first_new = static_cast<NodeId>(graph->nodes.size());
    try {
      std::vector<NodeInput> inputs;
      for (const Operand& x : request.operands) {
        if (x.array() != nullptr && symbol_of(*x.array()) == nullptr)
          require_data(unnamed, *x.array(), fmt::format("input {}", inputs.size()));
        inputs.push_back(x.array() != nullptr ? NodeInput(value_of(*graph, *x.array()))
                                              : NodeInput(Internals::scalar(x)));
      }
      return outputs_of(*graph, add_call(*graph, op, std::move(inputs), request.params));
    } catch (const Error&) {
      for (NodeId node = first_new; node < std::ssize(graph->nodes); ++node) {
        if (graph->nodes[node].kind != NodeKind::variable) graph->discard(node);
      }
      throw;
    }
  }

  const Shape& shape() const noexcept override { return shape_; }
  std::string name() const override {
    const std::lock_guard lock(graph->mutex);
    return graph->values[value].name;
  }
  NDArray random_state() const override {
    const std::lock_guard lock(graph->mutex);
    return variable_of(*graph, add_random_state(*graph));
  }
  NDArray assigned_before(const NDArray& new_value, const NDArray& result) const override {
    const std::lock_guard lock(graph->mutex);
    const ValueId write = add_assign(*graph, value, value_of(*graph, new_value));
    return variable_of(*graph, add_identity(*graph, value_of(*graph, result), {write}));
  }

  const std::shared_ptr<GraphData> graph;
  const ValueId value;

 private:
  Shape shape_;
};

/// Null for an array that belongs to no graph.
inline const GraphSymbol* graph_symbol(const NDArray& x) noexcept {
  return static_cast<const GraphSymbol*>(symbol_of(x));
}

/// The graph of the first of these that has one, or null.
inline GraphData* graph_among(std::span<const NDArray> arrays) noexcept {
  for (const NDArray& x : arrays) {
    if (const GraphSymbol* symbol = graph_symbol(x)) return symbol->graph.get();
  }
  return nullptr;
}

template <class> NDArray variable_of(GraphData& graph, ValueId value) {
  const NDArray array = without_data(graph.spec(value));
  storage(array).lender = new GraphSymbol(graph.shared_from_this(), value);
  storage(array).kind = Storage::Kind::symbolic;
  storage(array).has_free_sizes.store(!is_concrete(graph.spec(value).shape), std::memory_order_relaxed);
  return array;
}

/// The variable for a layer's array, or for a view of it, where the graph shares that; otherwise `no_id`.
inline ValueId shared_value(GraphData& graph, const NDArray& x) {
  const ValueIds* found = graph.shared.find(x);
  if (found == nullptr) return no_id;
  const ValueIds variables = *found;
  for (const ValueId value : variables) {
    if (static_cast<const Layout&>(raw(graph.node_of(value).array)) == raw(x)) return value;
  }
  for (const ValueId value : variables) {
    const Layout& layout = raw(graph.node_of(value).array);
    if (const Ints order = permutation_to(raw(x), layout); order.rank() >= 0)
      return graph_symbol(permute(variable_of(graph, value), order))->value;
    const Overlap overlap = overlap_of(raw(x), layout);
    if (overlap.all) return graph_symbol(take(flatten(variable_of(graph, value)), overlap.positions, 0))->value;
    if (overlap.any) {
      refuse(
          "a layer's array of shape {} shares only some of its elements with the variable \"{}\"; use the whole array "
          "in the graph first",
          x.shape(), graph.values[value].name);
    }
  }
  return no_id;
}

[[noreturn]] inline void refuse_constant_from_parameter() {
  refuse(
      "an array was computed at once from a layer's parameter, and would be a constant where that parameter is a "
      "variable; compute it from the graph's variable, such as graph[\"weight\"], or pass it to Graph::constant");
}

/// Adds a variable that shares a layer's array. An empty name is generated.
inline ValueId add_shared(GraphData& graph, const std::string& name, const NDArray& x, bool trainable) {
  const std::uint32_t parameter = storage(x).parameter.load(std::memory_order_relaxed);
  if (graph.frozen_parameters.contains(parameter)) refuse_constant_from_parameter();
  const ValueId value = add_source(graph, NodeKind::variable, name, x, x, trainable);
  graph.shared[x].push_back(value);
  graph.shared_parameters.insert(parameter);
  return value;
}

/// What of its storage becomes a variable when a layer's array meets a graph outside its layer. The layer's own view
/// of it may yet come.
inline NDArray part_to_share(const GraphData& graph, const NDArray& x) {
  const NDArray distinct = restrided(x, without_repeats(raw(x))), whole = whole_storage(x);
  if (graph.shared.contains(x)) return distinct;
  if (distinct.size() != whole.size()) return whole;
  Shape shape;
  for (const std::int64_t axis : axes_by_stride(raw(distinct)))
    shape.push_back(distinct.shape()[static_cast<int>(axis)]);
  return distinct.is_contiguous() ? distinct : restrided(x, {shape, contiguous_strides(shape)});
}

template <class> ValueId value_of(GraphData& graph, const NDArray& x) {
  if (const GraphSymbol* symbol = graph_symbol(x)) {
    if (symbol->graph.get() != &graph) refuse("the variable \"{}\" belongs to another graph", symbol->name());
    return symbol->value;
  }
  require_data(unnamed, x);
  const std::uint32_t parameter = storage(x).parameter.load(std::memory_order_relaxed);
  if (parameter != 0 && graph.shares_parameters && raw(x).size > 0) {
    if ((parameter & computed_from_parameter) == 0) {
      if (const ValueId value = shared_value(graph, x); value != no_id) return value;
      add_shared(graph, "", part_to_share(graph, x), (parameter & trainable_parameter) != 0);
      return shared_value(graph, x);
    }
    if (graph.shared_parameters.contains(parameter - computed_from_parameter)) refuse_constant_from_parameter();
    graph.frozen_parameters.insert(parameter - computed_from_parameter);
  }
  if (const ValueId* known = graph.captured.find(x);
      known != nullptr && !graph.node_of(*known).discarded && version_of(graph.node_of(*known).array) == 0)
    return *known;
  const ValueId value = add_source(graph, NodeKind::constant, "", {raw(x).shape, x.dtype()}, kept_copy(x, x.dtype()));
  if (!storage(x).exposed) graph.captured[x] = value;
  return value;
}

/// The attribute that is a shape with free sizes, if one is.
inline std::optional<Shape> free_shape_among(const OpDef& op, const void* params) {
  for (const auto& [name, attr] : op.params->size > 0 ? op.params->to_attrs(params) : Attrs()) {
    if (attr.kind() != Attr::Kind::integers) continue;
    if (Shape shape = attr.as<Shape>(); shape.free_sizes()) return shape;
  }
  return std::nullopt;
}

template <class>
ValueId add_call(GraphData& graph, const OpDef& op, std::vector<NodeInput> inputs, const void* params,
                 std::span<const ArraySpec> known) {
  const std::optional<Shape> marked = free_shape_among(op, params);
  if (!marked) return add_op(graph, op, std::move(inputs), params, known);
  const Shape shape = marked->with_free_sizes_unknown();
  const ValueId source = marked->free_sizes().value();
  const bool reshapes = &op == &op_of<ops::Reshape>(), fills = &op == &op_of<ops::Full>();
  const bool has_one_free_size = std::ranges::count(shape, unknown_size) == 1 && std::ranges::count(shape, 0) == 0;
  if (reshapes && has_one_free_size) return value_of(graph, reshape(variable_of(graph, inputs[0].value), shape));
  if (!(reshapes || fills || &op == &op_of<ops::BroadcastTo>()) || source >= std::ssize(graph.values) ||
      free_sizes_of(graph, source) != marked->free_sizes())
    refuse("the shape {} has a free size, which it cannot follow; shape_of() gives the sizes as an array", shape);

  const NDArray source_sizes = shape_of(variable_of(graph, source));
  Arrays each;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_free = marked->free_sizes().has(axis) && shape[axis] == unknown_size;
    each.push_back(is_free ? source_sizes(axis) : from_scalar(shape[axis], DType::int64));
  }
  const NDArray sizes = stack(each);
  NDArray y;
  if (fills) {
    const auto& p = *static_cast<const ops::Full::Params*>(params);
    y = full(sizes, p.value, p.dtype);
  } else {
    const NDArray x = variable_of(graph, inputs[0].value);
    y = reshapes ? reshape(x, sizes) : broadcast_to(x, sizes);
  }
  // This tells the graph the other sizes again.
  return value_of(graph, has_one_free_size ? reshape(y, shape) : y);
}

}  // namespace ndtape::detail
