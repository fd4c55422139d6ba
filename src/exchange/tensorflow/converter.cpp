#include "exchange/tensorflow/converter.hpp"

#include <algorithm>

#include "exchange/tensorflow/mappings.hpp"
#include "formats/files.hpp"
#include "formats/names.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

bool is_source(std::string_view op) { return op == "Const" || op == "Placeholder" || op == "PlaceholderWithDefault"; }

/// What must be converted before a node or a loop.
std::vector<int> needs_of(const Outline& outline, int index) {
  const auto count = static_cast<int>(outline.body.nodes.size());
  std::vector<int> needs;
  const auto add = [&](int node) {
    for (const Edge& edge : outline.body.nodes[node].inputs) needs.push_back(edge.node);
    for (const Edge& edge : outline.body.nodes[node].controls) needs.push_back(edge.node);
  };
  if (index >= count) {
    std::ranges::for_each(outline.frames[index - count].enters, add);
  } else if (const NodeDef& node = outline.body.nodes[index]; node.op == "Exit") {
    needs.push_back(count + outline.notes[index].frame);
  } else if (outline.notes[index].frame >= 0 || node.op == "NextIteration") {
    refuse("node {} only has a value inside its loop", shown(node.name));
  } else {
    add(index);
  }
  return needs;
}

}  // namespace

Graph Converter::convert() {
  Body body = file_.top();
  const bool were_asked = !builder_.options().outputs.empty();
  const std::vector<std::string> names = were_asked ? builder_.options().outputs : unused_results(body);
  for (const std::string& name : names) {
    if (body.results.emplace_back(body.find(name)).node >= 0) continue;
    std::vector<std::string_view> known;
    for (const NodeDef& node : body.nodes) known.push_back(node.name);
    refuse_unknown_output(name, known);
  }
  Outline outline(std::move(body), file_, builder_);
  count_in(outline);
  Scope scope{outline};
  std::vector<std::string> outputs;
  try {
    // The inputs keep the file's order.
    for (int i = 0; i < std::ssize(outline.notes); ++i) {
      const NodeDef& node = outline.body.nodes[i];
      if (outline.notes[i].attributes && node.op == "Placeholder" && node.controls.empty()) reach(scope, i);
    }
    for (const Edge& edge : outline.body.results) {
      const Value value = value_at(scope, edge);
      if (value.array.defined() && !value.list) {
        outputs.emplace_back(edge.text);
      } else if (were_asked) {
        refuse("{} {}", shown(edge.text),
               value.list ? "is a list, not an array" : "lies on a branch that is never taken");
      }
    }
  } catch (const Error&) {
    if (!builder_.has_problems()) throw;
    note_unreached(outline);
  }
  builder_.refuse_problems();
  if (outputs.empty()) refuse("no node is left unused to be its result: it has a cycle, or the outputs must be named");
  return builder_.finish(outputs);
}

void Converter::count_in(const Outline& outline) {
  for (const NodeDef& node : outline.body.nodes)
    budget_ += 32 * (1 + std::ssize(node.inputs) + std::ssize(node.controls));
}

void Converter::note_unreached(const Outline& outline) {
  for (std::size_t i = 0; i < outline.notes.size(); ++i) {
    const NodeDef& node = outline.body.nodes[i];
    const NodeNotes& notes = outline.notes[i];
    if (notes.attributes && !notes.was_reached && !notes.is_replaced && !is_source(node.op) &&
        !is_control_flow(node.op) && find_mapping(node.op) == nullptr && find_list_mapping(node.op) == nullptr)
      builder_.note_unsupported(fmt::format("the op {}", shown(node.op)), node.name);
  }
}

void Converter::reach(Scope& scope, int target) {
  struct Visit {
    int index;
    std::vector<int> needs;
    std::size_t next = 0;
  };
  const std::vector<NodeDef>& nodes = scope.outline.body.nodes;
  const auto count = static_cast<int>(nodes.size());
  std::vector<Visit> path;
  const auto enter = [&](int index) {
    const auto [entry, is_new] = scope.done.emplace(index, Converted{.is_finished = false});
    if (is_new) {
      budget_ -= 1 + std::ssize(path.emplace_back(Visit{index, needs_of(scope.outline, index)}).needs);
      if (budget_ < 0) refuse("its functions and nested loops expand to too many nodes");
    } else if (!entry->second.is_finished) {
      refuse("the graph has a cycle through node {}", shown(nodes[index < count ? index : path.back().index].name));
    }
  };
  for (enter(target); !path.empty();) {
    if (Visit& visit = path.back(); visit.next < visit.needs.size()) {
      enter(visit.needs[visit.next++]);
      continue;
    }
    const int index = path.back().index;
    path.pop_back();
    Converted converted =
        index < count ? convert_node(scope, index) : convert_frame(scope, scope.outline.frames[index - count]);
    // A constant or a placeholder has its name already.
    if (index < count && scope.depth == 0 && !scope.outline.notes[index].source.defined())
      name_outputs(nodes[index].name, converted.outputs);
    budget_ -= std::ssize(converted.outputs);
    scope.done[index] = std::move(converted);
  }
}

