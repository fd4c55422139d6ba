// Element-wise ops, reductions and products.

#include <cmath>
#include <limits>

#include "exchange/builder.hpp"
#include "exchange/means.hpp"
#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/accumulations.hpp"
#include "ndtape/ops/contractions.hpp"
#include "ndtape/ops/linalg.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

using Binary = NDArray (*)(Operand, Operand);

template <NDArray (*F)(Operand)> Arrays unary(SourceNode& n) { return {in_dtype(F(n[0]), n[0].dtype())}; }

/// Before opset 7 the second operand could be aligned with any axis of the first.
NDArray second_operand(SourceNode& n) {
  if (n.version >= 7) return n[1];
  const bool broadcasts = n.attrs.flag("broadcast", false), has_axis = n.attrs.has("axis");
  const int axis = n.attrs.small("axis", 0);
  if (!broadcasts || !has_axis) return n[1];
  const int rank = SourceNode::rank(n[0]);
  return expand_dims(n[1], axes_from(SourceNode::rank(n[1]), rank - normalize_axis(axis, rank)));
}

template <Binary F> Arrays binary(SourceNode& n) { return {F(n[0], second_operand(n))}; }

template <Binary F> Arrays predicate(SourceNode& n) {
  n.expected = {{Shape::unknown(), DType::boolean}};
  return binary<F>(n);
}

template <Binary F> Arrays folded(SourceNode& n) {
  NDArray y = n[0];
  for (int i = 1; i < std::ssize(n.inputs); ++i) y = F(y, n[i]);
  return {y};
}

/// Where rounding a quotient down differs from rounding it towards zero.
NDArray rounds_apart(const NDArray& a, const NDArray& b) { return (remainder(a, b) != 0) & ((a < 0) != (b < 0)); }

Arrays map_div(SourceNode& n) {
  const NDArray a = n[0], b = second_operand(n);
  return {is_integer(a.dtype()) ? floor_divide(a, b) + rounds_apart(a, b) : a / b};
}

Arrays map_mod(SourceNode& n) {
  const NDArray &a = n[0], &b = n[1];
  if (!n.attrs.flag("fmod", false)) return {remainder(a, b)};
  if (is_integer(a.dtype())) return {remainder(a, b) - where(rounds_apart(a, b), b, 0)};
  const NDArray negative = signbit(a), rest = remainder(where(negative, -a, a), abs(b));
  return {where(negative, -rest, rest)};
}

Arrays map_pow(SourceNode& n) {
  const NDArray a = n[0], b = second_operand(n);
  if (is_known(b) && b.rank() == 0 && b.item<double>() == 2) return {square(a)};
  if (!is_integer(a.dtype())) return {in_dtype(pow(widened_half(a), b), a.dtype())};
  const NDArray exponent = in_dtype(b, DType::int64),
                exact = in_dtype(pow(in_dtype(a, DType::int64), exponent), a.dtype());
  if (is_integer(b.dtype())) return {exact};
  // A float64 has too few digits for a large power, but it tells whether that fits the dtype.
  const NDArray rough = pow(a.astype(DType::float64), b), whole = rough.astype(a.dtype());
  return {where((b == floor(b)) & (abs(exact.astype(DType::float64) - rough) <= 1e-9 * abs(rough)) & isfinite(rough),
                exact, whole)};
}

Arrays map_clip(SourceNode& n) {
  const auto is_number = [&](int input) {
    return !n.has(input) || (is_known(n[input]) && n[input].rank() == 0 && is_floating(n[input].dtype()));
  };
  // Bounds that are numbers make one op, which refuses them out of order.
  const bool has_numbers = is_floating(n[0].dtype()) && is_number(1) && is_number(2) &&
                           (n.has(1) ? n.real(1) : -HUGE_VAL) <= (n.has(2) ? n.real(2) : HUGE_VAL);
  const auto bound = [&](std::string_view name, int input) -> std::optional<Operand> {
    if (n.attrs.has(name)) return Operand(n.attrs.real(name));
    if (n.has(input) && has_numbers) return Operand(n.real(input));
    return n.has(input) ? std::optional<Operand>(n[input]) : none;
  };
  const std::optional<Operand> low = bound("min", 1), high = bound("max", 2);
  return {low || high ? in_dtype(clip(n[0], low, high), n[0].dtype()) : n[0]};
}

Arrays map_cast(SourceNode& n) {
  // These two only apply to 8-bit floats.
  n.attrs.ignore({"saturate", "round_mode"});
  return {in_dtype(n[0], n.op_type == "Cast" ? dtype_of_code(n.attrs.integer("to")) : n[1].dtype())};
}

