#include "ndtape/ops/network_activations.hpp"

#include <cmath>
#include <numbers>

#include "backends/gates.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using Pointwise = FloatFunction<1, floats>;

/// From here on softplus and mish are the identity, in slope too, to the last digit of a double.
constexpr double linear_from = 40;

// Three activations are x times a gate. Each has a kernel for its value and one for times(a, its slope).

struct NormalGate {
  static constexpr std::string_view name = "gelu", gradient_name = "gelu_gradient";
  static NDArray second_derivative(const NDArray& x) {
    return times(exp(square(x) * -0.5), 2 - square(x)) * gates::normal_peak;
  }
};

/// For a gate sigmoid(u), from u and its two derivatives.
NDArray second_derivative_of_gated(const NDArray& x, const NDArray& u, Operand slope, Operand curvature) {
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

template <class Gate> struct Gated : Pointwise {
  static constexpr std::string_view name = Gate::name;
  static NDArray gradient(const NDArray& g, Input<0> x) { return apply<GatedGradient<Gate>>(g, x); }
};

struct Mish : Pointwise {
  static constexpr std::string_view name = "mish";
  static NDArray compose(Inputs in, const Params&) {
    // Below -800 it is 0. A larger factor could only overflow in the gradient.
    const NDArray x = clip(in[0], -800, linear_from);
    return where(in[0] > linear_from, in[0], tanh(softplus(x)) * x);
  }
};

struct Elu : Pointwise {
  static constexpr std::string_view name = "elu";
  struct Params {
    double alpha = 1;
    void fields(Fields& field) { field("alpha", alpha); }
  };
  static NDArray compose(Inputs in, const Params& p) {
    return where(in[0] > 0, in[0], expm1(clip(in[0], none, 0)) * p.alpha);
  }
};

struct Selu : Pointwise {
  static constexpr std::string_view name = "selu";
  static NDArray compose(Inputs in, const Params&) { return elu(in[0], 1.6732632423543772) * 1.0507009873554805; }
};

struct LeakyRelu : Pointwise {
  static constexpr std::string_view name = "leaky_relu";
  struct Params {
    double slope = 0.01;
    void fields(Fields& field) { field("slope", slope); }
  };
  static NDArray compose(Inputs in, const Params& p) { return where(in[0] > 0, in[0], in[0] * p.slope); }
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

struct Softplus : Pointwise {
  static constexpr std::string_view name = "softplus";
  struct Params {
    double beta = 1;
    void fields(Fields& field) { field("beta", beta); }
  };
  static void validate(Inputs, const Params& p) {
    if (!(p.beta > 0 && std::isfinite(p.beta))) refuse("beta is {}, and must be positive and finite", p.beta);
  }
  static NDArray compose(Inputs in, const Params& p) {
    if (p.beta == 1) return logaddexp(0, in[0]);
    const NDArray scaled = in[0] * p.beta;
    return where(scaled > linear_from, in[0], logaddexp(0, scaled) / p.beta);
  }
};

struct LogSigmoid : Pointwise {
  static constexpr std::string_view name = "log_sigmoid";
  static NDArray compose(Inputs in, const Params&) { return -softplus(-in[0]); }
};

struct Softsign : Pointwise {
  static constexpr std::string_view name = "softsign";
  static NDArray gradient(const NDArray& g, Input<0> x) { return over_square(g, abs(x) + 1); }
};

struct HardSigmoid : Pointwise {
  static constexpr std::string_view name = "hard_sigmoid";
  struct Params {
    double slope = 1.0 / 6, offset = 0.5;
    void fields(Fields& field) {
      field("slope", slope);
      field("offset", offset);
    }
  };
  static NDArray compose(Inputs in, const Params& p) { return clip(in[0] * p.slope + p.offset, 0, 1); }
};

struct HardSwish : Pointwise {
  static constexpr std::string_view name = "hard_swish";
  static NDArray compose(Inputs in, const Params&) { return times(hard_sigmoid(in[0]), in[0]); }
};

struct HardTanh : Pointwise {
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

/// From a generator's state and an array.
struct RandomDropout : OnFloats {
  static constexpr std::string_view name = "random_dropout";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(1);
  struct Params {
    double probability = 0.5;
    void fields(Fields& field) { field("probability", probability); }
  };
  static Shape shape(Inputs in, const Params& p) {
    RandomBernoulli::shape(in, {p.probability, {}});
    return in[1].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray dropped = apply_with<RandomBernoulli>({p.probability, in[1].shape()}, in[0]);
    return where(dropped, 0, in[1] * (p.probability < 1 ? 1 / (1 - p.probability) : 0));
  }
};

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_network_activation_ops(OpTable& table) {
  add_family(table, OpList<Gated<NormalGate>, GatedGradient<NormalGate>, Gated<CubicGate>, GatedGradient<CubicGate>,
                           Gated<SigmoidGate>, GatedGradient<SigmoidGate>, Mish, Elu, Selu, LeakyRelu, Prelu, Softplus,
                           LogSigmoid, Softsign, HardSigmoid, HardSwish, HardTanh, Relu6, ReluLayer, RandomDropout>{});
}

NDArray gelu(Operand x, const GeluOptions& options) {
  return options.approximate ? detail::apply<Gated<CubicGate>>(std::move(x))
                             : detail::apply<Gated<NormalGate>>(std::move(x));
}

NDArray silu(Operand x) { return detail::apply<Gated<SigmoidGate>>(std::move(x)); }
NDArray mish(Operand x) { return detail::apply<Mish>(std::move(x)); }
NDArray elu(Operand x, double alpha) { return apply_with<Elu>({alpha}, std::move(x)); }
NDArray selu(Operand x) { return detail::apply<Selu>(std::move(x)); }
NDArray leaky_relu(Operand x, double slope) { return apply_with<LeakyRelu>({slope}, std::move(x)); }
NDArray prelu(const NDArray& x, const NDArray& slopes) { return detail::apply<Prelu>(x, slopes); }
NDArray softplus(Operand x, double beta) { return apply_with<Softplus>({beta}, std::move(x)); }
NDArray log_sigmoid(Operand x) { return detail::apply<LogSigmoid>(std::move(x)); }
NDArray softsign(Operand x) { return detail::apply<Softsign>(std::move(x)); }

NDArray hard_sigmoid(Operand x, double slope, double offset) {
  return apply_with<HardSigmoid>({slope, offset}, std::move(x));
}

NDArray hard_swish(Operand x) { return detail::apply<HardSwish>(std::move(x)); }
NDArray hard_tanh(Operand x) { return detail::apply<HardTanh>(std::move(x)); }
NDArray relu6(Operand x) { return detail::apply<Relu6>(std::move(x)); }

NDArray relu_layer(const NDArray& x, const NDArray& weight, const NDArray& bias) {
  return detail::apply<ReluLayer>(x, weight, bias);
}

NDArray dropout(const NDArray& x, double probability) {
  return on_behalf_of("dropout", [&] {
    return apply_with<RandomDropout>({probability}, draw_state_beside({&x, 1}), x);
  });
}

}  // namespace ndtape
