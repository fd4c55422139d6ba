// Chooses which of a network's arrays have their channels last in memory. Convolutions can read and write either
// layout. Element-wise steps, joins and pooling pass a layout on, and the arrays that they link change together if that
// saves more transposing than it causes. Every other step gets a copy in the first layout, and so gives the same bits.

#include <algorithm>
#include <climits>
#include <numeric>
#include <optional>
#include <span>

#include "backends/cpu/conv/byte_layers.hpp"
#include "backends/cpu/layer_kernels.hpp"
#include "backends/dense.hpp"
#include "compiler/byte_pooling.hpp"
#include "compiler/nest.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/joining.hpp"
#include "ndtape/ops/pooling.hpp"
#include "ndtape/ops/quantized.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;

/// With fewer, loops along the channels would be too short.
constexpr int64_t fewest_channels = 8;

/// A buffer of examples, each of so many channels of so many cells.
struct Planes {
  static Planes around(const RawArray& x, int axis) {
    return {x.shape[axis], element_count(sub_shape(x.shape, axis + 1, x.shape.rank())), x.dtype};
  }

  /// The same elements once the channels are last. Nothing where an axis runs across cells and channels both.
  std::optional<RawArray> turned(RawArray x) const {
    if (channels == 0 || x.dtype != dtype) return std::nullopt;
    const int64_t before[] = {1, cells, cells * channels}, after[] = {channels, 1, cells * channels};
    int64_t least[] = {x.offset % cells, x.offset / cells % channels, x.offset / before[2]};
    int64_t most[] = {least[0], least[1], least[2]};
    x.offset = std::inner_product(least, least + 3, after, int64_t{0});
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      const int digit = x.strides[axis] % before[2] == 0 ? 2 : x.strides[axis] % cells == 0 ? 1 : 0;
      const int64_t steps = x.strides[axis] / before[digit];
      (steps < 0 ? least : most)[digit] += steps * (x.shape[axis] - 1);
      x.strides[axis] = steps * after[digit];
    }
    describe_view(x);
    const bool fits = std::min(least[0], least[1]) >= 0 && most[0] < cells && most[1] < channels;
    return fits ? std::optional(x) : std::nullopt;
  }

  int64_t channels = 0, cells = 0;
  DType dtype = DType::float32;
};

/// An operand of an element-wise step, with the axis that is so far from the end moved last.
Place with_axis_last(Place x, int from_end) {
  if (x.view.shape.rank() < -from_end)
    ops::BroadcastTo::view(x.view, {joined(Ints::filled(-from_end - x.view.shape.rank(), 1), x.view.shape)});
  std::rotate(x.view.shape.end() + from_end, x.view.shape.end() + from_end + 1, x.view.shape.end());
  std::rotate(x.view.strides.end() + from_end, x.view.strides.end() + from_end + 1, x.view.strides.end());
  describe_view(x.view);
  return x;
}

/// Whether a loop along that axis would have to gather an operand that a transposition reads faster.
bool lies_across(const RawArray& x, int from_end) {
  const Shape distinct = without_repeats(x).shape;
  return distinct.rank() >= -from_end && distinct[from_end] > 1 && x.strides[from_end] != 1 &&
         element_count(sub_shape(distinct, distinct.rank() + from_end, distinct.rank())) > distinct[from_end];
}

bool is_convolution(const Step& step) {
  return step.op == &op_of<ops::Convolve>() || step.op == &op_of<ops::ConvolveTransposed>() ||
         step.op == &op_of<ops::RequantizedConv>();
}

/// It has a kernel so that no loop takes it in, which would move its elements one by one.
Step transposing_step(Place from, Place to) {
  Step step = copy_step(std::move(from), std::move(to), false);
  step.kernel = [](const KernelCall& call) { copy_elements(call.output(), call.input(0)); };
  return step;
}

class Layouts {
 public:
  explicit Layouts(Trace& trace) : trace_(trace), arrays_(trace.buffers.size()), is_read_(kept_buffers(trace)) {
    for (int i = 0; i < std::ssize(arrays_); ++i) arrays_[i] = {.leader = i, .needs_first_layout = is_read_[i]};
    for (const Step& step : trace.steps) {
      for (const Place& x : step.inputs) is_read_[x.buffer] = true;
    }
    for (const Step& step : trace.steps) roles_.push_back(weigh(step));
    for (int i = 0; i < std::ssize(arrays_); ++i) {
      if (arrays_[i].needs_first_layout && arrays_[i].planes.channels > 0) group_of(i).gain -= arrays_[i].size;
    }
  }

  void apply() {
    auto role = roles_.begin();
    for (Step& step : std::exchange(trace_.steps, {})) rewrite(std::move(step), *role++);
    for (int buffer = 0; buffer < std::ssize(arrays_); ++buffer) {
      if (arrays_[buffer].needs_first_layout) turn_back(buffer);
    }
  }

