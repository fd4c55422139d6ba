#include "graph/run.hpp"

#include <algorithm>

#include "graph/build.hpp"
#include "graph/plan.hpp"
#include "ndtape/core/pool.hpp"
#include "ndtape/graph/control_flow.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/random.hpp"

namespace ndtape::detail {
namespace {

/// One run of a plan. A slot with an undefined array stands for a branch that was not taken.
class Run {
 public:
  Run(GraphData& graph, const Plan& plan, Taps* taps)
      : graph_(graph), plan_(plan), taps_(taps), slots_(static_cast<std::size_t>(plan.slots)) {}

  /// The graph must be locked.
  void take_inputs(const ValueIds& fed, const Arrays& feeds) {
    for (std::size_t slot = 0; slot < fed.size(); ++slot) tap(fed[slot], slots_[slot] = feeds[slot], true);
    for (const auto& [node, source] : plan_.sources) {
      if (!node->array.defined()) refuse("the placeholder \"{}\" needs a feed", graph_.values[node->first_output].name);
      tap(node->first_output, slots_[source] = node->array, false);
    }
  }

  Arrays run_block(int place, Arrays arguments) {
    const Plan::Sequence& block = plan_.blocks[place];
    for (std::size_t i = 0; i < arguments.size(); ++i) slots_[block.parameters[i]] = std::move(arguments[i]);
    for (const Plan::Step& step : block.steps) {
      run_step(step);
      for (int i = 0; taps_ != nullptr && i < step.node->outputs; ++i)
        tap(step.node->first_output + i, slots_[step.first_output + i], true);
      for (const int slot : step.released) slots_[slot] = NDArray();
    }
    Arrays results;
    for (const int slot : block.results) results.push_back(slots_[slot]);
    for (const int slot : block.released) slots_[slot] = NDArray();
    return results;
  }

  /// Every read has seen the old values, and a run that failed has written nothing.
  void write_variables() const {
    without_recording([&] {
      for (const auto& [variable, value] : writes_) variable->assign(value);
    });
  }

 private:
  void tap(ValueId value, NDArray& array, bool may_be_shared) {
    if (taps_ == nullptr || !array.defined()) return;
    const auto entry = taps_->arrays.find(value);
    if (entry == taps_->arrays.end() || entry->second.defined()) return;
    // A tape knows values by storage, so a feed or a view would get the gradient of its other uses too.
    if (may_be_shared) array = array.copy();
    taps_->tape.watch(entry->second = array);
  }

  template <class Work> decltype(auto) at_node(const Node& node, const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      const std::lock_guard lock(graph_.mutex);
      fail(error.op() == unnamed ? node.label() : error.op(), "{} (at node \"{}\")", error.cause(),
           graph_.values[node.first_output].name);
    }
  }

  bool holds(const Node& node, const NDArray& predicate) const {
    return at_node(node, [&] {
      check_predicate(predicate);
      return predicate.item<bool>();
    });
  }

  void set_outputs(const Plan::Step& step, Arrays outputs) {
    std::move(outputs.begin(), outputs.end(), slots_.begin() + step.first_output);
  }

  void run_step(const Plan::Step& step) {
    const Node& node = *step.node;
    NDArray* outputs = &slots_[step.first_output];
    const auto input = [&](std::size_t i) -> const NDArray& { return slots_[step.inputs[i]]; };
    const auto is_dead = [&](int slot) { return slot != no_id && !slots_[slot].defined(); };
    if (node.kind != NodeKind::merge && std::any_of(step.inputs.begin(), step.inputs.end(), is_dead)) return;
    switch (node.kind) {
      case NodeKind::op:
        return at_node(node, [&] { run_op(step); });
      case NodeKind::merge:
        return at_node(node, [&] { run_merge(step); });
      case NodeKind::assign:
        return at_node(node, [&] { run_assign(node, input(0), *outputs); });
      case NodeKind::cond:
        return set_outputs(step, run_block(step.blocks[holds(node, input(0)) ? 0 : 1], {}));
      case NodeKind::while_loop:
        return run_loop(step);
      case NodeKind::switch_on:
        outputs[holds(node, input(1)) ? 1 : 0] = input(0);
        return;
      case NodeKind::random_state:
        *outputs = next_state(random::default_generator());
        return;
      default:
        *outputs = input(0);
    }
  }

