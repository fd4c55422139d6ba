#pragma once

#include <cstdint>
#include <optional>

#include "ndtape/core/axes.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// What becomes of the weighted losses. The means divide their sum by how many there are, by the sum of their weights
/// or by how many weights are not 0. Whatever is masked or ignored does not count, and a divisor of 0 gives 0.
enum class Reduction : std::uint8_t { none, sum, mean, mean_by_weight, mean_by_nonzero_weights };

namespace loss {

/// The options of every loss. The other structs of this namespace start with the same four.
struct Options {
  /// Factors that broadcast to the unreduced loss.
  NDArray weights = {};
  /// Broadcasts to the unreduced loss. Where it is 0, predictions and labels may hold anything, NaN included.
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  /// The axes of the unreduced loss to reduce over.
  Axes axes = all();
};

struct HuberOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// The size of error at which the loss turns from quadratic to linear.
  double delta = 1;
};

struct CosineOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// The axis along which the vectors lie. The unreduced loss lacks it.
  int vector_axis = -1;
};

struct PoissonOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// Whether the predictions are rates, and not their logarithms.
  bool from_rates = false;
};

struct BinaryOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// Whether the predictions are probabilities, which are clipped to [epsilon, 1 - epsilon].
  bool from_probabilities = false;
  double epsilon = 1e-5;
};

/// The options of the losses over classes, whose unreduced loss has one entry for each example.
struct ClassOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// One factor for each class. The weighted means take an example's weight to include that of its label.
  NDArray class_weights = {};
  /// Broadcasts to the predictions. Where it is 0 the class is left out of that example, and out of its softmax.
  NDArray output_mask = {};
  /// The share of each label that is spread evenly over the classes.
  double label_smoothing = 0;
  /// Examples with this class index are left out.
  std::optional<std::int64_t> ignore_index = {};
  /// By default 1, or 0 for a single example.
  std::optional<int> class_axis = {};
  /// Whether the predictions are probabilities, which are clipped to [epsilon, 1 - epsilon].
  bool from_probabilities = false;
  double epsilon = 1e-10;
};

/// The absolute error |p - y|.
NDArray l1(const NDArray& predictions, const NDArray& labels, const Options& options = {});

/// The squared error (p - y)².
NDArray mse(const NDArray& predictions, const NDArray& labels, const Options& options = {});

/// The squared logarithmic error (log1p(p) - log1p(y))².
NDArray msle(const NDArray& predictions, const NDArray& labels, const Options& options = {});

/// Half the squared error up to an error of `delta`, and the tangent to that beyond.
NDArray huber(const NDArray& predictions, const NDArray& labels, const HuberOptions& options = {});

/// max(0, 1 - y p) for labels of 1 and -1. A label of 0 stands for -1.
NDArray hinge(const NDArray& predictions, const NDArray& labels, const Options& options = {});

/// 1 minus the cosine of the angle between each pair of vectors; 1 where either is all zeros.
NDArray cosine(const NDArray& predictions, const NDArray& labels, const CosineOptions& options = {});

/// The negative log-likelihood of counts under Poisson distributions, without its constant: rate - count log(rate).
NDArray poisson(const NDArray& log_rates, const NDArray& counts, const PoissonOptions& options = {});

/// The cross entropy of each sigmoid(logit) against a label from 0 to 1.
NDArray binary_cross_entropy(const NDArray& logits, const NDArray& labels, const BinaryOptions& options = {});

/// The cross entropy of logits [N, C, ...] or [C] against class indices [N, ...], or against probabilities in the
/// logits' shape.
NDArray cross_entropy(const NDArray& logits, const NDArray& labels, const ClassOptions& options = {});

/// The negative log-likelihood: `cross_entropy` without its softmax.
NDArray nll(const NDArray& log_probabilities, const NDArray& labels, const ClassOptions& options = {});

/// The sum over the classes of y (log(y) - log(p)), for labels that are probabilities.
NDArray kl_divergence(const NDArray& log_probabilities, const NDArray& labels, const ClassOptions& options = {});

}  // namespace loss
}  // namespace ndtape
