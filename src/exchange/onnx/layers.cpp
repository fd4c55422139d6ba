// Global pooling, normalisation and losses.

#include <algorithm>

#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/losses.hpp"
#include "ndtape/ops/normalization.hpp"
#include "ndtape/ops/pooling.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

Ints spatial_axes(SourceNode& n) { return axes_from(2, SourceNode::rank(n[0])); }

Arrays map_global_lp_pool(SourceNode& n) {
  const auto p = static_cast<double>(bounded("p", n.attrs.integer("p", 2), 1));
  const NDArray powers = pow(abs(in_dtype(n[0], DType::float64)), p);
  return {in_dtype(root_of_sum(sum(powers, spatial_axes(n), {.keepdims = true}), p), n[0].dtype())};
}

Arrays map_batch_norm(SourceNode& n) {
  const double epsilon = n.attrs.real("epsilon", 1e-5), momentum = n.attrs.real("momentum", 0.9);
  const bool by_channel = n.attrs.flag("spatial", true);
  // Before opset 14 the number of outputs tells training from inference.
  if (n.version < 7) n.attrs.ignore({"is_test"});
  const bool training = n.version < 14 ? n.outputs > 1 : n.attrs.flag("training_mode", false);
  if (n.outputs > 3) unsupported("the saved mean and variance as outputs");
  // A vector is a batch with one channel.
  const bool is_vector = n[0].rank() == 1;
  const NDArray given = is_vector ? expand_dims(n[0], 1) : n[0],
                x = training || !by_channel ? widened_half(given) : given;
  const auto normalized = [&](const NDArray& mean, const NDArray& variance) {
    const NDArray y = by_channel ? batch_norm(x, mean, variance, n[1], n[2], {.epsilon = epsilon})
                                 : (x - mean) / sqrt(widened_half(variance) + epsilon) * n[1] + n[2];
    return in_dtype(is_vector ? squeeze(y, 1) : y, n[0].dtype());
  };
  if (!training) return {normalized(n[3], n[4])};
  n.expected = {n[0], n[3], n[4]};
  const auto [mean, variance] = moments(x, by_channel ? joined({0}, spatial_axes(n)) : Ints{0});
  const auto moved = [&](const NDArray& running, const NDArray& now) {
    return in_dtype(widened_half(running) * momentum + now * (1 - momentum), running.dtype());
  };
  return {normalized(mean, variance), moved(n[3], mean), moved(n[4], variance)};
}

/// The dtype in which a normalisation is computed: float32, unless the input's or `stash_type` is wider.
DType stash_dtype(SourceNode& n) {
  return promote_types(promote_types(n[0].dtype(), DType::float32), dtype_attribute(n, "stash_type", DType::float32));
}

Arrays map_layer_norm(SourceNode& n) {
  const double epsilon = n.attrs.real("epsilon", 1e-5);
  const int axis = n.attrs.small("axis", -1);
  const DType dtype = n[0].dtype(), stash = dtype_attribute(n, "stash_type", DType::float32);
  const bool centered = n.op_type == "LayerNormalization";
  n.expected = {n[0], {ranked(n[0].rank()), stash}, {ranked(n[0].rank()), stash}};
  const NDArray x = in_dtype(n[0], stash_dtype(n)), weight = n[1], bias = centered ? n.optional(2) : NDArray();
  const Ints axes = axis == -1 ? Ints{-1} : axes_from(normalize_axis(axis, SourceNode::rank(x)), x.rank());
  const auto is_whole = [&](const NDArray& affine) {
    return !affine.defined() ||
           (affine.rank() == axes.rank() && std::ranges::all_of(affine.shape(), [](int64_t size) { return size > 1; }));
  };
  const auto normalized = [&](const NDArray& w, const NDArray& b) {
    return centered ? layer_norm(x, w, b, {axes, epsilon}) : rms_norm(x, w, {axes, epsilon});
  };
  const bool fused = is_whole(weight) && is_whole(bias);
  NDArray y = fused ? normalized(weight, bias) : normalized({}, {}) * weight;
  if (!fused && bias.defined()) y = y + bias;
  if (!centered) n.expected[0].dtype = weight.dtype();
  y = in_dtype(y, centered ? dtype : weight.dtype());
  if (n.outputs < 2 || !centered) return {y};
  const auto [mean, variance] = moments(x, axes, {.keepdims = true});
  return {y, in_dtype(mean, stash), in_dtype(1 / sqrt(variance + epsilon), stash)};
}

