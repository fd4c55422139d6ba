// Convolution, pooling and other ops over sliding windows.

#include <limits>

#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/pooling.hpp"
#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

/// The layout and padding of a node with so many spatial axes.
class Sliding {
 public:
  Sliding(Node& node, int spatial_axes) : axes(spatial_axes), attrs_(node.attrs) {
    channels_last = axes == 2 ? attrs_.choice("data_format", {"NHWC", "NCHW"}, "NHWC") == 0
                              : attrs_.choice("data_format", {"NDHWC", "NCDHW"}, "NDHWC") == 0;
    attrs_.ignore({"use_cudnn_on_gpu"});
    const std::vector<int64_t> pairs = attrs_.integers("explicit_paddings", {});
    const int rule = attrs_.choice("padding", {"VALID", "SAME", "EXPLICIT"});
    if (rule == 1) padding = Padding::same;
    if (rule != 2) return;
    std::vector<int64_t> sides[2];
    for (std::size_t i = 0; i < pairs.size(); ++i) sides[i % 2].push_back(pairs[i]);
    padding = Padding::sides(spatial("explicit_paddings", sides[0], 0), spatial("explicit_paddings", sides[1], 0));
  }

  int channel_axis() const { return channels_last ? axes + 1 : 1; }
  int axis(int spatial_axis) const { return spatial_axis + (channels_last ? 1 : 2); }

  /// The spatial part of a list with an entry for each axis. The other two must be `neutral`, the least for any.
  Ints spatial(std::string_view name, const std::vector<int64_t>& all, int64_t neutral = 1) const {
    if (std::ssize(all) != axes + 2 || std::ranges::min(all) < neutral || std::ranges::max(all) > 1 << 30)
      refuse("{} needs an entry of {} to 2^30 for each of {} axes", name, neutral, axes + 2);
    if (all[0] != neutral || all[channel_axis()] != neutral) unsupported("{} across the batch or the channels", name);
    return sub_shape(all, axis(0), axis(axes));
  }
  Ints steps(std::string_view name) const { return spatial(name, attrs_.integers(name)); }
  Ints dilations() const { return attrs_.has("dilations") ? steps("dilations") : Ints::filled(axes, 1); }

  /// The cells before an axis of this size, for a window that spans `extent`.
  int64_t before(int spatial_axis, int64_t size, int64_t extent, int64_t stride) const {
    if (padding.rule == Padding::same)
      return std::max<int64_t>(0, ((size + stride - 1) / stride - 1) * stride + extent - size) / 2;
    return padding.before.values[padding.before.values.rank() == 1 ? 0 : spatial_axis];
  }

  ArraySpec result(int64_t channels, DType dtype) const {
    return {ops::with_size(of_rank(axes + 2), channel_axis(), channels), dtype};
  }

  int axes;
  bool channels_last = true;
  Padding padding = 0;

 private:
  Attributes& attrs_;
};

/// From TensorFlow's [k..., in, out] to [out, in, k...].
NDArray outputs_first(const NDArray& filter, int axes) {
  return permute(filter, axes == 2 ? Ints{3, 2, 0, 1} : Ints{4, 3, 0, 1, 2});
}

int64_t last_size(const NDArray& x) { return x.rank() > 0 ? x.shape()[-1] : unknown_size; }

int64_t group_count(int64_t channels, int64_t each) {
  if (each < 1 || channels % each != 0) refuse("a filter for {} channels does not suit {}", each, channels);
  return channels / each;
}

/// The library convolves floats. TensorFlow also takes int32, whose halves have products that a float64 holds exactly.
NDArray convolved(const NDArray& x, const NDArray& filter, FunctionRef<NDArray(const NDArray&, const NDArray&)> conv) {
  if (!is_integer(x.dtype())) return conv(x, filter);
  if (x.dtype() != DType::int32 || filter.dtype() != DType::int32) unsupported("the dtype {}", x.dtype());
  const auto part = [&](const NDArray& a, const NDArray& b) { return conv(a, b).astype(DType::int64); };
  const NDArray low = x & 0xffff, filter_low = filter & 0xffff;
  return (part(low, filter_low) + ((part(x >> 16, filter_low) + part(low, filter >> 16)) << 16)).astype(DType::int32);
}

