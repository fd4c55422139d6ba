#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "ndtape/ops/resampling.hpp"
#include "ndtape/ops/scatter.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape {

struct PoolOptions {
  PerAxis kernel = {};
  /// By default the kernel.
  PerAxis stride = {};
  Padding padding = 0;
  PerAxis dilation = 1;
  /// Whether a last window may overhang the end, provided that it starts before the padding there.
  bool ceil_mode = false;
  /// Whether an average counts the cells of the padding.
  bool count_padding = true;
  /// Whether input and output are [N, ..., C].
  bool channels_last = false;
};

struct ChannelOptions {
  /// Whether input and output are [N, ..., C].
  bool channels_last = false;
};

namespace detail::ops {

inline constexpr std::int64_t most_taps = 1 << 24;

inline Shape windowed_shape(const Shape& x, const PoolWindowParams& p) {
  check_windows(p, x);
  if (per_axis("kernel", p.kernel, x.rank() - 2, 1) != p.kernel || element_count(p.kernel) > most_taps) {
    refuse("kernel is {}, and must have a size for each spatial axis and {} cells at most", p.kernel, most_taps);
  }
  return joined({x[0], x[1]}, p.size);
}

inline WindowSumParams sized_like(WindowSumParams p, const Layout& result) {
  p.size = spatial_sizes(result.shape);
  return p;
}

struct OverWindows : OnFloats {
  static constexpr Linearity linearity = Linearity::in_all_together;
  static constexpr InputSet example_rows = InputSet::all();
  using Params = WindowSumParams;
  static Shape shape(Inputs in, const Params& p) { return windowed_shape(in[0].shape(), p); }
};

struct WindowSum : OverWindows {
  static constexpr std::string_view name = "window_sum";
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, const Params& p);
};

/// Adds each window's value to its cells.
struct WindowSpread : OverWindows {
  static constexpr std::string_view name = "window_spread";
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& y, const Params& p) {
    return apply_with<WindowSum>(sized_like(p, y), g);
  }
};

inline NDArray WindowSum::gradient(const NDArray& g, const LayoutOf<0>& x, const Params& p) {
  return apply_with<WindowSpread>(sized_like(p, x), g);
}

struct AtPositions : OnFloats {
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Linearity linearity = Linearity::in_all_together;
  static constexpr InputSet example_rows = InputSet::all();
  static void check(Inputs in) {
    const Shape &x = in[0].shape(), &positions = in[1].shape();
    require_indices(in[1]);
    if (x.rank() < 2 || positions.rank() < 2 || !shapes_agree(sub_shape(x, 0, 2), sub_shape(positions, 0, 2)))
      refuse("positions of {} do not fit the examples and channels of {}", positions, x);
  }
};

/// The cells of each channel at the positions that `window_max` gave.
struct WindowPick : AtPositions {
  static constexpr std::string_view name = "window_pick";
  static Shape shape(Inputs in, const Params&) {
    check(in);
    return in[1].shape();
  }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, Input<1> positions);
};

/// Zeros of the given spatial sizes, with the values added at those positions.
struct WindowPlace : AtPositions {
  static constexpr std::string_view name = "window_place";
  struct Params {
    Ints size;
    void fields(Fields& field) { field.required("size", size); }
  };
  static Shape shape(Inputs in, const Params& p) {
    check(in);
    return joined(sub_shape(agreed_shape("values", in[0].shape(), "positions", in[1].shape()), 0, 2),
                  checked_shape(p.size));
  }
  static NDArray gradient(const NDArray& g, Input<1> positions) { return apply<WindowPick>(g, positions); }
};

inline NDArray WindowPick::gradient(const NDArray& g, const LayoutOf<0>& x, Input<1> positions) {
  return apply_with<WindowPlace>({spatial_sizes(x.shape)}, g, positions);
}

struct WindowMax : Definition {
  static constexpr std::string_view name = "window_max";
  static constexpr Kinds accepts = real_numbers;
  static constexpr bool any_rank = true;
  static constexpr InputSet example_rows = InputSet::all();
  using Params = PoolWindowParams;
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? dtype : DType::int64; }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    return {2, in[0].rank() < 0 ? Shape::unknown() : windowed_shape(in[0].shape(), p)};
  }
  static constexpr Saves saves{.outputs = true};
  static void gradients(Backward& backward, const Params&) {
    backward.add(0, apply_with<WindowPlace>({spatial_sizes(backward.layout(0).shape)}, backward.upstream(0),
                                            backward.output(1)));
  }
};

struct PoolParams : PoolOptions {
  std::optional<int> dims;
  void fields(Fields& field) {
    field("dims", dims);
    field.required("kernel", kernel.values);
    field("stride", stride.values);
    padding_fields(padding, field);
    field("dilation", dilation.values);
    field("ceil_mode", ceil_mode);
    field("count_padding", count_padding);
    field("channels_last", channels_last);
  }
};

