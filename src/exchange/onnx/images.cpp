// Resizing, and sampling between cells.

#include <algorithm>
#include <cmath>

#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/resampling.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

enum class Coordinates : std::uint8_t { half_pixel, symmetric, pytorch, corners, asymmetric, tf_nearest, crop };

struct AxisResize {
  /// Where an output lies among the old cells.
  double position(Coordinates how, int64_t output) const {
    const auto i = static_cast<double>(output), whole = static_cast<double>(size);
    const double centred = (i + 0.5) * cells / length - 0.5;
    switch (how) {
      case Coordinates::symmetric:
        return cells / 2 * (1 - whole / length) + centred;
      case Coordinates::pytorch:
        return size > 1 ? centred : 0;
      case Coordinates::corners:
        return size > 1 ? i * (cells - 1) / (whole - 1) : 0;
      case Coordinates::asymmetric:
        return i * cells / length;
      case Coordinates::tf_nearest:
        return centred + 0.5;
      case Coordinates::crop:
        return (cells - 1) * (size > 1 ? start + i * (end - start) / (whole - 1) : (start + end) / 2);
      default:
        return centred;
    }
  }

  int axis;
  double cells;
  /// The new size before and after rounding.
  double length;
  int64_t size;
  double start = 0, end = 1;
};

bool has_entries(const SourceNode& n, int input) { return n.has(input) && n.known(input).size() > 0; }

/// The axes that change.
std::vector<AxisResize> resized_axes(SourceNode& n, bool crops) {
  Ints axes = ints_attribute(n, "axes");
  const int policy = n.attrs.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}, "stretch");
  const std::vector<float> listed = n.attrs.reals("scales");
  const int scales_input = n.version < 11 ? 1 : 2;
  const bool by_sizes = has_entries(n, 3);
  const std::vector<double> given = by_sizes         ? n.reals(3)
                                    : listed.empty() ? n.reals(scales_input)
                                                     : std::vector<double>(listed.begin(), listed.end());
  const std::vector<double> roi = crops && has_entries(n, 1) ? n.reals(1) : std::vector<double>();
  if (axes.empty()) axes = axes_from(0, SourceNode::rank(n[0]));
  if (given.size() != axes.size() || (!roi.empty() && roi.size() != 2 * axes.size()))
    refuse("the scales, sizes or roi are not for {} axes", axes.size());
  const auto cells = [&](int i) { return static_cast<double>(SourceNode::size(n[0], axes[i])); };
  double common = 0;
  for (int i = 0; by_sizes && policy != 0 && i < axes.rank(); ++i) {
    const double scale = given[i] / cells(i);
    if (i == 0 || (scale < common) == (policy == 1)) common = scale;
  }
  std::vector<AxisResize> resized;
  for (int i = 0; i < axes.rank(); ++i) {
    const bool is_whole = roi.empty() || (roi[i] == 0 && roi[axes.rank() + i] == 1);
    if (is_whole && !by_sizes && given[i] == 1) continue;
    // Scales are float32, and a product that is whole at that precision counts as whole.
    const double length = !by_sizes     ? static_cast<float>(given[i] * cells(i))
                          : policy != 0 ? common * cells(i)
                                        : given[i];
    if (!(length >= 0 && length <= 0x1p30)) refuse("axis {} cannot have {} cells", axes[i], length);
    if (is_whole && length == cells(i)) continue;
    const auto size = static_cast<int64_t>(by_sizes ? std::round(length) : length);
    AxisResize& next = resized.emplace_back(AxisResize{normalize_axis(axes[i], n[0].rank()), cells(i), length, size});
    if (!is_whole) std::tie(next.start, next.end) = std::pair(roi[i], roi[axes.rank() + i]);
  }
  return resized;
}

double nearest_cell(double position, int rounding) {
  const double at = static_cast<float>(position);
  if (rounding < 2) return rounding == 0 ? std::ceil(at - 0.5) : std::floor(at + 0.5);
  return rounding == 2 ? std::floor(at) : std::ceil(at);
}

