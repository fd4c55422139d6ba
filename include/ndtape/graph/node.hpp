#pragma once

// A graph is a list of nodes in the order of their making, which is also an order in which they can run. The bodies of
// control flow are blocks: sets of nodes in that same list, which see the values of the blocks around them.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/dispatch/value_table.hpp"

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
  scan,
};

inline constexpr std::string_view node_kind_names[] = {"placeholder", "variable",     "constant", "op",    "identity",
                                                       "assign",      "random_state", "switch",   "merge", "cond",
                                                       "while_loop",  "parameter",    "scan"};

/// A value, or a C++ number, which keeps its weak place in promotion.
struct NodeInput {
  NodeInput(ValueId id) noexcept : value(id) {}
  explicit NodeInput(const Scalar& scalar) noexcept : number(scalar) {}

  ValueId value = no_id;
  Scalar number;
};

/// Once a node is in a graph only `array` and its flags change, so a run reads the rest without a lock.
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
  /// The true and the false branch, a loop's condition and body, or a scan's body.
  std::vector<BlockId> blocks = {};
  /// A scan's inputs are so many states, and then the arrays that it goes through.
  int states = 0;
  bool reverse = false, checkpoint = false;
  bool trainable = false;
  /// `Graph::freeze` has told optimisers to leave its array alone.
  bool froze_array = false;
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

}  // namespace ndtape::detail
