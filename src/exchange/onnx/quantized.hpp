#pragma once

// Integers have no gradient. So an op that rounds to integers gives, after its own outputs, a twin of the first: the
// same numbers as floats, whose gradient passes straight through the rounding and is 0 where it saturates. The importer
// hands that twin to the ops that read quantised arrays, and to those that only move their elements.

#include "exchange/onnx/mappings.hpp"

namespace ndtape::detail::importing::onnx {

/// `scaled` + `zero_point`, rounded to this dtype, and its twin. The zero point may be undefined.
Arrays quantized(const NDArray& scaled, const NDArray& zero_point, DType dtype);
/// What a node gives with them, in case it is put off.
inline void expect_quantized(SourceNode& n, const Shape& shape, DType dtype) {
  n.expected = {{shape, dtype}, {shape, DType::float32}};
}
/// The uint8 over the range of `x` and 0, their scale, their zero point and their twin.
Arrays dynamically_quantized(const NDArray& x);

/// One number, or a vector that is to lie along an axis of an array of this rank. Anything else broadcasts as it is.
NDArray lined_up(const NDArray& x, int axis, int rank);
/// The product of `a` and `b`, each less its zero point if that is defined, exactly, as float64.
NDArray integer_product(const NDArray& a, const NDArray& a_zero, const NDArray& b, const NDArray& b_zero);
/// The same of input 0 and other inputs.
NDArray integer_product(const SourceNode& n, int a_zero, int b, int b_zero);

/// Whether an op reads quantised arrays, and which of its outputs is a twin; 0 for none.
struct TwinUse {
  bool reads = false;
  int output = 0;
};
/// Also fills in an output's zero point that is left out, since twins hide the dtype that it would have.
TwinUse prepare_for_twins(SourceNode& n);
/// Whether the op may run on twins in place of integers, because it only picks among their elements.
bool passes_twins_on(SourceNode& n);

}  // namespace ndtape::detail::importing::onnx
