// Dequantising keeps the order of numbers, so it gives the same bits before and after taking their maximum.

#include "compiler/byte_pooling.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>
#include <vector>

#include "backends/cpu/conv/byte_layers.hpp"
#include "backends/cpu/conv/channel_lanes.hpp"
#include "ndtape/ops/pooling.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail::compiling {
namespace {

/// A window of nothing but padding gives minus infinity, which no byte stands for.
bool sees_a_cell_in_each_window(const Step& pooling) {
  const auto& p = *static_cast<const PoolWindowParams*>(pooling.params.get());
  for (const int axis : {-2, -1}) {
    const auto a = cpu::WindowAxis::of(axis, p, pooling.inputs[0].view.shape, p.kernel, p.size);
    if (a.dilation != 1 || a.cell(0, a.taps - 1) < 0 || a.cell(a.outputs - 1) >= a.size) return false;
  }
  return true;
}

/// Whether it subtracts one finite constant, or multiplies by a positive one.
bool keeps_order(const Step& step, const Trace& trace) {
  if (step.op != &op_of<ops::Subtract>() && step.op != &op_of<ops::Multiply>()) return false;
  auto [buffer, number] = step.inputs[1];
  if (trace.buffers[buffer].kind != Buffer::Kind::constant || number.dtype != DType::float32 ||
      element_count(without_repeats(number).shape) != 1)
    return false;
  number.base = raw(trace.buffers[buffer].array).base;
  const float value = *number.data<float>();
  return step.op == &op_of<ops::Subtract>() ? std::isfinite(value) : std::isnormal(value) && value > 0;
}

/// The steps that make a buffer of floats from as many bytes, from the last to the cast; none if others do.
std::vector<Step> widening_of(int buffer, const Trace& trace) {
  std::vector<Step> chain;
  for (const Step& step : std::views::reverse(trace.steps)) {
    if (step.outputs.empty() || step.outputs[0].buffer != buffer) continue;
    const bool casts = step.op == &op_of<ops::AsType>();
    if (!casts && !keeps_order(step, trace)) break;
    const RawArray &x = step.inputs[0].view, &y = step.outputs[0].view;
    if (!x.contiguous || !y.contiguous || x.offset != 0 || x.size != y.size || y.dtype != DType::float32 ||
        y.size * item_size(y.dtype) != trace.buffers[buffer].bytes || !stays_as_it_is(trace, buffer) ||
        !stays_as_it_is(trace, step.inputs[0].buffer) || has_replaced_kernel(*step.op))
      break;
    chain.push_back(step);
    if (casts) return x.dtype == DType::int8 || x.dtype == DType::uint8 ? chain : std::vector<Step>();
    if (x.dtype != DType::float32) break;
    buffer = step.inputs[0].buffer;
  }
  return {};
}

void add_reordered(Step pooling, std::vector<Step> chain, Trace& trace) {
  const Place result = pooling.outputs[0], bytes = chain.back().inputs[0];
  const Shape& shape = result.view.shape;
  const auto channels_last = [&](int buffer, DType dtype) {
    return dense_place(buffer, joined(joined({shape[0]}, sub_shape(shape, 2, shape.rank())), {shape[1]}), dtype);
  };
  const auto temporary = [&](DType dtype) {
    return channels_last(trace.add_temporary(result.view.size * item_size(dtype)), dtype);
  };
  Place x = temporary(bytes.view.dtype);
  pooling.inputs[0].buffer = bytes.buffer;
  pooling.outputs[0].buffer = x.buffer;
  pooling.dtype = pooling.inputs[0].view.dtype = pooling.outputs[0].view.dtype = bytes.view.dtype;
  pooling.kernel = cpu::byte_max_channels_last;
  trace.steps.push_back(std::move(pooling));
  for (Step& step : std::views::reverse(chain)) {
    step.inputs[0] = x;
    if (step.inputs.size() == 2) {
      RawArray& number = step.inputs[1].view;
      static_cast<Layout&>(number) = {{}, {}, number.offset};
      describe_view(number);
    }
    x = step.outputs[0] =
        &step == chain.data() ? channels_last(result.buffer, DType::float32) : temporary(DType::float32);
    trace.steps.push_back(std::move(step));
  }
}

}  // namespace

void pool_before_widening(Trace& trace) {
  bool changed = false;
  for (Step& step : std::exchange(trace.steps, {})) {
    const bool suits =
        step.op == &op_of<ops::WindowMax>() && step.kernel != nullptr && sees_a_cell_in_each_window(step);
    std::vector<Step> chain = suits ? widening_of(step.inputs[0].buffer, trace) : std::vector<Step>();
    changed |= !chain.empty();
    chain.empty() ? trace.steps.push_back(std::move(step)) : add_reordered(std::move(step), std::move(chain), trace);
  }
  if (changed) drop_dead_steps(trace);
}

}  // namespace ndtape::detail::compiling
