#include "ndtape/ops/resizing.hpp"

#include <cmath>

#include "ops/composing.hpp"
#include "ops/resampling.hpp"
#include "ops/windows.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

double filter_at(double distance, const Resampling& how) {
  const double t = std::abs(distance), a = how.cubic_slope;
  if (how.mode == Interpolation::linear) return std::max(0.0, 1 - t);
  if (t <= 1) return ((a + 2) * t - (a + 3)) * t * t + 1;
  return t < 2 ? a * (t - 1) * (t - 2) * (t - 2) : 0;
}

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
    for (int64_t& size : sizes) size = size < 0 ? size : convert<int64_t>(static_cast<double>(size) * *p.scale);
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
      const auto position = [&](int64_t output) {
        const auto i = static_cast<double>(output);
        if (p.align_corners) return size > 1 ? i * (cells - 1) / (size - 1) : 0;
        return p.mode == Interpolation::nearest ? scaled(i) : scaled(i + 0.5) - 0.5;
      };
      y = resample(y, axis + (p.channels_last ? 1 : 2), wanted[axis], {p.mode, position});
    }
    return in_dtype(y, in[0].dtype());
  }
};

}  // namespace

NDArray Taps::mix(const NDArray& x, int axis) const {
  const int64_t outputs = cells.shape()[0];
  const NDArray factors = weights.astype(real_dtype(x.dtype()));
  const Shape trailing = Shape::filled(x.rank() - axis - 1, 1);
  // With the taps before the outputs, the sum adds whole rows.
  return sum(times(reshape(transpose(factors), joined({width, outputs}, trailing)), take(x, transpose(cells), axis)),
             axis);
}

NDArray resample(const NDArray& x, int axis, int64_t size, const Resampling& how) {
  const int64_t cells = x.shape()[axis];
  if (cells == 0 && size > 0) refuse("axis {} of {} has no cells to make {} of", axis, x.shape(), size);
  const double radius = (how.mode == Interpolation::cubic ? 2 : 1) * how.width;
  const Taps taps(size, how.mode == Interpolation::nearest ? 1 : convert<int64_t>(2 * std::ceil(radius)));
  const int64_t taps_before = (taps.width - 1) / 2;
  for (int64_t i = 0; i < size; ++i) {
    const double position = how.position(i), first = std::floor(position) - static_cast<double>(taps_before);
    const auto cell = [&](int64_t tap) { return first + static_cast<double>(tap); };
    const auto weight = [&](int64_t tap) {
      const bool dropped = how.drops_outside && (cell(tap) < 0 || cell(tap) >= static_cast<double>(cells));
      return dropped ? 0 : filter_at((cell(tap) - position) / how.width, how);
    };
    double total = 0;
    for (int64_t tap = 0; tap < taps.width; ++tap) total += weight(tap);
    for (int64_t tap = 0; tap < taps.width; ++tap)
      taps.set(i, tap, std::clamp<int64_t>(convert<int64_t>(cell(tap)), 0, cells - 1), weight(tap) / total);
  }
  return how.mode == Interpolation::nearest ? take(x, flatten(taps.cells), axis) : taps.mix(x, axis);
}

}  // namespace detail::ops

void detail::add_resizing_ops(OpTable& table) { add_family(table, OpList<ops::Resize>{}); }

NDArray resize(const NDArray& x, const ResizeOptions& options) {
  return detail::apply_with<detail::ops::Resize>({options}, x);
}

}  // namespace ndtape
