#pragma once

// Means of integers. No sum of the integers themselves is formed, so they are exact over the whole range.

#include "io/import/node.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::detail::importing {

/// `mean`, which for integers gives 64-bit ones, rounded towards zero.
inline NDArray truncated_mean(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  if (!is_integer(x.dtype())) return mean(x, axes, options);
  const AxisSet chosen(axes, SourceNode::rank(x));
  Shape reduced;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (chosen.contains(axis)) reduced.push_back(SourceNode::size(x, axis));
  }
  const std::int64_t count = element_count(reduced);
  const NDArray wide = ops::in_dtype(x, ops::total_type(x.dtype())), rest = sum(wide % count, axes, options);
  const NDArray below = sum(floor_divide(wide, count), axes, options) + floor_divide(rest, count);
  return below + ((below < 0) & (rest % count != 0));
}

}  // namespace ndtape::detail::importing
