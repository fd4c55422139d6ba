#pragma once

// A convolution ties three arrays together: the input, the weight and the output. There is one kernel op to give each
// from the other two, and the gradients of each are the others.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"
#include "ndtape/ops/sums.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape {

struct ConvOptions {
  PerAxis stride = 1;
  Padding padding = 0;
  /// The distance between the kernel's cells.
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  /// Whether input and output are [N, ..., C]. The weight's layout is the same either way.
  bool channels_last = false;
};

struct ConvTransposeOptions {
  PerAxis stride = 1;
  /// The cells that are cut from the output. A rule leaves n · stride outputs.
  Padding padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool channels_last = false;
  /// Cells added to the end of the output.
  PerAxis output_padding = 0;
  /// The output's spatial sizes, in place of those that the other fields give.
  PerAxis output_size = {};
};

namespace detail::ops {

inline void check_groups(std::int64_t groups) {
  if (groups < 1) refuse("groups is {}, and must be 1 or more", groups);
}

/// Refuses a weight [wide, narrow / groups, k...] that does not fit arrays of so many channels.
inline void check_conv_weight(const Shape& weight, const Shape& x, std::int64_t narrow_side, std::int64_t wide_side,
                              std::int64_t groups) {
  check_groups(groups);
  if (weight.rank() != x.rank()) refuse("a weight of {} and an input of {} differ in rank", weight, x);
  if (element_count(spatial_sizes(weight)) == 0) refuse("the kernel of a weight of {} is empty", weight);
  if (weight[0] != unknown_size && weight[0] % groups != 0) {
    refuse("groups is {}, which does not divide the first axis of the weight {}", groups, weight);
  }
  if (!sizes_agree(element_count({weight[1], groups}), narrow_side) || !sizes_agree(weight[0], wide_side)) {
    refuse("a weight of {} with groups = {} does not fit the channels of an input of {}", weight, groups, x);
  }
}

inline void check_conv_bias(Inputs in, std::int64_t channels) {
  if (in.size() == 3 && !shapes_agree(in[2].shape(), {channels})) {
    refuse("a bias of {} does not fit {} output channels", in[2].shape(), channels);
  }
}

inline ConvolveParams sized_like(ConvolveParams p, const Layout& result) {
  p.size = spatial_sizes(result.shape);
  return p;
}

struct Convolution : OnFloats {
  static constexpr Arity arity{2};
  static constexpr Linearity linearity = Linearity::in_each_of_two;
  using Params = ConvolveParams;
};

struct Convolve : Convolution {
  static constexpr std::string_view name = "convolve";
  static constexpr Arity arity{2, 3};
  static constexpr InputSet example_rows = InputSet::only(0);
  static Shape shape(Inputs in, const Params& p) {
    const Shape &x = in[0].shape(), &weight = in[1].shape();
    check_windows(p, x);
    check_windows(p, weight);
    check_conv_weight(weight, x, x[1], unknown_size, p.groups);
    check_conv_bias(in, weight[0]);
    return joined({x[0], weight[0]}, p.size);
  }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, Input<1> weight, const Params& p);
  static NDArray gradient1(const NDArray& g, Input<0> x, const LayoutOf<1>& weight, const Params& p);
  static NDArray gradient2(const NDArray& g) {
    return sum(sum(reshape(g, {g.shape()[0], g.shape()[1], element_count(spatial_sizes(g.shape()))}), 2), 0);
  }
};

/// From an array like the output and the weight, one like the input.
struct ConvolveTransposed : Convolution {
  static constexpr std::string_view name = "convolve_transposed";
  static constexpr InputSet example_rows = InputSet::only(0);
  static Shape shape(Inputs in, const Params& p) {
    const Shape &y = in[0].shape(), &weight = in[1].shape();
    check_windows(p, y);
    check_windows(p, weight);
    check_conv_weight(weight, y, unknown_size, y[1], p.groups);
    return joined({y[0], element_count({weight[1], p.groups})}, p.size);
  }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& y, Input<1> weight, const Params& p) {
    return apply_with<Convolve>(sized_like(p, y), g, weight);
  }
  static NDArray gradient1(const NDArray& g, Input<0> y, const LayoutOf<1>& weight, const Params& p);
};

