#pragma once

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/products.hpp"

namespace ndtape::detail::ops {

/// Rows of floats times a matrix of int8 or uint8, as float64. The floats of a quantised model are whole numbers within
/// 255 of each other, which the tuned kernel multiplies as integers.
struct ByteMatMul : Definition {
  static constexpr std::string_view name = "byte_matmul";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = floats;
  static constexpr Linearity linearity = Linearity::in_all_together;

  static bool takes(const NDArray& b) { return b.rank() == 2 && is_integer(b.dtype()) && item_size(b.dtype()) == 1; }
  static DType result_type(DType) { return DType::float64; }
  static Shape shape(Inputs in, const Params&) {
    if (!takes(in[1])) refuse("input 1 must be a matrix of int8 or uint8, not {} {}", in[1].dtype(), in[1].shape());
    return MatMul::shape(in, {});
  }
  static NDArray gradient(const NDArray& g, Input<1> b) { return matmul(g, transpose(b)); }
  static NDArray in_ops(const NDArray& a, const NDArray& b) { return matmul(in_dtype(a, DType::float64), b); }
};

using QuantizedOps = OpList<ByteMatMul>;

}  // namespace ndtape::detail::ops
