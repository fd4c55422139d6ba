#include "ndtape/nn/layer.hpp"

#include <algorithm>
#include <string>

#include "compile/tracer.hpp"
#include "graph/build.hpp"
#include "graph/symbols.hpp"
#include "nn/parameters.hpp"
#include "runtime/substitution.hpp"

namespace ndtape {
namespace detail {

struct ModuleData {
  /// An array or a child.
  struct Entry {
    std::string name;
    NDArray array = {};
    bool trainable = false;
    std::shared_ptr<ModuleData> child = {};
  };

  void add(Entry entry) {
    if (entry.name.empty() || std::ranges::find(entries, entry.name, &Entry::name) != entries.end())
      fail("Layer", "the name {:?} is empty or taken", entry.name);
    if (entry.child == nullptr) {
      require_data("Layer", entry.array, fmt::format("{:?}", entry.name));
      if (!entry.array.workspace_name().empty())
        fail("Layer", "{:?} lies in a workspace; make layers outside", entry.name);
      if (entry.trainable && !is_inexact(entry.array.dtype()))
        fail("Layer", "the parameter {:?} is {}, and must be floating or complex", entry.name, entry.array.dtype());
    } else if (entry.child->holds(this)) {
      fail("Layer", "the child {:?} holds the layer itself", entry.name);
    }
    entries.push_back(std::move(entry));
  }

  bool holds(const ModuleData* other) const {
    return this == other ||
           std::ranges::any_of(entries, [&](const Entry& e) { return e.child && e.child->holds(other); });
  }

  /// The arrays under their full names, in the order of their making.
  std::vector<Entry> arrays() const {
    std::vector<Entry> found;
    for (const Entry& entry : entries) {
      if (entry.child == nullptr) found.push_back(entry);
      for (const Entry& inner : entry.child != nullptr ? entry.child->arrays() : std::vector<Entry>())
        found.push_back({entry.name + "." + inner.name, inner.array, inner.trainable});
    }
    return found;
  }

  std::vector<Entry> parameters() const {
    std::vector<Entry> listed = arrays(), distinct;
    std::erase_if(listed, [](const Entry& entry) { return !entry.trainable; });
    std::vector<NDArray> values;
    for (const Entry& entry : listed) values.push_back(entry.array);
    for (const std::size_t i : distinct_parameters("Layer", values)) distinct.push_back(listed[i]);
    return distinct;
  }

  void train(bool mode) {
    training = mode;
    for (const Entry& entry : entries) {
      if (entry.child != nullptr) entry.child->train(mode);
    }
  }

  std::vector<Entry> entries;
  bool training = true;
};

namespace {

NamedArrays by_name(const std::vector<ModuleData::Entry>& entries) {
  NamedArrays arrays;
  for (const auto& entry : entries) arrays.emplace(entry.name, entry.array);
  return arrays;
}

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

Module::Module() : data_(std::make_shared<detail::ModuleData>()) {}

std::vector<NDArray> Module::parameters() const {
  std::vector<NDArray> arrays;
  for (const auto& entry : data_->parameters()) arrays.push_back(entry.array);
  return arrays;
}

NamedArrays Module::named_parameters() const { return detail::by_name(data_->parameters()); }
NamedArrays Module::state() const { return detail::by_name(data_->arrays()); }

void Module::load_state(const NamedArrays& values, const LoadOptions& options) const {
  detail::on_behalf_of("load_state", [&] { detail::restore(state(), values, {.strict = options.strict}); });
}

void Module::train(bool training) const { data_->train(training); }

bool Module::training() const {
  detail::compiling::note_setting({data_, &data_->training});
  return data_->training;
}

NDArray Module::parameter(std::string_view name, const NDArray& value) {
  data_->add({std::string(name), value, true});
  return value;
}

NDArray Module::buffer(std::string_view name, const NDArray& value) {
  data_->add({std::string(name), value});
  return value;
}

void Module::adopt(std::string_view name, const Module& layer) {
  data_->add({.name = std::string(name), .child = layer.data_});
}

Module::InGraph::InGraph(const Module& layer, std::initializer_list<const NDArray*> arrays) {
  for (const NDArray* x : arrays) {
    const detail::GraphSymbol* symbol = x != nullptr ? detail::graph_symbol(*x) : nullptr;
    if (symbol == nullptr) continue;
    stand_ins_ = std::make_unique<detail::Substitution>();
    for (const auto& entry : layer.data_->arrays())
      stand_ins_->add_variable(entry.array, detail::variable_sharing(*symbol->graph, entry));
    return;
  }
}

Module::InGraph::~InGraph() = default;

Sequential::Sequential(std::vector<Step> steps) : steps_(std::move(steps)) {
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i].data_ != nullptr) data_->add({.name = std::to_string(i), .child = steps_[i].data_});
  }
}

NDArray Sequential::forward(NDArray x) const {
  for (const Step& step : steps_) x = step.function_(x);
  return x;
}

}  // namespace nn
}  // namespace ndtape
