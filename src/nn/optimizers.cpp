#include "ndtape/nn/optimizers.hpp"

#include <cmath>
#include <limits>

#include "backends/adam.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

/// A rank-0 factor in the precision of `x`, so that it does not widen it.
NDArray factor_for(const NDArray& x, const NDArray& factor) { return in_dtype(factor, real_dtype(x.dtype())); }

NDArray with_decay(const NDArray& gradient, const NDArray& parameter, double decay) {
  return decay != 0 ? parameter * decay + gradient : gradient;
}

/// sqrt(x), with a slope of 0 at 0. A step's true slope is finite where every gradient so far has been 0.
NDArray root_of(const NDArray& x) { return is_followed(x) ? where(x == 0, 0, sqrt(x)) : sqrt(x); }

/// An epsilon of 0 must not turn a gradient that has always been 0 into 0 / 0.
double least_divisor(const NDArray& x) {
  return x.dtype() == DType::float32 ? std::numeric_limits<float>::denorm_min()
                                     : std::numeric_limits<double>::denorm_min();
}

struct SquaresStep : OnFloats {
  static constexpr std::string_view name = "squares_step";
  static constexpr Arity arity{2};
  static constexpr int updated_inputs = 2;
  static constexpr bool any_rank = true;
  using Params = SquaresParams;
  static void validate(Inputs in, const Params&) { agreed_shape("a sum", in[0].shape(), "a gradient", in[1].shape()); }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    validate(in, p);
    return {2, in[0].shape()};
  }
  static Arrays in_ops(const NDArray& held, const NDArray& g, const Params& p) {
    const auto [least, most] = (g.dtype() == DType::float32 ? plain_range<float> : plain_range<double>)(p.epsilon);
    const auto in_range = [least = least, most = most](const NDArray& x) { return (x >= least) & (x <= most); };
    const NDArray sum = held - held * p.forget + g * p.share * g, plain = (held >= 0) & in_range(sum);
    const NDArray old = where(held < 0, -held, root_of(abs(held)));
    const NDArray root = hypot(old * std::sqrt(1 - p.forget), g * std::sqrt(p.share));
    return {where(plain, sum, where(in_range(square(root)) | (root == 0), square(root), -root)),
            where(plain, root_of(where(plain, sum, 1)), root)};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    gradients_of_equivalent(backward, [&](const Arrays& in) { return in_ops(in[0], in[1], p); });
  }
  static void kernel(const KernelCall& call) {
    compute_with_ops(call, [&](Inputs in) { return in_ops(in[0], in[1], params<Params>(call)); });
  }
};

struct AdamStep : OnFloats {
  static constexpr std::string_view name = "adam_step";
  static constexpr Arity arity{6};
  static constexpr InputSet promoted{0b1111};
  static constexpr int updated_inputs = 3;
  static constexpr bool any_rank = true;
  using Params = AdamParams;
  static void validate(Inputs in, const Params&) {
    for (int i = 1; i < 6; ++i) {
      if (!shapes_agree(in[i].shape(), i < 4 ? in[0].shape() : Shape()) || is_complex(in[i].dtype()))
        refuse("input {} is {} {}, which does not fit a parameter of {}", i, in[i].dtype(), in[i].shape(),
               in[0].shape());
    }
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    validate(in, p);
    return {3, in[0].shape()};
  }
  static Arrays in_ops(const Arrays& in, const Params& p) {
    const NDArray &x = in[0], g = with_decay(in[3], x, p.decoupled ? 0 : p.weight_decay);
    const NDArray rate = in_dtype(in[4], DType::float64), count = in_dtype(in[5], DType::float64);
    const NDArray mean = in[1] - in[1] * (1 - p.beta1) + g * (1 - p.beta1);
    const Arrays squares = SquaresStep::in_ops(in[2], g, squares_of(p));
    const NDArray root = sqrt(1 - pow(p.beta2, count)), step = rate * root / (1 - pow(p.beta1, count));
    const NDArray kept = p.decoupled ? x * factor_for(x, 1 - rate * p.weight_decay) : x;
    const NDArray floor = factor_for(x, maximum(root * p.epsilon, least_divisor(x)));
    return {kept - mean / (squares[1] + floor) * factor_for(x, step), mean, squares[0]};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    gradients_of_equivalent(backward, [&](const Arrays& in) { return in_ops(in, p); });
  }
  static void kernel(const KernelCall& call) {
    compute_with_ops(call, [&](Inputs in) {
      return in_ops({in[0], in[1], in[2], in[3], in[4], in[5]}, params<Params>(call));
    });
  }
};

/// `f` of real arrays, or of the real parts and of the imaginary parts of complex ones.
template <class F, class... More> NDArray by_parts(const F& f, const NDArray& x, const More&... more) {
  return is_complex(x.dtype()) ? complex(f(real(x), real(more)...), f(imag(x), imag(more)...)) : f(x, more...);
}

/// Takes a gradient into a running sum of squares, and returns the root of that.
NDArray stepped_root(const NDArray& squares, const NDArray& g, const SquaresParams& p) {
  if (is_complex(g.dtype())) {
    const Arrays real_parts = apply_all<SquaresStep>(p, real(squares), real(g));
    const Arrays imaginary_parts = apply_all<SquaresStep>(p, imag(squares), imag(g));
    squares.assign(complex(real_parts[0], imaginary_parts[0]));
    return complex(real_parts[1], imaginary_parts[1]);
  }
  const NDArray changed[] = {squares, g.copy()};
  const Operand operands[] = {changed[0], changed[1]};
  dispatch_into(op_of<SquaresStep>(), changed, operands, &p);
  return changed[1];
}

