// Linear quantisation. Integer products are held in float64, where they are exact.

#include "exchange/onnx/quantized.hpp"

#include "ndtape/ops/quantized.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// Brings the scales and zero points of QuantizeLinear and DequantizeLinear into line with input 0.
class Granularity {
 public:
  explicit Granularity(SourceNode& n)
      : n_(n), axis_(n.attrs.small("axis", 1)), block_(bounded("block_size", n.attrs.integer("block_size", 0))) {}

  NDArray operator()(const NDArray& x) const {
    if (block_ > 0) return take(x, floor_divide(arange(SourceNode::size(n_[0], axis_)), block_), axis_);
    return element_count(SourceNode::shape(x)) == 1 ? reshape(x, {}) : along(x, axis_, SourceNode::rank(n_[0]));
  }

 private:
  const SourceNode& n_;
  int axis_;
  int64_t block_;
};

Arrays map_quantize_linear(SourceNode& n) {
  const Granularity spread(n);
  // It only applies to 8-bit floats.
  n.attrs.ignore({"saturate"});
  const DType dtype = dtype_attribute(n, "output_dtype", n.has(2) ? n[2].dtype() : DType::uint8);
  const DType precision = dtype_attribute(n, "precision", n[1].dtype());
  expect_quantized(n, n[0].shape(), dtype);
  const NDArray scaled = in_dtype(n[0], precision) / in_dtype(spread(n[1]), precision);
  return quantized(scaled, n.has(2) ? spread(n[2]) : NDArray(), dtype);
}

Arrays map_dequantize_linear(SourceNode& n) {
  const Granularity spread(n);
  const DType dtype = dtype_attribute(n, "output_dtype", n[1].dtype());
  n.expected = {{n[0].shape(), dtype}};
  const NDArray x = n[0].astype(DType::float32);
  return {in_dtype((n.has(2) ? x - spread(n[2]) : x) * spread(n[1]), dtype)};
}

/// An input less its zero point, if that is given.
NDArray centred_input(const SourceNode& n, int input, int zero_point, int axis, int rank) {
  const NDArray x = n[input].astype(DType::float64);
  return n.has(zero_point) ? x - lined_up(n[zero_point], axis, rank) : x;
}

NDArray integer_convolution(SourceNode& n, int x_zero, int weight, int weight_zero, const NDArray& bias) {
  const ConvOptions options = conv_options(n);
  const int rank = SourceNode::rank(n[weight]);
  return convolved(centred_input(n, 0, x_zero, 1, rank), centred_input(n, weight, weight_zero, 0, rank), bias, options);
}

/// Sums of so many terms, and their twin. They wrap as int32 does, which a short one of bytes cannot.
Arrays accumulated(const NDArray& sums, int64_t terms) {
  const bool fits = terms != unknown_size && terms <= 1 << 15;
  const NDArray wrapped = fits ? sums : sums - floor(sums * 0x1p-32 + 0.5) * 0x1p32;
  return {wrapped.astype(DType::int32), wrapped};
}

Arrays map_matmul_integer(SourceNode& n) {
  n.expected = {{Shape::unknown(), DType::int32}, {Shape::unknown(), DType::float64}};
  return accumulated(integer_product(n, 2, 1, 3), n[1].rank() > 1 ? n[1].shape()[-2] : unknown_size);
}

Arrays map_conv_integer(SourceNode& n) {
  n.expected = {{ranked(n[0].rank()), DType::int32}, {ranked(n[0].rank()), DType::float64}};
  const NDArray sums = integer_convolution(n, 2, 1, 3, {});
  return accumulated(sums, element_count(ops::without_axis(n[1].shape(), 0)));
}

Arrays map_qlinear_matmul(SourceNode& n) {
  expect_quantized(n, Shape::unknown(), n[7].dtype());
  const NDArray scale = lined_up(n[1], 0, 2) * lined_up(n[4], 0, 1) / lined_up(n[6], 0, 2);
  return quantized(integer_product(n, 2, 3, 5) * scale, lined_up(n[7], 0, 2), n[7].dtype());
}

Arrays map_qlinear_conv(SourceNode& n) {
  expect_quantized(n, ranked(n[0].rank()), n[7].dtype());
  const NDArray y = integer_convolution(n, 2, 3, 5, n.has(8) ? n[8].astype(DType::float64) : NDArray());
  return quantized(y * (n[1] * lined_up(n[4], 1, n[3].rank()) / n[6]), n[7], n[7].dtype());
}

}  // namespace

Arrays quantized(const NDArray& scaled, const NDArray& zero_point, DType dtype) {
  if (!is_integer(dtype) || item_size(dtype) > 2) refuse("it cannot quantise to {}", dtype);
  const NDArray x = widened_half(scaled),
                zero = zero_point.defined() ? zero_point.astype(x.dtype()) : zeros({}, x.dtype());
  const auto end = [&](double beyond) { return scalar(beyond).astype(dtype).astype(x.dtype()) - zero; };
  const NDArray low = end(-HUGE_VAL), high = end(HUGE_VAL);
  const bool has_numbers = symbol_of(x) != nullptr && symbol_of(zero) == nullptr && zero.rank() == 0;
  const NDArray inside = has_numbers ? clip(x, low.item<double>(), high.item<double>()) : clip(x, low, high);
  // The difference and the sum are both exact.
  const NDArray twin = in_dtype(inside + stop_gradient(round(inside) - inside) + zero, DType::float32);
  return {twin.astype(dtype), twin};
}

