// Resizing, colours and boxes.

#include <cmath>
#include <limits>
#include <queue>

#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/resampling.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

/// Waits for the run, and gives the new height and width.
Ints new_size(Node& node, DType dtype) {
  const NDArray& x = node[0];
  Shape size = shape_in(node, 1);
  const Shape from = x.rank() == 4 ? x.shape() : of_rank(4);
  if (!shapes_agree(size, of_rank(2))) refuse("the size needs two entries");
  wait_for_run(node, {{size.rank() == 2 ? Shape{from[0], size[0], size[1], from[3]} : of_rank(4), dtype}});
  require_rank(x, 4, 4);
  return size;
}

/// TensorFlow works out positions in float32, which decides where they are rounded to.
float cells_per_output(int64_t cells, int64_t size, bool aligns_corners) {
  const int64_t ends = aligns_corners && size > 1 ? 1 : 0;
  return static_cast<float>(cells - ends) / static_cast<float>(size - ends);
}

template <Interpolation Mode> Arrays resized(Node& node) {
  const bool aligns = node.attrs.flag("align_corners", false), centres = node.attrs.flag("half_pixel_centers", false);
  const DType dtype = Mode == Interpolation::nearest ? node[0].dtype() : DType::float32;
  const Ints size = new_size(node, dtype);
  NDArray x = in_dtype(node[0], dtype);
  for (int axis = 2; axis >= 1; --axis) {
    const float scale = cells_per_output(x.shape()[axis], size[axis - 1], aligns);
    const auto position = [&](int64_t output) -> double {
      const float at = (static_cast<float>(output) + (centres ? 0.5F : 0.0F)) * scale;
      if (Mode == Interpolation::nearest) return aligns ? std::round(at) : at;
      const double exact = centres ? at - 0.5F : at;
      // Its cubic comes from a table of 1,024 steps.
      return Mode == Interpolation::cubic ? std::nearbyint(exact * 1024) / 1024 : exact;
    };
    x = ops::resample(x, axis, size[axis - 1],
                      {Mode, position, centres ? -0.5 : -0.75, centres && Mode == Interpolation::cubic});
  }
  return {x};
}

Arrays resized_by_area(Node& node) {
  const bool aligns = node.attrs.flag("align_corners", false);
  const Ints size = new_size(node, DType::float32);
  NDArray x = in_dtype(node[0], DType::float32);
  for (int axis = 2; axis >= 1; --axis) {
    const int64_t cells = x.shape()[axis], outputs = size[axis - 1];
    if (cells == 0 || outputs == 0) refuse("an image cannot have a size of 0");
    const double scale = cells_per_output(cells, outputs, aligns);
    const ops::Taps taps(outputs, static_cast<int64_t>(std::ceil(scale)) + 1);
    for (int64_t i = 0; i < outputs; ++i) {
      const double begin = static_cast<double>(i) * scale;
      for (int64_t tap = 0; tap < taps.width; ++tap) {
        const double cell = std::floor(begin) + static_cast<double>(tap);
        const double overlap = std::max(0.0, std::min(cell + 1, begin + scale) - std::max(cell, begin));
        taps.set(i, tap, std::min(static_cast<int64_t>(cell), cells - 1), overlap / scale);
      }
    }
    x = taps.mix(x, axis);
  }
  return {x};
}

