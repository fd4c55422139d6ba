// The ops of the domain com.microsoft that ONNX Runtime's quantisers write.

#include "exchange/onnx/quantized.hpp"
#include "exchange/onnx/twins.hpp"
#include "ndtape/ops/quantized.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// The floats for an input that its scale and its zero point follow.
NDArray dequantized(const SourceNode& n, int input) {
  const NDArray x = in_dtype(n[input], DType::float32);
  return (n.has(input + 2) ? x - reshape(n[input + 2], {}) : x) * reshape(n[input + 1], {});
}

/// By the scale at this input, and the zero point after it.
Arrays requantized(const SourceNode& n, const NDArray& y, int scale) {
  return quantized(n, y / reshape(n[scale], {}), reshape(n[scale + 1], {}), n[scale + 1].dtype());
}

Shape common_rank(const NDArray& a, const NDArray& b) {
  return ranked(std::min(a.rank(), b.rank()) < 0 ? -1 : std::max(a.rank(), b.rank()));
}

Shape product_rank(const SourceNode& n) {
  return std::min(n[0].rank(), n[1].rank()) < 2 ? Shape::unknown() : common_rank(n[0], n[1]);
}

template <bool Adds> Arrays map_binary(SourceNode& n) {
  expect_quantized(n, common_rank(n[0], n[3]), n[7].dtype());
  return requantized(n, Adds ? dequantized(n, 0) + dequantized(n, 3) : dequantized(n, 0) * dequantized(n, 3), 6);
}

/// The standard op whose name follows "QLinear", between a dequantisation and a quantisation.
Arrays map_unary(SourceNode& n) {
  const std::string_view type = n.op_type.substr(n.op_type.find("QLinear") + std::string_view("QLinear").size());
  const bool channels_last = type.ends_with("Pool") && n.attrs.flag("channels_last", false);
  const int version = type == "Softmax" ? n.attrs.small("opset") : newest_opset;
  expect_quantized(n, ranked(n[0].rank()), n[4].dtype());
  const NDArray x = dequantized(n, 0), y = map_as(n, type, {channels_last ? moveaxis(x, -1, 1) : x}, version);
  // ONNX Runtime scales probabilities by a whole number.
  if (type == "Softmax") return quantized(n, y * floor(1 / reshape(n[3], {})), reshape(n[4], {}), n[4].dtype());
  return requantized(n, channels_last ? moveaxis(y, 1, -1) : y, 3);
}

Arrays map_concat(SourceNode& n) {
  const int axis = n.attrs.small("axis");
  expect_quantized(n, ranked(n[2].rank()), n[1].dtype());
  Arrays parts;
  for (int input = 2; input < std::ssize(n.inputs); input += 3) parts.push_back(dequantized(n, input));
  return requantized(n, concat(parts, axis), 0);
}

Arrays map_where(SourceNode& n) {
  expect_quantized(n, Shape::unknown(), n[8].dtype());
  return requantized(n, where(n[0], dequantized(n, 1), dequantized(n, 4)), 7);
}

Arrays map_gemm(SourceNode& n) {
  const double alpha = n.attrs.real("alpha", 1);
  const bool turns_a = n.attrs.flag("transA", false), turns_b = n.attrs.flag("transB", false);
  n.has(7) ? expect_quantized(n, ranked(2), n[8].dtype()) : void(n.expected = {{ranked(2), DType::float32}});
  // A constant weight is copied once, where the kernel would copy its view at each run.
  const NDArray product = integer_product(turns_a ? transpose(n[0]) : n[0], zero_point_of(n, 2, 0, 2),
                                          turns_b ? transpose(n[3]).copy() : n[3], zero_point_of(n, 5, 0, 1));
  const NDArray y = rescaled(n.has(6) ? product + n[6] : product, n[1] * n[4] * alpha);
  return n.has(7) ? requantized(n, y, 7) : Arrays{y.astype(DType::float32)};
}

