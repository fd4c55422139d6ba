#pragma once

// A graph is a list of nodes in the order of their making, which is also an order in which they can run. The bodies of
// control flow are blocks: sets of nodes in that same list, which see the values of the blocks around them.

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/graph/graph.hpp"

namespace ndtape::detail {

using ValueId = int;
using NodeId = int;
using BlockId = int;
using ValueIds = std::vector<ValueId>;

inline constexpr int no_id = -1;
inline constexpr BlockId top_block = 0;
/// Running, saving and loading recurse once for each level of control flow.
inline constexpr int max_nesting = 64;

enum class NodeKind : std::uint8_t {
  placeholder,
  variable,
  constant,
  op,
  identity,
  assign,
  /// The state for one draw from the default generator.
  random_state,
  switch_on,
  merge,
  cond,
  while_loop,
  /// What a loop's block is given.
  parameter,
};

inline constexpr std::string_view node_kind_names[] = {"placeholder", "variable", "constant",     "op",
                                                       "identity",    "assign",   "random_state", "switch",
                                                       "merge",       "cond",     "while_loop",   "parameter"};

/// A value, or a C++ number, which keeps its weak place in promotion.
struct NodeInput {
  NodeInput(ValueId id) noexcept : value(id) {}
  explicit NodeInput(const Scalar& scalar) noexcept : number(scalar) {}

  ValueId value = no_id;
  Scalar number;
};

/// Once a node is in a graph only `array`, `trainable` and `discarded` change, so a run reads the rest without a lock.
struct Node {
  bool is_source() const noexcept { return kind <= NodeKind::constant; }
  std::string_view label() const { return kind == NodeKind::op ? op->name : node_kind_names[static_cast<int>(kind)]; }

  NodeKind kind;
  std::vector<NodeInput> inputs = {};
  /// Values that must be computed too, and are not read.
  ValueIds after = {};
  std::shared_ptr<const OpDef> op = {};
  std::shared_ptr<const OwnedParams> params = {};
  /// A source's value, or the variable that an assign node writes to.
  NDArray array = {};
  ValueId target = no_id;
  /// The true and the false branch, or a loop's condition and body.
  std::vector<BlockId> blocks = {};
  bool trainable = false;
  /// It belongs to a block that was never finished, or to a recording that did not need it.
  bool discarded = false;
  BlockId block = top_block;
  ValueId first_output = 0;
  int outputs = 0;
};

struct GraphValue {
  NodeId node;
  ArraySpec spec;
  std::string name;
  /// Such a name gives way to the user's.
  bool generated = true;
};

struct Block {
  BlockId parent = no_id;
  int depth = 0;
  NodeId owner = no_id;
  ValueIds parameters = {};
  ValueIds results = {};
};

struct Plan;

/// Hold `mutex` while using any of this.
class GraphData : public std::enable_shared_from_this<GraphData> {
 public:
  GraphData() = default;
  /// With arrays of its own.
  GraphData(const GraphData& other);

  const Node& node_of(ValueId value) const { return nodes[values[value].node]; }
  Node& node_of(ValueId value) { return nodes[values[value].node]; }
  const ArraySpec& spec(ValueId value) const { return values[value].spec; }

  /// Refuses an unknown name, and suggests the nearest.
  ValueId find(std::string_view name) const;
  /// The same, for a value outside every block.
  ValueId find_at_top(std::string_view name) const;
  bool contains(std::string_view name) const { return names_.contains(std::string(name)); }

  /// Appends a node to the open block, or a source to the top one, and generates names. Returns its first output.
  ValueId add(Node node, std::vector<ArraySpec> specs);
  /// Refuses an empty name, or one that the user has already given.
  void require_free(const std::string& name) const;
  void rename(ValueId value, const std::string& name);
  void discard(NodeId node);

  /// Refuses a value that the open block cannot see.
  void require_visible(ValueId value) const;

  std::deque<Node> nodes;
  std::deque<GraphValue> values;
  std::deque<Block> blocks{Block{}};
  ValueIds losses;
  ValueIds marked_outputs;
  BlockId open_block = top_block;
  /// The prefix of new names.
  std::string scope;

  /// Constants made from ordinary arrays, by storage id and version, so that one used twice is stored once.
  std::multimap<std::pair<std::uint64_t, std::uint64_t>, std::pair<Layout, ValueId>> captured;
  /// The variables that share their memory with a layer.
  std::map<const Storage*, ValueId> shared;
  /// By the values that are wanted and those that are fed.
  std::map<std::pair<ValueIds, ValueIds>, std::shared_ptr<const Plan>> plans;

  mutable std::recursive_mutex mutex;
  /// Held throughout a run that has assign nodes.
  std::recursive_mutex assigning;

 private:
  void generate_name(ValueId value, const std::string& base);

  std::unordered_map<std::string, ValueId> names_;
  std::unordered_map<std::string, int> next_suffix_;
};

/// Runs `work` with the graph locked, and gives its errors the caller's name.
template <class Work> decltype(auto) locked(std::string_view caller, const GraphData& graph, const Work& work) {
  const std::lock_guard lock(graph.mutex);
  return on_behalf_of(caller, work);
}

/// A copy for a graph to keep, which no tape follows and no workspace holds.
NDArray kept_copy(const NDArray& x, DType dtype);

/// For each block, its nodes in order, without those that were discarded.
using NodesByBlock = std::vector<std::vector<const Node*>>;
NodesByBlock nodes_by_block(const GraphData& graph);

/// What one of a node's two blocks is called.
inline std::string_view block_name(NodeKind kind, int which) {
  return kind == NodeKind::cond ? (which == 0 ? "if_true" : "if_false") : which == 0 ? "condition" : "body";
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
