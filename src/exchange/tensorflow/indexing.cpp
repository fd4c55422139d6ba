// Gathers, scatters and segments, and moves between space, depth and the batch.

#include <limits>

#include "exchange/builder.hpp"
#include "exchange/means.hpp"
#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

NDArray not_negative(const NDArray& indices) { return ops::provided(indices >= 0, "an index is negative", indices); }

void read_index_policy(Node& node) { node.attrs.choice("bad_indices_policy", {"", "DEFAULT", "ERROR"}, ""); }

Arrays gather_at(Node& node) {
  read_index_policy(node);
  Node::size(node[1], -1);
  return {gather_nd(node[0], not_negative(node[1]))};
}

Arrays scatter_into_zeros(Node& node) {
  read_index_policy(node);
  wait_for_run(node, {{shape_in(node, 2), node[1].dtype()}});
  return {scatter_nd(zeros(node.ints(2), node[1].dtype()), not_negative(node[0]), node[1], Scatter::add)};
}

template <Scatter How> Arrays scatter_into(Node& node) {
  read_index_policy(node);
  wait_for_run(node, {node[0]});
  return {scatter_nd(node[0], not_negative(node[1]), node[2], How)};
}

Arrays sparse_plus_dense(Node& node) {
  wait_for_run(node, {node[3]});
  ops::agreed_shape("the sparse array", node.ints(2), "the dense one", node[3].shape());
  return {scatter_nd(node[3], not_negative(node[0]), node[1], Scatter::add)};
}

Arrays sparse_to_dense(Node& node) {
  node.attrs.ignore({"validate_indices"});
  wait_for_run(node, {{shape_in(node, 1), node[2].dtype()}});
  const NDArray indices = node[0].rank() == 2 ? node[0] : reshape(node[0], {-1, 1});
  return {scatter_nd(broadcast_to(node[3], node.ints(1)), not_negative(indices), node[2])};
}

using Segments = NDArray (*)(const NDArray&, const NDArray&, int64_t);

NDArray segment_average(const NDArray& x, const NDArray& ids, int64_t count) {
  if (!is_integer(x.dtype())) return segment_mean(x, ids, count);
  const NDArray wide = in_dtype(x, ops::total_type(x.dtype())), sizes = segment_sum(ones_like(wide), ids, count);
  const NDArray own = pick(sizes, ids);
  return truncated_mean_of(segment_sum(floor_divide(wide, own), ids, count), segment_sum(wide % own, ids, count),
                           sizes);
}

template <Segments F> Arrays sorted_segments(Node& node) {
  wait_for_run(node, {{of_rank(node[0].rank()), node[0].dtype()}});
  const int64_t count = node[1].size() == 0 ? 0 : std::min(max(node[1]).item<int64_t>(), int64_t{1} << 60) + 1;
  return {in_dtype(F(node[0], node[1], count), node[0].dtype())};
}

/// Slices with a negative id are dropped, and an empty segment holds the reduction's neutral value.
template <Scatter How> Arrays unsorted_segments(Node& node) {
  const NDArray& x = node[0];
  wait_for_run(node, {{of_rank(x.rank() < 0 || node[1].rank() < 0 ? -1 : x.rank() - node[1].rank() + 1), x.dtype()}});
  const NDArray& ids = node[1];
  require_rank(x, ids.rank());
  ops::agreed_shape("the start of the data", sub_shape(x.shape(), 0, ids.rank()), "the ids", ids.shape());
  const Shape slice = sub_shape(x.shape(), ids.rank(), x.rank());
  const double largest = x.dtype() == DType::float16    ? 65504
                         : x.dtype() == DType::bfloat16 ? 0x1.fep127
                         : x.dtype() == DType::float32  ? std::numeric_limits<float>::max()
                                                        : std::numeric_limits<double>::max();
  const double neutral = How == Scatter::add ? 0 : How == Scatter::mul ? 1 : How == Scatter::min ? largest : -largest;
  const NDArray start =
      broadcast_to(scalar(neutral).astype(x.dtype()), ops::checked_shape(joined({node.integer(2)}, slice)));
  const NDArray kept = flatten(argwhere(flatten(ids) >= 0));
  return {scatter(start, pick(flatten(ids), kept), pick(reshape(x, joined({ids.size()}, slice)), kept), How)};
}

