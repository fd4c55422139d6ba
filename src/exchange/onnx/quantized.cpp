// Linear quantisation. Products that the integer kernels do not take are held in float64, where they are exact.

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
  return quantized(n, scaled, n.has(2) ? spread(n[2]) : NDArray(), dtype);
}

Arrays map_dequantize_linear(SourceNode& n) {
  const Granularity spread(n);
  const DType dtype = dtype_attribute(n, "output_dtype", n[1].dtype());
  n.expected = {{n[0].shape(), dtype}};
  const NDArray x = n[0].astype(DType::float32);
  return {in_dtype((n.has(2) ? x - spread(n[2]) : x) * spread(n[1]), dtype)};
}

/// `x` less its zero point, if that is defined.
NDArray centred(const NDArray& x, const NDArray& zero_point, DType dtype) {
  return zero_point.defined() ? in_dtype(x, dtype) - in_dtype(zero_point, dtype) : in_dtype(x, dtype);
}

/// Whether the integer kernels take `x`, with a zero point of at most this rank.
bool suits_kernels(const NDArray& x, const NDArray& zero_point, int rank) {
  return ops::holds_bytes(x) && (!zero_point.defined() || (zero_point.dtype() == x.dtype() && zero_point.rank() >= 0 &&
                                                           zero_point.rank() <= rank));
}

NDArray or_zero(const NDArray& zero_point, const NDArray& x) {
  return zero_point.defined() ? zero_point : zeros({}, x.dtype());
}

/// The operands of ConvInteger or QLinearConv.
class IntegerConvolution {
 public:
  IntegerConvolution(SourceNode& n, int x_zero, int weight, int weight_zero)
      : params_{conv_options(n), none},
        x_(n[0]),
        weight_(n[weight]),
        rank_(SourceNode::rank(weight_)),
        x_zero_(zero_point_of(n, x_zero, 1, rank_)),
        weight_zero_(zero_point_of(n, weight_zero, 0, 1)) {}

  bool is_in_integers() const {
    constexpr int largest_rank = 5;
    return rank_ <= largest_rank && suits_kernels(x_, x_zero_, 0) && suits_kernels(weight_, weight_zero_, 1);
  }
  /// Runs one of the ops on integers.
  template <class Def, class... More> NDArray run(const More&... more) const {
    return apply_with<Def>(params_, x_, weight_, or_zero(x_zero_, x_), or_zero(weight_zero_, weight_), more...);
  }
  /// As int32, or else float64.
  NDArray sums() const {
    if (is_in_integers()) return run<ops::QuantizedConv>();
    const NDArray zero = weight_zero_.defined() ? lined_up(weight_zero_, 0, rank_) : NDArray();
    return convolved(centred(x_, x_zero_, DType::float64), centred(weight_, zero, DType::float64), {}, params_);
  }

 private:
  ops::Conv::Params params_;
  NDArray x_, weight_;
  int rank_;
  NDArray x_zero_, weight_zero_;
};

/// Sums as the outputs of `n`. They wrap as int32 does.
Arrays accumulated(const SourceNode& n, const NDArray& sums) {
  const NDArray wrapped = is_integer(sums.dtype()) ? sums : sums - floor(sums * 0x1p-32 + 0.5) * 0x1p32;
  return {in_dtype(wrapped, DType::int32), n.outputs > 1 ? in_dtype(wrapped, DType::float64) : NDArray()};
}

Arrays map_matmul_integer(SourceNode& n) {
  n.expected = {{Shape::unknown(), DType::int32}};
  return accumulated(n, integer_product(n, 2, 1, 3));
}

Arrays map_conv_integer(SourceNode& n) {
  n.expected = {{ranked(n[0].rank()), DType::int32}};
  return accumulated(n, IntegerConvolution(n, 2, 1, 3).sums());
}

Arrays map_qlinear_matmul(SourceNode& n) {
  expect_quantized(n, Shape::unknown(), n[7].dtype());
  const NDArray scale = lined_up(n[1], 0, 2) * lined_up(n[4], 0, 1) / lined_up(n[6], 0, 2);
  return quantized(n, rescaled(integer_product(n, 2, 3, 5), scale), lined_up(n[7], 0, 2), n[7].dtype());
}

