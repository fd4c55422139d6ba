#pragma once

// The mappings of quantised ops take integers, or floats in their place when twins.hpp wants their gradient. Then it
// asks an op that rounds for one more output: the first as floats, whose gradient passes straight through the rounding
// and is 0 where it saturates.

#include "exchange/onnx/mappings.hpp"

namespace ndtape::detail::importing::onnx {

/// `scaled` + `zero_point`, rounded to this dtype, as the outputs of `n`. The zero point may be undefined.
Arrays quantized(const SourceNode& n, const NDArray& scaled, const NDArray& zero_point, DType dtype);
/// What a node gives with them, in case it is put off.
inline void expect_quantized(SourceNode& n, const Shape& shape, DType dtype) { n.expected = {{shape, dtype}}; }
/// The uint8 over the range of `x` and 0, their scale, their zero point and, if asked for, the first as floats.
Arrays dynamically_quantized(const NDArray& x, bool with_floats);

/// One number, or a vector that is to lie along an axis of an array of this rank. Anything else broadcasts as it is.
NDArray lined_up(const NDArray& x, int axis, int rank);
/// The same of an input that may be left out, and is then undefined.
inline NDArray zero_point_of(const SourceNode& n, int input, int axis, int rank) {
  return n.has(input) ? lined_up(n[input], axis, rank) : NDArray();
}
/// The product of `a` and `b`, each less its zero point if that is defined. It is int32 for the usual operands, and
/// otherwise float64.
NDArray integer_product(const NDArray& a, const NDArray& a_zero, const NDArray& b, const NDArray& b_zero);
/// The same of input 0 and other inputs.
NDArray integer_product(const SourceNode& n, int a_zero, int b, int b_zero);
/// Such sums times their scale. Integers become float32 first, as in ONNX Runtime.
NDArray rescaled(const NDArray& sums, const NDArray& scale);

}  // namespace ndtape::detail::importing::onnx
