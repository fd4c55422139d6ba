#pragma once

// Names, shapes and first values of parameters are PyTorch's.

#include <cstdint>
#include <functional>

#include "ndtape/nn/layer.hpp"
#include "ndtape/ops/attention.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/normalization.hpp"
#include "ndtape/ops/pooling.hpp"

namespace ndtape::nn {

struct LayerOptions {
  bool bias = true;
  DType dtype = DType::float32;
  /// Gives the weight's first value, such as `init::he_normal()`. The bias then starts at 0.
  std::function<NDArray(const Shape&, DType)> initializer = {};
};

}  // namespace ndtape::nn

namespace ndtape::detail {

/// A layer with a weight and perhaps a bias.
class Weighted {
 public:
  const NDArray& weight() const noexcept { return weight_; }
  /// Undefined if there is none.
  const NDArray& bias() const noexcept { return bias_; }

 protected:
  NDArray weight_, bias_;
};

}  // namespace ndtape::detail

namespace ndtape::nn {

class Linear : public Layer<Linear>, public detail::Weighted {
 public:
  Linear(std::int64_t in, std::int64_t out, const LayerOptions& options = {});
  /// With arrays that exist already, such as another layer's weight.
  explicit Linear(const NDArray& weight, const NDArray& bias = {});
  NDArray forward(const NDArray& x) const;
};

template <int Dims> class Conv : public Layer<Conv<Dims>>, public detail::Weighted {
 public:
  Conv(std::int64_t in, std::int64_t out, const PerAxis& kernel, ConvOptions options = {},
       const LayerOptions& layer = {});
  NDArray forward(const NDArray& x) const;

 private:
  ConvOptions options_;
};
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

template <int Dims> class ConvTranspose : public Layer<ConvTranspose<Dims>>, public detail::Weighted {
 public:
  ConvTranspose(std::int64_t in, std::int64_t out, const PerAxis& kernel, ConvTransposeOptions options = {},
                const LayerOptions& layer = {});
  NDArray forward(const NDArray& x) const;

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
  NDArray forward(const NDArray& x) const;
};

/// Does nothing in eval mode.
class Dropout : public Layer<Dropout> {
 public:
  explicit Dropout(double probability = 0.5);
  NDArray forward(const NDArray& x) const;

 private:
  double probability_;
};

/// For any number of spatial axes. Its mode takes the place of `options.training`.
class BatchNorm : public Layer<BatchNorm>, public detail::Weighted {
 public:
  explicit BatchNorm(std::int64_t channels, const BatchNormOptions& options = {}, const LayerOptions& layer = {});
  NDArray forward(const NDArray& x) const;

 private:
  BatchNormOptions options_;
  NDArray mean_, variance_, batches_;
};

/// These two normalise over the last axes, which have these sizes.
class LayerNorm : public Layer<LayerNorm>, public detail::Weighted {
 public:
  explicit LayerNorm(const PerAxis& sizes, double epsilon = 1e-5, const LayerOptions& layer = {});
  explicit LayerNorm(std::initializer_list<std::int64_t> sizes) : LayerNorm(PerAxis(sizes)) {}
  NDArray forward(const NDArray& x) const;

 private:
  double epsilon_;
};

class RMSNorm : public Layer<RMSNorm>, public detail::Weighted {
 public:
  explicit RMSNorm(const PerAxis& sizes, double epsilon = 1e-5, const LayerOptions& layer = {});
  explicit RMSNorm(std::initializer_list<std::int64_t> sizes) : RMSNorm(PerAxis(sizes)) {}
  NDArray forward(const NDArray& x) const;

 private:
  double epsilon_;
};

class GroupNorm : public Layer<GroupNorm>, public detail::Weighted {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormOptions& options = {},
            const LayerOptions& layer = {});
  NDArray forward(const NDArray& x) const;

 private:
  std::int64_t groups_;
  GroupNormOptions options_;
};

class PReLU : public Layer<PReLU>, public detail::Weighted {
 public:
  explicit PReLU(std::int64_t channels = 1, const LayerOptions& layer = {});
  NDArray forward(const NDArray& x) const;
};

class Embedding : public Layer<Embedding>, public detail::Weighted {
 public:
  Embedding(std::int64_t rows, std::int64_t features, const EmbeddingOptions& options = {},
            const LayerOptions& layer = {});
  NDArray forward(const NDArray& indices) const;

 private:
  EmbeddingOptions options_;
};

/// activation(x * weight + bias), with one weight, at first 1, and one bias for each entry of the last axis.
class ElementwiseMultiplication : public Layer<ElementwiseMultiplication>, public detail::Weighted {
 public:
  explicit ElementwiseMultiplication(std::int64_t features, std::function<NDArray(const NDArray&)> activation = {},
                                     const LayerOptions& layer = {});
  NDArray forward(const NDArray& x) const;

 private:
  std::function<NDArray(const NDArray&)> activation_;
};

}  // namespace ndtape::nn