Arrays crop_and_resize(Node& node) {
  const bool is_nearest = node.attrs.choice("method", {"bilinear", "nearest"}, "bilinear") == 1;
  const double outside = node.attrs.real("extrapolation_value", 0);
  wait_for_run(node, {{of_rank(4), DType::float32}});
  const NDArray image = in_dtype(node[0], DType::float32), &boxes = node[1];
  const Ints size = ops::checked_shape(node.ints(3));
  require_rank(image, 4, 4);
  if (size.rank() != 2 || boxes.shape() != Shape{node[2].size(), 4})
    refuse("it needs four numbers and an image for each box, and two sizes");
  // Positions as [boxes, rows, 1] and [boxes, 1, columns].
  NDArray at[2], inside = scalar(true);
  for (int i = 0; i < 2; ++i) {
    const int64_t last = image.shape()[i + 1] - 1;
    const NDArray low = narrow(boxes, 1, i, 1), high = narrow(boxes, 1, i + 2, 1);
    const NDArray places =
        size[i] == 1 ? 0.5 * (low + high) * last : low * last + arange(size[i]) * ((high - low) * last / (size[i] - 1));
    const NDArray fits = expand_dims((places >= 0) & (places <= last), 2 - i);
    at[i] = where(fits, expand_dims(places, 2 - i), 0);
    inside = inside & fits;
  }
  const auto read = [&](const NDArray& row, const NDArray& column) {
    const NDArray indices[] = {reshape(node[2], {node[2].size(), 1, 1}), row.astype(DType::int64),
                               column.astype(DType::int64)};
    return ops::take_at(image, indices, {.wrap = false});
  };
  const auto between = [&](int i, FunctionRef<NDArray(const NDArray&)> value) {
    if (is_nearest) return value(floor(at[i] + 0.5));
    const NDArray first = value(floor(at[i]));
    return first + (value(ceil(at[i])) - first) * expand_dims(at[i] - floor(at[i]), 3);
  };
  const NDArray crops = between(
      0, [&](const NDArray& row) { return between(1, [&](const NDArray& column) { return read(row, column); }); });
  return {where(expand_dims(inside, 3), crops, outside)};
}

using Channels = std::array<NDArray, 3>;

Channels channels_of(Node& node) {
  const NDArray& x = node[0];
  expect(node, {x});
  if (Node::size(x, -1) != 3) refuse("the last axis of {} must have 3 channels", x.shape());
  return {x(ellipsis, 0), x(ellipsis, 1), x(ellipsis, 2)};
}

Arrays image_of(const Channels& channels) { return {stack({channels.begin(), channels.end()}, -1)}; }

Channels to_hsv(const Channels& rgb) {
  const auto& [r, g, b] = rgb;
  const NDArray value = maximum(maximum(r, g), b), spread = value - minimum(minimum(r, g), b);
  const NDArray sixths =
      where(r == value, (g - b) / spread, where(g == value, (b - r) / spread + 2, (r - g) / spread + 4));
  const NDArray hue = where(spread > 0, sixths / 6, 0);
  return {where(hue < 0, hue + 1, hue), where(value > 0, spread / value, 0), value};
}

/// How much of each of red, green and blue a hue has, from 0 to 1.
Channels shares_of(const NDArray& hue) {
  const NDArray sixths = hue * 6;
  return {clip(abs(sixths - 3) - 1, 0, 1), clip(2 - abs(sixths - 2), 0, 1), clip(2 - abs(sixths - 4), 0, 1)};
}

Channels to_rgb(const Channels& hsv) {
  Channels rgb = shares_of(hsv[0]);
  for (NDArray& channel : rgb) channel = (1 - hsv[1] + hsv[1] * channel) * hsv[2];
  return rgb;
}

template <Channels (*F)(const Channels&)> Arrays converted(Node& node) { return image_of(F(channels_of(node))); }

/// The least and the largest channel keep their values, also where those are negative.
Arrays adjust_hue(Node& node) {
  const Channels rgb = channels_of(node), hsv = to_hsv(rgb);
  const NDArray least = minimum(minimum(rgb[0], rgb[1]), rgb[2]);
  Channels result = shares_of((hsv[0] + in_dtype(node[1], least.dtype())) % 1);
  for (NDArray& channel : result) channel = least + (hsv[2] - least) * channel;
  return image_of(result);
}

Arrays adjust_saturation(Node& node) {
  Channels hsv = to_hsv(channels_of(node));
  hsv[1] = clip(hsv[1] * in_dtype(node[1], node[0].dtype()), 0, 1);
  return image_of(to_rgb(hsv));
}

Arrays adjust_contrast(Node& node) {
  const NDArray centre = mean(node[0], {-3, -2}, {.keepdims = true});
  return {(node[0] - centre) * in_dtype(node[1], centre.dtype()) + centre};
}

/// Intersection over union. A box is any two opposite corners.
float overlap(const float* a, const float* b) {
  float area_a = 1, area_b = 1, shared = 1;
  for (int i = 0; i < 2; ++i) {
    const auto [a_low, a_high] = std::minmax(a[i], a[i + 2]);
    const auto [b_low, b_high] = std::minmax(b[i], b[i + 2]);
    area_a *= a_high - a_low;
    area_b *= b_high - b_low;
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  }
  return area_a <= 0 || area_b <= 0 ? 0 : shared / (area_a + area_b - shared);
}

