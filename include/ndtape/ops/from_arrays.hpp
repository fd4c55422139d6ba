#pragma once

// The functions that make arrays, with arrays among their arguments. The results are differentiated by those.

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <vector>

#include "ndtape/ops/joining.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape {
namespace detail {

/// An entry of a list in braces: a number, an array or another list.
struct ListEntry {
  template <Element T> ListEntry(T value) : number(value) {}
  ListEntry(const NDArray& value) : array(value) {}
  ListEntry(std::initializer_list<ListEntry> list) : entries(list) {}
  ListEntry(const std::vector<NDArray>& list) : entries(list.begin(), list.end()) {}

  std::optional<Scalar> number;
  std::optional<NDArray> array;
  std::vector<ListEntry> entries;
};

NDArray array_from_entries(const ListEntry& list, std::optional<DType> dtype);
NDArray linspace_between(const Operand& start, const Operand& stop, std::int64_t count, const LinspaceOptions& options);

}  // namespace detail

/// An array from lists that mix arrays and numbers of any types: `array({{cos(t), -sin(t)}, {0, 1.5}})`.
inline NDArray array(std::initializer_list<detail::ListEntry> entries, std::optional<DType> dtype = none) {
  return detail::array_from_entries(entries, dtype);
}
template <std::same_as<NDArray> T> NDArray array(const std::vector<T>& entries, std::optional<DType> dtype = none) {
  return detail::array_from_entries(entries, dtype);
}

/// `stack` with numbers among arrays of rank 0.
inline NDArray stack(std::initializer_list<Operand> entries, int axis = 0) {
  const detail::ops::AxisParams params{axis};
  return detail::dispatch(detail::op_of<detail::ops::Stack>(), {entries.begin(), entries.size()}, &params);
}

/// A copy of `value`, broadcast to the shape.
template <detail::ops::AnArray Value>
NDArray full(const Shape& shape, const Value& value, std::optional<DType> dtype = none, Order order = Order::c) {
  return detail::on_behalf_of("full", [&] {
    return broadcast_to(dtype ? value.astype(*dtype) : value, detail::ops::checked_shape(shape)).copy(order);
  });
}
template <detail::ops::AnArray Value>
NDArray full_like(const NDArray& x, const Value& value, std::optional<DType> dtype = none) {
  return detail::on_behalf_of("full_like",
                              [&] { return broadcast_to(value, shape_of(x)).astype(dtype.value_or(x.dtype())); });
}

/// `linspace` with an array at either end. The ends broadcast, and the values run along a new first axis.
template <class Start, class Stop>
  requires detail::ops::AnArray<Start> || detail::ops::AnArray<Stop>
NDArray linspace(const Start& start, const Stop& stop, std::int64_t count, const LinspaceOptions& options = {}) {
  return detail::linspace_between(start, stop, count, options);
}

/// Views of the arrays in the one shape that they broadcast to.
std::vector<NDArray> broadcast_arrays(const std::vector<NDArray>& arrays);

/// A view of each entry along an axis: the inverse of `stack`.
std::vector<NDArray> unstack(const NDArray& x, int axis = 0);

}  // namespace ndtape
