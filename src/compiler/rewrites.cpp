// Rewrites of a trace that change no result, and let more of it be fused.

#include <algorithm>
#include <cstring>
#include <map>
#include <string>

#include "compiler/nest.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/joining.hpp"
#include "ndtape/ops/products.hpp"
#include "runtime/replaced_kernels.hpp"
#include "runtime/strided_loop.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;

std::string key_of(const Place& x) {
  return fmt::format(" {} {} {} {}", x.buffer, x.view.offset, x.view.shape, x.view.strides);
}

/// A small stack becomes a write for each part, so that whatever makes a part can put it in its place.
void split_small_joins(Trace& trace) {
  constexpr int64_t most_parts = 16;
  std::vector<Step> steps;
  for (Step& step : trace.steps) {
    const bool joins = step.op == &op_of<ops::Concat>() && step.is_pure() && step.backend == Backend::cpu &&
                       !has_replaced_kernel(*step.op) && !has_replaced_kernel(op_of<ops::Copy>());
    const int axis = joins ? static_cast<const ops::AxisParams*>(step.params.get())->axis : 0;
    if (!joins || step.outputs[0].view.shape[axis] > most_parts) {
      steps.push_back(std::move(step));
    } else {
      std::ranges::move(join_by_copies(step, trace), std::back_inserter(steps));
    }
  }
  trace.steps = std::move(steps);
}

/// The kernel of a matrix product widens an operand block by block, so a half weight need not be widened whole.
void read_halves_in_place(Trace& trace) {
  std::vector<const Place*> narrow(trace.buffers.size());
  for (Step& step : trace.steps) {
    if (step.op == &op_of<ops::MatMul>() && step.op->converts(step.backend, step.dtype)) {
      for (Place& x : step.inputs) {
        const Place* source = narrow[x.buffer];
        if (source == nullptr) continue;
        if (source->view.contiguous) {
          x.view.offset += source->view.offset;
        } else if (x.view.contiguous && x.view.shape == source->view.shape) {
          x.view = source->view;
        } else {
          continue;
        }
        x.buffer = source->buffer;
        x.view.dtype = source->view.dtype;
      }
    }
    if (step.op == &op_of<ops::AsType>() && is_half(step.dtype) && !has_replaced_kernel(*step.op) &&
        stays_as_it_is(trace, step.inputs[0].buffer) && stays_as_it_is(trace, step.outputs[0].buffer))
      narrow[step.outputs[0].buffer] = &step.inputs[0];
  }
}

/// Loops can read any layout, so a copy that only they use, as it is, need not be made.
void forward_copies(Trace& trace) {
  std::vector<const Step*> copies(trace.buffers.size());
  const std::vector<bool> kept = kept_buffers(trace);
  for (const Step& step : trace.steps) {
    const std::optional<Nest> nest = nest_of(step);
    for (const Place& x : step.inputs) {
      const Step*& copy = copies[x.buffer];
      if (copy != nullptr && (!nest || nest->kind == Nest::Kind::product || (trace.exact && !nest->is_exact()) ||
                              static_cast<const Layout&>(x.view) != copy->outputs[0].view))
        copy = nullptr;
    }
    if (nest && step.op == &op_of<ops::Copy>() && !kept[step.outputs[0].buffer] &&
        step.inputs[0].view.shape == nest->shape && stays_as_it_is(trace, step.inputs[0].buffer) &&
        stays_as_it_is(trace, step.outputs[0].buffer))
      copies[step.outputs[0].buffer] = &step;
  }
  for (Step& step : trace.steps) {
    for (Place& x : step.inputs) {
      if (copies[x.buffer] != nullptr) x = copies[x.buffer]->inputs[0];
    }
  }
}

