#pragma once

#include <cstdint>
#include <optional>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape {

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

struct ResizeOptions {
  /// The new spatial sizes, or else a factor for all of them, after which they are rounded down.
  PerAxis size = {};
  std::optional<double> scale = {};
  Interpolation mode = Interpolation::nearest;
  /// Whether the first and last cells' centres stay in place, and not the outer edges. It is not for `nearest`.
  bool align_corners = false;
  /// Whether input and output are [N, ..., C].
  bool channels_last = false;
};

/// `x` [N, C, ...] at other spatial sizes, as PyTorch's `interpolate` gives it.
NDArray resize(const NDArray& x, const ResizeOptions& options);

}  // namespace ndtape