  void run_op(const Plan::Step& step) {
    const Node& node = *step.node;
    PoolVector<Operand> operands;
    operands.reserve(step.inputs.size());
    for (const int slot : step.inputs) {
      if (slot == no_id) {
        operands.emplace_back(node.inputs[operands.size()].number);
      } else if (node.op->elementwise &&
                 std::find(step.released.begin(), step.released.end(), slot) != step.released.end()) {
        operands.emplace_back(std::move(slots_[slot]));
      } else {
        operands.emplace_back(slots_[slot]);
      }
    }
    if (node.op->shapes == nullptr && node.op->custom == nullptr) {
      slots_[step.first_output] = dispatch(*node.op, operands, node.params->get());
      return;
    }
    Arrays outputs = dispatch_all(*node.op, operands, node.params->get());
    if (std::ssize(outputs) != node.outputs)
      refuse("it gave {} outputs, and its node has {}; give it a shape rule", outputs.size(), node.outputs);
    set_outputs(step, std::move(outputs));
  }

  void run_merge(const Plan::Step& step) {
    NDArray& output = slots_[step.first_output];
    for (const int slot : step.inputs) {
      if (!slots_[slot].defined()) continue;
      if (output.defined()) refuse("more than one branch has a value");
      output = slots_[slot];
    }
  }

  void run_assign(const Node& node, const NDArray& value, NDArray& output) {
    if (value.shape() != node.array.shape())
      refuse("the variable has shape {}, and the value {}", node.array.shape(), value.shape());
    output = value.astype(node.array.dtype());
    writes_.emplace_back(&node.array, output);
  }

  void run_loop(const Plan::Step& step) {
    Arrays state;
    for (const int slot : step.inputs) state.push_back(slots_[slot]);
    for (;;) {
      const NDArray predicate = run_block(step.blocks[0], state)[0];
      const auto defined = [](const NDArray& x) { return x.defined(); };
      if (!predicate.defined() || !std::all_of(state.begin(), state.end(), defined)) return;
      if (!holds(*step.node, predicate)) return set_outputs(step, std::move(state));
      if (++iterations_ > loop_limit_) {
        at_node(*step.node,
                [&] { refuse("the run's loops go on past {} iterations; set_loop_limit() allows more", loop_limit_); });
      }
      state = run_block(step.blocks[1], std::move(state));
    }
  }

  GraphData& graph_;
  const Plan& plan_;
  Taps* taps_;
  PoolVector<NDArray> slots_;
  std::vector<std::pair<const NDArray*, NDArray>> writes_;
  std::int64_t iterations_ = 0, loop_limit_ = loop_limit();
};

}  // namespace

NDArray fitted(const GraphValue& value, const NDArray& feed) {
  if (!feed.defined() || storage(feed).kind != Storage::Kind::plain)
    require_data(unnamed, feed, fmt::format("the array for \"{}\"", value.name));
  check_fits(value, feed);
  return ops::in_dtype(feed, value.spec.dtype);
}

Feeds fitted_feeds(std::string_view caller, const GraphData& graph, const NamedArrays& feeds) {
  return locked(caller, graph, [&] {
    Feeds result;
    for (const auto& [name, feed] : feeds) {
      const ValueId value = graph.find_at_top(name);
      result.emplace(value, fitted(graph.values[value], feed));
    }
    return result;
  });
}

Arrays run_graph(std::string_view caller, GraphData& graph, const ValueIds& wanted, const Feeds& feeds, Taps* taps) {
  ValueIds fed;
  for (const auto& [value, feed] : feeds) fed.push_back(value);
  const std::shared_ptr<const Plan> plan = locked(caller, graph, [&] { return plan_for(graph, wanted, fed); });
  std::unique_lock assigning(graph.assigning, std::defer_lock);
  if (plan->assigns) assigning.lock();

  const auto interpret = [&](const Arrays& arrays) {
    Run run(graph, *plan, taps);
    locked(caller, graph, [&] { run.take_inputs(fed, arrays); });
    Arrays results = run.run_block(0, {});
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i].defined()) {
        locked(caller, graph, [&] {
          refuse("\"{}\" has no value, because it lies on a branch that was not taken", graph.values[wanted[i]].name);
        });
      }
      if (!owns_alone(results[i])) results[i] = results[i].copy();
    }
    run.write_variables();
    return results;
  };
  Arrays arrays;
  for (const auto& [value, feed] : feeds) arrays.push_back(feed);
  return plan->is_pure && taps == nullptr ? from_arrays<Arrays>(plan->compiled.run(interpret, arrays))
                                          : interpret(arrays);
}

}  // namespace ndtape::detail
