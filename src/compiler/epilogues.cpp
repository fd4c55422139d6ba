// Fuses into a matrix product or a convolution the element-wise steps that alone read its result: a bias, a batch norm,
// a residual sum, bounds, and at last any one function.

#include <algorithm>
#include <cmath>
#include <cstring>

#include <fmt/ranges.h>

#include "backends/cpu/layer_kernels.hpp"
#include "compiler/nest.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/products.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail::compiling {
namespace {

using cpu::Epilogue;
using std::int64_t;
using Kind = Epilogue::Stage::Kind;

/// The kernel of a fused step. The operands of its stages are the step's last inputs.
struct Layer {
  void operator()(const KernelCall& call) const {
    Epilogue bound = epilogue;
    const int first = call.num_inputs() - static_cast<int>(epilogue.count);
    for (std::size_t i = 0; i < bound.count; ++i)
      bound.room[i].operand.data = call.input(first + static_cast<int>(i)).data<float>();
    convolves ? cpu::convolve_and_finish(call, first, bound) : cpu::matmul_and_finish(call, bound);
  }

  bool convolves;
  /// Of the result, as a matrix.
  int64_t columns;
  Epilogue epilogue = {};
  std::vector<std::string> names = {};
};

std::optional<Layer> layer_of(const Step& step) {
  // A fused loop has less overhead.
  constexpr int64_t smallest = 1024;
  const bool convolves = step.op == &op_of<ops::Convolve>();
  const auto is_plain = [](const Place& x) { return x.view.dtype == DType::float32 && x.view.size > 0; };
  if ((!convolves && step.op != &op_of<ops::MatMul>()) || !step.is_pure() || step.in_place ||
      step.backend != Backend::cpu || has_replaced_kernel(*step.op) || !std::ranges::all_of(step.inputs, is_plain))
    return std::nullopt;
  const RawArray &a = step.inputs[0].view, &b = step.inputs[1].view, &y = step.outputs[0].view;
  if (!convolves) {
    const bool suits =
        std::min(a.shape.rank(), b.shape.rank()) >= 2 && y.size >= smallest && y.shape[-1] >= 16 && !nest_of(step);
    return suits ? std::optional(Layer{false, y.shape[-1]}) : std::nullopt;
  }
  const bool suits =
      y.strides[1] == 1 && y.size > 0 &&
      cpu::prefers_channels_last(*static_cast<const ConvolveParams*>(step.params.get()), a.shape, b.shape, y.shape);
  return suits ? std::optional(Layer{true, y.shape[1]}) : std::nullopt;
}

/// An operand of a step of this shape as a matrix of so many columns, if it is one number, one row, or all of it.
std::optional<cpu::Matrix<float>> as_matrix(const RawArray& x, const Shape& shape, int64_t columns) {
  const int64_t distinct = element_count(without_repeats(x).shape);
  if (distinct == 1) return cpu::Matrix<float>{nullptr, 0, 0};
  if (x.contiguous && x.size == element_count(shape)) return cpu::Matrix<float>{nullptr, columns, 1};
  int axis = -1;
  while (shape[axis] == 1) --axis;
  const bool is_row = shape[axis] == columns && distinct == columns && x.shape[axis] == columns && x.strides[axis] == 1;
  return is_row ? std::optional(cpu::Matrix<float>{nullptr, 0, 1}) : std::nullopt;
}

class Epilogues {
 public:
  explicit Epilogues(Trace& trace)
      : trace_(trace),
        kept_(kept_buffers(trace)),
        readers_(kept_.size()),
        last_write_(kept_.size(), -1),
        layers_(trace.steps.size()) {
    for (const Step& step : trace.steps) {
      for (const Place& x : step.inputs) ++readers_[x.buffer];
    }
  }

