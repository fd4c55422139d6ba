#include "ops/windows.hpp"

#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::ops {
namespace {

constexpr int64_t largest_setting = int64_t{1} << 40;

}  // namespace

Ints per_axis(std::string_view field, const PerAxis& setting, int axes, int64_t least) {
  const Ints& given = setting.values;
  if (given.empty()) refuse("{} is not set", field);
  if (given.rank() != 1 && given.rank() != axes) {
    refuse("{} is {}, and must be one number or one for each of {} spatial axes", field, given, axes);
  }
  for (const int64_t number : given) {
    if (number < least || number > largest_setting)
      refuse("{} is {}, and must be from {} to 2^40", field, number, least);
  }
  return given.rank() == axes ? given : Ints::filled(axes, given[0]);
}

void padding_fields(Padding& padding, Fields& field) {
  static constexpr std::string_view rules[] = {"given", "same", "same_lower", "causal"};
  field.choice("padding", padding.rule, rules);
  field("before", padding.before.values);
  field("after", padding.after.values);
}

SpatialLayout::SpatialLayout(const Shape& x, bool channels_last, std::optional<int> dims)
    : channels_last_(channels_last) {
  if (dims ? x.rank() - 2 != *dims || *dims < 1 : x.rank() < 3) {
    refuse("the input has shape {}, and must be {} with {} spatial axes", x,
           channels_last ? "[N, ..., C]" : "[N, C, ...]", dims ? std::to_string(*dims) : "one or more");
  }
  batch = x[0];
  channels = x[channels_last ? -1 : 1];
  sizes = channels_last ? sub_shape(x, 1, x.rank() - 1) : spatial_sizes(x);
}

Shape SpatialLayout::shape(int64_t channel_count, const Ints& spatial) const {
  return channels_last_ ? joined(joined({batch}, spatial), {channel_count}) : joined({batch, channel_count}, spatial);
}

NDArray SpatialLayout::to_kernel(const NDArray& x) const { return channels_last_ ? moveaxis(x, -1, 1) : x; }

NDArray SpatialLayout::from_kernel(const NDArray& y) const { return channels_last_ ? moveaxis(y, 1, -1) : y; }

int64_t reach_of(int64_t kernel, int64_t dilation) {
  if (kernel == unknown_size) return unknown_size;
  if (kernel < 1) refuse("the kernel has an axis of size {}", kernel);
  if (kernel - 1 > largest_setting / dilation) refuse("a kernel of {} with dilation {} is too wide", kernel, dilation);
  return (kernel - 1) * dilation + 1;
}

Sliding::Sliding(const Ints& sizes, const Ints& kernel, const PerAxis& stride, const PerAxis& dilation,
                 const Padding& padding, bool ceil_mode) {
  const int axes = sizes.rank();
  if (axes > 3) refuse("the input has {} spatial axes, and the limit is 3", axes);
  windows.before = per_axis("padding", padding.before, axes, 0);
  after = per_axis("padding", padding.after, axes, 0);
  windows.stride = per_axis("stride", stride, axes, 1);
  windows.dilation = per_axis("dilation", dilation, axes, 1);
  windows.size = Ints::filled(axes, unknown_size);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t n = sizes[axis], step = windows.stride[axis], reach = reach_of(kernel[axis], windows.dilation[axis]);
    if (n == unknown_size || reach == unknown_size) continue;
    if (n > largest_setting) refuse("spatial axis {} has {} cells, and the limit is 2^40", axis, n);
    int64_t &before = windows.before[axis], &count = windows.size[axis];
    if (padding.rule != Padding::given) {
      count = (n + step - 1) / step;
      const int64_t total =
          padding.rule == Padding::causal ? reach - 1 : std::max<int64_t>(0, (count - 1) * step + reach - n);
      before = padding.rule == Padding::causal ? total : (total + (padding.rule == Padding::same ? 0 : 1)) / 2;
      after[axis] = total - before;
      continue;
    }
    const int64_t room = n + before + after[axis] - reach + (ceil_mode ? step - 1 : 0);
    if (room < 0) {
      refuse("the kernel {} reaches over {} cells along spatial axis {}, which has only {} with its padding", kernel,
             reach, axis, n + before + after[axis]);
    }
    count = room / step + 1;
    if (ceil_mode && (count - 1) * step >= n + before) --count;
  }
}

void check_windows(const WindowParams& p, const Shape& x) {
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > 3) refuse("an array of {} must have 1 to 3 spatial axes", x);
  const auto check = [&](std::string_view field, const Ints& setting, int64_t least) {
    if (per_axis(field, setting, axes, least) != setting) refuse("{} is {}, for {} spatial axes", field, setting, axes);
  };
  check("stride", p.stride, 1);
  check("dilation", p.dilation, 1);
  check("before", p.before, -largest_setting);
  check("size", p.size, 0);
  for (int axis = 0; axis < axes; ++axis) {
    // No coordinate may overflow.
    if (std::max(p.size[axis], x[axis + 2]) > (int64_t{1} << 60) / std::max(p.stride[axis], p.dilation[axis]))
      refuse("stride {} and dilation {} are too large for {}", p.stride, p.dilation, x);
  }
}

}  // namespace ndtape::detail::ops
