// Convolution, pooling, normalisation, attention and recurrences.

#include <algorithm>
#include <cmath>

#include "exchange/onnx_export/rules.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/padding.hpp"
#include "ndtape/ops/pooling.hpp"

namespace ndtape::detail::exporting {
namespace {

using L = const Lowering&;

constexpr ReduceOptions kept{.keepdims = true};

NDArray channels_first(L c) { return c.flag("channels_last") ? moveaxis(c[0], -1, 1) : c[0]; }
NDArray as_given(L c, const NDArray& y) { return c.flag("channels_last") ? moveaxis(y, 1, -1) : y; }
ArraySpec any_like(const NDArray& x) { return {free_sizes(x.rank()), x.dtype()}; }

Ints kernel_of(const NDArray& weight) {
  Ints kernel = ops::spatial_sizes(weight.shape());
  if (!is_concrete(kernel)) refuse("the sizes of its kernel are free");
  return kernel;
}

/// The spatial sizes with a large number for each that is free. It serves where padding does not depend on the size.
Ints some_sizes(const NDArray& x) {
  Ints sizes = ops::spatial_sizes(x.shape());
  for (int64_t& size : sizes) size = size == unknown_size ? int64_t{1} << 20 : size;
  return sizes;
}

Attributes window_attributes(const NDArray& x, const Ints& kernel, const ops::Sliding& sliding,
                             const Padding& padding) {
  const WindowParams& w = sliding.windows;
  Attributes attributes{
      {"kernel_shape", list_of(kernel)}, {"strides", list_of(w.stride)}, {"dilations", list_of(w.dilation)}};
  bool varies = false;
  for (int axis = 0; axis < kernel.rank(); ++axis) varies |= x.shape()[axis + 2] == unknown_size && w.stride[axis] > 1;
  if (!varies || padding.rule == Padding::given || padding.rule == Padding::causal) {
    attributes.push_back({"pads", list_of(joined(w.before, sliding.after))});
    return attributes;
  }
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (w.dilation[axis] > 1 || w.stride[axis] > kernel[axis])
      refuse("its padding depends on free sizes in a way that ONNX Runtime does not follow");
  }
  attributes.push_back({"auto_pad", padding.rule == Padding::same ? "SAME_UPPER" : "SAME_LOWER"});
  return attributes;
}

Lowered convolution(L c) {
  const auto& p = as<ops::Conv::Params>(c.params);
  Arrays inputs = c.in;
  const NDArray& x = inputs[0] = channels_first(c);
  const Ints kernel = kernel_of(c[1]);
  Attributes attributes =
      window_attributes(x, kernel, {some_sizes(x), kernel, p.stride, p.dilation, p.padding}, p.padding);
  attributes.push_back({"group", p.groups});
  return as_given(c, c.model.emit("Conv", inputs, any_like(x), attributes));
}

Lowered transposed_convolution(L c) {
  const auto& p = as<ops::ConvTranspose::Params>(c.params);
  const NDArray x = channels_first(c);
  const Ints kernel = kernel_of(c[1]), sizes = some_sizes(x);
  if (!p.output_size.values.empty() && sizes != ops::spatial_sizes(x.shape()))
    refuse("it has an output_size, and the sizes of its input are free");
  const ConvolveParams w = ops::ConvTranspose::windows({joined({1, 1}, sizes), false}, c[1].shape(), p);
  // Cells that no input reaches are added afterwards, since output_padding must stay below the stride.
  Ints cut, added{0, 0};
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const int64_t spare = (sizes[axis] - 1) * w.stride[axis] + ops::reach_of(kernel[axis], w.dilation[axis]) -
                          w.before[axis] - w.size[axis];
    cut.push_back(std::max<int64_t>(spare, 0));
    added.push_back(std::max<int64_t>(-spare, 0));
  }
  const Ints nothing = Ints::filled(x.rank(), 0);
  const NDArray bias = c.in.size() == 3 ? c[2] : NDArray();
  NDArray y = c.model.emit("ConvTranspose", {x, c[1], added == nothing ? bias : NDArray()}, any_like(x),
                           {{"kernel_shape", list_of(kernel)},
                            {"strides", list_of(w.stride)},
                            {"dilations", list_of(w.dilation)},
                            {"pads", list_of(joined(w.before, cut))},
                            {"group", p.groups}});
  if (added != nothing) y = pad(y, nothing, added);
  if (added != nothing && bias.defined()) y = y + reshape(bias, ops::along_axis(x.rank(), 1, -1));
  return as_given(c, y);
}