  void fuse() {
    for (int i = 0; i < std::ssize(trace_.steps); ++i) {
      layers_[i] = layer_of(trace_.steps[i]);
      const std::optional<Nest> nest = nest_of(trace_.steps[i]);
      for (int input = 0; nest && nest->kind == Nest::Kind::map && input < std::ssize(nest->inputs); ++input) {
        if (try_to_fuse(i, *nest, input)) break;
      }
      const Step& step = trace_.steps[i];
      for (const Place& y : step.outputs) last_write_[y.buffer] = i;
      if (!step.is_pure() || step.op->traits.reads_anything) last_effect_ = i;
    }
    for (int i = 0; i < std::ssize(trace_.steps); ++i) {
      std::optional<Layer>& layer = layers_[i];
      if (!layer || layer->names.empty()) continue;
      Step& step = trace_.steps[i];
      const std::string name = fmt::format("fused({}, {})", step.op->name, fmt::join(layer->names, ", "));
      step.op = trace_.own_ops.emplace_back(blank_op(name)).get();
      step.kernel = std::move(*layer);
    }
    std::erase_if(trace_.steps, [](const Step& step) { return step.op == nullptr; });
  }

 private:
  /// The layer takes the step's place, since the step's other operand may be made after it.
  bool try_to_fuse(int place, const Nest& nest, int input) {
    Step& step = trace_.steps[place];
    const auto& [buffer, x] = step.inputs[input];
    const Place y = step.outputs[0];
    const int from = last_write_[buffer];
    if (from <= last_effect_ || readers_[buffer] != 1 || kept_[buffer] || trace_.buffers[buffer].written_in_place)
      return false;
    Step& product = trace_.steps[from];
    std::optional<Layer>& layer = layers_[from];
    const auto is_whole = [&](const RawArray& z) {
      return z.contiguous && z.offset == 0 && z.size == product.outputs[0].view.size && z.dtype == DType::float32;
    };
    const auto has_changed = [&](const Place& operand) { return last_write_[operand.buffer] > from; };
    if (!layer || step.in_place || !is_whole(x) || !is_whole(y.view) ||
        std::ranges::any_of(product.inputs, has_changed) || !add_stages(*layer, product.inputs, step, nest, input))
      return false;
    layer->names.push_back(step.op->name);
    product.outputs[0].buffer = y.buffer;
    step = std::exchange(product, {Step::Kind::kernel, nullptr});
    layers_[place] = std::exchange(layer, std::nullopt);
    return true;
  }

  bool add_stages(Layer& layer, std::vector<Place>& operands, const Step& step, const Nest& nest, int input) {
    Epilogue& epilogue = layer.epilogue;
    // A clip takes two stages, and a convolution's bias one.
    if (epilogue.activation != nullptr || epilogue.count + 3 > Epilogue::most_stages) return false;
    const std::string_view op = step.op->name;
    if (step.inputs.size() == 2) {
      const Place& other = step.inputs[1 - input];
      const auto matrix = as_matrix(other.view, nest.shape, layer.columns);
      if (!matrix || other.view.dtype != DType::float32 ||
          (op != "add" && op != "multiply" && (op != "subtract" || input != 0)))
        return false;
      epilogue.add(op == "add" ? Kind::add : op == "multiply" ? Kind::multiply : Kind::subtract, *matrix);
      operands.push_back(other);
      return true;
    }
    if (step.inputs.size() != 1) return false;
    float bounds[2] = {};
    for (int i = 0; op == "clip" && i < 2; ++i) std::memcpy(&bounds[i], &nest.attributes[i], sizeof(float));
    const auto is_odd = [](float x) { return std::isnan(x) || (x == 0 && std::signbit(x)); };
    if ((op != "relu" && op != "clip") || std::ranges::any_of(bounds, is_odd)) {
      epilogue.activation = nest.run->function;
      epilogue.attributes = nest.attributes;
      return true;
    }
    for (int i = 0; i < (op == "clip" ? 2 : 1); ++i) {
      const NDArray bound = unseen_copy(raw(from_scalar(bounds[i], DType::float32)));
      epilogue.add(i == 0 ? Kind::at_least : Kind::at_most, {nullptr, 0, 0});
      operands.push_back({trace_.add_constant(bound), raw(bound)});
      last_write_.push_back(-1);
    }
    return true;
  }

  Trace& trace_;
  std::vector<bool> kept_;
  std::vector<int> readers_, last_write_;
  /// By step.
  std::vector<std::optional<Layer>> layers_;
  int last_effect_ = -1;
};

}  // namespace

void fuse_epilogues(Trace& trace) { Epilogues(trace).fuse(); }

}  // namespace ndtape::detail::compiling