Arrays map_resize(SourceNode& n) {
  const auto mode = static_cast<Interpolation>(n.attrs.choice("mode", {"nearest", "linear", "cubic"}, "nearest"));
  const auto how = static_cast<Coordinates>(
      n.attrs.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                      "tf_half_pixel_for_nn", "tf_crop_and_resize"},
                     n.version < 11 ? "asymmetric" : "half_pixel"));
  const int rounding = n.attrs.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"},
                                      "round_prefer_floor");
  const double slope = n.attrs.real("cubic_coeff_a", -0.75), outside = n.attrs.real("extrapolation_value", 0);
  const bool drops = n.attrs.flag("exclude_outside", false), antialias = n.attrs.flag("antialias", false);
  expect_input_rank(n);
  const DType dtype = n[0].dtype();
  const bool rounds = mode != Interpolation::nearest && !is_inexact(dtype);
  NDArray y = rounds ? n[0].astype(DType::float64) : n[0], beyond;
  for (const AxisResize& axis : resized_axes(n, how == Coordinates::crop)) {
    const bool shrinks = axis.length < axis.cells;
    const auto position = [&](int64_t i) {
      const double at = axis.position(how, i);
      return mode == Interpolation::nearest ? nearest_cell(at, n.version >= 11 ? rounding : shrinks ? 3 : 2) : at;
    };
    const double width = antialias && shrinks && axis.size > 0 ? axis.cells / axis.length : 1;
    y = ops::resample(y, axis.axis, axis.size, {mode, position, slope, drops, width});
    if (how != Coordinates::crop) continue;
    std::vector<double> places;
    for (int64_t i = 0; i < axis.size; ++i) places.push_back(static_cast<float>(axis.position(how, i)));
    const NDArray at = along(array(places), axis.axis, y.rank()), past = (at < 0) | (at > axis.cells - 1);
    beyond = beyond.defined() ? beyond | past : past;
  }
  if (beyond.defined()) y = where(beyond, full({}, outside).astype(y.dtype()), y);
  return {rounds ? round(y).astype(dtype) : y};
}

enum class Beyond : std::uint8_t { zeros, border, reflection, corner_reflection };

/// One of the cells that go into each sample, its share, and unless that is always so, whether it lies in the image.
struct Tap {
  NDArray cell, weight, inside = {};
};

std::vector<Tap> taps_along(const NDArray& at, int64_t size, Interpolation mode, Beyond beyond) {
  const NDArray below = mode == Interpolation::nearest ? round(at) : floor(at), t = at - below;
  const auto inner = [](const NDArray& d) { return (1.25 * d - 2.25) * d * d + 1; };
  const auto outer = [](const NDArray& d) { return -0.75 * (d - 1) * square(d - 2); };
  std::vector<Tap> taps;
  if (mode == Interpolation::nearest) taps = {{below, ones_like(at)}};
  if (mode == Interpolation::linear) taps = {{below, 1 - t}, {below + 1, t}};
  if (mode == Interpolation::cubic)
    taps = {{below - 1, outer(t + 1)}, {below, inner(t)}, {below + 1, inner(1 - t)}, {below + 2, outer(2 - t)}};
  for (Tap& tap : taps) {
    NDArray cell = tap.cell.astype(DType::int64);
    if (beyond == Beyond::zeros) tap.inside = (cell >= 0) & (cell < size);
    if (beyond >= Beyond::reflection && size > 1) {
      const int64_t shared = beyond == Beyond::corner_reflection ? 1 : 0, period = 2 * (size - shared);
      cell = cell % period;
      cell = where(cell < size, cell, period - 1 + shared - cell);
    }
    tap.cell = clip(cell, 0, size - 1);
  }
  return taps;
}