Arrays bin_counts(Node& node) {
  wait_for_run(node, {{of_rank(1), node[2].dtype()}});
  const NDArray bins = flatten(not_negative(node[0])), kept = flatten(argwhere(bins < node.integer(1)));
  const NDArray weights = node[2].size() == 0 ? ones_like(bins, node[2].dtype()) : reshape(node[2], bins.shape());
  return {segment_sum(pick(weights, kept), pick(bins, kept), node.integer(1))};
}

Arrays histogram(Node& node) {
  const DType dtype = index_type(node, "dtype");
  wait_for_run(node, {{of_rank(1), dtype}});
  const std::vector<double> ends = node.reals(1);
  const int64_t count = node.integer(2);
  if (ends.size() != 2 || !(ends[0] < ends[1]) || count < 1) refuse("it needs a range that rises, and a bin or more");
  const NDArray places =
      (flatten(node[0]).astype(DType::float64) - ends[0]) / ((ends[1] - ends[0]) / static_cast<double>(count));
  const NDArray bins = clip(places.astype(DType::int64), 0, count - 1);
  return {segment_sum(ones_like(bins, dtype), bins, count)};
}

Arrays partition(Node& node) {
  const int count = node.attrs.small("num_partitions");
  if (count < 1 || count > most_outputs) refuse("num_partitions is {}, and must be 1 to {}", count, most_outputs);
  const NDArray &x = node[0], &parts = node[1];
  wait_for_run(node,
               std::vector<ArraySpec>(
                   count, {of_rank(x.rank() < 0 || parts.rank() < 0 ? -1 : x.rank() - parts.rank() + 1), x.dtype()}));
  require_rank(x, parts.rank());
  ops::agreed_shape("the start of the data", sub_shape(x.shape(), 0, parts.rank()), "the partitions", parts.shape());
  if (any((parts < 0) | (parts >= count)).item<bool>()) refuse("a partition is out of range");
  const NDArray slices = reshape(x, joined({parts.size()}, sub_shape(x.shape(), parts.rank(), x.rank())));
  Arrays results;
  for (int i = 0; i < count; ++i) results.push_back(pick(slices, flatten(argwhere(flatten(parts) == i))));
  return results;
}

Arrays stitch(Node& node) {
  const int count = static_cast<int>(node.inputs.size()) / 2;
  const NDArray& first = node[count];
  wait_for_run(node, {{of_rank(first.rank() < 0 || node[0].rank() < 0 ? -1 : first.rank() - node[0].rank() + 1),
                       first.dtype()}});
  const Shape slice = sub_shape(first.shape(), node[0].rank(), require_rank(first, node[0].rank()));
  Arrays indices, slices;
  for (int i = 0; i < count; ++i) {
    indices.push_back(flatten(node[i]));
    slices.push_back(reshape(node[count + i], joined({node[i].size()}, slice)));
  }
  const NDArray places = not_negative(in_dtype(concat(indices), DType::int32));
  const int64_t rows = places.size() == 0 ? 0 : max(places).item<int64_t>() + 1;
  return {scatter_update(zeros(joined({rows}, slice), first.dtype()), places, concat(slices))};
}

