// The ops that make, rearrange and index arrays.

#include <algorithm>
#include <map>
#include <numeric>

#include "exchange/builder.hpp"
#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/scatter.hpp"
#include "ndtape/ops/sorting.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// The number of entries of a list that is an input, or -1.
int64_t length_of(const SourceNode& n, int input) { return n[input].rank() < 0 ? -1 : n[input].size(); }

Scalar scalar_input(const SourceNode& n, int input) {
  if (n[input].dtype() == DType::uint64) return n.known(input).item<std::uint64_t>();
  return is_inexact(n[input].dtype()) ? Scalar(n.real(input)) : Scalar(n.integer(input));
}

/// The axes that a setting lists, counted from the front; by default the first `count`.
Ints listed_axes(Ints axes, int count, int rank) {
  if (axes.empty()) axes = axes_from(0, count);
  if (axes.rank() != count) refuse("there are {} axes for {} entries", axes.rank(), count);
  [[maybe_unused]] const AxisSet each_once(axes, rank);
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes;
}

Arrays map_shape(SourceNode& n) {
  const int64_t start = n.attrs.integer("start", 0), end = n.attrs.integer("end", max_rank);
  if (n[0].rank() >= 0 && is_concrete(chosen_sizes(n))) return {ints_array(chosen_sizes(n))};
  return {start == 0 && end == max_rank ? shape_of(n[0]) : shape_of(n[0])(range(start, end))};
}

Arrays map_reshape(SourceNode& n) {
  const bool copies = !n.attrs.flag("allowzero", false);
  n.expected = {{ranked(length_of(n, 1)), n[0].dtype()}};
  Shape shape = n.ints(1);
  for (int axis = 0; axis < shape.rank(); ++axis) n.expected[0].shape[axis] = shape[axis] > 0 ? shape[axis] : -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (copies && shape[axis] == 0) shape[axis] = SourceNode::size(n[0], axis);
  }
  return {reshape(n[0], shape)};
}

Arrays map_flatten(SourceNode& n) {
  const int given = n.attrs.small("axis", 1);
  n.expected = {{ranked(2), n[0].dtype()}};
  const int rank = SourceNode::rank(n[0]), axis = given == rank ? rank : normalize_axis(given, rank);
  const int64_t rows = element_count(sub_shape(n[0].shape(), 0, axis));
  const int64_t columns = element_count(sub_shape(n[0].shape(), axis, rank));
  if (rows <= 0 && columns <= 0) SourceNode::shape(n[0]);
  return {reshape(n[0], {rows, columns})};
}

Arrays map_squeeze(SourceNode& n) {
  const Ints axes = ints_setting(n, "axes", 1);
  return {axes.empty() ? squeeze(n[0]) : squeeze(n[0], axes)};
}

Arrays map_expand(SourceNode& n) {
  const bool has_rank = n[0].rank() >= 0 && length_of(n, 1) >= 0;
  n.expected = {{ranked(has_rank ? std::max<int64_t>(n[0].rank(), length_of(n, 1)) : -1), n[0].dtype()}};
  const Shape shape = n.ints(1);
  return {broadcast_to(n[0], broadcast_shapes(SourceNode::shape(n[0]), ops::checked_shape(shape)))};
}

Arrays map_constant_of_shape(SourceNode& n) {
  n.expected = {{ranked(length_of(n, 0)), n[1].dtype()}};
  const Shape shape = n.ints(0);
  return {broadcast_to(reshape(n[1], {}), shape)};
}

Arrays map_range(SourceNode& n) {
  const DType dtype = n[0].dtype(), stash = dtype_attribute(n, "stash_type", DType::float32);
  n.expected = {{ranked(1), dtype}};
  return {in_dtype(arange(scalar_input(n, 0), scalar_input(n, 1), scalar_input(n, 2), is_half(dtype) ? stash : dtype),
                   dtype)};
}

Arrays map_eye_like(SourceNode& n) {
  const DType dtype = dtype_attribute(n, "dtype", n[0].dtype());
  const int64_t offset = n.attrs.integer("k", 0);
  return {triu(tril(ones_like(n[0], dtype), offset), offset)};
}