NDArray over_root(const NDArray& x, const NDArray& root, double epsilon) {
  return by_parts(
      [&](const NDArray& part, const NDArray& r) { return part / (r + std::max(epsilon, least_divisor(r))); }, x, root);
}

/// sqrt(root² - mean²), without the squares. Rounding can take the difference below 0.
NDArray deviation(const NDArray& root, const NDArray& mean) {
  return root_of(relu(root - mean)) * root_of(relu(root + mean));
}

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_optimizer_ops(OpTable& table) {
  add_family(table, OpList<SquaresStep, AdamStep>{});
  reference::add_untyped_kernel(table, SquaresStep::name, float_types, SquaresStep::kernel);
  reference::add_untyped_kernel(table, AdamStep::name, float_types, AdamStep::kernel);
  cpu::add_adam(table);
}

namespace optim {

SGD::SGD(std::vector<NDArray> parameters, const SGDOptions& options)
    : Optimizer("SGD", std::move(parameters), options.learning_rate, options.weight_decay), options_(options) {
  require("momentum", options.momentum, options.momentum >= 0, "0 or more");
  require("momentum", options.momentum, options.momentum > 0 || !options.nesterov, "above 0 with nesterov");
  if (options.momentum > 0) velocities_ = add_state("velocity");
}

void SGD::update(const Update& u) {
  const NDArray g = with_decay(u.gradient, u.parameter, u.weight_decay), rate = factor_for(g, u.rate);
  const NDArray& direction = options_.momentum > 0 ? (velocities_[u.index] *= options_.momentum) += g : g;
  u.parameter -= options_.nesterov ? direction * (rate * options_.momentum) + g * rate : direction * rate;
}

Adam::Adam(std::vector<NDArray> parameters, const AdamOptions& options, bool decoupled)
    : Optimizer(decoupled ? "AdamW" : "Adam", std::move(parameters), options.learning_rate, options.weight_decay),
      options_(options),
      decoupled_(decoupled),
      means_(add_state("mean")),
      squares_(add_state("square")) {
  require("beta1", options.beta1, options.beta1 >= 0 && options.beta1 < 1, "from 0 up to 1");
  require("beta2", options.beta2, options.beta2 >= 0 && options.beta2 < 1, "from 0 up to 1");
  require("epsilon", options.epsilon, options.epsilon >= 0, "0 or more");
}

void Adam::update(const Update& u) {
  const AdamParams p{options_.beta1, options_.beta2, options_.epsilon, u.weight_decay, decoupled_};
  const NDArray changed[] = {u.parameter, means_[u.index], squares_[u.index]};
  if (!is_complex(u.parameter.dtype())) {
    const Operand operands[] = {changed[0], changed[1], changed[2], u.gradient, u.rate, u.count};
    return dispatch_into(op_of<AdamStep>(), changed, operands, &p);
  }
  const auto stepped = [&](NDArray (*part)(Operand)) {
    return apply_all<AdamStep>(p, part(changed[0]), part(changed[1]), part(changed[2]), part(u.gradient), u.rate,
                               u.count);
  };
  const Arrays real_parts = stepped(real), imaginary_parts = stepped(imag);
  for (int i = 0; i < 3; ++i) changed[i].assign(complex(real_parts[i], imaginary_parts[i]));
}

RMSprop::RMSprop(std::vector<NDArray> parameters, const RMSpropOptions& options)
    : Optimizer("RMSprop", std::move(parameters), options.learning_rate, options.weight_decay),
      options_(options),
      squares_(add_state("square")) {
  require("alpha", options.alpha, options.alpha >= 0 && options.alpha < 1, "from 0 up to 1");
  require("epsilon", options.epsilon, options.epsilon >= 0, "0 or more");
  require("momentum", options.momentum, options.momentum >= 0, "0 or more");
  if (options.centered) means_ = add_state("mean");
  if (options.momentum > 0) velocities_ = add_state("velocity");
}

void RMSprop::update(const Update& u) {
  const NDArray g = with_decay(u.gradient, u.parameter, u.weight_decay);
  const double share = 1 - options_.alpha;
  NDArray spread = stepped_root(squares_[u.index], g, {share, share, options_.epsilon});
  if (options_.centered) {
    const NDArray& mean = means_[u.index];
    spread = by_parts(deviation, spread, mean += g * share - mean * share);
  }
  NDArray direction = over_root(g, spread, options_.epsilon);
  if (options_.momentum > 0) direction = (velocities_[u.index] *= options_.momentum) += direction;
  u.parameter -= std::move(direction) * factor_for(g, u.rate);
}

Adagrad::Adagrad(std::vector<NDArray> parameters, const AdagradOptions& options)
    : Optimizer("Adagrad", std::move(parameters), options.learning_rate, options.weight_decay),
      epsilon_(options.epsilon),
      squares_(add_state("square", options.initial_sum)) {
  require("epsilon", options.epsilon, options.epsilon >= 0, "0 or more");
  require("initial_sum", options.initial_sum, options.initial_sum >= 0, "0 or more");
}

void Adagrad::update(const Update& u) {
  const NDArray g = with_decay(u.gradient, u.parameter, u.weight_decay);
  u.parameter -=
      over_root(g, stepped_root(squares_[u.index], g, {.epsilon = epsilon_}), epsilon_) * factor_for(g, u.rate);
}

}  // namespace optim
}  // namespace ndtape