Arrays map_bit_cast(SourceNode& n) {
  const DType dtype = dtype_of_code(n.attrs.integer("to"));
  if (item_size(dtype) != item_size(n[0].dtype())) refuse("{} and {} differ in width", n[0].dtype(), dtype);
  n.expected = {{n[0].shape(), dtype}};
  const NDArray x = n.known(0).contiguous();
  return {in_dtype(from_elements(raw(x).bytes(), x.shape(), dtype == DType::boolean ? DType::uint8 : dtype), dtype)};
}

Arrays map_is_inf(SourceNode& n) {
  const bool negative = n.attrs.flag("detect_negative", true), positive = n.attrs.flag("detect_positive", true);
  return {isinf(n[0]) & where(n[0] < 0, negative, positive)};
}

Arrays map_prelu(SourceNode& n) {
  NDArray slope = n[1];
  // Before opset 7 a vector held a slope for each channel.
  if (n.version < 7 && SourceNode::rank(slope) == 1 && SourceNode::rank(n[0]) > 1) slope = along(slope, 1, n[0].rank());
  return {where(n[0] > 0, n[0], n[0] * slope)};
}

Arrays map_shrink(SourceNode& n) {
  const double bias = n.attrs.real("bias", 0), limit = n.attrs.real("lambd", 0.5);
  const NDArray& x = n[0];
  const NDArray shift = number_for(x, bias);
  return {in_dtype(where(x < -limit, x + shift, where(x > limit, x - shift, 0)), x.dtype())};
}

Arrays map_celu(SourceNode& n) {
  const double alpha = n.attrs.real("alpha", 1);
  return {where(n[0] > 0, n[0], expm1(n[0] / alpha) * alpha)};
}

Arrays map_selu(SourceNode& n) {
  return {elu(n[0], n.attrs.real("alpha", 1.6732632423543772)) * n.attrs.real("gamma", 1.0507009873554805)};
}

Arrays map_gelu(SourceNode& n) { return {gelu(n[0], {n.attrs.choice("approximate", {"none", "tanh"}, "none") == 1})}; }

Arrays map_swish(SourceNode& n) { return {n[0] * sigmoid(n[0] * n.attrs.real("alpha", 1))}; }

Arrays map_thresholded_relu(SourceNode& n) { return {where(n[0] > n.attrs.real("alpha", 1), n[0], 0)}; }

template <Mapping Gate> Arrays gated(SourceNode& n) {
  if (!shapes_agree(n[0].shape(), n[1].shape()))
    refuse("a gate of {} does not fit values of {}", n[0].shape(), n[1].shape());
  return {Gate(n)[0] * n[1]};
}

Arrays map_mean(SourceNode& n) { return {folded<add>(n)[0] / std::ssize(n.inputs)}; }

/// Before opset 13 the softmax ops took all axes from the given one on.
Axes softmax_axes(SourceNode& n) {
  expect_input_shape(n);
  const int axis = n.attrs.small("axis", n.version < 13 ? 1 : -1);
  if (n.version >= 13 || axis == -1) return axis;
  return axes_from(normalize_axis(axis, SourceNode::rank(n[0])), n[0].rank());
}

Arrays map_hardmax(SourceNode& n) {
  const Axes axes = softmax_axes(n);
  const Shape& shape = SourceNode::shape(n[0]);
  const AxisSet chosen(axes, shape.rank());
  Shape block = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) block[axis] = chosen.contains(axis) ? shape[axis] : 1;
  const NDArray positions = reshape(arange(element_count(block)), block);
  return {(positions == argmax(n[0], axes, {.keepdims = true})).astype(n[0].dtype())};
}

using Reducer = NDArray (*)(const NDArray&, const Axes&, const ReduceOptions&);

template <Reducer F> Arrays reduction(SourceNode& n) {
  const bool keepdims = n.attrs.flag("keepdims", true), none_is_none = n.attrs.flag("noop_with_empty_axes", false);
  if (keepdims) expect_input_rank(n);
  const Ints axes = ints_setting(n, "axes", 1);
  return {in_dtype(F(n[0], axes.empty() && !none_is_none ? Axes(all()) : Axes(axes), {keepdims}), n[0].dtype())};
}

/// ONNX takes the extreme of nothing to be the dtype's opposite extreme.
template <bool Largest> NDArray extreme(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  if (x.size() != 0) return Largest ? max(x, axes, options) : min(x, axes, options);
  const double infinity = std::numeric_limits<double>::infinity();
  const double lowest = x.dtype() == DType::boolean ? 0 : -infinity;
  return full_like(sum(x, axes, options), Largest ? lowest : infinity, DType::float64);
}

NDArray log_of_sum(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  return log(sum(x, axes, options));
}

NDArray sum_of_squares(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  return sum(square(x), axes, options);
}

