#pragma once

// A layer that is called on a graph's variable. Its arrays become variables that share their memory, and where it asks
// for its mode it is built in both, as the branches of a cond on that mode.

#include <mutex>
#include <optional>
#include <string>

#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/graph/control_flow.hpp"
#include "ndtape/nn/module_data.hpp"

namespace ndtape::detail {

/// Notes a call of a layer in its present mode.
inline LayerMode& note_mode(GraphData& graph, const std::shared_ptr<const bool>& mode) {
  LayerMode& layer = graph.modes.try_emplace(mode.get(), LayerMode{mode, *mode}).first->second;
  if (*mode == layer.first || layer.called_in_both) return layer;
  layer.called_in_both = true;
  const OutsideWorkspaces outside;
  for (const ValueId constant : layer.constants)
    graph.node_of(constant).array = from_scalar(layer.first, DType::boolean);
  return layer;
}

/// While one lives, the layers' arrays that the graph shares stand for their variables.
class LayerInGraph final : public Redirection {
 public:
  LayerInGraph(GraphData& graph, const ModuleData& layer) : graph_(graph), layer_(layer) {}

  NDArray stand_in(const NDArray& x) const override {
    const std::lock_guard lock(graph_.mutex);
    if (!graph_.shared.contains(x) || raw(x).size == 0) return {};
    return variable_of(graph_, value_of(graph_, x));
  }

  /// The mode that a layer is to run in, within the innermost of these.
  static bool mode_of(const std::shared_ptr<ModuleData>& layer) {
    const std::shared_ptr<const bool> mode(layer, layer->training());
    for (Interceptor* one = interceptors.top; one != nullptr; one = one->next()) {
      auto* const call = dynamic_cast<LayerInGraph*>(one);
      if (call == nullptr) continue;
      if (&call->layer_ != layer.get()) {
        note_mode(call->graph_, mode).assumed = true;
        break;
      }
      call->mode_asked = mode;
      return call->mode.value_or(*mode);
    }
    return *mode;
  }

  /// In place of the layer's own.
  std::optional<bool> mode;
  /// The layer's own, once it has asked.
  std::shared_ptr<const bool> mode_asked;

 private:
  GraphData& graph_;
  const ModuleData& layer_;
};

/// Makes variables of those of a layer's arrays that are none yet. A name that is taken gets a number.
inline void share_arrays(GraphData& graph, const ModuleHandle& layer) {
  for (const ModuleData::Entry& entry : ModuleData::arrays(layer)) {
    mark_as_parameter(storage(entry.array), entry.trainable);
    const ValueId value = on_behalf_of("Layer", [&] { return shared_value(graph, entry.array); });
    if (value == no_id) {
      on_behalf_of("Layer", [&] {
        add_shared(graph, graph.unused_name(graph.scope + entry.name), entry.array, entry.trainable);
      });
    } else if (graph.node_of(value).kind == NodeKind::variable) {
      // It was used outside its layer first.
      if (graph.values[value].generated) graph.rename(value, graph.unused_name(graph.scope + entry.name));
    } else {
      // It is a view of another, which each use makes again.
      for (NodeId node = graph.values[value].node; node < std::ssize(graph.nodes); ++node) graph.discard(node);
    }
  }
}

/// Adds what `forward` does to the graph. Unless it can be `repeated`, and gives all of its results, the graph holds
/// for the layer's present mode only.
template <class = CompiledOnce>
Arrays call_in_graph(GraphData& graph, const ModuleHandle& layer, const ModuleData& data, FunctionRef<Arrays()> forward,
                     bool repeated) {
  const std::lock_guard lock(graph.mutex);
  share_arrays(graph, layer);
  const auto first_new = static_cast<NodeId>(graph.nodes.size());
  LayerInGraph call(graph, data);
  Arrays results = forward();
  if (call.mode_asked == nullptr) return results;
  LayerMode& use = note_mode(graph, call.mode_asked);
  if (use.called_in_both) return results;
  if (repeated) {
    for (NodeId node = first_new; node < std::ssize(graph.nodes); ++node) {
      if (!graph.nodes[node].is_source()) graph.discard(node);
    }
    const auto in_mode = [&](bool training) { return [&, training] { return call.mode = training, forward(); }; };
    const auto mode_node = static_cast<NodeId>(graph.nodes.size());
    try {
      const ValueId mode =
          add_source(graph, NodeKind::constant, graph.unused_name(graph.scope + "training"), data.mode, data.mode);
      results = run_cond({variable_of(graph, mode), in_mode(true), in_mode(false)});
      use.constants.push_back(mode);
      return results;
    } catch (const Error&) {
      // The other mode may not suit this input, or this place in the graph.
      if (mode_node < std::ssize(graph.nodes)) graph.discard(mode_node);
      call.mode.reset();
      results = forward();
    }
  }
  use.assumed = true;
  return results;
}
extern template Arrays call_in_graph<>(GraphData&, const ModuleHandle&, const ModuleData&, FunctionRef<Arrays()>, bool);

template <class = CompiledOnce> bool mode_in_graph(const std::shared_ptr<ModuleData>& layer) {
  return LayerInGraph::mode_of(layer);
}
extern template bool mode_in_graph<>(const std::shared_ptr<ModuleData>&);

}  // namespace ndtape::detail
