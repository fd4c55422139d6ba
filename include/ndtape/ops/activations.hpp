#pragma once

#include <utility>

#include "ndtape/ops/arithmetic.hpp"

namespace ndtape {
namespace detail::ops {

/// `a` where y > 0 or is NaN, and 0 elsewhere.
struct ReluGradient : FloatFunction<2, floats> {
  static constexpr std::string_view name = "relu_gradient";
  static NDArray gradient(const NDArray& g, Input<1> y) { return apply<ReluGradient>(g, y); }
  static NDArray gradient1(const NDArray&) { return {}; }
};

struct Relu : Elementwise<1, real_numbers> {
  static constexpr std::string_view name = "relu";
  static NDArray gradient(const NDArray& g, Output y) { return apply<ReluGradient>(g, y); }
};

/// times(a, y (1 - y)) in one pass.
struct SigmoidGradient : FloatFunction<2, floats> {
  static constexpr std::string_view name = "sigmoid_gradient";
  static NDArray gradient(const NDArray& g, Input<1> y) { return apply<SigmoidGradient>(g, y); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> y) { return times(g, times(a, 1 - y * 2)); }
};

struct Sigmoid : FloatFunction<1, floats> {
  static constexpr std::string_view name = "sigmoid";
  static NDArray gradient(const NDArray& g, Output y) { return apply<SigmoidGradient>(g, y); }
};

struct LogAddExp : FloatFunction<2, floats> {
  static constexpr std::string_view name = "logaddexp";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return times(g, apply<Sigmoid>(a - b)); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b) { return times(g, apply<Sigmoid>(b - a)); }
};

using ActivationOps = OpList<ReluGradient, Relu, SigmoidGradient, Sigmoid, LogAddExp>;

}  // namespace detail::ops

/// max(x, 0) for each element.
inline NDArray relu(Operand x) { return detail::apply<detail::ops::Relu>(std::move(x)); }

/// 1 / (1 + exp(-x)) for each element.
inline NDArray sigmoid(Operand x) { return detail::apply<detail::ops::Sigmoid>(std::move(x)); }

/// log(exp(a) + exp(b)), without overflow on the way.
inline NDArray logaddexp(Operand a, Operand b) {
  return detail::apply<detail::ops::LogAddExp>(std::move(a), std::move(b));
}

}  // namespace ndtape
