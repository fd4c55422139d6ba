#pragma once

// The settings that convolution, pooling and resizing share, and the windows that their kernels take.

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "ndtape/ops/views.hpp"

namespace ndtape {

/// One number for all of the spatial axes, or a list with one for each.
struct PerAxis {
  PerAxis() = default;
  template <class T>
    requires std::is_integral_v<T>
  PerAxis(T number) : values{detail::clamped(number)} {}
  PerAxis(std::initializer_list<std::int64_t> numbers) : values(numbers) {}
  template <class Range>
    requires std::is_integral_v<typename Range::value_type>
  PerAxis(const Range& numbers) : values(numbers) {}

  Ints values;
};

/// The zeros around an input: a number or a list for both sides, `Padding::sides(before, after)`, or a rule.
struct Padding {
  enum Rule : std::uint8_t {
    given,
    /// As much as gives ceil(n / stride) outputs, with the odd cell at the end.
    same,
    /// The same, with the odd cell at the start.
    same_lower,
    /// All at the start, so that no output sees a later input.
    causal,
  };

  Padding(Rule by_rule) : rule(by_rule) {}
  template <class T>
    requires std::is_integral_v<T>
  Padding(T cells) : before(cells), after(cells) {}
  Padding(std::initializer_list<std::int64_t> cells) : before(cells), after(cells) {}

  static Padding sides(PerAxis before, PerAxis after) {
    Padding padding(given);
    padding.before = std::move(before);
    padding.after = std::move(after);
    return padding;
  }

  Rule rule = given;
  PerAxis before = 0;
  PerAxis after = 0;
};

namespace detail {

/// Along each axis, tap k of window i is cell i · stride + k · dilation - before. Taps outside the plane are left out.
struct WindowParams {
  Ints stride, dilation, before;
  /// The spatial sizes of the op's output.
  Ints size;

  void fields(Fields& field) {
    field.required("stride", stride);
    field.required("dilation", dilation);
    field.required("before", before);
    field.required("size", size);
  }
};

struct ConvolveParams : WindowParams {
  std::int64_t groups = 1;
  void fields(Fields& field) {
    WindowParams::fields(field);
    field("groups", groups);
  }
};

struct PoolWindowParams : WindowParams {
  Ints kernel;
  void fields(Fields& field) {
    WindowParams::fields(field);
    field.required("kernel", kernel);
  }
};

struct WindowSumParams : PoolWindowParams {
  /// Multiplies each term.
  double scale = 1;
  void fields(Fields& field) {
    PoolWindowParams::fields(field);
    field("scale", scale);
  }
};

}  // namespace detail

namespace detail::ops {

inline constexpr std::int64_t largest_window_setting = std::int64_t{1} << 40;

inline Ints spatial_sizes(const Shape& shape) { return sub_shape(shape, 2, shape.rank()); }

/// A setting for each of `axes` axes. Refuses, in the field's name, a number below `least` or a list that does not fit.
inline Ints per_axis(std::string_view field, const PerAxis& setting, int axes, std::int64_t least) {
  const Ints& given = setting.values;
  if (given.empty()) refuse("{} is not set", field);
  if (given.rank() != 1 && given.rank() != axes) {
    refuse("{} is {}, and must be one number or one for each of {} spatial axes", field, given, axes);
  }
  for (const std::int64_t number : given) {
    if (number < least || number > largest_window_setting)
      refuse("{} is {}, and must be from {} to 2^40", field, number, least);
  }
  return given.rank() == axes ? given : Ints::filled(axes, given[0]);
}

inline void padding_fields(Padding& padding, Fields& field) {
  static constexpr std::string_view rules[] = {"given", "same", "same_lower", "causal"};
  field.choice("padding", padding.rule, rules);
  field("before", padding.before.values);
  field("after", padding.after.values);
}

/// Channels may be first or last in the inputs and outputs of these ops, and are first for their kernels.
class SpatialLayout {
 public:
  /// Refuses an input without spatial axes, or with another number of them than `dims`.
  SpatialLayout(const Shape& x, bool channels_last, std::optional<int> dims = {}) : channels_last_(channels_last) {
    if (dims ? x.rank() - 2 != *dims || *dims < 1 : x.rank() < 3) {
      refuse("the input has shape {}, and must be {} with {} spatial axes", x,
             channels_last ? "[N, ..., C]" : "[N, C, ...]", dims ? std::to_string(*dims) : "one or more");
    }
    batch = x[0];
    channels = x[channels_last ? -1 : 1];
    sizes = channels_last ? sub_shape(x, 1, x.rank() - 1) : spatial_sizes(x);
  }

