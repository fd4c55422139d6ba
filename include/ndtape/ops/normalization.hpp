#pragma once

// Variances are those of the population. A weight or a bias may be left undefined.

#include <cstdint>
#include <optional>

#include "ndtape/ops/reduction.hpp"

namespace ndtape {

struct LayerNormOptions {
  /// The weight and the bias have these axes' sizes.
  Axes axes = -1;
  double epsilon = 1e-5;
};

struct GroupNormOptions {
  double epsilon = 1e-5;
  bool channels_last = false;
};

struct BatchNormOptions {
  /// Whether to normalise by the batch's own statistics, and move the running ones towards them.
  bool training = false;
  /// The batch's share of the new running statistics. Its variance counts as a sample's there, as in PyTorch.
  double momentum = 0.1;
  double epsilon = 1e-5;
  bool channels_last = false;
};

struct Moments {
  NDArray mean, variance;
};

/// The mean and the variance over these axes.
Moments moments(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {});

/// (x - mean) / deviation over these axes. A constant slice gives zeros.
NDArray standardize(const NDArray& x, const Axes& axes = -1);

/// (x - mean) / sqrt(variance + epsilon) · weight + bias.
NDArray layer_norm(const NDArray& x, const NDArray& weight = {}, const NDArray& bias = {},
                   const LayerNormOptions& options = {});

/// x / sqrt(mean(x²) + epsilon) · weight.
NDArray rms_norm(const NDArray& x, const NDArray& weight = {}, const LayerNormOptions& options = {});

/// Normalises each of `groups` groups of channels in each example of `x` [N, C, ...]. Weight and bias are [C].
NDArray group_norm(const NDArray& x, std::int64_t groups, const NDArray& weight = {}, const NDArray& bias = {},
                   const GroupNormOptions& options = {});

/// Normalises each channel of `x` [N, C, ...]; the other arrays are [C]. In training the running statistics, unless
/// they are undefined, are written in place, or in a graph assigned by each run that needs the result.
NDArray batch_norm(const NDArray& x, const NDArray& running_mean, const NDArray& running_variance,
                   const NDArray& weight = {}, const NDArray& bias = {}, const BatchNormOptions& options = {});

}  // namespace ndtape
