#pragma once

// Adding nodes. Each function checks what it is given and infers the outputs, for programs and for files alike.

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "ndtape/autodiff/scanning.hpp"
#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/graph/graph_data.hpp"

namespace ndtape::detail {

/// The most exact shape that describes arrays of both.
inline Shape common_description(const Shape& a, const Shape& b) {
  if (a.rank() != b.rank()) return Shape::unknown();
  Shape shape = a;
  for (int axis = 0; axis < a.rank(); ++axis) shape[axis] = a[axis] == b[axis] ? a[axis] : unknown_size;
  return shape;
}

inline std::vector<ArraySpec> guess_outputs(Operands operands) {
  const auto inexact =
      std::find_if(operands.begin(), operands.end(), [](const Operand& x) { return is_inexact(operand_dtype(x)); });
  if (operands.empty()) refuse("it has neither inputs nor a shape rule");
  return {{Shape::unknown(), operand_dtype(inexact != operands.end() ? *inexact : operands[0])}};
}

/// What one of two values of the same dtype is known to be.
inline ArraySpec either_spec(const ArraySpec& a, const ArraySpec& b) {
  if (a.dtype != b.dtype) refuse("one branch gives {} and another {}", a.dtype, b.dtype);
  return {common_description(a.shape, b.shape), a.dtype};
}

/// Refuses anything that cannot be one boolean.
inline void check_predicate(const ArraySpec& predicate) {
  const auto may_be_one = [](std::int64_t size) { return sizes_agree(size, 1); };
  if (predicate.dtype != DType::boolean || !std::all_of(predicate.shape.begin(), predicate.shape.end(), may_be_one)) {
    refuse("the condition must be one boolean, not {} {}", predicate.dtype, predicate.shape);
  }
}

/// Refuses an array that cannot stand for a value, even when converted to its dtype.
inline void check_fits(const GraphValue& value, const ArraySpec& given) {
  if (!shapes_agree(value.spec.shape, given.shape) || kind_of(given.dtype) > kind_of(value.spec.dtype)) {
    refuse("\"{}\" is {} {}, and cannot take {} {}", value.name, value.spec.dtype, value.spec.shape, given.dtype,
           given.shape);
  }
}

/// `name` is the full one, or empty for a generated one. The graph takes `array` as it is.
inline ValueId add_source(GraphData& graph, NodeKind kind, const std::string& name, const ArraySpec& spec,
                          NDArray array, bool trainable = false) {
  if (!name.empty()) graph.require_free(name);
  without_data(spec);
  if (array.defined()) check_fits({no_id, spec, name}, array);
  const ValueId value =
      graph.add({.kind = kind, .array = std::move(array), .trainable = trainable && is_inexact(spec.dtype)}, {spec});
  if (!name.empty()) graph.rename(value, name);
  return value;
}

/// `known` is what a custom op without a shape rule gives. By default that is one array of its first floating input's
/// dtype.
inline ValueId add_op(GraphData& graph, const OpDef& op, std::vector<NodeInput> inputs, const void* params,
                      std::span<const ArraySpec> known = {}) {
  std::vector<NDArray> stand_ins;
  std::vector<Operand> operands;
  stand_ins.reserve(inputs.size());
  for (const NodeInput& input : inputs) {
    operands.push_back(input.value == no_id ? Operand(input.number)
                                            : Operand(stand_ins.emplace_back(without_data(graph.spec(input.value)))));
  }
  std::vector<ArraySpec> specs(known.begin(), known.end());
  if (op.custom == nullptr || op.custom->has_shape_rule()) {
    specs = infer(op, operands, params);
  } else if (specs.empty()) {
    specs = guess_outputs(operands);
  }
  if (specs.empty()) refuse("it has no outputs");
  for (const ArraySpec& spec : specs) without_data(spec);
  return graph.add({.kind = NodeKind::op,
                    .inputs = std::move(inputs),
                    .op = op.shared_from_this(),
                    .params = std::make_shared<OwnedParams>(*op.params, params)},
                   std::move(specs));
}

inline ValueId add_identity(GraphData& graph, ValueId value, ValueIds after) {
  return graph.add({.kind = NodeKind::identity, .inputs = {value}, .after = std::move(after)}, {graph.spec(value)});
}

inline ValueId add_assign(GraphData& graph, ValueId variable, ValueId value) {
  const Node& target = graph.node_of(variable);
  if (target.kind != NodeKind::variable) refuse("\"{}\" was not made by Graph::variable", graph.values[variable].name);
  check_fits(graph.values[variable], graph.spec(value));
  for (BlockId block = graph.open_block; block != top_block; block = graph.blocks[block].parent) {
    if (!graph.blocks[block].parameters.empty())
      refuse("a write waits for the end of the run, so carry the value in the loop's state and assign it afterwards");
  }
  return graph.add({.kind = NodeKind::assign, .inputs = {value}, .array = target.array, .target = variable},
                   {graph.spec(variable)});
}

inline ValueId add_random_state(GraphData& graph) {
  return graph.add({.kind = NodeKind::random_state}, {{{2}, DType::uint64}});
}

inline ValueId add_switch(GraphData& graph, ValueId value, ValueId predicate) {
  check_predicate(graph.spec(predicate));
  return graph.add({.kind = NodeKind::switch_on, .inputs = {value, predicate}}, {graph.spec(value), graph.spec(value)});
}

inline ValueId add_merge(GraphData& graph, const ValueIds& branches) {
  if (branches.empty()) refuse("there are no branches");
  ArraySpec spec = graph.spec(branches[0]);
  for (const ValueId branch : branches) spec = either_spec(spec, graph.spec(branch));
  return graph.add({.kind = NodeKind::merge, .inputs = {branches.begin(), branches.end()}}, {spec});
}

inline void add_loss(GraphData& graph, ValueId value) {
  const DType dtype = graph.spec(value).dtype;
  if (!is_floating(dtype)) refuse("\"{}\" is {}, and a loss must be floating", graph.values[value].name, dtype);
  if (std::find(graph.losses.begin(), graph.losses.end(), value) == graph.losses.end()) graph.losses.push_back(value);
}

inline void add_output(GraphData& graph, ValueId value) {
  ValueIds& marked = graph.marked_outputs;
  if (std::find(marked.begin(), marked.end(), value) == marked.end()) marked.push_back(value);
}

/// The blocks of one cond, while_loop or scan while they are built. Unless its node is added, they are discarded.
class Blocks {
 public:
  explicit Blocks(GraphData& graph)
      : graph_(graph), outer_(graph.open_block), first_node_(static_cast<NodeId>(graph.nodes.size())) {}
  ~Blocks() {
    graph_.open_block = outer_;
    for (NodeId node = first_node_; !finished_ && node < std::ssize(graph_.nodes); ++node) {
      if (!graph_.nodes[node].is_source()) graph_.discard(node);
    }
  }

  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;

