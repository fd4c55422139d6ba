#pragma once

// A graph is differentiated by running it under a tape, so control flow needs no gradient rules.

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/graph/branching.hpp"
#include "ndtape/graph/variable.hpp"

namespace ndtape {
namespace detail {

inline GraphData& required_graph(std::string_view caller, std::span<const NDArray> arrays) {
  GraphData* graph = graph_among(arrays);
  if (graph == nullptr) fail(caller, "it needs a variable of a graph; cond() also works on ordinary arrays");
  return *graph;
}

/// Builds the next block from what `f` gives for its parameters, and returns those results.
inline ValueIds build_block(std::string_view caller, GraphData& graph, Blocks& blocks,
                            const std::vector<ArraySpec>& specs, ArraysFunction f) {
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

inline Arrays build_while(GraphData& graph, ArraysFunction condition, ArraysFunction body, const Arrays& state) {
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

template <class = CompiledOnce> Arrays run_cond(const Branches& branches) {
  constexpr std::string_view caller = "cond";
  const GraphSymbol* symbol = graph_symbol(branches.predicate);
  if (symbol == nullptr) {
    if (std::optional<Arrays> results = intercepted(&Interceptor::answer_cond, branches)) return std::move(*results);
    if (is_example(branches.predicate)) return cond_per_example(branches);
    return unshared(on_behalf_of(caller, [&] { return decide(branches.predicate); }) ? branches.if_true()
                                                                                     : branches.if_false());
  }
  GraphData& graph = *symbol->graph;
  const std::lock_guard lock(graph.mutex);
  Blocks blocks(graph);
  for (const auto& branch : {branches.if_true, branches.if_false})
    build_block(caller, graph, blocks, {}, [&](const Arrays&) { return branch(); });
  return outputs_of(graph, on_behalf_of(caller, [&] { return blocks.add_cond(symbol->value); }));
}

template <class = CompiledOnce> Arrays run_while(ArraysFunction condition, ArraysFunction body, Arrays state) {
  constexpr std::string_view caller = "while_loop";
  for (const NDArray& x : state) require_defined(caller, x, "an array of the state");
  if (std::optional<Arrays> results = intercepted(&Interceptor::answer_loop, {condition, body, state}))
    return std::move(*results);
  for (;;) {
    if (GraphData* graph = graph_among(state)) return build_while(*graph, condition, body, state);
    // The state may start as ordinary arrays, and meet a graph only through what the functions capture.
    const NDArray predicate = call_for_one(caller, condition, state);
    if (const GraphSymbol* symbol = graph_symbol(predicate)) return build_while(*symbol->graph, condition, body, state);
    if (is_example(predicate)) return loop_per_example({condition, body, state}, predicate);
    if (!on_behalf_of(caller, [&] { return decide(predicate); })) return unshared(std::move(state));
    Arrays next = call(caller, body, state);
    if (next.size() != state.size())
      fail(caller, "the state has {} arrays, and the body gives {}", state.size(), next.size());
    state = std::move(next);
  }
}

extern template Arrays run_cond<>(const Branches&);
extern template Arrays run_while<>(ArraysFunction, ArraysFunction, Arrays);

}  // namespace detail

/// In a graph: `x` on the branch that the one boolean in `predicate` chooses, the false one first. The other branch has
/// no value, and nothing that depends on it runs.
inline std::pair<Variable, Variable> switch_on(const NDArray& x, const NDArray& predicate) {
  const NDArray both[] = {x, predicate};
  detail::GraphData& graph = detail::required_graph("switch_on", both);
  return locked("switch_on", graph, [&] {
    const detail::ValueIds values = detail::values_of(graph, both);
    const detail::ValueId first = add_switch(graph, values[0], values[1]);
    return std::pair<Variable, Variable>(detail::variable_of(graph, first), detail::variable_of(graph, first + 1));
  });
}

/// In a graph: whichever of these branches has a value.
inline Variable merge(const std::vector<NDArray>& branches) {
  detail::GraphData& graph = detail::required_graph("merge", branches);
  return locked("merge", graph,
                [&] { return detail::variable_of(graph, add_merge(graph, values_of(graph, branches))); });
}
inline Variable merge(const NDArray& a, const NDArray& b) { return merge(std::vector{a, b}); }

/// `if_true()` or `if_false()`, by the one boolean in `predicate`. Each returns an array, or each several, which come
/// back as a std::vector. They have memory of their own. For a graph's predicate both are called now, to build them,
/// and one runs later.
template <class IfTrue, class IfFalse> auto cond(const NDArray& predicate, IfTrue&& if_true, IfFalse&& if_false) {
  std::vector<NDArray> results = detail::run_cond(
      {predicate, [&] { return detail::as_arrays(if_true()); }, [&] { return detail::as_arrays(if_false()); }});
  if constexpr (std::is_base_of_v<NDArray, std::remove_cvref_t<decltype(if_true())>>) {
    return NDArray(std::move(results[0]));
  } else {
    return results;
  }
}

/// Replaces `state` with `body(state)` while `condition(state)`, one boolean, holds. Both take the arrays one by one or
/// as a std::vector. In a graph they are called now to build the loop, and again if the body changes a shape.
template <class Condition, class Body>
std::vector<NDArray> while_loop(Condition&& condition, Body&& body, const std::vector<NDArray>& state) {
  return detail::run_while(detail::on_lists(condition), detail::on_lists(body), state);
}

}  // namespace ndtape