Value Converter::value_at(Scope& scope, const Edge& edge) {
  reach(scope, edge.node);
  const Converted& from = scope.done.at(edge.node);
  if (from.is_dead) return {};
  if (edge.output >= std::ssize(from.outputs))
    refuse("{} does not exist: its node has {} outputs", shown(edge.text), from.outputs.size());
  return from.outputs[edge.output];
}

void Converter::name_outputs(std::string_view name, Values& outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Value& value = outputs[i];
    if (!value.array.defined() || value.list) continue;
    const NDArray named = builder_.named(i == 0 ? std::string(name) : fmt::format("{}:{}", name, i), settled(value));
    if (!is_known(value.array)) value.array = named;
  }
}

Converter::Converted Converter::convert_node(Scope& scope, int index) {
  const NodeDef& node = scope.outline.body.nodes[index];
  NodeNotes& notes = scope.outline.notes[index];
  notes.was_reached = true;
  if (node.op == "Exit") {
    const Converted& loop = scope.done.at(static_cast<int>(scope.outline.notes.size()) + notes.frame);
    return loop.is_dead ? loop : Converted{{loop.outputs[notes.variable]}};
  }
  Values inputs;
  for (const Edge& edge : node.inputs) inputs.push_back(value_at(scope, edge));
  const Conditions conditions = conditions_of(scope, node.controls);
  const auto dead = std::ranges::count_if(inputs, [](const Value& x) { return !x.array.defined(); });
  if (conditions.is_dead || dead > (node.op == "Merge" ? std::ssize(inputs) - 1 : 0)) return {.is_dead = true};
  if (node.op != "Switch" && node.op != "Merge" && node.op != "LoopCond")
    return {convert_op(scope, index, std::move(inputs), conditions.guard)};
  return speaking_of(fmt::format("node {} ({}):", shown(node.name), node.op), [&] {
    Values outputs = node.op == "Switch"  ? convert_switch(inputs)
                     : node.op == "Merge" ? convert_merge(inputs, notes.outputs > 1)
                                          : inputs;
    for (Value& output : outputs) output = guarded(output, conditions.guard);
    return Converted{outputs};
  });
}

Values Converter::convert_op(Scope& scope, int index, Values inputs, NDArray guard) {
  for (Value& input : inputs) guard = both(guard, std::exchange(input.guard, {}));
  const auto conditional = std::ranges::find_if(inputs, &Value::is_conditional);
  const Value dependency = conditional != inputs.end() ? *conditional : Value();
  for (Value& input : inputs) {
    if (!is_known(input.array)) input = guarded(input, guard);
  }
  Values outputs = map_op(scope, index, inputs, guard);
  const std::string_view op = scope.outline.body.nodes[index].op;
  const bool checks = op == "Assert" || op == "CheckNumerics";
  // A function may give what depends on none of its arguments.
  const bool may_ignore_inputs = is_source(op) || is_control_flow(op) || scope.outline.notes[index].is_replaced;
  for (Value& output : outputs) {
    if (!output.array.defined()) continue;
    if (is_known(output.array) || may_ignore_inputs) {
      output = guarded(output, both(guard, guard_of(dependency)));
    } else {
      output.is_conditional = checks || guard.defined() || dependency.is_conditional;
    }
  }
  return outputs;
}

