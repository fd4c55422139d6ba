// Shapes, and ops that select or rearrange elements by them.

#include <bit>
#include <set>

#include "exchange/builder.hpp"
#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/scatter.hpp"
#include "ndtape/ops/sorting.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

NDArray sizes_of(const NDArray& x) {
  return is_concrete(x.shape()) ? ops::index_array({x.shape().begin(), x.shape().end()}) : shape_of(x);
}

Arrays shapes(Node& node) {
  const DType dtype = index_type(node, "out_type");
  Arrays results;
  for (const NDArray& x : node.inputs) results.push_back(in_dtype(sizes_of(x), dtype));
  return results;
}

Arrays rank_of(Node& node) {
  expect(node, {{{}, DType::int32}});
  return {scalar(Node::rank(node[0]), DType::int32)};
}

Arrays ensure_shape(Node& node) {
  const Shape wanted = node.attrs.shape("shape");
  expect(node, {{wanted, node[0].dtype()}});
  if (!shapes_agree(wanted, node[0].shape())) refuse("the shape is {}, not {}", node[0].shape(), wanted);
  for (int axis = 0; axis < wanted.rank(); ++axis) {
    if (wanted[axis] != unknown_size) Node::size(node[0], axis);
  }
  return {node[0]};
}

Arrays broadcast_arguments(Node& node) {
  expect(node, {{of_rank(1), node[0].dtype()}});
  const Shape shape = broadcast_shapes(ops::checked_shape(node.ints(0)), ops::checked_shape(node.ints(1)));
  return {in_dtype(ops::index_array({shape.begin(), shape.end()}), node[0].dtype())};
}

Arrays reshaped(Node& node) {
  if (!is_known(node[1])) return {reshape(node[0], node[1].rank() == 1 ? node[1] : reshape(node[1], {-1}))};
  Shape shape = node.ints(1);
  auto* const free = std::ranges::find(shape, -1);
  if (free != shape.end() && std::ranges::count(shape, 0) > 0) {
    // For an empty array, the sizes other than 0 decide.
    const auto product = [](Shape sizes) {
      for (int64_t& size : sizes) size = std::max<int64_t>(size, 1);
      return element_count(sizes);
    };
    *free = product(Node::shape(node[0])) / product(shape);
  }
  return {reshape(node[0], shape)};
}

Arrays squeezed(Node& node) {
  const std::vector<int64_t> listed = node.attrs.integers("squeeze_dims", {});
  if (listed.empty()) return {squeeze(node[0])};
  std::set<int> axes;
  for (const int64_t axis : listed) axes.insert(normalize_axis(axis, Node::rank(node[0])));
  return {squeeze(node[0], axes)};
}

Arrays transposed(Node& node) {
  expect(node, {{of_rank(node[0].rank()), node[0].dtype()}});
  const NDArray result = permute(node[0], node.ints(1));
  return {node.op_type == "ConjugateTranspose" ? ops::conjugated(result) : result};
}

Arrays concatenated(Node& node) {
  const int last = static_cast<int>(node.inputs.size()) - 1, axis = node.op_type == "Concat" ? 0 : last;
  const NDArray& first = node[axis == 0 ? 1 : 0];
  expect(node, {{of_rank(first.rank()), first.dtype()}});
  Arrays parts = node.inputs;
  parts.erase(parts.begin() + axis);
  return {concat(parts, node.small(axis))};
}

int output_count(Node& node, std::string_view name) {
  const int count = node.attrs.small(name);
  if (count < 0 || count > most_outputs) refuse("{} is {}, and must be 0 to {}", name, count, most_outputs);
  return count;
}

Arrays unpack(Node& node) {
  const int count = output_count(node, "num"), axis = node.attrs.small("axis", 0);
  const NDArray& x = node[0];
  if (count == 0) return {};
  expect(node,
         std::vector<ArraySpec>(count, {x.rank() < 0 ? x.shape() : ops::without_axis(x.shape(), axis), x.dtype()}));
  if (Node::size(x, axis) != count) refuse("axis {} of {} does not have {} slices", axis, x.shape(), count);
  Arrays slices;
  for (int i = 0; i < count; ++i) slices.push_back(squeeze(narrow(x, axis, i, 1), axis));
  return slices;
}

Arrays split_up(Node& node) {
  const bool is_even = node.op_type == "Split";
  const int count = output_count(node, "num_split");
  const NDArray& x = node[is_even ? 1 : 0];
  if (count == 0) refuse("num_split is 0");
  expect(node, std::vector<ArraySpec>(count, {of_rank(x.rank()), x.dtype()}));
  const int axis = node.small(is_even ? 0 : 2);
  const int64_t whole = Node::size(x, axis);
  std::vector<int64_t> sizes =
      is_even ? std::vector<int64_t>(count, whole / count) : node.known(1).to_vector<int64_t>();
  const auto free = std::ranges::find(sizes, -1);
  int64_t left = whole;
  for (auto size = sizes.begin(); size != sizes.end() && left >= 0; ++size) {
    if (size != free) left = *size < 0 ? -1 : left - *size;
  }
  if (free != sizes.end() && left >= 0) *free = std::exchange(left, 0);
  if (left != 0 || std::ssize(sizes) != count)
    refuse("axis {} of {} cannot be split into those {} parts", axis, x.shape(), count);
  Arrays parts;
  int64_t begin = 0;
  for (const int64_t size : sizes) parts.push_back(narrow(x, axis, std::exchange(begin, begin + size), size));
  return parts;
}