Arrays map_slice(SourceNode& n) {
  for (const char* name : {"starts", "ends", "axes"}) ints_attribute(n, name);
  expect_input_rank(n);
  const Ints starts = ints_setting(n, "starts", 1), ends = ints_setting(n, "ends", 2);
  const Ints steps = n.has(4) ? n.ints(4) : Ints::filled(starts.rank(), 1);
  const int rank = SourceNode::rank(n[0]);
  const Ints axes = listed_axes(ints_setting(n, "axes", 3), starts.rank(), rank);
  if (ends.rank() != starts.rank() || steps.rank() != starts.rank())
    refuse("starts {}, ends {} and steps {} differ in length", starts, ends, steps);
  std::vector<Index> indices(static_cast<std::size_t>(rank), all());
  for (int i = 0; i < starts.rank(); ++i) {
    // Unlike NumPy, ONNX starts a backward slice at the first element if it is told to start before that.
    const bool may_overrun = steps[i] < 0 && starts[i] < -1;
    const int64_t start = may_overrun ? std::max(starts[i], -SourceNode::size(n[0], axes[i])) : starts[i];
    indices[axes[i]] = range(start, ends[i], steps[i]);
  }
  return {index_view(n[0], indices)};
}

Arrays map_split(SourceNode& n) {
  const int axis = n.attrs.small("axis", 0);
  std::vector<int64_t> sizes = n.attrs.integers("split", {});
  if (n.attrs.integer("num_outputs", n.outputs) != n.outputs) refuse("num_outputs is not its number of outputs");
  const Shape part = n[0].rank() < 0 ? n[0].shape() : ops::with_size(n[0].shape(), axis, unknown_size);
  n.expected.assign(static_cast<std::size_t>(n.outputs), {part, n[0].dtype()});
  if (n.has(1)) sizes = n.known(1).to_vector<int64_t>();
  const int64_t whole = SourceNode::size(n[0], axis), each = (whole + n.outputs - 1) / n.outputs;
  if (!sizes.empty() && std::ssize(sizes) != n.outputs) refuse("it has {} sizes for {} parts", sizes.size(), n.outputs);
  Arrays parts;
  int64_t done = 0;
  for (int i = 0; i < n.outputs; ++i) {
    const int64_t size = sizes.empty() ? std::min(each, whole - done) : sizes[i];
    if (size < 0) refuse("a part has the size {}", size);
    parts.push_back(ops::narrow(n[0], axis, done, size));
    done += size;
  }
  if (done != whole) refuse("the parts add up to {}, not {}", done, whole);
  return parts;
}

/// Negative widths cut.
NDArray padded_or_cut(NDArray x, Ints before, Ints after, const PadOptions& options) {
  for (int axis = 0; axis < before.rank(); ++axis) {
    bounded("a pad", before[axis], -(1 << 30));
    bounded("a pad", after[axis], -(1 << 30));
    const int64_t front = std::max<int64_t>(-before[axis], 0), back = std::max<int64_t>(-after[axis], 0);
    if (front + back == 0) continue;
    const int64_t size = SourceNode::size(x, axis), left = size - front - back;
    if (left >= 0) {
      x = ops::narrow(x, axis, front, left);
      before[axis] += front;
      after[axis] += back;
      continue;
    }
    // A cut that reaches past the far edge goes on into the padding there.
    before[axis] += size + std::exchange(after[axis], 0);
    if (before[axis] < 0 || options.mode != PadMode::constant) refuse("the pads cut more than all of axis {}", axis);
    x = ops::narrow(x, axis, 0, 0);
  }
  return pad(x, before, after, options);
}

Arrays map_pad(SourceNode& n) {
  constexpr PadMode modes[] = {PadMode::constant, PadMode::reflect, PadMode::edge, PadMode::wrap};
  PadOptions options{modes[n.attrs.choice("mode", {"constant", "reflect", "edge", "wrap"}, "constant")]};
  if (n.attrs.has("value")) options.value = n.attrs.real("value");
  expect_input_rank(n);
  const Ints pads = ints_setting(n, "pads", 1);
  const bool has_value = options.mode == PadMode::constant && n.has(2) && n[2].size() != 0;
  // A value that is computed may need its gradient. Only a graph's constant is sure not to.
  const bool is_fixed = has_value && is_known(n[2]) && !is_known(n[0]);
  if (is_fixed) options.value = scalar_input(n, 2);
  const int rank = SourceNode::rank(n[0]), count = n.has(3) ? n.ints(3).rank() : rank;
  if (pads.rank() != 2 * count) refuse("the pads {} are not two for each of {} axes", pads, count);
  const Ints axes = listed_axes(n.has(3) ? n.ints(3) : Ints(), count, rank);
  Ints before = Ints::filled(rank, 0), after = before;
  for (int i = 0; i < count; ++i) {
    before.data()[axes[i]] = pads[i];
    after.data()[axes[i]] = pads[count + i];
  }
  const NDArray y = padded_or_cut(n[0], before, after, options);
  if (!has_value || is_fixed) return {y};
  return {where(padded_or_cut(ones_like(n[0], DType::boolean), before, after, {}), y, reshape(n[2], {}))};
}