Arrays map_group_norm(SourceNode& n) {
  const double epsilon = n.attrs.real("epsilon", 1e-5);
  const int64_t groups = bounded("num_groups", n.attrs.integer("num_groups"), 1);
  const NDArray x = in_dtype(n[0], stash_dtype(n));
  expect_input_shape(n);
  // Before opset 21 there is a scale for each group.
  const auto per_channel = [&](const NDArray& affine) {
    if (n.version >= 21) return affine;
    return flatten(broadcast_to(reshape(affine, {groups, 1}), {groups, SourceNode::size(x, 1) / groups}));
  };
  return {in_dtype(group_norm(x, groups, per_channel(n[1]), per_channel(n[2]), {epsilon}), n[0].dtype())};
}

Arrays map_instance_norm(SourceNode& n) {
  const double epsilon = n.attrs.real("epsilon", 1e-5);
  expect_input_shape(n);
  return {group_norm(n[0], SourceNode::size(n[1], 0), n[1], n[2], {epsilon})};
}

Arrays map_lrn(SourceNode& n) {
  const double alpha = n.attrs.real("alpha", 1e-4), beta = n.attrs.real("beta", 0.75), bias = n.attrs.real("bias", 1);
  const int64_t size = bounded("size", n.attrs.integer("size"), 1);
  expect_input_shape(n);
  const Shape& x = SourceNode::shape(n[0]);
  const int64_t channels = SourceNode::size(n[0], 1);
  const NDArray squares = reshape(square(n[0]), {x[0], 1, channels, element_count(sub_shape(x, 2, x.rank()))});
  const Padding padding = Padding::sides({(size - 1) / 2, 0}, {size / 2, 0});
  const NDArray means = ops::avg_pool(squares, {.kernel = {size, 1}, .stride = 1, .padding = padding});
  return {n[0] * pow(bias + alpha * reshape(means, x), -beta)};
}

Arrays map_lp_normalization(SourceNode& n) {
  const int axis = n.attrs.small("axis", -1);
  const int64_t p = n.attrs.integer("p", 2);
  if (p != 1 && p != 2) unsupported("p = {}", p);
  const NDArray norm = p == 1 ? norm1(n[0], axis, {.keepdims = true}) : norm2(n[0], axis, {.keepdims = true});
  return {n[0] / where(norm == 0, 1, norm)};
}

Arrays map_mean_variance_normalization(SourceNode& n) {
  const Ints listed = n.attrs.has("axes") ? ints_attribute(n, "axes") : Ints{0, 2, 3};
  const Axes axes = listed.empty() ? Axes(all()) : Axes(listed);
  const double epsilon = n.attrs.real("epsilon", 1e-9);
  return {(n[0] - mean(n[0], axes, {.keepdims = true})) / (stddev(n[0], axes, {.keepdims = true}) + epsilon)};
}

NDArray likelihood_loss(SourceNode& n, const NDArray& log_probabilities) {
  constexpr Reduction ways[] = {Reduction::none, Reduction::sum, Reduction::mean_by_weight};
  loss::ClassOptions options{.reduction = ways[n.attrs.choice("reduction", {"none", "sum", "mean"}, "mean")],
                             .class_weights = n.optional(2)};
  if (n.attrs.has("ignore_index")) options.ignore_index = n.attrs.integer("ignore_index");
  return loss::nll(log_probabilities, n[1], options);
}

Arrays map_likelihood_loss(SourceNode& n) { return {likelihood_loss(n, n[0])}; }

Arrays map_cross_entropy_loss(SourceNode& n) {
  const NDArray log_probabilities = log_softmax(n[0], 1);
  return {likelihood_loss(n, log_probabilities), log_probabilities};
}

}  // namespace

Family layer_mappings() {
  using N = SourceNode;
  return {
      {"BatchNormalization", map_batch_norm},
      {"GlobalAveragePool", [](N& n) { return Arrays{mean(n[0], spatial_axes(n), {.keepdims = true})}; }},
      {"GlobalLpPool", map_global_lp_pool},
      {"GlobalMaxPool", [](N& n) { return Arrays{max(n[0], spatial_axes(n), {.keepdims = true})}; }},
      {"GroupNormalization", map_group_norm},
      {"InstanceNormalization", map_instance_norm},
      {"LRN", rounded_once<map_lrn>},
      {"LayerNormalization", map_layer_norm},
      {"LpNormalization", rounded_once<map_lp_normalization>},
      {"MeanVarianceNormalization", rounded_once<map_mean_variance_normalization>},
      {"NegativeLogLikelihoodLoss", rounded_once<map_likelihood_loss>},
      {"RMSNormalization", map_layer_norm},
      {"SimplifiedLayerNormalization", map_layer_norm},
      {"SoftmaxCrossEntropyLoss", rounded_once<map_cross_entropy_loss>},
  };
}

}  // namespace ndtape::detail::importing::onnx
