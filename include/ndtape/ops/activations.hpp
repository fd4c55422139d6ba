#pragma once

#include <limits>
#include <utility>

#include "ndtape/ops/trigonometry.hpp"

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

/// The step of sigmoid from its output y, which saved graphs may hold.
struct SigmoidGradient : FusedStep<SigmoidGradient> {
  static constexpr std::string_view name = "sigmoid_gradient";
  static NDArray curvature(const NDArray& y) { return 1 - y * 2; }
};

/// The step of sigmoid from its input, since the output rounds to 1 long before the slope underflows.
struct SigmoidStep : FusedStep<SigmoidStep> {
  static constexpr std::string_view name = "sigmoid_step";
  static NDArray curvature(const NDArray& x) { return apply<SigmoidStep>(tanh(x * -0.5), x); }
};

struct Sigmoid : FloatFunction<1, floats> {
  static constexpr std::string_view name = "sigmoid";
  static NDArray gradient(const NDArray& g, Input<0> x) { return apply<SigmoidStep>(g, x); }
};

struct LogAddExp : FloatFunction<2, floats> {
  static constexpr std::string_view name = "logaddexp";
  /// Equal infinities have no difference, and share the gradient as any tie does.
  static NDArray weight(const NDArray& a, const NDArray& b) {
    const double largest =
        a.dtype() == DType::float64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    const Clip::Params finite{-largest, largest};
    return apply<Sigmoid>(apply_with<Clip>(finite, a) - apply_with<Clip>(finite, b));
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return times(g, weight(a, b)); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b) { return times(g, weight(b, a)); }
};

/// The cross entropy of a logit x with a probability y: y softplus(-x) + (1 - y) softplus(x). A term whose factor is 0
/// adds nothing.
struct LogitLoss : FloatFunction<2, floats> {
  static constexpr std::string_view name = "logit_loss";
  /// sigmoid(x) - y would cancel where both are near 1.
  static NDArray gradient(const NDArray& g, Input<0> x, Input<1> y) {
    return times(g, (1 - y) * apply<Sigmoid>(x) - y * apply<Sigmoid>(-x));
  }
  static NDArray gradient1(const NDArray& g, Input<0> x, Output loss) {
    return times(g, where(isinf(x), where(isfinite(loss), 0, -x), -x));
  }
};

using ActivationOps = OpList<ReluGradient, Relu, SigmoidGradient, SigmoidStep, Sigmoid, LogAddExp, LogitLoss>;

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
