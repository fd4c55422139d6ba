#pragma once

#include <vector>

#include "ndtape/ops/sums.hpp"

namespace ndtape {

/// The running product along an axis. Integers and booleans give 64-bit integers.
NDArray cumprod(const NDArray& x, int axis, const ScanOptions& options = {});

/// The sum, or the largest, of each element of any number of arrays, which broadcast. Ties share the gradient evenly.
NDArray merge_add(const std::vector<NDArray>& arrays);
NDArray merge_max(const std::vector<NDArray>& arrays);

/// `x` scaled down where its `norm2` over these axes is above `limit`.
NDArray clip_by_norm(const NDArray& x, double limit, const Axes& axes = all());

}  // namespace ndtape