/// From arrays like the input and the output, one like the weight.
struct ConvolveWeights : Convolution {
  static constexpr std::string_view name = "convolve_weights";
  static Shape shape(Inputs in, const Params& p) {
    const Shape &x = in[0].shape(), &y = in[1].shape();
    check_windows(p, x);
    check_windows(p, y);
    check_groups(p.groups);
    if (!sizes_agree(x[0], y[0])) refuse("the batches of {} and {} differ", x, y);
    Shape weight = joined({y[1], x[1] == unknown_size ? unknown_size : x[1] / p.groups}, p.size);
    check_conv_weight(weight, x, x[1], y[1], p.groups);
    return weight;
  }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, Input<1> y, const Params& p) {
    return apply_with<ConvolveTransposed>(sized_like(p, x), y, g);
  }
  static NDArray gradient1(const NDArray& g, Input<0> x, const LayoutOf<1>& y, const Params& p) {
    return apply_with<Convolve>(sized_like(p, y), x, g);
  }
};

inline NDArray Convolve::gradient(const NDArray& g, const LayoutOf<0>& x, Input<1> weight, const Params& p) {
  return apply_with<ConvolveTransposed>(sized_like(p, x), g, weight);
}

inline NDArray Convolve::gradient1(const NDArray& g, Input<0> x, const LayoutOf<1>& weight, const Params& p) {
  return apply_with<ConvolveWeights>(sized_like(p, weight), x, g);
}

inline NDArray ConvolveTransposed::gradient1(const NDArray& g, Input<0> y, const LayoutOf<1>& weight, const Params& p) {
  return apply_with<ConvolveWeights>(sized_like(p, weight), g, y);
}

template <class Params> void convolution_fields(Params& p, Fields& field) {
  field("dims", p.dims);
  field("stride", p.stride.values);
  padding_fields(p.padding, field);
  field("dilation", p.dilation.values);
  field("groups", p.groups);
  field("channels_last", p.channels_last);
}

struct Conv : OnFloats {
  static constexpr std::string_view name = "conv";
  static constexpr Arity arity{2, 3};
  struct Params : ConvOptions {
    std::optional<int> dims;
    void fields(Fields& field) { convolution_fields(*this, field); }
  };
  static ConvolveParams windows(const SpatialLayout& x, const Shape& weight, const Params& p) {
    return {Sliding(x.sizes, spatial_sizes(weight), p.stride, p.dilation, p.padding).windows, p.groups};
  }
  static Shape shape(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last, p.dims);
    const Shape& weight = in[1].shape();
    check_conv_weight(weight, in[0].shape(), x.channels, unknown_size, p.groups);
    check_conv_bias(in, weight[0]);
    return x.shape(weight[0], windows(x, weight, p).size);
  }
  static NDArray compose(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last);
    const NDArray input = x.to_kernel(in[0]), bias = in.size() == 3 ? in[2] : NDArray();
    return x.from_kernel(apply_present<Convolve>(windows(x, in[1].shape(), p), {&input, &in[1]}, {&bias}));
  }
};

