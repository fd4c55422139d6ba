#pragma once

// relu, sigmoid, tanh and softmax are among the everyday ops.

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

struct GeluOptions {
  /// Whether to use the approximation by tanh.
  bool approximate = false;
};

/// x times the normal distribution function of x.
NDArray gelu(Operand x, const GeluOptions& options = {});
/// x · sigmoid(x), also called swish.
NDArray silu(Operand x);
/// x · tanh(softplus(x)).
NDArray mish(Operand x);

/// x above 0, and alpha (exp(x) - 1) elsewhere.
NDArray elu(Operand x, double alpha = 1);
/// The scaled `elu` that keeps a mean of 0 and a variance of 1.
NDArray selu(Operand x);
/// x above 0, and slope · x elsewhere.
NDArray leaky_relu(Operand x, double slope = 0.01);
/// The same with one slope, or with one for each channel along axis 1.
NDArray prelu(const NDArray& x, const NDArray& slopes);

/// log(1 + exp(beta · x)) / beta.
NDArray softplus(Operand x, double beta = 1);
/// log(sigmoid(x)), without underflow on the way.
NDArray log_sigmoid(Operand x);
/// x / (1 + |x|).
NDArray softsign(Operand x);

/// slope · x + offset, clipped to [0, 1].
NDArray hard_sigmoid(Operand x, double slope = 1.0 / 6, double offset = 0.5);
/// x · hard_sigmoid(x).
NDArray hard_swish(Operand x);
/// x clipped to [-1, 1].
NDArray hard_tanh(Operand x);
/// x clipped to [0, 6].
NDArray relu6(Operand x);

/// relu(x · weight + bias), with the weight as [in, out].
NDArray relu_layer(const NDArray& x, const NDArray& weight, const NDArray& bias);

/// Zeroes each element with this probability and scales the others up to keep the mean. A graph draws at each run.
NDArray dropout(const NDArray& x, double probability);

}  // namespace ndtape
