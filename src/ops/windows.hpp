#pragma once

// From the options of convolution and pooling to the windows that their kernels take.

#include <optional>

#include "backends/windows.hpp"
#include "ndtape/ops/windows.hpp"
#include "ops/composing.hpp"

namespace ndtape::detail::ops {

/// A setting for each of `axes` axes. Refuses, in the field's name, a number below `least` or a list that does not fit.
Ints per_axis(std::string_view field, const PerAxis& setting, int axes, int64_t least);

void padding_fields(Padding& padding, Fields& field);

/// Channels may be first or last in the inputs and outputs of these ops, and are first for their kernels.
class SpatialLayout {
 public:
  /// Refuses an input without spatial axes, or with another number of them than `dims`.
  SpatialLayout(const Shape& x, bool channels_last, std::optional<int> dims = {});

  int axes() const noexcept { return sizes.rank(); }
  Shape shape(int64_t channel_count, const Ints& spatial) const;
  NDArray to_kernel(const NDArray& x) const;
  NDArray from_kernel(const NDArray& y) const;

  int64_t batch, channels;
  Ints sizes;

 private:
  bool channels_last_;
};

/// How many cells a kernel of this size reaches over.
int64_t reach_of(int64_t kernel, int64_t dilation);

struct Sliding {
  /// Sizes may be unknown, and the number of windows then is too.
  Sliding(const Ints& sizes, const Ints& kernel, const PerAxis& stride, const PerAxis& dilation, const Padding& padding,
          bool ceil_mode = false);

  WindowParams windows;
  Ints after;
};

/// For the ops that take windows as they are. Refuses any that do not fit an array [N, C, ...] of this shape.
void check_windows(const WindowParams& p, const Shape& x);

inline Ints spatial_sizes(const Shape& shape) { return sub_shape(shape, 2, shape.rank()); }

}  // namespace ndtape::detail::ops