Arrays map_matmul_to_float(SourceNode& n) {
  n.expected = {{product_rank(n), n[2].dtype()}};
  const NDArray y = in_dtype(rescaled(integer_product(n, 4, 1, 5), n[2] * n[3]), n[2].dtype());
  return {n.has(6) ? y + n[6] : y};
}

/// `x`, quantised over its own range, times integers that have this scale and zero point.
NDArray dynamic_product(const NDArray& x, const NDArray& weight, const NDArray& scale, const NDArray& zero_point) {
  const bool in_floats = may_be_differentiated(x);
  const Arrays q = dynamically_quantized(x, in_floats);
  const NDArray zero = zero_point.defined() ? lined_up(zero_point, 0, 1) : NDArray();
  return integer_product(q[in_floats ? 3 : 0], q[2], weight, zero).astype(DType::float32) * (q[1] * scale);
}

Arrays map_dynamic_matmul(SourceNode& n) {
  n.expected = {{product_rank(n), n[0].dtype()}};
  const NDArray y = dynamic_product(n[0], n[1], n[2], n.optional(3));
  return {n.has(4) ? y + n[4] : y};
}

/// The input is quantised as a whole, and the hidden state at each step. The gates are input, output, forget and cell.
Arrays map_dynamic_lstm(SourceNode& n) {
  constexpr int64_t most_unrolled = 16;
  const int direction = n.attrs.choice("direction", {"forward", "reverse", "bidirectional"}, "forward");
  n.attrs.ignore({"hidden_size"});
  if (n.attrs.flag("input_forget", false) || n.has(7)) unsupported("coupled gates or peepholes");
  const std::vector<std::string_view> activations = n.attrs.texts("activations");
  for (std::size_t i = 0; i < activations.size(); ++i) {
    if (activations[i] != (i % 3 == 0 ? "Sigmoid" : "Tanh")) unsupported("other activations than the usual");
  }
  n.expected = {{ranked(4), DType::float32}, {ranked(3), DType::float32}, {ranked(3), DType::float32}};
  const Shape x = shape_of_rank(n, 0, 3);
  if (x[0] > most_unrolled) n.known(0);
  const int64_t units = SourceNode::size(n[2], 1);
  std::vector<Arrays> results(3);
  for (int d = 0; d < (direction == 2 ? 2 : 1); ++d) {
    NDArray projected = dynamic_product(n[0], n[1](d), n[8](d), n[9](d));
    if (n.has(3)) projected = projected + sum(reshape(n[3](d), {2, -1}), 0);
    NDArray hidden = n.has(5) ? n[5](d) : zeros({x[1], units}), cell = n.has(6) ? n[6](d) : zeros({x[1], units});
    Arrays outputs(static_cast<std::size_t>(x[0]));
    for (int64_t turn = 0; turn < x[0]; ++turn) {
      const int64_t t = direction == 1 || d == 1 ? x[0] - 1 - turn : turn;
      const Arrays gates = split(projected(t) + dynamic_product(hidden, n[2](d), n[10](d), n[11](d)), 4, -1);
      const NDArray counts = n.has(4) ? expand_dims(n[4] > t, 1) : scalar(true);
      cell = where(counts, sigmoid(gates[2]) * cell + sigmoid(gates[0]) * tanh(gates[3]), cell);
      hidden = where(counts, sigmoid(gates[1]) * tanh(cell), hidden);
      outputs[t] = where(counts, hidden, 0);
    }
    results[0].push_back(stack(outputs));
    results[1].push_back(hidden);
    results[2].push_back(cell);
  }
  return {stack(results[0], 1), stack(results[1]), stack(results[2])};
}

void check_packed(const NDArray& bytes, int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) unsupported("{} bits", bits);
  if (bytes.dtype() != DType::uint8) refuse("packed integers are {}, not uint8", bytes.dtype());
}