  /// Starts the next block, and returns its parameters.
  ValueIds open(const std::vector<ArraySpec>& parameters) {
    const int depth = graph_.blocks[outer_].depth + 1;
    if (depth > max_nesting) refuse("control flow can be nested {} deep at most", max_nesting);
    graph_.open_block = blocks_.emplace_back(static_cast<BlockId>(graph_.blocks.size()));
    Block& block = graph_.blocks.emplace_back(Block{outer_, depth});
    for (const ArraySpec& spec : parameters) {
      without_data(spec);
      block.parameters.push_back(graph_.add({.kind = NodeKind::parameter}, {spec}));
    }
    return block.parameters;
  }

  void close(ValueIds results) {
    for (const ValueId value : results) graph_.require_visible(value);
    graph_.blocks[graph_.open_block].results = std::move(results);
    graph_.open_block = outer_;
  }

  ValueId add_cond(ValueId predicate) {
    check_predicate(graph_.spec(predicate));
    const Block &first = graph_.blocks[blocks_[0]], &second = graph_.blocks[blocks_[1]];
    if (!first.parameters.empty() || !second.parameters.empty()) refuse("a branch cannot have parameters");
    if (first.results.size() != second.results.size() || first.results.empty()) {
      refuse("the branches give {} and {} arrays", first.results.size(), second.results.size());
    }
    std::vector<ArraySpec> specs;
    for (const ValueId value : first.results)
      specs.push_back(either_spec(graph_.spec(value), graph_.spec(second.results[specs.size()])));
    return finish(NodeKind::cond, {predicate}, std::move(specs));
  }

