#pragma once

#include <cstdint>

#include "ndtape/core/dtype.hpp"
#include "ndtape/core/shape.hpp"

namespace ndtape {
namespace detail {

/// Where an array's elements lie in its storage, counted in elements.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// The elements from `begin` up to `end` of a storage.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The same elements without the repeats of a broadcast: each such axis has size 1.
inline Layout without_repeats(Layout layout) {
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.strides[axis] == 0 && layout.shape[axis] > 1) layout.shape[axis] = 1;
  }
  return layout;
}

Strides contiguous_strides(const Shape& shape);
bool is_c_contiguous(const Layout& layout);
/// Whether a zero stride makes several indices name one element.
bool is_broadcast(const Layout& layout);
/// The smallest extent that holds every element.
Extent extent_of(const Layout& layout);
/// The axes from the largest stride to the smallest, by magnitude.
Ints axes_by_stride(const Layout& layout);

}  // namespace detail

/// Strided memory as a kernel sees it: `shape`, `strides` (in elements), `dtype` and `data<T>()`. It owns nothing.
struct RawArray : detail::Layout {
  void* base = nullptr;
  std::int64_t size = 0;
  DType dtype = DType::float32;
  /// Whether the elements follow each other in C order.
  bool contiguous = true;
  /// For the library's own use: which of a recorder's views this handle is.
  std::uint32_t tag = 0;

  /// The element at index 0 of every axis. T must be the dtype's C++ type.
  template <class T> T* data() const noexcept { return static_cast<T*>(base) + offset; }
  /// The same address, whatever the dtype.
  char* bytes() const noexcept { return static_cast<char*>(base) + offset * item_size(dtype); }
};

}  // namespace ndtape
