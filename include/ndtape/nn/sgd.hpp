#pragma once

#include <utility>
#include <vector>

#include "ndtape/nn/optimizer.hpp"
#include "ndtape/ops/arithmetic.hpp"

namespace ndtape::optim {

struct SGDOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  /// This times the parameter is added to its gradient.
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent, with momentum as PyTorch has it.
class SGD final : public Optimizer {
 public:
  explicit SGD(std::vector<NDArray> parameters, const SGDOptions& options = {})
      : Optimizer("SGD", std::move(parameters), options.learning_rate), options_(options) {
    require("momentum", options.momentum, options.momentum >= 0, "0 or more");
    require("momentum", options.momentum, options.momentum > 0 || !options.nesterov, "above 0 with nesterov");
    require("weight_decay", options.weight_decay, options.weight_decay >= 0, "0 or more");
    if (options.momentum > 0) velocities_ = zero_state();
  }

 private:
  void update(std::size_t i, const NDArray& gradient) override {
    const NDArray& parameter = parameters()[i];
    NDArray direction = options_.weight_decay > 0 ? parameter * options_.weight_decay + gradient : gradient;
    if (options_.momentum > 0) {
      const NDArray& velocity = (velocities_[i] *= options_.momentum) += direction;
      direction = options_.nesterov ? velocity * options_.momentum + direction : velocity;
    }
    parameter -= std::move(direction) * factor_for(gradient, rate());
  }

  SGDOptions options_;
  std::vector<NDArray> velocities_;
};

}  // namespace ndtape::optim