Arrays map_center_crop_pad(SourceNode& n) {
  const Ints given = ints_attribute(n, "axes");
  expect_input_rank(n);
  const Ints sizes = n.ints(1), axes = listed_axes(given, sizes.rank(), SourceNode::rank(n[0]));
  Ints before = Ints::filled(n[0].rank(), 0), after = before;
  for (int i = 0; i < sizes.rank(); ++i) {
    const int64_t added = bounded("a size", sizes[i]) - SourceNode::size(n[0], axes[i]);
    before.data()[axes[i]] = added / 2;
    after.data()[axes[i]] = added - added / 2;
  }
  return {padded_or_cut(n[0], before, after, {})};
}

Arrays map_compress(SourceNode& n) {
  const NDArray chosen = flatten(argwhere(n[1]));
  return {n.attrs.has("axis") ? take(n[0], chosen, n.attrs.small("axis")) : take(flatten(n[0]), chosen, 0)};
}

Arrays map_one_hot(SourceNode& n) {
  const int given = n.attrs.small("axis", -1);
  n.expected = {{ranked(n[0].rank() < 0 ? -1 : n[0].rank() + 1), n[2].dtype()}};
  const int rank = SourceNode::rank(n[0]) + 1, axis = normalize_axis(given, rank);
  const int64_t depth = bounded("depth", n.integer(1));
  const NDArray indices = expand_dims(in_dtype(n[0], DType::int64), axis);
  return {where(where(indices < 0, indices + depth, indices) == along(arange(depth), axis, rank), n[2](1), n[2](0))};
}

Arrays map_top_k(SourceNode& n) {
  // The order is free without `sorted`.
  n.attrs.ignore({"sorted"});
  const TopkOptions options{n.attrs.small("axis", -1), n.attrs.flag("largest", true)};
  n.expected = {{ranked(n[0].rank()), n[0].dtype()}, {ranked(n[0].rank()), DType::int64}};
  const auto [values, indices] = topk(n[0], n.version < 10 ? n.attrs.integer("k") : n.integer(1), options);
  return {values, indices};
}

