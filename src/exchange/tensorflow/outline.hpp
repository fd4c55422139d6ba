#pragma once

// Which nodes of a body are needed, and which of them make up its loops.

#include <optional>
#include <vector>

#include "exchange/builder.hpp"
#include "exchange/tensorflow/graph_def.hpp"

namespace ndtape::detail::importing::tensorflow {

/// What is worked out once for a node, however often its loop or function is built.
struct NodeNotes {
  /// Present if the node is needed.
  std::optional<Attributes> attributes = {};
  /// Whether it is skipped or overridden.
  bool is_replaced = false;
  bool is_statistic = false;
  bool was_reached = false;
  bool has_failed = false;
  /// One more than the last output that is used.
  int outputs = 1;
  /// The loop that an Enter, a loop's Merge or an Exit belongs to, and for the last two its variable.
  int frame = -1;
  int variable = -1;
  /// The graph's array for a Const or a placeholder.
  NDArray source = {};
};

/// A TensorFlow 1 loop. Each variable goes Enter, Merge, Switch, the body, NextIteration and back, and leaves by Exit.
struct Frame {
  struct Variable {
    int enter;
    int merge;
    int next;
    std::vector<int> switches = {};
  };
  std::vector<int> enters;
  std::vector<Variable> variables;
  int condition = -1;
};

struct Outline {
  /// Refuses a body that needs a variable, an input that does not exist, or a malformed loop. The inputs that a needed
  /// node can do without are taken out of it.
  Outline(Body whole, GraphDef& file, const ModelBuilder& builder);

  Body body;
  std::vector<NodeNotes> notes;
  std::vector<Frame> frames;
};

/// The names of the nodes that nothing uses, without those that cannot be a model's result.
std::vector<std::string> unused_results(const Body& body);

}  // namespace ndtape::detail::importing::tensorflow
