// Reductions, running totals and ranking.

#include <limits>
#include <set>

#include "exchange/means.hpp"
#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/accumulations.hpp"
#include "ndtape/ops/scatter.hpp"
#include "ndtape/ops/sorting.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

using Reduce = NDArray (*)(const NDArray&, const Axes&, const ReduceOptions&);

/// TensorFlow's largest of nothing is the lowest value that there is, and the other way round.
template <bool Largest> NDArray extreme(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  for (const int64_t axis : axes.list()) {
    if (Node::size(x, axis) > 0) continue;
    const double infinity = std::numeric_limits<double>::infinity();
    return full_like(sum(x, axes, options), Largest ? -infinity : infinity, DType::float64).astype(x.dtype());
  }
  return Largest ? max(x, axes, options) : min(x, axes, options);
}

template <Reduce F> Arrays reduction(Node& node) {
  const bool keeps = node.attrs.flag("keep_dims", false);
  const NDArray& x = node[0];
  expect(node, {{of_rank(keeps ? x.rank() : -1), x.dtype()}});
  // An axis may be listed twice.
  std::set<int> axes;
  for (const int64_t axis : node.known(1).to_vector<int64_t>()) axes.insert(normalize_axis(axis, Node::rank(x)));
  Shape shape = keeps || x.rank() < 0 ? x.shape() : Shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (keeps && axes.contains(axis)) shape[axis] = 1;
    if (!keeps && !axes.contains(axis)) shape.push_back(x.shape()[axis]);
  }
  expect(node, {{shape, x.dtype()}});
  return {in_dtype(F(x, axes, {keeps}), x.dtype())};
}

Arrays half_sum_of_squares(Node& node) { return {sum(node[0] / 2 * node[0])}; }

template <Reduce F> Arrays position(Node& node) {
  const DType dtype = index_type(node, "output_type", DType::int64);
  expect(node, {{of_rank(node[0].rank() - 1), dtype}});
  return {in_dtype(F(node[0], node.small(1), {}), dtype)};
}

template <NDArray (*F)(const NDArray&, int, const ScanOptions&)> Arrays scan(Node& node) {
  const ScanOptions options{node.attrs.flag("exclusive", false), node.attrs.flag("reverse", false)};
  expect(node, {node[0]});
  return {in_dtype(F(node[0], node.small(1), options), node[0].dtype())};
}

Arrays top(Node& node) {
  // Sorted is one of the orders that unsorted allows.
  node.attrs.ignore({"sorted"});
  const DType dtype = index_type(node, "index_type");
  expect(node, {{of_rank(node[0].rank()), node[0].dtype()}, {of_rank(node[0].rank()), dtype}});
  Node::rank(node[0]);
  const TopkResult found = topk(node[0], node.integer(1));
  return {found.values, in_dtype(found.indices, dtype)};
}

Arrays in_top(Node& node) {
  const int64_t fixed = node.attrs.integer("k", 0);
  wait_for_run(node, {{node[1].shape(), DType::boolean}});
  const NDArray &scores = node[0], &targets = node[1];
  require_rank(scores, 2, 2);
  const NDArray is_class = logical_and(targets >= 0, targets < scores.shape()[1]);
  const NDArray own = take_along_axis(scores, expand_dims(where(is_class, targets, 0), 1), 1);
  return {is_class & all(isfinite(scores), 1) & (sum(scores > own, 1) < (node.has(2) ? node.integer(2) : fixed))};
}

Arrays nth_element(Node& node) {
  const bool descending = node.attrs.flag("reverse", false);
  expect(node, {{of_rank(node[0].rank() - 1), node[0].dtype()}});
  return {pick(sort(node[0], -1, {descending}), node[1], Node::rank(node[0]) - 1)};
}

Arrays distinct(Node& node) {
  const DType dtype = index_type(node, "out_idx");
  std::vector<ArraySpec> outputs{{of_rank(1), node[0].dtype()}, {node[0].shape(), dtype}};
  if (node.op_type == "UniqueWithCounts") outputs.emplace_back(of_rank(1), dtype);
  wait_for_run(node, outputs);
  require_rank(node[0], 1, 1);
  // TensorFlow lists them in the order in which they first occur.
  const UniqueResult found = unique(stop_gradient(node[0]));
  const NDArray order = argsort(found.indices);
  return {pick(node[0], pick(found.indices, order)), in_dtype(pick(argsort(order), found.inverse), dtype),
          in_dtype(pick(found.counts, order), dtype)};
}

template <bool Right> Arrays bound(Node& node) {
  return {in_dtype(searchsorted(node[0], node[1], {Right}), index_type(node, "out_type"))};
}

constexpr Entry reduction_entries[] = {
    {"Sum", reduction<sum>},
    {"Prod", reduction<prod>},
    {"Mean", reduction<truncated_mean>},
    {"Max", reduction<extreme<true>>},
    {"Min", reduction<extreme<false>>},
    {"All", reduction<all>},
    {"Any", reduction<any>},
    {"EuclideanNorm", reduction<norm2>},
    {"L2Loss", rounded_once<half_sum_of_squares>},
    {"ArgMax", position<argmax>},
    {"ArgMin", position<argmin>},
    {"Cumsum", scan<cumsum>},
    {"Cumprod", scan<cumprod>},
    {"TopKV2", top},
    {"InTopK", in_top},
    {"InTopKV2", in_top},
    {"NthElement", nth_element},
    {"Unique", distinct},
    {"UniqueWithCounts", distinct},
    {"LowerBound", bound<false>},
    {"UpperBound", bound<true>},
};

}  // namespace

Entries reduction_mappings() { return reduction_entries; }

}  // namespace ndtape::detail::importing::tensorflow
