#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "ndtape/core/nearest_name.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/lineage.hpp"
#include "ndtape/graph/node.hpp"

namespace ndtape::detail {

struct RunOrder;

/// A copy for a graph to keep, which no tape follows and no workspace holds.
inline NDArray kept_copy(const NDArray& x, DType dtype) {
  require_data(unnamed, x, "the value");
  const OutsideWorkspaces outside;
  NDArray copy;
  without_recording([&] { copy = x.astype(dtype); });
  storage(copy).parameter.store(0, std::memory_order_relaxed);
  return copy;
}

/// Whether two handles alone lead to this memory, and it is as plain as a copy would be.
inline bool is_private_to_two(const Storage& memory) noexcept {
  return memory.references.load(std::memory_order_acquire) == 2 && memory.kind == Storage::Kind::plain &&
         memory.lender == nullptr && !memory.exposed.load(std::memory_order_relaxed) && !memory.read_only &&
         memory.parameter.load(std::memory_order_relaxed) == 0;
}

/// How a layer that asks for its mode has entered a graph.
struct LayerMode {
  std::shared_ptr<const bool> mode;
  /// The mode that it had at its first call. One that has been called in both is meant to keep that of each call.
  bool first = true, called_in_both = false;
  /// Whether a call was built in that mode alone.
  bool assumed = false;
  /// The constants that share the mode, for the calls that were built in both.
  ValueIds constants = {};
};

/// Hold `mutex` while using any of this.
class GraphData : public std::enable_shared_from_this<GraphData> {
 public:
  GraphData() { lineage_readers.fetch_add(1, std::memory_order_relaxed); }
  ~GraphData() {
    lineage_readers.fetch_sub(1, std::memory_order_relaxed);
    // A layer may outlive the graph that froze its arrays.
    for (const Node& node : nodes) {
      if (node.froze_array) storage(node.array).frozen = false;
    }
  }
  GraphData& operator=(const GraphData&) = delete;
  /// With arrays of its own. If `other` is `expiring`, those that nothing else can reach need no copy.
  GraphData(const GraphData& other, bool expiring = false)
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
      if (node.is_source() && node.array.defined() && !(expiring && is_private_to_two(storage(node.array))))
        node.array = kept_copy(node.array, node.array.dtype());
      if (node.kind == NodeKind::assign) node.array = node_of(node.target).array;
      node.froze_array = false;
    }
    lineage_readers.fetch_add(1, std::memory_order_relaxed);
  }

  const Node& node_of(ValueId value) const { return nodes[values[value].node]; }
  Node& node_of(ValueId value) { return nodes[values[value].node]; }
  const ArraySpec& spec(ValueId value) const { return values[value].spec; }

  /// Refuses an unknown name, and suggests the nearest.
  ValueId find(std::string_view name) const {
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

  /// The same, for a value outside every block.
  ValueId find_at_top(std::string_view name) const {
    const ValueId value = find(name);
    if (node_of(value).block != top_block) refuse("\"{}\" only has a value inside its cond or while_loop", name);
    return value;
  }

  bool contains(std::string_view name) const { return names_.contains(std::string(name)); }

  /// Appends a node to the open block, or a source to the top one, and generates names. Returns its first output.
  ValueId add(Node node, std::vector<ArraySpec> specs) {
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

  /// Refuses an empty name, or one that the user has already given.
  void require_free(const std::string& name) const {
    if (name.empty()) refuse("the name is empty");
    const auto holder = names_.find(name);
    if (holder != names_.end() && !values[holder->second].generated)
      refuse("the graph already has a variable \"{}\"", name);
  }

  void rename(ValueId value, const std::string& name) {
    require_free(name);
    names_.erase(values[value].name);
    const auto [holder, was_free] = names_.emplace(name, value);
    if (!was_free) generate_name(std::exchange(holder->second, value), name);
    values[value].name = name;
    values[value].generated = false;
  }

  /// This name, or if it is taken, one with a number after it.
  std::string unused_name(const std::string& base) {
    std::string name = base;
    while (contains(name)) name = fmt::format("{}_{}", base, ++next_suffix_[base]);
    return name;
  }
  void discard(NodeId id) {
    Node& node = nodes[id];
    if (std::exchange(node.discarded, true)) return;
    node.array = NDArray();
    for (int i = 0; i < node.outputs; ++i) names_.erase(std::exchange(values[node.first_output + i].name, {}));
  }

  /// Refuses a value that the open block cannot see.
  void require_visible(ValueId value) const {
    const Node& node = node_of(value);
    BlockId block = open_block;
    while (block != no_id && block != node.block) block = blocks[block].parent;
    if (node.discarded) refuse("a variable comes from a cond or while_loop that was built again, or never finished");
    if (block == no_id)
      refuse("\"{}\" only has a value inside its cond or while_loop; return it from there", values[value].name);
  }

  SignedIndexing<std::deque<Node>> nodes;
  SignedIndexing<std::deque<GraphValue>> values;
  SignedIndexing<std::deque<Block>> blocks{Block{}};
  ValueIds losses;
  ValueIds marked_outputs;
  BlockId open_block = top_block;
  /// The prefix of new names.
  std::string scope;

  /// Constants made from ordinary arrays, so that one used twice is stored once.
  ValueTable<ValueId, Identity::contents> captured;
  /// The variables that share their memory with a layer. A recording has none.
  ValueTable<ValueIds> shared;
  bool shares_parameters = true;
  /// By `Storage::parameter`: the layers' arrays that it shares, and those that a constant was computed from.
  std::set<std::uint32_t> shared_parameters, frozen_parameters;
  /// By the address of each layer's mode.
  std::map<const bool*, LayerMode> modes;
  /// Changes with the set of trainable variables.
  Dependency trainable_set;
  /// By the values that are wanted and those that are fed.
  std::map<std::pair<ValueIds, ValueIds>, std::shared_ptr<const RunOrder>> orders;

  mutable std::recursive_mutex mutex;
  /// Held throughout a run that has assign nodes.
  std::recursive_mutex assigning;

 private:
  void generate_name(ValueId value, const std::string& base) {
    std::string name = unused_name(base);
    names_.emplace(name, value);
    values[value].name = std::move(name);
  }

  std::unordered_map<std::string, ValueId> names_;
  std::unordered_map<std::string, int> next_suffix_;
};

/// Runs `work` with the graph locked, and gives its errors the caller's name.
template <class Work> decltype(auto) locked(std::string_view caller, const GraphData& graph, const Work& work) {
  const std::lock_guard lock(graph.mutex);
  const HandlingFreeSizes handling;
  return on_behalf_of(caller, work);
}

/// For each block, its nodes in order, without those that were discarded.
using NodesByBlock = SignedIndexing<std::vector<std::vector<const Node*>>>;
inline NodesByBlock nodes_by_block(const GraphData& graph) {
  NodesByBlock nodes(graph.blocks.size());
  for (const Node& node : graph.nodes) {
    if (!node.discarded) nodes[node.block].push_back(&node);
  }
  return nodes;
}

/// What one of a node's blocks is called.
inline std::string_view block_name(NodeKind kind, int which) {
  return kind == NodeKind::cond                 ? (which == 0 ? "if_true" : "if_false")
         : which == 0 && kind != NodeKind::scan ? "condition"
                                                : "body";
}
inline std::string_view block_name(const Node& node, BlockId block) {
  return block_name(node.kind, block == node.blocks[0] ? 0 : 1);
}

/// Calls `f(value)` for each value that a node or its blocks' results refer to.
template <class F> void for_each_use(const GraphData& graph, const Node& node, const F& f) {
  for (const NodeInput& input : node.inputs) {
    if (input.value != no_id) f(input.value);
  }
  for (const ValueId value : node.after) f(value);
  for (const BlockId block : node.blocks) {
    for (const ValueId value : graph.blocks[block].results) f(value);
  }
}

}  // namespace ndtape::detail