Values Converter::map_op(Scope& scope, int index, const Values& inputs, const NDArray& guard) {
  const NodeDef& node = scope.outline.body.nodes[index];
  NodeNotes& notes = scope.outline.notes[index];
  if (notes.has_failed) return stand_ins(notes, inputs);
  Attributes& attributes = notes.attributes.value();
  Arrays arrays;
  for (const Value& input : inputs) arrays.push_back(input.array);

  std::optional<Values> values;
  const auto mapping = [&]() -> Arrays {
    if (is_source(node.op)) return map_source(scope, index, inputs);
    if (node.op == "NoOp") return {scalar(true)};
    if (node.op == "Identity" || node.op == "IdentityN") {
      values = inputs;
    } else if (const ListMapping on_lists = find_list_mapping(node.op)) {
      // A list that was made now would lose its elements on becoming a constant.
      Arrays operands = arrays;
      for (NDArray& x : operands) {
        if (is_known(x)) x = settled({builder_.deferred(x), false, guard});
      }
      SourceNode source(node.op, 0, attributes, operands, notes.outputs);
      values = on_lists(source, inputs);
    } else {
      values = map_call(scope.depth + 1, node.op, attributes, inputs);
    }
    return values ? Arrays() : map_from_table(node, notes, arrays, guard);
  };
  const std::optional<Arrays> mapped = builder_.map({node.name, node.op, attributes}, arrays, mapping);
  if (!mapped) return stand_ins(notes, inputs);
  if (values) return *values;
  Values outputs;
  for (const NDArray& array : *mapped) {
    // A node that has no inputs and is skipped gives nothing, and control inputs on it then wait for nothing.
    if (!array.defined()) break;
    outputs.push_back({array});
  }
  return outputs;
}

Arrays Converter::map_source(Scope& scope, int index, const Values& inputs) {
  const NodeDef& node = scope.outline.body.nodes[index];
  NodeNotes& notes = scope.outline.notes[index];
  if (notes.source.defined()) return {notes.source};
  Attributes& attributes = notes.attributes.value();
  const DType dtype = dtype_attribute(attributes, "dtype");
  const std::string_view function = scope.outline.body.name;
  const std::string name = function.empty() ? std::string(node.name) : fmt::format("{}/{}", function, node.name);
  if (node.op == "Const") {
    const NDArray value = attributes.array("value");
    if (value.dtype() != dtype) refuse("its value is {}, not {}", value.dtype(), dtype);
    return {notes.source = builder_.stored(
                name, value, notes.is_statistic ? ModelBuilder::Use::statistic : ModelBuilder::Use::weight)};
  }
  Shape shape = attributes.has("shape") ? attributes.shape("shape") : Shape::unknown();
  if (node.op == "Placeholder") {
    if (shape.rank() == 0 && file_.has_loose_placeholders()) shape = Shape::unknown();
    return {notes.source = builder_.graph().placeholder(name, shape, dtype)};
  }
  if (inputs.empty()) refuse("input 0 is missing");
  if (!is_known(inputs[0].array)) return {inputs[0].array};
  notes.source = builder_.graph().placeholder(name, shape, dtype);
  builder_.graph().set(name, inputs[0].array);
  return {notes.source};
}

Arrays Converter::map_from_table(const NodeDef& node, NodeNotes& notes, Arrays inputs, const NDArray& guard) {
  const Mapping mapping = find_mapping(node.op);
  if (mapping == nullptr) ModelBuilder::no_mapping();
  if (inputs.empty()) refuse("it has no inputs");
  const auto map = [&] {
    SourceNode source(node.op, 0, notes.attributes.value(), inputs, notes.outputs);
    return map_or_defer(builder_, deferred_op, mapping, source);
  };
  for (NDArray& x : inputs) {
    if (is_known(x) && !is_small(x)) x = settled({builder_.deferred(x), false, guard});
  }
  if (!std::ranges::all_of(inputs, is_known)) return map();
  if (folds(node.op, inputs)) {
    try {
      return map();
    } catch (const Error&) {
      // It may fail only in a run that takes its branch.
      if (!guard.defined()) throw;
    }
  }
  const auto floating = std::ranges::find_if(inputs, [](const NDArray& x) { return is_inexact(x.dtype()); });
  NDArray& data = floating != inputs.end() ? *floating : inputs[0];
  data = settled({builder_.deferred(data), false, guard});
  return map();
}

Values Converter::stand_ins(NodeNotes& notes, const Values& inputs) {
  notes.has_failed = true;
  DType dtype = inputs.empty() ? DType::float32 : inputs[0].array.dtype();
  for (const Attribute& attribute : notes.attributes.value().list()) {
    if (attribute.kind == Attribute::Kind::dtype && (attribute.name == "T" || attribute.name == "dtype"))
      dtype = attribute.dtype;
  }
  Values outputs;
  for (int i = 0; i < notes.outputs; ++i) outputs.push_back({builder_.stand_in({Shape::unknown(), dtype})});
  return outputs;
}

}  // namespace ndtape::detail::importing::tensorflow
