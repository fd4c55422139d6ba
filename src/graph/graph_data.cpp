#include "graph/graph_data.hpp"

#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "runtime/nearest_name.hpp"

namespace ndtape::detail {

NDArray kept_copy(const NDArray& x, DType dtype) {
  require_data(unnamed, x, "the value");
  const Unobserved unobserved;
  const OutsideWorkspaces outside;
  return x.astype(dtype);
}

NodesByBlock nodes_by_block(const GraphData& graph) {
  NodesByBlock nodes(graph.blocks.size());
  for (const Node& node : graph.nodes) {
    if (!node.discarded) nodes[node.block].push_back(&node);
  }
  return nodes;
}

GraphData::GraphData(const GraphData& other)
    : enable_shared_from_this(other),
      nodes(other.nodes),
      values(other.values),
      blocks(other.blocks),
      losses(other.losses),
      marked_outputs(other.marked_outputs),
      names_(other.names_),
      next_suffix_(other.next_suffix_) {
  if (other.open_block != top_block) refuse("a cond or while_loop of this graph is being built");
  for (Node& node : nodes) {
    if (node.is_source() && node.array.defined()) node.array = kept_copy(node.array, node.array.dtype());
    if (node.kind == NodeKind::assign) node.array = node_of(node.target).array;
  }
}

ValueId GraphData::find(std::string_view name) const {
  if (const auto found = names_.find(std::string(name)); found != names_.end()) return found->second;
  // A node's later outputs are "name:1" and so on, and TensorFlow's users write the first as "name:0".
  if (name.ends_with(":0")) {
    if (const auto found = names_.find(std::string(name.substr(0, name.size() - 2))); found != names_.end())
      return found->second;
  }
  NearestName nearest(name);
  for (const GraphValue& value : values) nearest.offer(value.name);
  refuse("the graph has no variable \"{}\"{}", name, nearest.suggestion());
}

ValueId GraphData::find_at_top(std::string_view name) const {
  const ValueId value = find(name);
  if (node_of(value).block != top_block) refuse("\"{}\" only has a value inside its cond or while_loop", name);
  return value;
}

void GraphData::require_visible(ValueId value) const {
  const Node& node = node_of(value);
  BlockId block = open_block;
  while (block != no_id && block != node.block) block = blocks[block].parent;
  if (node.discarded) refuse("a variable comes from a cond or while_loop that was built again, or never finished");
  if (block == no_id)
    refuse("\"{}\" only has a value inside its cond or while_loop; return it from there", values[value].name);
}

ValueId GraphData::add(Node node, std::vector<ArraySpec> specs) {
  for (const NodeInput& input : node.inputs) {
    if (input.value != no_id) require_visible(input.value);
  }
  for (const ValueId value : node.after) require_visible(value);
  constexpr std::size_t most = std::size_t{1} << 24;
  if (values.size() + specs.size() > most) refuse("a graph has at most {} variables", most);

  const auto id = static_cast<NodeId>(nodes.size());
  const std::string base = scope + std::string(node.label());
  node.block = node.is_source() ? top_block : open_block;
  node.first_output = static_cast<ValueId>(values.size());
  node.outputs = static_cast<int>(specs.size());
  const ValueId first = nodes.emplace_back(std::move(node)).first_output;
  try {
    for (ArraySpec& spec : specs) {
      const auto value = static_cast<ValueId>(values.size());
      values.push_back({id, std::move(spec), {}});
      generate_name(value, value == first ? base : fmt::format("{}:{}", values[first].name, value - first));
    }
  } catch (...) {
    for (; std::ssize(values) > first; values.pop_back()) names_.erase(values.back().name);
    nodes.pop_back();
    throw;
  }
  for (const BlockId block : nodes.back().blocks) blocks[block].owner = id;
  return first;
}

void GraphData::generate_name(ValueId value, const std::string& base) {
  std::string name = base;
  while (!names_.emplace(name, value).second) name = fmt::format("{}_{}", base, ++next_suffix_[base]);
  values[value].name = std::move(name);
}

void GraphData::require_free(const std::string& name) const {
  if (name.empty()) refuse("the name is empty");
  const auto holder = names_.find(name);
  if (holder != names_.end() && !values[holder->second].generated)
    refuse("the graph already has a variable \"{}\"", name);
}

void GraphData::rename(ValueId value, const std::string& name) {
  require_free(name);
  names_.erase(values[value].name);
  const auto [holder, was_free] = names_.emplace(name, value);
  if (!was_free) generate_name(std::exchange(holder->second, value), name);
  values[value].name = name;
  values[value].generated = false;
}

void GraphData::discard(NodeId id) {
  Node& node = nodes[id];
  if (std::exchange(node.discarded, true)) return;
  node.array = NDArray();
  for (int i = 0; i < node.outputs; ++i) names_.erase(std::exchange(values[node.first_output + i].name, {}));
}

}  // namespace ndtape::detail