struct Suppression {
  struct Candidate {
    float score;
    int64_t box;
    /// How many of the chosen boxes have lowered its score already, and by what factor.
    std::size_t compared = 0;
    float factor = 1;
    bool operator<(const Candidate& other) const {
      return score != other.score ? score < other.score : box > other.box;
    }
  };

  std::vector<Candidate> choose(const std::vector<float>& boxes, const std::vector<float>& scores) const {
    std::priority_queue<Candidate> waiting;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (scores[i] > least_score) waiting.push({scores[i], i});
    }
    std::vector<Candidate> chosen;
    while (std::ssize(chosen) < most && !waiting.empty()) {
      Candidate next = waiting.top();
      waiting.pop();
      const float before = next.score;
      bool is_dropped = false;
      for (; next.compared < chosen.size() && !is_dropped; ++next.compared) {
        const float shared = overlap(&boxes[4 * next.box], &boxes[4 * chosen[next.compared].box]);
        const float weight = sigma > 0 ? std::exp(-0.5F * shared * shared / sigma) : 1;
        is_dropped = sigma <= 0 && shared > most_overlap;
        next.factor *= weight;
        next.score *= weight;
      }
      if (!is_dropped && next.score == before) {
        chosen.push_back(next);
      } else if (!is_dropped && next.score > least_score) {
        waiting.push(next);
      }
    }
    return chosen;
  }

  int64_t most;
  float most_overlap, least_score, sigma;
};

Arrays suppress(Node& node) {
  const double fixed_overlap = node.attrs.real("iou_threshold", 0.5);
  const bool pads = node.attrs.flag("pad_to_max_output_size", false);
  const bool has_scores = node.op_type.ends_with("V5"), has_count = has_scores || node.op_type.ends_with("V4");
  std::vector<ArraySpec> outputs{{of_rank(1), DType::int32}};
  if (has_scores) outputs.emplace_back(of_rank(1), node[1].dtype());
  if (has_count) outputs.emplace_back(Shape(), DType::int32);
  wait_for_run(node, outputs);
  if (node[1].rank() != 1 || node[0].shape() != Shape{node[1].size(), 4})
    refuse("it needs four numbers and a score for each box");
  const auto setting = [&](int input, double fallback) {
    return static_cast<float>(node.has(input) ? node.real(input) : fallback);
  };
  const Suppression how{node.small(2), setting(3, fixed_overlap), setting(4, -std::numeric_limits<double>::infinity()),
                        setting(5, 0)};
  std::vector<int64_t> boxes;
  std::vector<float> factors;
  for (const Suppression::Candidate& box : how.choose(node[0].to_vector<float>(), node[1].to_vector<float>())) {
    boxes.push_back(box.box);
    factors.push_back(box.factor);
  }
  const auto padded = [&](const NDArray& x) { return pads ? concat({x, zeros({how.most - x.size()}, x.dtype())}) : x; };
  Arrays results{padded(ops::index_array(boxes).astype(DType::int32))};
  if (has_scores)
    results.push_back(padded(in_dtype(pick(node[1], ops::index_array(boxes)) * array(factors), node[1].dtype())));
  results.push_back(scalar(std::ssize(boxes), DType::int32));
  return results;
}

constexpr Entry image_entries[] = {
    {"ResizeNearestNeighbor", resized<Interpolation::nearest>},
    {"ResizeBilinear", resized<Interpolation::linear>},
    {"ResizeBicubic", resized<Interpolation::cubic>},
    {"ResizeArea", resized_by_area},
    {"CropAndResize", crop_and_resize},
    {"RGBToHSV", rounded_once<converted<to_hsv>>},
    {"HSVToRGB", rounded_once<converted<to_rgb>>},
    {"AdjustHue", rounded_once<adjust_hue>},
    {"AdjustSaturation", rounded_once<adjust_saturation>},
    {"AdjustContrastv2", rounded_once<adjust_contrast>},
    {"NonMaxSuppression", suppress},
    {"NonMaxSuppressionV2", suppress},
    {"NonMaxSuppressionV3", suppress},
    {"NonMaxSuppressionV4", suppress},
    {"NonMaxSuppressionV5", suppress},
};

}  // namespace

Entries image_mappings() { return image_entries; }

}  // namespace ndtape::detail::importing::tensorflow
