#pragma once

// NaN counts as larger than any number, and equal elements keep their order.

#include <cstdint>
#include <vector>

#include "ndtape/ops/reduction.hpp"

namespace ndtape {

struct SortOptions {
  bool descending = false;
};

struct TopkOptions {
  int axis = -1;
  /// Otherwise the smallest are chosen.
  bool largest = true;
};

struct TopkResult {
  NDArray values, indices;
};

struct SearchOptions {
  /// Whether a value goes after those that equal it, and not before them.
  bool right = false;
};

struct UniqueResult {
  NDArray values;
  /// Where each value first occurs, in C order.
  NDArray indices;
  /// For each element, in the array's shape, the position of its value.
  NDArray inverse;
  NDArray counts;
};

/// A copy of `x` sorted along an axis.
NDArray sort(const NDArray& x, int axis = -1, const SortOptions& options = {});
/// The indices that sort `x` along an axis.
NDArray argsort(const NDArray& x, int axis = -1, const SortOptions& options = {});

/// The `k` largest elements along an axis, the largest first.
TopkResult topk(const NDArray& x, std::int64_t k, const TopkOptions& options = {});

/// The middle element over these axes, or the mean of the middle two; NaN if there is one.
NDArray median(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {});

/// The position at which each value would keep `sorted` in order. That is a vector, or has a row for each of `values`.
NDArray searchsorted(const NDArray& sorted, const NDArray& values, const SearchOptions& options = {});

/// The distinct elements in rising order. All NaNs count as one.
UniqueResult unique(const NDArray& x);

/// The indices of the non-zero elements in C order, as one array for each axis.
std::vector<NDArray> nonzero(const NDArray& x);

}  // namespace ndtape
