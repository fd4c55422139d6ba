#pragma once

// The products of quantised models. Each op's `in_ops` is its reference kernel, and serves the exporter.

#include <array>
#include <cstdint>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::detail::ops {

inline bool holds_bytes(const NDArray& x) { return is_integer(x.dtype()) && item_size(x.dtype()) == 1; }

/// Rows of floats times a matrix of int8 or uint8, as float64. The floats of a quantised model are whole numbers within
/// 255 of each other, which the tuned kernel multiplies as integers.
struct ByteMatMul : Definition {
  static constexpr std::string_view name = "byte_matmul";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = floats;
  static constexpr Linearity linearity = Linearity::in_all_together;

  static bool takes(const NDArray& b) { return b.rank() == 2 && holds_bytes(b); }
  static DType result_type(DType) { return DType::float64; }
  static Shape shape(Inputs in, const Params&) {
    if (!takes(in[1])) refuse("input 1 must be a matrix of int8 or uint8, not {} {}", in[1].dtype(), in[1].shape());
    return MatMul::shape(in, {});
  }
  static NDArray gradient(const NDArray& g, Input<1> b) { return matmul(g, transpose(b)); }
  static NDArray in_ops(const NDArray& a, const NDArray& b) { return matmul(in_dtype(a, DType::float64), b); }
};

/// Takes two arrays of int8 or uint8 and then their zero points, and gives sums that wrap as int32. The first zero
/// point is one number, and the second may have one for each output channel.
struct QuantizedProduct : Definition {
  static constexpr Arity arity{4};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = integers;
  static constexpr bool flat = true;

  static DType result_type(DType) { return DType::int32; }
  static void check_operands(Inputs in, std::int64_t channels) {
    for (const int i : {0, 1}) {
      const NDArray &x = in[i], &zero = in[i + 2];
      if (!holds_bytes(x)) refuse("input {} must be int8 or uint8, not {}", i, x.dtype());
      if (zero.dtype() != x.dtype()) refuse("input {} is {}, and its zero point {}", i, x.dtype(), zero.dtype());
      if (zero.rank() != 0 && (i == 0 || !shapes_agree(zero.shape(), {channels})))
        refuse("a zero point of {} does not fit input {}, of {}", zero.shape(), i, x.shape());
    }
  }
};

struct QuantizedMatMul : QuantizedProduct {
  static constexpr std::string_view name = "quantized_matmul";
  static Shape shape(Inputs in, const Params&) {
    if (in[1].rank() < 2) refuse("input 1 must hold matrices, and has shape {}", in[1].shape());
    check_operands(in, in[1].shape()[-1]);
    return MatMul::shape(in, {});
  }
  static Arrays batch(const Batch& b, const Params& p) {
    return b.batched[1] || b.batched[2] || b.batched[3] || b.rank(1) > 2 ? Arrays() : b.run(b.inputs, &p);
  }
  static NDArray in_ops(const Arrays& in, const Params&) {
    return matmul(in[0].astype(DType::int32) - in[2], in[1].astype(DType::int32) - in[3]);
  }
};

/// The padding holds the input's zero point.
struct QuantizedConv : QuantizedProduct {
  static constexpr std::string_view name = "quantized_conv";
  using Params = Conv::Params;
  static Shape shape(Inputs in, const Params& p) {
    if (p.channels_last) refuse("the channels must come first");
    const Shape shape = Conv::shape(in, p);
    check_operands(in, in[1].shape()[0]);
    return shape;
  }
  static NDArray in_ops(const Arrays& in, const Params& p) {
    const NDArray weight = in[1].astype(DType::float64) - reshape(in[3], along_axis(in[1].rank(), 0, -1));
    return conv(in[0].astype(DType::float64) - in[2], weight, {}, p).astype(DType::int64).astype(DType::int32);
  }
};

/// The same, rounded to the input's dtype. It also takes an int32 bias and a scale for each output channel, and the
/// output's zero point. Sums are scaled in float32.
struct RequantizedConv : QuantizedConv {
  static constexpr std::string_view name = "requantized_conv";
  static constexpr Arity arity{7};
  static DType result_type(DType dtype) { return dtype; }
  static Shape shape(Inputs in, const Params& p) {
    const std::array operands{&in[0], &in[1], &in[2], &in[3]};
    const Shape shape = QuantizedConv::shape({operands.data(), 4}, p);
    const auto check = [](std::string_view what, const NDArray& x, DType dtype, const Shape& sizes) {
      if (x.dtype() != dtype || !shapes_agree(x.shape(), sizes))
        refuse("{} must be {} {}, not {} {}", what, dtype, sizes, x.dtype(), x.shape());
    };
    check("the bias", in[4], DType::int32, {shape[1]});
    check("the scale", in[5], is_floating(in[5].dtype()) ? in[5].dtype() : DType::float32, {shape[1]});
    check("the output's zero point", in[6], in[0].dtype(), {});
    return shape;
  }
  static NDArray in_ops(const Arrays& in, const Params& p) {
    const Shape channels = along_axis(in[1].rank(), 1, -1);
    const NDArray sums = QuantizedConv::in_ops(in, p) + reshape(in[4], channels);
    const NDArray scale = reshape(in_dtype(in[5], DType::float32), channels);
    return (round(sums.astype(DType::float32) * scale) + in[6]).astype(in[0].dtype());
  }
};