/// These ops multiply a gradient by a costly slope. Higher derivatives take many at one point, which then share it.
void share_slopes(Trace& trace) {
  const auto point_of = [&](const Step& step) {
    constexpr std::string_view steps[] = {"tanh_step", "sigmoid_step", "gelu_gradient", "silu_gradient"};
    if (std::ranges::count(steps, step.op->name) == 0 || !nest_of(step) ||
        !stays_as_it_is(trace, step.inputs[1].buffer) || has_replaced_kernel(op_of<ops::ChainMultiply>()))
      return std::string();
    return step.op->name + key_of(step.inputs[1]);
  };
  constexpr int fewest_uses = 3;
  std::map<std::string, std::pair<int, std::optional<Place>>> slopes;
  for (const Step& step : trace.steps) ++slopes[point_of(step)].first;
  slopes[""].first = 0;
  for (std::vector<Step> given = std::exchange(trace.steps, {}); Step & step : given) {
    if (auto& [uses, slope] = slopes[point_of(step)]; uses >= fewest_uses) {
      if (!slope) {
        const RawArray& x = step.inputs[1].view;
        const NDArray one = unseen_copy(raw(from_scalar(1, x.dtype)));
        Step first = step;
        first.in_place = false;
        first.inputs[0] = {trace.add_constant(one), raw(one)};
        slope = first.outputs[0] = dense_place(trace.add_temporary(x.size * item_size(x.dtype)), x.shape, x.dtype);
        trace.steps.push_back(std::move(first));
      }
      step.op = &op_of<ops::ChainMultiply>();
      step.inputs[1] = *slope;
    }
    trace.steps.push_back(std::move(step));
  }
}

bool repeats_along(const RawArray& x, int axis) {
  const int64_t item = item_size(x.dtype), step = x.strides[axis] * item;
  const auto is_repeated = [&](const char* element) { return std::memcmp(element, element + step, item) == 0; };
  if (!is_repeated(x.bytes())) return false;
  RawArray rest = x;
  --rest.shape[axis];
  const StridedLoop<1> loop(rest.shape, {&rest});
  bool repeats = true;
  loop.for_each_run(0, loop.size(), [&](const auto& at, int64_t count) {
    const int64_t stride = loop.axis(0).strides[0];
    const char* const run = x.bytes() + at[0];
    if (stride == item) return void(repeats = repeats && std::memcmp(run, run + step, count * item) == 0);
    for (int64_t i = 0; i < count && repeats; ++i) repeats = is_repeated(run + i * stride);
  });
  return repeats;
}

/// Folding spells out broadcasts, such as a gradient of ones. This finds them again.
Place compacted(const Place& place, Trace& trace) {
  RawArray distinct = place.view;
  static_cast<Layout&>(distinct) = without_repeats(distinct);
  distinct.base = raw(trace.buffers[place.buffer].array).base;
  const int64_t before = element_count(distinct.shape);
  for (int axis = 0; axis < distinct.shape.rank(); ++axis) {
    if (distinct.shape[axis] > 1 && repeats_along(distinct, axis)) distinct.shape[axis] = 1;
  }
  describe_view(distinct);
  if (distinct.size == before) return place;
  const NDArray copy = unseen_copy(distinct);
  RawArray view = raw(copy);
  ops::BroadcastTo::view(view, {place.view.shape});
  describe_view(view);
  return {trace.add_constant(copy), view};
}

void compact_constants(Trace& trace) {
  std::map<std::string, Place> done;
  for (Step& step : trace.steps) {
    for (Place& input : step.op->elementwise&& step.is_pure() ? std::span(step.inputs) : std::span<Place>()) {
      const auto& [buffer, x] = input;
      if (trace.buffers[buffer].kind != Buffer::Kind::constant || x.size < 2) continue;
      const auto [known, is_new] = done.try_emplace(key_of(input));
      input = is_new ? known->second = compacted(input, trace) : known->second;
    }
  }
}

/// The shape in which a view cuts a buffer of `size` elements.
Shape shape_behind(const RawArray& view, int64_t size) {
  Shape shape;
  for (const int64_t axis : axes_by_stride(view)) {
    const int64_t stride = view.strides.data()[axis];
    if (view.shape.data()[axis] > 1 && stride > 0 && size % stride == 0)
      shape.push_back(std::exchange(size, stride) / stride);
  }
  if (size > 1) shape.push_back(size);
  return shape;
}

