#include "ndtape/nn/layers.hpp"

#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "nn/first_values.hpp"
#include "ops/composing.hpp"
#include "ops/windows.hpp"

namespace ndtape::nn {
namespace {

using detail::FirstValues;
using std::int64_t;

struct Pair {
  NDArray weight, bias;
};

/// For a layer that sums over all axes of its weight but the first.
Pair summing(std::string_view layer, const Shape& shape, int64_t outputs, const LayerOptions& options) {
  const FirstValues first(layer, options);
  const auto usual = FirstValues::scaled_for(detail::fan(layer, shape, 1));
  const NDArray weight = first.weight(shape, usual);
  return {weight, options.bias ? first.bias({outputs}, usual) : NDArray()};
}

/// For a layer that scales and shifts.
Pair scaling(std::string_view layer, const Shape& shape, const LayerOptions& options, double scale = 1) {
  const FirstValues first(layer, options);
  const NDArray weight = first.weight(shape, init::constant(scale));
  return {weight, options.bias ? zeros(shape, options.dtype) : NDArray()};
}

Shape filter_shape(std::string_view layer, int dims, int64_t wide, int64_t narrow, int64_t groups,
                   const PerAxis& kernel) {
  return detail::on_behalf_of(layer, [&] {
    if (groups < 1 || wide % groups != 0 || narrow % groups != 0)
      detail::refuse("groups is {}, and must divide {} and {} channels", groups, wide, narrow);
    return detail::joined({wide, narrow / groups}, detail::ops::per_axis("kernel", kernel, dims, 1));
  });
}

Ints last_axes(int count) {
  Ints axes;
  for (int axis = -count; axis < 0; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace

// Only a layer itself may list its parameters.
#define NDTAPE_KEEP(pair)                             \
  const Pair arrays = pair;                           \
  weight_ = this->parameter("weight", arrays.weight); \
  if (arrays.bias.defined()) bias_ = this->parameter("bias", arrays.bias)

Linear::Linear(int64_t in, int64_t out, const LayerOptions& options) {
  NDTAPE_KEEP(summing("Linear", {out, in}, out, options));
}

Linear::Linear(const NDArray& weight, const NDArray& bias) { NDTAPE_KEEP((Pair{weight, bias})); }

NDArray Linear::forward(const NDArray& x) const { return linear(x, weight_, bias_); }

template <int Dims>
Conv<Dims>::Conv(int64_t in, int64_t out, const PerAxis& kernel, ConvOptions options, const LayerOptions& layer)
    : options_(std::move(options)) {
  NDTAPE_KEEP(summing("Conv", filter_shape("Conv", Dims, out, in, options_.groups, kernel), out, layer));
}

template <int Dims> NDArray Conv<Dims>::forward(const NDArray& x) const {
  return std::array{conv1d, conv2d, conv3d}[Dims - 1](x, weight_, bias_, options_);
}

template <int Dims>
ConvTranspose<Dims>::ConvTranspose(int64_t in, int64_t out, const PerAxis& kernel, ConvTransposeOptions options,
                                   const LayerOptions& layer)
    : options_(std::move(options)) {
  NDTAPE_KEEP(
      summing("ConvTranspose", filter_shape("ConvTranspose", Dims, in, out, options_.groups, kernel), out, layer));
}

template <int Dims> NDArray ConvTranspose<Dims>::forward(const NDArray& x) const {
  return std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}[Dims - 1](x, weight_, bias_, options_);
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;
template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

NDArray Flatten::forward(const NDArray& x) const {
  return detail::on_behalf_of("Flatten", [&] {
    const int64_t rest = x.rank() < 0 ? -1 : detail::element_count(detail::ops::without_axis(x.shape(), 0));
    if (rest >= 0) return reshape(x, {x.shape()[0], rest});
    const NDArray sizes = shape_of(x);
    return reshape(x, stack({sizes(0), prod(sizes(range(1, none)))}));
  });
}

Dropout::Dropout(double probability) : probability_(probability) {
  if (!(probability >= 0 && probability <= 1))
    detail::fail("Dropout", "the probability {} is not from 0 to 1", probability);
}

NDArray Dropout::forward(const NDArray& x) const {
  return training() && probability_ > 0 ? dropout(x, probability_) : x;
}

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options, const LayerOptions& layer) : options_(options) {
  NDTAPE_KEEP(scaling("BatchNorm", {channels}, layer));
  const OutsideWorkspaces outside;
  mean_ = buffer("running_mean", zeros({channels}, layer.dtype));
  variance_ = buffer("running_var", ones({channels}, layer.dtype));
  batches_ = buffer("num_batches_tracked", zeros({}, DType::int64));
}

NDArray BatchNorm::forward(const NDArray& x) const {
  BatchNormOptions options = options_;
  options.training = training();
  NDArray y = batch_norm(x, mean_, variance_, weight_, bias_, options);
  if (!training()) return y;
  const NDArray batches = detail::substituted(batches_);
  if (const detail::Symbol* symbol = detail::symbol_of(batches)) return symbol->assigned_before(batches + 1, y);
  batches += 1;
  return y;
}

LayerNorm::LayerNorm(const PerAxis& sizes, double epsilon, const LayerOptions& layer) : epsilon_(epsilon) {
  NDTAPE_KEEP(scaling("LayerNorm", sizes.values, layer));
}

NDArray LayerNorm::forward(const NDArray& x) const {
  return layer_norm(x, weight_, bias_, {last_axes(weight_.rank()), epsilon_});
}

RMSNorm::RMSNorm(const PerAxis& sizes, double epsilon, const LayerOptions& layer) : epsilon_(epsilon) {
  weight_ = parameter("weight", scaling("RMSNorm", sizes.values, layer).weight);
}

NDArray RMSNorm::forward(const NDArray& x) const { return rms_norm(x, weight_, {last_axes(weight_.rank()), epsilon_}); }

GroupNorm::GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options, const LayerOptions& layer)
    : groups_(groups), options_(options) {
  if (groups < 1 || channels % groups != 0)
    detail::fail("GroupNorm", "groups is {}, and must divide {} channels", groups, channels);
  NDTAPE_KEEP(scaling("GroupNorm", {channels}, layer));
}

NDArray GroupNorm::forward(const NDArray& x) const { return group_norm(x, groups_, weight_, bias_, options_); }

PReLU::PReLU(int64_t channels, const LayerOptions& layer) {
  weight_ = parameter("weight", scaling("PReLU", {channels}, layer, 0.25).weight);
}

NDArray PReLU::forward(const NDArray& x) const { return prelu(x, weight_); }

Embedding::Embedding(int64_t rows, int64_t features, const EmbeddingOptions& options, const LayerOptions& layer)
    : options_(options) {
  weight_ = parameter("weight", FirstValues("Embedding", layer).weight({rows, features}, init::normal(1)));
  if (options.padding_index) detail::on_behalf_of("Embedding", [&] { weight_(*options.padding_index) = 0; });
}

NDArray Embedding::forward(const NDArray& indices) const { return embedding(indices, weight_, options_); }

ElementwiseMultiplication::ElementwiseMultiplication(int64_t features,
                                                     std::function<NDArray(const NDArray&)> activation,
                                                     const LayerOptions& layer)
    : activation_(std::move(activation)) {
  NDTAPE_KEEP(scaling("ElementwiseMultiplication", {features}, layer));
}

NDArray ElementwiseMultiplication::forward(const NDArray& x) const {
  if (x.rank() == 0 || (x.rank() > 0 && !detail::sizes_agree(x.shape()[-1], weight_.size())))
    detail::fail("ElementwiseMultiplication", "an input of {} does not end in {} features", x.shape(), weight_.size());
  NDArray y = detail::ops::at_least_float32(x) * weight_;
  if (bias_.defined()) y = std::move(y) + bias_;
  y = detail::ops::in_dtype(y, promote_types(x.dtype(), weight_.dtype()));
  return activation_ ? activation_(y) : y;
}

#undef NDTAPE_KEEP

}  // namespace ndtape::nn