template <Reducer F> Arrays position_of(SourceNode& n) {
  const int axis = n.attrs.small("axis", 0);
  const bool keepdims = n.attrs.flag("keepdims", true);
  n.expected = {{ranked(n[0].rank() - (keepdims ? 0 : 1)), DType::int64}};
  if (!n.attrs.flag("select_last_index", false)) return {F(n[0], axis, {keepdims})};
  return {SourceNode::size(n[0], axis) - 1 - F(flip(n[0], axis), axis, {keepdims})};
}

template <NDArray (*F)(const NDArray&, int, const ScanOptions&)> Arrays running(SourceNode& n) {
  const ScanOptions options{n.attrs.flag("exclusive", false), n.attrs.flag("reverse", false)};
  expect_input_shape(n);
  return {in_dtype(F(n[0], n.small(1), options), n[0].dtype())};
}

/// Each round doubles the number of terms that a result covers.
Arrays map_log_cum_sum_exp(SourceNode& n) {
  const int axis = n.attrs.small("axis", 0);
  expect_input_shape(n);
  const int64_t length = SourceNode::size(n[0], axis);
  NDArray y = n[0];
  for (int64_t reach = 1; reach < length; reach += std::min(reach, length - reach)) {
    const NDArray later =
        logaddexp(ops::narrow(y, axis, reach, length - reach), ops::narrow(y, axis, 0, length - reach));
    y = concat({ops::narrow(y, axis, 0, reach), later}, axis);
  }
  return {y};
}

Arrays map_gemm(SourceNode& n) {
  const double alpha = n.attrs.real("alpha", 1), beta = n.attrs.real("beta", 1);
  if (n.version < 7) n.attrs.ignore({"broadcast"});
  const bool transposes = n.attrs.flag("transA", false);
  const NDArray weight = n.attrs.flag("transB", false) ? n[1] : permute(n[1], {1, 0});
  const NDArray a = transposes && SourceNode::rank(n[0]) > 1 ? swapaxes(n[0], -2, -1) : n[0];
  const bool adds = n.has(2) && beta != 0;
  if (adds && alpha == 1 && beta == 1 && n[2].rank() == 1 && n[2].size() > 1) return {linear(a, weight, n[2])};
  NDArray y = linear(a, weight);
  if (alpha != 1) y = y * number_for(a, alpha);
  if (adds) y = y + (beta == 1 ? n[2] : n[2] * number_for(a, beta));
  return {in_dtype(y, a.dtype())};
}

Arrays map_grouped_matmul(SourceNode& n) {
  const bool transposes = n.attrs.flag("transB", false);
  n.expected = {{ranked(3), n[0].dtype()}};
  const int64_t groups = shape_of_rank(n, 1, 3)[0], rows = shape_of_rank(n, 0, 2)[0];
  const NDArray weights = transposes ? swapaxes(n[1], 1, 2) : n[1];
  const int64_t choices = element_count(shape_of_rank(n, 2, 2));
  if (n[2].shape()[0] != rows) refuse("groups of {} do not fit an input of {}", n[2].shape(), n[0].shape());
  const NDArray places[] = {n[2], expand_dims(arange(rows), 1)};
  const auto chosen = [&](const NDArray& x, std::size_t axes) {
    return ops::take_at(x, {places, axes}, {.wrap = false});
  };
  // A copy of the weights for each choice pays only while there are few. Otherwise every group multiplies every row.
  const NDArray y = choices <= groups ? squeeze(matmul(expand_dims(n[0], {1, 2}), chosen(weights, 1)), 2)
                                      : chosen(matmul(n[0], weights), 2);
  return {n.has(3) ? y + chosen(n[3], 1) : y};
}

Arrays map_einsum(SourceNode& n) {
  const DType dtype = n[0].dtype();
  return {in_dtype(einsum(n.attrs.text("equation"), n.inputs), dtype)};
}

}  // namespace

