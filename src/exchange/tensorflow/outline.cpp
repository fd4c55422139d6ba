#include "exchange/tensorflow/outline.hpp"

#include <algorithm>

#include "formats/files.hpp"
#include "formats/names.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

bool is_wiring(std::string_view op) {
  return is_one_of(op, {"Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch"});
}

void prepare(NodeDef& node, NodeNotes& notes, GraphDef& file, const ModelBuilder& builder) {
  Attributes& attributes = notes.attributes.emplace(
      speaking_of(fmt::format("node {}:", shown(node.name)), [&] { return file.attributes(node); }));
  if (is_wiring(node.op)) {
    if (node.op == "Merge" ? node.inputs.empty() : node.inputs.size() != (node.op == "Switch" ? 2U : 1U))
      refuse("node {} ({}) cannot have {} inputs", shown(node.name), node.op, node.inputs.size());
    return;
  }
  const bool is_skipped = node.op != "_Arg" && builder.skips({node.name, node.op, attributes});
  notes.is_replaced = is_skipped || builder.has_override(node.name, node.op);
  // An assertion's other inputs are the words of its message.
  if ((is_skipped || node.op == "Assert") && !node.inputs.empty()) node.inputs.resize(1);
  if (is_skipped) node.controls.clear();
  const Attribute* dtype = node.op == "Placeholder" ? attributes.find("dtype") : nullptr;
  if (!notes.is_replaced && (is_one_of(node.op, {"Variable", "VariableV2", "VarHandleOp"}) ||
                             (dtype != nullptr && dtype->text == "resource")))
    refuse("the graph is not frozen: node {} is a variable, whose value lies in a checkpoint; {}", shown(node.name),
           how_to_freeze);
}

void find_needed(Outline& outline, GraphDef& file, const ModelBuilder& builder) {
  Body& body = outline.body;
  std::vector<int> waiting;
  const auto need = [&](const std::vector<Edge>& edges, std::string_view user) {
    for (const Edge& edge : edges) {
      if (edge.node < 0) refuse("{} needs {}, which the model does not have", shown(user), shown(edge.text));
      NodeNotes& notes = outline.notes[edge.node];
      notes.outputs = std::max(notes.outputs, edge.output + 1);
      if (notes.attributes) continue;
      prepare(body.nodes[edge.node], notes, file, builder);
      waiting.push_back(edge.node);
    }
  };
  need(body.results, body.name);
  need(body.effects, body.name);
  while (!waiting.empty()) {
    const NodeDef& node = body.nodes[waiting.back()];
    waiting.pop_back();
    need(node.inputs, node.name);
    need(node.controls, node.name);
  }
}

/// Finds the inputs of batch normalisations that are running statistics.
class StatisticFinder {
 public:
  explicit StatisticFinder(Outline& outline) : nodes_(outline.body.nodes), notes_(outline.notes) {}

  void find() {
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      const NodeDef& node = nodes_[i];
      if (!notes_[i].attributes) continue;
      for (std::size_t input = 3; node.op.starts_with("FusedBatchNorm") && input < node.inputs.size(); ++input)
        mark(node.inputs[input].node);
      if (node.op == "Sub") find_in_shift(operand(i, {"Sub"}, 1));
    }
  }

 private:
  /// Written out, the normalisation adds `offset - mean * factor`, with the factor `rsqrt(variance + epsilon)`, perhaps
  /// times a scale.
  void find_in_shift(int product) {
    for (const int side : {0, 1}) {
      const int factor = operand(product, {"Mul"}, side);
      for (const int root : {factor, operand(factor, {"Mul"}, 0), operand(factor, {"Mul"}, 1)}) {
        const int variance = operand(operand(root, {"Rsqrt"}, 0), {"Add", "AddV2"}, 0);
        if (variance < 0) continue;
        mark(variance);
        mark(operand(product, {"Mul"}, 1 - side));
      }
    }
  }

  /// The node that gives an input of a node with one of these ops; otherwise -1.
  int operand(int node, std::initializer_list<std::string_view> ops, int input) const {
    const bool has_it = node >= 0 && is_one_of(nodes_[node].op, ops) && input < std::ssize(nodes_[node].inputs);
    return has_it ? nodes_[node].inputs[input].node : -1;
  }

  /// Marks a node, and those whose value it only passes on.
  void mark(int node) {
    while (node >= 0 && !std::exchange(notes_[node].is_statistic, true))
      node = operand(node, {"Identity", "Enter", "Switch", "Cast", "Reshape", "ExpandDims", "Squeeze"}, 0);
  }

  const std::vector<NodeDef>& nodes_;
  std::vector<NodeNotes>& notes_;
};