Arrays map_qlinear_conv(SourceNode& n) {
  expect_quantized(n, ranked(n[0].rank()), n[7].dtype());
  const IntegerConvolution convolution(n, 2, 3, 5);
  const int rank = n[3].rank();
  const NDArray scale = lined_up(n[1], 0, 1) * lined_up(n[4], 0, 1) / lined_up(n[6], 0, 1), zero = lined_up(n[7], 0, 1);
  if (convolution.is_in_integers() && n.outputs == 1 && zero.dtype() == n[0].dtype() &&
      scale.dtype() == DType::float32) {
    const Shape channels{SourceNode::size(n[3], 0)};
    return {convolution.run<ops::RequantizedConv>(n.has(8) ? n[8] : zeros(channels, DType::int32),
                                                  broadcast_to(scale, channels), zero)};
  }
  const NDArray sums = n.has(8) ? convolution.sums() + along(n[8], 1, rank) : convolution.sums();
  return quantized(n, rescaled(sums, lined_up(scale, 1, rank)), zero, zero.dtype());
}

}  // namespace

Arrays quantized(const SourceNode& n, const NDArray& scaled, const NDArray& zero_point, DType dtype) {
  if (!is_integer(dtype) || item_size(dtype) > 2) refuse("it cannot quantise to {}", dtype);
  const NDArray x = widened_half(scaled),
                zero = zero_point.defined() ? zero_point.astype(x.dtype()) : zeros({}, x.dtype());
  // The cast saturates.
  const NDArray integers = (round(x) + zero).astype(dtype);
  if (n.outputs < 2) return {integers};
  const auto end = [&](double beyond) { return scalar(beyond).astype(dtype).astype(x.dtype()) - zero; };
  const NDArray inside = clip(x, end(-HUGE_VAL), end(HUGE_VAL));
  // The difference and the sum are both exact.
  return {integers, in_dtype(inside + stop_gradient(round(inside) - inside) + zero, DType::float32)};
}

Arrays dynamically_quantized(const NDArray& x, bool with_floats) {
  const NDArray low = minimum(stop_gradient(min(x)), 0), high = maximum(stop_gradient(max(x)), 0);
  const NDArray scale = where(high == low, 1, (high - low) / 255),
                zero_point = round(-low / scale).astype(DType::uint8);
  const NDArray scaled = x / scale, integers = (round(scaled) + zero_point).astype(DType::uint8);
  // The range was made to hold every element, so one that rounding pushes past its end keeps its gradient.
  return {integers, scale, zero_point, with_floats ? integers + (scaled - stop_gradient(scaled)) : NDArray()};
}

NDArray lined_up(const NDArray& x, int axis, int rank) {
  if (SourceNode::rank(x) != 1) return x;
  return SourceNode::size(x, 0) == 1 ? reshape(x, {}) : along(x, axis, rank);
}

NDArray integer_product(const NDArray& a, const NDArray& a_zero, const NDArray& b, const NDArray& b_zero) {
  if (b.rank() >= 2 && suits_kernels(a, a_zero, 0) && suits_kernels(b, b_zero, 1))
    return apply<ops::QuantizedMatMul>(a, b, or_zero(a_zero, a), or_zero(b_zero, b));
  if (!ops::ByteMatMul::takes(b) || !suits_kernels(b, b_zero, 1))
    return matmul(centred(a, a_zero, DType::float64), centred(b, b_zero, DType::float64));
  const NDArray x = centred(a, a_zero, DType::float32), product = apply<ops::ByteMatMul>(x, b);
  return b_zero.defined() ? product - sum(x.astype(DType::float64), -1, {.keepdims = true}) * b_zero : product;
}

NDArray integer_product(const SourceNode& n, int a_zero, int b, int b_zero) {
  return integer_product(n[0], zero_point_of(n, a_zero, 0, 2), n[b], zero_point_of(n, b_zero, 0, 1));
}

NDArray rescaled(const NDArray& sums, const NDArray& scale) {
  return (is_integer(sums.dtype()) ? sums.astype(DType::float32) : sums) * scale;
}

Family quantized_mappings() {
  return {
      {"ConvInteger", map_conv_integer},
      {"DequantizeLinear", map_dequantize_linear},
      {"DynamicQuantizeLinear", [](SourceNode& n) { return dynamically_quantized(n[0], n.outputs > 3); }},
      {"MatMulInteger", map_matmul_integer},
      {"QLinearConv", map_qlinear_conv},
      {"QLinearMatMul", rounded_once<map_qlinear_matmul>},
      {"QuantizeLinear", map_quantize_linear},
  };
}

}  // namespace ndtape::detail::importing::onnx
