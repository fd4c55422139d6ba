#include "cli/summary.hpp"

#include <algorithm>
#include <cstdio>
#include <map>
#include <set>

#include "cli/files.hpp"
#include "exchange/attributes.hpp"
#include "exchange/model_bytes.hpp"
#include "exchange/onnx/model.hpp"
#include "formats/extensions.hpp"

namespace ndtape::cli {
namespace {

using Counts = std::map<std::string, std::int64_t>;

constexpr std::size_t most_lines = 8, line_width = 100;

void print_lines(std::string_view role, const std::vector<std::string>& lines, bool full) {
  const std::size_t shown = full || lines.size() <= most_lines ? lines.size() : most_lines - 1;
  for (std::size_t i = 0; i < shown; ++i) fmt::print("{:8}{}\n", role, lines[i]);
  if (shown < lines.size()) fmt::print("{:8}and {} more\n", role, lines.size() - shown);
}

std::string described(std::string_view name, const ArraySpec& x) {
  return fmt::format("{:?}  {} {}", name, x.dtype, x.shape);
}

void print_values(std::string_view role, const std::vector<Variable>& values, bool full) {
  std::vector<std::string> lines;
  for (const Variable& x : values) lines.push_back(described(x.name(), x));
  print_lines(role, lines, full);
}

/// From the commonest on.
void print_ops(const Counts& counts, bool full) {
  std::vector<std::pair<std::string, std::int64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) { return entry.second; });
  std::vector<std::string> lines;
  for (const auto& [op, count] : sorted) {
    const std::string entry = fmt::format("{} {}", count, detail::printable(op));
    if (lines.empty() || lines.back().size() + entry.size() > line_width) {
      lines.push_back(entry);
    } else {
      lines.back() += ", " + entry;
    }
  }
  print_lines("ops", lines, full);
}

void print_sizes(const detail::GraphData& graph) {
  std::int64_t trainable = 0, parameters = 0;
  Counts bytes;
  for (const detail::Node& node : graph.nodes) {
    if (!node.is_source() || !node.array.defined()) continue;
    bytes[std::string(to_string(node.array.dtype()))] += node.array.size() * item_size(node.array.dtype());
    parameters += node.kind == detail::NodeKind::variable ? node.array.size() : 0;
    trainable += node.trainable ? node.array.size() : 0;
  }
  std::vector<std::string> parts;
  for (const auto& [dtype, count] : bytes) {
    const auto size = static_cast<double>(count);
    parts.push_back(
        (count < 1'000'000 ? fmt::format("{:.1f} kB of ", size / 1e3) : fmt::format("{:.1f} MB of ", size / 1e6)) +
        dtype);
  }
  fmt::print("size    {} parameters, {} of them trainable\n", parameters, trainable);
  if (!parts.empty()) fmt::print("arrays  {}\n", fmt::join(parts, ", "));
}

void print_declared(const std::string& path, bool full) {
  namespace onnx = detail::importing::onnx;
  const detail::importing::ModelBytes bytes(path);
  const onnx::Body graph = onnx::Model(bytes.view()).graph;
  std::set<std::string_view> stored;
  for (const onnx::Initializer& weight : graph.initializers) stored.insert(weight.name);
  for (const auto& [role, names] : {std::pair{"input", graph.inputs}, {"output", graph.outputs}}) {
    std::vector<std::string> lines;
    for (const std::string_view name : names) {
      try {
        if (!stored.contains(name)) lines.push_back(described(name, onnx::spec_of_type(graph.types.at(name))));
      } catch (const detail::importing::Unsupported& what) {
        lines.push_back(fmt::format("{:?}  {}", name, what.cause()));
      }
    }
    print_lines(role, lines, full);
  }
}

}  // namespace

void print_model(const std::string& path, bool full) {
  // An imported model's ops are listed as it has them. The importer asks this filter about each node, perhaps twice.
  std::set<std::pair<std::string, std::string>> nodes;
  const ImportOptions options{
      .skip = [&](const ModelNode& node) { return nodes.emplace(node.name, node.op_type), false; }};
  Counts counts;
  std::optional<Graph> graph;
  try {
    graph = load_model(path, options);
  } catch (const Error&) {
    if (!nodes.empty() && detail::extension_of(path) == ".onnx") print_declared(path, full);
    for (const auto& node : nodes) ++counts[node.second];
    print_ops(counts, full);
    std::fflush(stdout);
    throw;
  }
  for (const auto& node : nodes) ++counts[node.second];
  for (const detail::Node& node : data_of(*graph).nodes) {
    if (nodes.empty() && !node.is_source() && node.kind != detail::NodeKind::parameter)
      ++counts[std::string(node.label())];
  }
  if (full) fmt::print("{}\n\n", *graph);
  print_values("input", graph->inputs(), full);
  print_values("output", graph->outputs(), full);
  print_sizes(data_of(*graph));
  print_ops(counts, full);
}

}  // namespace ndtape::cli