Family math_mappings() {
  using N = SourceNode;
  return {
      {"Abs", unary<abs>},
      {"Acos", unary<acos>},
      {"Acosh", unary<acosh>},
      {"Add", binary<add>},
      {"And", predicate<logical_and>},
      {"ArgMax", position_of<argmax>},
      {"ArgMin", position_of<argmin>},
      {"Asin", unary<asin>},
      {"Asinh", unary<asinh>},
      {"Atan", unary<atan>},
      {"Atanh", unary<atanh>},
      {"BitCast", map_bit_cast},
      {"BitShift",
       [](N& n) {
         return Arrays{n.attrs.choice("direction", {"LEFT", "RIGHT"}) == 0 ? n[0] << n[1] : n[0] >> n[1]};
       }},
      {"BitwiseAnd", binary<bitwise_and>},
      {"BitwiseNot", unary<bitwise_invert>},
      {"BitwiseOr", binary<bitwise_or>},
      {"BitwiseXor", binary<bitwise_xor>},
      {"Cast", map_cast},
      {"CastLike", map_cast},
      {"Ceil", unary<ceil>},
      {"Celu", rounded_once<map_celu>},
      {"Clip", map_clip},
      {"Cos", unary<cos>},
      {"Cosh", unary<cosh>},
      {"CumProd", running<cumprod>},
      {"CumSum", running<cumsum>},
      {"Det", [](N& n) { return Arrays{linalg::det(n[0])}; }},
      {"Div", map_div},
      {"Einsum", rounded_once<map_einsum>},
      {"Elu", [](N& n) { return Arrays{elu(n[0], n.attrs.real("alpha", 1))}; }},
      {"Equal", predicate<equal>},
      {"Erf", unary<erf>},
      {"Exp", unary<exp>},
      {"Expm1", unary<expm1>},
      {"Floor", unary<floor>},
      {"GeGLU", rounded_once<gated<map_gelu>>},
      {"Gelu", map_gelu},
      {"Gemm", rounded_once<map_gemm>},
      {"Greater", predicate<greater>},
      {"GreaterOrEqual", predicate<greater_equal>},
      {"GroupedMatMul", rounded_once<map_grouped_matmul>},
      {"HardSigmoid",
       [](N& n) { return Arrays{hard_sigmoid(n[0], n.attrs.real("alpha", 0.2), n.attrs.real("beta", 0.5))}; }},
      {"HardSwish", unary<hard_swish>},
      {"Hardmax", map_hardmax},
      {"IsInf", map_is_inf},
      {"IsNaN", [](N& n) { return Arrays{isnan(n[0])}; }},
      {"LeakyRelu", [](N& n) { return Arrays{leaky_relu(n[0], n.attrs.real("alpha", 0.01))}; }},
      {"Less", predicate<less>},
      {"LessOrEqual", predicate<less_equal>},
      {"Log", unary<log>},
      {"Log1p", unary<log1p>},
      {"LogCumSumExp", rounded_once<map_log_cum_sum_exp>},
      {"LogSoftmax", [](N& n) { return Arrays{log_softmax(n[0], softmax_axes(n))}; }},
      {"MatMul", [](N& n) { return Arrays{matmul(n[0], n[1])}; }},
      {"Max", folded<maximum>},
      {"Mean", rounded_once<map_mean>},
      {"Min", folded<minimum>},
      {"Mish", unary<mish>},
      {"Mod", map_mod},
      {"Mul", binary<multiply>},
      {"Neg", unary<negative>},
      {"Not", unary<logical_not>},
      {"Or", predicate<logical_or>},
      {"PRelu", map_prelu},
      {"Pow", map_pow},
      {"Reciprocal", unary<reciprocal>},
      {"ReduceL1", reduction<norm1>},
      {"ReduceL2", reduction<norm2>},
      {"ReduceLogSum", rounded_once<reduction<log_of_sum>>},
      {"ReduceLogSumExp", reduction<logsumexp>},
      {"ReduceMax", reduction<extreme<true>>},
      {"ReduceMean", reduction<truncated_mean>},
      {"ReduceMin", reduction<extreme<false>>},
      {"ReduceProd", reduction<prod>},
      {"ReduceSum", reduction<sum>},
      {"ReduceSumSquare", rounded_once<reduction<sum_of_squares>>},
      {"Relu", unary<relu>},
      {"Round", unary<round>},
      {"Selu", rounded_once<map_selu>},
      {"Shrink", rounded_once<map_shrink>},
      {"Sigmoid", unary<sigmoid>},
      {"Sign", unary<sign>},
      {"Sin", unary<sin>},
      {"Sinh", unary<sinh>},
      {"Softmax", [](N& n) { return Arrays{softmax(n[0], softmax_axes(n))}; }},
      {"Softplus", [](N& n) { return Arrays{softplus(n[0])}; }},
      {"Softsign", unary<softsign>},
      {"Sqrt", unary<sqrt>},
      {"Sub", binary<subtract>},
      {"Sum", rounded_once<folded<add>>},
      {"SwiGLU", rounded_once<gated<map_swish>>},
      {"Swish", rounded_once<map_swish>},
      {"Tan", unary<tan>},
      {"Tanh", unary<tanh>},
      {"ThresholdedRelu", rounded_once<map_thresholded_relu>},
      {"Where", [](N& n) { return Arrays{where(n[0], n[1], n[2])}; }},
      {"Xor", predicate<logical_xor>},
  };
}

}  // namespace ndtape::detail::importing::onnx