  ValueId add_while(const ValueIds& initial) {
    const Block &condition = graph_.blocks[blocks_[0]], &body = graph_.blocks[blocks_[1]];
    const std::size_t count = initial.size();
    if (condition.results.size() != 1) refuse("the condition gives {} arrays, not one", condition.results.size());
    check_predicate(graph_.spec(condition.results[0]));
    if (count == 0 || body.results.size() != count || body.parameters.size() != count ||
        condition.parameters.size() != count) {
      refuse("the state has {} arrays, and the body gives {}", count, body.results.size());
    }
    std::vector<ArraySpec> specs;
    for (std::size_t i = 0; i < count; ++i) {
      const ArraySpec& state = specs.emplace_back(graph_.spec(body.parameters[i]));
      for (const ValueId value : {initial[i], body.results[i], condition.parameters[i]}) {
        const ArraySpec& other = graph_.spec(value);
        if (other.dtype != state.dtype || !shapes_agree(other.shape, state.shape)) {
          refuse("array {} of the state is {} {}, and becomes {} {}", i, state.dtype, state.shape, other.dtype,
                 other.shape);
        }
      }
    }
    return finish(NodeKind::while_loop, initial, std::move(specs));
  }

  /// What a scan's body is given.
  static std::vector<ArraySpec> scan_parameters(const GraphData& graph, const ValueIds& inputs, std::int64_t states) {
    if (states < 0 || states > std::ssize(inputs))
      refuse("{} of its {} inputs cannot be states", states, inputs.size());
    std::vector<ArraySpec> specs;
    for (const ValueId value : inputs) specs.push_back(graph.spec(value));
    steps_of({specs.begin() + states, specs.end()});
    for (ArraySpec& spec : std::span(specs).subspan(static_cast<std::size_t>(states))) {
      if (spec.shape.rank() > 0) spec.shape = sub_shape(spec.shape, 1, spec.shape.rank());
    }
    return specs;
  }

  ValueId add_scan(const ValueIds& inputs, int states, const ScanSettings& settings) {
    const Block& body = graph_.blocks[blocks_[0]];
    const std::vector<ArraySpec> given = scan_parameters(graph_, inputs, states);
    if (body.parameters.size() != given.size() || std::ssize(body.results) < std::max(states, 1))
      refuse("a body from {} arrays to {} does not fit its inputs", body.parameters.size(), body.results.size());
    const auto require_like = [&](int i, ValueId value) {
      const ArraySpec &one = nth(given, i), &other = graph_.spec(value);
      if (one.dtype == other.dtype && shapes_agree(one.shape, other.shape)) return;
      refuse("array {} of the state is {} {}, and becomes {} {}", i, one.dtype, one.shape, other.dtype, other.shape);
    };
    std::vector<ArraySpec> scanned, specs;
    for (int i = 0; i < std::ssize(given); ++i) {
      require_like(i, nth(body.parameters, i));
      i < states ? require_like(i, nth(body.results, i)) : scanned.push_back(graph_.spec(nth(inputs, i)));
    }
    for (int i = 0; i < std::ssize(body.results); ++i) {
      ArraySpec& spec = specs.emplace_back(i < states ? nth(given, i) : graph_.spec(nth(body.results, i)));
      if (i >= states && spec.shape.rank() >= 0) spec.shape = joined({steps_of(scanned)}, spec.shape);
      without_data(spec);
    }
    return finish(NodeKind::scan, inputs, std::move(specs), states, settings);
  }

 private:
  ValueId finish(NodeKind kind, const ValueIds& inputs, std::vector<ArraySpec> specs, int states = 0,
                 const ScanSettings& settings = {}) {
    const ValueId first = graph_.add({.kind = kind,
                                      .inputs = {inputs.begin(), inputs.end()},
                                      .blocks = blocks_,
                                      .states = states,
                                      .reverse = settings.reverse,
                                      .checkpoint = settings.checkpoint},
                                     std::move(specs));
    finished_ = true;
    return first;
  }

  GraphData& graph_;
  BlockId outer_;
  NodeId first_node_;
  std::vector<BlockId> blocks_;
  bool finished_ = false;
};

}  // namespace ndtape::detail