struct Pooling {
  Pooling(const Shape& shape, const PoolParams& p)
      : x(shape, p.channels_last, p.dims),
        kernel(per_axis("kernel", p.kernel, x.axes(), 1)),
        sliding(x.sizes, kernel, p.stride.values.empty() ? p.kernel : p.stride, p.dilation, p.padding, p.ceil_mode) {
    for (int axis = 0; axis < x.axes(); ++axis) {
      const std::int64_t padding = std::max(sliding.windows.before[axis], sliding.after[axis]);
      if (padding >= reach_of(kernel[axis], sliding.windows.dilation[axis]))
        refuse("padding is {}, so a window of the kernel {} would hold nothing else", padding, kernel);
    }
  }
  PoolWindowParams windows() const { return {sliding.windows, kernel}; }
  /// Scaled down by a power of two, so that no sum overflows.
  WindowSumParams sums() const {
    return {windows(), 1 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(element_count(kernel))))};
  }

  /// How many cells each window counts, scaled as the sums are.
  NDArray counts(bool count_padding, DType dtype) const {
    WindowSumParams p = sums();
    Ints sizes = x.sizes;
    for (int axis = 0; count_padding && axis < x.axes(); ++axis)
      sizes[axis] += std::exchange(p.before[axis], 0) + sliding.after[axis];
    return apply_with<WindowSum>(p, ones(joined({1, 1}, sizes), dtype));
  }

  SpatialLayout x;
  Ints kernel;
  Sliding sliding;
};

struct Pool : Definition {
  static constexpr Kinds accepts = real_numbers;
  using Params = PoolParams;
  static Shape shape(Inputs in, const Params& p) {
    const Pooling pooling(in[0].shape(), p);
    return pooling.x.shape(pooling.x.channels, pooling.sliding.windows.size);
  }
};

struct MaxPool : Pool {
  static constexpr std::string_view name = "max_pool";
  static NDArray compose(Inputs in, const Params& p) {
    const Pooling pooling(in[0].shape(), p);
    return pooling.x.from_kernel(apply_all<WindowMax>(pooling.windows(), pooling.x.to_kernel(in[0]))[0]);
  }
};

struct AvgPool : Pool {
  static constexpr std::string_view name = "avg_pool";
  static constexpr bool needs_float = true;
  static NDArray compose(Inputs in, const Params& p) {
    const Pooling pooling(in[0].shape(), p);
    return pooling.x.from_kernel(apply_with<WindowSum>(pooling.sums(), pooling.x.to_kernel(in[0])) /
                                 pooling.counts(p.count_padding, in[0].dtype()));
  }
};

/// The first largest element along an axis, which stays.
inline NDArray first_max(const NDArray& x, int axis) {
  return take_along_axis(x, argmax(x, axis, {.keepdims = true}), axis);
}

struct GlobalPool : Definition {
  static constexpr Kinds accepts = real_numbers;
  struct Params : ChannelOptions {
    void fields(Fields& field) { field("channels_last", channels_last); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last);
    return {x.batch, x.channels};
  }
  /// With one spatial axis.
  static NDArray flattened(const NDArray& input, const Params& p) {
    const SpatialLayout x(input.shape(), p.channels_last);
    return reshape(x.to_kernel(input), {x.batch, x.channels, element_count(x.sizes)});
  }
};

struct GlobalMaxPool : GlobalPool {
  static constexpr std::string_view name = "global_max_pool";
  static NDArray compose(Inputs in, const Params& p) { return squeeze(first_max(flattened(in[0], p), 2), 2); }
};

struct GlobalAvgPool : GlobalPool {
  static constexpr std::string_view name = "global_avg_pool";
  static constexpr bool needs_float = true;
  static NDArray compose(Inputs in, const Params& p) { return mean(flattened(in[0], p), 2); }
};

struct AdaptivePool : Definition {
  static constexpr Kinds accepts = real_numbers;
  struct Params : ChannelOptions {
    Ints size;
    void fields(Fields& field) {
      field.required("size", size);
      field("channels_last", channels_last);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last);
    if (element_count(x.sizes) == 0) refuse("an input of {} has no cells to pool", in[0].shape());
    return x.shape(x.channels, per_axis("size", p.size, x.axes(), 1));
  }
  /// A window that is shorter than the longest repeats its last cell, with a weight of 0.
  static Taps taps(std::int64_t cells, std::int64_t outputs) {
    element_count({cells + 1, outputs});
    Taps taps(outputs, cells % outputs == 0 ? cells / outputs : cells / outputs + 2);
    for (std::int64_t i = 0; i < outputs; ++i) {
      const std::int64_t begin = i * cells / outputs, count = ((i + 1) * cells + outputs - 1) / outputs - begin;
      for (std::int64_t tap = 0; tap < taps.width; ++tap)
        taps.set(i, tap, begin + std::min(tap, count - 1), tap < count ? 1 / static_cast<double>(count) : 0);
    }
    return taps;
  }
  template <class Reduce>
  static NDArray by_axes(const NDArray& input, const Params& p, bool last_first, const Reduce& reduce) {
    const SpatialLayout x(input.shape(), p.channels_last);
    const Ints sizes = per_axis("size", p.size, x.axes(), 1);
    NDArray y = input;
    for (int turn = 0; turn < x.axes(); ++turn) {
      const int axis = last_first ? x.axes() - 1 - turn : turn;
      y = reduce(y, taps(x.sizes[axis], sizes[axis]), axis + (p.channels_last ? 1 : 2));
    }
    return y;
  }
};

