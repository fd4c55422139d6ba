#pragma once

// What plans may ask of quantised layers, beyond what eager calls do. Each gives the bits of the eager call.

#include <functional>

#include "ndtape/dispatch/kernel.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape::detail::cpu {

/// A `requantized_conv` whose inputs but the first are constants. No array is empty.
struct ByteLayer {
  ConvolveParams p;
  Shape x;
  RawArray weight, x_zero, weight_zero, bias, scale, y_zero;
};

/// Whether `packed_kernel` takes it: one or two spatial axes, one group or one for each channel, and finite scales.
bool can_pack(const ByteLayer& layer);
/// A kernel that holds a packed copy of the constants. Its output is dense with the channels last, and it is fastest if
/// its input is too.
std::function<void(const KernelCall&)> packed_kernel(const ByteLayer& layer);

/// The first output of `window_max` without dilation on int8 or uint8, where it and the input have their channels last.
void byte_max_channels_last(const KernelCall& call);

}  // namespace ndtape::detail::cpu
