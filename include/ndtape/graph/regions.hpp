#pragma once

#include <algorithm>
#include <cstdint>

#include "ndtape/ops/equality.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape::detail {

/// Where the elements of a view lie in another array of the same storage.
struct Overlap {
  bool any = false, all = false;
  /// With `all`: for each element of the view, its position in the other array, in C order.
  NDArray positions = {};
};

inline Overlap overlap_of(const Layout& view, const Layout& other) {
  const Extent first = extent_of(view), second = extent_of(other);
  if (first.end <= second.begin || second.end <= first.begin) return {};
  if (is_broadcast(other)) return {.any = true};
  const Unobserved unobserved;
  const std::int64_t begin = std::min(first.begin, second.begin);
  const NDArray map = full({std::max(first.end, second.end) - begin}, -1, DType::int64);
  const auto in_map = [&](const Layout& x) { return restrided(map, {x.shape, x.strides, x.offset - begin}); };
  in_map(other).assign(reshape(arange(element_count(other.shape)), other.shape));
  const NDArray positions = in_map(view).copy();
  return {static_cast<bool>(any(positions >= 0)), static_cast<bool>(all(positions >= 0)), positions};
}

/// The order of `other`'s axes that gives `view`; of rank -1 where there is none.
inline Ints permutation_to(const Layout& view, const Layout& other) {
  if (view.offset != other.offset || view.shape.rank() != other.shape.rank()) return Ints::unknown();
  Ints order;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const auto fits = [&](int from) {
      return other.shape[from] == view.shape[axis] &&
             (view.shape[axis] == 1 || other.strides[from] == view.strides[axis]) &&
             std::ranges::count(order, from) == 0;
    };
    int from = 0;
    while (from < other.shape.rank() && !fits(from)) ++from;
    if (from == other.shape.rank()) return Ints::unknown();
    order.push_back(from);
  }
  return order;
}

}  // namespace ndtape::detail