struct AdaptiveMaxPool : AdaptivePool {
  static constexpr std::string_view name = "adaptive_max_pool";
  static NDArray compose(Inputs in, const Params& p) {
    // Going from the last axis to the first, the first of equal maxima in C order wins.
    return by_axes(in[0], p, true, [](const NDArray& x, const Taps& taps, int axis) {
      return squeeze(first_max(take(x, taps.cells, axis), axis + 1), axis + 1);
    });
  }
};

struct AdaptiveAvgPool : AdaptivePool {
  static constexpr std::string_view name = "adaptive_avg_pool";
  static constexpr bool needs_float = true;
  static NDArray compose(Inputs in, const Params& p) {
    // The last axis is the slowest to mix along, so the array is made small first.
    return by_axes(in[0], p, false, [](const NDArray& x, const Taps& taps, int axis) { return taps.mix(x, axis); });
  }
};

using PoolingOps = OpList<WindowSum, WindowSpread, WindowPick, WindowPlace, WindowMax, MaxPool, AvgPool, GlobalMaxPool,
                          GlobalAvgPool, AdaptiveMaxPool, AdaptiveAvgPool>;

template <class Def> NDArray run_pooling(int dims, const NDArray& x, const PoolOptions& options) {
  try {
    return apply_with<Def>({options, dims}, x);
  } catch (const Error& error) {
    throw Error(fmt::format("{}{}d", Def::name, dims), error.cause());
  }
}

/// These take the number of spatial axes from the array.
inline NDArray max_pool(const NDArray& x, const PoolOptions& options) {
  return apply_with<MaxPool>({options, none}, x);
}

inline NDArray avg_pool(const NDArray& x, const PoolOptions& options) {
  return apply_with<AvgPool>({options, none}, x);
}

/// The maxima of an array with data and channels first, and their positions within each channel in C order.
inline std::pair<NDArray, NDArray> max_pool_with_positions(const NDArray& x, const PoolOptions& options) {
  const Arrays y = apply_all<WindowMax>(Pooling(x.shape(), {options, none}).windows(), x);
  return {y[0], y[1]};
}

}  // namespace detail::ops

/// The largest element in each window of `x` [N, C, ...]. The first of equal ones gets the gradient.
inline NDArray max_pool1d(const NDArray& x, const PoolOptions& options) {
  return detail::ops::run_pooling<detail::ops::MaxPool>(1, x, options);
}
inline NDArray max_pool2d(const NDArray& x, const PoolOptions& options) {
  return detail::ops::run_pooling<detail::ops::MaxPool>(2, x, options);
}
inline NDArray max_pool3d(const NDArray& x, const PoolOptions& options) {
  return detail::ops::run_pooling<detail::ops::MaxPool>(3, x, options);
}

/// The mean of each window of `x` [N, C, ...].
inline NDArray avg_pool1d(const NDArray& x, const PoolOptions& options) {
  return detail::ops::run_pooling<detail::ops::AvgPool>(1, x, options);
}
inline NDArray avg_pool2d(const NDArray& x, const PoolOptions& options) {
  return detail::ops::run_pooling<detail::ops::AvgPool>(2, x, options);
}
inline NDArray avg_pool3d(const NDArray& x, const PoolOptions& options) {
  return detail::ops::run_pooling<detail::ops::AvgPool>(3, x, options);
}

/// The maximum or mean over all spatial axes, as [N, C].
inline NDArray global_max_pool(const NDArray& x, const ChannelOptions& options = {}) {
  return detail::apply_with<detail::ops::GlobalMaxPool>({options}, x);
}
inline NDArray global_avg_pool(const NDArray& x, const ChannelOptions& options = {}) {
  return detail::apply_with<detail::ops::GlobalAvgPool>({options}, x);
}

/// Pooling to given spatial sizes. Of m outputs for n cells, output i covers floor(i n / m) up to ceil((i + 1) n / m).
inline NDArray adaptive_max_pool(const NDArray& x, const PerAxis& size, const ChannelOptions& options = {}) {
  return detail::apply_with<detail::ops::AdaptiveMaxPool>({options, size.values}, x);
}
inline NDArray adaptive_avg_pool(const NDArray& x, const PerAxis& size, const ChannelOptions& options = {}) {
  return detail::apply_with<detail::ops::AdaptiveAvgPool>({options, size.values}, x);
}

}  // namespace ndtape
