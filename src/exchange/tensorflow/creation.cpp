// Ops whose inputs' values say how large their results are.

#include <cmath>
#include <cstring>

#include "exchange/builder.hpp"
#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

NDArray spread(const NDArray& x, Node& node, int shape) {
  return is_known(node[shape]) ? broadcast_to(x, shape_in(node, shape)) : broadcast_to(x, node[shape]);
}

Arrays fill(Node& node) {
  node.attrs.ignore({"index_type"});
  const NDArray value = reshape(node[1], {});
  return {node[0].rank() == 0 ? broadcast_to(value, reshape(node[0], {1})) : spread(value, node, 0)};
}

NDArray counted(const NDArray& start, const NDArray& limit, const NDArray& step) {
  const double steps = (limit.item<double>() - start.item<double>()) / step.item<double>();
  if (!(steps >= 0 && steps < 1e15))
    refuse("there is no range from {} to {} by {}", start.item<double>(), limit.item<double>(), step.item<double>());
  if (is_integer(start.dtype()))
    return arange(start.item<int64_t>(), limit.item<int64_t>(), step.item<int64_t>(), start.dtype());
  // The count is rounded in the inputs' own precision.
  const NDArray first = widened_half(start), counts = arange(ceil(abs((limit - first) / step)).item<int64_t>());
  return in_dtype(first + counts.astype(first.dtype()) * step, start.dtype());
}

Arrays range_of(Node& node) {
  wait_for_run(node, {{of_rank(1), node[0].dtype()}});
  return {counted(node[0], node[1], node[2])};
}

Arrays ragged_range(Node& node) {
  const DType dtype = index_type(node, "Tsplits", DType::int64);
  wait_for_run(node, {{of_rank(1), dtype}, {of_rank(1), node[0].dtype()}});
  const Shape rows =
      broadcast_shapes(broadcast_shapes(node[0].shape(), node[1].shape()), broadcast_shapes(node[2].shape(), {1}));
  if (rows.rank() != 1) refuse("the inputs must be scalars or vectors");
  std::vector<int64_t> splits{0};
  Arrays parts{zeros({0}, node[0].dtype())};
  for (int64_t row = 0; row < rows[0]; ++row) {
    const auto at = [&](int input) -> NDArray { return broadcast_to(node[input], rows)(row); };
    const bool is_empty = (at(1).item<double>() - at(0).item<double>()) * at(2).item<double>() < 0;
    splits.push_back(splits.back() + (is_empty ? 0 : parts.emplace_back(counted(at(0), at(1), at(2))).size()));
  }
  return {in_dtype(ops::index_array(splits), dtype), concat(parts)};
}

Arrays linear_space(Node& node) {
  wait_for_run(node, {{of_rank(1), node[0].dtype()}});
  const int64_t count = node.integer(2);
  if (count < 1) refuse("num is {}, and must be 1 or more", count);
  const NDArray share = arange(count).astype(node[0].dtype()) / std::max<int64_t>(count - 1, 1);
  return {node[0] * (1 - share) + node[1] * share};
}

Arrays tiled(Node& node) {
  expect(node, {{of_rank(node[0].rank()), node[0].dtype()}});
  const Ints repeats = node.ints(1);
  require_rank(node[0], repeats.rank(), repeats.rank());
  return {tile(node[0], repeats)};
}

Arrays padded(Node& node) {
  const NDArray& x = node[0];
  PadOptions options;
  if (node.op_type == "MirrorPad")
    options.mode = node.attrs.choice("mode", {"REFLECT", "SYMMETRIC"}) == 0 ? PadMode::reflect : PadMode::symmetric;
  expect(node, {{of_rank(x.rank()), x.dtype()}});
  if (node.known(1).shape() != Shape{Node::rank(x), 2})
    refuse("paddings of shape {} do not suit {}", node[1].shape(), x.shape());
  const Ints before = node[1](all(), 0).to_vector<int64_t>(), after = node[1](all(), 1).to_vector<int64_t>();
  const NDArray result = pad(x, before, after, options);
  if (!node.has(2)) return {result};
  return {where(pad(ones_like(x, DType::boolean), before, after), result, reshape(node[2], {}))};
}

/// An index that is out of range gives a row of the off value.
Arrays one_hot_rows(Node& node) {
  const int given = node.attrs.small("axis", -1);
  const NDArray& indices = node[0];
  Shape shape = Shape::unknown();
  if (indices.rank() >= 0) {
    const int axis = normalize_axis(given, indices.rank() + 1);
    const int64_t depth = is_known(node[1]) ? ops::checked_shape({node.integer(1)})[0] : unknown_size;
    shape =
        joined(joined(sub_shape(indices.shape(), 0, axis), {depth}), sub_shape(indices.shape(), axis, indices.rank()));
  }
  wait_for_run(node, {{shape, node[2].dtype()}});
  const NDArray classes = reshape(arange(node.integer(1)), ops::along_axis(shape.rank(), given, node.integer(1)));
  return {where(expand_dims(in_dtype(indices, DType::int64), given) == classes, node[2], node[3])};
}

Arrays bit_cast(Node& node) {
  const NDArray& x = node[0];
  const DType dtype = dtype_attribute(node.attrs, "type");
  if (dtype == x.dtype()) return {x};
  if (dtype == DType::boolean) unsupported("the dtype bool");
  const int64_t from = item_size(x.dtype()), to = item_size(dtype);
  Shape shape = x.shape();
  if (from > to && x.rank() >= 0) shape.push_back(from / to);
  if (from < to && x.rank() >= 0) {
    if (x.rank() == 0 || !sizes_agree(shape[-1], to / from))
      refuse("the last axis of {} {} cannot become one {}", x.dtype(), shape, dtype);
    shape = ops::without_axis(shape, -1);
  }
  wait_for_run(node, {{shape, dtype}});
  const NDArray source = x.contiguous(), result = empty(shape, dtype);
  if (x.size() > 0) std::memcpy(raw(result).bytes(), raw(source).bytes(), static_cast<std::size_t>(x.size() * from));
  return {result};
}

/// A seed promises TensorFlow's own numbers, which another generator cannot give.
Arrays drawn(Node& node) {
  const DType dtype = dtype_attribute(node.attrs, "dtype");
  const int64_t seed = node.attrs.integer("seed", 0), second_seed = node.attrs.integer("seed2", 0);
  if (seed != 0 || second_seed != 0) unsupported("a seed");
  wait_for_run(node, {{shape_in(node, 0), dtype}});
  return {node.op_type == "RandomUniform" ? random::uniform(node.ints(0), dtype) : random::normal(node.ints(0), dtype)};
}

constexpr Entry creation_entries[] = {
    {"Fill", fill},
    {"BroadcastTo", [](Node& n) -> Arrays { return {spread(n[0], n, 1)}; }},
    {"Range", range_of},
    {"RaggedRange", ragged_range},
    {"LinSpace", rounded_once<linear_space>},
    {"Tile", tiled},
    {"Pad", padded},
    {"PadV2", padded},
    {"MirrorPad", padded},
    {"OneHot", one_hot_rows},
    {"Bitcast", bit_cast},
    {"RandomUniform", drawn},
    {"RandomStandardNormal", drawn},
};

}  // namespace

Entries creation_mappings() { return creation_entries; }

}  // namespace ndtape::detail::importing::tensorflow
