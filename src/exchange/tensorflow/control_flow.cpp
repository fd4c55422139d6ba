#include "ndtape/graph/control_flow.hpp"

#include <algorithm>

#include "exchange/protobuf.hpp"
#include "exchange/tensorflow/converter.hpp"
#include "formats/files.hpp"
#include "formats/names.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/graph/build.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

/// A variable that stands where `model` may have stood, or any later state of it.
Value like(const Value& model, const NDArray& array, bool is_conditional) {
  Value value{array, is_conditional, {}, model.list};
  if (value.list) value.list = {value.list->element, Shape::unknown(), value.list->grows};
  return value;
}

bool is_unconditional(const Value& value) { return !value.is_conditional && !value.guard.defined(); }

std::string_view function_attribute(Attributes& attributes, std::string_view name) {
  const Attribute* attribute = attributes.find(name);
  if (attribute == nullptr) refuse("the attribute \"{}\" is missing", name);
  return attribute->text;
}

/// What If and While take for true: a scalar that is not zero, or any other array that has elements.
NDArray truth_of(const NDArray& x) {
  if (x.rank() == 0) return ops::in_dtype(x, DType::boolean);
  const NDArray sizes = shape_of(x);
  return where(any(ones_like(sizes)), all(sizes), any(x));
}

/// Whether a function's result is its argument of the same position.
bool passes_on(const Body& body, int position) {
  if (position >= body.arguments || position >= std::ssize(body.results)) return false;
  int at = body.results[position].node;
  for (int hops = 0; hops < 4 && body.nodes[at].op == "Identity"; ++hops) {
    if (body.nodes[at].inputs.empty() || !body.nodes[at].controls.empty()) return false;
    at = body.nodes[at].inputs[0].node;
  }
  return at == position;
}

}  // namespace

bool Converter::is_control_flow(std::string_view op) {
  static constexpr std::string_view ops[] = {"Case",
                                             "Enter",
                                             "Exit",
                                             "If",
                                             "LoopCond",
                                             "Merge",
                                             "NextIteration",
                                             "NoOp",
                                             "PartitionedCall",
                                             "StatefulPartitionedCall",
                                             "StatelessCase",
                                             "StatelessIf",
                                             "StatelessWhile",
                                             "Switch",
                                             "While"};
  return std::ranges::count(ops, op) > 0;
}

NDArray Converter::settled(const Value& value) {
  return value.guard.defined() ? NDArray(switch_on(value.array, value.guard).second) : value.array;
}

NDArray Converter::guard_of(const Value& value) {
  return value.is_conditional ? all(ones_like(shape_of(value.array), DType::boolean)) : value.guard;
}

NDArray Converter::both(const NDArray& guard, const NDArray& other) {
  if (!guard.defined() || !other.defined()) return guard.defined() ? guard : other;
  return shares_storage(guard, other) ? guard : logical_and(guard, other);
}

Value Converter::guarded(Value value, const NDArray& guard) {
  if (!guard.defined() || !value.array.defined()) return value;
  value.guard = both(value.guard, guard);
  if (is_known(value.array)) return value;
  return {settled(value), true, {}, value.list};
}

Converter::Conditions Converter::conditions_of(Scope& scope, const std::vector<Edge>& controls) {
  Conditions conditions;
  for (const Edge& control : controls) {
    reach(scope, control.node);
    const Converted& from = scope.done.at(control.node);
    conditions.is_dead |= from.is_dead;
    const NodeDef& node = scope.outline.body.nodes[control.node];
    if (from.outputs.empty()) continue;
    if (node.op != "Switch") {
      conditions.guard = both(conditions.guard, guard_of(from.outputs[0]));
    } else if (scope.outline.body.nodes[node.inputs[1].node].op != "LoopCond") {
      // A Switch runs whichever way it goes.
      for (const Edge& input : node.inputs) conditions.guard = both(conditions.guard, guard_of(value_at(scope, input)));
    }
  }
  return conditions;
}

Values Converter::convert_switch(const Values& inputs) {
  const Value &data = inputs[0], &predicate = inputs[1];
  check_predicate(predicate.array);
  Values outputs(2);
  if (is_known(predicate.array)) {
    outputs[predicate.array.item<bool>() ? 1 : 0] = guarded(data, predicate.guard);
    return outputs;
  }
  const auto [if_false, if_true] = switch_on(is_known(data.array) ? scalar(true) : data.array, predicate.array);
  if (is_known(data.array)) return {guarded(data, if_false), guarded(data, if_true)};
  return {{if_false, true, {}, data.list}, {if_true, true, {}, data.list}};
}