Arrays sliced(Node& node) {
  if (is_known(node[1]) && is_known(node[2])) return {slice(node[0], node.ints(1), node.ints(2))};
  return {slice(node[0], node[1], node[2])};
}

StridedSliceOptions slice_masks(Node& node) {
  const auto mask = [&](std::string_view name) { return static_cast<std::uint32_t>(node.attrs.integer(name, 0)); };
  return {mask("begin_mask"), mask("end_mask"), mask("ellipsis_mask"), mask("new_axis_mask"), mask("shrink_axis_mask")};
}

Arrays strided(Node& node) {
  const StridedSliceOptions masks = slice_masks(node);
  const NDArray& x = node[0];
  if (const int64_t entries = node[1].size(); x.rank() >= 0 && entries >= 0 && entries <= 32) {
    const std::uint64_t plain = ((std::uint64_t{1} << entries) - 1) & ~masks.ellipsis_mask;
    const int added = std::popcount(masks.new_axis_mask & plain);
    expect(node, {{of_rank(x.rank() + added - std::popcount(masks.shrink_axis_mask & plain & ~masks.new_axis_mask)),
                   x.dtype()}});
  }
  return {strided_slice(x, node.ints(1), node.ints(2), node.ints(3), masks)};
}

Arrays strided_update(Node& node) {
  const StridedSliceOptions masks = slice_masks(node);
  wait_for_run(node, {node[0]});
  const NDArray positions =
      strided_slice(reshape(arange(node[0].size()), node[0].shape()), node.ints(1), node.ints(2), node.ints(3), masks);
  return {reshape(scatter_update(flatten(node[0]), positions, node[4]), node[0].shape())};
}

Arrays gathered(Node& node) {
  node.attrs.ignore({"validate_indices"});
  int batch = node.attrs.small("batch_dims", 0);
  const NDArray &x = node[0], &indices = node[1];
  const int rank = Node::rank(x), axis = normalize_axis(node.has(2) ? node.small(2) : 0, rank);
  if (batch == 0) return {pick(x, indices, axis)};
  if (batch < 0) batch += Node::rank(indices);
  if (batch < 0 || batch > axis || batch > Node::rank(indices))
    refuse("batch_dims does not suit the axis and the indices");
  expect(node, {{of_rank(rank - 1 + indices.rank() - batch), x.dtype()}});
  const Shape &from = Node::shape(x), picks = sub_shape(Node::shape(indices), batch, indices.rank());
  ops::agreed_shape("the batch", sub_shape(from, 0, batch), "that of the indices",
                    sub_shape(indices.shape(), 0, batch));
  const auto count = [&](int begin, int end) { return element_count(sub_shape(from, begin, end)); };
  const NDArray checked = ops::provided(indices >= 0, "an index is negative", indices);
  const NDArray taken =
      take_along_axis(reshape(x, {count(0, batch), count(batch, axis), from[axis], count(axis + 1, rank)}),
                      reshape(checked, {count(0, batch), 1, element_count(picks), 1}), 2);
  return {reshape(taken, joined(joined(sub_shape(from, 0, axis), picks), sub_shape(from, axis + 1, rank)))};
}

Arrays reversed(Node& node) {
  expect(node, {node[0]});
  return {flip(node[0], node.ints(1))};
}

Arrays list_difference(Node& node) {
  const DType dtype = index_type(node, "out_idx");
  wait_for_run(node, {{of_rank(1), node[0].dtype()}, {of_rank(1), dtype}});
  require_rank(node[0], 1, 1);
  const NDArray others = sort(stop_gradient(node[1]));
  const NDArray kept =
      flatten(argwhere(searchsorted(others, node[0]) == searchsorted(others, node[0], {.right = true})));
  return {pick(node[0], kept), in_dtype(kept, dtype)};
}

constexpr Entry shape_entries[] = {
    {"Shape", shapes},
    {"ShapeN", shapes},
    {"Rank", rank_of},
    {"Size", [](Node& n) -> Arrays { return {in_dtype(prod(sizes_of(n[0])), index_type(n, "out_type"))}; }},
    {"EnsureShape", ensure_shape},
    {"BroadcastArgs", broadcast_arguments},
    {"Reshape", reshaped},
    {"ExpandDims", [](Node& n) -> Arrays { return {expand_dims(n[0], n.small(1))}; }},
    {"Squeeze", squeezed},
    {"Transpose", transposed},
    {"ConjugateTranspose", transposed},
    {"InvertPermutation", [](Node& n) -> Arrays { return {in_dtype(argsort(n[0]), n[0].dtype())}; }},
    {"Concat", concatenated},
    {"ConcatV2", concatenated},
    {"ParallelConcat",
     [](Node& n) -> Arrays {
       n.attrs.ignore({"shape"});
       return {concat(n.inputs)};
     }},
    {"Pack", [](Node& n) -> Arrays { return {stack(n.inputs, n.attrs.small("axis", 0))}; }},
    {"Unpack", unpack},
    {"Split", split_up},
    {"SplitV", split_up},
    {"Slice", sliced},
    {"StridedSlice", strided},
    {"TensorStridedSliceUpdate", strided_update},
    {"Gather", gathered},
    {"GatherV2", gathered},
    {"ReverseV2", reversed},
    {"ListDiff", list_difference},
};

}  // namespace

Entries shape_mappings() { return shape_entries; }

}  // namespace ndtape::detail::importing::tensorflow