template <int Axes> Arrays convolution(Node& node) {
  const Sliding sliding(node, Axes);
  ConvOptions options{sliding.steps("strides"), sliding.padding, sliding.dilations(), 1, sliding.channels_last};
  const NDArray &x = node[0], &filter = node[1];
  expect(node, {sliding.result(last_size(filter), x.dtype())});
  require_rank(x, Axes + 2, Axes + 2);
  options.groups = group_count(Node::size(x, sliding.channel_axis()), Node::size(filter, Axes));
  return {convolved(x, outputs_first(filter, Axes),
                    [&](const NDArray& a, const NDArray& b) { return ops::conv(a, b, {}, options); })};
}

Arrays depthwise_convolution(Node& node) {
  const Sliding sliding(node, 2);
  ConvOptions options{sliding.steps("strides"), sliding.padding, sliding.dilations(), 1, sliding.channels_last};
  expect(node, {sliding.result(unknown_size, node[0].dtype())});
  require_rank(node[1], 4, 4);
  const Shape& s = Node::shape(node[1]);
  const int64_t channels = element_count({s[2], s[3]});
  expect(node, {sliding.result(channels, node[0].dtype())});
  require_rank(node[0], 4, 4);
  options.groups = s[2];
  return {ops::conv(node[0], outputs_first(reshape(node[1], {s[0], s[1], 1, channels}), 2), {}, options)};
}

template <int Axes> Arrays transposed_convolution(Node& node) {
  const Sliding sliding(node, Axes);
  const Ints strides = sliding.steps("strides"), dilations = sliding.dilations();
  const NDArray &filter = node[1], &x = node[2];
  expect(node, {sliding.result(unknown_size, x.dtype())});
  const Ints wanted = ops::checked_shape(node.ints(0));
  const bool is_whole = wanted.rank() == Axes + 2;
  if (!is_whole && wanted.rank() != Axes) refuse("input_sizes {} does not have {} entries", wanted, Axes + 2);
  require_rank(x, Axes + 2, Axes + 2);
  Ints before, after, added;
  for (int i = 0; i < Axes; ++i) {
    const int64_t size = wanted[is_whole ? sliding.axis(i) : i], cells = Node::size(x, sliding.axis(i)),
                  kernel = Node::size(filter, i);
    if (std::max({size, cells, kernel}) > 1 << 30) refuse("an axis is too long");
    const int64_t extent = (kernel - 1) * dilations[i] + 1;
    before.push_back(sliding.before(i, size, extent, strides[i]));
    const int64_t excess = (cells - 1) * strides[i] + extent - before[i] - size;
    after.push_back(std::max<int64_t>(excess, 0));
    added.push_back(std::max<int64_t>(-excess, 0));
  }
  const int64_t groups = is_whole ? group_count(wanted[sliding.channel_axis()], Node::size(filter, Axes)) : 1;
  const ConvTransposeOptions options{strides, Padding::sides(before, after), dilations,
                                     groups,  sliding.channels_last,         added};
  return {convolved(x, outputs_first(filter, Axes),
                    [&](const NDArray& a, const NDArray& b) { return ops::conv_transpose(a, b, {}, options); })};
}

PoolOptions pool_options(Node& node, const Sliding& sliding) {
  const auto list = [&](std::string_view name, int input) {
    return node.has(input) ? sliding.spatial(name, node.known(input).to_vector<int64_t>()) : sliding.steps(name);
  };
  return {.kernel = list("ksize", 1),
          .stride = list("strides", 2),
          .padding = sliding.padding,
          .count_padding = false,
          .channels_last = sliding.channels_last};
}

template <NDArray (*Pool)(const NDArray&, const PoolOptions&), int Axes> Arrays pooling(Node& node) {
  const Sliding sliding(node, Axes);
  expect(node, {sliding.result(unknown_size, node[0].dtype())});
  const PoolOptions options = pool_options(node, sliding);
  require_rank(node[0], Axes + 2, Axes + 2);
  return {in_dtype(Pool(node[0], options), node[0].dtype())};
}

Arrays pooling_with_positions(Node& node) {
  const Sliding sliding(node, 2);
  PoolOptions options = pool_options(node, sliding);
  const DType dtype = index_type(node, "Targmax", DType::int64);
  const bool counts_batch = node.attrs.flag("include_batch_in_index", false);
  const NDArray& x = node[0];
  wait_for_run(node, {sliding.result(last_size(x), x.dtype()), sliding.result(last_size(x), dtype)});
  options.channels_last = false;
  const auto [maxima, cells] = ops::max_pool_with_positions(permute(x, {0, 3, 1, 2}), options);
  const Shape& s = x.shape();
  NDArray positions = permute(cells, {0, 2, 3, 1}) * s[3] + arange(s[3]);
  if (counts_batch) positions = positions + reshape(arange(s[0]), {s[0], 1, 1, 1}) * element_count({s[1], s[2], s[3]});
  return {in_dtype(permute(maxima, {0, 2, 3, 1}), x.dtype()), in_dtype(positions, dtype)};
}

