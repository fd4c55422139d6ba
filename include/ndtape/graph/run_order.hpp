#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ndtape/graph/graph_data.hpp"
#include "ndtape/graph/idioms.hpp"
#include "ndtape/graph/plan_cache.hpp"

namespace ndtape::detail {

/// The nodes that these values need, in order. The search stops at fed values.
inline std::vector<NodeId> needed_nodes(const GraphData& graph, const ValueIds& wanted, const ValueIds& fed) {
  const std::unordered_set<ValueId> given(fed.begin(), fed.end());
  std::unordered_set<NodeId> seen;
  std::vector<NodeId> needed;
  const auto need = [&](ValueId value) {
    const NodeId node = graph.values[value].node;
    if (!given.contains(value) && seen.insert(node).second) needed.push_back(node);
  };
  for (const ValueId value : wanted) need(value);
  for (std::size_t next = 0; next < needed.size();) {
    const Node& node = graph.nodes[needed[next++]];
    for_each_use(graph, node, need);
    for (const BlockId block : node.blocks) {
      for (const ValueId parameter : graph.blocks[block].parameters) need(parameter);
    }
  }
  std::sort(needed.begin(), needed.end());
  return needed;
}

/// The nodes that some values need, in order, and where a run keeps their arrays. Threads share it.
struct RunOrder {
  /// Each run of a block has arrays of its own.
  struct Slot {
    /// A place in `blocks`; `no_id` for an input that is a number.
    int block = no_id;
    int index = 0;
  };

  /// Its nodes are adjacent steps, which run only where the fused op does not.
  struct PlacedIdiom {
    Idiom idiom;
    std::vector<Slot> inputs = {};
  };

  struct Step {
    const Node* node;
    std::vector<Slot> inputs = {}, after = {};
    int first_output = 0;
    /// The slots of its own block that nothing reads after this step.
    std::vector<int> released = {};
    /// Places in `RunOrder::blocks`.
    std::vector<int> blocks = {};
    /// The idiom that begins with this step, if any.
    std::shared_ptr<const PlacedIdiom> idiom = {};
  };

  struct Sequence {
    SignedIndexing<std::vector<Step>> steps;
    std::vector<Slot> parameters, results;
    int slots = 0;
  };

  struct Source {
    const Node* node;
    int slot;
  };

  /// The fed values have the first slots of the first block, in the order given, and the wanted ones are its results.
  SignedIndexing<std::vector<Sequence>> blocks;
  /// The placeholders, variables and constants that are needed and not fed.
  std::vector<Source> sources;
  /// An assign node, and the branch that it lies on of a cond on a constant, such as a layer's mode, if it does.
  struct Assignment {
    const Node* constant = nullptr;
    bool branch = true;
  };
  std::vector<Assignment> assignments;

  /// The graph must be locked.
  bool may_assign() const {
    return std::ranges::any_of(assignments, [](const Assignment& x) {
      return x.constant == nullptr || (*raw(x.constant->array).data<std::uint8_t>() != 0) == x.branch;
    });
  }

  mutable PlanCache plans{PlanCache::Use::graph};
  /// For the gradients, by the values that they are for. Hold the graph's mutex to look one up.
  mutable std::map<ValueIds, std::shared_ptr<PlanCache>> gradient_plans;
};

class RunOrderBuilder {
 public:
  RunOrderBuilder(RunOrder& order, const GraphData& graph, const ValueIds& wanted, const ValueIds& fed)
      : order_(order), graph_(graph), fed_(fed.size()) {
    place_of(top_block);
    for (const ValueId value : fed) add_slot(value, top_block);
    add_all(needed_nodes(graph, wanted, fed), wanted, fed);
    finish_block(top_block, no_id, wanted);
    for (const Life& life : lives_) {
      if (life.last_use != no_id && !life.is_result)
        order_.blocks[life.slot.block].steps[step_of_[life.last_use]].released.push_back(life.slot.index);
    }
  }

 private:
  struct Life {
    RunOrder::Slot slot;
    BlockId block;
    /// A node of that same block.
    NodeId last_use = no_id;
    bool is_result = false;
  };

  /// An idiom's nodes wait for its last one, by which time all of its inputs exist.
  void add_all(const std::vector<NodeId>& needed, const ValueIds& wanted, const ValueIds& fed) {
    const std::vector<Idiom> idioms = find_idioms(graph_, needed, wanted, fed);
    for (const Idiom& idiom : idioms) {
      for (const NodeId node : idiom.nodes) idiom_of_[node] = &idiom;
    }
    for (const NodeId node : needed) {
      const auto found = idiom_of_.find(node);
      if (found == idiom_of_.end()) {
        add(node);
      } else if (node == found->second->nodes.back()) {
        add_idiom(*found->second);
      }
    }
    idiom_of_.clear();
  }