Arrays map_unique(SourceNode& n) {
  const bool sorted = n.attrs.flag("sorted", true), has_axis = n.attrs.has("axis");
  const int axis = n.attrs.small("axis", 0);
  n.expected.assign(4, {ranked(1), DType::int64});
  n.expected[0] = {ranked(has_axis ? n[0].rank() : 1), n[0].dtype()};
  const NDArray x = has_axis ? n.known(0) : flatten(n.known(0));
  const int64_t count = SourceNode::size(x, axis), width = count > 0 ? x.size() / count : 0;
  // Slices compare as the ranks of their elements do, whatever the dtype.
  const std::vector<int64_t> ranks = unique(moveaxis(x, axis, 0)).inverse.to_vector<int64_t>();
  std::map<std::vector<int64_t>, std::vector<int64_t>> places;
  for (int64_t i = 0; i < count; ++i) places[{ranks.begin() + i * width, ranks.begin() + (i + 1) * width}].push_back(i);
  std::vector<std::vector<int64_t>> groups;
  for (auto& [slice, group] : places) groups.push_back(std::move(group));
  if (!sorted) std::sort(groups.begin(), groups.end());
  std::vector<int64_t> firsts, counts, inverse(static_cast<std::size_t>(count));
  for (const std::vector<int64_t>& group : groups) {
    for (const int64_t i : group) inverse[i] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  const NDArray indices = ops::index_array(firsts);
  return {take(x, indices, axis), indices, ops::index_array(inverse), ops::index_array(counts)};
}

Arrays map_reverse_sequence(SourceNode& n) {
  const int batch = n.attrs.small("batch_axis", 1), time = n.attrs.small("time_axis", 0);
  expect_input_shape(n);
  const int rank = SourceNode::rank(n[0]);
  const NDArray steps = along(arange(SourceNode::size(n[0], time)), time, rank), lengths = along(n[1], batch, rank);
  return {take_along_axis(n[0], where(steps < lengths, lengths - 1 - steps, steps), time)};
}

Arrays map_trilu(SourceNode& n) {
  const bool upper = n.attrs.flag("upper", true);
  expect_input_shape(n);
  const int64_t offset = n.has(1) ? n.integer(1) : 0;
  return {upper ? triu(n[0], offset) : tril(n[0], offset)};
}

Arrays map_depth_to_space(SourceNode& n) {
  const int64_t block = bounded("blocksize", n.attrs.integer("blocksize"), 1);
  const bool depth_first = n.attrs.choice("mode", {"DCR", "CRD"}, "DCR") == 0;
  expect_input_rank(n);
  const Shape& x = shape_of_rank(n, 0, 4);
  const int64_t depth = x[1] / (block * block);
  const NDArray y = depth_first ? permute(reshape(n[0], {x[0], block, block, depth, x[2], x[3]}), {0, 3, 4, 1, 5, 2})
                                : permute(reshape(n[0], {x[0], depth, block, block, x[2], x[3]}), {0, 1, 4, 2, 5, 3});
  return {reshape(y, {x[0], depth, element_count({x[2], block}), element_count({x[3], block})})};
}

Arrays map_space_to_depth(SourceNode& n) {
  const int64_t block = bounded("blocksize", n.attrs.integer("blocksize"), 1);
  const bool depth_first = n.attrs.choice("mode", {"DCR", "CRD"}, "DCR") == 0;
  expect_input_rank(n);
  const Shape& x = shape_of_rank(n, 0, 4);
  const NDArray y = permute(reshape(n[0], {x[0], x[1], x[2] / block, block, x[3] / block, block}),
                            depth_first ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4});
  return {reshape(y, {x[0], element_count({x[1], block, block}), x[2] / block, x[3] / block})};
}

}  // namespace

Ints chosen_sizes(SourceNode& n) {
  const int rank = n[0].rank();
  const auto position = [&](int64_t at) {
    return static_cast<int>(std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank));
  };
  const int start = position(n.attrs.integer("start", 0));
  return sub_shape(n[0].shape(), start, std::max(start, position(n.attrs.integer("end", rank))));
}

Family shape_mappings() {
  using N = SourceNode;
  return {
      {"CenterCropPad", map_center_crop_pad},
      {"Compress", map_compress},
      {"Concat", [](N& n) { return Arrays{concat(n.inputs, n.attrs.small("axis"))}; }},
      {"ConstantOfShape", map_constant_of_shape},
      {"DepthToSpace", map_depth_to_space},
      {"Expand", map_expand},
      {"EyeLike", map_eye_like},
      {"Flatten", map_flatten},
      {"NonZero", [](N& n) { return Arrays{transpose(argwhere(n[0]))}; }},
      {"OneHot", map_one_hot},
      {"Pad", map_pad},
      {"Range", map_range},
      {"Reshape", map_reshape},
      {"ReverseSequence", map_reverse_sequence},
      {"Shape", map_shape},
      {"Size", [](N& n) { return Arrays{is_concrete(n[0].shape()) ? full({}, n[0].size()) : prod(shape_of(n[0]))}; }},
      {"Slice", map_slice},
      {"SpaceToDepth", map_space_to_depth},
      {"Split", map_split},
      {"Squeeze", map_squeeze},
      {"Tile",
       [](N& n) {
         expect_input_rank(n);
         return Arrays{tile(n[0], n.ints(1))};
       }},
      {"TopK", map_top_k},
      {"Transpose",
       [](N& n) { return Arrays{n.attrs.has("perm") ? permute(n[0], ints_attribute(n, "perm")) : transpose(n[0])}; }},
      {"Trilu", map_trilu},
      {"Unique", map_unique},
      {"Unsqueeze", [](N& n) { return Arrays{expand_dims(n[0], ints_setting(n, "axes", 1))}; }},
  };
}

}  // namespace ndtape::detail::importing::onnx
