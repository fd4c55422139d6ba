#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ndtape/core/name_pattern.hpp"
#include "ndtape/core/named_arrays.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/dispatch/lineage.hpp"
#include "ndtape/nn/child_link.hpp"
#include "ndtape/nn/parameters.hpp"

namespace ndtape::nn {
class Module;
class Sequential;
}  // namespace ndtape::nn

namespace ndtape::detail {

class Cloning;
struct ModuleData;

/// What a layer's copies share, and where this copy keeps its children.
class ModuleHandle {
 protected:
  explicit ModuleHandle(std::shared_ptr<ModuleData> data) : link_(this), data_(std::move(data)) {}
  ModuleHandle(const ModuleHandle& other) : link_(this), data_(other.data_), handle_(other.handle_) {
    link_.follow(other.link_, false);
  }

  // A layer that was moved from stays a valid handle.
  ModuleHandle(ModuleHandle&& other) noexcept
      : link_(this),
        data_(other.data_),  // NOLINT(performance-move-constructor-init)
        handle_(std::move(other.handle_)) {
    link_.follow(other.link_, true);
  }

  ModuleHandle& operator=(const ModuleHandle& other) {
    if (this == &other) return *this;
    link_.follow(other.link_, false);
    data_ = other.data_;
    handle_ = other.handle_;
    return *this;
  }

  ModuleHandle& operator=(ModuleHandle&& other) noexcept {
    if (this == &other) return *this;
    link_.follow(other.link_, true);
    data_ = other.data_;
    handle_ = std::move(other.handle_);
    return *this;
  }

  ~ModuleHandle() = default;

 private:
  friend Cloning;
  friend ModuleData;
  friend nn::Module;
  friend nn::Sequential;

  ChildLink link_;
  /// Mutable so that a clone can be given children of its own, where they are const members.
  mutable std::shared_ptr<ModuleData> data_;
  Dependency handle_;
};

/// The arrays and the children that a layer lists, and its mode.
struct ModuleData {
  /// An array or a child.
  struct Entry {
    std::string name;
    NDArray array = {};
    bool trainable = false;
    /// The child as it was listed, which stands in where no handle holds it.
    std::shared_ptr<ModuleData> child = {};
    /// A child that nothing can assign to.
    std::shared_ptr<const ModuleHandle> fixed_child = {};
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
      mark_as_parameter(storage(entry.array), entry.trainable);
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
  template <class F>
  void visit_child(const ModuleHandle* layer, std::size_t index, const std::string& name, F f) const {
    const Entry& entry = entries[index];
    const ModuleHandle* child = entry.fixed_child.get();
    if (child == nullptr && layer != nullptr) child = layer->link_.child(index, name);
    f(child != nullptr ? *child->data_ : *entry.child, child);
  }

  /// The array that a handle holds now. It is undefined if its member has been emptied.
  static const NDArray& present_array(const ModuleHandle* layer, const Entry& entry, const std::string& name) {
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

  void add_arrays(const ModuleHandle* layer, const std::string& prefix, std::vector<Entry>& found) const {
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const std::string name = prefix + entries[i].name;
      if (entries[i].child != nullptr) {
        visit_child(layer, i, name, [&](const ModuleData& data, const ModuleHandle* child) {
          data.add_arrays(child, name + ".", found);
        });
      } else if (const NDArray& array = present_array(layer, entries[i], name); array.defined()) {
        found.push_back({name, array, entries[i].trainable});
      }
    }
  }

  /// The arrays under their full names, in the order of their making.
  static std::vector<Entry> arrays(const ModuleHandle& layer) {
    std::vector<Entry> found;
    layer.data_->add_arrays(&layer, "", found);
    return found;
  }

  static std::vector<Entry> parameters(const ModuleHandle& layer) {
    std::vector<Entry> listed = arrays(layer), distinct;
    std::erase_if(listed, [](const Entry& entry) { return !entry.trainable || is_frozen(entry.array); });
    std::vector<NDArray> values;
    for (const Entry& entry : listed) values.push_back(entry.array);
    for (const std::size_t i : distinct_parameters("Layer", values)) distinct.push_back(listed[i]);
    return distinct;
  }

  static void set_frozen(const ModuleHandle& layer, const std::vector<std::string>& patterns, bool frozen) {
    std::vector<Entry> listed = arrays(layer), chosen;
    std::erase_if(listed, [](const Entry& entry) { return !entry.trainable; });
    for (const std::string& pattern : patterns) {
      const std::size_t before = chosen.size();
      for (const Entry& entry : listed) {
        if (matches_pattern(entry.name, pattern)) chosen.push_back(entry);
      }
      if (chosen.size() == before) refuse("there is no parameter that matches {:?}", pattern);
    }
    // An optimiser learns of it from the array's storage.
    for (const Entry& other : listed) {
      const auto sharing =
          std::ranges::find_if(chosen, [&](const Entry& e) { return shares_storage(e.array, other.array); });
      if (sharing != chosen.end() &&
          std::ranges::none_of(chosen, [&](const Entry& e) { return same_parameter(e.array, other.array); }))
        refuse("{:?} and {:?} are parts of one array; name both", sharing->name, other.name);
    }
    if (is_compiling()) interceptors.guards->changed_setting();
    for (const Entry& entry : chosen) storage(entry.array).frozen = frozen;
  }

  static NamedArrays by_name(const std::vector<Entry>& entries) {
    NamedArrays arrays;
    for (const Entry& entry : entries) arrays.emplace(entry.name, entry.array);
    return arrays;
  }

  void train(const ModuleHandle* layer, bool wanted) {
    if (is_compiling()) interceptors.guards->read_setting({std::make_shared<NDArray>(mode), training()});
    if (*training() != wanted) {
      if (is_compiling()) interceptors.guards->changed_setting();
      announce_write(mode, false);
      *training() = wanted;
    }
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].child == nullptr) continue;
      visit_child(layer, i, entries[i].name,
                  [&](ModuleData& data, const ModuleHandle* child) { data.train(child, wanted); });
    }
  }

  std::vector<Entry> entries;
  /// For a layer that keeps arrays or fixed children in containers: binds those of a copy anew, for its clone.
  void (*separate_others)(ModuleHandle& copy, std::vector<Entry>& entries, Cloning& cloning) = nullptr;
  /// Whether it is training: an array, so that graphs can share it.
  const NDArray mode = [] {
    const OutsideWorkspaces outside;
    return from_scalar(true, DType::boolean);
  }();
  bool* training() const noexcept { return raw(mode).data<bool>(); }
};

}  // namespace ndtape::detail
