// Linear quantisation. Integer products are computed in float64, where they are exact.

#include "exchange/onnx/mappings.hpp"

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

NDArray quantize(const NDArray& scaled, const NDArray& zero_point, DType dtype) {
  const NDArray whole = in_dtype(round(scaled), promote_types(scaled.dtype(), DType::float32));
  return (zero_point.defined() ? whole + zero_point : whole).astype(dtype);
}

Arrays map_quantize_linear(SourceNode& n) {
  const Granularity spread(n);
  // It only applies to 8-bit floats.
  n.attrs.ignore({"saturate"});
  const DType dtype = dtype_attribute(n, "output_dtype", n.has(2) ? n[2].dtype() : DType::uint8);
  const DType precision = dtype_attribute(n, "precision", n[1].dtype());
  n.expected = {{n[0].shape(), dtype}};
  const NDArray scaled = in_dtype(n[0], precision) / in_dtype(spread(n[1]), precision);
  return {quantize(scaled, n.has(2) ? spread(n[2]) : NDArray(), dtype)};
}

Arrays map_dequantize_linear(SourceNode& n) {
  const Granularity spread(n);
  const DType dtype = dtype_attribute(n, "output_dtype", n[1].dtype());
  n.expected = {{n[0].shape(), dtype}};
  const NDArray x = n[0].astype(DType::float32);
  return {in_dtype((n.has(2) ? x - spread(n[2]) : x) * spread(n[1]), dtype)};
}

Arrays map_dynamic_quantize_linear(SourceNode& n) {
  const NDArray low = minimum(min(n[0]), 0), high = maximum(max(n[0]), 0);
  const NDArray scale = where(high == low, 1, (high - low) / 255);
  const NDArray zero_point = quantize(-low / scale, {}, DType::uint8);
  return {quantize(n[0] / scale, zero_point, DType::uint8), scale, zero_point};
}

/// One number, or a vector that is to lie along an axis of an array of this rank. Anything else broadcasts as it is.
NDArray lined_up(const NDArray& x, int axis, int rank) {
  if (SourceNode::rank(x) != 1) return x;
  return SourceNode::size(x, 0) == 1 ? reshape(x, {}) : along(x, axis, rank);
}

/// An input less its zero point, if that is given.
NDArray centred_input(const SourceNode& n, int input, int zero_point, int axis, int rank) {
  const NDArray x = n[input].astype(DType::float64);
  return n.has(zero_point) ? x - lined_up(n[zero_point], axis, rank) : x;
}

NDArray integer_product(const SourceNode& n, int a_zero, int b, int b_zero) {
  return matmul(centred_input(n, 0, a_zero, 0, 2), centred_input(n, b, b_zero, 0, 1));
}

NDArray integer_convolution(SourceNode& n, int x_zero, int weight, int weight_zero, const NDArray& bias) {
  const ConvOptions options = conv_options(n);
  const int rank = SourceNode::rank(n[weight]);
  return convolved(centred_input(n, 0, x_zero, 1, rank), centred_input(n, weight, weight_zero, 0, rank), bias, options);
}

Arrays map_matmul_integer(SourceNode& n) {
  n.expected = {{Shape::unknown(), DType::int32}};
  return {integer_product(n, 2, 1, 3).astype(DType::int64).astype(DType::int32)};
}

Arrays map_conv_integer(SourceNode& n) {
  n.expected = {{ranked(n[0].rank()), DType::int32}};
  return {integer_convolution(n, 2, 1, 3, {}).astype(DType::int64).astype(DType::int32)};
}

Arrays map_qlinear_matmul(SourceNode& n) {
  n.expected = {{Shape::unknown(), n[7].dtype()}};
  const NDArray scale = lined_up(n[1], 0, 2) * lined_up(n[4], 0, 1) / lined_up(n[6], 0, 2);
  return {quantize(integer_product(n, 2, 3, 5) * scale, lined_up(n[7], 0, 2), n[7].dtype())};
}

Arrays map_qlinear_conv(SourceNode& n) {
  n.expected = {{ranked(n[0].rank()), n[7].dtype()}};
  const NDArray y = integer_convolution(n, 2, 3, 5, n.has(8) ? n[8].astype(DType::float64) : NDArray());
  return {quantize(y * (n[1] * lined_up(n[4], 1, n[3].rank()) / n[6]), n[7], n[7].dtype())};
}

}  // namespace

Family quantized_mappings() {
  return {
      {"ConvInteger", map_conv_integer},
      {"DequantizeLinear", map_dequantize_linear},
      {"DynamicQuantizeLinear", map_dynamic_quantize_linear},
      {"MatMulInteger", map_matmul_integer},
      {"QLinearConv", map_qlinear_conv},
      {"QLinearMatMul", rounded_once<map_qlinear_matmul>},
      {"QuantizeLinear", map_quantize_linear},
  };
}

}  // namespace ndtape::detail::importing::onnx