Values Converter::convert_merge(const Values& inputs, bool wants_index) {
  std::vector<int> alive;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].array.defined()) alive.push_back(i);
  }
  // An input that always has a value leaves no choice.
  const auto certain = std::ranges::find_if(alive, [&](int i) { return is_unconditional(inputs[i]); });
  if (certain != alive.end()) alive = {*certain};
  const auto index = [&](int i) { return guarded({scalar(i, DType::int32)}, guard_of(inputs[i])); };
  const auto merged = [&](FunctionRef<Value(int)> branch) {
    if (alive.size() == 1) return branch(alive[0]);
    Values branches;
    Arrays arrays;
    for (const int i : alive) arrays.push_back(settled(branches.emplace_back(branch(i))));
    return like(branches[0], merge(arrays), true);
  };
  Values outputs{merged([&](int i) { return inputs[i]; })};
  if (wants_index) outputs.push_back(merged(index));
  return outputs;
}

Values Converter::build_loop(const Values& initial, const NDArray& guard, Step condition, Step step) {
  Arrays state;
  bool is_conditional = guard.defined();
  for (const Value& value : initial) {
    state.push_back(settled({builder_.deferred(settled(value)), false, guard}));
    is_conditional |= !is_unconditional(value);
  }
  const auto as_values = [&](const Arrays& arrays, bool conditional) {
    Values values;
    for (const NDArray& array : arrays) values.push_back(like(initial[values.size()], array, conditional));
    return values;
  };
  const auto through = [&](Step part) {
    return [&, part](const Arrays& arrays) {
      Arrays results;
      for (const Value& value : part(as_values(arrays, false))) {
        if (!value.array.defined()) refuse("it depends on a branch that is never taken");
        results.push_back(settled(value));
      }
      return results;
    };
  };
  const Arrays last = run_while(through(condition), through(step), state);
  return as_values(last, is_conditional);
}

Converter::Converted Converter::convert_frame(Scope& scope, const Frame& frame) {
  check_nesting(scope.depth + 1);
  const std::vector<NodeDef>& nodes = scope.outline.body.nodes;
  // The loop as a whole waits for what any of its inputs waits for.
  std::unordered_map<int, Converted> entered;
  NDArray guard;
  for (const int enter : frame.enters) {
    const Value value = value_at(scope, nodes[enter].inputs[0]);
    const Conditions conditions = conditions_of(scope, nodes[enter].controls);
    if (conditions.is_dead || !value.array.defined()) return {.is_dead = true};
    guard = both(guard, both(conditions.guard, guard_of(value)));
    entered[enter] = {{{value.array, false, {}, value.list}}};
  }
  Values initial;
  for (const Frame::Variable& variable : frame.variables) initial.push_back(entered.at(variable.enter).outputs[0]);

  const auto inside = [&](const Values& state) {
    Scope inner{scope.outline, scope.depth + 1, entered};
    for (std::size_t i = 0; i < state.size(); ++i) inner.done[frame.variables[i].merge] = {{state[i]}};
    return inner;
  };
  const auto condition = [&](const Values& state) {
    Scope inner = inside(state);
    return Values{value_at(inner, {frame.condition})};
  };
  const auto step = [&](const Values& state) {
    Scope inner = inside(state);
    inner.done[frame.condition] = {{{scalar(true)}}};
    for (std::size_t i = 0; i < state.size(); ++i) {
      for (const int node : frame.variables[i].switches) inner.done[node] = {{{}, state[i]}};
    }
    Values next;
    for (const Frame::Variable& variable : frame.variables) {
      const NodeDef& node = nodes[variable.next];
      const Conditions conditions = conditions_of(inner, node.controls);
      next.push_back(conditions.is_dead ? Value() : guarded(value_at(inner, node.inputs[0]), conditions.guard));
    }
    return next;
  };
  return {speaking_of(fmt::format("the loop of node {}:", shown(nodes[frame.condition].name)),
                      [&] { return build_loop(initial, guard, condition, step); })};
}

Outline& Converter::function(std::string_view name) {
  auto found = functions_.find(name);
  if (found != functions_.end()) return found->second;
  Outline& outline = functions_.try_emplace(name, file_.function(name), file_, builder_).first->second;
  count_in(outline);
  return outline;
}

