#include "compiler/nest.hpp"

#include <algorithm>
#include <cstdlib>

#include "ndtape/ops/contractions.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;
using Kind = Nest::Kind;

/// An array that broadcasts to this rank.
Cell cell_of(const Place& place, int rank) {
  const RawArray& x = place.view;
  const int64_t item = item_size(x.dtype);
  Cell cell{place.buffer, x.offset * item, Strides::filled(rank, 0), x.dtype};
  for (int axis = -x.shape.rank(); axis < 0; ++axis)
    cell.strides[axis] = x.shape[axis] == 1 ? 0 : x.strides[axis] * item;
  return cell;
}

Place with_axis(Place place, int axis) {
  ops::ExpandDims::view(place.view, {axis});
  return place;
}

Nest broadcast_nest(Kind kind, const Shape& shape, const Place& output, const std::vector<Place>& inputs) {
  Nest nest{kind, shape, cell_of(output, shape.rank())};
  for (const Place& input : inputs) nest.inputs.push_back(cell_of(input, shape.rank()));
  return nest;
}

std::optional<Nest> map_of(const Step& step) {
  const Place& y = step.outputs[0];
  Nest nest = broadcast_nest(Kind::map, y.view.shape, y, step.inputs);
  nest.run = cpu::find_run(step.op->name, step.dtype, y.view.dtype);
  if (nest.run == nullptr) return std::nullopt;
  if (nest.run->read_attributes != nullptr)
    nest.attribute_count = nest.run->read_attributes(step.params.get(), nest.attributes);
  return nest;
}

Nest reduction_of(const Step& step, Kind kind) {
  const auto& p = *static_cast<const ops::ReduceParams*>(step.params.get());
  const Shape& shape = step.inputs[0].view.shape;
  Place y = step.outputs[0];
  if (!p.keepdims && !p.axes.is_all()) ops::ExpandDims::view(y.view, {p.axes});
  Nest nest = broadcast_nest(kind, shape, y, step.inputs);
  if (step.op == &op_of<ops::Mean>()) nest.divisor = static_cast<double>(ops::reduced_count(shape, p.axes));
  return nest;
}

/// Its axes are the batch, the rows, the columns and the sum.
std::optional<Nest> product_of(const Step& step) {
  constexpr int64_t longest_sum = 8;
  Place a = step.inputs[0], b = step.inputs[1], y = step.outputs[0];
  if (b.view.shape.rank() == 1) {
    b = with_axis(b, -1);
    y = with_axis(y, -1);
  }
  if (a.view.shape.rank() == 1) {
    a = with_axis(a, -2);
    y = with_axis(y, -2);
  }
  if (a.view.shape[-1] > longest_sum || y.view.shape.rank() == max_rank) return std::nullopt;
  ops::SwapAxes::view(b.view, {});
  return broadcast_nest(Kind::product, joined(y.view.shape, {a.view.shape[-1]}), with_axis(y, -1),
                        {with_axis(a, -2), with_axis(b, -3)});
}

/// Whether `distance` is a sum of steps along the axes from `first` on, which go from the largest stride down.
bool is_reachable(int64_t distance, const Strides& strides, const Shape& sizes, int first) {
  if (first == strides.rank()) return distance == 0;
  const int64_t stride = strides[first], steps = std::abs(distance) / stride;
  for (const int64_t taken : {steps, steps + 1}) {
    if (taken < sizes[first] && is_reachable(std::abs(distance) - taken * stride, strides, sizes, first + 1))
      return true;
  }
  return false;
}

}  // namespace

std::optional<Nest> nest_of(const Step& step) {
  const auto is_empty = [](const Place& x) { return x.view.size == 0; };
  if (!step.is_pure() || step.kernel != nullptr || step.backend != Backend::cpu || step.outputs.size() != 1 ||
      is_empty(step.outputs[0]) || std::ranges::any_of(step.inputs, is_empty) || has_replaced_kernel(*step.op))
    return std::nullopt;
  const OpDef* const op = step.op;
  if (op->elementwise) return map_of(step);
  if (step.dtype == DType::boolean) {
    if (op == &op_of<ops::Sum>()) return reduction_of(step, Kind::sum);
    if (op == &op_of<ops::AnyOf>()) return reduction_of(step, Kind::any);
    if (op == &op_of<ops::AllOf>()) return reduction_of(step, Kind::all);
  }
  if (step.dtype != DType::float32 && step.dtype != DType::float64) return std::nullopt;
  if (op == &op_of<ops::Sum>() || op == &op_of<ops::Mean>()) return reduction_of(step, Kind::sum);
  if (op == &op_of<ops::Max>()) return reduction_of(step, Kind::max);
  if (op == &op_of<ops::Min>()) return reduction_of(step, Kind::min);
  if (op == &op_of<ops::AnyOf>()) return reduction_of(step, Kind::any);
  if (op == &op_of<ops::AllOf>()) return reduction_of(step, Kind::all);
  if (op == &op_of<ops::MatMul>()) return product_of(step);
  if (op != &op_of<ops::Cross>()) return std::nullopt;
  Nest nest = broadcast_nest(Kind::cross, step.outputs[0].view.shape, step.outputs[0], step.inputs);
  nest.axis = normalize_axis(static_cast<const CrossParams*>(step.params.get())->axis, nest.shape.rank());
  return nest;
}

bool is_fill(const Step& step, const Trace& trace) {
  if (step.op != &op_of<ops::Copy>() || step.in_place || step.backend != Backend::cpu) return false;
  const auto& [buffer, x] = step.inputs[0];
  return trace.buffers[buffer].kind == Buffer::Kind::constant && element_count(without_repeats(x).shape) == 1 &&
         trace.buffers[step.outputs[0].buffer].written_in_place;
}

bool Member::is_unrolled(int axis) const { return std::ranges::count(axes, axis) == 0; }

bool Member::folds() const {
  return std::ranges::any_of(axes, [&](int64_t axis) { return nest->reduces(static_cast<int>(axis)); });
}

std::vector<Cell> Member::cells(const Cell& operand) const {
  std::vector<Cell> all{{operand.buffer, operand.offset, {}, operand.dtype}};
  for (const int64_t axis : axes) all[0].strides.push_back(operand.strides.data()[axis]);
  for (int axis = nest->shape.rank() - 1; axis >= 0; --axis) {
    const std::size_t inner = all.size();
    for (int64_t index = 1; index < nest->shape[axis] && is_unrolled(axis); ++index) {
      for (std::size_t i = 0; i < inner; ++i) all.emplace_back(Cell(all[i])).offset += index * operand.strides[axis];
    }
  }
  return all;
}

bool may_overlap(const Cell& a, const Cell& b, const Shape& domain) {
  if (domain.empty()) return a.offset == b.offset;
  const Extent first = extent_of({domain, a.strides, a.offset}), second = extent_of({domain, b.strides, b.offset});
  if (first.end <= second.begin || second.end <= first.begin) return false;
  if (a.strides != b.strides) return true;
  // Columns of one matrix interleave and yet are apart.
  Strides strides;
  Shape sizes;
  for (const int64_t axis : axes_by_stride({domain, a.strides})) {
    strides.push_back(std::abs(a.strides.data()[axis]));
    sizes.push_back(domain.data()[axis]);
  }
  int64_t reach = 0;
  for (int axis = strides.rank() - 1; axis >= 0; --axis) {
    if (strides[axis] <= reach) return true;
    reach += (sizes[axis] - 1) * strides[axis];
  }
  return is_reachable(a.offset - b.offset, strides, sizes, 0);
}

}  // namespace ndtape::detail::compiling