  void add_idiom(const Idiom& idiom) {
    for (const NodeId node : idiom.nodes) add(node);
    RunOrder::PlacedIdiom placed{idiom};
    for (const NodeInput& input : idiom.inputs)
      placed.inputs.push_back(input.value == no_id ? RunOrder::Slot() : lives_[life_of_.at(input.value)].slot);
    const NodeId first = idiom.nodes.front();
    order_.blocks[place_of(graph_.nodes[first].block)].steps[step_of_[first]].idiom =
        std::make_shared<const RunOrder::PlacedIdiom>(std::move(placed));
  }

  /// Sorts the nodes of a block as they run.
  std::pair<NodeId, NodeId> turn_of(NodeId node) const {
    const auto found = idiom_of_.find(node);
    return {found == idiom_of_.end() ? node : found->second->nodes.back(), node};
  }

  void add(NodeId id) {
    const Node& node = graph_.nodes[id];
    const std::size_t first = lives_.size();
    for (int i = 0; i < node.outputs; ++i) add_slot(node.first_output + i, node.block);
    if (node.is_source()) order_.sources.push_back({&node, lives_[first].slot.index});
    if (node.is_source() || node.kind == NodeKind::parameter) return;
    if (node.kind == NodeKind::assign) order_.assignments.push_back(assignment_in(node.block));

    RunOrder::Step step{.node = &node, .first_output = lives_[first].slot.index};
    for (const NodeInput& input : node.inputs)
      step.inputs.push_back(input.value == no_id ? RunOrder::Slot() : use(input.value, id));
    for (const ValueId value : node.after) step.after.push_back(use(value, id));
    for (std::size_t output = first; output < lives_.size(); ++output) lives_[output].last_use = id;
    for (const BlockId block : node.blocks)
      step.blocks.push_back(finish_block(block, id, graph_.blocks[block].results));
    std::vector<RunOrder::Step>& steps = order_.blocks[place_of(node.block)].steps;
    step_of_[id] = static_cast<int>(steps.size());
    steps.push_back(std::move(step));
  }

  RunOrder::Assignment assignment_in(BlockId block) const {
    for (; block != top_block; block = graph_.blocks[block].parent) {
      const Node& owner = graph_.nodes[graph_.blocks[block].owner];
      const ValueId predicate = owner.inputs[0].value;
      if (owner.kind == NodeKind::cond && graph_.node_of(predicate).kind == NodeKind::constant &&
          life_of_.at(predicate) >= fed_)
        return {&graph_.node_of(predicate), block == owner.blocks[0]};
    }
    return {};
  }

  /// A fed value keeps its own slot, even if its node has to run for another output.
  void add_slot(ValueId value, BlockId block) {
    const int place = place_of(block);
    life_of_.emplace(value, lives_.size());
    lives_.push_back({{place, order_.blocks[place].slots++}, block});
  }

  int place_of(BlockId block) {
    const auto [entry, added] = places_.emplace(block, static_cast<int>(order_.blocks.size()));
    if (added) order_.blocks.emplace_back();
    return entry->second;
  }

  /// A use from inside control flow lasts until the cond or loop that stands beside the value has ended.
  RunOrder::Slot use(ValueId value, NodeId user) {
    Life& life = lives_[life_of_.at(value)];
    while (graph_.nodes[user].block != life.block) user = graph_.blocks[graph_.nodes[user].block].owner;
    if (turn_of(user) > turn_of(life.last_use)) life.last_use = user;
    return life.slot;
  }

  int finish_block(BlockId block, NodeId owner, const ValueIds& results) {
    const int place = place_of(block);
    for (const ValueId value : graph_.blocks[block].parameters)
      order_.blocks[place].parameters.push_back(lives_[life_of_.at(value)].slot);
    for (const ValueId value : results) {
      Life& life = lives_[life_of_.at(value)];
      life.is_result |= life.block == block;
      order_.blocks[place].results.push_back(life.block == block ? life.slot : use(value, owner));
    }
    return place;
  }

  RunOrder& order_;
  const GraphData& graph_;
  std::size_t fed_;
  std::unordered_map<ValueId, std::size_t> life_of_;
  std::unordered_map<BlockId, int> places_;
  std::unordered_map<NodeId, int> step_of_;
  std::unordered_map<NodeId, const Idiom*> idiom_of_;
  std::vector<Life> lives_;
};

/// From the graph's cache, which holds the last few dozen.
inline std::shared_ptr<const RunOrder> order_for(GraphData& graph, const ValueIds& wanted, const ValueIds& fed) {
  constexpr std::size_t most_orders = 32;
  std::pair key(wanted, fed);
  if (const auto found = graph.orders.find(key); found != graph.orders.end()) return found->second;
  if (graph.orders.size() == most_orders) graph.orders.clear();
  const auto order = std::make_shared<RunOrder>();
  const RunOrderBuilder builder(*order, graph, wanted, fed);
  return graph.orders.emplace(std::move(key), order).first->second;
}

}  // namespace ndtape::detail
