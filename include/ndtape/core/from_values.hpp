#pragma once

// Arrays made from the program's own values and memory.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {
namespace detail {

/// Refuses a shape that does not have `count` elements.
NDArray from_values(const void* values, std::size_t count, const Shape& shape, DType given, std::optional<DType> dtype);

/// Takes over `lender`, which may be null, even where it throws.
NDArray borrow_memory(void* data, DType dtype, bool read_only, const Shape& shape, const Strides* strides,
                      Lender* lender);

/// The elements of nested lists, in order, and their shape.
template <class T> struct Literal {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

  void add(const T& value, int) { values.push_back(value); }
  template <class Row> void add(std::initializer_list<Row> rows, int axis) {
    const auto size = static_cast<std::int64_t>(rows.size());
    if (axis == shape.rank()) shape.push_back(size);
    if (shape[axis] != size) fail("array", "the rows along axis {} have lengths {} and {}", axis, shape[axis], size);
    for (const Row& row : rows) add(row, axis + 1);
  }

  std::vector<Stored> values;
  Shape shape;
};

template <class T, class Row> NDArray from_literal(std::initializer_list<Row> rows, std::optional<DType> dtype) {
  Literal<T> literal;
  literal.add(rows, 0);
  return from_values(literal.values.data(), literal.values.size(), literal.shape, dtype_of<T>, dtype);
}

template <class T, class Deleter>
NDArray borrow_with(T* data, const Shape& shape, const Strides* strides, Deleter deleter) {
  struct Owner final : Lender {
    Owner(T* memory, Deleter&& release) : memory_(memory), release_(std::move(release)) {}
    ~Owner() override { release_(memory_); }
    T* memory_;
    Deleter release_;
  };
  return borrow_memory(const_cast<std::remove_const_t<T>*>(data), dtype_of<T>, std::is_const_v<T>, shape, strides,
                       new Owner(data, std::move(deleter)));
}

/// Refuses a complex value for an array that is not, and an integer that an array of integers cannot hold.
inline void require_storable(const Scalar& value, DType dtype) {
  if (is_complex(value.dtype()) ? !is_complex(dtype)
                                : is_integer(value.dtype()) && is_integer(dtype) && !fits(value, dtype)) {
    refuse("an array of {} cannot hold the value {}", dtype, value);
  }
}

}  // namespace detail

/// An array of rank 0, by default in the value's own type.
inline NDArray scalar(const Scalar& value, std::optional<DType> dtype = std::nullopt) {
  if (dtype) detail::on_behalf_of("scalar", [&] { detail::require_storable(value, *dtype); });
  return detail::from_scalar(value, dtype.value_or(value.dtype()));
}

// Clang 16 deduces nothing from braces through an alias of std::initializer_list, so each is spelled out.

/// An array from a literal of up to five levels, such as `{{1.0, 2.0}, {3.0, 4.0}}`, by default in the values' type.
template <detail::Element T> NDArray array(std::initializer_list<T> values, std::optional<DType> dtype = std::nullopt) {
  return detail::from_literal<T>(values, dtype);
}
template <detail::Element T>
NDArray array(std::initializer_list<std::initializer_list<T>> values, std::optional<DType> dtype = std::nullopt) {
  return detail::from_literal<T>(values, dtype);
}
template <detail::Element T>
NDArray array(std::initializer_list<std::initializer_list<std::initializer_list<T>>> values,
              std::optional<DType> dtype = std::nullopt) {
  return detail::from_literal<T>(values, dtype);
}
template <detail::Element T>
NDArray array(std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>> values,
              std::optional<DType> dtype = std::nullopt) {
  return detail::from_literal<T>(values, dtype);
}
template <detail::Element T>
NDArray array(
    std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>>>
        values,
    std::optional<DType> dtype = std::nullopt) {
  return detail::from_literal<T>(values, dtype);
}

/// A copy of a std::vector, std::array or std::span, read in C order into `shape`.
template <class Values>
  requires detail::Element<typename Values::value_type>
NDArray array(const Values& values, const Shape& shape, std::optional<DType> dtype = std::nullopt) {
  if constexpr (requires { values.data(); }) {
    return detail::from_values(values.data(), values.size(), shape, dtype_of<typename Values::value_type>, dtype);
  } else {
    static_assert(std::is_same_v<typename Values::value_type, bool>, "the values must be contiguous");
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return detail::from_values(bytes.data(), bytes.size(), shape, DType::boolean, dtype);
  }
}

/// A copy of a std::vector, std::array or std::span, with one axis.
template <class Values>
  requires detail::Element<typename Values::value_type>
NDArray array(const Values& values, std::optional<DType> dtype = std::nullopt) {
  return array(values, Shape{static_cast<std::int64_t>(values.size())}, dtype);
}

/// An array over memory that the caller keeps alive, in C order. It is read-only if T is const.
template <detail::Element T> NDArray borrow(T* data, const Shape& shape) {
  return detail::borrow_with(data, shape, nullptr, [](T*) {});
}

/// The same with strides, in elements.
template <detail::Element T> NDArray borrow(T* data, const Shape& shape, const Strides& strides) {
  return detail::borrow_with(data, shape, &strides, [](T*) {});
}

/// An array that calls `deleter(data)` once its last view is gone, or at once if it cannot be made.
template <detail::Element T, class Deleter>
  requires std::is_invocable_v<Deleter&, T*>
NDArray borrow(T* data, const Shape& shape, Deleter deleter) {
  return detail::borrow_with(data, shape, nullptr, std::move(deleter));
}

/// The same with strides, in elements.
template <detail::Element T, class Deleter>
  requires std::is_invocable_v<Deleter&, T*>
NDArray borrow(T* data, const Shape& shape, const Strides& strides, Deleter deleter) {
  return detail::borrow_with(data, shape, &strides, std::move(deleter));
}

}  // namespace ndtape
