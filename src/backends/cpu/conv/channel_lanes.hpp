#pragma once

// Convolutions that put channels in the lanes, which keeps vectors full however small a plane is. Each turns a band of
// its input to that layout in the cache, and its results back.

#include "backends/convolution.hpp"

namespace ndtape::detail::cpu {

/// A convolution over one or two axes, in float32. One axis is a plane of one row.
struct PlaneConvolution {
  /// Along the rows of a plane, or its columns.
  struct Axis {
    std::int64_t size = 1, outputs = 1, taps = 1, stride = 1, dilation = 1, before = 0;

    /// The cells, padding included, that so many adjacent outputs see.
    std::int64_t span(std::int64_t count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
  };

  const ConvolutionSizes& sizes;
  Axis down, across;
  /// All are contiguous, and there is a bias for every output channel.
  const float *x, *weight, *bias;
  float* y;
};

// Each gives false where it does not suit the sizes, or its result must not be used.

/// For one input and one output channel in each group.
bool convolve_depthwise(const PlaneConvolution& c);
/// For 3 by 3 kernels without stride, by Winograd's algorithm for tiles of 4 by 4 outputs: a quarter of the products.
bool convolve_by_winograd(const PlaneConvolution& c);

}  // namespace ndtape::detail::cpu
