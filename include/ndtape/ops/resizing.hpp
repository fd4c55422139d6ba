#pragma once

#include <cstdint>
#include <optional>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/resampling.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape {

struct ResizeOptions {
  /// The new spatial sizes, or else a factor for all of them, after which they are rounded down.
  PerAxis size = {};
  std::optional<double> scale = {};
  Interpolation mode = Interpolation::nearest;
  /// Whether the first and last cells' centres stay in place, and not the outer edges. It is not for `nearest`.
  bool align_corners = false;
  /// Whether input and output are [N, ..., C].
  bool channels_last = false;
};

namespace detail::ops {

struct Resize : Definition {
  static constexpr std::string_view name = "resize";
  struct Params : ResizeOptions {
    void fields(Fields& field) {
      static constexpr std::string_view modes[] = {"nearest", "linear", "cubic"};
      field("size", size.values);
      field("scale", scale);
      field.choice("mode", mode, modes);
      field("align_corners", align_corners);
      field("channels_last", channels_last);
    }
  };
  static DType compute_type(DType dtype, const Params& p) {
    return p.mode == Interpolation::nearest || is_inexact(dtype) ? dtype : DType::float64;
  }
  static Ints sizes(const SpatialLayout& x, const Params& p) {
    if (p.size.values.empty() != p.scale.has_value()) refuse("set one of size and scale");
    if (p.align_corners && p.mode == Interpolation::nearest) refuse("align_corners is not for the mode nearest");
    if (!p.scale) return per_axis("size", p.size, x.axes(), 0);
    if (!(*p.scale > 0 && *p.scale < 1e9)) refuse("scale is {}, and must be above 0 and below 1e9", *p.scale);
    Ints sizes = x.sizes;
    for (std::int64_t& size : sizes)
      size = size < 0 ? size : convert<std::int64_t>(static_cast<double>(size) * *p.scale);
    return sizes;
  }
  static Shape shape(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last);
    return x.shape(x.channels, sizes(x, p));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const SpatialLayout x(in[0].shape(), p.channels_last);
    const Ints wanted = sizes(x, p);
    NDArray y = p.mode == Interpolation::nearest ? in[0] : at_least_float32(in[0]);
    for (int axis = x.axes() - 1; axis >= 0; --axis) {
      const auto cells = static_cast<double>(x.sizes[axis]), size = static_cast<double>(wanted[axis]);
      const auto scaled = [&](double at) { return p.scale ? at / *p.scale : at * cells / size; };
      const auto position = [&](std::int64_t output) {
        const auto i = static_cast<double>(output);
        if (p.align_corners) return size > 1 ? i * (cells - 1) / (size - 1) : 0;
        return p.mode == Interpolation::nearest ? scaled(i) : scaled(i + 0.5) - 0.5;
      };
      y = resample(y, axis + (p.channels_last ? 1 : 2), wanted[axis], {p.mode, position});
    }
    return in_dtype(y, in[0].dtype());
  }
};

using ResizingOps = OpList<Resize>;

}  // namespace detail::ops

/// `x` [N, C, ...] at other spatial sizes, as PyTorch's `interpolate` gives it.
inline NDArray resize(const NDArray& x, const ResizeOptions& options) {
  return detail::apply_with<detail::ops::Resize>({options}, x);
}

}  // namespace ndtape
