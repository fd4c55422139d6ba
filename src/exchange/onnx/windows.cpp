// Convolution and pooling. The library's ops take three spatial axes, so any before those are worked off one by one.

#include "ndtape/ops/windows.hpp"

#include <algorithm>

#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/pooling.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

constexpr int largest_rank = 5;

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

PerAxis part_of(const PerAxis& setting, int axes, int begin, int end) {
  return setting.values.empty() ? setting
                                : PerAxis(sub_shape(ops::per_axis("a setting", setting, axes, 0), begin, end));
}

/// The options for a range of the spatial axes.
template <class Options> Options along_axes(Options options, int axes, int begin, int end) {
  std::vector<PerAxis*> settings{&options.stride, &options.dilation, &options.padding.before, &options.padding.after};
  if constexpr (std::is_same_v<Options, PoolOptions>) settings.push_back(&options.kernel);
  if constexpr (std::is_same_v<Options, ConvTransposeOptions>)
    settings.insert(settings.end(), {&options.output_padding, &options.output_size});
  for (PerAxis* setting : settings) *setting = part_of(*setting, axes, begin, end);
  return options;
}

/// The sizes after the first spatial axis.
Shape inner_sizes(const Shape& x) { return sub_shape(x, 3, x.rank()); }

/// The positions [windows, kernel] along one padded axis.
template <class Options> NDArray window_cells(int64_t windows, int64_t kernel, const Options& options) {
  return expand_dims(arange(windows) * options.stride.values[0], 1) + arange(kernel) * options.dilation.values[0];
}

Arrays map_conv(SourceNode& n) {
  const ConvOptions options = conv_options(n);
  expect_input_rank(n);
  return {convolved(n[0], n[1], n.optional(2), options)};
}

/// `ops::conv_transpose` without a bias, for any number of spatial axes.
NDArray spread_out(const NDArray& x, const NDArray& weight, const ConvTransposeOptions& options) {
  if (weight.rank() <= largest_rank) return ops::conv_transpose(x, weight, {}, options);
  const Shape &from = SourceNode::shape(x), &kernel = SourceNode::shape(weight);
  const int axes = kernel.rank() - 2;
  if (from.rank() != kernel.rank()) refuse("a weight of {} and an input of {} differ in rank", kernel, from);
  const ConvTransposeOptions first = along_axes(options, axes, 0, 1);
  const int64_t stride = bounded("a stride", first.stride.values[0], 1);
  const int64_t reach = ops::reach_of(kernel[2], bounded("a dilation", first.dilation.values[0], 1));
  const int64_t spread = (bounded("a size", from[2], 1) - 1) * stride + reach + first.output_padding.values[0];
  int64_t before = first.padding.before.values[0], size = spread - before - first.padding.after.values[0];
  if (first.padding.rule != Padding::given) {
    size = first.output_size.values.empty() ? from[2] * stride : first.output_size.values[0];
    before = (std::max<int64_t>(spread - size, 0) + (first.padding.rule == Padding::same ? 0 : 1)) / 2;
  }
  // Each cell of the first spatial axis is an example, with a channel for each of the kernel's cells there.
  const NDArray parts =
      spread_out(reshape(swapaxes(x, 1, 2), joined({element_count({from[0], from[2]}), from[1]}, inner_sizes(from))),
                 reshape(weight, joined({kernel[0], element_count({kernel[1], kernel[2]})}, inner_sizes(kernel))),
                 along_axes(options, axes, 1, axes));
  const int64_t channels = parts.shape()[1] / kernel[2];
  const Shape rest = ops::spatial_sizes(parts.shape());
  const NDArray sums =
      scatter_add(zeros(joined({from[0], channels, std::max(spread, before + bounded("an output size", size))}, rest),
                        parts.dtype()),
                  window_cells(from[2], kernel[2], first),
                  swapaxes(reshape(parts, joined({from[0], from[2], channels, kernel[2]}, rest)), 1, 2), 2);
  return ops::narrow(sums, 2, before, size);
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
  if (n[1].rank() <= largest_rank) return {ops::conv_transpose(n[0], n[1], n.optional(2), options)};
  expect_input_rank(n);
  const NDArray y = spread_out(n[0], n[1], options);
  return {n.has(2) ? y + along(n[2], 1, y.rank()) : y};
}

/// `ops::max_pool` or `ops::avg_pool`, for any number of spatial axes.
NDArray pooled(NDArray (*pool)(const NDArray&, const PoolOptions&), NDArray x, const PoolOptions& options) {
  if (x.rank() <= largest_rank) return pool(x, options);
  for (int axis = 2; axis < x.rank(); ++axis) {
    const NDArray moved = moveaxis(x, axis, -1);
    const Shape others = ops::without_axis(SourceNode::shape(moved), -1);
    const NDArray y = pool(reshape(moved, {element_count(others), 1, moved.shape()[-1]}),
                           along_axes(options, x.rank() - 2, axis - 2, axis - 1));
    x = moveaxis(reshape(y, joined(others, {y.shape()[2]})), -1, axis);
  }
  return x;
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
  return {pooled(ops::avg_pool, n[0], options)};
}

