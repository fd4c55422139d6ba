#include "ndtape/nn/layer.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "compiler/tracer.hpp"
#include "graph/build.hpp"
#include "graph/symbols.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "nn/parameters.hpp"

namespace ndtape {
namespace detail {

struct ModuleData {
  /// An array or a child.
  struct Entry {
    std::string name;
    NDArray array = {};
    bool trainable = false;
    /// The child as it was listed, which stands in where no handle holds it.
    std::shared_ptr<ModuleData> child = {};
    /// A child that nothing can assign to.
    std::shared_ptr<const nn::Module> fixed_child = {};
    /// Of the member that holds the array, in bytes from the layer, if that is known.
    std::optional<std::ptrdiff_t> offset = {};
  };

  static void check_array(std::string_view name, const NDArray& array, bool trainable) {
    require_data("Layer", array, fmt::format("{:?}", name));
    if (!array.workspace_name().empty()) fail("Layer", "{:?} lies in a workspace; make layers outside", name);
    if (trainable && !is_inexact(array.dtype()))
      fail("Layer", "the parameter {:?} is {}, and must be floating or complex", name, array.dtype());
  }

  void add(Entry entry) {
    if (entry.name.empty() || std::ranges::find(entries, entry.name, &Entry::name) != entries.end())
      fail("Layer", "the name {:?} is empty or taken", entry.name);
    if (entry.child == nullptr) {
      check_array(entry.name, entry.array, entry.trainable);
    } else if (entry.child->holds(this)) {
      fail("Layer", "the child {:?} holds the layer itself", entry.name);
    }
    entries.push_back(std::move(entry));
  }

  bool holds(const ModuleData* other) const {
    return this == other ||
           std::ranges::any_of(entries, [&](const Entry& e) { return e.child && e.child->holds(other); });
  }

  /// Calls `f(data, handle)` for a child, as the handle `layer` has it now. Either handle may be null.
  template <class F> void visit_child(const nn::Module* layer, std::size_t index, const std::string& name, F f) const {
    const Entry& entry = entries[index];
    const nn::Module* child = entry.fixed_child.get();
    if (child == nullptr && layer != nullptr) child = layer->link_.child(index, name);
    f(child != nullptr ? *child->data_ : *entry.child, child);
  }

  /// The array that a handle holds now. It is undefined if its member has been emptied.
  static const NDArray& present_array(const nn::Module* layer, const Entry& entry, const std::string& name) {
    if (layer == nullptr) return entry.array;
    if (entry.offset) {
      const auto& member = *reinterpret_cast<const NDArray*>(reinterpret_cast<const char*>(layer) + *entry.offset);
      if (member.defined() && !shares_storage(member, entry.array)) check_array(name, member, entry.trainable);
      return member;
    }
    if (entry.trainable && Internals::storage(entry.array).unique()) {
      fail("Layer",
           "the layer no longer holds its parameter {:?}; write to it with assign(), or initialise a member "
           "directly with parameter(), which may then be assigned anew",
           name);
    }
    return entry.array;
  }

  void add_arrays(const nn::Module* layer, const std::string& prefix, std::vector<Entry>& found) const {
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const std::string name = prefix + entries[i].name;
      if (entries[i].child != nullptr) {
        visit_child(layer, i, name, [&](const ModuleData& data, const nn::Module* child) {
          data.add_arrays(child, name + ".", found);
        });
      } else if (const NDArray& array = present_array(layer, entries[i], name); array.defined()) {
        found.push_back({name, array, entries[i].trainable});
      }
    }
  }

  /// The arrays under their full names, in the order of their making.
  static std::vector<Entry> arrays(const nn::Module& layer) {
    std::vector<Entry> found;
    layer.data_->add_arrays(&layer, "", found);
    return found;
  }

  static std::vector<Entry> parameters(const nn::Module& layer) {
    std::vector<Entry> listed = arrays(layer), distinct;
    std::erase_if(listed, [](const Entry& entry) { return !entry.trainable; });
    std::vector<NDArray> values;
    for (const Entry& entry : listed) values.push_back(entry.array);
    for (const std::size_t i : distinct_parameters("Layer", values)) distinct.push_back(listed[i]);
    return distinct;
  }

  void train(const nn::Module* layer, bool mode) {
    training = mode;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].child == nullptr) continue;
      visit_child(layer, i, entries[i].name,
                  [&](ModuleData& data, const nn::Module* child) { data.train(child, mode); });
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

Module::Module() : link_(this), data_(std::make_shared<detail::ModuleData>()) {}

Module::Module(const Module& other) : link_(this), data_(other.data_) { link_.follow(other.link_, false); }

// A layer that was moved from stays a valid handle.
Module::Module(Module&& other) noexcept
    : link_(this), data_(other.data_) {  // NOLINT(performance-move-constructor-init)
  link_.follow(other.link_, true);
}

Module& Module::operator=(const Module& other) {
  if (this == &other) return *this;
  link_.follow(other.link_, false);
  data_ = other.data_;
  return *this;
}

Module& Module::operator=(Module&& other) noexcept {
  if (this == &other) return *this;
  link_.follow(other.link_, true);
  data_ = other.data_;
  return *this;
}

std::vector<NDArray> Module::parameters() const {
  std::vector<NDArray> arrays;
  for (const auto& entry : detail::ModuleData::parameters(*this)) arrays.push_back(entry.array);
  return arrays;
}

NamedArrays Module::named_parameters() const { return detail::by_name(detail::ModuleData::parameters(*this)); }
NamedArrays Module::state() const { return detail::by_name(detail::ModuleData::arrays(*this)); }

void Module::load_state(const NamedArrays& values, const LoadOptions& options) const {
  detail::on_behalf_of("load_state", [&] { detail::restore(state(), values, {.strict = options.strict}); });
}

void Module::train(bool training) const { data_->train(this, training); }

bool Module::training() const {
  detail::compiling::note_setting({data_, &data_->training});
  return data_->training;
}

NDArray Module::listed(std::string_view name, const NDArray& value, bool trainable, const void* object,
                       std::size_t size) {
  // Compilers build this in the place of the caller's result. One that did not would leave it outside the object.
  NDArray result = value;
  const auto address = [](const void* x) { return reinterpret_cast<std::uintptr_t>(x); };
  std::optional<std::ptrdiff_t> offset;
  if (address(&result) - address(object) < size) offset = static_cast<std::ptrdiff_t>(address(&result) - address(this));
  data_->add({.name = std::string(name), .array = value, .trainable = trainable, .offset = offset});
  return result;
}

void Module::adopt(std::string_view name, const Module& layer, const Module* original) {
  data_->add({.name = std::string(name), .child = layer.data_});
  link_.adopt(data_->entries.size() - 1, layer.link_, original != nullptr ? &original->link_ : nullptr);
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

Sequential::Sequential(std::vector<Step> steps) : steps_(std::move(steps)) {
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (const auto& layer = steps_[i].layer_)
      data_->add({.name = std::to_string(i), .child = layer->data_, .fixed_child = layer});
  }
}

NDArray Sequential::forward(NDArray x) const {
  for (const Step& step : steps_) x = step.function_(x);
  return x;
}

}  // namespace nn
}  // namespace ndtape