Arrays dynamically_quantized(const NDArray& x) {
  const NDArray low = minimum(stop_gradient(min(x)), 0), high = maximum(stop_gradient(max(x)), 0);
  const NDArray scale = where(high == low, 1, (high - low) / 255),
                zero_point = round(-low / scale).astype(DType::uint8);
  // The range was made to hold every element, so one that rounding pushes past its end keeps its gradient.
  const NDArray scaled = x / scale, whole = clip(round(scaled) + zero_point, 0, 255);
  const NDArray twin = whole + (scaled - stop_gradient(scaled));
  return {whole.astype(DType::uint8), scale, zero_point, twin};
}

NDArray lined_up(const NDArray& x, int axis, int rank) {
  if (SourceNode::rank(x) != 1) return x;
  return SourceNode::size(x, 0) == 1 ? reshape(x, {}) : along(x, axis, rank);
}

NDArray integer_product(const NDArray& a, const NDArray& a_zero, const NDArray& b, const NDArray& b_zero) {
  const auto centred = [](const NDArray& x, const NDArray& zero, DType dtype) {
    return zero.defined() ? in_dtype(x, dtype) - in_dtype(zero, dtype) : in_dtype(x, dtype);
  };
  if (!ops::ByteMatMul::takes(b) || (b_zero.defined() && b_zero.rank() != 0 && b_zero.rank() != 1))
    return matmul(centred(a, a_zero, DType::float64), centred(b, b_zero, DType::float64));
  const NDArray x = centred(a, a_zero, DType::float32), product = apply<ops::ByteMatMul>(x, b);
  if (!b_zero.defined() || (symbol_of(b_zero) == nullptr && !any(b_zero).item<bool>())) return product;
  return product - sum(x.astype(DType::float64), -1, {.keepdims = true}) * b_zero;
}

NDArray integer_product(const SourceNode& n, int a_zero, int b, int b_zero) {
  return integer_product(n[0], n.has(a_zero) ? lined_up(n[a_zero], 0, 2) : NDArray(), n[b],
                         n.has(b_zero) ? lined_up(n[b_zero], 0, 1) : NDArray());
}

TwinUse prepare_for_twins(SourceNode& n) {
  const std::string_view type = n.op_type.substr(n.op_type.rfind('.') + 1);
  if (type == "QuantizeLinear" || type == "DynamicQuantizeLinear") return {false, type == "QuantizeLinear" ? 1 : 3};
  if (type == "DequantizeLinear" || type == "MatMulIntegerToFloat" || type == "QAttention") return {true, 0};
  if (type == "QGemm" && !n.has(7)) return {true, 0};
  if (type != "QGemm" && !type.starts_with("QLinear")) {
    const bool accumulates = type == "MatMulInteger" || type == "ConvInteger";
    return {accumulates, accumulates ? 1 : 0};
  }
  const int zero_point = type == "QLinearAdd" || type == "QLinearMul" ? 7 : type == "QGemm" ? 8 : 4;
  if (type != n.op_type && type != "QLinearConcat" && type != "QLinearWhere" && !n.has(zero_point)) {
    n.inputs.resize(std::max<std::size_t>(n.inputs.size(), zero_point + 1));
    n.inputs[zero_point] = zeros({}, n[0].dtype());
  }
  return {true, 1};
}

bool passes_twins_on(SourceNode& n) {
  constexpr std::string_view types[] = {
      "Clip",  "Concat",       "DepthToSpace", "Expand",  "Flatten",   "Gather",    "GatherElements", "GatherND",
      "Max",   "MaxPool",      "Min",          "Pad",     "ReduceMax", "ReduceMin", "Relu",           "Reshape",
      "Slice", "SpaceToDepth", "Split",        "Squeeze", "Tile",      "Transpose", "Unsqueeze"};
  if (n.op_type == "Cast") return is_floating(dtype_attribute(n, "to", DType::boolean));
  return n.op_type == "Resize" ? n.attrs.text("mode", "nearest") == "nearest"
                               : std::ranges::count(types, n.op_type) > 0;
}

Family quantized_mappings() {
  return {
      {"ConvInteger", map_conv_integer},
      {"DequantizeLinear", map_dequantize_linear},
      {"DynamicQuantizeLinear", [](SourceNode& n) { return dynamically_quantized(n[0]); }},
      {"MatMulInteger", map_matmul_integer},
      {"QLinearConv", map_qlinear_conv},
      {"QLinearMatMul", rounded_once<map_qlinear_matmul>},
      {"QuantizeLinear", map_quantize_linear},
  };
}

}  // namespace ndtape::detail::importing::onnx