NDArray unpacked(const NDArray& bytes, int64_t bits, int64_t count) {
  check_packed(bytes, bits);
  SourceNode::shape(bytes);
  return ops::unpacked(bytes, bits, count);
}

Arrays map_matmul_n_bits(SourceNode& n) {
  const int64_t depth = bounded("K", n.attrs.integer("K"), 1), columns = bounded("N", n.attrs.integer("N"), 1);
  const int64_t bits = bounded("bits", n.attrs.integer("bits", 4), 1),
                block = bounded("block_size", n.attrs.integer("block_size"), 1);
  // It allows a runtime to be less exact.
  n.attrs.ignore({"accuracy_level"});
  if (n.has(4)) unsupported("group indices");
  n.expected = {{n[0].rank() < 1 ? Shape::unknown() : ops::with_size(n[0].shape(), -1, columns), n[0].dtype()}};
  check_packed(n[1], bits);
  const NDArray weight = reshape(n[1], {columns, -1}), scales = reshape(n[2], {columns, -1});
  NDArray zero = n.has(3) ? reshape(n[3], {columns, -1}) : NDArray();
  if (n.has(3) && zero.dtype() == DType::uint8) zero = unpacked(zero, bits, SourceNode::size(scales, 1)).contiguous();
  const NDArray y = ops::apply_present<ops::PackedLinear>({depth, block, bits}, {&n[0], &weight, &scales}, {&zero});
  return {n.has(5) ? y + n[5] : y};
}

Arrays map_gather_blocks(SourceNode& n) {
  const int64_t bits = n.attrs.integer("bits", 4), block = bounded("block_size", n.attrs.integer("block_size", 128), 1);
  const int axis = n.attrs.small("gather_axis", 0), along_axis = n.attrs.small("quantize_axis", 1);
  n.expected = {{ranked(n[1].rank() < 0 ? -1 : n[1].rank() + n[2].rank() - 1), n[2].dtype()}};
  const int rank = SourceNode::rank(n[0]);
  if (rank < 2 || normalize_axis(axis, rank) != 0 || normalize_axis(along_axis, rank) != rank - 1)
    unsupported("other axes than the first to gather and the last for blocks");
  // Integers of 4 bits have been widened to int8, and uint8 holds several.
  const bool is_packed = n[0].dtype() == DType::uint8;
  const NDArray x = is_packed ? unpacked(n[0], bits, -1) : n[0];
  NDArray zero = scalar(is_packed ? 1 << (bits - 1) : 0);
  if (n.has(3)) zero = take(is_packed ? unpacked(n[3], bits, SourceNode::size(n[2], -1)) : n[3], n[1], 0);
  const NDArray rows = take(x, n[1], 0);
  SourceNode::size(rows, -1);
  return {ops::by_blocks(rows, take(n[2], n[1], 0), zero, block)};
}

}  // namespace

Family runtime_quantized_mappings() {
  return {
      {"com.microsoft.DynamicQuantizeLSTM", map_dynamic_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", map_dynamic_matmul},
      {"com.microsoft.GatherBlockQuantized", rounded_once<map_gather_blocks, 2>},
      {"com.microsoft.MatMulIntegerToFloat", map_matmul_to_float},
      {"com.microsoft.MatMulNBits", rounded_once<map_matmul_n_bits>},
      {"com.microsoft.QGemm", map_gemm},
      {"com.microsoft.QLinearAdd", map_binary<true>},
      {"com.microsoft.QLinearAveragePool", map_unary},
      {"com.microsoft.QLinearConcat", map_concat},
      {"com.microsoft.QLinearGlobalAveragePool", map_unary},
      {"com.microsoft.QLinearLeakyRelu", map_unary},
      {"com.microsoft.QLinearMul", map_binary<false>},
      {"com.microsoft.QLinearSigmoid", map_unary},
      {"com.microsoft.QLinearSoftmax", map_unary},
      {"com.microsoft.QLinearWhere", map_where},
  };
}

}  // namespace ndtape::detail::importing::onnx
