#pragma once

// What the two backends of convolution share.

#include "backends/dense.hpp"
#include "backends/windows.hpp"

namespace ndtape::detail {

/// `x` itself if it is C-contiguous, and otherwise a copy that `kept` holds.
inline const RawArray& contiguous(const RawArray& x, NDArray& kept) {
  if (x.contiguous) return x;
  copy_elements(raw(kept = allocate(x.shape, x.dtype)), x);
  return raw(kept);
}

/// The sizes of one convolution, from the shapes of its input, weight and output. Channels count within one group.
struct ConvolutionSizes {
  ConvolutionSizes(const ConvolveParams& p, const Shape& x, const Shape& weight, const Shape& y)
      : plane(x),
        kernel(weight),
        grid(y),
        windows(p, x, y, weight),
        batch(x[0]),
        groups(p.groups),
        inputs(weight[1]),
        outputs(weight[0] / groups),
        terms(inputs * windows.taps()) {}

  /// Where the channels of a group of an example start in the input and the output, and where its weights do. Such a
  /// part is numbered example · groups + group.
  std::int64_t input_of(std::int64_t part) const noexcept { return part * inputs * windows.cells(); }
  std::int64_t output_of(std::int64_t part) const noexcept { return part * outputs * windows.count(); }
  std::int64_t weights_of(std::int64_t part) const noexcept { return part % groups * outputs * terms; }
  std::int64_t parts() const noexcept { return batch * groups; }

  Shape plane, kernel, grid;
  Windows windows;
  std::int64_t batch, groups, inputs, outputs;
  /// The products in each output.
  std::int64_t terms;
};

}  // namespace ndtape::detail
