// Running a graph by name, and differentiating it.

#include <algorithm>

#include "graph/build.hpp"
#include "graph/run.hpp"
#include "graph/symbols.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape {
namespace {

using namespace detail;

ValueIds find_all(std::string_view caller, const GraphData& graph, const std::vector<std::string>& names) {
  return locked(caller, graph, [&] {
    ValueIds values;
    for (const std::string& name : names) values.push_back(graph.find_at_top(name));
    return values;
  });
}

ValueIds marked_losses(std::string_view caller, const GraphData& graph) {
  const std::lock_guard lock(graph.mutex);
  if (graph.losses.empty()) fail(caller, "the graph has no loss; name one with mark_loss()");
  return graph.losses;
}

ValueIds gradient_sources(const GraphData& graph, const Feeds& feeds, const GradientOptions& options) {
  ValueIds sources;
  for (const std::string& name : options.with_respect_to) {
    const DType dtype = graph.spec(sources.emplace_back(graph.find_at_top(name))).dtype;
    if (!is_inexact(dtype)) refuse("\"{}\" is {}, and only floating and complex arrays have gradients", name, dtype);
  }
  if (!sources.empty()) return sources;
  for (const Node& node : graph.nodes) {
    const bool has_value = node.array.defined() || feeds.contains(node.first_output);
    const bool is_input =
        node.kind == NodeKind::placeholder && has_value && is_inexact(graph.spec(node.first_output).dtype);
    if (node.trainable || is_input) sources.push_back(node.first_output);
  }
  return sources;
}

NamedArrays differentiate(std::string_view caller, GraphData& graph, const ValueIds& targets,
                          const NamedArrays& named_feeds, const GradientOptions& options) {
  const Feeds feeds = fitted_feeds(caller, graph, named_feeds);
  const ValueIds sources = locked(caller, graph, [&] { return gradient_sources(graph, feeds, options); });
  Tape tape;
  Taps taps{tape, {}};
  for (const ValueId source : sources) taps.arrays[source];
  const Arrays outputs = run_graph(caller, graph, targets, feeds, &taps);

  Arrays reached;
  for (const auto& [source, array] : taps.arrays) {
    if (array.defined()) reached.push_back(array);
  }
  Arrays found = tape.gradients(outputs, reached);
  return locked(caller, graph, [&] {
    NamedArrays gradients;
    auto next = found.begin();
    for (const auto& [source, array] : taps.arrays) {
      const GraphValue& value = graph.values[source];
      const Node& node = graph.nodes[value.node];
      const Shape& shape = node.is_source() && node.array.defined() ? node.array.shape() : value.spec.shape;
      if (!array.defined() && !is_concrete(shape))
        refuse("the run does not use \"{}\", so the shape of its zero gradient is unknown", value.name);
      gradients.emplace(value.name, array.defined() ? std::move(*next++) : zeros(shape, value.spec.dtype));
    }
    return gradients;
  });
}

}  // namespace

NamedArrays Graph::run(const std::vector<std::string>& names, const NamedArrays& feeds) const {
  constexpr std::string_view caller = "Graph::run";
  Arrays arrays = run_graph(caller, *data_, find_all(caller, *data_, names), fitted_feeds(caller, *data_, feeds));
  NamedArrays results;
  for (std::size_t i = 0; i < names.size(); ++i) results.emplace(names[i], std::move(arrays[i]));
  return results;
}

GraphFunction Graph::function(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const {
  constexpr std::string_view caller = "Graph::function";
  std::vector<std::string> sorted = inputs;
  std::sort(sorted.begin(), sorted.end());
  if (const auto twice = std::adjacent_find(sorted.begin(), sorted.end()); twice != sorted.end())
    fail(caller, "the input \"{}\" is listed twice", *twice);
  return {*this, find_all(caller, *data_, inputs), find_all(caller, *data_, outputs)};
}

std::vector<NDArray> GraphFunction::run(const std::vector<NDArray>& inputs) const {
  constexpr std::string_view caller = "GraphFunction";
  if (inputs.size() != inputs_.size()) fail(caller, "it takes {} arrays, not {}", inputs_.size(), inputs.size());
  GraphData& graph = data_of(graph_);
  Feeds feeds;
  locked(caller, graph, [&] {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      feeds.emplace(inputs_[i], fitted(graph.values[inputs_[i]], inputs[i]));
  });
  return run_graph(caller, graph, outputs_, feeds);
}

NDArray GraphFunction::run_one(const std::vector<NDArray>& inputs) const {
  if (outputs_.size() != 1) fail("GraphFunction", "it has {} outputs; call run() to get them", outputs_.size());
  return std::move(run(inputs)[0]);
}

void Graph::mark_loss(std::string_view name) {
  locked("Graph::mark_loss", *data_, [&] { add_loss(*data_, data_->find_at_top(name)); });
}

std::vector<Variable> Graph::losses() const {
  const std::lock_guard lock(data_->mutex);
  std::vector<Variable> found;
  for (const ValueId value : data_->losses) found.push_back(variable_of(*data_, value));
  return found;
}

NDArray Graph::loss(const NamedArrays& feeds) const {
  constexpr std::string_view caller = "Graph::loss";
  NDArray total;
  for (const NDArray& term :
       run_graph(caller, *data_, marked_losses(caller, *data_), fitted_feeds(caller, *data_, feeds))) {
    total = total.defined() ? total + sum(term) : sum(term);
  }
  return total;
}

NamedArrays Graph::gradients(std::string_view of, const NamedArrays& feeds, const GradientOptions& options) const {
  constexpr std::string_view caller = "Graph::gradients";
  return differentiate(caller, *data_, find_all(caller, *data_, {std::string(of)}), feeds, options);
}

NamedArrays Graph::loss_gradients(const NamedArrays& feeds, const GradientOptions& options) const {
  constexpr std::string_view caller = "Graph::loss_gradients";
  return differentiate(caller, *data_, marked_losses(caller, *data_), feeds, options);
}

}  // namespace ndtape
