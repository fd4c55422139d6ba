#include "ndtape/graph/control_flow.hpp"

#include <atomic>

#include "autodiff/arguments.hpp"
#include "graph/build.hpp"
#include "graph/symbols.hpp"

namespace ndtape {
namespace detail {
namespace {

std::atomic<std::int64_t> most_iterations{10'000'000};

GraphData& required_graph(std::string_view caller, std::span<const NDArray> arrays) {
  GraphData* graph = graph_among(arrays);
  if (graph == nullptr) fail(caller, "it needs a variable of a graph; cond() also works on ordinary arrays");
  return *graph;
}

bool holds(std::string_view caller, const NDArray& predicate) {
  require_data(caller, predicate, "the condition");
  on_behalf_of(caller, [&] { check_predicate(predicate); });
  return predicate.item<bool>();
}

/// Builds the next block from what `f` gives for its parameters, and returns those results.
ValueIds build_block(std::string_view caller, GraphData& graph, Blocks& blocks, const std::vector<ArraySpec>& specs,
                     ArraysFunction f) {
  Arrays parameters;
  for (const ValueId value : on_behalf_of(caller, [&] { return blocks.open(specs); }))
    parameters.push_back(variable_of(graph, value));
  const Arrays results = call(caller, f, parameters);
  return on_behalf_of(caller, [&] {
    ValueIds values = values_of(graph, results);
    blocks.close(values);
    return values;
  });
}

Arrays build_while(GraphData& graph, ArraysFunction condition, ArraysFunction body, const Arrays& state) {
  constexpr std::string_view caller = "while_loop";
  const std::lock_guard lock(graph.mutex);
  const ValueIds initial = on_behalf_of(caller, [&] { return values_of(graph, state); });
  std::vector<ArraySpec> specs(state.begin(), state.end());
  // A size that the body changes becomes free, and the loop is built again. Each round frees one, so they end.
  for (;;) {
    Blocks blocks(graph);
    build_block(caller, graph, blocks, specs, condition);
    const ValueIds results = build_block(caller, graph, blocks, specs, body);
    bool settled = true;
    for (std::size_t i = 0; i < specs.size() && i < results.size(); ++i) {
      Shape shape = common_description(specs[i].shape, graph.spec(results[i]).shape);
      settled &= std::exchange(specs[i].shape, shape) == shape;
    }
    if (settled) return outputs_of(graph, on_behalf_of(caller, [&] { return blocks.add_while(initial); }));
  }
}

}  // namespace

Arrays run_cond(const NDArray& predicate, FunctionRef<Arrays()> if_true, FunctionRef<Arrays()> if_false) {
  constexpr std::string_view caller = "cond";
  const GraphSymbol* symbol = graph_symbol(predicate);
  if (symbol == nullptr) return holds(caller, predicate) ? if_true() : if_false();
  GraphData& graph = *symbol->graph;
  const std::lock_guard lock(graph.mutex);
  Blocks blocks(graph);
  for (const auto& branch : {if_true, if_false})
    build_block(caller, graph, blocks, {}, [&](const Arrays&) { return branch(); });
  return outputs_of(graph, on_behalf_of(caller, [&] { return blocks.add_cond(symbol->value); }));
}

Arrays run_while(ArraysFunction condition, ArraysFunction body, Arrays state) {
  constexpr std::string_view caller = "while_loop";
  for (const NDArray& x : state) require_defined(caller, x, "an array of the state");
  for (;;) {
    if (GraphData* graph = graph_among(state)) return build_while(*graph, condition, body, state);
    // The state may start as ordinary arrays, and meet a graph only through what the functions capture.
    const NDArray predicate = call_for_one(caller, condition, state);
    if (const GraphSymbol* symbol = graph_symbol(predicate)) return build_while(*symbol->graph, condition, body, state);
    if (!holds(caller, predicate)) return state;
    Arrays next = call(caller, body, state);
    if (next.size() != state.size())
      fail(caller, "the state has {} arrays, and the body gives {}", state.size(), next.size());
    state = std::move(next);
  }
}

}  // namespace detail

void set_loop_limit(std::int64_t iterations) {
  if (iterations < 1) detail::fail("set_loop_limit", "{} is not a positive count", iterations);
  detail::most_iterations.store(iterations, std::memory_order_relaxed);
}

std::int64_t loop_limit() { return detail::most_iterations.load(std::memory_order_relaxed); }

std::pair<Variable, Variable> switch_on(const NDArray& x, const NDArray& predicate) {
  const NDArray both[] = {x, predicate};
  detail::GraphData& graph = detail::required_graph("switch_on", both);
  return locked("switch_on", graph, [&] {
    const detail::ValueIds values = values_of(graph, both);
    const detail::ValueId first = add_switch(graph, values[0], values[1]);
    return std::pair(variable_of(graph, first), variable_of(graph, first + 1));
  });
}

Variable merge(const std::vector<NDArray>& branches) {
  detail::GraphData& graph = detail::required_graph("merge", branches);
  return locked("merge", graph, [&] { return variable_of(graph, add_merge(graph, values_of(graph, branches))); });
}

}  // namespace ndtape
