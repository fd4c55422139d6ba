#pragma once

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/batch.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {

inline NDArray matmul(const NDArray& a, const NDArray& b);

namespace detail::ops {

/// The conjugate transpose of each matrix in a batch.
inline NDArray adjoint(const NDArray& x) { return swapaxes(conjugated(x), -2, -1); }

/// All the rows of a batch as one matrix.
inline NDArray as_rows(const NDArray& x) {
  if (x.rank() == 2) return x;
  return reshape(x, {element_count(sub_shape(x.shape(), 0, x.rank() - 1)), x.shape()[-1]});
}

struct MatMul : Definition {
  static constexpr std::string_view name = "matmul";
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
  static constexpr Linearity linearity = Linearity::in_each_of_two;

  static Shape shape(Inputs in, const Params&) {
    const Shape &a = in[0].shape(), &b = in[1].shape();
    if (a.empty() || b.empty()) refuse("cannot multiply {} by {}: use * for an array of rank 0", a, b);
    const std::int64_t inner = b[b.rank() == 1 ? 0 : -2];
    if (!sizes_agree(a[-1], inner)) {
      refuse("cannot multiply {} by {}: the inner sizes {} and {} differ", a, b, a[-1], inner);
    }
    Shape shape = a.rank() > 2 || b.rank() > 2 ? batch_shape(a, b) : Shape();
    if (a.rank() > 1) shape.push_back(a[-2]);
    if (b.rank() > 1) shape.push_back(b[-1]);
    return shape;
  }
  static Shape batch_shape(const Shape& a, const Shape& b) {
    try {
      return broadcast_shapes(sub_shape(a, 0, a.rank() - 2), sub_shape(b, 0, b.rank() - 2));
    } catch (const Error&) {
      refuse("cannot multiply {} by {}: the batch axes do not broadcast", a, b);
    }
  }

  /// The upstream gradient with the axes that a vector operand dropped from the result.
  static NDArray as_matrices(NDArray g, int rank_a, int rank_b) {
    if (rank_b == 1) g = expand_dims(g, -1);
    return rank_a == 1 ? expand_dims(g, -2) : g;
  }
  /// left · right, laid out like the operand that it is the gradient of, so that a transposed one costs no copy.
  static NDArray product_like(const Layout& operand, const NDArray& left, const NDArray& right) {
    if (operand.shape.rank() < 2 || operand.strides[-1] == 1) return matmul(left, right);
    return swapaxes(matmul(swapaxes(right, -2, -1), swapaxes(left, -2, -1)), -2, -1);
  }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& a, Input<1> b) {
    const NDArray right = b->rank() == 1 ? expand_dims(b, 1) : *b;
    return product_like(a, as_matrices(g, a.shape.rank(), b->rank()), adjoint(right));
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, const LayoutOf<1>& b) {
    const NDArray left = a->rank() == 1 ? expand_dims(a, 0) : *a, upstream = as_matrices(g, a->rank(), b.shape.rank());
    if (b.shape.rank() > 2) return product_like(b, adjoint(left), upstream);
    // One product over all the rows, where a batch of products would have to be summed.
    const NDArray product = product_like(b, adjoint(as_rows(left)), as_rows(upstream));
    return b.shape.rank() == 1 ? squeeze(product, 1) : product;
  }

  static Arrays batch(const Batch& b, const Params&) {
    const NDArray &left = b.inputs[0], &right = b.inputs[1];
    // The examples are more rows of one product.
    if (!b.batched[1] && b.rank(1) <= 2) return {matmul(left, right)};
    if (!b.batched[0] && b.rank(0) <= 2 && b.rank(1) == 1) return {matmul(right, transpose(left))};
    Batch matrices = b;
    if (b.rank(0) == 1) matrices.inputs[0] = expand_dims(left, -2);
    if (b.rank(1) == 1) matrices.inputs[1] = expand_dims(right, -1);
    NDArray y = matrices.run_aligned(&OwnedParams::nothing)[0];
    if (b.rank(0) == 1) y = squeeze(y, -2);
    return {b.rank(1) == 1 ? squeeze(y, -1) : y};
  }
};

struct Linear : Definition {
  static constexpr std::string_view name = "linear";
  static constexpr Arity arity{2, 3};
  static constexpr Traits traits{.takes_halves = true};
  static constexpr Kinds accepts = numbers;
  static Shape shape(Inputs in, const Params&) {
    const Shape& weight = in[1].shape();
    Shape shape = in[0].shape();
    if (shape.empty() || weight.rank() != 2 || !sizes_agree(shape[-1], weight[1])) {
      refuse("an input of {} does not fit a weight of {}, which must be [out, in]", shape, weight);
    }
    shape[-1] = weight[0];
    if (in.size() == 3 && !broadcasts_to(in[2].shape(), shape)) {
      refuse("a bias of {} does not fit a weight of {}", in[2].shape(), weight);
    }
    return shape;
  }
  static NDArray compose(Inputs in, const Params&) {
    // The weight stays narrow, so that matmul can read it where it lies.
    if (is_half(in[0].dtype()) && in.size() == 3)
      return (matmul(in[0].astype(DType::float32), transpose(in[1])) + in[2]).astype(in[0].dtype());
    NDArray product = matmul(in[0], transpose(in[1]));
    return in.size() == 3 ? std::move(product) + in[2] : std::move(product);
  }
};

using ProductOps = OpList<MatMul, Linear>;

}  // namespace detail::ops

/// The matrix product, as NumPy's: leading axes are a batch and broadcast, and a vector is a row or a column.
inline NDArray matmul(const NDArray& a, const NDArray& b) { return detail::apply<detail::ops::MatMul>(a, b); }

/// x · weightᵀ + bias over the last axis of `x`. The weight is [out, in].
inline NDArray linear(const NDArray& x, const NDArray& weight, const NDArray& bias = {}) {
  using detail::ops::Linear;
  return bias.defined() ? detail::apply<Linear>(x, weight, bias) : detail::apply<Linear>(x, weight);
}

}  // namespace ndtape