template <bool Largest> Lowered pooled(L c) {
  const auto& p = as<ops::PoolParams>(c.params);
  NDArray x = channels_first(c);
  if (is_integer(x.dtype())) {
    if (item_size(x.dtype()) == 8) refuse("ONNX Runtime has no MaxPool for {}", x.dtype());
    x = x.astype(DType::float64);
  }
  const Ints kernel = ops::per_axis("kernel", p.kernel, x.rank() - 2, 1), sizes = some_sizes(x);
  const auto slide = [&](bool ceil_mode) {
    return ops::Sliding(sizes, kernel, p.stride.values.empty() ? p.kernel : p.stride, p.dilation, p.padding, ceil_mode);
  };
  const ops::Sliding sliding = slide(p.ceil_mode);
  bool overhangs = false;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const int64_t before = sliding.windows.before[axis], after = sliding.after[axis];
    if (std::max(before, after) >= kernel[axis]) refuse("ONNX Runtime pads by less than the kernel's size");
    const int64_t end = (sliding.windows.size[axis] - 1) * sliding.windows.stride[axis] +
                        ops::reach_of(kernel[axis], sliding.windows.dilation[axis]);
    overhangs |= end > before + sizes[axis] + after || x.shape()[axis + 2] == unknown_size;
  }
  Attributes attributes = window_attributes(x, kernel, sliding, p.padding);
  if (p.ceil_mode && p.padding.rule == Padding::given && overhangs) attributes.push_back({"ceil_mode", 1});
  if (!Largest) attributes.push_back({"count_include_pad", p.count_padding ? 1 : 0});
  return as_given(c, c.model.emit(Largest ? "MaxPool" : "AveragePool", {x}, any_like(x), attributes));
}

template <bool Largest> Lowered globally_pooled(L c) {
  const NDArray x = channels_first(c);
  Ints axes;
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  return Largest ? max(x, axes) : mean(x, axes);
}

/// Other cases are composed, because runtimes round their positions differently.
Lowered resized(L c) {
  const double scale = c.has("scale") ? c.real("scale") : 0;
  const bool nearest = c.text("mode") == "nearest", is_whole = scale >= 1 && scale == std::floor(scale);
  if (c[0].dtype() != DType::float32 || c[0].rank() != 4 || !(is_whole || (!nearest && scale == 0))) return {};
  const NDArray x = channels_first(c);
  const char* const positions = nearest ? "asymmetric" : c.flag("align_corners") ? "align_corners" : "half_pixel";
  Arrays inputs{x, {}, array({1.0, 1.0, scale, scale}, DType::float32)};
  if (!is_whole)
    inputs = {
        x, {}, {}, concat({shape_of(x)(range(0, 2)), constant_list(ops::per_axis("size", c.ints("size"), 2, 0))})};
  return as_given(
      c, c.model.emit(
             "Resize", inputs, any_like(x),
             {{"mode", c.text("mode")}, {"coordinate_transformation_mode", positions}, {"nearest_mode", "floor"}}));
}

Lowered mixed_cells(L c) {
  if (c.has("spread_over")) return {};
  NDArray weights = ops::in_dtype(c[2], c[0].dtype());
  for (int axis = c.axis() + 1; axis < c[0].rank(); ++axis) weights = expand_dims(weights, -1);
  return sum(ops::times(weights, take(c[0], c[1], c.axis())), c.axis() + 1);
}

/// A constant slice gives zeros, even without an epsilon.
NDArray standardised(const NDArray& x, const Ints& axes, double epsilon, bool centered = true) {
  const NDArray y = centered ? x - mean(x, axes, kept) : x, spread = sqrt(mean(square(y), axes, kept) + epsilon);
  return epsilon > 0 ? y / spread : where(spread == 0, 0, y / spread);
}