Values Converter::call(int depth, std::string_view name, const Values& arguments) {
  check_nesting(depth);
  Scope scope{function(name), depth};
  const Body& body = scope.outline.body;
  if (std::ssize(arguments) != body.arguments)
    refuse("the function {} takes {} arrays, not {}", shown(name), body.arguments, arguments.size());
  for (int i = 0; i < body.arguments; ++i) scope.done[i] = {{{arguments[i].array, false, {}, arguments[i].list}}};
  const NDArray effects = conditions_of(scope, body.effects).guard;
  Values results;
  for (const Edge& result : body.results) {
    if (!results.emplace_back(guarded(value_at(scope, result), effects)).array.defined())
      refuse("{} lies on a branch that is never taken", shown(result.text));
  }
  // A call that is made only for its assertions still has to be waited for.
  if (results.empty()) results.push_back({scalar(true), false, effects});
  return results;
}

/// `choice` is a position among `branches`, and any other number means the last.
Values Converter::map_branches(int depth, const NDArray& choice, std::span<const std::string_view> branches,
                               const Values& arguments) {
  check_nesting(depth);
  if (branches.size() == 1) return call(depth, branches[0], arguments);
  const std::int64_t half = std::ssize(branches) / 2;
  const auto first = [&] { return map_branches(depth + 1, choice, branches.first(half), arguments); };
  const auto second = [&] { return map_branches(depth + 1, choice - half, branches.subspan(half), arguments); };
  const NDArray in_first = logical_and(choice >= 0, choice < half);
  if (is_known(in_first)) return in_first.item<bool>() ? first() : second();
  Values models;
  const auto arrays_of = [&](const Values& values) {
    Arrays arrays;
    for (const Value& value : models = values) arrays.push_back(settled(value));
    return arrays;
  };
  Values results;
  for (const NDArray& array : cond(
           in_first, [&] { return arrays_of(first()); }, [&] { return arrays_of(second()); }))
    results.push_back(like(models[results.size()], array, true));
  return results;
}

Values Converter::map_while(int depth, Attributes& attributes, const Values& inputs) {
  attributes.ignore({"output_shapes", "parallel_iterations"});
  const std::string_view test = function_attribute(attributes, "cond"), body = function_attribute(attributes, "body");
  // What the body only passes on stays outside the state, so that a constant stays known.
  std::vector<int> changing;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (i == 0 || !passes_on(function(body).body, i)) changing.push_back(i);
  }
  const auto state_of = [&](const Values& whole) {
    if (whole.size() != inputs.size())
      refuse("the state has {} arrays, and the body gives {}", inputs.size(), whole.size());
    Values state;
    for (const int i : changing) state.push_back(whole[i]);
    return state;
  };
  const auto whole_of = [&](const Values& state) {
    Values whole = inputs;
    for (std::size_t i = 0; i < state.size(); ++i) whole[changing[i]] = state[i];
    return whole;
  };
  const auto condition = [&](const Values& state) {
    return Values{{truth_of(settled(call(depth, test, whole_of(state))[0]))}};
  };
  const auto step = [&](const Values& state) { return state_of(call(depth, body, whole_of(state))); };
  return whole_of(build_loop(state_of(inputs), {}, condition, step));
}

std::optional<Values> Converter::map_call(int depth, std::string_view op, Attributes& attributes,
                                          const Values& inputs) {
  if (op == "PartitionedCall" || op == "StatefulPartitionedCall") {
    attributes.ignore({"Tout", "config", "config_proto", "executor_type"});
    return call(depth, function_attribute(attributes, "f"), inputs);
  }
  if (!is_control_flow(op)) return file_.has_function(op) ? std::optional(call(depth, op, inputs)) : std::nullopt;
  if (inputs.empty()) refuse("it has no inputs");
  if (op.ends_with("While")) return map_while(depth, attributes, inputs);
  attributes.ignore({"Tout", "output_shapes"});
  const Values arguments(inputs.begin() + 1, inputs.end());
  if (op.ends_with("If")) {
    const std::string_view branches[] = {function_attribute(attributes, "else_branch"),
                                         function_attribute(attributes, "then_branch")};
    return map_branches(depth, truth_of(inputs[0].array).astype(DType::int32), branches, arguments);
  }
  const Attribute* branches = attributes.find("branches");
  if (branches == nullptr || branches->texts.empty()) refuse("it has no branches");
  return map_branches(depth, inputs[0].array, branches->texts, arguments);
}

}  // namespace ndtape::detail::importing::tensorflow
