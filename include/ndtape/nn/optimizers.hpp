#pragma once

// These follow PyTorch's formulas. The two parts of a complex parameter are scaled separately, and `weight_decay` times
// the parameter is added to its gradient. In their state, a sum of squares that is beyond its dtype is minus its root.

#include <utility>
#include <vector>

#include "ndtape/nn/optimizer.hpp"
#include "ndtape/ops/optimizer_steps.hpp"

namespace ndtape::optim {

struct SGDOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent.
class SGD final : public Optimizer {
 public:
  explicit SGD(std::vector<NDArray> parameters, const SGDOptions& options = {})
      : Optimizer("SGD", std::move(parameters), options.learning_rate, options.weight_decay), options_(options) {
    require("momentum", options.momentum, options.momentum >= 0, "0 or more");
    require("momentum", options.momentum, options.momentum > 0 || !options.nesterov, "above 0 with nesterov");
    if (options.momentum > 0) velocities_ = add_state("velocity");
  }

 private:
  void update(const Update& u) override {
    using namespace detail::ops::stepping;
    const NDArray g = with_decay(u.gradient, u.parameter, u.weight_decay), rate = factor_for(g, u.rate);
    const NDArray& direction = options_.momentum > 0 ? (velocities_[u.index] *= options_.momentum) += g : g;
    u.parameter -= options_.nesterov ? direction * (rate * options_.momentum) + g * rate : direction * rate;
  }

  SGDOptions options_;
  std::vector<NDArray> velocities_;
};

struct AdamOptions {
  double learning_rate = 1e-3;
  /// How slowly the averages of the gradient and of its square forget.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
};

class Adam : public Optimizer {
 public:
  explicit Adam(std::vector<NDArray> parameters, const AdamOptions& options = {})
      : Adam(std::move(parameters), options, false) {}

 private:
  friend class AdamW;
  Adam(std::vector<NDArray> parameters, const AdamOptions& options, bool decoupled)
      : Optimizer(decoupled ? "AdamW" : "Adam", std::move(parameters), options.learning_rate, options.weight_decay),
        options_(options),
        decoupled_(decoupled),
        means_(add_state("mean")),
        squares_(add_state("square")) {
    require("beta1", options.beta1, options.beta1 >= 0 && options.beta1 < 1, "from 0 up to 1");
    require("beta2", options.beta2, options.beta2 >= 0 && options.beta2 < 1, "from 0 up to 1");
    require("epsilon", options.epsilon, options.epsilon >= 0, "0 or more");
  }

  void update(const Update& u) final {
    using namespace detail::ops::stepping;
    const detail::AdamParams p{options_.beta1, options_.beta2, options_.epsilon, u.weight_decay, decoupled_};
    const NDArray changed[] = {u.parameter, means_[u.index], squares_[u.index]};
    if (!is_complex(u.parameter.dtype())) {
      const Operand operands[] = {changed[0], changed[1], changed[2], u.gradient, u.rate, u.count};
      return detail::dispatch_into(detail::op_of<AdamStep>(), changed, operands, &p);
    }
    const auto stepped = [&](NDArray (*part)(Operand)) {
      return detail::ops::apply_all<AdamStep>(p, part(changed[0]), part(changed[1]), part(changed[2]), part(u.gradient),
                                              u.rate, u.count);
    };
    const std::vector<NDArray> real_parts = stepped(real), imaginary_parts = stepped(imag);
    for (std::size_t i = 0; i < 3; ++i) changed[i].assign(complex(real_parts[i], imaginary_parts[i]));
  }

  AdamOptions options_;
  bool decoupled_;
  std::vector<NDArray> means_, squares_;
};

struct AdamWOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;
};

/// Adam whose weight decay shrinks the parameters directly, and is no part of the gradient.
class AdamW final : public Adam {
 public:
  explicit AdamW(std::vector<NDArray> parameters, const AdamWOptions& o = {})
      : Adam(std::move(parameters), {o.learning_rate, o.beta1, o.beta2, o.epsilon, o.weight_decay}, true) {}
};

struct RMSpropOptions {
  double learning_rate = 1e-2;
  /// How slowly the average of the squared gradient forgets.
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  /// Whether to divide by the gradient's deviation, and not by its root mean square.
  bool centered = false;
};

class RMSprop final : public Optimizer {
 public:
  explicit RMSprop(std::vector<NDArray> parameters, const RMSpropOptions& options = {})
      : Optimizer("RMSprop", std::move(parameters), options.learning_rate, options.weight_decay),
        options_(options),
        squares_(add_state("square")) {
    require("alpha", options.alpha, options.alpha >= 0 && options.alpha < 1, "from 0 up to 1");
    require("epsilon", options.epsilon, options.epsilon >= 0, "0 or more");
    require("momentum", options.momentum, options.momentum >= 0, "0 or more");
    if (options.centered) means_ = add_state("mean");
    if (options.momentum > 0) velocities_ = add_state("velocity");
  }

 private:
  void update(const Update& u) override {
    using namespace detail::ops::stepping;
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

  RMSpropOptions options_;
  std::vector<NDArray> squares_, means_, velocities_;
};

struct AdagradOptions {
  double learning_rate = 1e-2;
  double epsilon = 1e-10;
  double weight_decay = 0;
  /// Where the sum of squared gradients starts.
  double initial_sum = 0;
};

class Adagrad final : public Optimizer {
 public:
  explicit Adagrad(std::vector<NDArray> parameters, const AdagradOptions& options = {})
      : Optimizer("Adagrad", std::move(parameters), options.learning_rate, options.weight_decay),
        epsilon_(options.epsilon),
        squares_(add_state("square", options.initial_sum)) {
    require("epsilon", options.epsilon, options.epsilon >= 0, "0 or more");
    require("initial_sum", options.initial_sum, options.initial_sum >= 0, "0 or more");
  }

 private:
  void update(const Update& u) override {
    using namespace detail::ops::stepping;
    const NDArray g = with_decay(u.gradient, u.parameter, u.weight_decay);
    u.parameter -=
        over_root(g, stepped_root(squares_[u.index], g, {.epsilon = epsilon_}), epsilon_) * factor_for(g, u.rate);
  }

  double epsilon_;
  std::vector<NDArray> squares_;
};

}  // namespace ndtape::optim
