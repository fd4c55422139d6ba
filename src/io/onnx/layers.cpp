// Convolution, pooling, normalisation and losses.

#include <algorithm>

#include "io/onnx/mappings.hpp"
#include "ndtape/ops/losses.hpp"
#include "ndtape/ops/normalization.hpp"
#include "ndtape/ops/pooling.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

PerAxis per_axis_attribute(SourceNode& n, std::string_view name, int64_t fallback) {
  const Ints values = ints_attribute(n, name);
  return values.empty() ? PerAxis(fallback) : PerAxis(values);
}

Padding padding_attribute(SourceNode& n) {
  const Ints pads = ints_attribute(n, "pads");
  const int rule = n.attrs.choice("auto_pad", {"SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET", ""}, "NOTSET");
  if (rule < 2) return rule == 0 ? Padding::same : Padding::same_lower;
  if (rule == 2 || pads.empty()) return 0;
  if (pads.rank() % 2 != 0) refuse("the pads {} are not two for each axis", pads);
  return Padding::sides(sub_shape(pads, 0, pads.rank() / 2), sub_shape(pads, pads.rank() / 2, pads.rank()));
}

Arrays map_conv_transpose(SourceNode& n) {
  const ConvOptions shared = conv_options(n);
  ConvTransposeOptions options{shared.stride, shared.padding, shared.dilation, shared.groups};
  options.output_padding = per_axis_attribute(n, "output_padding", 0);
  if (const Ints shape = ints_attribute(n, "output_shape"); !shape.empty()) {
    const int spatial = std::clamp(SourceNode::rank(n[1]) - 2, 0, shape.rank());
    options.output_size = sub_shape(shape, shape.rank() - spatial, shape.rank());
    if (options.padding.rule != Padding::same) options.padding = Padding::same_lower;
  }
  return {ops::conv_transpose(n[0], n[1], n.optional(2), options)};
}

PoolOptions pool_options(SourceNode& n) {
  expect_input_rank(n);
  return {.kernel = ints_attribute(n, "kernel_shape"),
          .stride = per_axis_attribute(n, "strides", 1),
          .padding = padding_attribute(n),
          .dilation = per_axis_attribute(n, "dilations", 1),
          .ceil_mode = n.attrs.flag("ceil_mode", false)};
}

Arrays map_average_pool(SourceNode& n) {
  PoolOptions options = pool_options(n);
  options.count_padding = n.attrs.flag("count_include_pad", false);
  return {ops::avg_pool(n[0], options)};
}

Arrays map_max_pool(SourceNode& n) {
  const PoolOptions options = pool_options(n);
  const bool by_columns = n.attrs.flag("storage_order", false);
  if (n.outputs < 2) return {ops::max_pool(n[0], options)};
  n.expected.emplace_back(ranked(n[0].rank()), DType::int64);
  const Shape& x = n.known(0).shape();
  auto [y, positions] = ops::max_pool_with_positions(n[0], options);
  const Shape spatial = sub_shape(x, 2, x.rank());
  const int64_t cells = element_count(spatial);
  if (by_columns) {
    const Shape reversed(std::vector(std::reverse_iterator(spatial.end()), std::reverse_iterator(spatial.begin())));
    positions = take(flatten(reshape(arange(cells), reversed), Order::f), positions, 0);
  }
  const NDArray planes = reshape(arange(x[0] * x[1]), joined({x[0], x[1]}, Shape::filled(spatial.rank(), 1)));
  return {y, positions + planes * cells};
}

Arrays map_max_unpool(SourceNode& n) {
  const Ints kernel = ints_attribute(n, "kernel_shape"), strides = ints_attribute(n, "strides");
  const Ints pads = ints_attribute(n, "pads");
  expect_input_rank(n);
  const int axes = kernel.rank();
  Shape shape = shape_of_rank(n, 0, axes + 2);
  for (int i = 0; i < axes; ++i) {
    const int64_t stride = strides.empty() ? 1 : bounded("a stride", strides[i], 1);
    const int64_t cut = pads.empty() ? 0 : bounded("a pad", pads[i]) + bounded("a pad", pads[axes + i]);
    shape[i + 2] = (bounded("a size", shape[i + 2]) - 1) * stride + bounded("the kernel", kernel[i], 1) - cut;
  }
  // ONNX's reference counts the indices in the smaller shape, and MaxPool and ONNX Runtime in the larger.
  if (n.has(2) && n.ints(2) != shape) unsupported("an output_shape that the kernel and the strides do not give");
  return {reshape(scatter_update(flatten(zeros(shape, n[0].dtype())), n[1], n[0]), shape)};
}

Arrays map_lp_pool(SourceNode& n) {
  PoolOptions options = pool_options(n);
  const auto p = static_cast<double>(bounded("p", n.attrs.integer("p", 2), 1));
  const NDArray powers = pow(abs(n[0]), p);
  NDArray means = ops::avg_pool(powers, options);
  if (options.ceil_mode && options.padding.rule == Padding::given) {
    // With padding where a window overhangs, every mean is over the whole kernel.
    const Shape shape = SourceNode::shape(means);
    Ints before = Ints::filled(shape.rank(), 0), after = before;
    const auto at = [](const PerAxis& setting, int axis) { return setting.values[axis % setting.values.rank()]; };
    for (int i = 0; i < shape.rank() - 2; ++i) {
      before[i + 2] = at(options.padding.before, i);
      after[i + 2] = at(options.padding.after, i) + at(options.stride, i) - 1;
    }
    options.padding = 0;
    options.ceil_mode = false;
    means = slice(ops::avg_pool(pad(powers, before, after), options), Ints::filled(shape.rank(), 0), shape);
  }
  return {pow(means * element_count(options.kernel.values), 1 / p)};
}

