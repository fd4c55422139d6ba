// A cond becomes If, a while_loop Loop and a scan Scan. A merge becomes an If around what leads to it from the
// switches.

#include <algorithm>

#include "exchange/onnx_export/exporter.hpp"

namespace ndtape::detail::exporting {
namespace {

/// What describes both. A plain integer may stand for a list.
Value either(const Value& a, const Value& b) {
  if (a.is_sequence != b.is_sequence) return a.is_sequence ? a : b;
  return {either_spec(a.spec, b.spec), a.is_sequence};
}

Arrays with_types(Model& model, Arrays arrays, const std::vector<Value>& types) {
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i].is_sequence) arrays[i] = as_sequence(model, arrays[i], types[i].spec);
  }
  return arrays;
}

/// Widens `types` to describe `others` too, and says whether they did already.
bool settle(std::vector<Value>& types, std::span<const Value> others) {
  bool settled = true;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Value both = either(types[i], others[i]);
    settled &= both.spec == types[i].spec && both.is_sequence == types[i].is_sequence;
    types[i] = both;
  }
  return settled;
}

Arrays emit_scan(Model& model, const Model::Subgraph& step, const Arrays& inputs, const std::vector<Value>& outputs,
                 const detail::Node& node) {
  if (std::ranges::any_of(step.results, &Value::is_sequence)) refuse("ONNX's Scan cannot carry a list");
  const auto directions = [&](std::int64_t count) {
    return Attribute::Integers(static_cast<std::size_t>(count), node.reverse ? 1 : 0);
  };
  const std::int64_t scanned = std::ssize(inputs) - node.states, stacked = node.outputs - node.states;
  Attributes attributes{
      {"body", step.body}, {"num_scan_inputs", scanned}, {"scan_input_directions", directions(scanned)}};
  if (stacked > 0) attributes.push_back({"scan_output_directions", directions(stacked)});
  return model.add_node("Scan", inputs, outputs, attributes);
}

}  // namespace

Arrays emit_if(Model& model, const NDArray& predicate, FunctionRef<Arrays()> if_true, FunctionRef<Arrays()> if_false) {
  if (is_known(predicate)) return predicate.item<bool>() ? if_true() : if_false();
  std::vector<Value> types;
  const auto branch = [&](FunctionRef<Arrays()> f) {
    return model.subgraph({}, [&](const Arrays&) { return with_types(model, f(), types); });
  };
  Model::Subgraph first = branch(if_true);
  types = first.results;
  const Model::Subgraph second = branch(if_false);
  settle(types, second.results);
  if (!std::ranges::equal(types, first.results, {}, &Value::is_sequence, &Value::is_sequence)) first = branch(if_true);
  return model.add_node("If", {predicate}, types, {{"then_branch", first.body}, {"else_branch", second.body}});
}

Arrays emit_while(Model& model, BodyFunction condition, BodyFunction body, Arrays state) {
  std::vector<Value> types;
  for (const NDArray& x : state) types.push_back(model.type_of(x));
  const auto holds = [&](const Arrays& x) { return reshape(condition(x)[0], {}); };
  // A size that the body changes becomes free, and the body is written again. Each round frees one, so they end.
  for (;;) {
    std::vector<Value> parameters{{{{}, DType::int64}}, {{{}, DType::boolean}}};
    parameters.insert(parameters.end(), types.begin(), types.end());
    const Model::Subgraph round = model.subgraph(parameters, [&](const Arrays& x) {
      Arrays next = with_types(model, body({x.begin() + 2, x.end()}), types);
      next.insert(next.begin(), holds(next));
      return next;
    });
    if (!settle(types, std::span(round.results).subspan(1))) continue;
    state = with_types(model, std::move(state), types);
    state.insert(state.begin(), {NDArray(), holds(state)});
    return model.add_node("Loop", state, types, {{"body", round.body}});
  }
}

Arrays Exporter::call_block(BlockId block, const Arrays& arguments) {
  const Scope scope(*this);
  const Block& body = graph_.blocks[block];
  for (std::size_t i = 0; i < arguments.size(); ++i) bind(body.parameters[i], arguments[i]);
  write_needed(block, body.results);
  Arrays results;
  for (const ValueId value : body.results) {
    if (!std::ranges::includes(taken_, nth(sides_, value))) refuse("a result only has a value on one side of a switch");
    results.push_back(get(value));
  }
  return results;
}

NDArray Exporter::merged(BlockId block, const ValueIds& branches) {
  const auto is_open = [&](const auto& side) { return !taken_.contains(side); };
  for (const ValueId branch : branches) {
    const Sides& sides = nth(sides_, branch);
    if (std::ranges::any_of(sides, [&](const auto& side) { return taken_.contains({side.first, !side.second}); }))
      continue;
    // A predicate comes before any that depends on its switch.
    const auto open = std::ranges::find_if(sides, is_open);
    write_needed(block, {open == sides.end() ? branch : open->first});
    if (open == sides.end()) return get(branch);
    const auto on_side = [&](bool side) {
      return [&, side] {
        const Scope scope(*this);
        taken_.emplace(open->first, side);
        return Arrays{merged(block, branches)};
      };
    };
    return emit_if(model, get(open->first), on_side(true), on_side(false))[0];
  }
  refuse("there is a case in which none of its branches has a value");
}

Arrays Exporter::lower_control(const GraphNode& node) {
  ValueIds ids;
  for (const NodeInput& input : node.inputs) ids.push_back(input.value);
  if (node.kind == NodeKind::merge) return {merged(node.block, ids)};
  Arrays inputs;
  for (const ValueId value : ids) inputs.push_back(get(value));
  const auto block = [&](std::size_t i) {
    return [&, i](const Arrays& x = {}) { return call_block(node.blocks[i], x); };
  };
  switch (node.kind) {
    case NodeKind::identity:
      return inputs;
    case NodeKind::switch_on:
      return {inputs[0], inputs[0]};
    case NodeKind::random_state:
      // ONNX's draws have no state, so nothing reads this.
      return {model.emit("Identity", {zeros({2}, DType::uint64)}, graph_.spec(node.first_output))};
    case NodeKind::cond:
      return emit_if(model, inputs[0], block(0), block(1));
    case NodeKind::while_loop:
      return emit_while(model, block(0), block(1), inputs);
    case NodeKind::scan: {
      std::vector<Value> parameters, outputs;
      for (const ValueId value : graph_.blocks[node.blocks[0]].parameters) parameters.push_back({graph_.spec(value)});
      for (int i = 0; i < node.outputs; ++i) outputs.push_back({graph_.spec(node.first_output + i)});
      return emit_scan(model, model.subgraph(parameters, block(0)), inputs, outputs, node);
    }
    default:
      refuse("ONNX has no such node");
  }
}

}  // namespace ndtape::detail::exporting