void find_frames(Outline& outline) {
  const std::vector<NodeDef>& nodes = outline.body.nodes;
  std::vector<NodeNotes>& notes = outline.notes;
  const auto each = [&](std::string_view op, FunctionRef<void(int)> visit) {
    for (int i = 0; i < std::ssize(nodes); ++i) {
      if (nodes[i].op == op && notes[i].attributes)
        speaking_of(fmt::format("node {} ({}):", shown(nodes[i].name), op), [&] { visit(i); });
    }
  };
  const auto input = [&](int node, int position) { return nodes[node].inputs[position].node; };

  std::map<std::string_view, int> by_name;
  each("Enter", [&](int i) {
    notes[i].frame = by_name.emplace(notes[i].attributes.value().text("frame_name"), std::ssize(by_name)).first->second;
    outline.frames.resize(by_name.size());
    outline.frames[notes[i].frame].enters.push_back(i);
  });
  each("Merge", [&](int i) {
    if (nodes[i].inputs.size() != 2) return;
    int enter = input(i, 0), next = input(i, 1);
    if (nodes[enter].op == "NextIteration") std::swap(enter, next);
    if (nodes[next].op != "NextIteration") return;
    if (nodes[enter].op != "Enter") refuse("a loop's variable must start at an Enter");
    Frame& frame = outline.frames[notes[i].frame = notes[enter].frame];
    notes[i].variable = static_cast<int>(frame.variables.size());
    frame.variables.push_back({enter, i, next});
  });
  each("Switch", [&](int i) {
    const int condition = input(i, 1);
    if (nodes[condition].op != "LoopCond") return;
    const NodeNotes& merge = notes[input(i, 0)];
    if (nodes[input(i, 0)].op != "Merge" || merge.variable < 0) refuse("it must follow the Merge of a loop's variable");
    Frame& frame = outline.frames[merge.frame];
    if (frame.condition >= 0 && frame.condition != condition) refuse("its loop has two conditions");
    frame.condition = condition;
    frame.variables[merge.variable].switches.push_back(i);
  });
  each("Exit", [&](int i) {
    const int from = input(i, 0);
    if (nodes[from].op != "Switch" || nodes[i].inputs[0].output != 0 || nodes[input(from, 1)].op != "LoopCond")
      refuse("it must follow the false side of a loop's Switch");
    notes[i].frame = notes[input(from, 0)].frame;
    notes[i].variable = notes[input(from, 0)].variable;
  });
}

/// For each node, how many loops it lies in.
std::vector<int> loop_depths(const Body& body, const std::vector<std::vector<int>>& users) {
  std::vector<int> depths(body.nodes.size()), waiting;
  std::vector<bool> seen(body.nodes.size());
  for (int i = 0; i < std::ssize(body.nodes); ++i) {
    if (body.nodes[i].inputs.empty() && body.nodes[i].controls.empty()) waiting.push_back(i);
  }
  for (std::size_t next = 0; next < waiting.size(); ++next) {
    for (const int user : users[waiting[next]]) {
      if (seen[user]) continue;
      seen[user] = true;
      depths[user] = depths[waiting[next]] + (body.nodes[user].op == "Enter") - (body.nodes[user].op == "Exit");
      waiting.push_back(user);
    }
  }
  return depths;
}

}  // namespace

Outline::Outline(Body whole, GraphDef& file, const ModelBuilder& builder)
    : body(std::move(whole)), notes(body.nodes.size()) {
  find_needed(*this, file, builder);
  StatisticFinder(*this).find();
  find_frames(*this);
}

std::vector<std::string> unused_results(const Body& body) {
  std::vector<std::vector<int>> users(body.nodes.size());
  // TensorFlow 2 ends a graph with Identity nodes, and lets a NoOp wait for them.
  std::vector<bool> used(body.nodes.size());
  for (int i = 0; i < std::ssize(body.nodes); ++i) {
    for (const auto* edges : {&body.nodes[i].inputs, &body.nodes[i].controls}) {
      for (const Edge& edge : *edges) {
        if (edge.node < 0) continue;
        users[edge.node].push_back(i);
        if (edges == &body.nodes[i].inputs || body.nodes[i].op != "NoOp") used[edge.node] = true;
      }
    }
  }
  const std::vector<int> depths = loop_depths(body, users);
  std::vector<std::string> results, sources;
  for (std::size_t i = 0; i < body.nodes.size(); ++i) {
    const NodeDef& node = body.nodes[i];
    const bool marks_branch = node.op == "Identity" && !node.inputs.empty() && node.inputs[0].node >= 0 &&
                              body.nodes[node.inputs[0].node].op == "Switch";
    if (used[i] || depths[i] > 0 || marks_branch || is_one_of(node.op, {"NoOp", "Assert", "Switch"})) continue;
    (is_one_of(node.op, {"Const", "Placeholder"}) ? sources : results).emplace_back(node.name);
  }
  return results.empty() ? sources : results;
}

}  // namespace ndtape::detail::importing::tensorflow