/// With the call's weight and bias, which lie along these axes.
NDArray scaled(L c, NDArray y, const Ints& axes) {
  Ints others;
  for (int axis = axes.empty() ? y.rank() : static_cast<int>(axes[0]); axis < y.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) others.push_back(axis - y.rank());
  }
  const Arrays affine = c.flagged(1, {"has_weight", "has_bias"});
  if (affine[0].defined()) y = y * expand_dims(affine[0], others);
  return affine[1].defined() ? y + expand_dims(affine[1], others) : y;
}

template <bool Centered> Lowered layer_normalised(L c) {
  const Ints axes = c.axes();
  const double epsilon = c.real("epsilon");
  if (Centered && c.flag("has_weight") && epsilon > 0 && c[0].dtype() == DType::float32 && !axes.empty() &&
      axes[0] == c[0].rank() - axes.rank())
    return c.emit("LayerNormalization", c.in, {{"axis", axes[0]}, {"epsilon", static_cast<float>(epsilon)}});
  return scaled(c, standardised(c[0], axes, epsilon, Centered), axes);
}

Lowered group_normalised(L c) {
  const NDArray x = channels_first(c), groups = reshape_after(c.model, x, 1, {c.integer("groups"), -1});
  return as_given(c, scaled(c, reshape_like(c.model, standardised(groups, {2}, c.real("epsilon")), x), {1}));
}

/// As ONNX's op where that fits, since runtimes fold it into a convolution.
Lowered batch_normalised(L c) {
  if (c.flag("channels_last") || c.in.size() != 5 || c[0].dtype() != DType::float32) return {};
  return c.emit("BatchNormalization", {c[0], c[3], c[4], c[1], c[2]},
                {{"epsilon", static_cast<float>(c.real("epsilon"))}});
}

Lowered attended(L c) {
  Arrays x = c.in;
  const int64_t heads = c.has("heads") ? c.integer("heads") : 1, features = c[0].shape()[-1];
  if (features == unknown_size && !c.has("scale")) refuse("the number of its features is free");
  for (std::size_t i = 0; i < 3 && c.has("heads"); ++i) {
    const int64_t width = x[i].shape()[-1];
    x[i] = swapaxes(reshape_after(c.model, x[i], x[i].rank() - 1, {heads, width < 0 ? -1 : width / heads}), -3, -2);
  }
  const auto width = static_cast<double>(std::max<int64_t>(features / heads, 1));
  NDArray scores = matmul(x[0], swapaxes(x[1], -2, -1)) * (c.has("scale") ? c.real("scale") : 1 / std::sqrt(width)),
          visible;
  if (x.size() > 3) {
    const bool is_added = x[3].dtype() != DType::boolean;
    if (is_added) scores = scores + ops::in_dtype(x[3], scores.dtype());
    visible = is_added ? x[3] != -HUGE_VAL : x[3];
  }
  if (c.flag("causal")) {
    const NDArray earlier =
        expand_dims(counting_to(c.model, size_along(x[0], -2)), 1) >= counting_to(c.model, size_along(x[1], -2));
    visible = visible.defined() ? visible & earlier : earlier;
  }
  NDArray weights = softmax(visible.defined() ? where(visible, scores, -HUGE_VAL) : scores);
  // A query that sees no key gives zeros.
  if (x.size() > 3) weights = where(visible, weights, 0);
  const NDArray y = matmul(weights, x[2]);
  return c.has("heads") ? reshape_after(c.model, swapaxes(y, -3, -2), y.rank() - 2, {c.results[0].shape[-1]}) : y;
}

