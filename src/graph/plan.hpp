#pragma once

#include "compiler/plan_cache.hpp"
#include "graph/graph_data.hpp"

namespace ndtape::detail {

/// The nodes that some values need, in order, over numbered slots. Threads share it.
struct Plan {
  using Slots = std::vector<int>;

  struct Step {
    const Node* node;
    /// `no_id` for a number.
    Slots inputs = {};
    int first_output = 0;
    /// The slots that nothing reads after this step.
    Slots released = {};
    /// Places in `Plan::blocks`.
    std::vector<int> blocks = {};
  };

  struct Sequence {
    std::vector<Step> steps;
    Slots parameters;
    Slots results;
    /// What is left to free once the results have been taken.
    Slots released;
  };

  struct Source {
    const Node* node;
    int slot;
  };

  /// The fed values have the first slots, in the order given. The wanted ones are the results of the first block.
  Plan(const GraphData& graph, const ValueIds& wanted, const ValueIds& fed);

  std::vector<Sequence> blocks;
  /// The placeholders, variables and constants that are needed and not fed.
  std::vector<Source> sources;
  int slots = 0;
  bool assigns = false;
  /// Whether its results follow from the feeds and the graph's variables alone, so that a run can be compiled.
  bool is_pure = true;
  mutable PlanCache compiled{PlanCache::Use::graph};
};

/// The nodes that these values need, in order. The search stops at fed values.
std::vector<NodeId> needed_nodes(const GraphData& graph, const ValueIds& wanted, const ValueIds& fed);

/// From the graph's cache, which holds the last few dozen.
std::shared_ptr<const Plan> plan_for(GraphData& graph, const ValueIds& wanted, const ValueIds& fed);

}  // namespace ndtape::detail
