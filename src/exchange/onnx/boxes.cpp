// Ops on boxes in an image.

#include <algorithm>
#include <cmath>

#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/resampling.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// The two cells around each sample of each of a region's bins along one axis.
ops::Taps region_taps(double start, double length, int64_t bins, int64_t ratio, int64_t cells) {
  const double bin = length / static_cast<double>(bins), last = static_cast<double>(cells - 1);
  const int64_t samples =
      ratio > 0 ? ratio : std::max<int64_t>(convert<int64_t>(std::ceil(static_cast<float>(bin))), 0);
  ops::Taps taps(bins, 2 * bounded("the number of samples", samples));
  for (int64_t i = 0; i < bins; ++i) {
    for (int64_t j = 0; j < samples; ++j) {
      const double at =
          start + bin * (static_cast<double>(i) + (static_cast<double>(j) + 0.5) / static_cast<double>(samples));
      const bool inside = at >= -1 && at <= last + 1;
      const double within = inside ? std::max(0.0, std::min(at, last)) : 0, share = within - std::floor(within);
      taps.set(i, 2 * j, static_cast<int64_t>(within), inside ? 1 - share : 0);
      taps.set(i, 2 * j + 1, std::min(static_cast<int64_t>(within) + 1, cells - 1), share);
    }
  }
  return taps;
}

Arrays map_roi_align(SourceNode& n) {
  const bool centred = n.attrs.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"},
                                      n.version < 16 ? "output_half_pixel" : "half_pixel") == 0;
  const bool averages = n.attrs.choice("mode", {"avg", "max"}, "avg") == 0;
  const int64_t height = bounded("output_height", n.attrs.integer("output_height", 1), 1);
  const int64_t width = bounded("output_width", n.attrs.integer("output_width", 1), 1);
  const int64_t ratio = n.attrs.integer("sampling_ratio", 0);
  const double scale = n.attrs.real("spatial_scale", 1);
  expect_input_rank(n);
  const Shape& x = shape_of_rank(n, 0, 4);
  const std::vector<double> boxes = n.reals(1);
  const std::vector<int64_t> images = n.known(2).to_vector<int64_t>();
  if (n[1].shape() != Shape{std::ssize(images), 4}) refuse("rois of {} do not fit their indices", n[1].shape());
  const DType dtype = n[0].dtype();
  Arrays regions{zeros({0, x[1], height, width}, dtype)};
  for (std::size_t i = 0; i < images.size(); ++i) {
    const auto taps = [&](std::size_t side, int64_t bins, int64_t cells) {
      const double start = boxes[4 * i + side] * scale, length = boxes[4 * i + side + 2] * scale - start;
      return region_taps(start - (centred ? 0.5 : 0), centred ? length : std::max(length, 1.0), bins, ratio, cells);
    };
    const ops::Taps rows = taps(1, height, x[2]), columns = taps(0, width, x[3]);
    const NDArray image = n[0](images[i]);
    NDArray region;
    if (rows.width == 0 || columns.width == 0) {
      region = zeros({x[1], height, width}, dtype);
    } else if (averages) {
      region = columns.mix(rows.mix(image, 1), 2) / (rows.width * columns.width / 4);
    } else {
      const NDArray weights = (expand_dims(rows.weights, {2, 3}) * columns.weights).astype(dtype);
      region = max(take(take(image, rows.cells, 1), columns.cells, 3) * weights, {2, 4});
    }
    regions.push_back(expand_dims(region, 0));
  }
  return {concat(regions)};
}

/// The intersection over the union of two boxes of four numbers.
float overlap_of(const float* a, const float* b, bool by_centre) {
  float common = 1, area_a = 1, area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto ends = [&](const float* box) {
      const float p = box[axis], q = box[axis + 2];
      return by_centre ? std::pair(p - q / 2, p + q / 2) : std::pair(std::min(p, q), std::max(p, q));
    };
    const auto [low_a, high_a] = ends(a);
    const auto [low_b, high_b] = ends(b);
    common *= std::max(std::min(high_a, high_b) - std::max(low_a, low_b), 0.0F);
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
  }
  return common > 0 ? common / (area_a + area_b - common) : 0;
}

Arrays map_non_max_suppression(SourceNode& n) {
  const bool by_centre = n.attrs.flag("center_point_box", false);
  n.expected = {{{unknown_size, 3}, DType::int64}};
  const std::vector<float> boxes = n.known(0).to_vector<float>(), scores = n.known(1).to_vector<float>();
  const Shape& shape = shape_of_rank(n, 1, 3);
  const int64_t count = shape[2], most = n.has(2) ? n.integer(2) : 0;
  if (n[0].shape() != Shape{shape[0], count, 4}) refuse("boxes of {} do not fit scores of {}", n[0].shape(), shape);
  const double most_overlap = n.has(3) ? n.real(3) : 0, least_score = n.has(4) ? n.real(4) : -HUGE_VAL;
  std::vector<int64_t> chosen;
  for (int64_t row = 0; row * count < std::ssize(scores); ++row) {
    const float *score = scores.data() + row * count, *box = boxes.data() + row / shape[1] * count * 4;
    std::vector<int64_t> order, kept;
    for (int64_t i = 0; i < count; ++i) {
      if (score[i] > least_score) order.push_back(i);
    }
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return score[a] > score[b]; });
    for (const int64_t i : order) {
      const auto hides = [&](int64_t j) { return overlap_of(box + 4 * i, box + 4 * j, by_centre) > most_overlap; };
      if (std::ssize(kept) >= most || std::ranges::any_of(kept, hides)) continue;
      kept.push_back(i);
      chosen.insert(chosen.end(), {row / shape[1], row % shape[1], i});
    }
  }
  return {reshape(ops::index_array(chosen), {std::ssize(chosen) / 3, 3})};
}

}  // namespace

Family box_mappings() {
  return {{"NonMaxSuppression", map_non_max_suppression}, {"RoiAlign", rounded_once<map_roi_align>}};
}

}  // namespace ndtape::detail::importing::onnx
