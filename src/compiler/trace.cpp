#include "compiler/trace.hpp"

#include "backends/dense.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/joining.hpp"
#include "runtime/copy.hpp"

namespace ndtape::detail::compiling {

Place dense_place(int buffer, const Shape& shape, DType dtype) {
  Place place{buffer, {{shape, contiguous_strides(shape)}, nullptr, 0, dtype}};
  describe_view(place.view);
  return place;
}

Step copy_step(Place from, Place to, bool in_place) {
  return {.kind = Step::Kind::kernel,
          .op = &op_of<ops::Copy>(),
          .dtype = to.view.dtype,
          .inputs = {std::move(from)},
          .outputs = {std::move(to)},
          .in_place = in_place};
}

std::vector<Step> join_by_copies(const Step& join, Trace& trace) {
  const int axis = static_cast<const ops::AxisParams*>(join.params.get())->axis;
  Place part = join.outputs[0];
  trace.buffers[part.buffer].written_in_place = true;
  std::vector<Step> copies;
  for (const Place& input : join.inputs) {
    if (input.view.size == 0) continue;
    part.view.shape = input.view.shape;
    describe_view(part.view);
    copies.push_back(copy_step(input, part, true));
    part.view.offset += input.view.shape[axis] * part.view.strides[axis];
  }
  return copies;
}

void copy_to_argument(Trace& trace, const Place& result, int argument) {
  const int buffer = static_cast<int>(trace.buffers.size());
  trace.buffers.push_back({.kind = Buffer::Kind::argument, .argument = argument, .written_in_place = true});
  trace.steps.push_back(copy_step(result, dense_place(buffer, result.view.shape, result.view.dtype), true));
}

std::vector<bool> kept_buffers(const Trace& trace) {
  std::vector<bool> kept;
  for (const Buffer& buffer : trace.buffers) kept.push_back(buffer.is_external() || buffer.required);
  for (const Place& result : trace.results) {
    if (result.buffer >= 0) kept[result.buffer] = true;
  }
  return kept;
}

bool stays_as_it_is(const Trace& trace, int buffer) {
  return !trace.buffers[buffer].written_in_place && !(trace.has_unseen_writes && trace.buffers[buffer].is_external());
}

NDArray unseen_copy(const RawArray& x) {
  const OutsideWorkspaces outside;
  NDArray copy = allocate(x.shape, x.dtype);
  if (x.size > 0) x.dtype == DType::boolean ? convert_elements(raw(copy), x) : copy_elements(raw(copy), x);
  return copy;
}

std::string elements_as_text(const RawArray& x) {
  const NDArray copy = unseen_copy(x);
  return {raw(copy).bytes(), storage(copy).bytes};
}

std::string specs_as_text(std::span<const NDArray> arrays) {
  std::string text;
  for (const NDArray& x : arrays) text += fmt::format("{}{}", x.dtype(), x.shape());
  return text;
}

}  // namespace ndtape::detail::compiling
