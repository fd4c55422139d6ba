#pragma once

// Runs a graph node by node, through dispatch. A plan is what the tracer makes of such a run.

#include <algorithm>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/graph/branching.hpp"
#include "ndtape/graph/run_order.hpp"
#include "ndtape/ops/random.hpp"
#include "ndtape/ops/require.hpp"

namespace ndtape::detail {

/// Arrays that stand in for values during a run, by value.
using Feeds = std::map<ValueId, NDArray>;

/// Values that a run is to differentiate by. It puts their arrays in `arrays`, each in a storage of its own, and has
/// the tape watch them. One that the run does not reach stays undefined.
struct Taps {
  Tape& tape;
  Feeds arrays;
};

/// `x` in a dtype of its kind or a higher one. Refuses an integer that would wrap.
inline NDArray converted_exactly(const NDArray& x, DType dtype, std::string_view what) {
  const NDArray converted = ops::in_dtype(x, dtype);
  if (!is_integer(x.dtype()) || !is_integer(dtype) || promote_types(x.dtype(), dtype) == dtype) return converted;
  return ops::provided(converted == x, fmt::format("{} holds an integer that does not fit {}", what, dtype), converted);
}

/// One run. A slot with an undefined array stands for a branch that was not taken.
class Interpreter {
 public:
  Interpreter(GraphData& graph, const RunOrder& order, Taps* taps)
      : graph_(graph), order_(order), taps_(taps), frames_(order.blocks.size()) {}

