#include "graph/plan.hpp"

#include <algorithm>
#include <unordered_set>

namespace ndtape::detail {
namespace {

class Planner {
 public:
  Planner(Plan& plan, const GraphData& graph, const ValueIds& fed) : plan_(plan), graph_(graph) {
    place_of(top_block);
    for (const ValueId value : fed) add_slot(value, top_block);
  }

  void add(NodeId id) {
    const Node& node = graph_.nodes[id];
    const int first = plan_.slots;
    for (int i = 0; i < node.outputs; ++i) add_slot(node.first_output + i, node.block);
    plan_.is_pure &= node.kind != NodeKind::placeholder && node.kind != NodeKind::assign &&
                     node.kind != NodeKind::random_state && (node.op == nullptr || node.op->custom == nullptr);
    if (node.is_source()) plan_.sources.push_back({&node, first});
    if (node.is_source() || node.kind == NodeKind::parameter) return;
    plan_.assigns |= node.kind == NodeKind::assign;

    Plan::Step step{.node = &node, .first_output = first};
    for (const NodeInput& input : node.inputs)
      step.inputs.push_back(input.value == no_id ? no_id : use(input.value, id));
    for (int slot = first; slot < plan_.slots; ++slot) lives_[slot].last_use = id;
    for (const BlockId block : node.blocks)
      step.blocks.push_back(finish_block(block, id, graph_.blocks[block].results));
    std::vector<Plan::Step>& steps = plan_.blocks[place_of(node.block)].steps;
    step_of_[id] = static_cast<int>(steps.size());
    steps.push_back(std::move(step));
  }

  void finish(const ValueIds& wanted) {
    finish_block(top_block, no_id, wanted);
    for (int slot = 0; slot < plan_.slots; ++slot) {
      const Life& life = lives_[slot];
      Plan::Sequence& block = plan_.blocks[place_of(life.block)];
      (life.last_use == no_id || life.is_result ? block.released : block.steps[step_of_[life.last_use]].released)
          .push_back(slot);
    }
  }

 private:
  struct Life {
    BlockId block;
    /// A node of that same block.
    NodeId last_use = no_id;
    bool is_result = false;
  };

  /// A fed value keeps its own slot, even if its node has to run for another output.
  void add_slot(ValueId value, BlockId block) {
    slot_of_.emplace(value, plan_.slots++);
    lives_.push_back({block});
  }

  int place_of(BlockId block) {
    const auto [entry, added] = places_.emplace(block, static_cast<int>(plan_.blocks.size()));
    if (added) plan_.blocks.emplace_back();
    return entry->second;
  }

  /// A use from inside control flow lasts until the cond or loop that stands beside the value has ended.
  int use(ValueId value, NodeId user) {
    const int slot = slot_of_.at(value);
    while (graph_.nodes[user].block != lives_[slot].block) user = graph_.blocks[graph_.nodes[user].block].owner;
    lives_[slot].last_use = std::max(lives_[slot].last_use, user);
    return slot;
  }

  int finish_block(BlockId block, NodeId owner, const ValueIds& results) {
    const int place = place_of(block);
    for (const ValueId value : graph_.blocks[block].parameters)
      plan_.blocks[place].parameters.push_back(slot_of_.at(value));
    for (const ValueId value : results) {
      Life& life = lives_[slot_of_.at(value)];
      life.is_result |= life.block == block;
      plan_.blocks[place].results.push_back(life.block == block ? slot_of_.at(value) : use(value, owner));
    }
    return place;
  }

  Plan& plan_;
  const GraphData& graph_;
  std::unordered_map<ValueId, int> slot_of_;
  std::unordered_map<BlockId, int> places_;
  std::unordered_map<NodeId, int> step_of_;
  std::vector<Life> lives_;
};

}  // namespace

std::vector<NodeId> needed_nodes(const GraphData& graph, const ValueIds& wanted, const ValueIds& fed) {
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

Plan::Plan(const GraphData& graph, const ValueIds& wanted, const ValueIds& fed) {
  Planner planner(*this, graph, fed);
  for (const NodeId node : needed_nodes(graph, wanted, fed)) planner.add(node);
  planner.finish(wanted);
}

std::shared_ptr<const Plan> plan_for(GraphData& graph, const ValueIds& wanted, const ValueIds& fed) {
  constexpr std::size_t most_plans = 32;
  std::pair key(wanted, fed);
  if (const auto found = graph.plans.find(key); found != graph.plans.end()) return found->second;
  if (graph.plans.size() == most_plans) graph.plans.clear();
  return graph.plans.emplace(std::move(key), std::make_shared<Plan>(graph, wanted, fed)).first->second;
}

}  // namespace ndtape::detail
