#pragma once

// Means of integers. No sum of the integers themselves is formed, so they are exact over the whole range.

#include "exchange/node.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::detail::importing {

/// A mean rounded towards zero, from the sums of each integer's `floor_divide` and `remainder` by the count.
inline NDArray truncated_mean_of(const NDArray& quotients, const NDArray& remainders, const NDArray& count) {
  const NDArray below = quotients + floor_divide(remainders, count);
  return below + ((below < 0) & (remainders % count != 0));
}

/// `mean`, which for integers gives 64-bit ones, rounded towards zero.
inline NDArray truncated_mean(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  if (!is_integer(x.dtype())) return mean(x, axes, options);
  const AxisSet chosen(axes, SourceNode::rank(x));
  Shape reduced;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (chosen.contains(axis)) reduced.push_back(SourceNode::size(x, axis));
  }
  const NDArray wide = ops::in_dtype(x, ops::total_type(x.dtype())),
                count = full({}, element_count(reduced), wide.dtype());
  return truncated_mean_of(sum(floor_divide(wide, count), axes, options), sum(wide % count, axes, options), count);
}

}  // namespace ndtape::detail::importing
