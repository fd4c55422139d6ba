#pragma once

// A negative index counts from the end, and one that is out of range is an error. A scatter gives a new array.

#include <cstdint>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// What a scatter does with each update. Duplicate indices apply in order, so for `update` the last one wins.
enum class Scatter : std::uint8_t { update, add, sub, mul, div, min, max };

struct OneHotOptions {
  /// The new axis.
  int axis = -1;
  DType dtype = DType::float32;
};

/// For each entry of `indices`, the element of `x` at that index along an axis and at the entry's own place along the
/// others. The two have the same rank, and broadcast along the other axes.
NDArray take_along_axis(const NDArray& x, const NDArray& indices, int axis);

/// The slices of `x` at the coordinates that lie along the last axis of `indices`. The two share `batch_axes` axes.
NDArray gather_nd(const NDArray& x, const NDArray& indices, int batch_axes = 0);

/// `x` with `updates`, which broadcast, combined into the slices that `take(x, indices, axis)` would give.
NDArray scatter(const NDArray& x, const NDArray& indices, const NDArray& updates, Scatter how, int axis = 0);

inline NDArray scatter_update(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::update, axis);
}
inline NDArray scatter_add(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::add, axis);
}
inline NDArray scatter_sub(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::sub, axis);
}
inline NDArray scatter_mul(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::mul, axis);
}
inline NDArray scatter_div(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::div, axis);
}
inline NDArray scatter_min(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::min, axis);
}
inline NDArray scatter_max(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::max, axis);
}

/// The same at the elements that `take_along_axis` would give.
NDArray scatter_along_axis(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis,
                           Scatter how = Scatter::update);

/// The same at the slices that `gather_nd` would give.
NDArray scatter_nd(const NDArray& x, const NDArray& indices, const NDArray& updates, Scatter how = Scatter::update);

/// For each id from 0 up to `count`, a reduction of the slices of `x` that have it. The shape of `ids` is the start of
/// that of `x`, and they need no order. An id that no slice has gives 0, or for a product 1.
NDArray segment_sum(const NDArray& x, const NDArray& ids, std::int64_t count);
NDArray segment_mean(const NDArray& x, const NDArray& ids, std::int64_t count);
NDArray segment_prod(const NDArray& x, const NDArray& ids, std::int64_t count);
NDArray segment_min(const NDArray& x, const NDArray& ids, std::int64_t count);
NDArray segment_max(const NDArray& x, const NDArray& ids, std::int64_t count);

/// For each index from 0 up to `classes`, a vector with 1 there and 0 elsewhere.
NDArray one_hot(const NDArray& indices, std::int64_t classes, const OneHotOptions& options = {});

}  // namespace ndtape
