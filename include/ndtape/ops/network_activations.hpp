#pragma once

// relu, sigmoid, tanh and softmax are among the everyday ops.

#include <cmath>
#include <utility>

#include "ndtape/ops/activations.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/gelu_constants.hpp"
#include "ndtape/ops/products.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape {

struct GeluOptions {
  /// Whether to use the approximation by tanh.
  bool approximate = false;
};

namespace detail::ops {

using Activation = FloatFunction<1, floats>;

/// From here on softplus and mish are the identity, in slope too, to the last digit of a double.
inline constexpr double softplus_linear_from = 40;

// Three activations are x times a gate. Each has a kernel for its value and one for times(a, its slope).

struct NormalGate {
  static constexpr std::string_view name = "gelu", gradient_name = "gelu_gradient";
  static NDArray second_derivative(const NDArray& x) {
    return times(exp(square(x) * -0.5), 2 - square(x)) * gates::normal_peak;
  }
};

/// For a gate sigmoid(u), from u and its two derivatives.
inline NDArray second_derivative_of_gated(const NDArray& x, const NDArray& u, Operand slope, Operand curvature) {
  const NDArray s = sigmoid(u), rest = sigmoid(-u);
  return times(s * rest, slope * (x * slope * (rest - s) + 2) + x * curvature);
}

struct CubicGate {
  static constexpr std::string_view name = "gelu_tanh", gradient_name = "gelu_tanh_gradient";
  static NDArray second_derivative(const NDArray& x) {
    return second_derivative_of_gated(x, x * (square(x) * gates::cubic + gates::linear),
                                      square(x) * (3 * gates::cubic) + gates::linear, x * (6 * gates::cubic));
  }
};

struct SigmoidGate {
  static constexpr std::string_view name = "silu", gradient_name = "silu_gradient";
  static NDArray second_derivative(const NDArray& x) { return second_derivative_of_gated(x, x, 1, 0); }
};

template <class Gate> struct GatedGradient : FusedStep<GatedGradient<Gate>> {
  static constexpr std::string_view name = Gate::gradient_name;
  static NDArray curvature(const NDArray& x) { return Gate::second_derivative(x); }
};

template <class Gate> struct Gated : Activation {
  static constexpr std::string_view name = Gate::name;
  static NDArray gradient(const NDArray& g, Input<0> x) { return apply<GatedGradient<Gate>>(g, x); }
};

struct Softplus : Activation {
  static constexpr std::string_view name = "softplus";
  struct Params {
    double beta = 1;
    void fields(Fields& field) { field("beta", beta); }
  };
  static void validate(Inputs, const Params& p) {
    if (!(p.beta > 0 && std::isfinite(p.beta))) refuse("beta is {}, and must be positive and finite", p.beta);
  }
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return p.beta == 1 ? times(g, sigmoid(x)) : times(g, sigmoid(x * p.beta));
  }
};

struct Mish : Activation {
  static constexpr std::string_view name = "mish";
  static NDArray gradient(const NDArray& g, Input<0> input) {
    // Below -800 the slope is 0. A larger factor could only overflow.
    const NDArray x = clip(input, -800, softplus_linear_from), soft = apply_with<Softplus>({}, x);
    return times(g, tanh(soft) + apply<TanhStep>(apply<Gated<SigmoidGate>>(x), soft));
  }
};

struct Elu : Activation {
  static constexpr std::string_view name = "elu";
  struct Params {
    double alpha = 1;
    void fields(Fields& field) { field("alpha", alpha); }
  };
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return where(x > 0, g, times(g, exp(clip(x, none, 0)) * p.alpha));
  }
};

struct Selu : Activation {
  static constexpr std::string_view name = "selu";
  static NDArray compose(Inputs in, const Params&) {
    return apply_with<Elu>({1.6732632423543772}, in[0]) * 1.0507009873554805;
  }
};

struct LeakyRelu : Activation {
  static constexpr std::string_view name = "leaky_relu";
  struct Params {
    double slope = 0.01;
    void fields(Fields& field) { field("slope", slope); }
  };
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) { return where(x > 0, g, g * p.slope); }
};

struct Prelu : OnFloats {
  static constexpr std::string_view name = "prelu";
  static constexpr Arity arity{2};
  static Shape shape(Inputs in, const Params&) {
    if (!broadcasts_to(in[1].shape(), {in[0].rank() > 1 ? in[0].shape()[1] : 1}))
      refuse("slopes of {} are not one, or one for each channel of {}", in[1].shape(), in[0].shape());
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params&) {
    const Shape along = in[0].rank() > 1 ? along_axis(in[0].rank(), 1, in[1].size()) : Shape();
    return where(in[0] > 0, in[0], in[0] * reshape(in[1], along));
  }
};

struct LogSigmoid : Activation {
  static constexpr std::string_view name = "log_sigmoid";
  static NDArray compose(Inputs in, const Params&) { return -apply_with<Softplus>({}, -in[0]); }
};

struct Softsign : Activation {
  static constexpr std::string_view name = "softsign";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over_square(g, abs(x) + 1); }
};