/// From `x` [N, C, sizes...], the samples [N, C, P] at the points that have these coordinates [N, P].
NDArray sampled(const NDArray& x, const Arrays& coordinates, Interpolation mode, Beyond beyond) {
  const Shape& shape = x.shape();
  // The number of taps grows as a power of this.
  if (shape.rank() > 7) unsupported("more than five spatial axes");
  std::vector<Tap> taps = taps_along(coordinates[0], shape[2], mode, beyond);
  for (int axis = 3; axis < shape.rank(); ++axis) {
    std::vector<Tap> crossed;
    for (const Tap& next : taps_along(coordinates[axis - 2], shape[axis], mode, beyond)) {
      for (const Tap& tap : taps) {
        crossed.push_back({tap.cell * shape[axis] + next.cell, tap.weight * next.weight,
                           tap.inside.defined() ? tap.inside & next.inside : NDArray()});
      }
    }
    taps = std::move(crossed);
  }
  const NDArray cells = reshape(x, {shape[0], shape[1], element_count(sub_shape(shape, 2, shape.rank()))});
  NDArray y;
  for (const Tap& tap : taps) {
    NDArray term = take_along_axis(cells, expand_dims(tap.cell, 1), 2);
    if (tap.inside.defined()) term = where(expand_dims(tap.inside, 1), term, false);
    if (mode != Interpolation::nearest)
      term = (is_inexact(x.dtype()) ? term : term.astype(DType::float64)) * expand_dims(tap.weight, 1);
    y = y.defined() ? y + term : term;
  }
  return in_dtype(y, x.dtype());
}

Arrays map_grid_sample(SourceNode& n) {
  const auto mode = static_cast<Interpolation>(
      (n.attrs.choice("mode", {"nearest", "linear", "bilinear", "cubic", "bicubic"}, "linear") + 1) / 2);
  auto beyond = static_cast<Beyond>(n.attrs.choice("padding_mode", {"zeros", "border", "reflection"}, "zeros"));
  const bool corners = n.attrs.flag("align_corners", false);
  if (corners && beyond == Beyond::reflection) beyond = Beyond::corner_reflection;
  expect_input_rank(n);
  const Shape &x = SourceNode::shape(n[0]), &grid = shape_of_rank(n, 1, x.rank());
  const int axes = x.rank() - 2;
  if (axes < 1 || grid[-1] != axes) refuse("a grid of {} does not fit an input of {}", grid, x);
  const Shape points = sub_shape(grid, 1, axes + 1);
  const NDArray flat = reshape(n[1], {x[0], element_count(points), axes});
  Arrays coordinates;
  for (int axis = 0; axis < axes; ++axis) {
    const NDArray at = flat(ellipsis, axes - 1 - axis) + 1;
    coordinates.push_back(corners ? at / 2 * (x[axis + 2] - 1) : (at * x[axis + 2] - 1) / 2);
  }
  return {reshape(sampled(n[0], coordinates, mode, beyond), joined({x[0], x[1]}, points))};
}

Arrays map_affine_grid(SourceNode& n) {
  const bool corners = n.attrs.flag("align_corners", false);
  const Ints size = n.ints(1);
  const int axes = size.rank() - 2;
  if (axes < 1) refuse("the size {} has no spatial axis", size);
  const Shape points = sub_shape(size, 2, size.rank());
  Arrays columns;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const int64_t count = bounded("a size", points[axis]);
    const NDArray at = corners ? linspace(-1, 1, count) : (2 * arange(count) + 1) / count - 1;
    columns.push_back(broadcast_to(along(at.astype(n[0].dtype()), axis, axes), points));
  }
  columns.push_back(ones(points, n[0].dtype()));
  const NDArray grid = matmul(reshape(stack(columns, -1), {-1, axes + 1}), swapaxes(n[0], 1, 2));
  return {reshape(grid, joined(joined({size[0]}, points), {axes}))};
}

/// The attributes that place a kernel's windows, with their defaults.
class WindowPlaces {
 public:
  explicit WindowPlaces(SourceNode& n)
      : strides_(ints_attribute(n, "strides")),
        dilations_(ints_attribute(n, "dilations")),
        pads_(ints_attribute(n, "pads")) {}