/// Gradients and tangents of whole storages have one axis. A step on such takes the shape that its input was made in.
void shape_flat_steps(Trace& trace) {
  std::vector<const RawArray*> written(trace.buffers.size());
  for (Step& step : trace.steps) {
    const bool is_flat = step.op->elementwise && step.is_pure() && step.outputs[0].view.shape.rank() == 1 &&
                         step.outputs[0].view.contiguous && step.outputs[0].view.size > 1;
    const auto is_dense = [&](const Place& x) { return x.view.contiguous && x.view.size == step.outputs[0].view.size; };
    const auto is_single = [](const Place& x) { return element_count(without_repeats(x.view).shape) == 1; };
    const auto has_shape = [&](const Place& x) {
      return is_dense(x) && written[x.buffer] != nullptr &&
             x.view.size * item_size(x.view.dtype) == trace.buffers[x.buffer].bytes &&
             shape_behind(*written[x.buffer], x.view.size).rank() > 1;
    };
    const auto source = is_flat ? std::ranges::find_if(step.inputs, has_shape) : step.inputs.end();
    if (source != step.inputs.end() &&
        std::ranges::all_of(step.inputs, [&](const Place& x) { return is_dense(x) || is_single(x); })) {
      const Shape shape = shape_behind(*written[source->buffer], source->view.size);
      for (auto* places : {&step.inputs, &step.outputs}) {
        for (Place& x : *places) {
          const Shape own = is_dense(x) ? shape : Shape();
          static_cast<Layout&>(x.view) = {own, contiguous_strides(own), x.view.offset};
          describe_view(x.view);
        }
      }
    }
    for (const Place& y : step.outputs) written[y.buffer] = &y.view;
  }
}

/// A large array that a few cheap steps make of small ones, such as pairwise differences, is made again for each of its
/// users. Those that share a loop then share it again.
class Recomputation {
 public:
  explicit Recomputation(Trace& trace) : trace_(trace), cheap_(trace.buffers.size()), users_(cheap_.size()) {
    std::vector<Step> given = std::exchange(trace.steps, {});
    for (const Step& step : given) {
      for (const Place& x : step.inputs) ++users_[x.buffer];
    }
    for (const Step& step : given) {
      const std::optional<Nest> nest = nest_of(step);
      Step changed = step;
      if (nest && !note_if_cheap(step, *nest)) {
        for (Place& x : changed.inputs) make_again(x);
      }
      trace.steps.push_back(std::move(changed));
    }
  }

 private:
  struct Cheap {
    const Step* step = nullptr;
    int cost = 0;
    bool is_shared = false;
  };

  bool is_whole(const Place& x) const {
    const Step* step = cheap_[x.buffer].step;
    return step != nullptr && x.view.size == step->outputs[0].view.size && !is_broadcast(x.view);
  }

  bool note_if_cheap(const Step& step, const Nest& nest) {
    constexpr int64_t smallest = 1 << 14, growth = 4, most_steps = 6;
    const auto& [output, y] = step.outputs[0];
    if (nest.kind != Nest::Kind::map || nest.run->effort == cpu::Effort::heavy || y.size < smallest ||
        trace_.buffers[output].written_in_place)
      return false;
    Cheap cheap{&step, 1, users_[output] > 1};
    for (const Place& x : step.inputs) {
      if (is_whole(x)) {
        cheap.cost += cheap_[x.buffer].cost;
        cheap.is_shared |= cheap_[x.buffer].is_shared;
      } else if (growth * element_count(without_repeats(x.view).shape) > y.size || !stays_as_it_is(trace_, x.buffer)) {
        return false;
      }
    }
    if (cheap.cost <= most_steps) cheap_[output] = cheap;
    return cheap.cost <= most_steps;
  }

  void make_again(Place& x) {
    if (!is_whole(x) || !cheap_[x.buffer].is_shared) return;
    Step step = *cheap_[x.buffer].step;
    for (Place& input : step.inputs) make_again(input);
    x.buffer = step.outputs[0].buffer = trace_.add_temporary(trace_.buffers[x.buffer].bytes);
    trace_.steps.push_back(std::move(step));
  }

  Trace& trace_;
  std::vector<Cheap> cheap_;
  std::vector<int> users_;
};

}  // namespace

void prepare_for_fusion(Trace& trace) {
  split_small_joins(trace);
  read_halves_in_place(trace);
  forward_copies(trace);
  share_slopes(trace);
  compact_constants(trace);
  shape_flat_steps(trace);
  const Recomputation recomputation(trace);
}

}  // namespace ndtape::detail::compiling
