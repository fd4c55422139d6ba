#include "exchange/builder.hpp"

#include <algorithm>
#include <array>

#include "formats/names.hpp"
#include "ndtape/core/nearest_name.hpp"
#include "ndtape/graph/build.hpp"
#include "ndtape/graph/symbols.hpp"

namespace ndtape::detail::importing {
namespace {

/// Stores an array as a constant that later uses of it will find.
void add_shared_constant(GraphData& graph, const std::string& name, const NDArray& value) {
  const ValueId id = add_source(graph, NodeKind::constant, name, value, value);
  graph.captured[value] = id;
}

/// In a batch normalisation that is written out, often only the names that Keras and PyTorch give tell the statistics.
bool is_named_as_statistic(std::string_view name) {
  return std::ranges::any_of(std::array{"moving_mean", "moving_var", "running_mean", "running_var"},
                             [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

}  // namespace

bool is_known(const NDArray& x) { return x.defined() && symbol_of(x) == nullptr; }

void refuse_unknown_output(std::string_view name, const std::vector<std::string_view>& names) {
  NearestName nearest(name);
  for (const std::string_view other : names) nearest.offer(other);
  refuse("the model has no value {}{}", shown(name), nearest.suggestion());
}

NDArray ModelBuilder::stored(std::string_view name, NDArray value, Use use) {
  GraphData& graph = data_of(graph_);
  const std::lock_guard lock(graph.mutex);
  const bool is_variable = use != Use::constant && is_inexact(value.dtype()) && value.rank() > 0 && value.size() > 0;
  const bool is_whole = value.is_contiguous() && raw(value).offset == 0;
  if (!is_variable && name.empty()) return value;
  if (!is_whole) value = value.copy();
  if (!is_variable) {
    add_shared_constant(graph, std::string(name), value);
    return value;
  }
  const bool trainable = use == Use::weight && !is_named_as_statistic(name);
  return variable_of(graph, add_source(graph, NodeKind::variable, std::string(name), value, value, trainable));
}

NDArray ModelBuilder::named(std::string_view name, const NDArray& value) {
  if (name.empty() || data_of(graph_).open_block != top_block) return value;
  const NDArray variable = graph_.name(name, value);
  return is_known(value) ? value : variable;
}

NDArray ModelBuilder::deferred(const NDArray& value) {
  GraphData& graph = data_of(graph_);
  const std::lock_guard lock(graph.mutex);
  return variable_of(graph, value_of(graph, value));
}

const NodeOverride* ModelBuilder::override_for(std::string_view name, std::string_view op_type) const {
  const auto find = [](const std::map<std::string, NodeOverride>& overrides, std::string_view key) {
    const auto found = overrides.empty() ? overrides.end() : overrides.find(std::string(key));
    return found != overrides.end() && found->second ? &found->second : nullptr;
  };
  const NodeOverride* by_name = find(options_.node_overrides, name);
  return by_name != nullptr ? by_name : find(options_.op_overrides, op_type);
}

bool ModelBuilder::has_override(std::string_view name, std::string_view op_type) const {
  return override_for(name, op_type) != nullptr;
}

bool ModelBuilder::skips(const Node& node) const {
  return options_.skip && options_.skip(node.attributes.shown_as(node.name, node.op_type));
}

std::optional<std::vector<NDArray>> ModelBuilder::map(const Node& node, const std::vector<NDArray>& inputs,
                                                      Mapping mapping) {
  try {
    if (skips(node)) return std::vector{inputs.empty() ? NDArray() : inputs[0]};
    if (const NodeOverride* own = override_for(node.name, node.op_type))
      return (*own)(node.attributes.shown_as(node.name, node.op_type), inputs);
    std::vector<NDArray> outputs = mapping();
    for (const std::string_view name : node.attributes.unread())
      note_unsupported(fmt::format("{} with the attribute {}", shown(node.op_type), shown(name)), node.name);
    return outputs;
  } catch (const Unsupported& what) {
    note_unsupported(what.cause().empty() ? fmt::format("the op {}", shown(node.op_type))
                                          : fmt::format("{} with {}", shown(node.op_type), what.cause()),
                     node.name);
  } catch (const Error& error) {
    if (!has_problems()) {
      first_error_ = fmt::format("node {} ({}): {}", shown(node.name), node.op_type.substr(0, 200),
                                 error.op() == unnamed ? error.cause() : error.what());
    }
  }
  return std::nullopt;
}

void ModelBuilder::no_mapping() { throw Unsupported(""); }

void ModelBuilder::note_unsupported(std::string what, std::string_view node_name) {
  Occurrences& seen = unsupported_[std::move(what)];
  if (seen.count++ == 0) seen.first_node = node_name;
}

NDArray ModelBuilder::stand_in(const ArraySpec& spec) { return graph_.placeholder("", spec.shape, spec.dtype); }

void ModelBuilder::refuse_problems() const {
  if (!has_problems()) return;
  std::string text = first_error_;
  if (!unsupported_.empty()) {
    text += first_error_.empty() ? "the model uses what is not supported:" : "\nit also uses what is not supported:";
    for (const auto& [what, seen] : unsupported_) {
      text += fmt::format("\n  {}, at node {}", what, shown(seen.first_node));
      if (seen.count > 1) text += fmt::format(" and {} more", seen.count - 1);
    }
    text += "\nImportOptions can give a node a mapping of your own, skip it, or ask only for outputs before it";
  }
  refuse("{}", text);
}

Graph ModelBuilder::finish(const std::vector<std::string>& outputs) {
  refuse_problems();
  for (const std::string& name : outputs) graph_.mark_output(name);
  return graph_;
}

}  // namespace ndtape::detail::importing
