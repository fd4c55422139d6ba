#pragma once

#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/graph/control_flow.hpp"

namespace ndtape {

struct LoopOptions {
  /// Whether to go from the last entry to the first. Each output stays at its input's position.
  bool reverse = false;
  /// Whether a tape keeps the states of only about 2·sqrt(steps) steps, and computes the others again.
  bool checkpoint = false;
};

namespace detail {

inline Arrays build_scan(GraphData& graph, ArraysFunction body, const Arrays& arrays, int states,
                         const ScanSettings& settings) {
  constexpr std::string_view caller = "scan";
  const std::lock_guard lock(graph.mutex);
  const ValueIds inputs = on_behalf_of(caller, [&] { return values_of(graph, arrays); });
  const std::vector<ArraySpec> specs =
      on_behalf_of(caller, [&] { return Blocks::scan_parameters(graph, inputs, states); });
  Blocks blocks(graph);
  build_block(caller, graph, blocks, specs, body);
  return outputs_of(graph, on_behalf_of(caller, [&] { return blocks.add_scan(inputs, states, settings); }));
}

/// The last states and then the stacked outputs, in a graph or at once.
template <class = CompiledOnce>
Arrays scan_lists(ArraysFunction body, const Arrays& state, const Arrays& inputs, const LoopOptions& options) {
  constexpr std::string_view caller = "scan";
  const Arrays arrays = joined_arrays(state, inputs);
  for (const NDArray& x : arrays) require_defined(caller, x, "an array of the state or the inputs");
  const ScanSettings settings{options.reverse, options.checkpoint};
  // The arrays may be ordinary ones, and meet a graph only through what the body captures.
  struct MeetsGraph {
    std::shared_ptr<GraphData> graph;
  };
  std::shared_ptr<GraphData> met;
  if (graph_among(arrays) == nullptr) {
    for (const NDArray& x : arrays) require_data(caller, x, "an array of the state or the inputs");
    const auto checked = [&](const Arrays& x) {
      Arrays results = call(caller, body, x);
      if (GraphData* graph = graph_among(results)) throw MeetsGraph{graph->shared_from_this()};
      return results;
    };
    const std::int64_t steps = on_behalf_of(caller, [&] {
      // A recorder refuses this where the number of steps is free.
      for (const NDArray& x : inputs) static_cast<void>(x.rank() > 0 ? x.shape()[0] : 0);
      return steps_of({inputs.begin(), inputs.end()});
    });
    try {
      return run_scan({checked, state, inputs, steps, settings});
    } catch (const MeetsGraph& meeting) {
      met = meeting.graph;
    }
  }
  return build_scan(met ? *met : *graph_among(arrays), body, arrays, static_cast<int>(state.size()), settings);
}
extern template Arrays scan_lists<>(ArraysFunction, const Arrays&, const Arrays&, const LoopOptions&);

/// NDArray for one array, and otherwise a std::vector.
template <class T>
using OneOrList = std::conditional_t<std::is_base_of_v<NDArray, std::remove_cvref_t<T>>, NDArray, Arrays>;

template <class T>
concept ArrayOrList = std::is_base_of_v<NDArray, T> || std::is_same_v<T, Arrays>;

}  // namespace detail

/// Calls `body(state, input)` for each entry of the inputs' first axis. The body returns a std::pair of the next state
/// and an output, and this the last state and the stacked outputs. Each is an array or a std::vector of them. In a
/// graph or a plan, and for its gradient there, the body is traced once.
template <class Body, detail::ArrayOrList State, detail::ArrayOrList Inputs>
auto scan(Body&& body, const State& state, const Inputs& inputs, const LoopOptions& options = {}) {
  using detail::Arrays, detail::as_arrays, detail::from_arrays, detail::OneOrList;
  using Output =
      OneOrList<decltype(body(std::declval<OneOrList<State>&>(), std::declval<OneOrList<Inputs>&>()).second)>;
  const Arrays first = as_arrays(state);
  const auto states = std::ssize(first);
  const auto on_lists = [&](const Arrays& x) {
    auto carried = from_arrays<OneOrList<State>>(Arrays(x.begin(), x.begin() + states));
    auto given = from_arrays<OneOrList<Inputs>>(Arrays(x.begin() + states, x.end()));
    const auto [next, output] = body(carried, given);
    Arrays results = as_arrays(next);
    if (std::ssize(results) != states)
      detail::fail("scan", "the state has {} arrays, and the body gives {}", states, results.size());
    return detail::joined_arrays(std::move(results), as_arrays(output));
  };
  const Arrays all = detail::scan_lists(on_lists, first, as_arrays(inputs), options);
  return std::pair{from_arrays<OneOrList<State>>(Arrays(all.begin(), all.begin() + states)),
                   from_arrays<Output>(Arrays(all.begin() + states, all.end()))};
}

}  // namespace ndtape
