#pragma once

// NumPy's indexing, as a view followed by a take. `NDArray::operator()` calls this from the compiled library, so a
// program need not include it.

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape::detail::ops {

inline bool is_mask(const IndexItem& item) {
  return item.kind == IndexItem::Kind::array && item.array->dtype() == DType::boolean;
}

/// How many of the array's axes an index uses up.
inline int axes_used(const IndexItem& item) {
  if (is_mask(item)) return item.array->rank();
  return item.kind == IndexItem::Kind::new_axis || item.kind == IndexItem::Kind::other_axes ? 0 : 1;
}

/// Indices with the arrays among them taken out, and whole axes left in their place.
struct IndexPlan {
  std::vector<Index> basic;
  std::vector<NDArray> arrays;
  /// For each array, its axis in the view that `basic` gives.
  Ints axes;
  /// For each array, its axis in the array that is indexed; -1 where it comes from a mask, and so is in range.
  Ints source_axes;
  /// Whether other indices stand between the arrays and integers, which sends their axes to the front.
  bool separated = false;
};

inline void add_mask(IndexPlan& plan, const NDArray& mask, const Shape& shape, int source_axis, int view_axis) {
  const Shape masked = sub_shape(shape, source_axis, source_axis + mask.rank());
  if (!shapes_agree(mask.shape(), masked))
    refuse("a mask of shape {} does not fit {} from axis {} on", mask.shape(), shape, source_axis);
  // A mask of rank 0 adds an axis, and keeps or drops its one position.
  const NDArray positions = argwhere(mask.rank() == 0 ? expand_dims(mask, 0) : mask);
  for (int axis = 0; axis < positions.shape()[1]; ++axis) {
    plan.basic.push_back(mask.rank() == 0 ? Index(newaxis) : Index(all()));
    plan.arrays.push_back(positions(all(), axis));
    plan.axes.push_back(view_axis + axis);
    plan.source_axes.push_back(-1);
  }
}

inline IndexPlan plan_indexing(const NDArray& x, const std::vector<Index>& indices) {
  int used = 0;
  for (const Index& index : indices) {
    if (item_of(index).kind == IndexItem::Kind::array && !item_of(index).array->defined())
      refuse("an index array is undefined");
    if (is_mask(item_of(index)) && item_of(index).array->rank() < 0) refuse("the rank of a mask must be known");
    used += axes_used(item_of(index));
  }
  if (x.rank() < 0) refuse("the rank of the array must be known");
  if (used > x.rank()) refuse("{} indices are too many for an array of shape {}", used, x.shape());

  IndexPlan plan;
  int source_axis = 0, view_axis = 0, runs = 0;
  bool in_run = false, seen_ellipsis = false;
  for (const Index& index : indices) {
    const IndexItem& item = item_of(index);
    const bool picks = item.kind == IndexItem::Kind::array || item.kind == IndexItem::Kind::integer;
    runs += picks && !in_run ? 1 : 0;
    in_run = picks;
    if (is_mask(item)) {
      add_mask(plan, *item.array, x.shape(), source_axis, view_axis);
    } else if (item.kind == IndexItem::Kind::array) {
      plan.basic.emplace_back(all());
      plan.arrays.push_back(*item.array);
      plan.axes.push_back(view_axis);
      plan.source_axes.push_back(source_axis);
    } else {
      plan.basic.push_back(index);
    }
    if (item.kind == IndexItem::Kind::other_axes) {
      if (std::exchange(seen_ellipsis, true)) refuse("there is more than one ellipsis");
      source_axis += x.rank() - used;
      view_axis += x.rank() - used;
    } else {
      source_axis += axes_used(item);
      view_axis += item.kind == IndexItem::Kind::integer ? 0 : std::max(axes_used(item), 1);
    }
  }
  plan.separated = runs > 1;
  return plan;
}

/// Refuses an index that is out of range, with its axis as the caller counts them.
inline void check_index_arrays(const IndexPlan& plan, const Shape& shape) {
  // As in NumPy, an empty index array excuses the others, but not one of rank 0, which counts as an integer.
  const bool excused = std::ranges::any_of(plan.arrays, [](const NDArray& indices) { return indices.size() == 0; });
  for (int i = 0; i < plan.source_axes.rank(); ++i) {
    const int axis = static_cast<int>(plan.source_axes[i]);
    const NDArray& indices = plan.arrays[static_cast<std::size_t>(i)];
    if (axis < 0 || shape[axis] == unknown_size || (excused && indices.rank() > 0)) continue;
    const NDArray line = broadcast_to(zeros({}, DType::boolean), joined(Shape::filled(axis, 1), {shape[axis]}));
    take(line, flatten(indices), axis);
  }
}

inline NDArray take_checked(const NDArray& view, int axis, const IndexPlan& plan, const Shape& shape) {
  try {
    NDArray values = take_at(view, plan.arrays, {axis});
    // No kernel runs for an empty result, so none has seen the indices.
    if (values.size() == 0) check_index_arrays(plan, shape);
    return values;
  } catch (const Error&) {
    // That error counts the view's axes.
    check_index_arrays(plan, shape);
    throw;
  }
}

/// The view that indices without an array among them choose.
inline NDArray basic_index(const NDArray& x, std::span<const Index> indices) {
  if (indices.size() > max_rank) fail("index", "there are {} indices, and the limit is {}", indices.size(), max_rank);
  BasicIndex::Params params;
  std::uint64_t bit = 1;
  for (const Index& index : indices) {
    const IndexItem& item = item_of(index);
    params.begin.push_back(item.range.start.value_or(0));
    params.end.push_back(item.range.stop.value_or(0));
    params.strides.push_back(item.range.step);
    if (item.kind == IndexItem::Kind::range && !item.range.start) params.begin_mask |= bit;
    if (item.kind == IndexItem::Kind::range && !item.range.stop) params.end_mask |= bit;
    if (item.kind == IndexItem::Kind::other_axes) params.ellipsis_mask |= bit;
    if (item.kind == IndexItem::Kind::new_axis) params.new_axis_mask |= bit;
    if (item.kind == IndexItem::Kind::integer) params.shrink_axis_mask |= bit;
    bit <<= 1;
  }
  return apply_with<BasicIndex>(params, x);
}

/// The parts of a `Selection`.
struct Chosen {
  NDArray values, source;
  std::vector<NDArray> indices;
  int axis;
};

inline Chosen choose(const NDArray& x, const std::vector<Index>& indices) {
  IndexPlan plan = plan_indexing(x, indices);
  NDArray view = basic_index(x, plan.basic);
  if (plan.arrays.empty()) return {std::move(view), {}, {}, 0};
  const int axis = plan.separated ? 0 : static_cast<int>(plan.axes[0]);
  if (plan.separated) {
    Ints order = plan.axes;
    for (int other = 0; other < view.rank(); ++other) {
      if (std::find(plan.axes.begin(), plan.axes.end(), other) == plan.axes.end()) order.push_back(other);
    }
    view = permute(view, order);
  }
  NDArray values = take_checked(view, axis, plan, x.shape());
  return {std::move(values), std::move(view), std::move(plan.arrays), axis};
}

}  // namespace ndtape::detail::ops