  int axes() const noexcept { return sizes.rank(); }
  Shape shape(std::int64_t channel_count, const Ints& spatial) const {
    return channels_last_ ? joined(joined({batch}, spatial), {channel_count}) : joined({batch, channel_count}, spatial);
  }
  NDArray to_kernel(const NDArray& x) const { return channels_last_ ? moveaxis(x, -1, 1) : x; }
  NDArray from_kernel(const NDArray& y) const { return channels_last_ ? moveaxis(y, 1, -1) : y; }

  std::int64_t batch, channels;
  Ints sizes;

 private:
  bool channels_last_;
};

/// How many cells a kernel of this size reaches over.
inline std::int64_t reach_of(std::int64_t kernel, std::int64_t dilation) {
  if (kernel == unknown_size) return unknown_size;
  if (kernel < 1) refuse("the kernel has an axis of size {}", kernel);
  if (kernel - 1 > largest_window_setting / dilation)
    refuse("a kernel of {} with dilation {} is too wide", kernel, dilation);
  return (kernel - 1) * dilation + 1;
}

struct Sliding {
  /// Sizes may be unknown, and the number of windows then is too.
  Sliding(const Ints& sizes, const Ints& kernel, const PerAxis& stride, const PerAxis& dilation, const Padding& padding,
          bool ceil_mode = false) {
    const int axes = sizes.rank();
    if (axes > 3) refuse("the input has {} spatial axes, and the limit is 3", axes);
    windows.before = per_axis("padding", padding.before, axes, 0);
    after = per_axis("padding", padding.after, axes, 0);
    windows.stride = per_axis("stride", stride, axes, 1);
    windows.dilation = per_axis("dilation", dilation, axes, 1);
    windows.size = Ints::filled(axes, unknown_size);
    for (int axis = 0; axis < axes; ++axis) {
      const std::int64_t n = sizes[axis], step = windows.stride[axis],
                         reach = reach_of(kernel[axis], windows.dilation[axis]);
      if (n == unknown_size || reach == unknown_size) continue;
      if (n > largest_window_setting) refuse("spatial axis {} has {} cells, and the limit is 2^40", axis, n);
      std::int64_t &before = windows.before[axis], &count = windows.size[axis];
      if (padding.rule != Padding::given) {
        count = (n + step - 1) / step;
        const std::int64_t total =
            padding.rule == Padding::causal ? reach - 1 : std::max<std::int64_t>(0, (count - 1) * step + reach - n);
        before = padding.rule == Padding::causal ? total : (total + (padding.rule == Padding::same ? 0 : 1)) / 2;
        after[axis] = total - before;
        continue;
      }
      const std::int64_t room = n + before + after[axis] - reach + (ceil_mode ? step - 1 : 0);
      if (room < 0) {
        refuse("the kernel {} reaches over {} cells along spatial axis {}, which has only {} with its padding", kernel,
               reach, axis, n + before + after[axis]);
      }
      count = room / step + 1;
      if (ceil_mode && (count - 1) * step >= n + before) --count;
    }
  }

  WindowParams windows;
  Ints after;
};

/// For the ops that take windows as they are. Refuses any that do not fit an array [N, C, ...] of this shape.
inline void check_windows(const WindowParams& p, const Shape& x) {
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > 3) refuse("an array of {} must have 1 to 3 spatial axes", x);
  const auto check = [&](std::string_view field, const Ints& setting, std::int64_t least) {
    if (per_axis(field, setting, axes, least) != setting) refuse("{} is {}, for {} spatial axes", field, setting, axes);
  };
  check("stride", p.stride, 1);
  check("dilation", p.dilation, 1);
  check("before", p.before, -largest_window_setting);
  check("size", p.size, 0);
  for (int axis = 0; axis < axes; ++axis) {
    // No coordinate may overflow.
    if (std::max(p.size[axis], x[axis + 2]) > (std::int64_t{1} << 60) / std::max(p.stride[axis], p.dilation[axis]))
      refuse("stride {} and dilation {} are too large for {}", p.stride, p.dilation, x);
  }
}

}  // namespace detail::ops
}  // namespace ndtape