/// The first `count` integers that the bytes along the last axis hold, the lowest bits first; all for -1.
inline NDArray unpacked(const NDArray& bytes, std::int64_t bits, std::int64_t count) {
  const NDArray parts = (expand_dims(bytes, -1) >> arange(0, 8, bits, DType::uint8)) & ((1 << bits) - 1);
  return narrow(reshape(parts, with_size(bytes.shape(), -1, bytes.shape()[-1] * (8 / bits))), -1, 0, count);
}

/// Dequantises integers whose blocks along the last axis each have a scale and a zero point.
inline NDArray by_blocks(const NDArray& x, const NDArray& scales, const NDArray& zero_points, std::int64_t block) {
  const NDArray blocks = floor_divide(arange(x.shape()[-1]), block);
  const NDArray zero = in_dtype(zero_points, scales.dtype());
  return (x.astype(scales.dtype()) - (zero.rank() == 0 ? zero : take(zero, blocks, -1))) * take(scales, blocks, -1);
}

/// `linear` of rows of `depth` floats, with a weight [out, bytes] of packed unsigned integers. The scales and the zero
/// points are [out, blocks]. Without zero points, the middle of the range stands for 0.
struct PackedLinear : OnFloats {
  static constexpr std::string_view name = "packed_linear";
  static constexpr Arity arity{3, 4};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(2);
  struct Params {
    std::int64_t depth = 0, block = 0, bits = 4;
    void fields(Fields& field) {
      field.required("depth", depth);
      field.required("block", block);
      field("bits", bits);
    }
  };

  static Shape shape(Inputs in, const Params& p) {
    const Shape &x = in[0].shape(), &weight = in[1].shape(), &scales = in[2].shape();
    if (p.bits != 2 && p.bits != 4 && p.bits != 8) refuse("bits is {}, and must be 2, 4 or 8", p.bits);
    if (p.depth < 1 || p.block < 1) refuse("depth is {} and block {}, and both must be 1 or more", p.depth, p.block);
    if (x.empty() || !sizes_agree(x[-1], p.depth)) refuse("an input of {} has no rows of {} elements", x, p.depth);
    const auto holds = [&](const Shape& shape, std::int64_t terms_in_each) {
      return shape.rank() == 2 && (shape[1] == unknown_size || shape[1] > (p.depth - 1) / terms_in_each);
    };
    if (in[1].dtype() != DType::uint8 || !holds(weight, 8 / p.bits))
      refuse("the weight must be uint8 rows of {} times {} bits, not {} {}", p.depth, p.bits, in[1].dtype(), weight);
    if (!holds(scales, p.block) || !sizes_agree(scales[0], weight[0]))
      refuse("scales of {} do not fit a weight of {} in blocks of {}", scales, weight, p.block);
    if (in.size() == 4 && (!shapes_agree(in[3].shape(), scales) || is_complex(in[3].dtype())))
      refuse("zero points of {} {} do not fit scales of {}", in[3].dtype(), in[3].shape(), scales);
    return with_size(x, -1, weight[0]);
  }
  static NDArray in_ops(const Arrays& in, const Params& p) {
    const NDArray zero = in.size() == 4 ? in[3] : scalar(1 << (p.bits - 1));
    return linear(in[0], by_blocks(unpacked(in[1], p.bits, p.depth), in[2], zero, p.block));
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    backward.add_gradients_of([&](const Arrays& in) { return Arrays{in_ops(in, p)}; });
  }
  static Arrays batch(const Batch& b, const Params& p) {
    return b.batched[1] || b.batched[2] || (b.size() == 4 && b.batched[3]) ? Arrays() : b.run(b.inputs, &p);
  }
};

using QuantizedOps = OpList<ByteMatMul, QuantizedMatMul, QuantizedConv, RequantizedConv, PackedLinear>;

}  // namespace ndtape::detail::ops
