#pragma once

// Adding nodes. Each function checks what it is given and infers the outputs, for programs and for files alike.

#include "graph/graph_data.hpp"

namespace ndtape::detail {

/// `name` is the full one, or empty for a generated one. The graph takes `array` as it is.
ValueId add_source(GraphData& graph, NodeKind kind, const std::string& name, const ArraySpec& spec, NDArray array,
                   bool trainable = false);

/// `known` is what a custom op without a shape rule gives. By default that is one array of its first floating input's
/// dtype.
ValueId add_op(GraphData& graph, const OpDef& op, std::vector<NodeInput> inputs, const void* params,
               std::span<const ArraySpec> known = {});

ValueId add_identity(GraphData& graph, ValueId value, ValueIds after);
ValueId add_assign(GraphData& graph, ValueId variable, ValueId value);
ValueId add_random_state(GraphData& graph);
ValueId add_switch(GraphData& graph, ValueId value, ValueId predicate);
ValueId add_merge(GraphData& graph, const ValueIds& branches);
void add_loss(GraphData& graph, ValueId value);
void add_output(GraphData& graph, ValueId value);

/// The blocks of one cond or while_loop while they are built. Unless its node is added, they are discarded.
class Blocks {
 public:
  explicit Blocks(GraphData& graph)
      : graph_(graph), outer_(graph.open_block), first_node_(static_cast<NodeId>(graph.nodes.size())) {}
  ~Blocks();
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;

  /// Starts the next block, and returns its parameters.
  ValueIds open(const std::vector<ArraySpec>& parameters);
  void close(ValueIds results);

  ValueId add_cond(ValueId predicate);
  ValueId add_while(const ValueIds& initial);

 private:
  ValueId finish(NodeKind kind, const ValueIds& inputs, std::vector<ArraySpec> specs);

  GraphData& graph_;
  BlockId outer_;
  NodeId first_node_;
  std::vector<BlockId> blocks_;
  bool finished_ = false;
};

/// The most exact shape that describes arrays of both.
Shape common_description(const Shape& a, const Shape& b);

/// Refuses anything that cannot be one boolean.
void check_predicate(const ArraySpec& predicate);

/// Refuses an array that cannot stand for a value, even when converted to its dtype.
void check_fits(const GraphValue& value, const ArraySpec& given);

}  // namespace ndtape::detail
