#pragma once

// Names, shapes and first values of parameters are PyTorch's.

#include <array>
#include <cstdint>
#include <functional>

#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/nn/layer.hpp"
#include "ndtape/nn/weights.hpp"
#include "ndtape/ops/attention.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/dropout.hpp"
#include "ndtape/ops/embedding.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/normalization.hpp"
#include "ndtape/ops/pooling.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape::detail {

inline Shape filter_shape(std::string_view layer, int dims, std::int64_t wide, std::int64_t narrow, std::int64_t groups,
                          const PerAxis& kernel) {
  return on_behalf_of(layer, [&] {
    if (groups < 1 || wide % groups != 0 || narrow % groups != 0)
      refuse("groups is {}, and must divide {} and {} channels", groups, wide, narrow);
    return joined({wide, narrow / groups}, ops::per_axis("kernel", kernel, dims, 1));
  });
}

inline Ints normalized_axes(int count) {
  Ints axes;
  for (int axis = -count; axis < 0; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace ndtape::detail

namespace ndtape::nn {

class Linear : public detail::Weighted<Linear> {
 public:
  Linear(std::int64_t in, std::int64_t out, const LayerOptions& options = {}) {
    keep(detail::summing_arrays("Linear", {out, in}, out, options));
  }

  /// With arrays that exist already, such as another layer's weight.
  explicit Linear(const NDArray& weight, const NDArray& bias = {}) { keep({weight, bias}); }
  NDArray forward(const NDArray& x) const { return linear(x, weight_, bias_); }
};

template <int Dims> class Conv : public detail::Weighted<Conv<Dims>> {
 public:
  Conv(std::int64_t in, std::int64_t out, const PerAxis& kernel, ConvOptions options = {},
       const LayerOptions& layer = {})
      : options_(std::move(options)) {
    this->keep(detail::summing_arrays("Conv", detail::filter_shape("Conv", Dims, out, in, options_.groups, kernel), out,
                                      layer));
  }

  NDArray forward(const NDArray& x) const {
    return std::array{conv1d, conv2d, conv3d}[Dims - 1](x, this->weight_, this->bias_, options_);
  }

 private:
  ConvOptions options_;
};
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

template <int Dims> class ConvTranspose : public detail::Weighted<ConvTranspose<Dims>> {
 public:
  ConvTranspose(std::int64_t in, std::int64_t out, const PerAxis& kernel, ConvTransposeOptions options = {},
                const LayerOptions& layer = {})
      : options_(std::move(options)) {
    this->keep(detail::summing_arrays(
        "ConvTranspose", detail::filter_shape("ConvTranspose", Dims, in, out, options_.groups, kernel), out, layer));
  }

  NDArray forward(const NDArray& x) const {
    return std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}[Dims - 1](x, this->weight_, this->bias_,
                                                                                      options_);
  }

 private:
  ConvTransposeOptions options_;
};
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

template <NDArray (*Function)(const NDArray&, const PoolOptions&)> struct Pool : Lambda {
  explicit Pool(const PoolOptions& options) : Lambda([options](const NDArray& x) { return Function(x, options); }) {}
};
using MaxPool1d = Pool<max_pool1d>;
using MaxPool2d = Pool<max_pool2d>;
using MaxPool3d = Pool<max_pool3d>;
using AvgPool1d = Pool<avg_pool1d>;
using AvgPool2d = Pool<avg_pool2d>;
using AvgPool3d = Pool<avg_pool3d>;

/// Makes one axis of all but the first.
struct Flatten : Layer<Flatten> {
  NDArray forward(const NDArray& x) const {
    return detail::on_behalf_of("Flatten", [&] {
      const Shape shape = detail::static_shape(x);
      const std::int64_t rest = x.rank() < 0 ? -1 : detail::element_count(detail::ops::without_axis(shape, 0));
      if (rest >= 0) return reshape(x, {shape[0], rest});
      const NDArray sizes = shape_of(x);
      return reshape(x, stack({sizes(0), prod(sizes(range(1, none)))}));
    });
  }
};

/// Does nothing in eval mode.
class Dropout : public Layer<Dropout> {
 public:
  explicit Dropout(double probability = 0.5) : probability_(probability) {
    if (!(probability >= 0 && probability <= 1))
      detail::fail("Dropout", "the probability {} is not from 0 to 1", probability);
  }

  NDArray forward(const NDArray& x) const { return probability_ > 0 && training() ? dropout(x, probability_) : x; }

 private:
  double probability_;
};

/// For any number of spatial axes. Its mode takes the place of `options.training`.
class BatchNorm : public detail::Weighted<BatchNorm> {
 public:
  explicit BatchNorm(std::int64_t channels, const BatchNormOptions& options = {}, const LayerOptions& layer = {})
      : options_(options) {
    keep(detail::scaling_arrays("BatchNorm", {channels}, layer));
    const OutsideWorkspaces outside;
    list_member("running_mean", mean_ = zeros({channels}, layer.dtype), false);
    list_member("running_var", variance_ = ones({channels}, layer.dtype), false);
    list_member("num_batches_tracked", batches_ = zeros({}, DType::int64), false);
  }

  NDArray forward(const NDArray& x) const {
    BatchNormOptions options = options_;
    options.training = training();
    NDArray y = batch_norm(x, mean_, variance_, weight_, bias_, options);
    if (!training()) return y;
    const NDArray batches = detail::substituted(batches_);
    if (const detail::Symbol* symbol = detail::symbol_of(batches)) return symbol->assigned_before(batches + 1, y);
    batches += 1;
    return y;
  }

 private:
  BatchNormOptions options_;
  NDArray mean_, variance_, batches_;
};

/// These two normalise over the last axes, which have these sizes.
class LayerNorm : public detail::Weighted<LayerNorm> {
 public:
  explicit LayerNorm(const PerAxis& sizes, double epsilon = 1e-5, const LayerOptions& layer = {}) : epsilon_(epsilon) {
    keep(detail::scaling_arrays("LayerNorm", sizes.values, layer));
  }

  explicit LayerNorm(std::initializer_list<std::int64_t> sizes) : LayerNorm(PerAxis(sizes)) {}
  NDArray forward(const NDArray& x) const {
    return layer_norm(x, weight_, bias_, {detail::normalized_axes(weight_.rank()), epsilon_});
  }

 private:
  double epsilon_;
};

class RMSNorm : public detail::Weighted<RMSNorm> {
 public:
  explicit RMSNorm(const PerAxis& sizes, double epsilon = 1e-5, const LayerOptions& layer = {}) : epsilon_(epsilon) {
    keep({detail::scaling_arrays("RMSNorm", sizes.values, layer).weight, {}});
  }

  explicit RMSNorm(std::initializer_list<std::int64_t> sizes) : RMSNorm(PerAxis(sizes)) {}
  NDArray forward(const NDArray& x) const {
    return rms_norm(x, weight_, {detail::normalized_axes(weight_.rank()), epsilon_});
  }

 private:
  double epsilon_;
};

class GroupNorm : public detail::Weighted<GroupNorm> {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormOptions& options = {},
            const LayerOptions& layer = {})
      : groups_(groups), options_(options) {
    if (groups < 1 || channels % groups != 0)
      detail::fail("GroupNorm", "groups is {}, and must divide {} channels", groups, channels);
    keep(detail::scaling_arrays("GroupNorm", {channels}, layer));
  }

  NDArray forward(const NDArray& x) const { return group_norm(x, groups_, weight_, bias_, options_); }

 private:
  std::int64_t groups_;
  GroupNormOptions options_;
};

class PReLU : public detail::Weighted<PReLU> {
 public:
  explicit PReLU(std::int64_t channels = 1, const LayerOptions& layer = {}) {
    keep({detail::scaling_arrays("PReLU", {channels}, layer, 0.25).weight, {}});
  }

  NDArray forward(const NDArray& x) const { return prelu(x, weight_); }
};

class Embedding : public detail::Weighted<Embedding> {
 public:
  Embedding(std::int64_t rows, std::int64_t features, const EmbeddingOptions& options = {},
            const LayerOptions& layer = {})
      : options_(options) {
    keep({detail::FirstValues("Embedding", layer).weight({rows, features}, init::normal(1)), {}});
    if (options.padding_index) detail::on_behalf_of("Embedding", [&] { weight_(*options.padding_index) = 0; });
  }

  NDArray forward(const NDArray& indices) const { return embedding(indices, weight_, options_); }

 private:
  EmbeddingOptions options_;
};

/// activation(x * weight + bias), with one weight, at first 1, and one bias for each entry of the last axis.
class ElementwiseMultiplication : public detail::Weighted<ElementwiseMultiplication> {
 public:
  explicit ElementwiseMultiplication(std::int64_t features, std::function<NDArray(const NDArray&)> activation = {},
                                     const LayerOptions& layer = {})
      : activation_(std::move(activation)) {
    keep(detail::scaling_arrays("ElementwiseMultiplication", {features}, layer));
  }

  NDArray forward(const NDArray& x) const {
    if (x.rank() == 0 || (x.rank() > 0 && !detail::sizes_agree(detail::static_shape(x)[-1], weight_.size())))
      detail::fail("ElementwiseMultiplication", "an input of {} does not end in {} features", x.shape(),
                   weight_.size());
    NDArray y = detail::ops::at_least_float32(x) * weight_;
    if (bias_.defined()) y = std::move(y) + bias_;
    y = detail::ops::in_dtype(y, promote_types(x.dtype(), weight_.dtype()));
    return activation_ ? activation_(y) : y;
  }

 private:
  std::function<NDArray(const NDArray&)> activation_;
};

}  // namespace ndtape::nn