  /// For each axis, the coordinate [kernel's cells, windows] in an image of these sizes. It may lie in the padding.
  Arrays coordinates(const Ints& image, const Ints& kernel) const {
    const int axes = image.rank();
    const auto at = [](const Ints& list, int i, int64_t least) {
      return list.empty() ? least : bounded("a stride, dilation or pad", list[i], least);
    };
    Arrays places;
    Shape windows;
    for (int i = 0; i < axes; ++i) {
      const int64_t stride = at(strides_, i, 1), dilation = at(dilations_, i, 1), before = at(pads_, i, 0);
      const int64_t room = bounded("a size", image[i]) + before + at(pads_, axes + i, 0) -
                           (bounded("the kernel", kernel[i], 1) - 1) * dilation - 1;
      if (room < 0) refuse("the kernel {} does not fit an image of {}", kernel, image);
      windows.push_back(room / stride + 1);
      places.push_back(along(arange(kernel[i]) * dilation, i, 2 * axes) +
                       along(arange(windows[i]) * stride - before, axes + i, 2 * axes));
    }
    for (NDArray& place : places)
      place = reshape(broadcast_to(place, joined(kernel, windows)), {element_count(kernel), element_count(windows)});
    return places;
  }

 private:
  Ints strides_, dilations_, pads_;
};

Arrays map_col2im(SourceNode& n) {
  const WindowPlaces windows(n);
  const Ints image = n.ints(1), kernel = n.ints(2);
  if (image.empty() || image.rank() != kernel.rank()) refuse("blocks of {} do not fit an image of {}", kernel, image);
  const Shape& x = shape_of_rank(n, 0, 3);
  const Arrays places = windows.coordinates(image, kernel);
  const int64_t cells = element_count(image), block = element_count(kernel), channels = x[1] / block;
  NDArray cell = full({}, int64_t{0}), inside = full({}, true);
  for (int i = 0; i < image.rank(); ++i) {
    cell = cell * image[i] + places[i];
    inside = inside & (places[i] >= 0) & (places[i] < image[i]);
  }
  // One more cell takes what falls into the padding.
  const NDArray sums = scatter_add(zeros({x[0], channels, cells + 1}, n[0].dtype()), where(inside, cell, cells),
                                   reshape(n[0], joined({x[0], channels}, cell.shape())), 2);
  return {reshape(sums(ellipsis, range(0, cells)), joined({x[0], channels}, image))};
}

Arrays map_deform_conv(SourceNode& n) {
  const WindowPlaces windows(n);
  const int64_t groups = bounded("group", n.attrs.integer("group", 1), 1);
  const int64_t shifts = bounded("offset_group", n.attrs.integer("offset_group", 1), 1);
  n.attrs.ignore({"kernel_shape"});
  expect_input_rank(n);
  const Shape &x = SourceNode::shape(n[0]), &weight = shape_of_rank(n, 1, x.rank());
  const int rank = x.rank(), axes = rank - 2;
  if (axes < 1) refuse("an input of {} has no spatial axis", x);
  const Shape image = sub_shape(x, 2, rank), result = sub_shape(shape_of_rank(n, 2, rank), 2, rank);
  Arrays places = windows.coordinates(image, sub_shape(weight, 2, rank));
  const int64_t block = places[0].shape()[0], points = places[0].shape()[1], planes = element_count({x[0], shifts});
  const NDArray offsets = reshape(n[2], {planes, block, axes, points});
  for (int i = 0; i < axes; ++i) places[i] = reshape(offsets(all(), all(), i) + places[i], {planes, block * points});
  NDArray columns =
      sampled(reshape(n[0], joined({planes, x[1] / shifts}, image)), places, Interpolation::linear, Beyond::zeros);
  if (n.has(4)) columns = columns * reshape(n[4], {planes, 1, block * points});
  const NDArray products = matmul(reshape(n[1], {groups, weight[0] / groups, -1}),
                                  reshape(columns, {x[0], groups, weight[1] * block, points}));
  const NDArray y = reshape(products, joined({x[0], weight[0]}, result));
  return {n.has(3) ? y + along(n[3], 1, rank) : y};
}

}  // namespace

Family image_mappings() {
  return {
      {"AffineGrid", rounded_once<map_affine_grid>}, {"Col2Im", rounded_once<map_col2im>},
      {"DeformConv", rounded_once<map_deform_conv>}, {"GridSample", rounded_once<map_grid_sample>},
      {"Resize", rounded_once<map_resize>},          {"Upsample", rounded_once<map_resize>},
  };
}

}  // namespace ndtape::detail::importing::onnx
