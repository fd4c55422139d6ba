#include "check/check_graph.hpp"

#include "ndtape/graph/run_order.hpp"

namespace ndtape {
namespace {
constexpr std::string_view caller = "check_gradients";
}

std::optional<GradCheck> detail::check_graph(GraphData& graph, const ValueIds& targets, const Feeds& feeds,
                                             const CheckOptions& options) {
  ValueIds varied;
  Arrays inputs;
  std::vector<std::string> names;
  locked(caller, graph, [&] {
    for (const NodeId id : needed_nodes(graph, targets, {})) {
      const Node& node = graph.nodes[id];
      const auto fed = feeds.find(node.first_output);
      const NDArray& array = fed != feeds.end() ? fed->second : node.array;
      if ((node.kind != NodeKind::placeholder && !node.trainable) || array.size() == 0 || !is_inexact(array.dtype()))
        continue;
      varied.push_back(node.first_output);
      inputs.push_back(array);
      names.push_back(fmt::format("\"{}\"", graph.values[node.first_output].name));
    }
  });
  if (varied.empty()) return std::nullopt;
  // These feeds are not converted, so that a float32 graph can be checked in float64.
  const auto f = [&](const Arrays& x) {
    Feeds all = feeds;
    for (std::size_t i = 0; i < varied.size(); ++i) all[varied[i]] = x[i];
    return run_graph(caller, graph, targets, all);
  };
  return run_check(f, inputs, options, names);
}

GradCheck check_gradients(const Graph& handle, std::string_view of, const NamedArrays& feeds,
                          const CheckOptions& options) {
  detail::GraphData& graph = data_of(handle);
  const detail::ValueId target = locked(caller, graph, [&] { return graph.find_at_top(of); });
  const detail::Feeds fitted = fitted_feeds(caller, graph, feeds);
  if (std::optional<GradCheck> report = check_graph(graph, {target}, fitted, options)) return std::move(*report);
  return detail::run_check([&](const detail::Arrays&) { return run_graph(caller, graph, {target}, fitted); }, {},
                           options);
}

}  // namespace ndtape
