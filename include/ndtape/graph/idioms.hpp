#pragma once

// An idiom is a group of nodes that spells out one of the library's fused ops, such as attention or GELU. A run calls
// that op in the group's place, and the graph stays as it is.

#include <memory>
#include <span>
#include <vector>

#include "ndtape/graph/graph_data.hpp"

namespace ndtape::detail {

struct IdiomForm;

struct Idiom {
  /// In order. Only the last one's result is used outside the group.
  std::vector<NodeId> nodes;
  std::vector<NodeInput> inputs;
  std::shared_ptr<const IdiomForm> form;
};

/// The idioms among the nodes that a run needs. They share no node, and no inner value of theirs is wanted or fed.
std::vector<Idiom> find_idioms(const GraphData& graph, const std::vector<NodeId>& needed, const ValueIds& wanted,
                               const ValueIds& fed);

/// The fused op's result from an operand for each input. It is undefined, and the operands are untouched, where the op
/// cannot stand for the nodes on these arrays.
NDArray run_idiom(const Idiom& idiom, std::span<Operand> operands);

}  // namespace ndtape::detail