Ints spatial_axes(SourceNode& n) { return axes_from(2, SourceNode::rank(n[0])); }

Arrays map_global_lp_pool(SourceNode& n) {
  const auto p = static_cast<double>(bounded("p", n.attrs.integer("p", 2), 1));
  return {pow(sum(pow(abs(n[0]), p), spatial_axes(n), {.keepdims = true}), 1 / p)};
}

Arrays map_batch_norm(SourceNode& n) {
  const double epsilon = n.attrs.real("epsilon", 1e-5), momentum = n.attrs.real("momentum", 0.9);
  const bool by_channel = n.attrs.flag("spatial", true);
  // Before opset 14 the number of outputs tells training from inference.
  if (n.version < 7) n.attrs.ignore({"is_test"});
  const bool training = n.version < 14 ? n.outputs > 1 : n.attrs.flag("training_mode", false);
  if (n.outputs > 3) unsupported("the saved mean and variance as outputs");
  const NDArray& x = n[0];
  const auto normalized = [&](const NDArray& mean, const NDArray& variance) {
    return in_dtype(by_channel ? batch_norm(x, mean, variance, n[1], n[2], {.epsilon = epsilon})
                               : (x - mean) / sqrt(variance + epsilon) * n[1] + n[2],
                    x.dtype());
  };
  if (!training) return {normalized(n[3], n[4])};
  n.expected = {x, n[3], n[4]};
  const auto [mean, variance] = moments(x, by_channel ? joined({0}, spatial_axes(n)) : Ints{0});
  const auto moved = [&](const NDArray& running, const NDArray& now) {
    return in_dtype(running * momentum + now * (1 - momentum), running.dtype());
  };
  return {normalized(mean, variance), moved(n[3], mean), moved(n[4], variance)};
}

/// The dtype in which a normalisation is computed: the input's, unless `stash_type` is wider.
DType stash_dtype(SourceNode& n) {
  return promote_types(n[0].dtype(), dtype_attribute(n, "stash_type", DType::float32));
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
  const Ints axes = n.attrs.has("axes") ? ints_attribute(n, "axes") : Ints{0, 2, 3};
  return {(n[0] - mean(n[0], axes, {.keepdims = true})) / (stddev(n[0], axes, {.keepdims = true}) + 1e-9)};
}

NDArray likelihood_loss(SourceNode& n, const NDArray& log_probabilities) {
  constexpr Reduction ways[] = {Reduction::none, Reduction::sum, Reduction::mean_by_weight};
  loss::ClassOptions options{.reduction = ways[n.attrs.choice("reduction", {"none", "sum", "mean"}, "mean")],
                             .class_weights = n.optional(2)};
  if (n.attrs.has("ignore_index")) options.ignore_index = n.attrs.integer("ignore_index");
  return loss::nll(log_probabilities, n[1], options);
}

}  // namespace

ConvOptions conv_options(SourceNode& n) {
  // The weight's shape says the same.
  n.attrs.ignore({"kernel_shape"});
  return {per_axis_attribute(n, "strides", 1), padding_attribute(n), per_axis_attribute(n, "dilations", 1),
          n.attrs.integer("group", 1)};
}

Family layer_mappings() {
  using N = SourceNode;
  return {
      {"AveragePool", map_average_pool},
      {"BatchNormalization", map_batch_norm},
      {"Conv", [](N& n) { return Arrays{ops::conv(n[0], n[1], n.optional(2), conv_options(n))}; }},
      {"ConvTranspose", map_conv_transpose},
      {"GlobalAveragePool", [](N& n) { return Arrays{mean(n[0], spatial_axes(n), {.keepdims = true})}; }},
      {"GlobalLpPool", map_global_lp_pool},
      {"GlobalMaxPool", [](N& n) { return Arrays{max(n[0], spatial_axes(n), {.keepdims = true})}; }},
      {"GroupNormalization", map_group_norm},
      {"InstanceNormalization", map_instance_norm},
      {"LRN", map_lrn},
      {"LayerNormalization", map_layer_norm},
      {"LpNormalization", map_lp_normalization},
      {"LpPool", map_lp_pool},
      {"MaxPool", map_max_pool},
      {"MaxUnpool", map_max_unpool},
      {"MeanVarianceNormalization", map_mean_variance_normalization},
      {"NegativeLogLikelihoodLoss", [](N& n) { return Arrays{likelihood_loss(n, n[0])}; }},
      {"RMSNormalization", map_layer_norm},
      {"SoftmaxCrossEntropyLoss",
       [](N& n) {
         const NDArray log_probabilities = log_softmax(n[0], 1);
         return Arrays{likelihood_loss(n, log_probabilities), log_probabilities};
       }},
  };
}

}  // namespace ndtape::detail::importing::onnx
