#pragma once

// An op's attributes travel as a plain struct, its `Params`, so that a call touches no string. The struct names its
// fields once, which is what calls by name read and write:
//
//   void fields(Fields& field) { field("axis", axis); field.required("shape", shape); }

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "ndtape/core/storage.hpp"
#include "ndtape/dispatch/attrs.hpp"

namespace ndtape::detail {

/// Visits the fields of a Params struct. It reads them from `source`, if there is one, and lists their values.
class Fields {
 public:
  explicit Fields(const Attrs* source) : source_(source) {}

  template <class T> void operator()(std::string_view name, T& value) {
    if (source_ != nullptr && source_->find(name) != nullptr) value = source_->get<T>(name);
    listed_.set(name, value);
  }
  template <class T> void operator()(std::string_view name, std::optional<T>& value) {
    const Attr* given = source_ != nullptr ? source_->find(name) : nullptr;
    if (given != nullptr) value = given->has_value() ? std::optional<T>(source_->get<T>(name)) : std::nullopt;
    listed_.set(name, value ? Attr(*value) : Attr());
  }
  /// A field that has no default.
  template <class T> void required(std::string_view name, T& value) {
    if (source_ != nullptr) value = source_->get<T>(name);
    listed_.set(name, value);
  }
  /// An enumeration, stored as text. `names` are those of its values, from 0 on.
  template <class Enum> void choice(std::string_view name, Enum& value, std::span<const std::string_view> names) {
    value = static_cast<Enum>(choose(name, static_cast<std::size_t>(value), names));
  }

  /// Every field by name. Refuses a source that holds a name which no field has.
  Attrs finish() &&;

 private:
  std::size_t choose(std::string_view name, std::size_t value, std::span<const std::string_view> names);

  const Attrs* source_;
  Attrs listed_;
};

struct NoParams {
  void fields(Fields&) {}
};

/// What can be done with a Params struct without knowing its type.
struct ParamsType {
  std::size_t size;
  void (*copy)(void* uninitialised, const void* params);
  void (*destroy)(void* params);
  void (*from_attrs)(void* uninitialised, const Attrs& attrs);
  Attrs (*to_attrs)(const void* params);
};

/// A Params struct of any type, in pooled memory.
class OwnedParams {
 public:
  OwnedParams() noexcept = default;
  OwnedParams(const ParamsType& type, const void* params) : type_(&type) {
    if (type.size == 0) return;
    StorageRef memory(allocate_storage(type.size));
    type.copy(memory->data, params);
    memory_ = std::move(memory);
  }
  OwnedParams(const ParamsType& type, const Attrs& attrs) : type_(&type) {
    StorageRef memory(allocate_storage(type.size));
    type.from_attrs(memory->data, attrs);
    memory_ = std::move(memory);
  }
  OwnedParams(const OwnedParams& other)
      : OwnedParams(other.type_ != nullptr ? OwnedParams(*other.type_, other.get()) : OwnedParams()) {}
  OwnedParams(OwnedParams&&) noexcept = default;
  OwnedParams& operator=(OwnedParams other) noexcept {
    std::swap(type_, other.type_);
    std::swap(memory_, other.memory_);
    return *this;
  }
  ~OwnedParams() {
    if (memory_.get() != nullptr) type_->destroy(memory_->data);
  }

  const void* get() const noexcept { return memory_.get() != nullptr ? memory_->data : &nothing; }

  /// What an op without attributes is given.
  static constexpr NoParams nothing{};

 private:
  const ParamsType* type_ = nullptr;
  StorageRef memory_;
};

}  // namespace ndtape::detail
