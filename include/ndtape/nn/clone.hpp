#pragma once

// A clone starts as a C++ copy of the layer, whose handles are then bound to new arrays and new children.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "ndtape/graph/graph_data.hpp"
#include "ndtape/nn/module_data.hpp"

namespace ndtape::detail {

class Cloning {
 public:
  /// Floating arrays get `dtype`, if there is one.
  Cloning(const ModuleHandle& original, std::optional<DType> dtype) : dtype_(dtype) {
    if (dtype && !is_floating(*dtype)) refuse("the dtype is {}, and must be floating", *dtype);
    for (const ModuleData::Entry& entry : ModuleData::arrays(original))
      arrays_.try_emplace(&storage(entry.array), OfStorage{entry.name});
    for (auto& [memory, found] : arrays_) found.references = memory->references;
  }

  /// The new array for a listed one. Arrays that share memory go on doing so.
  NDArray array_for(const NDArray& x) {
    NDArray& whole = arrays_.at(&storage(x)).whole;
    if (!whole.defined()) {
      whole = kept_copy(whole_storage(x), is_floating(x.dtype()) ? dtype_.value_or(x.dtype()) : x.dtype());
      storage(whole).frozen = storage(x).frozen;
    }
    return restrided(whole, raw(x));
  }

  /// Gives `copy`, which is a C++ copy of `original`, arrays and children of its own.
  void separate(const ModuleHandle& copy, const ModuleHandle& original) {
    const ModuleData& old = *original.data_;
    const auto [found, is_new] = layers_.try_emplace(&old);
    if (is_new) found->second = std::make_shared<ModuleData>();
    ModuleData& data = *found->second;
    std::vector<ModuleData::Entry> entries = old.entries;
    if (old.separate_others != nullptr) old.separate_others(const_cast<ModuleHandle&>(copy), entries, *this);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      ModuleData::Entry& entry = entries[i];
      if (entry.fixed_child != nullptr) {
        entry.child = entry.fixed_child->data_;
      } else if (entry.child != nullptr) {
        const ModuleHandle *mine = copy.link_.child(i, entry.name), *theirs = original.link_.child(i, entry.name);
        if (mine == nullptr || theirs == nullptr || mine == theirs)
          refuse("a copy of the layer would share its child {:?}; keep that by value, in a member", entry.name);
        separate(*mine, *theirs);
        entry.child = mine->data_;
      } else if (const NDArray& x = ModuleData::present_array(&original, old.entries[i], entry.name); x.defined()) {
        entry.array = array_for(x);
        mark_as_parameter(storage(entry.array), entry.trainable);
        if (entry.offset)
          const_cast<NDArray&>(ModuleData::present_array(&copy, old.entries[i], entry.name)) = entry.array;
      }
    }
    data.entries = std::move(entries);
    data.separate_others = old.separate_others;
    *data.training() = *old.training();
    copy.data_ = found->second;
  }

  /// Refuses a clone that still refers to an array of the original.
  void finish() const {
    for (const auto& [memory, found] : arrays_) {
      if (memory->references <= found.references) continue;
      refuse(
          "a copy of the layer would share {:?}, which is kept where it cannot be followed; let parameter(), buffer() "
          "or child() initialise a member directly, or use list_member(), and keep no other handle to it",
          found.name);
    }
  }

 private:
  struct OfStorage {
    std::string name;
    /// Before the layer was copied.
    std::int32_t references = 0;
    NDArray whole = {};
  };

  std::optional<DType> dtype_;
  std::map<const Storage*, OfStorage> arrays_;
  std::map<const ModuleData*, std::shared_ptr<ModuleData>> layers_;
};

template <class Layer> Layer cloned(std::string_view caller, const Layer& layer, std::optional<DType> dtype) {
  return on_behalf_of(caller, [&] {
    Cloning cloning(layer, dtype);
    Layer copy = layer;
    cloning.separate(copy, layer);
    cloning.finish();
    return copy;
  });
}

}  // namespace ndtape::detail

namespace ndtape::nn {

/// The same layer with arrays, children and a mode of its own. No other thread may use `layer` meanwhile.
template <class Layer>
  requires std::is_base_of_v<Module, Layer>
Layer clone(const Layer& layer) {
  return detail::cloned("clone", layer, none);
}

/// A clone whose floating parameters and buffers have this dtype.
template <class Layer>
  requires std::is_base_of_v<Module, Layer>
[[nodiscard]] Layer astype(const Layer& layer, DType dtype) {
  return detail::cloned("astype", layer, dtype);
}

}  // namespace ndtape::nn
