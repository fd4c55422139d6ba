#pragma once

// The pieces that shape rules are made of.

#include <algorithm>
#include <cstdint>

#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape::detail::ops {

inline Shape without_axis(const Shape& shape, int axis) {
  axis = normalize_axis(axis, shape.rank());
  return joined(sub_shape(shape, 0, axis), sub_shape(shape, axis + 1, shape.rank()));
}

inline Shape with_size(Shape shape, int axis, std::int64_t size) {
  shape[normalize_axis(axis, shape.rank())] = size;
  return shape;
}

/// A shape of this rank in which every size but one is 1.
inline Shape along_axis(int rank, int axis, std::int64_t size) { return with_size(Shape::filled(rank, 1), axis, size); }

/// The one shape that both describe. Refuses two that differ, calling them by these words.
inline Shape agreed_shape(std::string_view first, Shape a, std::string_view second, const Shape& b) {
  if (!shapes_agree(a, b)) refuse("{} of {} and {} of {} differ in shape", first, a, second, b);
  for (int axis = 0; axis < std::min(a.rank(), b.rank()); ++axis) {
    if (a[axis] == unknown_size) a[axis] = b[axis];
  }
  return a;
}

/// Refuses indices that are not integers.
inline void require_indices(const NDArray& indices) {
  if (!is_integer(indices.dtype())) refuse("indices must be integers, not {}", indices.dtype());
}

inline std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) refuse("the result would be too large");
  return a;
}

}  // namespace ndtape::detail::ops