  /// The wanted values, from an array for each fed one. They share memory with nothing else.
  Arrays run(std::string_view caller, const ValueIds& wanted, const ValueIds& fed, const Arrays& feeds) {
    PoolVector<NDArray> slots(static_cast<std::size_t>(order_.blocks[0].slots));
    locked(caller, graph_, [&] { take_inputs(slots, fed, feeds); });
    Arrays results = run_steps(0, std::move(slots));
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) continue;
      locked(caller, graph_, [&] {
        refuse("\"{}\" has no value, because it lies on a branch that was not taken", graph_.values[wanted[i]].name);
      });
    }
    results = unshared(std::move(results));
    // Every read has seen the old values, and a run that failed has written nothing.
    without_recording([&] {
      for (const auto& [variable, value] : writes_) variable->assign(value);
    });
    return results;
  }

 private:
  using Step = RunOrder::Step;

  NDArray& at(RunOrder::Slot slot) const { return frames_[slot.block][slot.index]; }

  void take_inputs(PoolVector<NDArray>& slots, const ValueIds& fed, const Arrays& feeds) {
    for (std::size_t slot = 0; slot < fed.size(); ++slot) tap(fed[slot], slots[slot] = feeds[slot], true);
    for (const auto& [node, slot] : order_.sources) {
      if (!node->array.defined()) refuse("the placeholder \"{}\" needs a feed", graph_.values[node->first_output].name);
      if (node->kind == NodeKind::constant && is_compiling()) interceptors.guards->expect_constant(node->array);
      tap(node->first_output, slots[slot] = node->array, false);
    }
    for (const auto& [mode, layer] : graph_.modes) {
      if (!layer.assumed || layer.called_in_both) continue;
      if (is_compiling()) interceptors.guards->read_setting(layer.mode);
      if (*mode != layer.first) {
        refuse(
            "a layer could enter the graph only in the mode that it then had, and is now in {}; build the graph again",
            *mode ? "training" : "evaluation");
      }
    }
  }

  Arrays run_block(int place, Arrays arguments) {
    const RunOrder::Sequence& block = order_.blocks[place];
    PoolVector<NDArray> slots(static_cast<std::size_t>(block.slots));
    for (std::size_t i = 0; i < arguments.size(); ++i) slots[block.parameters[i].index] = std::move(arguments[i]);
    return run_steps(place, std::move(slots));
  }

  Arrays run_steps(int place, PoolVector<NDArray> slots) {
    const RunOrder::Sequence& block = order_.blocks[place];
    frames_[place] = slots.data();
    std::size_t fused = 0;
    for (const Step& step : block.steps) {
      if (step.idiom != nullptr && run_fused({&step, step.idiom->idiom.nodes.size()}, place))
        fused = step.idiom->idiom.nodes.size();
      if (fused > 0) {
        --fused;
      } else {
        run_step(step, place);
      }
      for (int i = 0; taps_ != nullptr && i < step.node->outputs; ++i)
        tap(step.node->first_output + i, slots[step.first_output + i], true);
      for (const int slot : step.released) slots[slot] = NDArray();
    }
    Arrays results;
    for (const RunOrder::Slot slot : block.results) results.push_back(at(slot));
    return results;
  }

  void tap(ValueId value, NDArray& array, bool may_be_shared) {
    if (taps_ == nullptr || !array.defined()) return;
    const auto entry = taps_->arrays.find(value);
    if (entry == taps_->arrays.end() || entry->second.defined()) return;
    // A tape knows values by storage, so a feed or a view would get the gradient of its other uses too.
    if (may_be_shared) array = array.copy();
    taps_->tape.watch(entry->second = array);
  }

  std::string name_of(const Node& node) const {
    const std::lock_guard lock(graph_.mutex);
    return graph_.values[node.first_output].name;
  }

  /// While one lives, the steps of a plan that is being traced belong to the node.
  struct InNode {
    InNode(const Interpreter& run, const Node& node) {
      if (is_compiling()) interceptors.guards->at_node(run.name_of(node));
    }
    ~InNode() {
      if (is_compiling()) interceptors.guards->at_node({});
    }
  };

  template <class Work> decltype(auto) at_node(const Node& node, const Work& work) const {
    try {
      const InNode in_node(*this, node);
      return work();
    } catch (const Error& error) {
      fail(error.op() == unnamed ? node.label() : error.op(), "{} (at node \"{}\")", error.cause(), name_of(node));
    }
  }

  bool holds(const Node& node, const NDArray& predicate) const {
    return at_node(node, [&] { return decide(predicate); });
  }

  void run_step(const Step& step, int place) {
    const Node& node = *step.node;
    NDArray* outputs = &at({place, step.first_output});
    const auto input = [&](std::size_t i) -> const NDArray& { return at(step.inputs[i]); };
    const auto is_dead = [&](RunOrder::Slot slot) { return slot.block != no_id && !at(slot).defined(); };
    if (node.kind != NodeKind::merge && std::ranges::any_of(step.inputs, is_dead)) return;
    switch (node.kind) {
      case NodeKind::op:
        return at_node(node, [&] { run_op(step, place, outputs); });
      case NodeKind::merge:
        return at_node(node, [&] { run_merge(step, *outputs); });
      case NodeKind::assign:
        return at_node(node, [&] { run_assign(node, input(0), *outputs); });
      case NodeKind::cond:
      case NodeKind::while_loop:
        std::ranges::move(node.kind == NodeKind::cond ? run_cond(step) : run_loop(step), outputs);
        return;
      case NodeKind::scan:
        std::ranges::move(run_scan_node(step), outputs);
        return;
      case NodeKind::switch_on:
        outputs[holds(node, input(1)) ? 1 : 0] = input(0);
        return;
      case NodeKind::random_state:
        *outputs = next_state(random::default_generator());
        return;
      default:
        for (const RunOrder::Slot slot : step.after) {
          if (is_compiling() && !is_dead(slot)) interceptors.guards->require_computed(at(slot));
        }
        *outputs = input(0);
    }
  }

  /// Gives the last of an idiom's steps its result, unless the steps have to run.
  bool run_fused(std::span<const Step> steps, int place) {
    const RunOrder::PlacedIdiom& placed = *steps.front().idiom;
    const auto is_tapped = [&](const Step& step) { return taps_->arrays.contains(step.node->first_output); };
    if (taps_ != nullptr && std::ranges::any_of(steps.first(steps.size() - 1), is_tapped)) return false;
    PoolVector<Operand> operands;
    operands.reserve(placed.inputs.size());
    for (const RunOrder::Slot slot : placed.inputs) {
      const auto releases = [&](const Step& step) { return std::ranges::count(step.released, slot.index) > 0; };
      if (slot.block == no_id) {
        operands.emplace_back(placed.idiom.inputs[operands.size()].number);
      } else if (slot.block == place && std::ranges::any_of(steps, releases)) {
        operands.emplace_back(std::move(at(slot)));
      } else {
        operands.emplace_back(at(slot));
      }
    }
    NDArray& output = at({place, steps.back().first_output});
    output = at_node(*steps.back().node, [&] { return run_idiom(placed.idiom, operands); });
    return output.defined();
  }

  void run_op(const Step& step, int place, NDArray* outputs) {
    const Node& node = *step.node;
    PoolVector<Operand> operands;
    operands.reserve(step.inputs.size());
    for (const RunOrder::Slot slot : step.inputs) {
      const bool may_hold_result = node.op->elementwise || (node.op->updates_input && operands.empty());
      if (slot.block == no_id) {
        operands.emplace_back(node.inputs[operands.size()].number);
      } else if (may_hold_result && slot.block == place && std::ranges::count(step.released, slot.index) > 0) {
        operands.emplace_back(std::move(at(slot)));
      } else {
        operands.emplace_back(at(slot));
      }
    }
    if (node.op->shapes == nullptr && node.op->custom == nullptr) {
      *outputs = dispatch(*node.op, operands, node.params->get());
      return;
    }
    Arrays results = dispatch_all(*node.op, operands, node.params->get());
    if (std::ssize(results) != node.outputs)
      refuse("it gave {} outputs, and its node has {}; give it a shape rule", results.size(), node.outputs);
    std::ranges::move(results, outputs);
  }

  void run_merge(const Step& step, NDArray& output) const {
    for (const RunOrder::Slot slot : step.inputs) {
      if (!at(slot).defined()) continue;
      if (output.defined()) refuse("more than one branch has a value");
      output = at(slot);
    }
  }

  void run_assign(const Node& node, const NDArray& value, NDArray& output) {
    if (value.shape() != node.array.shape())
      refuse("the variable has shape {}, and the value {}", node.array.shape(), value.shape());
    output = converted_exactly(value, node.array.dtype(), "the value");
    if (shares_storage(output, value)) output = value.copy();
    writes_.emplace_back(&node.array, output);
  }

  /// A tracer runs both branches, and a run has to know which assign nodes were reached.
  template <class ControlFlow>
  std::optional<Arrays> offer(const Step& step, std::optional<Arrays> (Interceptor::*answer)(const ControlFlow&),
                              const ControlFlow& call) {
    if (!order_.assignments.empty() || !interceptors.any_listening) return std::nullopt;
    const InNode in_node(*this, *step.node);
    return intercepted(answer, call);
  }

  Arrays run_cond(const Step& step) {
    const NDArray& predicate = at(step.inputs[0]);
    const auto if_true = [&] { return run_block(step.blocks[0], {}); };
    const auto if_false = [&] { return run_block(step.blocks[1], {}); };
    if (std::optional<Arrays> results = offer(step, &Interceptor::answer_cond, {predicate, if_true, if_false}))
      return std::move(*results);
    if (is_example(predicate)) return cond_per_example({predicate, if_true, if_false});
    return holds(*step.node, predicate) ? if_true() : if_false();
  }

  /// Gives nothing where the loop lies on a branch that was not taken.
  Arrays run_loop(const Step& step) {
    Arrays state;
    for (const RunOrder::Slot slot : step.inputs) state.push_back(at(slot));
    const auto condition = [&](const Arrays& x) { return run_block(step.blocks[0], x); };
    const auto body = [&](const Arrays& x) { return run_block(step.blocks[1], x); };
    if (std::optional<Arrays> results = offer(step, &Interceptor::answer_loop, {condition, body, state, true}))
      return std::move(*results);
    for (;;) {
      const NDArray predicate = condition(state)[0];
      if (!predicate.defined() || !std::ranges::all_of(state, &NDArray::defined)) return {};
      if (is_example(predicate)) return loop_per_example({condition, body, state, true}, predicate);
      if (!holds(*step.node, predicate)) return state;
      if (++iterations_ > loop_limit_) at_node(*step.node, refuse_endless_loop);
      state = run_block(step.blocks[1], std::move(state));
    }
  }

  Arrays run_scan_node(const Step& step) {
    const Node& node = *step.node;
    Arrays state, inputs;
    for (const RunOrder::Slot slot : step.inputs)
      (std::ssize(state) < node.states ? state : inputs).push_back(at(slot));
    const auto body = [&](const Arrays& x) {
      Arrays results = run_block(step.blocks[0], x);
      if (!std::ranges::all_of(results, &NDArray::defined))
        fail("scan", "a result of its body lies on a branch that was not taken (at node \"{}\")", name_of(node));
      return results;
    };
    const std::int64_t steps = at_node(node, [&] { return steps_of({inputs.begin(), inputs.end()}); });
    iterations_ += steps;
    if (iterations_ > loop_limit_) at_node(node, refuse_endless_loop);
    // It is one op in every run, planned or not, so that all give the same bits.
    return run_scan({body, state, inputs, steps, {node.reverse, node.checkpoint, true, true}});
  }

  GraphData& graph_;
  const RunOrder& order_;
  Taps* taps_;
  /// The slots of each block's present run.
  PoolVector<NDArray*> frames_;
  std::vector<std::pair<const NDArray*, NDArray>> writes_;
  std::int64_t iterations_ = 0, loop_limit_ = loop_limit();
};

}  // namespace ndtape::detail
