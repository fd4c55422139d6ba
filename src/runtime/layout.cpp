#include <algorithm>
#include <cstdlib>

#include "ndtape/core/raw_array.hpp"

namespace ndtape::detail {

Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides.data()[axis] = stride;
    stride *= std::max<std::int64_t>(shape.data()[axis], 1);
  }
  return strides;
}

bool is_c_contiguous(const Layout& layout) {
  const std::int64_t *sizes = layout.shape.data(), *strides = layout.strides.data();
  bool contiguous = true;
  std::int64_t expected = 1;
  for (int axis = layout.shape.rank() - 1; axis >= 0; --axis) {
    contiguous &= sizes[axis] == 1 || strides[axis] == expected;
    expected *= sizes[axis];
  }
  return contiguous || expected == 0;
}

bool is_broadcast(const Layout& layout) {
  const std::int64_t *sizes = layout.shape.data(), *strides = layout.strides.data();
  bool repeats = false;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (sizes[axis] == 0) return false;
    repeats |= sizes[axis] > 1 && strides[axis] == 0;
  }
  return repeats;
}

Extent extent_of(const Layout& layout) {
  const std::int64_t *sizes = layout.shape.data(), *strides = layout.strides.data();
  Extent extent{layout.offset, layout.offset + 1};
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (sizes[axis] == 0) return {};
    (strides[axis] < 0 ? extent.begin : extent.end) += (sizes[axis] - 1) * strides[axis];
  }
  return extent;
}

Ints axes_by_stride(const Layout& layout) {
  Ints axes;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) axes.push_back(axis);
  const std::int64_t* strides = layout.strides.data();
  std::sort(axes.begin(), axes.end(), [&](std::int64_t a, std::int64_t b) {
    return std::abs(strides[a]) != std::abs(strides[b]) ? std::abs(strides[a]) > std::abs(strides[b]) : a < b;
  });
  return axes;
}

}  // namespace ndtape::detail