Arrays map_max_pool(SourceNode& n) {
  const PoolOptions options = pool_options(n);
  const bool by_columns = n.attrs.flag("storage_order", false);
  // The tuned kernel is for floats.
  const DType dtype = n[0].dtype(), computed = item_size(dtype) == 1 && is_integer(dtype) ? DType::float32 : dtype;
  if (n.outputs < 2) return {in_dtype(pooled(ops::max_pool, in_dtype(n[0], computed), options), dtype)};
  n.expected.emplace_back(ranked(n[0].rank()), DType::int64);
  const Shape& x = SourceNode::shape(n[0]);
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
  const Shape& x = shape_of_rank(n, 0, axes + 2);
  const auto stride = [&](int i) { return strides.empty() ? 1 : bounded("a stride", strides[i], 1); };
  const auto cut = [&](int i) { return pads.empty() ? 0 : bounded("a pad", pads[i]); };
  Shape natural = x;
  for (int i = 0; i < axes; ++i) {
    natural[i + 2] =
        (bounded("a size", x[i + 2]) - 1) * stride(i) + bounded("the kernel", kernel[i], 1) - cut(i) - cut(axes + i);
  }
  const Shape shape = n.has(2) ? ops::checked_shape(n.ints(2)) : natural;
  if (shape.rank() != x.rank()) refuse("an output_shape of {} does not fit an input of {}", shape, x);
  const auto lie_in_their_windows = [&](const Shape& counted_in) {
    NDArray rest = n[1], inside = full({}, true);
    for (int i = axes - 1; i >= 0; --i) {
      const NDArray place = rest % counted_in[i + 2] - along(arange(x[i + 2]) * stride(i) - cut(i), i + 2, x.rank());
      inside = inside & (place >= 0) & (place < kernel[i]);
      rest = floor_divide(rest, counted_in[i + 2]);
    }
    return all(inside);
  };
  NDArray indices = n[1];
  if (shape != natural) {
    // Early releases of ONNX counted the indices in the natural shape, and a model does not say which it means.
    indices = ops::provided(lie_in_their_windows(shape) | !lie_in_their_windows(natural),
                            "the indices count in the shape that the kernel and the strides give, not in output_shape",
                            indices);
  }
  return {reshape(scatter_update(flatten(zeros(shape, n[0].dtype())), indices, n[0]), shape)};
}

Arrays map_lp_pool(SourceNode& n) {
  PoolOptions options = pool_options(n);
  const auto p = static_cast<double>(bounded("p", n.attrs.integer("p", 2), 1));
  // The powers may overflow the input's dtype where their root does not.
  const NDArray powers = pow(abs(in_dtype(n[0], DType::float64)), p);
  NDArray means = pooled(ops::avg_pool, powers, options);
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
    means = slice(pooled(ops::avg_pool, pad(powers, before, after), options), Ints::filled(shape.rank(), 0), shape);
  }
  return {in_dtype(root_of_sum(means * element_count(options.kernel.values), p), n[0].dtype())};
}

}  // namespace

ConvOptions conv_options(SourceNode& n) {
  // The weight's shape says the same.
  n.attrs.ignore({"kernel_shape"});
  return {per_axis_attribute(n, "strides", 1), padding_attribute(n), per_axis_attribute(n, "dilations", 1),
          n.attrs.integer("group", 1)};
}

NDArray convolved(const NDArray& x, const NDArray& weight, const NDArray& bias, const ConvOptions& options) {
  if (weight.rank() <= largest_rank) return ops::conv(x, weight, bias, options);
  // The windows along the first spatial axis join the batch, and their cells the channels.
  const Shape &from = SourceNode::shape(x), &kernel = SourceNode::shape(weight);
  const int axes = kernel.rank() - 2;
  if (from.rank() != kernel.rank()) refuse("a weight of {} and an input of {} differ in rank", kernel, from);
  const ConvOptions first = along_axes(options, axes, 0, 1);
  const ops::Sliding sliding({from[2]}, {kernel[2]}, first.stride, first.dilation, first.padding);
  const Ints nothing = Ints::filled(from.rank(), 0);
  const NDArray padded =
      pad(x, ops::with_size(nothing, 2, sliding.windows.before[0]), ops::with_size(nothing, 2, sliding.after[0]));
  const int64_t count = sliding.windows.size[0];
  const NDArray cells = moveaxis(take(padded, window_cells(count, kernel[2], first), 2), 2, 1);
  const NDArray y = convolved(
      reshape(cells, joined({element_count({from[0], count}), element_count({from[1], kernel[2]})}, inner_sizes(from))),
      reshape(weight, joined({kernel[0], element_count({kernel[1], kernel[2]})}, inner_sizes(kernel))), bias,
      along_axes(options, axes, 1, axes));
  return swapaxes(reshape(y, joined({from[0], count}, sub_shape(y.shape(), 1, y.rank()))), 1, 2);
}

Family window_mappings() {
  return {
      {"AveragePool", rounded_once<map_average_pool>},
      {"Conv", map_conv},
      {"ConvTranspose", rounded_once<map_conv_transpose>},
      {"LpPool", map_lp_pool},
      {"MaxPool", map_max_pool},
      {"MaxUnpool", map_max_unpool},
  };
}

}  // namespace ndtape::detail::importing::onnx
