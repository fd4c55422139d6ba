#include <mutex>
#include <string>

#include "compiler/tracer.hpp"
#include "graph/build.hpp"
#include "graph/symbols.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/nn/layer.hpp"

namespace ndtape {
namespace detail {
namespace {

/// The variable that shares an array's memory. It is made at the first call, with a number after a name that is taken.
NDArray variable_sharing(GraphData& graph, const ModuleData::Entry& entry) {
  const std::lock_guard lock(graph.mutex);
  auto found = graph.shared.find(&storage(entry.array));
  if (found == graph.shared.end()) {
    std::string name = graph.scope + entry.name;
    for (int n = 1; graph.contains(name); ++n) name = fmt::format("{}{}_{}", graph.scope, entry.name, n);
    const ValueId value = add_source(graph, NodeKind::variable, name, entry.array, entry.array, entry.trainable);
    found = graph.shared.emplace(&storage(entry.array), value).first;
  }
  return variable_of(graph, found->second);
}

}  // namespace
}  // namespace detail

namespace nn {

bool Module::training() const {
  detail::compiling::note_setting({data_, &data_->training});
  return data_->training;
}

Module::InGraph::InGraph(const Module& layer, std::initializer_list<const NDArray*> arrays) {
  for (const NDArray* x : arrays) {
    const detail::GraphSymbol* symbol = x != nullptr ? detail::graph_symbol(*x) : nullptr;
    if (symbol == nullptr) continue;
    stand_ins_ = std::make_unique<detail::Substitution>();
    for (const auto& entry : detail::ModuleData::arrays(layer))
      stand_ins_->add_variable(entry.array, detail::variable_sharing(*symbol->graph, entry));
    return;
  }
}

Module::InGraph::~InGraph() = default;

}  // namespace nn
}  // namespace ndtape
