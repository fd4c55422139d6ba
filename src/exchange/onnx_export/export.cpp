#include <algorithm>

#include "exchange/onnx_export/exporter.hpp"
#include "formats/names.hpp"
#include "ndtape/ops/require.hpp"

namespace ndtape {
namespace detail::exporting {
namespace {

/// An Error that names its node already.
struct AtNode : Error {
  using Error::Error;
};

bool is_list_op(const detail::Node& node) { return node.kind == NodeKind::op && node.op->name.starts_with("list_"); }

template <class Write> void export_with(const Graph& graph, const ExportOptions& options, const Write& write) {
  const Unobserved unobserved;
  const OutsideWorkspaces outside;
  locked("export_onnx", data_of(graph), [&] {
    std::vector<std::string> outputs = options.outputs;
    for (const Variable& x : outputs.empty() ? graph.outputs() : std::vector<Variable>()) outputs.push_back(x.name());
    if (outputs.empty()) refuse("the graph has no outputs; name one");
    Exporter exporter(data_of(graph), options);
    exporter.write(outputs);
    write(exporter.model);
  });
}

}  // namespace

Exporter::Scope::~Scope() {
  for (ValueIds& bound = exporter_.bound_; bound.size() > first_; bound.pop_back())
    nth(exporter_.arrays_, bound.back()) = NDArray();
  exporter_.taken_ = std::move(sides_);
}

Exporter::Exporter(GraphData& graph, const ExportOptions& options)
    : graph_(graph), sides_(graph.values.size()), arrays_(graph.values.size()) {
  for (const GraphNode& node : graph.nodes) study(node);
  for (const auto& [name, shape] : options.shapes) {
    const ValueId value = graph.find(name);
    if (std::ranges::any_of(shape, [](int64_t size) { return size < unknown_size; }) ||
        !shapes_agree(shape, graph.spec(value).shape))
      refuse("{} has the shape {}, and cannot have {}", shown(name), graph.spec(value).shape, shape);
    if (shape.rank() >= 0) shapes_[value] = ops::agreed_shape("a shape", shape, "a value", graph.spec(value).shape);
  }
  for (const auto& [mode, layer] : graph.modes) {
    if (layer.assumed && !layer.called_in_both && *mode != layer.first)
      refuse(
          "a layer could enter the graph only in the mode that it then had, and is now in the other; build the graph "
          "again");
  }
}

void Exporter::study(const GraphNode& node) {
  Facts found{.varies = node.kind == NodeKind::placeholder || node.kind == NodeKind::random_state ||
                        node.kind == NodeKind::assign || (node.op != nullptr && node.op->custom != nullptr),
              .writes = node.kind == NodeKind::assign};
  Sides sides;
  if (!node.discarded) {
    for_each_use(graph_, node, [&](ValueId value) {
      found.varies |= facts(value).varies;
      if (std::ranges::count(node.after, value) > 0) {
        found.writes |= facts(value).writes;
        if (node.inputs[0].value != value) return;
      }
      found.may_give_list |= facts(value).may_give_list && node.kind != NodeKind::op;
      const Sides& more = nth(sides_, value);
      if (node.kind != NodeKind::merge || value == node.inputs[0].value) return sides.insert(more.begin(), more.end());
      std::erase_if(sides, [&](const auto& side) { return !more.contains(side); });
    });
  }
  found.may_give_list |= node.kind == NodeKind::parameter || (is_list_op(node) && node.op->name != "list_length");
  facts_.push_back(found);
  for (int i = 0; i < node.outputs; ++i) {
    nth(sides_, node.first_output + i) = sides;
    if (node.kind == NodeKind::switch_on) nth(sides_, node.first_output + i).emplace(node.inputs[1].value, i == 1);
  }
}

std::vector<NodeId> Exporter::needed_by(const ValueIds& wanted) const {
  std::set<NodeId> needed;
  for (ValueIds left = wanted; !left.empty();) {
    const ValueId value = left.back();
    left.pop_back();
    const NodeId id = graph_.values[value].node;
    if (nth(arrays_, value).defined() || failures_.contains(id) || !needed.insert(id).second) continue;
    // What an identity waits for is a check or a write. The first is left out, and the second refused.
    const GraphNode& node = graph_.nodes[id];
    node.kind == NodeKind::identity ? left.push_back(node.inputs[0].value)
                                    : for_each_use(graph_, node, [&](ValueId used) { left.push_back(used); });
  }
  return {needed.begin(), needed.end()};
}

void Exporter::add_input(const GraphNode& node) {
  const GraphValue& value = graph_.values[node.first_output];
  ArraySpec spec = value.spec;
  if (shapes_.contains(node.first_output)) spec.shape = shapes_.at(node.first_output);
  if (spec.shape.rank() < 0) refuse("ONNX needs the rank of each input; give this one a shape");
  bind(node.first_output,
       model.input(value.name, spec,
                   node.array.defined() && shapes_agree(node.array.shape(), spec.shape) ? node.array : NDArray()));
}

void Exporter::bind(ValueId value, NDArray x) {
  if (shapes_.contains(value)) x = model.described(x, shapes_.at(value));
  // What lies in a block or on a side of a switch may be written more than once.
  const bool is_unique = graph_.node_of(value).block == top_block && nth(sides_, value).empty();
  if (is_unique && !graph_.values[value].generated) model.suggest_name(x, graph_.values[value].name);
  nth(arrays_, value) = std::move(x);
  bound_.push_back(value);
}

bool Exporter::can_store(ValueId value) const {
  const ArraySpec& spec = graph_.spec(value);
  return !facts(value).varies && graph_.node_of(value).block == top_block && nth(sides_, value).empty() &&
         !(facts(value).may_give_list && is_integer(spec.dtype) && spec.shape.rank() <= 0);
}

NDArray Exporter::computed_now(ValueId value) { return run_graph(unnamed, graph_, {value}, {})[0]; }

NDArray Exporter::get(ValueId value) {
  if (!nth(arrays_, value).defined()) {
    const auto failure = failures_.find(graph_.values[value].node);
    if (failure == failures_.end()) refuse("a switch and its merge lie in different blocks");
    if (!can_store(value)) throw AtNode(unnamed, failure->second.cause());
    bind(value, computed_now(value));
  }
  return nth(arrays_, value);
}

Arrays Exporter::lower_op(const GraphNode& node, bool storing) {
  Arrays arrays;
  std::vector<Operand> operands;
  arrays.reserve(node.inputs.size());
  for (const NodeInput& input : node.inputs) {
    const ValueId value = input.value;
    if (value != no_id) arrays.push_back(storing && can_store(value) ? computed_now(value) : get(value));
    operands.push_back(value != no_id ? Operand(arrays.back()) : Operand(input.number));
  }
  if (is_list_op(node) || node.op->custom != nullptr) return lower(model, *node.op, operands, node.params->get());
  return dispatch_all(*node.op, operands, node.params->get());
}

void Exporter::write_node(NodeId id) {
  const GraphNode& node = graph_.nodes[id];
  const std::string& name = graph_.values[node.first_output].name;
  const bool may_store = !nth(facts_, id).varies && node.block == top_block && !model.in_subgraph();
  try {
    if (node.kind == NodeKind::placeholder) return add_input(node);
    if (node.is_source())
      return bind(node.first_output, node.kind == NodeKind::variable ? model.weight(name, node.array) : node.array);
    Arrays outputs;
    try {
      outputs = node.kind == NodeKind::op ? lower_op(node, false) : lower_control(node);
    } catch (const Error&) {
      if (node.kind != NodeKind::op || may_store) throw;
      outputs = lower_op(node, true);
    }
    for (int i = 0; i < node.outputs; ++i) bind(node.first_output + i, nth(outputs, i));
  } catch (const Error& error) {
    const std::string cause = dynamic_cast<const AtNode*>(&error) != nullptr
                                  ? std::string(error.cause())
                                  : fmt::format("cannot write {} ({}): {}", shown(name), node.label(), error.cause());
    if (!may_store) throw AtNode(unnamed, cause);
    failures_.emplace(id, Error(unnamed, cause));
  }
}

void Exporter::write_needed(BlockId block, const ValueIds& wanted) {
  const std::vector<NodeId> needed = needed_by(wanted);
  for (const NodeId id : needed) {
    if (graph_.nodes[id].block == block && nth(facts_, id).writes)
      refuse("{} writes to a variable, which an ONNX model cannot; a layer with running statistics needs eval()",
             shown(graph_.values[graph_.nodes[id].first_output].name));
  }
  for (const NodeId id : needed) {
    const GraphNode& node = graph_.nodes[id];
    if (node.block != block || nth(arrays_, node.first_output).defined()) continue;
    // A switch itself lies on neither of its sides.
    const auto is_taken = [&](const auto& side) {
      return taken_.contains(side) || (node.kind == NodeKind::switch_on && side.first == node.inputs[1].value);
    };
    if (std::ranges::all_of(nth(sides_, node.first_output), is_taken)) write_node(id);
  }
}

void Exporter::write(const std::vector<std::string>& outputs) {
  ValueIds wanted;
  for (const std::string& name : outputs) {
    for (const auto& [predicate, side] : nth(sides_, wanted.emplace_back(graph_.find_at_top(name)))) {
      if (taken_.contains({predicate, !side}))
        refuse("the outputs lie on both sides of a switch, so no run has them all");
      taken_.emplace(predicate, side);
    }
  }
  write_needed(top_block, wanted);
  std::set<std::string_view> done;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!done.insert(outputs[i]).second) continue;
    NDArray x = model.described(get(wanted[i]), graph_.spec(wanted[i]).shape);
    if (x.rank() < 0 && can_store(wanted[i])) x = computed_now(wanted[i]);
    if (x.rank() < 0)
      refuse("ONNX needs the rank of each output, and only a run knows that of {}; give it a shape", shown(outputs[i]));
    if (model.type_of(x).is_sequence) refuse("the output {} is a list", shown(outputs[i]));
    for (const auto& [predicate, side] : nth(sides_, wanted[i]))
      x = ops::provided(get(predicate) == side, "an output lies on a branch that is not taken", x);
    model.output(outputs[i], x);
  }
}

}  // namespace detail::exporting

void export_onnx(const detail::FileName& path, const Graph& graph, const ExportOptions& options) {
  using namespace detail::exporting;
  export_with(graph, options, [&](Model& model) { write_model(path.text(), model, options.external_data); });
}

void export_onnx(std::ostream& stream, const Graph& graph, const ExportOptions& options) {
  using namespace detail::exporting;
  if (options.external_data) detail::fail("export_onnx", "external data needs a path, not a stream");
  export_with(graph, options, [&](Model& model) { write_model(stream, model); });
}

}  // namespace ndtape
