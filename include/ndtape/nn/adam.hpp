#pragma once

#include <utility>
#include <vector>

#include "ndtape/nn/optimizer.hpp"
#include "ndtape/ops/powers.hpp"

namespace ndtape::optim {

struct AdamOptions {
  double learning_rate = 1e-3;
  /// How slowly the averages of the gradient and of its square forget.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// This times the parameter is added to its gradient.
  double weight_decay = 0;
};

/// Adam (Kingma and Ba, 2015), as PyTorch has it. The two parts of a complex parameter are scaled separately.
class Adam final : public Optimizer {
 public:
  explicit Adam(std::vector<NDArray> parameters, const AdamOptions& options = {})
      : Optimizer("Adam", std::move(parameters), options.learning_rate),
        options_(options),
        means_(zero_state()),
        squares_(zero_state()) {
    require("beta1", options.beta1, options.beta1 >= 0 && options.beta1 < 1, "from 0 up to 1");
    require("beta2", options.beta2, options.beta2 >= 0 && options.beta2 < 1, "from 0 up to 1");
    require("epsilon", options.epsilon, options.epsilon >= 0, "0 or more");
    require("weight_decay", options.weight_decay, options.weight_decay >= 0, "0 or more");
  }

 private:
  /// `f` of real arrays, or of the real parts and of the imaginary parts of complex ones.
  template <class F, class... More> static NDArray by_parts(const F& f, const NDArray& x, const More&... more) {
    return is_complex(x.dtype()) ? complex(f(real(x), real(more)...), f(imag(x), imag(more)...)) : f(x, more...);
  }

  // Both bias corrections are folded into two numbers, so that they cost no pass over a parameter.
  void begin_step() override {
    const OutsideWorkspaces outside;
    const NDArray root = sqrt(1 - pow(options_.beta2, step_count()));
    step_size_ = rate() * root / (1 - pow(options_.beta1, step_count()));
    floor_ = root * options_.epsilon;
  }

  void update(std::size_t i, const NDArray& gradient) override {
    const NDArray& parameter = parameters()[i];
    const NDArray g = options_.weight_decay > 0 ? parameter * options_.weight_decay + gradient : gradient;
    means_[i] += (g - means_[i]) * (1 - options_.beta1);
    squares_[i] += (by_parts([](const NDArray& x) { return square(x); }, g) - squares_[i]) * (1 - options_.beta2);
    const auto scaled = [&](const NDArray& mean, const NDArray& mean_square) {
      return mean / (sqrt(mean_square) + factor_for(g, floor_));
    };
    parameter -= by_parts(scaled, means_[i], squares_[i]) * factor_for(g, step_size_);
  }

  AdamOptions options_;
  std::vector<NDArray> means_;
  std::vector<NDArray> squares_;
  NDArray step_size_;
  NDArray floor_;
};

}  // namespace ndtape::optim