/// A variant that ONNX Runtime lacks or reads otherwise is composed, which unrolls its steps.
template <int Gates> Lowered recurrence(L c) {
  const Arrays given = c.flagged(
      3, {"has_bias_ih", "has_bias_hh", "has_hidden", "has_cell", "has_peepholes", "has_lengths", "has_mask"});
  const auto is = [&](std::string_view role, const std::string& usual) { return c.attrs.get(role, usual) == usual; };
  const bool is_relu = Gates == 1 && is("candidate", "relu");
  const int64_t units = c[2].shape()[1];
  if (given[6].defined() || c.has("clip") || c.attrs.get("coupled_gates", false) || !is("gate", "sigmoid") ||
      !is("output", "tanh") || !(is_relu || is("candidate", "tanh")) || units < 1 || c[0].size() == 0)
    return {};
  const DType dtype = c[0].dtype();
  // ONNX has an LSTM's gates as input, output, forget and cell, and a GRU's as update, reset and new.
  const Ints gates = Gates == 4 ? Ints{0, 3, 1, 2} : Gates == 3 ? Ints{1, 0, 2} : Ints{0};
  const auto reordered = [&](const NDArray& x, const Ints& order) {
    const NDArray rows = flatten(expand_dims(constant_list(order), 1) * units + arange(units));
    return expand_dims(x.defined() ? take(ops::in_dtype(x, dtype), rows, 0) : zeros(rows.shape(), dtype), 0);
  };
  const auto state = [&](const NDArray& x) { return x.defined() ? expand_dims(ops::in_dtype(x, dtype), 0) : x; };
  const NDArray& lengths = given[5];
  Arrays inputs{swapaxes(c[0], 0, 1),
                reordered(c[1], gates),
                reordered(c[2], gates),
                concat({reordered(given[0], gates), reordered(given[1], gates)}, 1),
                lengths.defined() ? c.model.cast(lengths, DType::int32) : lengths,
                state(given[2]),
                state(given[3])};
  if (given[4].defined()) inputs.push_back(reordered(given[4], {0, 2, 1}));
  Attributes attributes{{"hidden_size", units}, {"direction", c.flag("reverse") ? "reverse" : "forward"}};
  if (Gates == 3) attributes.push_back({"linear_before_reset", c.flag("reset_before_product") ? 0 : 1});
  if (is_relu) attributes.push_back({"activations", std::vector<std::string>{"Relu"}});
  std::vector<ArraySpec> specs(c.results.size(), {free_sizes(3), dtype});
  specs[0].shape = free_sizes(4);
  Arrays y = c.model.emit_all(Gates == 4 ? "LSTM" : Gates == 3 ? "GRU" : "RNN", inputs, specs, attributes);
  y[0] = swapaxes(squeeze(y[0], 1), 0, 1);
  for (std::size_t i = 1; i < y.size(); ++i) {
    y[i] = squeeze(y[i], 0);
    // A sequence without steps keeps its first state.
    const NDArray& first = given[i + 1];
    if (lengths.defined())
      y[i] =
          where(expand_dims(lengths == 0, 1), first.defined() ? ops::in_dtype(first, dtype) : zeros({}, dtype), y[i]);
  }
  return y;
}

Lowered last_step(L c) {
  const NDArray x = moveaxis(c[0], c.axis("time_axis"), 1);
  if (c.in.size() == 1) return x(all(), -1);
  const NDArray steps = where(c[1].astype(DType::boolean), counting_to(c.model, size_along(x, 1)), 0);
  const NDArray indices[] = {counting_to(c.model, size_along(x, 0)), max(steps, 1)};
  return ops::take_at(x, indices, {});
}

}  // namespace

Rules network_rules() {
  return {
      {"attend", attended},
      {"attention", attended},
      {"avg_pool", pooled<false>},
      {"batch_norm", batch_normalised},
      {"conv", convolution},
      {"conv_transpose", transposed_convolution},
      {"global_avg_pool", globally_pooled<false>},
      {"global_max_pool", globally_pooled<true>},
      {"group_norm", group_normalised},
      {"gru", recurrence<3>},
      {"last_time_step", last_step},
      {"layer_norm", layer_normalised<true>},
      {"lstm", recurrence<4>},
      {"max_pool", pooled<true>},
      {"mix_cells", mixed_cells},
      {"resize", resized},
      {"rms_norm", layer_normalised<false>},
      {"rnn", recurrence<1>},
      {"standardize", [](L c) -> Lowered { return standardised(c[0], c.axes(), 0); }},
  };
}

}  // namespace ndtape::detail::exporting
