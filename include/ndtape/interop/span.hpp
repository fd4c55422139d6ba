#pragma once

#include <cstddef>
#include <span>

#include "ndtape/interop/exported.hpp"

namespace ndtape {

/// The elements of a C-contiguous array of dtype T, valid while `x` is. Ask for `const T` to only read.
template <detail::Element T> std::span<T> to_span(const NDArray& x) {
  // A span could not keep a copy alive.
  if constexpr (std::is_same_v<T, const bool>) detail::require_plain_booleans("to_span", x);
  const RawArray view = detail::export_as<T>("to_span", x).view;
  if (!view.contiguous)
    detail::fail("to_span", "shape {} with strides {} is not C-contiguous; use contiguous()", view.shape, view.strides);
  return {view.data<T>(), static_cast<std::size_t>(view.size)};
}
/// A span cannot keep a temporary alive.
template <detail::Element T> void to_span(const NDArray&&) = delete;

/// An array over the span's memory, which the caller keeps alive, in C order. It is read-only if T is const.
template <detail::Element T, std::size_t Extent> NDArray from_span(std::span<T, Extent> values, const Shape& shape) {
  return detail::on_behalf_of("from_span", [&] {
    NDArray x = borrow(values.data(), shape);
    if (x.size() != std::ssize(values)) detail::refuse("{} values do not fill {}", values.size(), shape);
    return x;
  });
}

/// The same with one axis.
template <detail::Element T, std::size_t Extent> NDArray from_span(std::span<T, Extent> values) {
  return from_span(values, {std::ssize(values)});
}

}  // namespace ndtape