 private:
  struct Array {
    /// Set where it could have its channels last.
    Planes planes = {};
    int64_t size = 0;
    int leader = 0;
    /// Of a leader: the elements that its group would not have to transpose, less those that it would.
    int64_t gain = 0;
    bool needs_first_layout = false;
    /// The buffer that holds it with its channels last.
    int twin = -1;
    /// All of it in the first layout, for as long as only the twin holds it.
    Place pending = {-1, {}};
  };
  struct Role {
    enum class Kind : std::uint8_t { other, convolution, weight_gradient, pooling, map, join };

    Kind kind = Kind::other;
    /// Of the channels, counted from the end.
    int axis = 0;
    /// The inputs that it can take with their channels last.
    std::vector<int> inputs = {};
  };
  using Kind = Role::Kind;

  Array& group_of(int buffer) {
    while (arrays_[buffer].leader != buffer) buffer = arrays_[buffer].leader = arrays_[arrays_[buffer].leader].leader;
    return arrays_[buffer];
  }
  void link(int a, int b) {
    Array &first = group_of(a), &second = group_of(b);
    if (&first == &second) return;
    first.gain += second.gain;
    second.leader = first.leader;
  }

  /// Counted from the end; 0 for an array that would not have one.
  int channel_axis(const Place& x) const {
    const std::optional<RawArray> turned = arrays_[x.buffer].planes.turned(x.view);
    for (int axis = -x.view.shape.rank(); turned && axis < 0; ++axis) {
      if (turned->strides[axis] == 1 && turned->shape[axis] >= fewest_channels) return axis;
    }
    return 0;
  }

  /// Of a `requantized_conv`. Nothing unless all its inputs but the first are constants.
  std::optional<cpu::ByteLayer> byte_layer(const Step& step) const {
    std::vector<RawArray> constants;
    for (const Place& x : std::span(step.inputs).subspan(1)) {
      const Buffer& buffer = trace_.buffers[x.buffer];
      if (buffer.kind != Buffer::Kind::constant) return std::nullopt;
      constants.emplace_back(x.view).base = raw(buffer.array).base;
    }
    const Shape& x = step.inputs[0].view.shape;
    const auto& p = *static_cast<const ops::Conv::Params*>(step.params.get());
    return cpu::ByteLayer{ops::Conv::windows({x, false}, constants[0].shape, p),
                          x,
                          constants[0],
                          constants[1],
                          constants[2],
                          constants[3],
                          constants[4],
                          constants[5]};
  }

  Kind kind_of(const Step& step) const {
    const auto is_empty = [](const Place& x) { return x.view.size == 0; };
    if (!step.is_pure() || step.in_place || step.backend != Backend::cpu || step.outputs.empty() ||
        is_empty(step.outputs[0]) || std::ranges::any_of(step.inputs, is_empty) || has_replaced_kernel(*step.op) ||
        trace_.buffers[step.outputs[0].buffer].written_in_place || !step.outputs[0].view.contiguous)
      return Kind::other;
    if (step.op->elementwise) return nest_of(step) ? Kind::map : Kind::other;
    if (step.op == &op_of<ops::Concat>()) return Kind::join;
    if (step.op == &op_of<ops::RequantizedConv>()) {
      const std::optional<cpu::ByteLayer> layer = byte_layer(step);
      return layer && cpu::can_pack(*layer) ? Kind::convolution : Kind::other;
    }
    if (step.dtype != DType::float32) return Kind::other;
    const Shape& y = step.outputs[0].view.shape;
    if (step.op == &op_of<ops::ConvolveWeights>()) {
      const auto& p = *static_cast<const ConvolveParams*>(step.params.get());
      return cpu::prefers_channels_last(p, step.inputs[0].view.shape, y, step.inputs[1].view.shape)
                 ? Kind::weight_gradient
                 : Kind::other;
    }
    if (is_convolution(step)) {
      const auto& p = *static_cast<const ConvolveParams*>(step.params.get());
      const Shape &x = step.inputs[0].view.shape, &weight = step.inputs[1].view.shape;
      const bool suits = step.op == &op_of<ops::Convolve>() ? cpu::prefers_channels_last(p, x, weight, y)
                                                            : cpu::transposes_by_phases(p, x, weight);
      return suits ? Kind::convolution : Kind::other;
    }
    const bool pools =
        step.op == &op_of<ops::WindowMax>() ? !is_read_[step.outputs[1].buffer] : step.op == &op_of<ops::WindowSum>();
    const bool suits = pools && cpu::pools_channels_last(*static_cast<const PoolWindowParams*>(step.params.get()));
    return suits ? Kind::pooling : Kind::other;
  }

