#pragma once

// A graph for people to read: as a table, and as a drawing.

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "ndtape/core/compiled_once.hpp"
#include "ndtape/graph/graph_data.hpp"

namespace ndtape::detail {

inline std::string label_of(const Node& node) {
  return node.kind == NodeKind::variable && !node.trainable ? "frozen" : std::string(node.label());
}

/// With control characters spelled out, so that a name cannot break a line.
inline std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text)
    result += static_cast<unsigned char>(letter) < ' ' ? fmt::format("\\x{:02x}", int{letter}) : std::string(1, letter);
  return result;
}

class GraphTable {
 public:
  explicit GraphTable(const GraphData& graph) : graph_(graph), nodes_(nodes_by_block(graph)) {
    add_block(top_block, "");
  }

  std::string text() const {
    // One long name must not widen every line.
    constexpr std::size_t widest = 48;
    std::array<std::size_t, 6> widths{};
    for (const Row& row : rows_) {
      for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], std::min(row[i].size(), widest));
    }
    std::string text;
    for (const Row& row : rows_) {
      for (std::size_t i = 0; i + 1 < row.size(); ++i)
        text += fmt::format("{:{}}  ", row[i], std::max<std::size_t>(widths[i], 1));
      text += fmt::format("{:>{}}", row.back(), widths.back());
      text.resize(text.find_last_not_of(' ') + 1);
      text += '\n';
    }
    return text + fmt::format("{} parameters, {} of them trainable", parameters_, trainable_);
  }

 private:
  using Row = std::array<std::string, 6>;

  std::string names(const std::vector<NodeInput>& inputs) const {
    std::vector<std::string> parts;
    for (const NodeInput& input : inputs)
      parts.push_back(input.value == no_id ? to_string(input.number) : printable(graph_.values[input.value].name));
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  void add_block(BlockId block, const std::string& indent) {
    for (const Node* node : nodes_[block]) {
      const std::int64_t count = node->kind == NodeKind::variable ? node->array.size() : 0;
      parameters_ += count;
      trainable_ += node->trainable ? count : 0;
      std::string inputs = names(node->inputs);
      if (node->target != no_id) inputs += " to " + names({node->target});
      if (!node->after.empty()) inputs += " after " + names({node->after.begin(), node->after.end()});
      for (int i = 0; i < node->outputs; ++i) {
        const GraphValue& value = graph_.values[node->first_output + i];
        rows_.push_back({indent + printable(value.name), printable(label_of(*node)), i == 0 ? inputs : "",
                         to_string(value.spec.shape), std::string(to_string(value.spec.dtype)),
                         node->kind == NodeKind::variable ? std::to_string(count) : ""});
      }
      for (const BlockId inner : node->blocks) {
        const ValueIds& results = graph_.blocks[inner].results;
        rows_.push_back({fmt::format("{}  {}:", indent, block_name(*node, inner)), "gives",
                         names({results.begin(), results.end()})});
        add_block(inner, indent + "    ");
      }
    }
  }

  const GraphData& graph_;
  NodesByBlock nodes_;
  std::vector<Row> rows_{{"name", "op", "inputs", "shape", "dtype", "parameters"}};
  std::int64_t parameters_ = 0, trainable_ = 0;
};

/// For the inside of a quoted label, where a backslash starts an escape and an ampersand an entity.
inline std::string dot_text(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return result;
}

inline void draw_block(std::string& dot, const GraphData& graph, const NodesByBlock& nodes, BlockId block) {
  for (const Node* node : nodes[block]) {
    std::string label = dot_text(label_of(*node));
    for (int i = 0; i < node->outputs; ++i) {
      const GraphValue& value = graph.values[node->first_output + i];
      label += fmt::format("\\n{}: {} {}", dot_text(value.name), value.spec.dtype, value.spec.shape);
    }
    const std::string_view style = node->kind == NodeKind::placeholder ? ", shape=ellipse"
                                   : node->trainable                   ? ", style=filled"
                                                                       : "";
    dot += fmt::format("  n{} [label=\"{}\"{}];\n", node->first_output, label, style);
    for (const BlockId inner : node->blocks) {
      dot += fmt::format("  subgraph cluster_{} {{\n  label=\"{}: {}\";\n", inner,
                         dot_text(graph.values[node->first_output].name), block_name(*node, inner));
      draw_block(dot, graph, nodes, inner);
      dot += "  }\n";
    }
  }
}

inline void draw_edges(std::string& dot, const GraphData& graph, const Node& node) {
  const auto edge = [&](ValueId from, ValueId to, bool dashed) {
    const Node& source = graph.node_of(from);
    dot += fmt::format("  n{} -> n{} [label=\"{}\"{}];\n", source.first_output, to,
                       source.outputs > 1 ? dot_text(graph.values[from].name) : "", dashed ? ", style=dashed" : "");
  };
  for_each_use(graph, node, [&](ValueId value) {
    edge(value, node.first_output, node.kind == NodeKind::identity && value != node.inputs[0].value);
  });
  if (node.target != no_id) edge(node.first_output, node.target, true);
  for (const BlockId block : node.blocks) {
    for (const ValueId parameter : graph.blocks[block].parameters) edge(node.first_output, parameter, true);
  }
}

template <class = CompiledOnce> std::string graph_as_table(const GraphData& graph) {
  const std::lock_guard lock(graph.mutex);
  return GraphTable(graph).text();
}

template <class = CompiledOnce> std::string graph_as_dot(const GraphData& graph) {
  const std::lock_guard lock(graph.mutex);
  std::string dot = "digraph {\n  node [shape=box];\n";
  draw_block(dot, graph, nodes_by_block(graph), top_block);
  // An edge inside a cluster would pull its other end in.
  for (const Node& node : graph.nodes) {
    if (!node.discarded) draw_edges(dot, graph, node);
  }
  return dot + "}\n";
}

extern template std::string graph_as_table<>(const GraphData&);
extern template std::string graph_as_dot<>(const GraphData&);

}  // namespace ndtape::detail
