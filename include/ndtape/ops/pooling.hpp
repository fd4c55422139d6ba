#pragma once

#include <utility>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape {

struct PoolOptions {
  PerAxis kernel = {};
  /// By default the kernel.
  PerAxis stride = {};
  Padding padding = 0;
  PerAxis dilation = 1;
  /// Whether a last window may overhang the end, provided that it starts before the padding there.
  bool ceil_mode = false;
  /// Whether an average counts the cells of the padding.
  bool count_padding = true;
  /// Whether input and output are [N, ..., C].
  bool channels_last = false;
};

struct ChannelOptions {
  /// Whether input and output are [N, ..., C].
  bool channels_last = false;
};

/// The largest element in each window of `x` [N, C, ...]. The first of equal ones gets the gradient.
NDArray max_pool1d(const NDArray& x, const PoolOptions& options);
NDArray max_pool2d(const NDArray& x, const PoolOptions& options);
NDArray max_pool3d(const NDArray& x, const PoolOptions& options);

/// The mean of each window of `x` [N, C, ...].
NDArray avg_pool1d(const NDArray& x, const PoolOptions& options);
NDArray avg_pool2d(const NDArray& x, const PoolOptions& options);
NDArray avg_pool3d(const NDArray& x, const PoolOptions& options);

/// The maximum or mean over all spatial axes, as [N, C].
NDArray global_max_pool(const NDArray& x, const ChannelOptions& options = {});
NDArray global_avg_pool(const NDArray& x, const ChannelOptions& options = {});

/// Pooling to given spatial sizes. Of m outputs for n cells, output i covers floor(i n / m) up to ceil((i + 1) n / m).
NDArray adaptive_max_pool(const NDArray& x, const PerAxis& size, const ChannelOptions& options = {});
NDArray adaptive_avg_pool(const NDArray& x, const PerAxis& size, const ChannelOptions& options = {});

namespace detail::ops {

/// These take the number of spatial axes from the array.
NDArray max_pool(const NDArray& x, const PoolOptions& options);
NDArray avg_pool(const NDArray& x, const PoolOptions& options);
/// The maxima of an array with data and channels first, and their positions within each channel in C order.
std::pair<NDArray, NDArray> max_pool_with_positions(const NDArray& x, const PoolOptions& options);

}  // namespace detail::ops
}  // namespace ndtape