  Role weigh(const Step& step) {
    Role role{kind_of(step)};
    const bool slides = role.kind != Kind::other && role.kind != Kind::map && role.kind != Kind::join;
    const int images = !slides ? INT_MAX : role.kind == Kind::weight_gradient ? 2 : 1;
    if (slides) role.axis = 1 - step.outputs[0].view.shape.rank();
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      const int axis = role.kind == Kind::other || i >= images ? 0 : channel_axis(step.inputs[i]);
      if (role.axis == 0) role.axis = axis;
      if (axis != 0 && axis == role.axis) {
        role.inputs.push_back(i);
      } else {
        arrays_[step.inputs[i].buffer].needs_first_layout = true;
      }
    }
    if (role.kind == Kind::weight_gradient) return role;
    if (role.kind != Kind::convolution && role.inputs.empty()) return {};

    const auto& [output, y] = step.outputs[0];
    const Planes planes = Planes::around(y, y.shape.rank() + role.axis);
    if (planes.cells > 1 && planes.channels >= fewest_channels) arrays_[output].planes = planes;
    arrays_[output].size = y.size;
    // A convolution of bytes then also has its weights packed, which saves more than a transposition costs.
    if (role.kind == Kind::convolution)
      group_of(output).gain += (step.op == &op_of<ops::RequantizedConv>() ? 2 : 1) * y.size;
    for (const int i : role.inputs) {
      const Place& x = step.inputs[i];
      if (role.kind != Kind::convolution) link(output, x.buffer);
      if (slides || planes.cells == 1) group_of(x.buffer).gain += x.view.size;
    }
    for (int i = 0; !slides && i < std::ssize(step.inputs); ++i) {
      if (std::ranges::count(role.inputs, i) == 0 && lies_across(step.inputs[i].view, role.axis))
        group_of(output).gain -= step.inputs[i].view.size;
    }
    return role;
  }

  void turn(Place& x) const {
    const Array& array = arrays_[x.buffer];
    if (const auto turned = array.twin >= 0 ? array.planes.turned(x.view) : std::nullopt) x = {array.twin, *turned};
  }

  void turn_back(int buffer) {
    if (buffer >= std::ssize(arrays_) || arrays_[buffer].pending.buffer < 0) return;
    Place turned = arrays_[buffer].pending;
    turn(turned);
    trace_.steps.push_back(transposing_step(turned, std::exchange(arrays_[buffer].pending, {-1, {}})));
  }

  Place transposed_copy(Place x) {
    static_cast<Layout&>(x.view) = without_repeats(x.view);
    describe_view(x.view);
    Place copy = dense_place(trace_.add_temporary(x.view.size * item_size(x.view.dtype)), x.view.shape, x.view.dtype);
    trace_.steps.push_back(transposing_step(x, copy));
    return copy;
  }

  /// With the channels as its last axis, a loop runs along them, and an epilogue can take it.
  void add_map(Step step, int axis) {
    for (Place& x : step.inputs) {
      const bool copies = step.op != &op_of<ops::Copy>() && lies_across(x.view, axis);
      x = copies ? transposed_copy(with_axis_last(x, axis)) : with_axis_last(x, axis);
    }
    step.outputs[0] = with_axis_last(step.outputs[0], axis);
    trace_.steps.push_back(std::move(step));
  }

  void rewrite(Step step, const Role& role) {
    for (const int i : role.inputs) turn(step.inputs[i]);
    for (const Place& x : step.inputs) turn_back(x.buffer);
    if (role.kind == Kind::other || group_of(step.outputs[0].buffer).gain <= 0)
      return trace_.steps.push_back(std::move(step));
    const Place y = step.outputs[0];
    if (arrays_[y.buffer].planes.channels > 0)
      arrays_[y.buffer].twin = trace_.add_temporary(trace_.buffers[y.buffer].bytes);
    turn(step.outputs[0]);
    if (role.kind == Kind::map) {
      add_map(std::move(step), role.axis);
    } else if (role.kind == Kind::join) {
      for (Step& copy : join_by_copies(step, trace_)) add_map(std::move(copy), role.axis);
    } else {
      if (role.kind == Kind::pooling) {
        step.kernel =
            step.op == &op_of<ops::WindowMax>() ? cpu::window_max_channels_last : cpu::window_sum_channels_last;
        step.outputs.resize(1);
      } else if (step.op == &op_of<ops::RequantizedConv>() && arrays_[y.buffer].twin >= 0) {
        if (const std::optional<cpu::ByteLayer> layer = byte_layer(step)) step.kernel = cpu::packed_kernel(*layer);
      }
      trace_.steps.push_back(std::move(step));
    }
    if (arrays_[y.buffer].twin >= 0) arrays_[y.buffer].pending = y;
  }

  Trace& trace_;
  std::vector<Array> arrays_;
  std::vector<bool> is_read_;
  std::vector<Role> roles_;
};

}  // namespace

void choose_layouts(Trace& trace) {
  if (std::ranges::any_of(trace.steps, is_convolution) && !has_replaced_kernel(op_of<ops::Copy>())) {
    Layouts(trace).apply();
    pool_before_widening(trace);
  }
}

}  // namespace ndtape::detail::compiling