struct HardSigmoid : Activation {
  static constexpr std::string_view name = "hard_sigmoid";
  struct Params {
    double slope = 1.0 / 6, offset = 0.5;
    void fields(Fields& field) {
      field("slope", slope);
      field("offset", offset);
    }
  };
  /// Where the line is not clipped, its ends included.
  static NDArray sloping(const NDArray& x, const Params& p) {
    const NDArray line = x * p.slope + p.offset;
    return (line >= 0) & (line <= 1);
  }
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return where(sloping(x, p), g * p.slope, 0);
  }
};

struct HardSwish : Activation {
  static constexpr std::string_view name = "hard_swish";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    const HardSigmoid::Params gate;
    return times(g, apply_with<HardSigmoid>(gate, x) + where(HardSigmoid::sloping(x, gate), x, 0) * gate.slope);
  }
};

struct HardTanh : Activation {
  static constexpr std::string_view name = "hard_tanh";
  static NDArray compose(Inputs in, const Params&) { return clip(in[0], -1, 1); }
};

struct Relu6 : Elementwise<1, real_numbers> {
  static constexpr std::string_view name = "relu6";
  static NDArray compose(Inputs in, const Params&) { return clip(relu(in[0]), none, 6); }
};

struct ReluLayer : OnFloats {
  static constexpr std::string_view name = "relu_layer";
  static constexpr Arity arity{3};
  static Shape shape(Inputs in, const Params& p) {
    if (in[1].rank() != 2) refuse("the weight has shape {}, and must be [in, out]", in[1].shape());
    Shape shape = MatMul::shape(in, p);
    if (!broadcasts_to(in[2].shape(), shape)) refuse("a bias of {} does not fit a result of {}", in[2].shape(), shape);
    return shape;
  }
  static NDArray compose(Inputs in, const Params&) { return relu(matmul(in[0], in[1]) + in[2]); }
};

using NetworkActivationOps =
    OpList<Gated<NormalGate>, GatedGradient<NormalGate>, Gated<CubicGate>, GatedGradient<CubicGate>, Gated<SigmoidGate>,
           GatedGradient<SigmoidGate>, Mish, Elu, Selu, LeakyRelu, Prelu, Softplus, LogSigmoid, Softsign, HardSigmoid,
           HardSwish, HardTanh, Relu6, ReluLayer>;

}  // namespace detail::ops

/// x times the normal distribution function of x.
inline NDArray gelu(Operand x, const GeluOptions& options = {}) {
  return options.approximate ? detail::apply<detail::ops::Gated<detail::ops::CubicGate>>(std::move(x))
                             : detail::apply<detail::ops::Gated<detail::ops::NormalGate>>(std::move(x));
}

/// x · sigmoid(x), also called swish.
inline NDArray silu(Operand x) { return detail::apply<detail::ops::Gated<detail::ops::SigmoidGate>>(std::move(x)); }
/// x · tanh(softplus(x)).
inline NDArray mish(Operand x) { return detail::apply<detail::ops::Mish>(std::move(x)); }

/// x above 0, and alpha (exp(x) - 1) elsewhere.
inline NDArray elu(Operand x, double alpha = 1) { return detail::apply_with<detail::ops::Elu>({alpha}, std::move(x)); }

/// The scaled `elu` that keeps a mean of 0 and a variance of 1.
inline NDArray selu(Operand x) { return detail::apply<detail::ops::Selu>(std::move(x)); }

/// x above 0, and slope · x elsewhere.
inline NDArray leaky_relu(Operand x, double slope = 0.01) {
  return detail::apply_with<detail::ops::LeakyRelu>({slope}, std::move(x));
}

/// The same with one slope, or with one for each channel along axis 1.
inline NDArray prelu(const NDArray& x, const NDArray& slopes) { return detail::apply<detail::ops::Prelu>(x, slopes); }

/// log(1 + exp(beta · x)) / beta.
inline NDArray softplus(Operand x, double beta = 1) {
  return detail::apply_with<detail::ops::Softplus>({beta}, std::move(x));
}

/// log(sigmoid(x)), without underflow on the way.
inline NDArray log_sigmoid(Operand x) { return detail::apply<detail::ops::LogSigmoid>(std::move(x)); }
/// x / (1 + |x|).
inline NDArray softsign(Operand x) { return detail::apply<detail::ops::Softsign>(std::move(x)); }

/// slope · x + offset, clipped to [0, 1].
inline NDArray hard_sigmoid(Operand x, double slope = 1.0 / 6, double offset = 0.5) {
  return detail::apply_with<detail::ops::HardSigmoid>({slope, offset}, std::move(x));
}

/// x · hard_sigmoid(x).
inline NDArray hard_swish(Operand x) { return detail::apply<detail::ops::HardSwish>(std::move(x)); }
/// x clipped to [-1, 1].
inline NDArray hard_tanh(Operand x) { return detail::apply<detail::ops::HardTanh>(std::move(x)); }
/// x clipped to [0, 6].
inline NDArray relu6(Operand x) { return detail::apply<detail::ops::Relu6>(std::move(x)); }

/// relu(x · weight + bias), with the weight as [in, out].
inline NDArray relu_layer(const NDArray& x, const NDArray& weight, const NDArray& bias) {
  return detail::apply<detail::ops::ReluLayer>(x, weight, bias);
}

}  // namespace ndtape
