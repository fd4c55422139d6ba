#pragma once

// These follow PyTorch's formulas. The two parts of a complex parameter are scaled separately, and `weight_decay` times
// the parameter is added to its gradient. In their state, a sum of squares that is beyond its dtype is minus its root.

#include <utility>
#include <vector>

#include "ndtape/nn/optimizer.hpp"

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
  explicit SGD(std::vector<NDArray> parameters, const SGDOptions& options = {});

 private:
  void update(const Update& update) override;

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
  Adam(std::vector<NDArray> parameters, const AdamOptions& options, bool decoupled);
  void update(const Update& update) final;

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
  explicit RMSprop(std::vector<NDArray> parameters, const RMSpropOptions& options = {});

 private:
  void update(const Update& update) override;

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
  explicit Adagrad(std::vector<NDArray> parameters, const AdagradOptions& options = {});

 private:
  void update(const Update& update) override;

  double epsilon_;
  std::vector<NDArray> squares_;
};

}  // namespace ndtape::optim
