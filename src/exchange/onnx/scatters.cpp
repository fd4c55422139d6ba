// Gathers and scatters.

#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// Unlike `take_along_axis`, this takes indices that are smaller than `x` along the other axes.
NDArray elements_at(const NDArray& x, const NDArray& indices, int axis) {
  const Shape part = ops::with_size(SourceNode::shape(indices), axis, -1);
  return take_along_axis(slice(x, Ints::filled(part.rank(), 0), part), indices, axis);
}

Arrays map_gather_elements(SourceNode& n) {
  n.expected = {{n[1].shape(), n[0].dtype()}};
  return {elements_at(n[0], n[1], n.attrs.small("axis", 0))};
}

/// Nothing for a mean.
std::optional<Scatter> scatter_reduction(SourceNode& n) {
  constexpr std::optional<Scatter> ways[] = {Scatter::update, Scatter::add, Scatter::mul,
                                             Scatter::max,    Scatter::min, none};
  return ways[n.attrs.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}, "none")];
}

/// The mean of each element of a vector and its updates. That of integers is exact, and is rounded down.
NDArray scattered_mean(const NDArray& x, const NDArray& positions, const NDArray& updates) {
  if (x.dtype() == DType::boolean || is_complex(x.dtype())) refuse("a mean is not defined for {}", x.dtype());
  const DType wide = is_integer(x.dtype()) ? ops::total_type(x.dtype()) : DType::float64;
  const NDArray counts = scatter_add(ones_like(x, wide), positions, ones({}, wide));
  const NDArray own = in_dtype(x, wide), others = in_dtype(updates, wide), shared = take(counts, positions, 0);
  // Dividing first keeps a sum from overflowing.
  if (!is_integer(wide)) return in_dtype(scatter_add(own / counts, positions, others / shared), x.dtype());
  const NDArray rest = scatter_add(own % counts, positions, others % shared);
  return in_dtype(
      scatter_add(floor_divide(own, counts), positions, floor_divide(others, shared)) + floor_divide(rest, counts),
      x.dtype());
}

/// Input 0 with the updates in input 2 combined into these of its elements, counted in C order.
Arrays scattered(const SourceNode& n, const NDArray& positions, std::optional<Scatter> how) {
  const NDArray x = flatten(n[0]);
  return {
      reshape(how ? scatter(x, positions, n[2], *how) : scattered_mean(x, positions, n[2]), SourceNode::shape(n[0]))};
}

Arrays map_scatter_elements(SourceNode& n) {
  const int axis = n.attrs.small("axis", 0);
  const std::optional<Scatter> how = scatter_reduction(n);
  expect_input_shape(n);
  SourceNode::shape(n[0]);
  return scattered(n, elements_at(apply<ops::Positions>(n[0]), n[1], axis), how);
}

Arrays map_scatter_nd(SourceNode& n) {
  const std::optional<Scatter> how = scatter_reduction(n);
  expect_input_shape(n);
  if (how) return {scatter_nd(n[0], n[1], n[2], *how)};
  return scattered(n, gather_nd(apply<ops::Positions>(n[0]), n[1]), how);
}

Arrays map_tensor_scatter(SourceNode& n) {
  const int given = n.attrs.small("axis", -2);
  const bool circular = n.attrs.choice("mode", {"linear", "circular"}, "linear") == 1;
  expect_input_shape(n);
  const Shape& shape = SourceNode::shape(n[1]);
  const int axis = normalize_axis(given, shape.rank());
  NDArray places = along(arange(shape[axis]), axis, shape.rank());
  if (n.has(2)) places = places + along(n[2], 0, shape.rank());
  if (circular) places = places % SourceNode::size(n[0], axis);
  return {scatter_along_axis(n[0], broadcast_to(places, shape), n[1], axis)};
}

}  // namespace

Family scatter_mappings() {
  using N = SourceNode;
  return {
      {"Gather", [](N& n) { return Arrays{take(n[0], n[1], n.attrs.small("axis", 0))}; }},
      {"GatherElements", map_gather_elements},
      {"GatherND", [](N& n) { return Arrays{gather_nd(n[0], n[1], n.attrs.small("batch_dims", 0))}; }},
      {"Scatter", map_scatter_elements},
      {"ScatterElements", map_scatter_elements},
      {"ScatterND", map_scatter_nd},
      {"TensorScatter", map_tensor_scatter},
  };
}

}  // namespace ndtape::detail::importing::onnx