Arrays reverse_sequences(Node& node) {
  const int time = node.attrs.small("seq_dim"), batch = node.attrs.small("batch_dim", 0);
  const NDArray& x = node[0];
  wait_for_run(node, {x});
  const int64_t steps = Node::size(x, time);
  if (normalize_axis(time, x.rank()) == normalize_axis(batch, x.rank()))
    refuse("seq_dim and batch_dim are the same axis");
  const NDArray given =
      reshape(in_dtype(node[1], DType::int64), ops::along_axis(x.rank(), batch, Node::size(x, batch)));
  const NDArray lengths = ops::provided((given >= 0) & (given <= steps),
                                        fmt::format("a length is out of range for {} steps", steps), given);
  const NDArray step = reshape(arange(steps), ops::along_axis(x.rank(), time, steps));
  return {take_along_axis(x, where(step < lengths, lengths - 1 - step, step), time)};
}

Arrays rolled(Node& node) {
  NDArray x = node[0];
  expect(node, {x});
  const auto shifts = node.known(1).to_vector<int64_t>(), axes = node.known(2).to_vector<int64_t>();
  if (shifts.size() != axes.size()) refuse("there are {} shifts for {} axes", shifts.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) x = roll(x, shifts[i], normalize_axis(axes[i], Node::rank(x)));
  return {x};
}

int64_t quotient(int64_t size, int64_t block) {
  if (block < 1 || size % block != 0) refuse("a size of {} cannot be cut into blocks of {}", size, block);
  return size / block;
}

template <bool ToDepth> Arrays between_space_and_depth(Node& node) {
  const int64_t block = node.attrs.small("block_size");
  const bool channels_first = node.attrs.choice("data_format", {"NHWC", "NCHW"}, "NHWC") == 1;
  if (block < 1) refuse("block_size is {}, and must be 1 or more", block);
  Shape known = of_rank(4);
  const int channel_axis = channels_first ? 1 : 3;
  if (const int64_t channels = node[0].rank() == 4 ? node[0].shape()[channel_axis] : -1; channels >= 0)
    known[channel_axis] = ToDepth ? element_count({channels, block, block}) : quotient(channels, block * block);
  expect(node, {{known, node[0].dtype()}});
  require_rank(node[0], 4, 4);
  const NDArray x = channels_first ? permute(node[0], {0, 2, 3, 1}) : node[0];
  const Shape& s = Node::shape(x);
  const Shape parts = ToDepth ? Shape{s[0], quotient(s[1], block), block, quotient(s[2], block), block, s[3]}
                              : Shape{s[0], s[1], s[2], block, block, known[channel_axis]};
  const auto across = [&](int axis) { return ToDepth ? s[axis] / block : element_count({s[axis], block}); };
  const NDArray y =
      reshape(permute(reshape(x, parts), {0, 1, 3, 2, 4, 5}), {s[0], across(1), across(2), known[channel_axis]});
  return {channels_first ? permute(y, {0, 3, 1, 2}) : y};
}

/// The blocks of SpaceToBatchND and BatchToSpaceND, and their padding or crops for every axis.
struct Blocks {
  explicit Blocks(Node& node) {
    const NDArray& x = node[0];
    Shape known = of_rank(x.rank());
    for (int64_t axis = node[1].size() + 1; axis > 0 && axis < x.rank(); ++axis)
      known[static_cast<int>(axis)] = x.shape()[static_cast<int>(axis)];
    expect(node, {{known, x.dtype()}});
    sizes = ops::checked_shape(node.ints(1));
    const int count = sizes.rank(), rank = require_rank(x, count + 1);
    if (node.known(2).shape() != Shape{count, 2})
      refuse("there are {} blocks, and widths of shape {}", count, node[2].shape());
    rest = sub_shape(Node::shape(x), count + 1, rank);
    const auto side = [&](int column) {
      return ops::checked_shape(
          joined(joined({0}, node[2](all(), column).to_vector<int64_t>()), Ints::filled(rest.rank(), 0)));
    };
    before = side(0);
    after = side(1);
  }

  /// `order` for the leading axes, and then the others as they are.
  Ints with_rest(Ints order) const {
    for (int i = 0; i < rest.rank(); ++i) order.push_back(order.rank());
    return order;
  }

