#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ndtape/core/axes.hpp"
#include "ndtape/core/scalar.hpp"

namespace ndtape {

/// The value of one of an op's attributes: nothing, a number, a dtype, a list of integers, `all()` or text.
class Attr {
 public:
  enum class Kind : std::uint8_t { nothing, number, dtype, integers, every_axis, text };

  Attr() noexcept = default;
  Attr(std::nullopt_t) noexcept {}
  Attr(const Scalar& number) noexcept : kind_(Kind::number), number_(number) {}
  template <detail::Number T> Attr(T number) noexcept : Attr(Scalar(number)) {}
  Attr(DType dtype) noexcept : kind_(Kind::dtype), dtype_(dtype) {}
  Attr(Ints integers) noexcept : kind_(Kind::integers), integers_(std::move(integers)) {}
  Attr(std::initializer_list<std::int64_t> integers) : Attr(Ints(integers)) {}
  Attr(All) noexcept : kind_(Kind::every_axis) {}
  Attr(const Axes& axes) : kind_(axes.is_all() ? Kind::every_axis : Kind::integers), integers_(axes.list()) {}
  Attr(std::string text) noexcept : kind_(Kind::text), text_(std::move(text)) {}
  Attr(const char* text) : Attr(std::string(text)) {}

  Kind kind() const noexcept { return kind_; }
  bool has_value() const noexcept { return kind_ != Kind::nothing; }

  /// The value as a C++ number, Scalar, DType, Shape, Axes or std::string. Throws where it is something else.
  template <class T> T as() const {
    if constexpr (detail::Number<T>) {
      return number(dtype_of<T>).template to<T>();
    } else {
      T value{};
      read(value);
      return value;
    }
  }

  friend std::string to_string(const Attr& attr);

 private:
  void require(bool holds, std::string_view wanted) const;
  const Scalar& number(DType wanted) const;
  void read(Scalar& value) const;
  void read(DType& value) const;
  void read(Ints& value) const;
  void read(Axes& value) const;
  void read(std::string& value) const;

  Kind kind_ = Kind::nothing;
  DType dtype_ = DType::float32;
  Scalar number_;
  Ints integers_;
  std::string text_;
};

/// An op's attributes by name, such as `{{"axes", {0, 2}}, {"keepdims", true}}`.
class Attrs {
 public:
  struct Entry {
    Entry(std::string entry_name, Attr entry_value) : name(std::move(entry_name)), value(std::move(entry_value)) {}
    std::string name;
    Attr value;
  };

  Attrs() noexcept = default;
  Attrs(std::initializer_list<Entry> entries);

  /// Adds an attribute, or replaces the one of that name.
  void set(std::string_view name, Attr value);
  /// The attribute of that name, or null.
  const Attr* find(std::string_view name) const noexcept;

  /// The attribute as T. Throws where it is missing or something else.
  template <class T> T get(std::string_view name) const {
    const Attr* attr = find(name);
    if (attr == nullptr) detail::fail("Attrs::get", "the attribute \"{}\" is missing", name);
    try {
      return attr->as<T>();
    } catch (const Error& error) {
      detail::fail("Attrs::get", "the attribute \"{}\" {}", name, error.cause());
    }
  }
  /// The attribute as T, or `fallback` where it is missing.
  template <class T> T get(std::string_view name, T fallback) const {
    return find(name) != nullptr ? get<T>(name) : std::move(fallback);
  }

  bool empty() const noexcept { return entries_.empty(); }
  auto begin() const noexcept { return entries_.begin(); }
  auto end() const noexcept { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

/// Such as "{axes: [0, 2], keepdims: true}".
std::string to_string(const Attrs& attrs);

}  // namespace ndtape

template <> struct fmt::formatter<ndtape::Attr> : ndtape::detail::ToStringFormatter {};
template <> struct fmt::formatter<ndtape::Attrs> : ndtape::detail::ToStringFormatter {};
