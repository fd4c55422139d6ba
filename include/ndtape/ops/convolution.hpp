#pragma once

#include "ndtape/core/ndarray.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape {

struct ConvOptions {
  PerAxis stride = 1;
  Padding padding = 0;
  /// The distance between the kernel's cells.
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  /// Whether input and output are [N, ..., C]. The weight's layout is the same either way.
  bool channels_last = false;
};

struct ConvTransposeOptions {
  PerAxis stride = 1;
  /// The cells that are cut from the output. A rule leaves n · stride outputs.
  Padding padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool channels_last = false;
  /// Cells added to the end of the output.
  PerAxis output_padding = 0;
  /// The output's spatial sizes, in place of those that the other fields give.
  PerAxis output_size = {};
};

/// The cross-correlation of `x` [N, C, ...] with `weight` [out, C / groups, k...], plus `bias` [out] if it is defined.
NDArray conv1d(const NDArray& x, const NDArray& weight, const NDArray& bias = {}, const ConvOptions& options = {});
NDArray conv2d(const NDArray& x, const NDArray& weight, const NDArray& bias = {}, const ConvOptions& options = {});
NDArray conv3d(const NDArray& x, const NDArray& weight, const NDArray& bias = {}, const ConvOptions& options = {});

/// The transpose of a convolution, which spreads each cell of `x` [N, C, ...] by `weight` [C, out / groups, k...].
NDArray conv_transpose1d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                         const ConvTransposeOptions& options = {});
NDArray conv_transpose2d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                         const ConvTransposeOptions& options = {});
NDArray conv_transpose3d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                         const ConvTransposeOptions& options = {});

namespace detail::ops {

/// These take the number of spatial axes from the arrays.
NDArray conv(const NDArray& x, const NDArray& weight, const NDArray& bias, const ConvOptions& options);
NDArray conv_transpose(const NDArray& x, const NDArray& weight, const NDArray& bias,
                       const ConvTransposeOptions& options);

}  // namespace detail::ops
}  // namespace ndtape
