#pragma once

// Running a graph and differentiating it, by a plan where there is one.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/core/compiled_once.hpp"
#include "ndtape/core/named_arrays.hpp"
#include "ndtape/graph/interpreter.hpp"

namespace ndtape::detail {

/// A feed in the value's dtype. Refuses one that does not fit.
inline NDArray fitted(const GraphValue& value, const NDArray& feed) {
  if (!has_data(feed)) require_data(unnamed, feed, fmt::format("the array for \"{}\"", value.name));
  check_fits(value, feed);
  if (feed.dtype() == value.spec.dtype) return feed;
  return converted_exactly(feed, value.spec.dtype, fmt::format("the array for \"{}\"", value.name));
}

inline Feeds fitted_feeds(std::string_view caller, const GraphData& graph, const NamedArrays& feeds) {
  return locked(caller, graph, [&] {
    Feeds result;
    for (const auto& [name, feed] : feeds) {
      const ValueId value = graph.find_at_top(name);
      result.emplace(value, fitted(graph.values[value], feed));
    }
    return result;
  });
}

/// One call of a graph, which need not be locked.
class GraphCall {
 public:
  GraphCall(std::string_view caller, GraphData& graph, const ValueIds& wanted, const Feeds& feeds)
      : caller_(caller), graph_(graph), wanted_(wanted), assigning_(graph.assigning, std::defer_lock) {
    for (const auto& [value, feed] : feeds) {
      fed_.push_back(value);
      feeds_.push_back(feed);
    }
    if (locked(caller, graph, [&] { return (order_ = order_for(graph, wanted, fed_))->may_assign(); }))
      assigning_.lock();
  }

  Arrays results() const {
    return handed_out(order_->plans.run([&](const Arrays& feeds) { return interpret(feeds, nullptr); }, feeds_));
  }
  PlanReport explain() const {
    return order_->plans.explain([&](const Arrays& feeds) { return interpret(feeds, nullptr); }, feeds_);
  }

  /// The gradient of the sum of the wanted values by each source.
  Arrays gradients(const ValueIds& sources) const {
    const std::shared_ptr<PlanCache> plans = locked(caller_, graph_, [&] {
      constexpr std::size_t most_sets_of_sources = 8;
      auto& all = order_->gradient_plans;
      if (all.size() == most_sets_of_sources && !all.contains(sources)) all.clear();
      std::shared_ptr<PlanCache>& found = all[sources];
      return found != nullptr ? found : found = std::make_shared<PlanCache>(PlanCache::Use::graph);
    });
    return handed_out(plans->run([&](const Arrays& feeds) { return differentiate(feeds, sources); }, feeds_));
  }

 private:
  Arrays interpret(const Arrays& feeds, Taps* taps) const {
    return Interpreter(graph_, *order_, taps).run(caller_, wanted_, fed_, feeds);
  }

  Arrays differentiate(const Arrays& feeds, const ValueIds& sources) const {
    Tape tape;
    Taps taps{tape, {}};
    for (const ValueId source : sources) taps.arrays[source];
    const Arrays outputs = interpret(feeds, &taps);
    Arrays reached, gradients;
    for (const ValueId source : sources) {
      if (taps.arrays[source].defined()) reached.push_back(taps.arrays[source]);
    }
    Arrays found = tape.gradients(outputs, reached);
    auto next = found.begin();
    for (const ValueId source : sources)
      gradients.push_back(taps.arrays[source].defined() ? std::move(*next++) : zero_gradient(source));
    return gradients;
  }

  NDArray zero_gradient(ValueId source) const {
    return locked(caller_, graph_, [&] {
      const GraphValue& value = graph_.values[source];
      const NDArray stored = graph_.nodes[value.node].is_source() ? graph_.nodes[value.node].array : NDArray();
      const Shape& shape = stored.defined() ? stored.shape() : value.spec.shape;
      if (!is_concrete(shape))
        refuse("the run does not use \"{}\", so the shape of its zero gradient is unknown", value.name);
      return zeros(shape, value.spec.dtype);
    });
  }

  /// Whoever uses a run's result in a graph means it as a constant.
  static Arrays handed_out(PoolVector<NDArray> arrays) {
    for (const NDArray& y : arrays) storage(y).parameter.store(0, std::memory_order_relaxed);
    return {std::move_iterator(arrays.begin()), std::move_iterator(arrays.end())};
  }

  std::string_view caller_;
  GraphData& graph_;
  const ValueIds& wanted_;
  ValueIds fed_;
  Arrays feeds_;
  std::shared_ptr<const RunOrder> order_;
  std::unique_lock<std::recursive_mutex> assigning_;
};

/// Runs what `wanted` needs. The results share memory with nothing else.
template <class = CompiledOnce>
Arrays run_graph(std::string_view caller, GraphData& graph, const ValueIds& wanted, const Feeds& feeds) {
  return GraphCall(caller, graph, wanted, feeds).results();
}

template <class = CompiledOnce>
PlanReport explain_graph(std::string_view caller, GraphData& graph, const ValueIds& wanted, const Feeds& feeds) {
  return GraphCall(caller, graph, wanted, feeds).explain();
}

/// With no names: the trainable variables, and the floating placeholders that have a value.
inline ValueIds gradient_sources(const GraphData& graph, const Feeds& feeds, const std::vector<std::string>& names) {
  ValueIds sources;
  for (const std::string& name : names) {
    const DType dtype = graph.spec(sources.emplace_back(graph.find_at_top(name))).dtype;
    if (!is_inexact(dtype)) refuse("\"{}\" is {}, and only floating and complex arrays have gradients", name, dtype);
  }
  if (!sources.empty()) return sources;
  graph.trainable_set.read();
  for (const Node& node : graph.nodes) {
    const bool has_value = node.array.defined() || feeds.contains(node.first_output);
    const bool is_input =
        node.kind == NodeKind::placeholder && has_value && is_inexact(graph.spec(node.first_output).dtype);
    if (node.trainable || is_input) sources.push_back(node.first_output);
  }
  return sources;
}

template <class = CompiledOnce>
NamedArrays differentiate_graph(std::string_view caller, GraphData& graph, const ValueIds& targets, const Feeds& feeds,
                                const std::vector<std::string>& with_respect_to) {
  const ValueIds sources = locked(caller, graph, [&] { return gradient_sources(graph, feeds, with_respect_to); });
  Arrays found = GraphCall(caller, graph, targets, feeds).gradients(sources);
  const std::lock_guard lock(graph.mutex);
  NamedArrays gradients;
  for (std::size_t i = 0; i < sources.size(); ++i)
    gradients.emplace(graph.values[sources[i]].name, std::move(found[i]));
  return gradients;
}

extern template Arrays run_graph<>(std::string_view, GraphData&, const ValueIds&, const Feeds&);
extern template PlanReport explain_graph<>(std::string_view, GraphData&, const ValueIds&, const Feeds&);
extern template NamedArrays differentiate_graph<>(std::string_view, GraphData&, const ValueIds&, const Feeds&,
                                                  const std::vector<std::string>&);

}  // namespace ndtape::detail