struct ConvTranspose : OnFloats {
  static constexpr std::string_view name = "conv_transpose";
  static constexpr Arity arity{2, 3};
  struct Params : ConvTransposeOptions {
    std::optional<int> dims;
    void fields(Fields& field) {
      convolution_fields(*this, field);
      field("output_padding", output_padding.values);
      field("output_size", output_size.values);
    }
  };
  static ConvolveParams windows(const SpatialLayout& x, const Shape& weight, const Params& p) {
    const int axes = x.axes();
    const Ints unknown = Ints::filled(axes, unknown_size),
               extra = per_axis("output_padding", p.output_padding, axes, 0);
    auto [windows, after] = Sliding(unknown, unknown, p.stride, p.dilation, p.padding);
    const bool sized = !p.output_size.values.empty();
    if (sized) windows.size = per_axis("output_size", p.output_size, axes, 0);
    for (int axis = 0; axis < axes; ++axis) {
      const std::int64_t n = x.sizes[axis], step = windows.stride[axis];
      const std::int64_t reach = reach_of(weight[axis + 2], windows.dilation[axis]);
      if (n == unknown_size || reach == unknown_size) continue;
      if (n > (std::int64_t{1} << 40) / step) refuse("stride {} gives more than 2^40 outputs", step);
      const std::int64_t spread = (n - 1) * step + reach + extra[axis];
      std::int64_t &before = windows.before[axis], &size = windows.size[axis];
      if (!sized) size = p.padding.rule == Padding::given ? spread - before - after[axis] : n * step;
      if (size < 0) refuse("padding takes {} of only {} outputs along spatial axis {}", spread - size, spread, axis);
      if (p.padding.rule == Padding::given || p.padding.rule == Padding::causal) continue;
      before = (std::max<std::int64_t>(spread - size, 0) + (p.padding.rule == Padding::same ? 0 : 1)) / 2;
    }
    return {windows, p.groups};
  }
  static Shape shape(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last, p.dims);
    const Shape& weight = in[1].shape();
    check_conv_weight(weight, in[0].shape(), unknown_size, x.channels, p.groups);
    const std::int64_t channels = element_count({weight[1], p.groups});
    check_conv_bias(in, channels);
    return x.shape(channels, windows(x, weight, p).size);
  }
  static NDArray compose(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last);
    NDArray y = apply_with<ConvolveTransposed>(windows(x, in[1].shape(), p), x.to_kernel(in[0]), in[1]);
    if (in.size() == 3) y = std::move(y) + reshape(in[2], along_axis(x.axes() + 1, 0, in[2].size()));
    return x.from_kernel(y);
  }
};

using ConvolutionOps = OpList<Convolve, ConvolveTransposed, ConvolveWeights, Conv, ConvTranspose>;

template <class Def, class Options>
NDArray run_convolution(std::optional<int> dims, const NDArray& x, const NDArray& weight, const NDArray& bias,
                        const Options& o) {
  try {
    return apply_present<Def>({o, dims}, {&x, &weight}, {&bias});
  } catch (const Error& error) {
    throw Error(dims ? fmt::format("{}{}d", Def::name, *dims) : std::string(Def::name), error.cause());
  }
}

/// These take the number of spatial axes from the arrays.
inline NDArray conv(const NDArray& x, const NDArray& weight, const NDArray& bias, const ConvOptions& options) {
  return run_convolution<Conv>(none, x, weight, bias, options);
}

inline NDArray conv_transpose(const NDArray& x, const NDArray& weight, const NDArray& bias,
                              const ConvTransposeOptions& options) {
  return run_convolution<ConvTranspose>(none, x, weight, bias, options);
}

}  // namespace detail::ops

/// The cross-correlation of `x` [N, C, ...] with `weight` [out, C / groups, k...], plus `bias` [out] if it is defined.
inline NDArray conv1d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                      const ConvOptions& options = {}) {
  return detail::ops::run_convolution<detail::ops::Conv>(1, x, weight, bias, options);
}
inline NDArray conv2d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                      const ConvOptions& options = {}) {
  return detail::ops::run_convolution<detail::ops::Conv>(2, x, weight, bias, options);
}
inline NDArray conv3d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                      const ConvOptions& options = {}) {
  return detail::ops::run_convolution<detail::ops::Conv>(3, x, weight, bias, options);
}

/// The transpose of a convolution, which spreads each cell of `x` [N, C, ...] by `weight` [C, out / groups, k...].
inline NDArray conv_transpose1d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                                const ConvTransposeOptions& options = {}) {
  return detail::ops::run_convolution<detail::ops::ConvTranspose>(1, x, weight, bias, options);
}
inline NDArray conv_transpose2d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                                const ConvTransposeOptions& options = {}) {
  return detail::ops::run_convolution<detail::ops::ConvTranspose>(2, x, weight, bias, options);
}
inline NDArray conv_transpose3d(const NDArray& x, const NDArray& weight, const NDArray& bias = {},
                                const ConvTransposeOptions& options = {}) {
  return detail::ops::run_convolution<detail::ops::ConvTranspose>(3, x, weight, bias, options);
}

}  // namespace ndtape