  Shape sizes, rest;
  Ints before, after;
};

Arrays space_to_batch(Node& node) {
  const Blocks blocks(node);
  const NDArray x = pad(node[0], blocks.before, blocks.after);
  Shape parts{x.shape()[0]}, result{element_count(joined(parts, blocks.sizes))};
  Ints offsets, cells{0};
  for (int i = 0; i < blocks.sizes.rank(); ++i) {
    result.push_back(quotient(x.shape()[i + 1], blocks.sizes[i]));
    parts = joined(parts, {result[-1], blocks.sizes[i]});
    cells.push_back(2 * i + 1);
    offsets.push_back(2 * i + 2);
  }
  return {reshape(permute(reshape(x, joined(parts, blocks.rest)), blocks.with_rest(joined(offsets, cells))),
                  joined(result, blocks.rest))};
}

Arrays batch_to_space(Node& node) {
  const Blocks blocks(node);
  const NDArray& x = node[0];
  const int count = blocks.sizes.rank();
  Shape whole{quotient(x.shape()[0], element_count(blocks.sizes))};
  const Shape parts = joined(joined(blocks.sizes, whole), sub_shape(x.shape(), 1, x.rank()));
  Ints order{count};
  for (int i = 0; i < count; ++i) {
    whole.push_back(element_count({x.shape()[i + 1], blocks.sizes[i]}));
    order = joined(order, {count + 1 + i, i});
  }
  Shape kept = whole = joined(whole, blocks.rest);
  for (int axis = 0; axis < kept.rank(); ++axis) {
    if (blocks.after[axis] > whole[axis] - blocks.before[axis]) refuse("the crops are larger than {}", whole);
    kept[axis] -= blocks.before[axis] + blocks.after[axis];
  }
  return {slice(reshape(permute(reshape(x, parts), blocks.with_rest(order)), whole), blocks.before, kept)};
}

constexpr Entry indexing_entries[] = {
    {"Where", [](Node& n) -> Arrays { return {argwhere(n[0])}; }},
    {"GatherNd", gather_at},
    {"ScatterNd", scatter_into_zeros},
    {"TensorScatterUpdate", scatter_into<Scatter::update>},
    {"TensorScatterAdd", scatter_into<Scatter::add>},
    {"TensorScatterSub", scatter_into<Scatter::sub>},
    {"TensorScatterMin", scatter_into<Scatter::min>},
    {"TensorScatterMax", scatter_into<Scatter::max>},
    {"SparseTensorDenseAdd", sparse_plus_dense},
    {"SparseToDense", sparse_to_dense},
    {"SegmentSum", sorted_segments<segment_sum>},
    {"SegmentMean", rounded_once<sorted_segments<segment_average>>},
    {"SegmentProd", sorted_segments<segment_prod>},
    {"SegmentMin", sorted_segments<segment_min>},
    {"SegmentMax", sorted_segments<segment_max>},
    {"UnsortedSegmentSum", unsorted_segments<Scatter::add>},
    {"UnsortedSegmentProd", unsorted_segments<Scatter::mul>},
    {"UnsortedSegmentMin", unsorted_segments<Scatter::min>},
    {"UnsortedSegmentMax", unsorted_segments<Scatter::max>},
    {"Bincount", bin_counts},
    {"HistogramFixedWidth", histogram},
    {"DynamicPartition", partition},
    {"DynamicStitch", stitch},
    {"ParallelDynamicStitch", stitch},
    {"ReverseSequence", reverse_sequences},
    {"Roll", rolled},
    {"SpaceToDepth", between_space_and_depth<true>},
    {"DepthToSpace", between_space_and_depth<false>},
    {"SpaceToBatchND", space_to_batch},
    {"BatchToSpaceND", batch_to_space},
};

}  // namespace

Entries indexing_mappings() { return indexing_entries; }

}  // namespace ndtape::detail::importing::tensorflow