/// The windows of an NHWC array as [N, rows, window rows, columns, window columns, C], and which cells lie inside it.
std::pair<NDArray, NDArray> windows_of(NDArray x, const Sliding& sliding, const Ints& kernel, const Ints& strides,
                                       const Ints& rates) {
  require_rank(x, 4, 4);
  NDArray inside = scalar(true);
  for (int i = 1; i >= 0; --i) {
    const int64_t size = x.shape()[i + 1];
    if (std::max(size, kernel[i]) > 1 << 30) refuse("an axis is too long");
    const int64_t extent = (kernel[i] - 1) * rates[i] + 1;
    const int64_t count =
        std::max<int64_t>(0, (size - (sliding.padding.rule == Padding::same ? 1 : extent) + strides[i]) / strides[i]);
    const NDArray cells = expand_dims(arange(count) * strides[i], 1) + arange(kernel[i]) * rates[i] -
                          sliding.before(i, size, extent, strides[i]);
    x = pick(x, clip(cells, 0, std::max<int64_t>(size - 1, 0)), i + 1);
    inside = inside & reshape((cells >= 0) & (cells < size), joined(cells.shape(), Shape::filled(3 - 2 * i, 1)));
  }
  return {x, inside};
}

Arrays patches(Node& node) {
  const Sliding sliding(node, 2);
  const Ints kernel = sliding.steps("ksizes"), strides = sliding.steps("strides"), rates = sliding.steps("rates");
  wait_for_run(node, {sliding.result(unknown_size, node[0].dtype())});
  const auto [cells, inside] = windows_of(node[0], sliding, kernel, strides, rates);
  const Shape& s = cells.shape();
  return {reshape(swapaxes(where(inside, cells, zeros({}, cells.dtype())), 2, 3),
                  {s[0], s[1], s[3], element_count({s[2], s[4], s[5]})})};
}

Arrays dilation(Node& node) {
  const Sliding sliding(node, 2);
  const Ints strides = sliding.steps("strides"), rates = sliding.steps("rates");
  wait_for_run(node, {sliding.result(last_size(node[0]), node[0].dtype())});
  require_rank(node[1], 3, 3);
  const auto [cells, inside] = windows_of(node[0], sliding, sub_shape(node[1].shape(), 0, 2), strides, rates);
  const NDArray lowest = scalar(-std::numeric_limits<double>::infinity()).astype(cells.dtype());
  return {max(where(inside, cells + expand_dims(node[1], 1), lowest), {2, 4})};
}

Arrays local_response(Node& node) {
  const int64_t radius = node.attrs.small("depth_radius", 5);
  const double bias = node.attrs.real("bias", 1), alpha = node.attrs.real("alpha", 1),
               beta = node.attrs.real("beta", 0.5);
  const NDArray& x = node[0];
  wait_for_run(node, {x});
  if (radius < 0) refuse("depth_radius is {}, and must not be negative", radius);
  require_rank(x, 4, 4);
  const int64_t channels = x.shape()[3], reach = std::min(radius, channels);
  const NDArray squares = pad(square(x), {0, 0, 0, reach}, {0, 0, 0, reach});
  NDArray total = narrow(squares, 3, 0, channels);
  for (int64_t shift = 1; shift <= 2 * reach && x.size() > 0; ++shift)
    total = total + narrow(squares, 3, shift, channels);
  return {x * pow(bias + alpha * total, -beta)};
}

constexpr Entry window_entries[] = {
    {"Conv2D", convolution<2>},
    {"Conv3D", convolution<3>},
    {"DepthwiseConv2dNative", depthwise_convolution},
    {"Conv2DBackpropInput", transposed_convolution<2>},
    {"Conv3DBackpropInputV2", transposed_convolution<3>},
    {"MaxPool", pooling<ops::max_pool, 2>},
    {"MaxPoolV2", pooling<ops::max_pool, 2>},
    {"MaxPool3D", pooling<ops::max_pool, 3>},
    {"AvgPool", pooling<ops::avg_pool, 2>},
    {"AvgPool3D", pooling<ops::avg_pool, 3>},
    {"MaxPoolWithArgmax", pooling_with_positions},
    {"ExtractImagePatches", patches},
    {"Dilation2D", dilation},
    {"LRN", rounded_once<local_response>},
};

}  // namespace

Entries window_mappings() { return window_entries; }

}  // namespace ndtape::detail::importing::tensorflow
